"""Catch-up from the page in headless Chromium, against a stand-in sender."""

import pytest
from playwright.sync_api import expect

from tests.catch_up.conftest import connect, ids  # noqa: F401
from tests.deploy.processes import eventually
from tests.support import SHOP
from tests.tools.console.conftest import confirm, on_both_screens, press
from webhook_inbox import App
from webhook_inbox.tools.admin import audit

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
