"""A problem is cleared only when it is over."""

import pytest
from msgspec.structs import replace

from tests.support import SHOP, deliver, failing, metric, minutes, send, stored, subjects
from webhook_inbox import PermanentError, Retry
from webhook_inbox.alerts.checks.facts import Facts
from webhook_inbox.catch_up.state import Finding, blank_state
from webhook_inbox.config import CatchUp
from webhook_inbox.runtime.indexes import Indexes
from webhook_inbox.tools.admin import changes
from webhook_inbox.tools.admin.status import status

TOML = SHOP + "silence = false\n"
FAILED, NO_FAILED = "Problem: events of shop have failed", "Cleared: shop has no failed events"
FAILING, NOT_FAILING = "Problem: handlers of shop are failing", "Cleared: handlers of shop are no longer failing"


@pytest.fixture
def errors(app):
    """The handler raises the error that this holds for an event's id, if there is one."""
    errors = {}

    @app.on("shop", retry=Retry(attempts=4, first="10m"))
    def handle(event):
        if event.id in errors:
            raise errors[event.id]

    return errors


def test_replaying_a_failed_event_into_a_broken_handler_clears_neither_the_alert_nor_the_alarm(inbox, errors):
    errors["e1"] = PermanentError
    send(inbox, "e1")
    minutes(inbox, 1)

    errors["e1"] = ValueError
    assert inbox.replay("shop", "e1").status == "retrying"
    minutes(inbox, 2)
    assert (subjects(inbox), metric(inbox, "FailedEvents")) == ([FAILED], 1)
    assert [problem.cause for problem in status(inbox.engine.operator).problems] == ["failed"]

    errors.clear()
    inbox.replay("shop", "e1")
    minutes(inbox, 1)
    assert (subjects(inbox), metric(inbox, "FailedEvents")) == ([FAILED, NO_FAILED], 0)


def test_one_replayed_event_that_still_fails_is_enough_although_the_alert_did_not_name_it(inbox, errors):
    for number in range(12):
        errors[f"e{number}"] = PermanentError
        send(inbox, f"e{number}")
    minutes(inbox, 1)
    errors.clear()
    errors["e11"] = ValueError
    for number in range(12):
        inbox.replay("shop", f"e{number}")
    minutes(inbox, 2)
    assert subjects(inbox) == [FAILED]


@pytest.mark.parametrize(("handler", "option"), [(None, ""), ("default", " --handler default")])
def test_failed_events_that_are_replayed_during_a_pause_are_said_to_need_a_resume(inbox, errors, handler, option):
    errors["e1"] = PermanentError
    send(inbox, "e1")
    minutes(inbox, 1)
    changes.pause(inbox.engine.operator, "shop", handler)
    inbox.replay("shop", "e1")
    [problem] = status(inbox.engine.operator).problems
    assert problem.advice == f"They are paused. To run them, run `inbox resume shop{option} --local`."


def test_a_source_is_not_called_clear_while_one_of_its_named_handlers_has_the_same_problem(inbox, app, errors):
    app.on("shop", name="crm", retry=Retry(attempts=1))(lambda event: 1 / 0)
    errors["e1"] = PermanentError
    send(inbox, "e1")
    minutes(inbox, 1)
    errors.clear()
    inbox.replay("shop", "e1", handler="default")
    minutes(inbox, 1)
    assert [each for each in subjects(inbox) if "Cleared" in each] == ["Cleared: shop (default) has no failed events"]


def test_other_work_does_not_keep_a_problem_from_clearing(inbox, errors):
    errors.update(e1=PermanentError, e2=ValueError)
    send(inbox, "e1")
    minutes(inbox, 1)
    send(inbox, "e2")
    deliver(inbox, "e3")
    changes.discard(inbox.engine.operator, stored(inbox, "shop", "e1"))
    minutes(inbox, 1, process=False)
    assert subjects(inbox) == [FAILED, NO_FAILED]


@pytest.fixture
def retrying(inbox, errors):
    errors["e1"] = ValueError
    send(inbox, "e1")
    inbox.advance("16m")
    assert subjects(inbox) == [FAILING]


def test_replaying_a_retrying_event_into_a_broken_handler_clears_nothing(inbox, errors, retrying):
    inbox.replay("shop", "e1")
    minutes(inbox, 2)
    inbox.advance("20m")
    assert subjects(inbox) == [FAILING]
    errors.clear()
    inbox.replay("shop", "e1")
    minutes(inbox, 1)
    assert subjects(inbox) == [FAILING, NOT_FAILING]


def test_failing_turns_into_failed_without_clearing_and_can_be_told_again(inbox, errors, retrying):
    inbox.advance("20h")
    assert (inbox.event("shop", "e1").status, subjects(inbox)) == ("failed", [FAILING, FAILED])
    errors["e2"] = ValueError
    send(inbox, "e2")
    inbox.advance("16m")
    assert subjects(inbox) == [FAILING, FAILED, FAILING]


def test_a_pause_does_not_clear_a_failure(inbox, errors, retrying):
    changes.pause(inbox.engine.operator, "shop")
    inbox.advance("10h")
    assert (inbox.event("shop", "e1").status, subjects(inbox)) == ("waiting", [FAILING])
    errors.clear()
    changes.resume(inbox.engine.operator, "shop")
    minutes(inbox, 2)
    assert subjects(inbox) == [FAILING, NOT_FAILING]


def test_a_spool_that_cannot_be_listed_is_not_taken_for_empty(inbox, errors, monkeypatch):
    monkeypatch.setattr("webhook_inbox.runtime.spool.Spool.delete", lambda *_: None)
    with failing(inbox, "receiver", "dynamodb"):
        deliver(inbox, "e1")
    minutes(inbox, 6)
    with failing(inbox, "watchdog", "s3"):
        minutes(inbox, 1)
    assert subjects(inbox) == ["Problem: the table is not taking events"]


@pytest.mark.toml(SHOP + 'silence = "1h"')
def test_a_check_that_cannot_run_clears_nothing_and_hides_no_other_alert(inbox, errors, monkeypatch):
    errors["e1"] = PermanentError
    send(inbox, "e1")
    minutes(inbox, 1)
    monkeypatch.setattr(Indexes, "due_of_each", lambda *_, **__: 1 / 0)
    inbox.clock.offset += 7200
    minutes(inbox, 1)
    assert subjects(inbox) == [FAILED, "Problem: shop went quiet"]
    assert (metric(inbox, "FailedEvents"), metric(inbox, "Heartbeat")) == (1, 0)


def test_a_backlog_that_turns_out_to_be_stuck_has_not_caught_up(inbox, errors, monkeypatch):
    deliver(inbox, "e1")
    with monkeypatch.context() as patch:
        patch.setattr("webhook_inbox.aws.sqs.RunQueue.backlog", lambda _: 500)
        minutes(inbox, 8, process=False)
    minutes(inbox, 1, process=False)
    assert subjects(inbox) == ["Problem: processing is behind", "Problem: processing is stuck"]


def test_a_refused_catch_up_clears_nothing_that_it_could_not_look_at(inbox, app, monkeypatch):
    source = replace(inbox.engine.config.sources["shop"], catch_up=CatchUp(every=900))
    inbox.engine.configure(replace(inbox.engine.config, sources={"shop": source}))
    for cause in ("endpoint-off", "request-refused", "key-refused"):
        state = replace(blank_state("shop"), findings=(Finding(cause, inbox.clock()),))
        monkeypatch.setattr(Facts, "catch_up", {"shop": state})
        minutes(inbox, 1, process=False)
    assert [subject.partition(":")[0] for subject in subjects(inbox)] == ["Problem"] * 3
