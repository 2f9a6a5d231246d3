"""When an event that has a known id is a duplicate, and when it is another event."""

import pytest

from tests.model.samples import event
from tests.support import SHOP, rows
from webhook_inbox.model.event_jobs import EventJobs, IncomingEvent
from webhook_inbox.runtime import ingestion

TOML = SHOP


def incoming(id="e1", fingerprint=None, **fields):
    return IncomingEvent(event(id, body=b"{}", **fields), fingerprint)


@pytest.mark.parametrize(
    ("first", "is_new"),
    [
        ({"type": "paid"}, True),
        ({"type": "paid", "source": "removed"}, True),
        ({"type": ""}, False),
        ({"type": "paid", "loss": "imported"}, False),
        ({"type": "paid", "status": "erased"}, False),
    ],
)
def test_another_type_makes_another_event_unless_the_first_has_none_or_is_a_tombstone(inbox, first, is_new):
    inbox.engine.operator.table.insert(EventJobs.new(stored := event(**first)))
    assert ingestion.admit(inbox.engine.operator, incoming(type="refunded", source=stored.source)) == is_new


def test_signed_bytes_that_come_again_under_another_id_and_type_are_a_duplicate(inbox):
    copies = [incoming("e1", "same bytes", type="paid"), incoming("e2", "same bytes", type="refunded")]
    assert [ingestion.admit(inbox.engine.operator, each) for each in copies] == [True, False]
    assert len(rows(inbox)) == 1


def test_what_is_left_of_a_batch_when_its_time_is_up_is_spooled(inbox):
    stored = ingestion.ingest(inbox.engine.operator, [incoming(f"e{number}") for number in range(3)], until=0)
    assert (stored.new, stored.spooled, stored.error) == (1, 2, None)
