"""How long a refused request is kept, what may crowd it out, and what is remembered of its event."""

import pytest

from tests.support import SHOP, items, minutes, objects, send, signed, subjects
from tests.watchdog.test_recheck import notices, refuse, set_key
from webhook_inbox.quarantine import counters
from webhook_inbox.quarantine.counters import MOST_BYTES, MOST_REQUESTS
from webhook_inbox.senders import Key
from webhook_inbox.tools.admin import quarantine
from webhook_inbox.units import DAY, iso

TOML = SHOP


def days(inbox, count):
    """The watchdog runs once a day, which is as often as these tests need."""
    for _ in range(count):
        inbox.clock.offset += DAY - 60
        minutes(inbox, 1)


def break_the_key(inbox):
    send(inbox, "before")
    minutes(inbox, 1)
    refuse(inbox, "e1", "e2", "e3")
    minutes(inbox, 1)
    assert subjects(inbox) == ["Problem: deliveries to shop are being refused"]


def test_deliveries_are_kept_for_as_long_as_the_alert_stands_and_run_when_the_key_is_fixed(inbox, ran):
    break_the_key(inbox)
    days(inbox, 10)
    assert notices(inbox) == []
    set_key(inbox)
    send(inbox, "live")
    minutes(inbox, 1)
    assert [event.id for event in ran] == ["before", "live", "e1", "e2", "e3"]


@pytest.mark.parametrize(
    "kept_for",
    [
        pytest.param(30, marks=pytest.mark.toml(SHOP + 'retention = "90d"')),
        pytest.param(6, marks=pytest.mark.toml(SHOP + 'retention = "6d"')),
        pytest.param(4, marks=pytest.mark.toml(SHOP + 'quarantine = "4d"')),
    ],
)
def test_an_alert_keeps_nothing_past_30_days_or_the_retention_or_the_owners_own_limit(inbox, ran, kept_for):
    break_the_key(inbox)
    inbox.clock.offset += (kept_for - 2) * DAY
    days(inbox, 1)
    assert len(objects(inbox, "quarantine")) == 3
    assert notices(inbox) == ["Notice: refused deliveries to shop will soon be deleted"]
    days(inbox, 1)
    assert objects(inbox, "quarantine") == []


@pytest.mark.toml(SHOP + "silence = false")
def test_forgeries_go_three_days_after_their_alert_has_cleared(inbox, ran):
    break_the_key(inbox)
    inbox.clock.offset += 7200
    send(inbox, "live")
    minutes(inbox, 1)
    cleared_at = inbox.clock()
    assert subjects(inbox)[-1].startswith("Cleared")
    [entry] = quarantine.entries(inbox.engine.operator, inbox.engine.config.source("shop"), 1)
    assert iso(cleared_at + 3 * DAY - 60) < entry.expires_at <= iso(cleared_at + 3 * DAY)
    days(inbox, 3)
    assert objects(inbox, "quarantine") == []


def test_large_forgeries_leave_room_for_every_delivery_of_the_usual_size(inbox, ran):
    table, size = inbox.engine.operator.table, 4 * 1024**2 * 4 // 3
    forgeries = sum(counters.reserve(table, "shop", size, inbox.clock()) for _ in range(200))
    assert inbox.post(signed(inbox, {"id": "forged", "text": "x" * 4_190_000}, secret="a guess")).status == 401
    refuse(inbox, "e1")
    assert len(objects(inbox, "quarantine")) == 1
    set_key(inbox)
    minutes(inbox, 1)
    assert [event.id for event in ran] == ["e1"]
    assert MOST_BYTES - forgeries * size >= MOST_REQUESTS * 50_000


def remove_expired_items(inbox):
    """As DynamoDB's TTL does."""
    table = inbox.engine.operator.table
    for item in items(inbox):
        if "expires" in item and int(item["expires"]["N"]) < inbox.clock():
            table.client.delete_item(TableName=table.name, Key={"pk": item["pk"], "sk": item["sk"]})


@pytest.mark.toml(SHOP + 'quarantine = "30d"')
def test_a_kept_duplicate_does_not_run_after_its_events_record_has_expired(inbox, ran):
    send(inbox, "e1")
    days(inbox, 2)
    refuse(inbox, "e1", "e2")
    minutes(inbox, 2)
    inbox.clock.offset += 29 * DAY
    remove_expired_items(inbox)
    set_key(inbox)
    minutes(inbox, 1)
    assert ([event.id for event in ran], objects(inbox, "quarantine")) == (["e1", "e2"], [])


@pytest.mark.toml('[sources.shop]\nsender = "stripe"\nreused_id = "add-time"')
def test_a_kept_event_that_differs_from_a_stored_one_only_in_its_time_is_no_duplicate(inbox, ran):
    keys, time = inbox.engine.keys("shop"), int(inbox.clock())
    inbox.send("shop", "renewed", id="1", occurred_at=time - 60)
    inbox.clock.offset += 600  # The receiver's copy of the keys goes out of date.
    deliveries = [inbox.sign("shop", "renewed", id="1", occurred_at=time - ago) for ago in (60, 0)]
    inbox.engine.set_keys({"shop": [Key("wrong", "whsec_wrong")]})
    assert [inbox.post(each).status for each in deliveries] == [401, 401]
    minutes(inbox, 1)
    inbox.engine.set_keys({"shop": keys})
    minutes(inbox, 1)
    assert [event.id for event in ran] == ["1", f"1:renewed:{time}"]
