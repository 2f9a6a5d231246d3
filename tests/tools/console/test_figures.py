"""The handlers' table and the attempts' notes, in headless Chromium."""

import pytest
from playwright.sync_api import expect

from tests.tools.console.conftest import on_both_screens, press, visit
from webhook_inbox import App, PermanentError

pytestmark = pytest.mark.browser

TOML = '[sources.payments]\nsender = "timestamped"\ntenants = "shared-key"\ntenant = "body:shop"\n'


@pytest.fixture
def app(inbox):
    inbox.use(app := App())

    @app.on("payments", "invoice.paid", name="ship")
    def ship(event):
        inbox.clock.move_to(inbox.clock() + event.data["takes"])
        event.note("<b>out of stock</b>")
        if "error" in event.data:
            raise PermanentError(event.data["error"])

    return app


@pytest.fixture
def shipments(send):
    send("evt_1", shop="acme", takes=2)
    send("evt_2", shop="acme", takes=4, error="no")
    send("evt_3", shop="bolt", takes=9)
    send("evt_4", "unknown", shop="bolt")


@on_both_screens
def test_the_table_has_each_handlers_figures_and_leads_to_its_failures(page, server, shipments, screen):
    page.goto(server.url)
    press(page, "Handlers")
    cells = page.locator("#timings tbody tr", has_text="ship").locator("td")
    expect(cells).to_contain_text(["ship payments", "3", "1", "s", "s", "4.", "9."])
    expect(page.locator("#timings tbody tr").first).to_contain_text("No handler has taken these payments10")
    assert page.evaluate("document.documentElement.scrollWidth") == screen["width"]

    page.get_by_label("Tenant", exact=True).fill("acme")
    page.keyboard.press("Enter")
    expect(page.locator("#covered")).to_contain_text("Events of tenant acme received from")
    expect(cells).to_contain_text(["ship payments", "2", "1", "s", "s", "2.", "4."])

    press(page.locator("#timings"), "1")
    expect(page.locator("td.id button")).to_have_text(["evt_2"])


def test_the_table_is_read_only_when_it_is_asked_for(page, server, shipments, send):
    calls = []
    page.on("request", lambda request: "/api/timings" in request.url and calls.append(request))
    page.clock.install()
    page.goto(server.url)
    expect(page.locator("#count")).to_have_text("4 events")
    assert calls == []
    press(page, "Handlers")
    expect(page.locator("#timings")).to_contain_text("ship payments31")
    send("evt_5", shop="acme", takes=0)
    page.clock.run_for("10:00")

    press(page, "Count again")

    expect(page.locator("#timings")).to_contain_text("ship payments41")
    assert len(calls) == 2


def test_a_period_that_reaches_past_what_is_stored_says_so(page, server, shipments):
    visit(page, server, "view=handlers&period=30d")
    expect(page.locator("#timings")).to_contain_text("ship")
    expect(page.locator("#timings .warning")).to_have_count(0)
    page.get_by_label("Count over").select_option("90d")
    expect(page.locator("#timings .warning")).to_contain_text("reaches past what is stored")


def test_a_note_is_shown_as_text_beside_its_attempt(page, server, shipments):
    visit(page, server, "event=payments@acme/evt_2")
    expect(page.locator(".history li .note")).to_have_text("Note<b>out of stock</b>")
