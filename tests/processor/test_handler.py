import asyncio
import sys
import threading
import time
from decimal import Decimal

import pytest
from pydantic import BaseModel

from tests.support import SHOP, counting, deliver, failing, items, noise, objects, rows, send, signed, stored, subjects
from webhook_inbox import App, Event, PermanentError, Retry, RetryLater
from webhook_inbox.errors import InboxError
from webhook_inbox.processor.handler import Processor
from webhook_inbox.processor.invoke import timeouts
from webhook_inbox.tools.admin import changes
from webhook_inbox.tools.local.invocation import Invocation

TOML = SHOP


def broken(event):
    raise ConnectionError("The database is down.")


def outcomes(record):
    return [attempt.outcome for attempt in record.history]


def test_the_handler_is_given_the_event(inbox, ran):
    record = send(inbox, "e1", type="order.paid", total=1.5)
    [event] = ran
    assert (event.source, event.id, event.type, event.attempt) == ("shop", "e1", "order.paid", 1)
    assert (event.data, event.stale, event.tied) == ({"id": "e1", "type": "order.paid", "total": 1.5}, False, False)
    assert event.received_at.timestamp() == pytest.approx(record.received_at)
    assert (record.status, outcomes(record)) == ("done", ["done"])


def test_a_handled_event_takes_two_writes_and_an_unhandled_one_takes_one(inbox, app):
    app.on("shop", "known")(lambda event: None)
    send(inbox, "first", type="unknown")  # Its type is noted for the watchdog.
    for event_type, status, writes in (("known", "done", 2), ("unknown", "unhandled", 1)):
        with counting(inbox, "processor") as calls:
            assert send(inbox, event_type, type=event_type).status == status
        assert calls == {"GetItem": 1, "PutItem": writes}


def test_retries_span_about_three_days_and_end_failed(inbox, app):
    app.on("shop")(broken)
    send(inbox, "e1")
    inbox.advance("5d")
    line = broken.__code__.co_firstlineno + 1
    record = stored(inbox, "shop", "e1")
    assert (record.status, record.attempts, len(record.history)) == ("failed", 25, 10)
    assert 62 < (record.finished_at - record.received_at) / 3600 < 93
    assert (
        record.history[-1].error
        == f"ConnectionError: The database is down. (at tests/processor/test_handler.py:{line})"
    )


def test_a_permanent_error_fails_at_once_and_a_replay_a_week_later_runs(inbox, app):
    @app.on("shop")
    def handle(event):
        if event.attempt == 1:
            raise PermanentError("No such order.")

    assert send(inbox, "e1").status == "failed"
    inbox.advance("7d")
    assert outcomes(inbox.replay("shop", "e1")) == ["permanent", "done"]


def test_a_long_error_is_recorded_beside_the_largest_inline_body(inbox, app):
    @app.on("shop", retry=Retry(attempts=1))
    def handle(event):
        raise ValueError("é\ud800" * 10_000)

    record = send(inbox, "e1", blob=noise(10_400))
    assert (record.status, record.s3_key, 900 < len(record.history[0].error) <= 1000) == ("failed", None, True)
    assert len(record.body) > 7_800


@pytest.mark.parametrize("fault", [broken, lambda event: sys.exit(1), lambda event: (each for each in ())])
def test_a_failing_event_holds_up_no_other_in_its_batch(inbox, app, fault):
    runs = []
    app.on("shop", "good")(runs.append)
    app.on("shop", "bad")(fault)
    for event_id, event_type in (("a", "good"), ("b", "bad"), ("c", "good")):
        deliver(inbox, event_id, type=event_type)
    a, b, c = inbox.engine.next_batch()["Records"]
    removal = {"eventName": "REMOVE", "dynamodb": {"Keys": a["dynamodb"]["Keys"]}}
    update = {"dynamodb": {"NewImage": b["dynamodb"]["NewImage"] | {"status": {"S": "processing"}}}}
    garbage = {"dynamodb": {"NewImage": {"status": {"S": "received"}}}}
    for _ in range(2):
        inbox.processor({"Records": [a, removal, b, update, garbage, c]}, inbox.engine.invocation("Processor"))
    assert [event.id for event in runs] == ["a", "c"]
    assert [(each.status, each.attempts) for each in inbox.events("shop")] == [
        ("done", 1),
        ("retrying", 1),
        ("done", 1),
    ]
    assert [each["dynamodb"]["NewImage"]["status"] for each in inbox.engine.next_batch()["Records"]] == [
        {"S": "retrying"}
    ]


def test_an_event_that_the_stream_never_delivered_is_rescued(inbox, ran):
    deliver(inbox, "e1")
    inbox.engine.next_batch()
    inbox.advance("61s")
    assert [event.attempt for event in ran] == [1]


def test_a_late_worker_cannot_overwrite_its_successor(inbox, app):
    keys = []

    @app.on("shop")
    def handle(event):
        keys.append(event.idempotency_key)
        if event.attempt == 1:
            inbox.advance("6m")  # The lease lapses, and a second worker runs.
            raise PermanentError

    record = send(inbox, "e1")
    assert (record.status, record.attempts, outcomes(record)) == ("done", 2, ["lapsed", "done"])
    assert keys[0] == keys[1]


def test_an_event_under_a_live_lease_is_left_alone(inbox, app):
    app.on("shop")(lambda event: inbox.advance("4m"))
    assert outcomes(send(inbox, "e1")) == ["done"]


def test_an_event_that_kills_its_process_runs_out_of_attempts_and_its_neighbour_loses_none(inbox, app):
    @app.on("shop", "poison", retry=Retry(attempts=2))
    def handle(event):
        raise KeyboardInterrupt

    app.on("shop", "good")(lambda event: None)
    deliver(inbox, "e1", type="poison")
    deliver(inbox, "e2", type="good")
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            inbox.advance("6m")
    inbox.advance("6m")
    assert [(each.status, outcomes(each)) for each in inbox.events("shop")] == [
        ("failed", ["lapsed", "lapsed"]),
        ("done", ["done"]),
    ]


def test_the_sdks_retry_of_a_write_that_succeeded_recognises_it(inbox, ran, monkeypatch):
    monkeypatch.setattr("botocore.endpoint.time.sleep", lambda seconds: None)
    lose = iter([True, False] * 2)
    with failing(inbox, "processor", "dynamodb", "PutItem", applied=True, when=lambda _: next(lose)):
        record = send(inbox, "e1")
    assert (len(ran), record.status, outcomes(record)) == (1, "done", ["done"])


def test_an_event_is_not_claimed_unless_its_timeout_fits(inbox, ran):
    deliver(inbox, "e1")
    inbox.processor(inbox.engine.next_batch(), Invocation(35, inbox.clock))
    assert (ran, stored(inbox, "shop", "e1").attempts, inbox.engine.next_batch()["Records"][0]["eventSource"]) == (
        [],
        0,
        "aws:sqs",
    )
    inbox.advance("2m")
    assert len(ran) == 1


def test_a_missing_body_fails_its_event(inbox, ran):
    deliver(inbox, "e1", blob=noise(100_000))
    inbox.engine.operator.store.bucket.delete(*objects(inbox, "bodies"))
    inbox.process()
    assert (ran, stored(inbox, "shop", "e1").status) == ([], "failed")


def test_retry_later_uses_no_attempts_but_does_end(inbox, app):
    @app.on("shop", retry=Retry(attempts=1))
    def handle(event):
        raise RetryLater(after="20h")

    send(inbox, "e1")
    inbox.advance("19h")
    assert (stored(inbox, "shop", "e1").attempts, inbox.messages) == (1, [])
    inbox.advance("2h")
    assert subjects(inbox) == ["Problem: handlers of shop are failing"]
    inbox.advance("4d")
    assert (stored(inbox, "shop", "e1").status, stored(inbox, "shop", "e1").attempts) == ("failed", 5)


def test_a_paused_source_is_stored_and_runs_on_resuming(inbox, ran):
    changes.pause(inbox.engine.operator, "shop")
    for number in range(25):
        deliver(inbox, f"e{number}")
    inbox.process()
    with counting(inbox, "processor") as calls:
        inbox.advance("20h")
    assert (ran, calls["PutItem"], inbox.messages) == ([], 1, [])  # The one write is the canary's.
    changes.resume(inbox.engine.operator, "shop")
    inbox.process()
    assert [(event.id, event.attempt) for event in ran] == [(f"e{number}", 1) for number in range(25)]


def test_an_event_of_a_source_that_the_processor_does_not_know_yet_waits(inbox, app, ran):
    older = inbox.engine.services("processor")
    older.config = type(older.config)(sources={}, canary=older.config.canary, retention=0, shards=4)
    deliver(inbox, "e1")
    Processor(older, App())(inbox.engine.next_batch(), inbox.engine.invocation("Processor"))
    assert stored(inbox, "shop", "e1").status == "waiting"
    inbox.advance("2m")
    assert [event.attempt for event in ran] == [1]


def test_a_discarded_event_never_runs_and_a_done_one_cannot_be_discarded(inbox, ran):
    deliver(inbox, "e1")
    changes.discard(inbox.engine.operator, stored(inbox, "shop", "e1"))
    done = send(inbox, "e2")
    inbox.advance("1h")
    assert [event.id for event in ran] == ["e2"]
    with pytest.raises(InboxError, match="neither unfinished nor failed"):
        changes.discard(inbox.engine.operator, done)


def test_ttl_is_set_only_once_an_event_is_finished(inbox, inbox_project, app):
    attribute = inbox_project.template()["Resources"]["Table"]["Properties"]["TimeToLiveSpecification"]["AttributeName"]
    app.on("shop", "done")(lambda event: None)
    app.on("shop", "retrying")(broken)
    app.on("shop", "failed", retry=Retry(attempts=1))(broken)
    for status in ("done", "unhandled", "retrying", "failed"):
        send(inbox, status, type=status)
    deliver(inbox, "received")
    expiries = {row["status"]["S"]: int(row[attribute]["N"]) for row in rows(inbox) if attribute in row}
    assert expiries == dict.fromkeys(["done", "unhandled"], pytest.approx(inbox.clock() + 30 * 86400, abs=60))

    changes.replay(inbox.engine.operator, stored(inbox, "shop", "done"))
    assert [row["id"]["S"] for row in rows(inbox) if attribute in row] == ["unhandled"]
    assert all({"kind", "v"} <= item.keys() for item in items(inbox))


class Payment(BaseModel):
    amount: Decimal
    account: int


class Moved(BaseModel):
    payment: Payment


def test_money_and_large_ids_reach_a_model_exactly(inbox, app):
    seen = []

    @app.on("shop")
    def handle(event: Event[Payment]):
        seen.append(event.data)

    inbox.post(signed(inbox, b'{"amount": 12345678901234567.10, "account": 18446744073709551615}'))
    inbox.process()
    assert (str(seen[0].amount), seen[0].account) == ("12345678901234567.10", 2**64 - 1)


def test_a_payload_that_misfits_its_model_fails_naming_the_field_and_can_be_replayed(inbox, app):
    @app.on("shop")
    def handle(event: Event[Moved]):
        pytest.fail("It ran.")

    record = send(inbox, "e1", payment={"account": "a private value"})
    assert record.status == "failed"
    assert "payment.amount (missing), payment.account (int_parsing)" in record.history[0].error
    assert "private" not in record.history[0].error

    inbox.use(fixed := App())
    fixed.on("shop")(lambda event: None)
    assert inbox.replay("shop", "e1").status == "done"


def test_async_handlers_are_awaited_on_one_loop(inbox, app):
    loops = []

    @app.on("shop")
    async def handle(event):
        await asyncio.sleep(0)
        loops.append(asyncio.get_running_loop())

    assert [send(inbox, each).status for each in ("e1", "e2")] == ["done", "done"]
    assert loops[0] is loops[1]


def sleeps(after):
    def handle(event):
        try:
            time.sleep(0.6)
        except Exception:
            after.append("swallowed")
        after.append("went on")

    return handle


def awaits(after):
    async def handle(event):
        await asyncio.sleep(0.6)
        after.append("went on")

    return handle


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("slow", [sleeps, awaits])
def test_an_overrun_is_a_failed_attempt_and_the_handler_goes_no_further(inbox, threads, slow):
    after = []
    inbox.use(app := App(threads=threads))
    app.on("shop", "slow", timeout=0.05, retry=Retry(first="1h"))(slow(after))

    @app.on("shop", "next")
    async def outlast(event):
        await asyncio.sleep(0.7)

    deliver(inbox, "e1", type="slow")
    deliver(inbox, "e2", type="next")
    inbox.process()
    assert [outcomes(each) for each in inbox.events("shop")] == [["timeout"], ["done"]]
    assert after == []


def test_no_attempt_runs_beside_a_handler_that_could_not_be_stopped(inbox, monkeypatch):
    unblock, exits = threading.Event(), []
    monkeypatch.setattr("os._exit", exits.append)
    inbox.use(app := App(threads=2))
    app.on("shop", timeout=0.05)(lambda event: event.attempt == 1 and unblock.wait(30))
    send(inbox, "e1")
    timeouts.exit_if_abandoned()
    assert exits == [1]
    assert inbox.replay("shop", "e1").attempts == 1
    unblock.set()
    inbox.advance("6m")
    assert outcomes(stored(inbox, "shop", "e1")) == ["timeout", "done"]


def test_threads_run_a_batch_side_by_side(inbox):
    together = threading.Barrier(4, timeout=20)
    inbox.use(app := App(threads=4))
    app.on("shop")(lambda event: together.wait())
    for number in range(4):
        deliver(inbox, f"e{number}")
    inbox.process()
    assert [each.status for each in inbox.events("shop")] == ["done"] * 4


def test_by_default_a_handler_starts_on_the_main_thread_after_the_last_outcome_is_stored(inbox, app):
    seen = []
    app.on("shop")(lambda event: seen.append((threading.current_thread(), [e.status for e in inbox.events("shop")])))
    deliver(inbox, "e1")
    deliver(inbox, "e2")
    inbox.process()
    main = threading.main_thread()
    assert seen == [(main, ["processing", "received"]), (main, ["done", "processing"])]
