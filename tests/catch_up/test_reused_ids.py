"""A listed event whose id another event has taken."""

import pytest
from msgspec.structs import replace

from tests.support import stored
from webhook_inbox.model import retention


def listed_under_a_taken_id(shop, **difference):
    (event,) = shop.happen(1)
    shop.inbox.send("shop", body=shop.sender.delivered_body(event) | difference)
    return event


@pytest.mark.parametrize(("source", "other"), [("", {"type": "other"}), ('reused_id = "add-time"', {"created": 1})])
def test_it_is_recovered_once(connect, ran, source, other):
    shop = connect("stripe", source=source)
    since = shop.inbox.clock()
    listed = listed_under_a_taken_id(shop, **other)
    shop.later()
    shop.later(since=since, request="again")
    assert len(ran) == 2
    assert ran[1].id.startswith(f"{listed.id}:{listed.type}")


def test_it_stays_erased_after_the_event_that_took_its_id_has_expired(connect, ran, inbox):
    shop, operator = connect("stripe"), inbox.engine.operator
    since = inbox.clock()
    listed = listed_under_a_taken_id(shop, type="other")
    shop.later()
    operator.store.change_record(stored(inbox, "shop", ran[1].id), lambda record: retention.erase(record, since))
    operator.table.put(replace(stored(inbox, "shop", listed.id).job, expires=int(since)))
    inbox.engine.expire()
    shop.later(since=since, request="again")
    assert len(ran) == 2
