"""An event's only job stays in the event's item, and behaves as a job with an item of its own does."""

import pytest

from tests.support import SHOP, deliver, send, stored
from webhook_inbox import App, Retry
from webhook_inbox.model.item import digest
from webhook_inbox.tools.admin import changes, events

TOML = SHOP


def nothing(event):
    pass


def items_of(inbox, event):
    return [item for item in inbox.engine.table.items.values() if item["pk"]["S"] == event.pk]


def listed(inbox, **selection):
    return [event.record.id for event in events.select(inbox.engine.operator, events.Selection(**selection))]


@pytest.mark.parametrize(
    ("options", "version"),
    [
        ({}, 1),
        ({"entity": "id"}, 1),
        ({"name": "mail"}, 3),
        ({"delay": "1h"}, 3),
        ({"rate": "1/s"}, 3),
        ({"name": "mail", "concurrency": 1}, 3),
        ({"name": "mail", "entity": "id", "debounce": "1m"}, 3),
    ],
)
def test_an_event_with_one_job_is_one_item_of_the_lowest_version_that_can_hold_it(inbox, app, options, version):
    app.on("shop", **options)(nothing)
    event = send(inbox, "e1")
    inbox.advance("2h")
    [item] = items_of(inbox, event)
    assert (item["status"], item["v"]) == ({"S": "done"}, {"N": str(version)})


def test_a_job_keeps_its_idempotency_key_and_its_steps_when_it_is_unfolded(inbox, app):
    keys, steps = [], []

    @app.on("shop", name="mail", retry=Retry(first="1h"))
    def mail(event):
        keys.append(event.idempotency_key)
        event.once("send", lambda: steps.append(event.attempt))
        assert event.attempt > 1

    event = send(inbox, "e1")
    app.on("shop", name="crm")(nothing)
    inbox.replay("shop", "e1", handler="crm")
    inbox.advance("3h")
    assert (len(items_of(inbox, event)), stored(inbox, "shop", "e1").status) == (3, "done")
    assert (keys, steps) == ([digest(digest("shop", "e1"), "mail")] * 2, [1])


def test_a_named_job_that_waits_in_the_run_queue_is_found_by_its_handler(inbox, app):
    app.on("shop", name="export", timeout=60)(nothing)
    deliver(inbox, "e1")
    receive, inbox.engine.queue.receive = inbox.engine.queue.receive, lambda: None
    inbox.process()
    assert listed(inbox, handler="export", status="received") == ["e1"]
    assert listed(inbox, handler="default", status="received") == []
    changes.discard(inbox.engine.operator, events.find(inbox.engine.operator, "shop", "e1"), handler="export")
    inbox.engine.queue.receive = receive
    inbox.process()
    assert (stored(inbox, "shop", "e1").status, stored(inbox, "shop", "e1").attempts) == ("discarded", 0)


@pytest.mark.parametrize("fails", [False, True])
def test_a_running_folded_job_is_found_by_its_handler_and_makes_room_for_another(inbox, app, fails):
    seen, operator = [], inbox.engine.operator

    @app.on("shop", name="mail")
    def mail(event):
        seen.append(listed(inbox, handler="mail", status="processing"))
        app.on("shop", name="crm")(nothing)
        changes.replay(operator, events.find(operator, "shop", "e1"), handler="crm")
        event.once("send", lambda: "sent")
        assert not fails

    jobs = send(inbox, "e1").jobs
    assert (seen, list(jobs["mail"].steps), jobs["mail"].attempts) == ([["e1"]], ["send"], 1)
    assert (jobs["mail"].status, jobs["crm"].status) == ("retrying" if fails else "done", "done")


def test_a_deploy_gives_a_waiting_job_to_no_other_handler(inbox, app):
    app.on("shop", name="mail", delay="1h")(nothing)
    send(inbox, "e1")
    renamed = App()
    renamed.on("shop", name="post")(nothing)
    inbox.use(renamed)
    inbox.advance("2h")
    job = stored(inbox, "shop", "e1").job
    assert (job.handler, job.status, job.attempts) == ("mail", "waiting", 0)


@pytest.mark.parametrize("handlers", [["mail"], ["mail", "crm"]])
def test_a_forgotten_event_that_is_sent_again_runs_though_its_old_jobs_have_yet_to_expire(inbox, app, handlers):
    app.on("shop", name="mail")(nothing)
    app.on("shop", name="crm")(nothing)
    event = send(inbox, "e1")
    del inbox.engine.table.items[event.pk, "-"]
    inbox.clock.offset += 60
    ran, later = [], App()
    for name in handlers:
        later.on("shop", name=name)(lambda event: ran.append(event.handler))
    inbox.use(later)
    again = send(inbox, "e1")
    assert (ran, list(again.jobs), again.status) == (handlers, handlers, "done")
