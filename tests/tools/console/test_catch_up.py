"""Catch-up from the page in headless Chromium, against a stand-in sender."""

import re

import pytest
from playwright.sync_api import expect

from tests.catch_up.conftest import connect, ids  # noqa: F401
from tests.deploy.processes import eventually
from tests.support import SHOP
from tests.tools.console.conftest import confirm, on_both_screens, press, visit
from webhook_inbox import App, Listed, PermanentError
from webhook_inbox.catch_up.scan import STAY_BEHIND
from webhook_inbox.tools.admin import audit
from webhook_inbox.units import DAY

pytestmark = pytest.mark.browser

TOML = SHOP


@pytest.fixture
def app(inbox):
    inbox.use(app := App())
    return app


@on_both_screens
def test_missing_events_are_counted_first_and_then_recovered(inbox, target, connect, ran, page, server):  # noqa: F811
    def processed_until(title):
        eventually(lambda: inbox.process() or page.locator("dialog h2").text_content() == title, 60)

    inbox.clock.offset -= 900
    shop = connect("stripe", started=False, live=False)
    shop.deliver(shop.happen(3)[0])
    inbox.clock.offset = 0
    shop.run()
    target.services = inbox.engine.operator
    page.goto(server.url)

    press(page, "Catch up")
    page.get_by_label("Period").select_option(label="The last hour")
    confirm(page, "Count missing events")
    processed_until("Recover 2 events?")
    assert len(ran) == 1
    confirm(page, "Recover 2 events")
    processed_until("Recovered 2 events")

    assert ids(ran) == ids(shop.sender.ledger)
    assert [(each.command, each.count, each.via) for each in audit.entries(target)] == [("catch-up", 2, "console")]
    confirm(page, "Close")
    shop.later()
    page.reload()
    expect(page.locator("#sources")).to_contain_text("Complete up to")


def test_before_the_first_delivery_it_says_that_nothing_was_checked(inbox, target, connect, page, server):  # noqa: F811
    connect("stripe", live=False)
    target.services = inbox.engine.operator
    page.goto(server.url)
    press(page, "Catch up")
    confirm(page, "Count missing events")
    eventually(lambda: inbox.process() or page.locator("dialog h2").text_content() == "Nothing was checked", 60)
    expect(page.locator("dialog")).to_contain_text("No delivery has arrived yet")


@on_both_screens
def test_just_after_it_is_switched_on_it_says_how_little_was_checked(inbox, target, connect, page, server):  # noqa: F811
    connect("stripe").wait(STAY_BEHIND + 1)
    target.services = inbox.engine.operator
    page.goto(server.url)
    press(page, "Catch up")
    confirm(page, "Count missing events")
    eventually(lambda: inbox.process() or "Nothing" in page.locator("dialog h2").text_content(), 60)
    expect(page.locator("dialog h2")).to_have_text(re.compile(r"Nothing is missing from the \d+s that it checked"))
    expect(page.locator("dialog")).to_contain_text("Earlier events were not checked")


@pytest.fixture
def half_done(inbox, target, app, connect):  # noqa: F811
    """Catch-up finds two missing events at the start of the week, and then raises what the test puts in the list."""
    errors = []

    def listing(since, until):
        if since.timestamp() < inbox.clock() - 7 * DAY + 600:
            return [Listed({"id": name}, id=name) for name in ("evt_1", "evt_2")]
        if errors:
            raise errors[0]
        return []

    connect("timestamped", listing=listing, started=False)
    app.catch_up("shop")(listing)
    inbox.use(app)
    target.services = inbox.engine.operator
    return errors


@on_both_screens
def test_a_run_that_fails_half_way_is_audited(inbox, page, server, half_done):
    def processed_until(words):
        eventually(lambda: inbox.process() or words in page.locator("dialog").text_content(), 60)

    visit(page, server, "view=audit")
    press(page, "Catch up")
    page.get_by_label("Period").select_option(label="The last week")
    confirm(page, "Count missing events")
    processed_until("Recover 2 events?")
    half_done.append(PermanentError("the sender is down"))
    confirm(page, "Recover 2 events")

    processed_until("failed, with 2 recovered")
    expect(page.locator("#changes li")).to_contain_text(["catch-up 2 events"])


def test_a_console_that_stops_during_a_run_audits_what_is_recovered_by_then(inbox, target, server, ask, half_done):
    half_done.append(ConnectionError())
    ask("POST /api/catch-up", source="shop", within="7d")
    inbox.process()

    server.shutdown()

    assert [(each.command, each.count) for each in audit.entries(target)] == [("catch-up started", 2)]
