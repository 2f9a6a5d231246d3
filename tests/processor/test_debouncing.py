"""Which jobs a debounce may replace, and which it must leave alone."""

from copy import copy
from unittest.mock import Mock

import pytest

from tests.support import SHOP, send
from webhook_inbox import App, Retry
from webhook_inbox.processor.gates.debounce import DebounceGate
from webhook_inbox.processor.gates.gate import Answer
from webhook_inbox.tools.admin import erasure, privacy

TOML = SHOP + 'occurred_at = "body:created"\n'


def status(inbox, event, handler="sync"):
    return inbox.engine.operator.table.event(event.pk).jobs[handler].status


def test_an_older_event_that_comes_late_starts_the_quiet_time_again(inbox, app):
    app.on("shop", name="sync", entity="product", debounce="4m")(lambda event: None)
    latest = send(inbox, "latest", product=1, created=int(inbox.clock()))
    inbox.advance("3m")
    older = send(inbox, "older", product=1, created=int(inbox.clock()) - 600)
    inbox.advance("2m")
    assert (status(inbox, older), status(inbox, latest)) == ("superseded", "scheduled")
    inbox.advance("3m")
    assert status(inbox, latest) == "done"


def test_an_event_that_is_replaced_for_one_handler_still_waits_for_another(inbox, app):
    app.on("shop", name="sync", entity="product", debounce="5m")(lambda event: None)
    app.on("shop", name="mail", entity="customer", debounce="5m")(lambda event: None)
    first = send(inbox, "a", product=1, customer=1)
    inbox.clock.offset += 1
    send(inbox, "b", product=1, customer=2)
    assert (status(inbox, first), status(inbox, first, "mail")) == ("superseded", "scheduled")


def test_a_job_that_was_replayed_out_of_its_window_is_not_replaced(inbox, app):
    app.on("shop", name="sync", entity="product", debounce="5m", retry=Retry(first="1h"))(lambda event: 1 / 0)
    first = send(inbox, "a", product=1)
    inbox.replay("shop", "a", handler="sync")
    inbox.clock.offset += 1
    send(inbox, "b", product=1)
    assert status(inbox, first) == "retrying"


@pytest.fixture
def two_workers(monkeypatch):
    """A message that comes twice: a second worker read the job before the first had won with it."""
    ask = DebounceGate.ask

    def twice(gate):
        second = DebounceGate(copy(gate.ticket))
        answer = ask(gate)
        assert answer is not Answer.GO or ask(second) is not Answer.GO
        return answer

    monkeypatch.setattr(DebounceGate, "ask", twice)


def test_a_second_worker_does_not_take_the_winner_for_a_loser(inbox, app, two_workers):
    app.on("shop", name="sync", entity="product", debounce="20s")(lambda event: None)
    event = send(inbox, "a", product=1)
    inbox.advance("25s")
    assert status(inbox, event) == "done"


def test_a_winner_that_retries_after_its_debounce_was_removed_still_names_what_it_replaced(inbox, app):
    app.on("shop", name="sync", entity="product", debounce="20s", retry=Retry(first="5m"))(lambda event: 1 / 0)
    for number, name in enumerate(("a", "b")):
        send(inbox, name, product=1, created=1_700_000_000 + number)
    inbox.advance("25s")
    inbox.use(deployed := App())
    deployed.on("shop", name="sync", entity="product")(sync := Mock())
    inbox.advance("10m")
    assert [call.args[0].superseded for call in sync.call_args_list] == [("a",)]


def test_an_erased_id_is_not_named_among_those_replaced(inbox, app):
    app.on("shop", name="sync", entity="product", debounce="20s", retry=Retry(first="5m"))(sync := Mock())
    sync.side_effect = [ConnectionError, None]
    for number, name in enumerate(("a@example.com", "b")):
        send(inbox, name, product=1, created=1_700_000_000 + number)
    inbox.advance("25s")
    erasure.erase(inbox.engine.operator, privacy.search(inbox.engine.operator, "a@example.com"))
    inbox.advance("10m")
    assert [call.args[0].superseded for call in sync.call_args_list] == [("a@example.com",), ()]
