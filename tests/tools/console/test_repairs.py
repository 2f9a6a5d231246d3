"""An incident's work, done from the page in headless Chromium."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from botocore.exceptions import EndpointConnectionError
from playwright.sync_api import expect

from tests.support import signed
from tests.tools.console.conftest import confirm, on_both_screens, press, visit
from webhook_inbox import PermanentError
from webhook_inbox.tools.admin import audit, changes, events, keys, quarantine

pytestmark = pytest.mark.browser

TOML = '[sources.payments]\nsender = "timestamped"\n'


def audited(target):
    return [(each.command, each.count, each.name) for each in audit.entries(target) if each.via == "console"][::-1]


@pytest.fixture
def handlers(app):
    @app.on("payments", name="crm")
    def crm(event):
        if event.attempt == 1:
            raise PermanentError("the CRM is down")

    app.on("payments", name="follow-up", delay="2d")(lambda event: None)


@on_both_screens
@pytest.mark.parametrize(("verb", "outcome"), [("Replay", "done"), ("Discard", "discarded")])
def test_all_that_a_filter_selects_is_counted_and_then_changed(inbox, page, server, send, verb, outcome):
    for number, kind in enumerate("aab"):
        send(f"evt_{number}", kind, error="no")
    visit(page, server, "status=failed&type=a")
    press(page, f"{verb} all…")
    expect(page.locator("dialog")).to_contain_text("2 jobs failed")
    assert {event.status for event in inbox.events("payments")} == {"failed"}

    confirm(page, f"{verb} 2 events")

    expect(page.locator("#toast")).to_have_text(f"{verb}ed 2 events: status failed, type a.")
    inbox.process()
    assert [inbox.event("payments", f"evt_{number}").status for number in range(3)] == [outcome, outcome, "failed"]
    press(page, "Audit trail")
    expect(page.locator("#changes li")).to_contain_text([f"{verb.lower()} 2 events"])


@on_both_screens
def test_a_pause_shows_beside_failures_and_a_replay_says_that_it_will_wait(inbox, target, page, server, send):
    send("evt_1", error="no")
    page.goto(server.url)
    press(page, "Pause")
    confirm(page, "Pause")
    expect(page.locator("#sources .badge")).to_have_text(["paused", "failed events"])

    press(page, "evt_1")
    press(page, "Replay")
    expect(page.locator("dialog")).to_contain_text("will wait until you end the pause")
    expect(page.locator("dialog")).not_to_contain_text("run now")
    confirm(page, "Replay")
    expect(page.locator("#toast")).to_have_text("Replayed evt_1 of payments.")
    inbox.process()
    assert inbox.event("payments", "evt_1").status == "waiting"

    press(page, "Close")
    press(page, "Resume")
    confirm(page, "Resume")
    expect(page.locator("#toast")).to_have_text("Resumed payments.")
    inbox.process()
    assert inbox.event("payments", "evt_1").status == "done"
    assert [command for command, *_ in audited(target)] == ["pause", "replay", "resume"]


def test_one_handler_is_paused_and_resumed(target, page, server, handlers):
    page.goto(server.url)
    press(page, "Pause")
    page.get_by_label("What to pause").select_option("crm")
    confirm(page, "Pause")
    expect(page.locator("#sources .badge")).to_have_text(["crm paused"])
    assert changes.paused(target.services) == ("payments/crm",)

    press(page, "Resume crm")
    confirm(page, "Resume")

    expect(page.locator("#toast")).to_have_text("Resumed handler crm of payments.")
    assert (changes.paused(target.services), audited(target)) == ((), [("pause", 1, "crm"), ("resume", 1, "crm")])


@on_both_screens
def test_each_job_is_shown_and_can_be_replayed_or_discarded_alone(inbox, page, server, send, handlers):
    send("evt_1")
    page.goto(server.url)
    press(page, "1 scheduled")
    expect(page.locator("td .due")).to_have_text("in 2d")
    press(page, "evt_1")
    expect(page.locator(".history")).to_contain_text("the CRM is down")

    for handler, verb in (("follow-up", "Discard"), ("crm", "Replay")):
        press(page.get_by_role("listitem", name=handler), verb)
        confirm(page, verb)
        expect(page.locator("#toast")).to_have_text(f"{verb}ed evt_1 of payments for {handler}.")
    inbox.process()

    jobs = {name: (job.status, job.attempts) for name, job in inbox.event("payments", "evt_1").jobs.items()}
    assert jobs == {"default": ("done", 1), "crm": ("done", 2), "follow-up": ("discarded", 0)}


def test_a_replay_that_is_confirmed_after_a_colleague_discarded_the_event_does_nothing(
    inbox, target, page, server, send
):
    send("evt_1", error="no")
    visit(page, server, "event=payments/evt_1")
    press(page, "Replay")
    changes.discard(target.services, events.find(target.services, "payments", "evt_1"))

    confirm(page, "Replay")

    expect(page.locator("dialog")).to_contain_text("It is now discarded")
    inbox.process()
    assert (inbox.event("payments", "evt_1").status, audited(target)) == ("discarded", [])


def test_discarding_a_running_event_warns_and_its_attempt_is_shown(inbox, app, page, server, send):
    started, released = threading.Event(), threading.Event()

    @app.on("payments", "slow", timeout="2m")
    def slow(event):
        started.set()
        released.wait(90)

    with ThreadPoolExecutor() as background:
        background.submit(send, "evt_1", "slow")
        try:
            assert started.wait(60)
            visit(page, server, "event=payments/evt_1")
            press(page, "Discard")
            expect(page.locator("dialog")).to_contain_text("Discarding cannot stop a handler")
            confirm(page, "Discard")
            expect(page.locator(".history")).to_contain_text("the handler's work may have been done")
        finally:
            released.set()


@on_both_screens
def test_the_quarantine_is_explained_verified_again_and_cleared(inbox, target, page, server):
    for name in ("right", "forged"):
        assert inbox.post(signed(inbox, {"id": name}, "payments", secret=name)).status == 401
    keys.add(target.services, target.services.config.source("payments"), "right", {})
    page.goto(server.url)
    press(page, "Quarantine")
    expect(page.locator("#quarantine li")).to_contain_text(["no common mistake", "is right now"])

    press(page, "Verify again")
    confirm(page, "Verify")
    expect(page.locator("#toast")).to_contain_text("1 recovered, 0 already known, 1 still refused")
    expect(page.locator("#quarantine li")).to_have_count(1)
    press(page, "Delete")
    confirm(page, "Delete")

    expect(page.locator("#quarantine")).to_contain_text("Nothing is kept")
    assert [event.id for event in inbox.events("payments")] == ["right"]
    assert audited(target) == [("quarantine retry", 1, None), ("quarantine clear", 1, None)]


@on_both_screens
@pytest.mark.parametrize(
    ("status", "event_id", "words"),
    [
        ("superseded", "old", "the older update would run last"),
        ("scheduled", "new", "skips what is left of their delay"),
    ],
)
def test_a_replay_warns_of_what_it_overrides(app, page, server, send, status, event_id, words):
    app.on("payments", "updated", name="sync", entity="order", debounce="1h")(print)
    for name in ("old", "new"):
        send(name, "updated", order=1)
    visit(page, server, f"status={status}")
    press(page, "Replay all…")
    expect(page.locator("dialog")).to_contain_text(words)
    confirm(page, "Cancel")

    press(page, event_id)
    press(page.get_by_role("listitem", name="sync"), "Replay")
    expect(page.locator("dialog")).to_contain_text(words)


@on_both_screens
def test_verifying_after_the_watchdog_says_what_it_recovered(inbox, target, page, server):
    for number in range(12):
        assert inbox.post(signed(inbox, {"id": f"evt_{number}"}, "payments", secret="right")).status == 401
    visit(page, server, "view=quarantine")
    press(page, "Verify again")
    keys.add(target.services, target.services.config.source("payments"), "right", {})
    inbox.advance("1m")

    confirm(page, "Verify")

    expect(page.locator("#toast")).to_contain_text("12 requests had already left the quarantine")
    expect(page.locator("#toast")).to_contain_text("Of its latest events, 12 came from there")
    expect(page.locator("#toast")).not_to_contain_text("0 recovered")
    assert audited(target) == []
    page.reload()
    expect(page.locator(".total")).to_contain_text("12events in the last day")


@on_both_screens
def test_a_pause_or_a_resume_that_a_colleague_made_first_is_not_audited(target, page, server):
    page.goto(server.url)
    for verb, change, words in (("Pause", changes.pause, "already paused"), ("Resume", changes.resume, "not paused")):
        press(page, verb)
        change(target.services, "payments")
        confirm(page, verb)
        expect(page.locator("#toast")).to_contain_text(f"payments is {words}")
    assert audited(target) == []


def test_a_resume_names_the_pause_that_still_holds(target, page, server, handlers):
    for handler in (None, "crm"):
        changes.pause(target.services, "payments", handler)
    page.goto(server.url)
    press(page, "Resume crm")
    confirm(page, "Resume")
    expect(page.locator("#toast")).to_contain_text("payments itself is still paused")


@pytest.mark.parametrize("action", ["retry", "clear"])
def test_work_on_the_quarantine_that_fails_half_way_is_audited(inbox, target, ask, monkeypatch, action):
    for number in range(3):
        inbox.post(signed(inbox, {"id": f"evt_{number}"}, "payments", secret="right"))
    keys.add(target.services, target.services.config.source("payments"), "right", {})
    bucket, last = target.services.store.bucket, quarantine.stored(target.services, "payments")[-1]
    delete = bucket.delete

    def delete_all_but_the_last(key):
        if key == last:
            raise EndpointConnectionError(endpoint_url="S3")
        delete(key)

    monkeypatch.setattr(bucket, "delete", delete_all_but_the_last)

    assert ask(f"POST /api/quarantine/{action}", source="payments", waiting=3).status == 502
    assert audited(target) == [(f"quarantine {action}", 2, None)]


@on_both_screens
def test_one_handlers_replay_counts_an_event_that_came_before_its_wait_for(inbox, app, page, server, send):
    shipped = []

    @app.on("payments", "order", name="ship")
    def ship(event):
        raise PermanentError("no stock")

    send("stock_1", "stock", order=1)
    send("order_1", "order", order=1)
    app.routes.clear()
    app.on("payments", "order", name="ship", entity="order", wait_for="stock")(shipped.append)
    inbox.use(app)
    visit(page, server, "event=payments/order_1")
    press(page.get_by_role("listitem", name="ship"), "Replay")
    confirm(page, "Replay")
    expect(page.locator("#toast")).to_contain_text("Replayed")
    inbox.process()

    assert [event.awaited.id for event in shipped] == ["stock_1"]
