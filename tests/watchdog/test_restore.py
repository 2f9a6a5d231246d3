"""A point-in-time restore: the old table has the only rows of later events, and the new one has what was erased."""

import json
import re

import pytest
from msgspec.structs import replace

from tests.support import SHOP, deliver, everything_stored, failing, items, minutes, noise, objects, send, stored
from webhook_inbox.aws import s3
from webhook_inbox.model import erasures
from webhook_inbox.tools.admin import erasure, privacy

TOML = SHOP + '[sources.projects]\nsender = "yapl"\n'
ADA = "ada@example.com"


def attach(inbox, backup, name="local.events-2"):
    dynamodb, engine = inbox.engine.operator.table.client, inbox.engine
    shape = dynamodb.describe_table(TableName="local.events")["Table"]
    indexes = [
        {key: index[key] for key in ("IndexName", "KeySchema", "Projection")}
        for index in shape["GlobalSecondaryIndexes"]
    ]
    dynamodb.create_table(
        TableName=name,
        BillingMode="PAY_PER_REQUEST",
        GlobalSecondaryIndexes=indexes,
        **{key: shape[key] for key in ("AttributeDefinitions", "KeySchema")},
    )
    for item in backup:
        dynamodb.put_item(TableName=name, Item=item)
    engine.stack = replace(engine.stack, table=name, restored=True)
    engine.configure(engine.config)


@pytest.fixture
def restore(inbox, app):
    """Call it to attach a table that has the rows from before the event "later"."""
    app.on("shop")(lambda event: None)
    minutes(inbox, 1)
    backup = items(inbox)
    deliver(inbox, "later", note=noise(50_000))
    return lambda: attach(inbox, backup)


def test_a_later_events_body_stays_for_as_long_as_the_old_table(inbox, restore):
    old, later = inbox.engine.operator.store, stored(inbox, "shop", "later")
    restore()
    minutes(inbox, 8, process=False)
    assert b"later" in (old.body(later) or b"")
    old.table.client.delete_table(TableName="local.events")
    minutes(inbox, 1, process=False)
    assert objects(inbox, "bodies") == []


def test_a_body_that_no_table_names_is_still_removed(inbox, restore):
    store = inbox.engine.operator.store
    [later] = objects(inbox, "bodies")
    store.bucket.put(s3.new_key("bodies", s3.written_at(later) - 1, "event#shop#failed"), b"")
    restore()
    minutes(inbox, 8, process=False)
    assert objects(inbox, "bodies") == [later]


def erase(inbox, text=ADA):
    services = inbox.engine.operator
    erasure.erase(services, privacy.search(services, text))


def test_all_that_was_erased_after_the_backup_is_erased_again_and_nothing_else(inbox, app):
    @app.on("shop", name="crm")
    def remember(event):
        event.once("account", lambda: event.data["email"], key=event.id, keep_result=True)

    send(inbox, "ada", email=ADA)
    send(inbox, "bob", email="bob@example.com")
    inbox.send("projects", id=ADA)
    backup = items(inbox)
    erase(inbox)
    attach(inbox, backup)
    assert everything_stored(inbox).count(ADA) >= 5
    minutes(inbox, 1, process=False)
    assert [text in everything_stored(inbox) for text in (ADA, "bob@example.com")] == [False, True]


def test_a_job_that_an_erased_event_cancelled_forgets_its_id_again(inbox, app):
    app.on("shop", "unpaid", entity="order", delay="1d", cancel_on="paid")(print)
    send(inbox, "e1", type="unpaid", order=1)
    send(inbox, ADA, type="paid", order=1)
    backup = items(inbox)
    erase(inbox)
    attach(inbox, backup)
    assert ADA in stored(inbox, "shop", "e1").reason
    minutes(inbox, 1, process=False)
    assert (stored(inbox, "shop", "e1").status, ADA in everything_stored(inbox)) == ("cancelled", False)


def test_the_record_of_an_erasure_holds_only_sources_and_hashes(inbox, app):
    inbox.send("projects", id=ADA)
    erase(inbox)
    [key] = objects(inbox, "erasures")
    text = re.sub("[0-9a-f]{32,}", "HASH", inbox.engine.operator.store.bucket.get(key).decode())
    assert json.loads(text) == {"v": 2, "keys": ["event#projects#HASH", "marker#projects#HASH"]}


def test_an_erased_event_is_not_woken_in_the_restored_table_even_while_its_erasure_cannot_be_read(inbox, app):
    deliver(inbox, "ada", email=ADA)
    backup = items(inbox)
    erase(inbox)
    attach(inbox, backup)
    with failing(inbox, "watchdog", "s3", "GetObject"):
        minutes(inbox, 3, process=False)
    assert stored(inbox, "shop", "ada").wakes == 0
    minutes(inbox, 1, process=False)
    assert stored(inbox, "shop", "ada").status == "erased"


def test_an_erased_event_that_came_after_the_backup_is_not_stored_when_it_is_sent_again(inbox, restore):
    erase(inbox, "later")
    restore()
    minutes(inbox, 1, process=False)
    deliver(inbox, "later", email=ADA)
    assert ADA not in everything_stored(inbox)


def test_a_second_restore_applies_every_erasure_again_and_then_stops_looking(inbox, app, monkeypatch):
    monkeypatch.setattr(erasures, "KEYS_IN_A_RECORD", 2)
    attach(inbox, [])
    minutes(inbox, 1, process=False)
    for number in range(5):
        deliver(inbox, f"e{number}", email=ADA)
    backup = items(inbox)
    erase(inbox)
    attach(inbox, backup, "local.events-3")
    minutes(inbox, 1, process=False)
    assert ADA not in everything_stored(inbox)
    with failing(inbox, "watchdog", "s3", "ListObjectsV2", when=lambda request: "erasures" in request.url):
        assert inbox.engine.tick()["failed_tasks"] == []


def test_an_event_that_came_again_after_its_tombstone_expired_is_left_alone(inbox, app):
    deliver(inbox, "e1", email=ADA)
    erase(inbox)
    inbox.clock.offset += 31 * 86400
    attach(inbox, [])
    deliver(inbox, "e1", email="bob@example.com")
    minutes(inbox, 1, process=False)
    assert "bob@example.com" in everything_stored(inbox)
