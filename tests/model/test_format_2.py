"""format-2.json is what 0.2.0 stored: every kind of item and object, with a job in every state."""

import pytest
from msgspec.structs import replace

from tests.model import formats
from tests.support import deliver, everything_stored, objects, send, signed
from webhook_inbox import Retry, secret
from webhook_inbox.alerts.chat import ChatState, Webhook
from webhook_inbox.aws.dynamodb import attributes
from webhook_inbox.catch_up.state import CatchUpState, Scan
from webhook_inbox.model.control import BulkReplay, Pauses, SourcePolicies, WatchdogState
from webhook_inbox.model.debounce import Window
from webhook_inbox.model.erasures import ErasureProgress
from webhook_inbox.model.event import EventRecord
from webhook_inbox.model.job import Job
from webhook_inbox.model.leases import Lease
from webhook_inbox.model.rates import Rate
from webhook_inbox.model.unhandled import Unhandled
from webhook_inbox.processor.invoke.user_code import provide_secrets
from webhook_inbox.quarantine import counters
from webhook_inbox.quarantine.counters import Occupancy, Refusals
from webhook_inbox.quarantine.store import Recheck
from webhook_inbox.receiver.candidates import Candidates
from webhook_inbox.runtime import keyring
from webhook_inbox.senders import Delivery
from webhook_inbox.tools.admin import audit, changes, events, keys
from webhook_inbox.tools.admin.audit import AuditEntry
from webhook_inbox.units import HOUR
from webhook_inbox.watchdog.oversized import OversizedSearch
from webhook_inbox.watchdog.unmatched_paths import PathSearches

STORED = formats.load(2)
TOML = STORED["toml"]
KINDS = (
    EventRecord,
    Job,
    Lease,
    Rate,
    Window,
    Pauses,
    BulkReplay,
    AuditEntry,
    Candidates,
    ChatState,
    ErasureProgress,
    WatchdogState,
    SourcePolicies,
    Unhandled,
    PathSearches,
    OversizedSearch,
    Occupancy,
    Recheck,
    Refusals,
    CatchUpState,
    Scan,
)


@pytest.fixture
def operator(inbox):
    formats.restore(inbox, STORED)
    return inbox.engine.operator


def test_every_item_is_read_whole():
    """Markers and the counters of refusals are changed in place, and have no class."""
    by_tag = {kind.__struct_config__.tag: kind for kind in KINDS}
    items = [item for item in formats.stored_items(STORED) if item["kind"]["S"] not in ("marker", "refusals")]
    assert set(map(attributes.kind_of, items)) == by_tag.keys() == STORED["shapes"].keys()
    for item in items:
        formats.assert_read_whole(by_tag, item)


def test_events_keep_their_jobs_payloads_and_idempotency_keys(operator):
    for name, expected in STORED["events"].items():
        event = events.find(operator, *name.split("/"))
        jobs = {handler: [job.status, job.idempotency_key] for handler, job in event.jobs.items()}
        body = operator.store.body(event.record)
        assert [jobs, body and body.decode()] == expected


def test_unfinished_work_goes_on_where_it_stood(inbox, app, operator):
    runs = []

    def handle(event):
        runs.append((event.id, event.handler, event.once("own", list), event.superseded))

    app.on("shop", "plain", "shared", entity="order", retry=Retry(first="10m"))(handle)
    app.on("shop", "shared", name="crm", entity="order", retry=Retry(first="10m"))(handle)
    app.on("shop", "mailed", name="mail")(handle)
    app.on("shop", "called", name="api", rate="1/m")(handle)
    app.on("shop", "exported", name="export", concurrency=2)(handle)
    app.on("shop", "followed", name="follow-up", delay="20m")(handle)
    app.on("shop", "updated", name="sync", entity="order", debounce="5m")(handle)
    app.on("rekeyed")(handle)
    keys.add(operator, operator.config.source("rekeyed"), "the key that was not passed on", {})
    inbox.clock.offset += 6 * 60  # The leases of the attempts that were running have lapsed.
    inbox.advance("9m")
    assert {"paused", "delayed"}.isdisjoint(event_id for event_id, *_ in runs)
    changes.resume(operator, "shop", "mail")
    inbox.advance("10m")

    ordinary = ["received", "large", "spooled", "processing", "behind", "deferred", "refused"]
    assert sorted(runs) == sorted(
        [
            *((event_id, "default", [], ()) for event_id in ordinary),
            *((f"called-{number}", "api", [], ()) for number in (2, 3)),
            *((f"exported-{number}", "export", [], ()) for number in (1, 2, 3)),
            ("retrying", "default", "own result", ()),
            ("job-retrying", "crm", "own result", ()),
            ("paused", "mail", [], ()),
            ("delayed", "follow-up", [], ()),
            ("updated-2", "sync", [], ("updated-1",)),
        ]
    )
    assert objects(inbox, "spool") + objects(inbox, "quarantine") == []


def test_keyed_steps_stay_done_and_give_their_results(inbox, app, operator):
    results = []
    app.on("shop", "again")(lambda event: results.append(event.once("shared", list, key=event.id)))
    for key in ("kept", "marked", "new"):
        send(inbox, key, type="again")
    assert results == ["result for kept", "result for marked", []]


def test_stored_keys_verify_and_stored_events_are_duplicates(inbox, operator):
    for event_id in ("done", "jobs-done", "imported", "erased"):
        assert inbox.post(signed(inbox, {"id": event_id}, secret="the older key")).status == 200
    captured = STORED["captured"]
    inbox.clock.offset -= 18 * 60  # Back to when the request was signed.
    headers = captured["headers"] | {"x-yapl-delivery-id": "another"}
    assert inbox.post(Delivery("POST", headers, captured["body"].encode(), "http://127.0.0.1/projects")).status == 200
    assert [line["message"] for line in inbox.log] == ["duplicate"] * 5


def test_a_recorded_erasure_is_repeated_in_a_table_from_before_it(inbox):
    inbox.clock.offset += STORED["now"] - HOUR - inbox.clock()
    deliver(inbox, "erased", customer="leaver@example.com")
    erasures = {key: data for key, data in STORED["objects"].items() if key.startswith("erasures/")}
    formats.restore(inbox, STORED | {"items": [], "objects": erasures})
    inbox.engine.stack = replace(inbox.engine.stack, restored=True)
    inbox.engine.configure(inbox.engine.config)
    assert "leaver@example.com" in everything_stored(inbox)
    inbox.engine.tick()
    assert "leaver@example.com" not in everything_stored(inbox)


def test_the_other_secrets_the_audit_trail_and_the_counts_of_refusals_are_read(inbox, operator):
    provide_secrets(inbox.engine.services("processor"))
    assert secret("database_url") == "a stored value"
    assert keyring.decode(Webhook, STORED["secrets"]["alerts"]) == Webhook(1, "https://chat.example.com/hook", "slack")
    assert [(each.command, each.name) for each in audit.between(operator.table, 0, inbox.clock())] == [
        ("pause", "mail")
    ]
    counts = counters.read(operator.table, {"rekeyed": inbox.clock() - HOUR}, inbox.clock())["rekeyed"]
    assert [(each.fate, each.reason, count) for each, count in counts.items()] == [("refused", "mismatch", 1)]
