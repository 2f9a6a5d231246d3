"""status and list, with many sources or a long backlog."""

import itertools
import threading

import pytest
from msgspec.structs import replace

from tests.model.samples import item_of
from tests.support import SHOP, counting, deliver, instead_of_emulator, objects, signed, stored
from webhook_inbox.model import lifecycle
from webhook_inbox.model.event import new_event
from webhook_inbox.model.event_jobs import EventJobs
from webhook_inbox.tools.admin import changes, events

NAMES = [f"shop-{number}" for number in range(20)]
TOML = SHOP + "".join(f'[sources.{name}]\nsender = "timestamped"\n' for name in NAMES)


def test_events_of_many_sources_are_listed_latest_first_and_counted_by_source(inbox, run):
    arrivals = [(source, f"e{number}") for number, source in enumerate(NAMES + NAMES[:1] * 30 + NAMES[::-1])]
    for source, event_id in arrivals:
        inbox.clock.offset += 1
        deliver(inbox, event_id, source)

    listed = run("list", "--local", "--json", "--limit", 60).lines
    [status] = run("status", "--local", "--json").lines

    assert [(row["source"], row["id"]) for row in listed] == arrivals[::-1][:60]
    assert [each["work"]["ready"] for each in status["sources"]] == [0, 32, *[2] * 19]
    assert [each["last_event_at"] for each in status["sources"]] == [None, *(row["received_at"] for row in listed[:20])]


@pytest.mark.parametrize("command", ["status", "list"])
def test_the_shards_of_many_sources_are_read_side_by_side(inbox, run, command):
    two_at_once, numbers = threading.Barrier(2, timeout=10), itertools.count()

    def meet(request):
        if b'"timeline"' in request.body and next(numbers) < 2:
            two_at_once.wait()

    with instead_of_emulator(inbox, inbox.engine.operator.table.client, "before-send.dynamodb.Query", meet):
        run(command, "--local")

    assert next(numbers) == 4 * 21
    assert not two_at_once.broken


def test_status_looks_only_into_the_quarantines_that_hold_something(inbox, run):
    for source in ("shop", "shop", "shop-1"):
        inbox.post(signed(inbox, {"id": "e1"}, source, secret="another"))

    with counting(inbox, "operator") as calls:
        notes = run("status", "--local").stderr.splitlines()

    assert sorted(note.split("quarantine list ")[1].split()[0] for note in notes) == ["shop", "shop-1"]
    assert calls["ListObjectsV2"] <= 6


def test_finding_what_is_running_fetches_no_other_payload_and_skips_long_waits(inbox):
    operator, now, payloads = inbox.engine.operator, inbox.clock(), []
    for number in range(150):
        operator.table.insert(EventJobs.new(replace(new_event("shop", f"e{number}", now, 4), body=b"waiting")))
        job = item_of(EventJobs.new(new_event("shop", f"r{number}", now, 4)))
        operator.table.put(replace(job, status="retrying", failing_at=now, due_at=now + 3600))
    operator.table.put(lifecycle.claim(stored(inbox, "shop", "e7").job, "claim", now, now + 60, 3))

    def note(parsed, **_):
        payloads.extend(item["id"]["S"] for item in parsed["Responses"][operator.table.name] if "body" in item)

    operator.table.client.meta.events.register("after-call.dynamodb.BatchGetItem", note)
    with counting(inbox, "operator") as calls:
        found = [each.record.id for each in events.select(operator, events.Selection(status="processing"))]

    assert found == payloads == ["e7"]
    assert calls["BatchGetItem"] == 3


def test_a_retry_that_was_woken_many_times_is_found_while_it_runs(inbox):
    operator, now = inbox.engine.operator, inbox.clock()
    job = item_of(EventJobs.new(new_event("shop", "e1", now, 4)))
    woken = lifecycle.wake(replace(job, failing_at=now, wakes=10), now)
    operator.table.put(lifecycle.claim(woken, "claim", now, now + 60, 3))

    assert [each.record.id for each in events.select(operator, events.Selection(status="processing"))] == ["e1"]


@pytest.fixture
def with_two_jobs(inbox, app):
    app.on("shop")(lambda event: None)
    app.on("shop", name="crm")(lambda event: event.data["amount"])
    for number in range(8):
        inbox.clock.offset += 0.01
        deliver(inbox, f"e{number}", **({"amount": 1} if number else {}))
    inbox.process()


@pytest.mark.usefixtures("with_two_jobs")
def test_the_jobs_of_listed_events_are_read_together(inbox):
    operator = inbox.engine.operator

    with counting(inbox, "operator") as calls:
        listed = list(events.select(operator, events.Selection(source="shop")))

    assert listed == [events.find(operator, "shop", f"e{number}") for number in reversed(range(8))]
    assert (calls["BatchGetItem"], calls["GetItem"], calls["Query"]) == (3, 1, 4)


@pytest.mark.usefixtures("with_two_jobs")
def test_an_event_that_changes_while_it_is_listed_is_read_again_with_its_jobs(inbox, monkeypatch):
    operator, before = inbox.engine.operator, stored(inbox, "shop", "e0")
    read_jobs, discarded = operator.table.jobs, []

    def then_discard(keys):
        jobs = list(read_jobs(keys))
        discarded.append(changes.discard(operator, before))
        return jobs

    monkeypatch.setattr(operator.table, "jobs", then_discard)
    assert events.read(operator, [before.pk]) == discarded


def test_a_large_quarantine_gives_up_its_real_deliveries_in_order_and_is_then_cleared(inbox, run, ran):
    for number in range(24):
        inbox.clock.offset += 0.01
        inbox.post(signed(inbox, {"id": f"e{number}"}, secret="forged" if number % 3 else "new"))
    run("secret", "set", "shop", input="new")

    listed = run("quarantine", "list", "shop", "--limit", 9, "--json").lines
    [retried] = run("quarantine", "retry", "shop", "--json").lines
    [cleared] = run("quarantine", "clear", "--yes", "--json").lines
    inbox.process()

    assert ["right now" in entry["explanation"] for entry in listed] == [False, False, True] * 3
    assert (retried["recovered"], retried["refused"], cleared["deleted"]) == (8, 16, 16)
    assert [event.id for event in ran] == [f"e{number}" for number in range(0, 24, 3)]
    assert objects(inbox, "quarantine") == []
