"""format-1.json is what 0.1.0 stored."""

import pytest

from tests.model import formats
from tests.support import SHOP, items, objects, signed, stored
from webhook_inbox import secret
from webhook_inbox.model.control import BulkReplay, Pauses, WatchdogState
from webhook_inbox.model.event import EventRecord
from webhook_inbox.model.leases import Lease
from webhook_inbox.processor.invoke.user_code import provide_secrets
from webhook_inbox.senders import Delivery
from webhook_inbox.tools.admin import changes

TOML = SHOP + '[sources.projects]\nsender = "yapl"\n'
STORED = formats.load(1)
KINDS = {kind.__struct_config__.tag: kind for kind in (EventRecord, Lease, Pauses, WatchdogState, BulkReplay)}


@pytest.fixture(autouse=True)
def _restored(inbox):
    formats.restore(inbox, STORED)


def test_every_item_is_read_whole(inbox):
    kept = [item for item in items(inbox) if item["kind"]["S"] != "marker"]
    assert {item["kind"]["S"] for item in kept} == KINDS.keys()
    for item in kept:
        formats.assert_read_whole(KINDS, item)


def test_events_keep_their_status_payload_and_idempotency_key(inbox):
    for event_id, expected in STORED["events"].items():
        record = stored(inbox, "shop", event_id)
        body = inbox.engine.operator.store.body(record)
        assert [record.status, record.idempotency_key, body and body.decode()] == expected


def test_unfinished_work_goes_on_where_it_stood(inbox, app):
    seen = {}

    @app.on("shop", entity="order")
    def handle(event):
        seen[event.id] = event.stale, event.once("own", list), event.once("shared", list, key="order-1")

    changes.resume(inbox.engine.operator, "projects")
    inbox.advance("10m")
    fresh = False, [], "shared result"
    assert seen == dict.fromkeys(["received", "processing", "large", "spooled"], fresh) | {
        "retrying": (False, "own result", "shared result")
    }
    assert ([each.status for each in inbox.events("projects")], objects(inbox, "spool")) == (["unhandled"], [])


def test_stored_keys_verify_and_stored_events_are_duplicates(inbox):
    for event_id in ("done", "imported", "erased"):
        assert inbox.post(signed(inbox, {"id": event_id}, secret="the older key")).status == 200
    captured = STORED["captured"]
    headers = captured["headers"] | {"x-yapl-delivery-id": "another"}
    assert (
        inbox.post(Delivery("POST", headers, captured["body"].encode(), "http://127.0.0.1/projects", "")).status == 200
    )
    assert [line["message"] for line in inbox.log] == ["duplicate"] * 4


def test_handlers_secrets_are_read(inbox):
    provide_secrets(inbox.engine.services("processor"))
    assert secret("Database-URL") == "a stored value"
