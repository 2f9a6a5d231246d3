"""Where the result of a keyed step is found, and when its mark may hold it."""

from functools import partial
from unittest.mock import Mock

import pytest
from msgspec.structs import replace

from tests.support import SHOP, items, send
from webhook_inbox import App
from webhook_inbox.model.leases import StepMark
from webhook_inbox.processor.invoke.step_keys import key_flaw
from webhook_inbox.tools.admin import erasure, privacy

TOML = SHOP + '[sources.other]\nsender = "timestamped"\n'


def test_an_empty_tuple_is_no_key():
    assert key_flaw(())
    assert not key_flaw(("order", 1))


def test_a_result_is_found_whichever_of_its_events_handlers_ran_the_step(inbox, app):
    licence, results = Mock(return_value="L-1"), []
    app.on("shop", name="audit")(lambda event: None)
    app.on("shop", name="mail")(lambda event: results.append(event.once("licence", licence, key=7)))
    send(inbox, "e1")
    send(inbox, "e2")
    assert (licence.call_count, results) == (1, ["L-1", "L-1"])


def test_a_mark_holds_no_result_unless_the_handler_asks(inbox, app):
    app.on("shop")(lambda event: event.once("licence", lambda: "L-1", key=7))
    assert [send(inbox, event_id).status for event_id in ("e1", "e2")] == ["done", "done"]
    [mark] = items(inbox, "lock")
    assert "L-1" not in repr(mark)


def test_asking_to_keep_a_result_that_has_gone_is_harmless(inbox, app):
    licence = Mock(return_value="L-1")

    @app.on("shop")
    def handle(event):
        event.once("licence", licence, key=7, keep_result=event.id == "e2")

    send(inbox, "e1")
    inbox.advance("40d")
    assert (send(inbox, "e2").status, licence.call_count) == ("done", 1)


def test_an_erasure_while_the_step_runs_leaves_its_mark_without_a_result(inbox, app):
    operator = inbox.engine.operator

    def licence():
        erasure.erase(operator, privacy.search(operator, "ann@example.com"))
        return "L-1"

    app.on("shop")(lambda event: event.once("licence", licence, key=7, keep_result=True))
    assert send(inbox, "e1", email="ann@example.com").status == "erased"
    [mark] = items(inbox, "lock")
    assert "done_by" in mark
    assert "L-1" not in repr(mark)


def test_every_event_and_attempt_that_reaches_a_keyed_step_gives_it_the_same_idempotency_key(inbox, app):
    keys = []

    def refund(idempotency_key):
        keys.append(idempotency_key)
        if len(keys) < 3:
            raise TimeoutError("The refund was made, and its reply was lost.")

    app.on("shop")(lambda event: event.once("refund", refund, key=event.data["invoice"]))
    send(inbox, "e1", invoice=1)
    send(inbox, "e2", invoice=1)
    inbox.advance("1m")
    send(inbox, "e3", invoice=2)
    assert keys[:3] == [keys[0]] * 3
    assert (len(keys), len(set(keys)), len(keys[0])) == (4, 2, 32)


@pytest.mark.parametrize(("options", "different"), [({}, 4), ({"key": 7}, 4), ({"key": 7, "across_sources": True}, 2)])
def test_a_steps_idempotency_key_differs_by_step_and_by_source(inbox, app, options, different):
    keys = set()

    def fail(idempotency_key):
        keys.add(idempotency_key)
        raise ConnectionError

    def handle(event):
        for name in ("charge", "refund"):
            with pytest.raises(ConnectionError):
                event.once(name, fail, **options)

    for source in ("shop", "other"):
        app.on(source)(handle)
    for source in ("shop", "other"):
        assert send(inbox, "e1", source).status == inbox.replay(source, "e1", fresh=True).status == "done"
    assert len(keys) == different


def test_a_fresh_replay_changes_the_idempotency_key_of_a_step_that_it_runs_again(inbox, app):
    keys = []
    app.on("shop")(lambda event: event.once("mail", lambda idempotency_key: keys.append(idempotency_key)))
    send(inbox, "e1")
    for _ in range(2):
        inbox.replay("shop", "e1", fresh=True)
    assert len(set(keys)) == 3


def test_a_parameter_that_has_a_value_or_another_name_is_not_given_the_key(inbox, app):
    seen = []

    def charge(idempotency_key):
        seen.append(idempotency_key)

    @app.on("shop")
    def handle(event):
        event.once("bound", partial(charge, idempotency_key="mine"))
        event.once("default", lambda idempotency_key="mine": charge(idempotency_key))
        event.once("any", lambda *given, **named: charge("mine" if not (given or named) else "given"))

    assert (send(inbox, "e1").status, seen) == ("done", ["mine"] * 3)


def test_a_handler_fails_if_another_ran_its_step_and_is_told_both_remedies(inbox, app):
    sent = []
    for name in ("mail", "sms"):
        app.on("shop", name=name)(lambda event: event.once("send", lambda: sent.append(event.handler), key=7))
    send(inbox, "e1")
    jobs = inbox.event("shop", "e1").jobs
    assert (sent, jobs["mail"].status, jobs["sms"].status) == (["mail"], "done", "failed")
    assert all(text in jobs["sms"].history[0].error for text in ('"mail"', "rename the step", "across_handlers=True"))


def test_handlers_share_a_step_if_they_say_so(inbox, app):
    receipt, results = Mock(return_value="r-1"), []
    for name in ("a", "b"):
        app.on("shop", name=name)(lambda e: results.append(e.once("receipt", receipt, key=7, across_handlers=True)))
    assert (send(inbox, "e1").status, receipt.call_count, results) == ("done", 1, ["r-1", "r-1"])


@pytest.mark.parametrize("why", ["renamed", "its mark names no handler"])
def test_a_step_that_no_other_registered_handler_ran_is_skipped(inbox, app, why):
    receipt = Mock(return_value=1)

    def handle(event):
        event.once("receipt", receipt, key=7)

    app.on("shop", name="old")(handle)
    send(inbox, "e1")
    inbox.use(deployed := App())
    deployed.on("shop", name="new")(handle)
    deployed.on("other", name="old")(handle)
    if why != "renamed":
        deployed.on("shop", name="old")(handle)
        table, [mark] = inbox.engine.operator.table, items(inbox, "lock")
        table.put(replace(table.get(StepMark, mark["pk"]["S"]), handler=""))
    assert (send(inbox, "e2").status, receipt.call_count) == ("done", 1)
