import threading
import time
from functools import partial

import pytest
from msgspec.structs import replace

from tests.model import samples
from tests.support import counting, items, noise, objects, stored
from webhook_inbox import App
from webhook_inbox.model.leases import EntityLease, StepMark
from webhook_inbox.processor.leasing import AttemptLeases

TOML = '[sources.payments]\nsender = "stripe"\n'


def event(event_id, subject, created=1_800_000_000, type="changed"):
    return {"id": event_id, "type": type, "created": created, "data": {"object": {"id": subject}}}


def post(inbox, *events):
    for body in events:
        assert inbox.post(inbox.sign("payments", body=body)).status == 200


def test_one_objects_events_never_overlap_and_hold_up_no_other(inbox):
    inbox.use(app := App(threads=3))
    other_ran, running, most = threading.Event(), [], []

    @app.on("payments", entity="data.object.id")
    def handle(event):
        if event.data["data"]["object"]["id"] == "sub_2":
            return other_ran.set()
        running.append(event.id)
        assert other_ran.wait(20)
        time.sleep(0.1)
        most.append(len(running))
        return running.remove(event.id)

    post(inbox, event("a", "sub_1"), event("b", "sub_1"), event("c", "sub_2"))
    inbox.process()
    assert most == [1, 1]
    assert [(each.status, each.attempts) for each in inbox.events("payments")] == [("done", 1)] * 3


def test_a_burst_for_one_object_finishes_with_no_watchdog_run(inbox):
    inbox.use(app := App(threads=8))
    app.on("payments", entity="data.object.id")(lambda event: time.sleep(0.01))
    post(inbox, *(event(f"e{number}", "sub_1", 1_800_000_000 + number) for number in range(20)))
    inbox.process()
    assert [(each.status, each.attempts) for each in inbox.events("payments")] == [("done", 1)] * 20


def test_stale_and_tied_go_by_the_senders_time_and_by_what_was_applied(inbox, app):
    seen = []

    @app.on("payments", entity="data.object.id")
    def handle(event):
        if event.id == "broken":
            raise ConnectionError
        seen.append((event.id, event.stale, event.tied))

    for event_id, offset in (("broken", 9), ("first", 5), ("older", 4), ("still older", 4), ("newer", 6)):
        inbox.send("payments", body=event(event_id, "sub_1", 1_800_000_000 + offset))
    inbox.replay("payments", "newer")
    inbox.send("payments", body=event("same time", "sub_1", 1_800_000_006))
    inbox.send("payments", body=event("other object", "sub_2"))
    assert seen == [
        ("first", False, False),
        ("older", True, False),
        ("still older", True, False),
        ("newer", False, False),
        ("newer", False, False),
        ("same time", False, True),
        ("other object", False, False),
    ]


def test_a_kind_keeps_equal_ids_apart(inbox, app):
    seen = []
    for kind in ("order", "customer"):
        app.on("payments", kind, entity=(kind, "data.object.id"))(lambda event: seen.append(event.stale))
    inbox.send("payments", body=event("a", 7, 1_800_000_009, "order"))
    inbox.send("payments", body=event("b", 7, 1_800_000_001, "customer"))
    inbox.send("payments", body=event("c", "7", 1_800_000_001, "order"))
    assert seen == [False, False, True]


def test_an_event_without_its_entity_fails_naming_the_path(inbox, app):
    app.on("payments", entity="data.object.id")(lambda event: pytest.fail("It ran without its lock."))
    record = inbox.send("payments", body=event("a", None))
    assert record.status == "failed"
    assert '"data.object.id"' in record.history[0].error


def test_the_lock_of_a_crashed_worker_lapses_with_its_claim(inbox, app):
    @app.on("payments", entity="data.object.id")
    def handle(event):
        if (event.id, event.attempt) == ("a", 1):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        inbox.send("payments", body=event("a", "sub_1"))
    assert inbox.send("payments", body=event("b", "sub_1")).status == "waiting"
    inbox.advance("10m")
    assert [(each.status, each.attempts) for each in inbox.events("payments")] == [("done", 2), ("done", 1)]


def test_taking_a_lock_needs_no_read(inbox, app):
    app.on("payments", "changed", entity="data.object.id")(lambda event: None)
    app.on("payments", "paid")(lambda event: event.once("receipt", list, key=event.id))
    for body, writes in (event("new", "sub_1"), 4), (event("known", "sub_1"), 4), (event("keyed", "", type="paid"), 5):
        post(inbox, body)
        with counting(inbox, "processor") as calls:
            inbox.process()
        assert (calls["PutItem"], calls["GetItem"]) == (writes, 1)  # The one read is of the batch's pauses.


def test_a_lock_that_another_process_has_used_since_is_not_taken_from_memory(inbox, app):
    stale = []
    app.on("payments", entity="data.object.id")(lambda event: stale.append(event.stale))
    inbox.send("payments", body=event("first", "sub_1", 1_800_000_000))
    [lock] = items(inbox, "lock")
    table = inbox.engine.operator.table
    table.change(table.get(EntityLease, lock["pk"]["S"]), lambda lock: replace(lock, applied_at=1_800_000_009))
    inbox.send("payments", body=event("second", "sub_1", 1_800_000_005))
    assert stale == [False, True]


@pytest.mark.parametrize("subject", ["", True, None])
@pytest.mark.parametrize("debounce", [{}, {"debounce": "1m"}])
def test_an_event_whose_entity_names_no_object_fails_at_once(inbox, app, subject, debounce):
    app.on("payments", entity="data.object.id", **debounce)(print)
    failed = inbox.send("payments", body=event("e1", subject))
    assert (failed.status, 'has no id at "data.object.id"' in failed.history[-1].error) == ("failed", True)


def test_a_stale_event_is_not_tied_with_one_that_it_replaced(inbox, app):
    seen = []
    app.on("payments", entity="data.object.id", debounce="1m")(lambda event: seen.append((event.stale, event.tied)))
    for burst in ([event("late", "a", 1_700_000_009)], [event(name, "a", 1_700_000_000) for name in ("e1", "e2")]):
        post(inbox, *burst)
        inbox.advance("2m")
    assert seen == [(False, False), (True, False)]


def test_only_leases_that_are_free_are_remembered_and_only_so_many(inbox):
    free, until = {}, inbox.clock() + 60
    own = AttemptLeases(inbox.engine.operator, samples.event(), samples.job(), "token", until, free)
    for change in ({"done_by": "event#shop#1"}, {"holders": {"token": until, "other": until}}):
        own.release(own.acquire(StepMark(pk=f"lock#{next(iter(change))}")), partial(replace, **change))
    assert free == {}
    free.update(dict.fromkeys(range(1000)))
    own.release(own.acquire(blank := StepMark(pk="lock#free")))
    assert list(free) == ["lock#free"]
    assert (bool(own.last_seen(blank).rev), own.last_seen(blank)) == (True, blank)


def test_an_event_whose_payload_is_missing_fails_for_that_and_not_for_its_entity(inbox, app):
    app.on("payments", entity="data.object.id")(print)
    post(inbox, event("e1", "a") | {"padding": noise(100_000)})
    [key] = objects(inbox, "bodies")
    inbox.engine.operator.store.bucket.delete(key)
    inbox.process()
    assert "missing from the bucket" in stored(inbox, "payments", "e1").history[-1].error
