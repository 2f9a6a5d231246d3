"""The rules for one job, at the edges that whole flows seldom reach."""

from functools import partial

import pytest

from tests.model.samples import NOW, job
from webhook_inbox.model import lifecycle
from webhook_inbox.model.job import AttemptRecord, Step
from webhook_inbox.units import HOUR, MINUTE


@pytest.mark.parametrize(
    "rule",
    [
        lifecycle.pause,
        lifecycle.wait_for_handler,
        lifecycle.wait_for_concurrency,
        partial(lifecycle.schedule, at=NOW + 5, reason=""),
    ],
)
@pytest.mark.parametrize("status", ["processing", "done"])
def test_a_job_that_another_worker_has_taken_is_not_set_aside(rule, status):
    assert rule(job(status=status), NOW) is None


def test_a_claimed_job_gives_up_its_slot_and_its_place_in_line():
    claimed = lifecycle.claim(job(has_slot=True, limited=True), "token", NOW, NOW + 60, 3)
    assert (claimed.has_slot, claimed.limited) == (False, False)


@pytest.mark.parametrize(
    ("fields", "lane"),
    [
        ({"status": "waiting", "limited": True}, "limited"),
        ({"status": "received", "limited": True}, "ready"),
        ({"status": "waiting"}, "ready"),
        ({"status": "scheduled"}, "scheduled"),
        ({"status": "done", "due_at": None}, None),
    ],
)
def test_a_job_is_counted_in_the_lane_of_what_it_waits_for(fields, lane):
    assert job(**fields).lane == lane


def test_a_failing_job_that_is_paused_counts_from_the_pause():
    failing = job(failing_at=NOW - HOUR)
    assert (failing.since, lifecycle.pause(failing, NOW + 5).since) == (NOW - HOUR, NOW + 5)


@pytest.mark.parametrize(("outcome", "is_unfinished"), [("done", False), ("error", True)])
def test_a_replayed_job_has_unfinished_attempts_only_if_its_last_one_failed(outcome, is_unfinished):
    replayed = job(history=(AttemptRecord(1, NOW, 1, outcome, ""),))
    assert lifecycle.has_unfinished_attempts(replayed) == is_unfinished


def test_a_long_wait_is_queued_only_once_the_queue_can_hold_it():
    waiting = job(status="retrying", woken_at=NOW, due_at=NOW + HOUR)
    assert lifecycle.queue_early(waiting, NOW + 44 * MINUTE) is None
    assert lifecycle.is_queued(queued := lifecycle.queue_early(waiting, NOW + 46 * MINUTE))
    assert lifecycle.queue_early(queued, NOW + 47 * MINUTE) is None


def test_a_retry_that_is_in_the_run_queue_has_a_minute_to_come_out_before_it_is_woken():
    queued = job(status="retrying", woken_at=NOW, due_at=NOW + 20)
    assert lifecycle.rescue(queued, NOW + 79, patience=0) is None
    assert lifecycle.rescue(queued, NOW + 80, patience=0).status == "received"


@pytest.mark.parametrize(("spent", "status"), [(2, "received"), (3, "failed")])
def test_a_crash_ends_a_job_only_on_its_last_attempt(spent, status):
    assert lifecycle.wake(job(status="processing", spent=spent, allowed=3), NOW).status == status


@pytest.mark.parametrize(
    ("hours", "status", "is_failing"), [(0.5, "retrying", False), (2, "retrying", True), (76, "failed", False)]
)
def test_a_handler_that_keeps_deferring_comes_to_count_as_failing_and_then_fails(hours, status, is_failing):
    deferred = lifecycle.defer(job(status="processing", deferred_at=NOW), NOW + hours * HOUR, 30)
    assert (deferred.status, bool(deferred.failing_at)) == (status, is_failing)


@pytest.mark.parametrize(("fresh", "kept"), [(False, {"own", "keyed"}), (True, {"keyed"})])
def test_a_fresh_replay_forgets_only_the_steps_that_have_no_key(fresh, kept):
    done = job(status="done", steps={"own": Step("1"), "keyed": Step("2", shared=True)})
    assert lifecycle.restart(done, NOW, fresh=fresh).steps.keys() == kept


@pytest.mark.parametrize("status", ["processing", "done"])
def test_a_job_that_has_started_since_it_was_listed_is_not_retimed(status):
    assert lifecycle.retime(job(status=status), NOW) is None


def test_only_a_job_that_has_had_no_attempt_is_on_its_first_try():
    assert [job(attempts=count).is_first_try for count in (0, 1)] == [True, False]
