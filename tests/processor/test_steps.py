import asyncio
import atexit
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from decimal import Decimal
from unittest.mock import Mock

import pytest
from pydantic import SecretStr

from tests.support import SHOP, deliver, failing, send, stored
from webhook_inbox import App, PermanentError
from webhook_inbox.tools.admin import changes

TOML = SHOP + '[sources.other]\nsender = "timestamped"\n'


UNAWAITED = [asyncio.sleep(0)]
atexit.register(UNAWAITED[0].close)


def catching(handler):
    def handle(event):
        with suppress(BaseException):
            handler(event)

    return handle


def test_a_finished_step_is_skipped_on_retries_and_replays_and_gives_its_result(inbox, app):
    charge, results = Mock(return_value={"charge": 7, "amount": Decimal("1.10")}), []

    @app.on("shop")
    def handle(event):
        results.append(event.once("charge", charge))
        if event.attempt == 1:
            raise ConnectionError

    send(inbox, "e1")
    inbox.advance("1m")
    inbox.replay("shop", "e1")
    assert (charge.call_count, results) == (1, [{"charge": 7, "amount": "1.10"}] * 3)


def test_a_fresh_replay_forgets_only_the_events_own_steps(inbox, app):
    own, shared, results = Mock(return_value=1), Mock(return_value=2), []
    app.on("shop")(lambda event: results.append((event.once("own", own), event.once("shared", shared, key="order-1"))))
    send(inbox, "e1")
    inbox.replay("shop", "e1", fresh=True)
    assert (own.call_count, shared.call_count, results) == (2, 1, [(1, 2)] * 2)


def test_one_fact_under_two_ids_has_one_effect_even_after_the_first_event_has_expired(inbox, app):
    receipt, results = Mock(return_value="r-1"), []
    app.on("shop")(lambda event: results.append(event.once("receipt", receipt, key=event.data["order"])))
    assert [send(inbox, each, order=7).status for each in ("e1", "e2")] == ["done", "done"]
    inbox.advance("500d")
    send(inbox, "e3", order="7")
    assert (receipt.call_count, results[:2], stored(inbox, "shop", "e3").status) == (1, ["r-1", "r-1"], "done")
    send(inbox, "e4", order=8)
    assert receipt.call_count == 2


def test_events_that_meet_at_a_keyed_step_wait_without_using_an_attempt(inbox):
    inbox.use(app := App(threads=4))
    turned_away, results = threading.Semaphore(0), []
    receipt = Mock(side_effect=lambda: all(turned_away.acquire(timeout=20) for _ in range(3)))

    @app.on("shop")
    def handle(event):
        try:
            results.append(event.once("receipt", receipt, key="order-1"))
        except Exception:
            pytest.fail("Waiting must not look like an error.")
        finally:
            turned_away.release()

    for number in range(4):
        deliver(inbox, f"e{number}")
    inbox.process()
    assert (receipt.call_count, results) == (1, [True] * 4)
    assert [(each.status, each.attempts) for each in inbox.events("shop")] == [("done", 1)] * 4


def test_a_handler_may_try_a_keyed_step_again_within_one_attempt(inbox, app):
    receipt = Mock(side_effect=[ConnectionError, "sent"])

    @app.on("shop")
    def handle(event):
        with suppress(ConnectionError):
            event.once("receipt", receipt, key=7)
        event.once("receipt", receipt, key=7)

    first = send(inbox, "e1")
    assert (first.status, first.attempts, receipt.call_count) == ("done", 1, 2)
    assert (send(inbox, "e2").status, receipt.call_count) == ("done", 2)


def test_a_keyed_step_that_raised_is_free_for_the_next_event(inbox, app):
    receipt = Mock(side_effect=[ConnectionError, "sent"])
    app.on("shop")(lambda event: event.once("receipt", receipt, key="order-1"))
    assert [send(inbox, each).status for each in ("e1", "e2")] == ["retrying", "done"]
    inbox.advance("1m")
    assert (stored(inbox, "shop", "e1").status, receipt.call_count) == ("done", 2)


@pytest.mark.parametrize("key", [{}, {"key": "order-1"}])
def test_a_step_may_be_async(inbox, app, key):
    effects, results = [], []

    async def effect():
        effects.append(1)
        return "sent"

    @app.on("shop")
    async def handle(event):
        results.append(await event.once("mail", lambda: effect(), **key))

    send(inbox, "e1")
    inbox.replay("shop", "e1")
    assert (effects, results) == ([1], ["sent", "sent"])


@pytest.mark.parametrize(
    ("handle", "error"),
    [
        (lambda event: [event.once("line", list) for _ in range(2)], "came twice"),
        (lambda event: event.once("receipt", list, key=""), "is empty"),
        (lambda event: event.once("", list), "1 to 100 characters"),
        (lambda event: event.once("receipt", list, key=event.data.get("order")), 'step key of "receipt" is None'),
        (lambda event: event.once("receipt", list, key=False), "names nothing"),
        (lambda event: event.once("receipt", list, key=SecretStr("a")), "is a SecretStr"),
        (lambda event: event.once("receipt", list, key=("a", None)), "is None"),
        (lambda event: event.once("mail", lambda: map(print, "ab")), "gave a lazy map()"),
        (lambda event: event.once("mail", lambda: UNAWAITED), "gave coroutines that were never awaited"),
        (lambda event: event.once("mail", lambda: catching), "gave a function"),
        (lambda event: event.once("receipt", list, keep_result=True), "Add key="),
        (lambda event: event.once("a", lambda: event.once("a", list, key=1), key=1), "calls itself"),
        (lambda event: event.once("mail", lambda: (each for each in "ab")), "its work has not run"),
        (lambda event: [event.once("mail", lambda: asyncio.sleep(0))], 'Step "mail" is async, and was never awaited'),
        (catching(lambda event: event.once("receipt", list, key=None)), "is None"),
    ],
)
def test_a_step_that_would_be_skipped_by_mistake_fails_the_event(inbox, app, handle, error):
    app.on("shop")(handle)
    record = send(inbox, "e1")
    assert record.status == "failed"
    assert error in record.history[0].error


def test_a_handler_whose_event_was_discarded_stops_at_its_next_step(inbox, app):
    later = Mock()

    @app.on("shop")
    def handle(event):
        changes.discard(inbox.engine.operator, stored(inbox, "shop", "e1"))
        event.once("first", list)
        later()
        raise PermanentError

    record = send(inbox, "e1")
    assert (record.status, record.steps, later.called) == ("discarded", {}, False)


@pytest.mark.parametrize(
    ("options", "expected"), [({}, ["shop", "other"] * 2), ({"across_sources": True}, ["shop"] * 4)]
)
def test_a_key_belongs_to_its_source_unless_it_is_shared(inbox, app, options, expected):
    effects, results = [], []

    def handle(event):
        def receipt():
            effects.append(event.source)
            return event.source

        results.append(event.once("receipt", receipt, key=1001, **options))

    for source in ("shop", "other"):
        app.on(source)(handle)
    for event_id in ("e1", "e2"):
        send(inbox, event_id, "shop")
        send(inbox, event_id, "other")
    assert (results, effects) == (expected, list(dict.fromkeys(expected)))


def test_a_keyed_step_under_gather_has_one_effect(inbox, app):
    effects, results = [], []

    async def charge():
        effects.append(1)
        await asyncio.sleep(0.01)
        return "ch_1"

    @app.on("shop")
    async def handle(event):
        results.extend(await asyncio.gather(*(event.once("charge", charge, key=7) for _ in range(3))))

    assert (send(inbox, "e1").status, effects, results) == ("done", [1], ["ch_1"] * 3)


def test_a_keyed_step_on_several_threads_has_one_effect(inbox, app):
    charge, results = Mock(side_effect=lambda: time.sleep(0.05) or "ch_1"), []

    @app.on("shop")
    def handle(event):
        with ThreadPoolExecutor(3) as pool:
            results.extend(pool.map(lambda _: event.once("charge", charge, key=7), range(3)))

    assert (send(inbox, "e1").status, charge.call_count, results) == ("done", 1, ["ch_1"] * 3)


def test_a_step_without_a_key_that_comes_twice_under_gather_fails_the_event(inbox, app):
    @app.on("shop")
    async def handle(event):
        async def mail():
            await event.once("mail", lambda: asyncio.sleep(0.01))

        await asyncio.gather(mail(), mail(), return_exceptions=True)

    assert "came twice" in send(inbox, "e1").history[0].error


def test_a_step_is_not_cut_short_by_its_siblings_error(inbox, app):
    effects = []

    async def charge():
        effects.append(1)
        await asyncio.sleep(0.05)

    async def stumble(event):
        await asyncio.sleep(0.01)
        assert event.attempt > 1

    @app.on("shop")
    async def handle(event):
        async with asyncio.TaskGroup() as group:
            group.create_task(event.once("charge", charge))
            group.create_task(stumble(event))

    send(inbox, "e1")
    inbox.advance("1m")
    assert (inbox.event("shop", "e1").status, effects) == ("done", [1])


@pytest.mark.parametrize("given_as", [lambda future: future, lambda future: [future]], ids=["alone", "in a list"])
def test_a_step_that_gives_a_future_has_not_finished_until_that_has(inbox, app, given_as):
    mail = Mock(side_effect=[ConnectionError, "sent"])
    with ThreadPoolExecutor(1) as pool:
        app.on("shop")(lambda event: event.once("mail", lambda: given_as(pool.submit(mail))))
        send(inbox, "e1")
        inbox.advance("1m")
    assert (inbox.event("shop", "e1").status, mail.call_count) == ("done", 2)


def test_a_step_whose_record_could_not_be_written_is_recorded_when_the_attempt_ends(inbox, app):
    charge, refused = Mock(return_value=1), []

    def first_step_write(request):
        return b'"steps"' in request.body and not refused and not refused.append(1)

    app.on("shop")(lambda event: event.once("charge", charge))
    with failing(inbox, "processor", "dynamodb", "PutItem", when=first_step_write):
        assert send(inbox, "e1").status == "retrying"
    inbox.advance("1m")
    assert (inbox.event("shop", "e1").status, charge.call_count) == ("done", 1)


def test_an_event_that_outlives_its_attempt_runs_no_step(inbox, ran):
    send(inbox, "e1")
    with pytest.raises(BaseException, match=r"^$"):
        ran[0].once("late", late := Mock())
    assert not late.called


def test_a_step_has_not_finished_if_a_task_that_it_started_failed(inbox, app):
    mail = Mock(side_effect=[ConnectionError, None])

    async def send_mail():
        mail()

    async def start_task():
        asyncio.get_running_loop().create_task(send_mail())

    app.on("shop")(lambda event: event.once("mail", start_task, key=7))
    assert send(inbox, "e1").status == "retrying"
    inbox.advance("1m")
    assert (inbox.event("shop", "e1").status, mail.call_count) == ("done", 2)
