"""What earlier releases had told still counts as told, and their items stay as they left them."""

import pytest
from msgspec.structs import replace

from tests.model import formats
from tests.support import SHOP, counting, items, minutes, send, signed, subjects
from webhook_inbox import RetryLater
from webhook_inbox.model.control import SourcePolicies
from webhook_inbox.quarantine import counters
from webhook_inbox.quarantine.store import Recheck
from webhook_inbox.tools.admin import changes
from webhook_inbox.units import DAY

TOML = SHOP + "silence = false\n"


@pytest.mark.parametrize(
    ("version", "cleared"),
    [
        pytest.param(1, ["shop"], marks=pytest.mark.toml(SHOP + '[sources.projects]\nsender = "yapl"')),
        pytest.param(2, ["shop", "shop (crm)"], marks=pytest.mark.toml(formats.load(2)["toml"])),
    ],
)
def test_an_upgrade_repeats_no_alert_and_still_clears_it(inbox, app, version, cleared):
    formats.restore(inbox, formats.load(version))
    operator = inbox.engine.operator
    announced = [item.get("announced") for kind in ("watch", "notes") for item in items(inbox, kind)]
    minutes(inbox, 2, process=False)
    assert [each for each in subjects(inbox) if "failed" in each or "unhandled" in each] == []

    for item in items(inbox):
        if item.get("status") == {"S": "failed"}:
            changes.discard(operator, operator.table.event(item["pk"]["S"]))
    minutes(inbox, 1, process=False)
    assert [each for each in subjects(inbox) if "failed" in each] == [
        f"Cleared: {name} has no failed events" for name in cleared
    ]
    assert [item.get("announced") for kind in ("watch", "notes") for item in items(inbox, kind)][:version] == announced


def test_the_notices_that_0_2_0_had_sent_are_not_repeated_and_its_unsent_ones_go_out(inbox, app, monkeypatch):
    @app.on("shop")
    def handle(event):
        raise RetryLater(after=10 * DAY)

    monkeypatch.setattr(counters, "MOST_REQUESTS", 1)
    table = inbox.engine.operator.table
    send(inbox, "e1")
    minutes(inbox, 1)
    inbox.post(signed(inbox, {"id": "kept"}, secret="a guess"))
    inbox.clock.offset += 2.5 * DAY
    inbox.post(signed(inbox, {"id": "not kept"}, secret="a guess"))
    minutes(inbox, 1)
    assert len(subjects(inbox)) == 3

    table.client.delete_item(TableName=table.name, Key={"pk": {"S": "control#alerts"}, "sk": {"S": "-"}})
    notes = {"long_waits": {"shop": inbox.clock() + 7 * DAY}, "unsent": [["Notice: from before", "Its text"]]}
    table.put(replace(table.load(SourcePolicies()), unknown=notes))
    table.put(replace(table.load(Recheck.of("shop")), unknown={"warned_at": inbox.clock()}))
    minutes(inbox, 2)
    assert subjects(inbox)[3:] == ["Notice: from before"]


def test_an_idle_run_reads_the_record_once_and_does_not_write_it(inbox, app):
    minutes(inbox, 3)
    with counting(inbox, "watchdog") as calls:
        minutes(inbox, 1)
    assert (calls["GetItem"], calls["PutItem"]) == (7, 2), calls  # The two writes take and end the lease.
