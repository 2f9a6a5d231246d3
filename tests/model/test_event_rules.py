"""The rules for an event together with its jobs: adding handlers, replaying, finishing and forgetting."""

import pytest
from msgspec.structs import replace

from tests.model.samples import NOW, closed, event, folded, job, statuses, with_handlers
from webhook_inbox.model import event_jobs, lifecycle, replay, retention
from webhook_inbox.model.event_jobs import EventJobs
from webhook_inbox.model.job import AttemptRecord, Step
from webhook_inbox.units import DAY

FAILED_ONCE = (AttemptRecord(1, NOW, 1, "error", "ann@example.com"),)


@pytest.mark.parametrize(
    ("fields", "own"),
    [
        ({"status": "retrying", "attempts": 1}, {"default": "retrying"}),
        ({"status": "discarded", "attempts": 1}, {"default": "discarded"}),
        ({"status": "discarded"}, {}),
        ({"status": "unhandled"}, {}),
    ],
)
def test_an_added_handler_leaves_the_events_own_job_as_it_was_if_it_has_begun(fields, own):
    assert statuses(event_jobs.unfold(folded(**fields), ["crm"], NOW)) == own | {"crm": "received"}


def test_an_added_handler_leaves_the_other_handlers_jobs_as_they_were():
    record, items = with_handlers(mail="done")
    added = event_jobs.unfold(EventJobs(replace(record, status="done"), items), ["mail", "crm"], NOW)
    assert statuses(added) == {"mail": "done", "crm": "received"}
    assert added.record.job_items == ("mail", "crm")


def test_a_rule_that_applies_to_no_job_changes_nothing():
    assert event_jobs.restart(with_handlers(crm="done"), lambda job: None) is None


def finished(event, handler, forget_errors=False):
    def rule(job):
        return lifecycle.finish(replace(job, history=FAILED_ONCE), "done", NOW) if job.handler == handler else None

    def close(event):
        event = event_jobs.masked(event, event.record) if forget_errors else event
        return event_jobs.with_record(event, retention.start(event.record, NOW, DAY))

    return event_jobs.finish(event, rule, close)


def test_retention_starts_with_the_end_of_the_last_job():
    half = finished(with_handlers(crm="processing", mail="processing"), "crm")
    assert (half.record.open_jobs, half.record.payload_until) == (("mail",), None)
    assert finished(half, "mail").record.payload_until == NOW + DAY


@pytest.mark.parametrize(("is_masked", "error"), [(True, ""), (False, "ann@example.com")])
def test_masking_an_event_takes_its_jobs_errors_too(is_masked, error):
    assert finished(with_handlers(crm="processing"), "crm", is_masked).jobs["crm"].history[0].error == error


@pytest.mark.parametrize(("loss", "status"), [("expired", "done"), ("erased", "erased")])
def test_a_jobs_errors_and_results_go_with_its_events_payload(loss, status):
    done = job(status="done", history=FAILED_ONCE, steps={"note": Step('"ann"')})
    left = retention.follow(done, event(status=status, loss=loss))
    assert (left.status, left.history[0].error, left.steps) == (status, "", {})


@pytest.mark.parametrize(
    ("days", "s3_key", "is_due"), [(1, None, True), (30, None, False), (90, None, False), (90, "bodies/1", True)]
)
def test_the_watchdog_is_due_only_for_a_payload_that_will_not_go_with_its_item(days, s3_key, is_due):
    record = closed(event(s3_key=s3_key), kept_for=days * DAY).record
    assert record.cleanup_at == (NOW + days * DAY if is_due else None)


def test_an_event_is_cleaned_up_only_once_it_is_finished_and_its_time_has_come():
    record = closed(event()).record
    assert [retention.is_due_for_cleanup(record, NOW + days * DAY) for days in (0.5, 1)] == [False, True]
    assert not retention.is_due_for_cleanup(event(), NOW + DAY)


@pytest.mark.parametrize(
    ("event", "asked", "handlers"),
    [
        (with_handlers(a="failed", b="retrying", c="done"), {}, ["a", "b"]),
        (with_handlers(a="done", b="done"), {}, ["a", "b"]),
        (with_handlers(a="done", b="processing"), {}, []),
        (with_handlers(a="failed", b="done"), {"status": "done"}, ["b"]),
        (with_handlers(a="processing"), {"status": "processing"}, []),
        (with_handlers(a="done", b="done"), {"handler": "a", "status": "done"}, ["a"]),
        (with_handlers(a="processing"), {"handler": "a"}, []),
        (with_handlers(a="processing"), {"handler": "new"}, ["new"]),
        (folded(status="processing"), {"handler": "new"}, []),
    ],
)
def test_a_replay_chooses_its_handlers(event, asked, handlers):
    assert replay.replayable(event, **asked) == handlers


def test_a_refused_replay_gives_the_status_of_the_handler_that_was_named():
    assert "it is waiting" in replay.why_not_replay(with_handlers(a="failed", b="waiting"), NOW, "b")


def test_a_replay_restarts_only_its_handlers_and_opens_the_event_again():
    done = finished(with_handlers(a="done", b="processing"), "b")
    again = replay.replayed(done, done, ["a"], NOW)
    assert statuses(again) == {"a": "received", "b": "done"}
    assert (again.record.status, again.record.open_jobs, again.jobs["b"].expires) == ("processing", ("a",), None)


def test_a_replay_gives_an_ordinary_event_job_items_only_for_a_new_handler():
    done = folded(status="done", attempts=1)
    assert replay.replayed(done, done, ["default"], NOW).is_folded
    assert statuses(replay.replayed(done, done, ["crm"], NOW)) == {"default": "done", "crm": "received"}


def test_a_replay_is_refused_if_the_payload_has_expired_since_the_operator_saw_it():
    done = closed(event())
    assert replay.replayed(done, done, ["default"], NOW + DAY) is None


def test_a_result_of_none_stays_when_the_others_are_forgotten():
    forgotten = retention.forget_results(job(steps={"mail": Step("null"), "licence": Step('"L-1"')}))
    assert {name: step.result for name, step in forgotten.steps.items()} == {"mail": "null", "licence": None}


@pytest.mark.parametrize(
    ("s3_key", "cleanup_at", "expires"), [("bodies/1", NOW + 400 * DAY, None), (None, None, NOW + 400 * DAY)]
)
def test_a_long_retention_is_left_to_the_tables_ttl_unless_the_payload_is_in_s3(s3_key, cleanup_at, expires):
    record = retention.start(event(s3_key=s3_key, finished_at=NOW), NOW, 400 * DAY)
    assert (record.cleanup_at, record.expires) == (cleanup_at, expires)
