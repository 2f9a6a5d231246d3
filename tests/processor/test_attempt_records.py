"""What an attempt leaves in its job's history and in the log: its note, its wait and its run time."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.model.samples import NOW, job
from tests.support import SHOP, deliver, everything_stored, send, stored
from webhook_inbox import App, HandlerTimeout, PermanentError, Retry, RetryLater
from webhook_inbox.model import lifecycle
from webhook_inbox.model.lifecycle import ERROR_LENGTH

TOML = SHOP + "silence = false\n"


def waits(inbox, event_id="e1"):
    return [each.wait for each in stored(inbox, "shop", event_id).history]


def about(*seconds):
    """The fixture's clock also runs in real time, so a busy machine adds a little."""
    return pytest.approx(list(seconds), abs=2)


@pytest.mark.parametrize(
    ("error", "outcome"),
    [(None, "done"), (ValueError(), "error"), (PermanentError(), "permanent"), (RetryLater(60), "deferred")],
)
def test_notes_are_joined_and_kept_whatever_the_outcome_and_never_logged(inbox, app, error, outcome):
    @app.on("shop")
    def handle(event):
        event.note("out of stock")
        event.note(42)
        if error:
            raise error

    [attempt] = inbox.send("shop").history
    assert (attempt.outcome, attempt.note) == (outcome, "out of stock; 42")
    assert "out of stock" not in repr(inbox.log)


def test_a_handler_can_catch_its_timeout_to_leave_a_note(inbox, app):
    @app.on("shop", timeout=0.05)
    def handle(event):
        try:
            time.sleep(5)
        except HandlerTimeout:
            event.note("got to page 3")
            raise

    [attempt] = inbox.send("shop").history
    assert (attempt.outcome, attempt.note) == ("timeout", "got to page 3")


def test_notes_from_threads_all_arrive_and_a_late_one_is_dropped(inbox, app):
    events = []

    @app.on("shop")
    def handle(event):
        events.append(event)
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(event.note, map(str, range(50))))

    send(inbox, "e1")
    events[0].note("late")
    assert sorted(map(int, stored(inbox, "shop", "e1").history[0].note.split("; "))) == list(range(50))
    assert inbox.replay("shop", "e1").history[1].note.count("late") == 0


def test_a_long_note_is_cut_and_half_an_emoji_is_replaced(inbox, app):
    app.on("shop")(lambda event: [event.note("\ud83d" + "x" * 600) for _ in range(100)])
    note = inbox.send("shop").history[0].note
    assert (len(note), note[:2]) == (ERROR_LENGTH, "?x")


@pytest.mark.toml(TOML + 'mask = ["email"]\n')
def test_a_note_goes_when_its_event_is_masked(inbox, app):
    @app.on("shop")
    def handle(event):
        event.note(event.data["email"])
        assert event.attempt > 1

    assert send(inbox, "e1", email="ann@example.com").history[0].note == "ann@example.com"
    inbox.advance(10)
    assert inbox.event("shop", "e1").status == "done"
    assert "ann@example.com" not in everything_stored(inbox)


def test_the_last_attempt_allows_for_deferrals_and_replays(inbox, app):
    seen = []

    @app.on("shop", retry=Retry(2))
    def handle(event):
        seen.append(event.is_last_attempt)
        raise RetryLater(5) if event.attempt in (1, 3) else ValueError()

    send(inbox, "e1")
    inbox.advance(60)
    assert (seen, inbox.event("shop", "e1").status) == ([False, False, True, True], "failed")
    inbox.replay("shop", "e1")
    inbox.advance(60)
    assert seen[4:] == [False, True]


@pytest.mark.parametrize(
    ("error", "message"), [(None, "event done"), (ValueError(), "attempt failed"), (RetryLater(60), "attempt deferred")]
)
def test_an_attempts_log_line_has_the_times_that_are_stored(inbox, app, error, message):
    @app.on("shop")
    def handle(event):
        inbox.clock.sleep(7)
        if error:
            raise error

    deliver(inbox, "e1", type="order.paid")
    inbox.clock.sleep(20)
    inbox.process()
    [line] = [line for line in inbox.log if line["message"] == message]
    [attempt] = stored(inbox, "shop", "e1").history
    assert (line["type"], line["handler"], "tenant" in line) == ("order.paid", "default", False)
    assert [attempt.wait, attempt.seconds] == about(20, 7)
    assert [line["wait_ms"], line["run_ms"]] == pytest.approx([attempt.wait * 1000, attempt.seconds * 1000], abs=1)


@pytest.mark.parametrize("error", [ValueError(), RetryLater(100)])
def test_a_delay_a_back_off_and_the_time_before_a_replay_are_not_waiting(inbox, app, error):
    @app.on("shop", delay=100, retry=Retry(first=100))
    def handle(event):
        if event.attempt == 1:
            raise error

    send(inbox, "e1")
    inbox.advance(400)
    inbox.replay("shop", "e1")
    assert waits(inbox) == about(0, 0, 0)


def test_a_delay_that_passed_in_a_backlog_is_not_waiting(inbox, app):
    app.on("shop", delay=20)(lambda event: None)
    deliver(inbox, "e1")
    inbox.clock.sleep(30)
    inbox.process()
    assert waits(inbox) == about(10)


def test_waiting_for_a_rate_is_waiting_and_none_of_it_is_run_time(inbox):
    inbox.use(app := App())
    app.on("shop", rate="1/20s")(lambda event: None)
    for event_id in ("e1", "e2", "e3"):
        deliver(inbox, event_id)
    inbox.advance(60)
    attempts = [stored(inbox, "shop", event_id).history[0] for event_id in ("e1", "e2", "e3")]
    assert sorted(each.wait for each in attempts) == about(0, 20, 40)
    assert min(each.seconds for each in attempts) < 0.02  # The sleep for an exact start takes at least 0.025 s.


def test_a_wait_runs_on_through_a_concurrency_limit_and_starts_again_after_a_pause():
    limited = lifecycle.wake(lifecycle.wait_for_concurrency(job(), NOW + 5), NOW + 30)
    assert lifecycle.wait_before(limited, NOW + 31) == 31
    resumed = lifecycle.wake(lifecycle.pause(limited, NOW + 31), NOW + 500)
    assert lifecycle.wait_before(resumed, NOW + 502) == 2


def test_the_wait_after_a_crash_starts_when_the_lease_ends():
    woken = lifecycle.wake(lifecycle.claim(job(), "token", NOW + 3, NOW + 60, 3), NOW + 100)
    assert (woken.history[0].wait, lifecycle.wait_before(woken, NOW + 101)) == (3, 41)
