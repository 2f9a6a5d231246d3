"""An incident's work, done from the page in headless Chromium."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from tests.support import signed
from tests.tools.console.conftest import confirm, on_both_screens, press, visit
from webhook_inbox import PermanentError
from webhook_inbox.tools.admin import audit, changes, events, keys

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

    app.on("payments", name="follow-up", delay="49h")(lambda event: None)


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

    expect(page.locator("#toast")).to_have_text(f"{verb}ed 2 events.")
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
    expect(page.locator("#toast")).to_have_text("Replayed.")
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
        expect(page.locator("#toast")).to_have_text(f"{verb}ed.")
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
