"""The commands, on events that have several handlers."""

from unittest.mock import ANY, Mock

import pytest

from tests.support import SHOP, deliver, send
from tests.tools.cli.conftest import interrupt
from webhook_inbox import PermanentError, Retry, forward
from webhook_inbox.aws.sqs import RunQueue
from webhook_inbox.errors import InboxError
from webhook_inbox.tools.admin import changes, events, handlers
from webhook_inbox.tools.local.dev_server import Outcomes

TOML = SHOP + "silence = false\n"
HANDLERS = """
from webhook_inbox import App

app = App()
app.on("shop")(print)
app.on("shop", "order.*", name="crm", rate="30/m", concurrency=4, delay="2d")(print)
"""


@pytest.fixture
def fan(inbox, app, monkeypatch):
    """Event e1 has a job that is done, one that failed, one that is retrying and one that is scheduled."""
    monkeypatch.setattr(handlers, "routes", lambda *_: app)
    fan = Mock(**{"crm.side_effect": [PermanentError("no such lead"), None], "mail.side_effect": [OSError, None]})
    app.on("shop")(fan.default)
    app.on("shop", "paid", name="crm")(fan.crm)
    app.on("shop", "paid", name="mail", retry=Retry(first="1h"))(fan.mail)
    app.on("shop", "paid", name="later", delay="2d")(fan.later)
    send(inbox, "e1", type="paid")
    return fan


def jobs(inbox, event_id="e1"):
    inbox.process()
    return {name: job.status for name, job in inbox.event("shop", event_id).jobs.items()}


def listed(run, *filters):
    return [line["id"] for line in run("list", "--json", *filters).lines]


def test_list_show_and_status_tell_each_job(inbox, run, fan):
    send(inbox, "plain")
    [row] = run("list", "--status", "scheduled", "--json").lines
    assert (row["status"], row["origin"], row["jobs"]["mail"]) == (
        "failed",
        "delivery",
        {"status": "retrying", "attempts": 1, "wait_ms": ANY, "run_ms": ANY, "finished_at": None},
    )
    assert (listed(run, "--status", "done"), listed(run, "--handler", "crm")) == (["plain"], ["e1"])
    assert listed(run, "--handler", "crm", "--status", "retrying") == []
    assert "crm:failed" in run("list").stdout
    assert any(
        line.startswith("crm\t1\t") and "no such lead" in line for line in run("show", "shop", "e1").stdout.split("\n")
    )
    assert "shop/later\t-\tok\t-\t0\t0\t0\t0\t0\t1\n" in run("status", code=1).stdout


def test_a_bulk_change_touches_only_the_jobs_with_that_status(inbox, run, fan):
    run("replay", "--status", "retrying", "--yes")
    assert jobs(inbox) == {"default": "done", "crm": "failed", "mail": "done", "later": "scheduled"}
    run("discard", "--status", "failed", "--yes")
    assert jobs(inbox) == {"default": "done", "crm": "discarded", "mail": "done", "later": "scheduled"}
    assert run("discard", "shop", "e1", "--handler", "later").stdout == "Discarded shop e1 for later.\n"
    assert (jobs(inbox)["later"], fan.default.call_count) == ("discarded", 1)


def test_a_replay_is_refused_if_its_job_has_run_since_it_was_seen(inbox, fan):
    seen = events.find(inbox.engine.operator, "shop", "e1")
    inbox.replay("shop", "e1", handler="crm")
    with pytest.raises(InboxError, match="changed in the meantime"):
        changes.replay(inbox.engine.operator, seen, handler="crm")


def test_a_new_handler_runs_over_the_stored_events_that_its_patterns_match(inbox, run, app, ran, inbox_project):
    for name in ("order.paid", "refund"):
        send(inbox, name, type=name)
    (inbox_project.root / "src/processor").mkdir(parents=True)
    (inbox_project.root / "src/processor/handlers.py").write_text(HANDLERS)
    app.on("shop", "order.*", name="crm")(crm := Mock())
    inbox.use(app)

    assert "crm\trate 30/m, concurrency 4, delay 2d" in run("check").stdout
    assert "1 new in handler crm of shop" in run("replay", "--handler", "crm", "--yes").stderr
    assert (jobs(inbox, "order.paid"), jobs(inbox, "refund")) == (
        {"default": "done", "crm": "done"},
        {"default": "done"},
    )
    assert (crm.call_count, len(ran)) == (1, 2)


def test_an_event_that_was_closed_before_it_ran_gains_no_job_that_has_no_handler(inbox, app):
    app.on("shop", "paid", name="crm")(Mock())
    operator = inbox.engine.operator
    deliver(inbox, "e1", type="paid")
    changes.discard(operator, events.find(operator, "shop", "e1"))
    for handler in ("crm", None):
        changes.replay(operator, events.find(operator, "shop", "e1"), handler=handler)
        assert jobs(inbox) == {"crm": "done"}


def test_what_would_be_refused_is_not_promised(inbox, run, fan):
    send(inbox, "plain")
    for command in ("replay", "replay shop e1", "pause shop", "resume shop"):
        assert 'Did you mean "crm"' in run(*command.split(), "--handler", "crn", code=2).stderr
    assert "no pattern" in run("replay", "shop", "plain", "--handler", "crm", code=1).stderr
    assert "would not be discarded: it is done" in run("discard", "shop", "plain", "--dry-run", code=1).stderr
    run("replay", "shop", "plain")
    assert "would not be replayed" in run("replay", "shop", "plain", "--dry-run", code=1).stderr


def test_a_paused_handler_holds_only_its_own_jobs_and_outlasts_its_sources_pause(inbox, run, fan):
    assert "`inbox resume shop --handler crm --local`" in run("pause", "shop", "--handler", "crm").stdout
    send(inbox, "e2", type="paid")
    assert "crm stays paused" in run("resume", "shop").stderr
    assert jobs(inbox, "e2") == {"default": "done", "crm": "waiting", "mail": "done", "later": "scheduled"}
    assert run("status", "--json", code=1).lines[0]["sources"][0]["paused_handlers"] == ["crm"]
    run("resume", "shop", "--handler", "crm")
    assert jobs(inbox, "e2")["crm"] == "done"


def test_a_limit_takes_the_latest_arrival_whichever_is_due_last(inbox, run, app):
    app.on("shop", "slow", retry=Retry(first="1h"))(Mock(side_effect=OSError))
    app.on("shop", "quick", retry=Retry(first="5m"))(Mock(side_effect=OSError))
    for name in ("slow", "quick"):
        send(inbox, name, type=name)
    assert listed(run, "--status", "retrying", "--limit", "1") == ["quick"]


@pytest.mark.toml(TOML + 'id = "{header:x-id}"')
def test_looking_finds_any_part_of_a_value_or_an_id_and_erasing_does_not(inbox, run, ran):
    inbox.send("shop", body={"mail": "ann@acme-corp.com", "order": 1884120, "to": "山田太郎様"}, id="delivery-77x")
    for part in ("acme-corp.com", "88412", "山田太郎", "very-77x"):
        assert listed(run, "--containing", part) == ["delivery-77x"]
    assert listed(run, "--containing", "acme-inc") == []
    assert run("erase", "--matching", "88412", "--yes", "--json").lines == [{"found": 0, "erased": 0}]


@pytest.mark.parametrize("name", ["default", "crm"])
def test_discarding_a_running_job_says_that_it_cannot_be_stopped_and_keeps_the_attempt(inbox, run, app, name):
    said = []
    app.on("shop", name=name)(lambda event: said.append(run("discard", "shop", "e1").stderr))
    event = inbox.send("shop", id="e1")
    assert (event.status, "cannot stop a handler" in said[0]) == ("discarded", True)
    assert ["discarded while this attempt ran" in each.error for each in event.history] == [True]


def test_dev_gets_a_line_for_each_job_that_no_function_logs(inbox, app):
    inbox.engine.table.listeners.append((outcomes := Outcomes()).note)
    app.on("shop", name="crm")(Mock(side_effect=PermanentError))
    app.on("shop", name="later", delay="1h")(Mock())
    changes.discard(inbox.engine.operator, send(inbox, "e1"))
    assert sorted((line["id"], line["handler"], line["message"]) for line in outcomes.take()) == [
        ("e1", "crm", "event discarded"),
        ("e1", "crm", "event failed"),
        ("e1", "later", "event discarded"),
        ("e1", "later", "event scheduled"),
    ]


def test_the_fixtures_event_speaks_for_the_job_that_gives_it_its_status(inbox, fan):
    event = inbox.event("shop", "e1")
    assert (event.status, event.attempts, event.origin) == ("failed", 1, "delivery")
    assert ("no such lead" in event.history[-1].error, event.jobs["later"].history) == (True, ())


def test_a_forwarder_works_as_a_named_handler(inbox, app, ran):
    sqs = inbox.engine.clients["operator"]("sqs")
    url = sqs.create_queue(QueueName="copies")["QueueUrl"]
    app.on("shop", name="copy", rate="2/s")(forward.to_sqs(url))
    send(inbox, "e1")
    inbox.advance("2s")
    assert (jobs(inbox), len(sqs.receive_message(QueueUrl=url)["Messages"])) == ({"default": "done", "copy": "done"}, 1)


def test_tail_reports_a_job_that_changes_under_a_failed_event(inbox, run, fan, naps):
    naps.meanwhile += [lambda: inbox.advance("2h"), interrupt]
    assert [line["jobs"]["mail"]["status"] for line in run("tail", "--json").lines] == ["retrying", "done"]


@pytest.mark.usefixtures("subscriber")
def test_status_counts_the_run_queue(inbox, run, monkeypatch):
    monkeypatch.setattr(RunQueue, "backlog", lambda _: 7)
    assert run("status", "--json").lines[0]["queued"] == 7


def test_an_event_is_not_listed_as_done_while_another_of_its_jobs_has_failed(inbox, run, fan):
    send(inbox, "plain")

    assert listed(run, "--status", "done") == ["plain"]
    assert listed(run, "--status", "done", "--handler", "default") == ["plain", "e1"]


def test_a_replay_warns_before_it_skips_a_delay(inbox, run, fan):
    assert "Scheduled jobs" not in run("replay", "--source", "shop", "--dry-run").stderr
    refused = run("replay", "--status", "scheduled", code=2)

    assert "Scheduled jobs in this replay: 1. A replay runs them now" in refused.stderr
    assert jobs(inbox)["later"] == "scheduled"


def test_a_replay_of_a_superseded_event_asks_a_person_first(inbox, run, app, terminal):
    app.on("shop", entity="order", debounce="10s")(lambda event: None)
    for event_id in ("old", "new"):
        inbox.clock.offset += 1
        send(inbox, event_id, order=1)
    inbox.advance("1m")

    assert "older update would run last" in run("replay", "shop", "old", input="n\n", code=1).stderr
    assert jobs(inbox, "old") == {"default": "superseded"}
    assert "older update would run last" in run("replay", "shop", "old", "--yes").stderr
    assert jobs(inbox, "old") == {"default": "done"}
