"""Running a finished step, or a new handler, over events that are already stored."""

from unittest.mock import Mock

import pytest

from tests.support import SHOP, send
from webhook_inbox import App
from webhook_inbox.tools.admin import handlers

TOML = SHOP + 'silence = false\n[sources.other]\nsender = "timestamped"\nsilence = false\n'


@pytest.fixture
def receipts(inbox, app):
    """The invoice and the idempotency key of each receipt that has been sent."""
    sent = []

    def handle(event):
        event.once("note", lambda: None)
        for invoice in event.data["invoices"]:

            def receipt(idempotency_key, invoice=invoice):
                sent.append((invoice, idempotency_key))
                return "r-1"

            len(event.once("receipt", receipt, key=invoice))

    for source in ("shop", "other"):
        app.on(source)(handle)
    return sent


@pytest.mark.parametrize("event_id", ["ran it", "skipped it"])
def test_a_fresh_replay_names_the_keyed_step_that_it_skips_and_step_runs_it_once_more(inbox, run, receipts, event_id):
    for each in ("ran it", "skipped it"):
        send(inbox, each, invoices=[1])
    said = run("replay", "shop", event_id, "--fresh").stderr
    inbox.process()
    assert ('skips the steps that have a step key: "receipt"' in said, "--step NAME" in said, len(receipts)) == (
        True,
        True,
        1,
    )

    run("replay", "shop", event_id, "--step", "receipt")
    inbox.process()
    for each in ("ran it", "skipped it"):
        assert inbox.replay("shop", each).status == "done"
    assert send(inbox, "later", invoices=[1]).status == "done"
    assert (len(receipts), len(set(receipts))) == (2, 2)


def test_a_keyed_step_whose_result_has_expired_can_be_run_again(inbox, receipts):
    send(inbox, "e1", invoices=[1])
    inbox.advance("40d")
    assert "--step NAME" in send(inbox, "e2", invoices=[1]).history[0].error
    assert (inbox.replay("shop", "e2", step="receipt", key=1).status, len(receipts)) == ("done", 2)


def test_one_of_several_keys_runs_again_and_no_other_sources(inbox, run, receipts):
    for source in ("shop", "other"):
        send(inbox, "e1", source, invoices=[1, 2])
    assert "--key" in run("replay", "shop", "e1", "--step", "receipt", code=1).stderr
    run("pause", "shop")
    run("replay", "shop", "e1", "--step", "receipt", "--key", "2")
    assert (send(inbox, "e2", "other", invoices=[2]).status, len(receipts)) == ("done", 4)
    run("resume", "shop")
    inbox.process()
    assert [invoice for invoice, _ in receipts[4:]] == [2]


def test_step_runs_one_step_that_has_no_key_and_leaves_other_jobs_alone(inbox, run, app):
    app.on("shop", name="later", delay="2d")(print)
    steps = Mock(**{"a.return_value": 1, "b.return_value": 1})
    app.on("shop")(lambda event: [event.once("a", steps.a), event.once("b", steps.b)])
    send(inbox, "e1")
    run("replay", "shop", "e1", "--step", "b")
    inbox.process()
    assert (steps.a.call_count, steps.b.call_count, inbox.event("shop", "e1").status) == (1, 2, "scheduled")


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        (["shop", "e1", "--step", "reciept"], 1, 'Did you mean "receipt"'),
        (["shop", "e1", "--step", "receipt", "--key", "9"], 1, "for that step key"),
        (["shop", "e1", "--step", "receipt", "--dry-run"], 0, "Would replay"),
        (["shop", "e1", "--key", "1"], 2, "--step NAME"),
        (["--source", "shop", "--step", "receipt"], 2, "SOURCE ID"),
    ],
)
def test_a_mistaken_or_dry_request_for_a_step_changes_nothing(inbox, run, receipts, arguments, code, said):
    send(inbox, "e1", invoices=[1])
    assert said in run("replay", *arguments, code=code).output
    send(inbox, "e2", invoices=[1])
    assert (inbox.event("shop", "e1").attempts, len(receipts)) == (1, 1)


@pytest.mark.parametrize("had_a_handler", [True, False])
def test_a_new_handler_keeps_its_delay_over_past_events_and_runs_each_once(inbox, run, app, monkeypatch, had_a_handler):
    if had_a_handler:
        app.on("shop")(lambda event: None)
    send(inbox, "old")
    inbox.advance("60h")
    send(inbox, "recent")
    inbox.use(deployed := App())
    monkeypatch.setattr(handlers, "routes", lambda *_: deployed)
    reviews = []
    deployed.on("shop", name="review", delay="2d")(lambda event: reviews.append(event.id))

    for _ in range(2):
        said = run("replay", "--handler", "review", "--yes").stderr
        inbox.process()
    assert (reviews, "is done, which a replay" in said, "is scheduled, which a replay" in said) == (["old"], True, True)
    inbox.advance("49h")
    run("replay", "--handler", "review", "--status", "done", "--limit", "1", "--yes")
    inbox.process()
    assert reviews == ["old", "recent", "recent"]


def test_an_unhandled_event_that_is_replayed_keeps_its_new_handlers_delay(inbox, app):
    send(inbox, "e1")
    inbox.use(deployed := App())
    deployed.on("shop", delay="2d")(lambda event: None)
    assert inbox.replay("shop", "e1").status == "scheduled"
