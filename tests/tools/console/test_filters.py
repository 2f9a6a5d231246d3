"""Typing into the filters, in headless Chromium."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from tests.tools.console.conftest import confirm, on_both_screens, press, visit
from webhook_inbox.units import DAY

pytestmark = [pytest.mark.browser, on_both_screens]


@pytest.fixture
def days(inbox, send):
    """Two events fail on each of three days, just after and just before midnight in Tokyo."""
    midnight, days = (inbox.clock() // DAY + 1) * DAY + 15 * 3600, []
    for day in range(3):
        for name, seconds in (("early", 30), ("late", DAY - 30)):
            inbox.clock.move_to(midnight + day * DAY + seconds)
            send(f"{name}-{day}", error="no")
        days.append(datetime.fromtimestamp(inbox.clock(), ZoneInfo("Asia/Tokyo")))
    return days


def type_into(page, label, digits):
    page.get_by_label(label, exact=True).focus()
    page.keyboard.type(digits)


def test_dates_with_no_time_mean_whole_days_and_bound_a_bulk_replay(inbox, page, server, days):
    visit(page, server, "status=failed")
    page.get_by_label("Received").select_option("range")
    for label in ("From", "To"):
        type_into(page, label, days[1].strftime("%m%d%Y"))
    expect(page.locator("td.id")).to_have_text(["late-1", "early-1"])

    press(page, "Replay all…")
    expect(page.locator("dialog")).to_contain_text(f"{days[1].day}, {days[1].year}, 23:59")
    confirm(page, "Replay 2 events")

    expect(page.locator("#toast")).to_contain_text("Replayed 2 events")
    assert [event.id for event in inbox.events("payments") if event.status != "failed"] == ["early-1", "late-1"]


@pytest.mark.parametrize(("label", "digits"), [("From", "0104"), ("From", "010420"), ("To, time", "0930A")])
def test_half_a_date_stops_a_bulk_change(page, server, send, label, digits):
    send("evt_1", error="no")
    visit(page, server, "status=failed")
    page.get_by_label("Received").select_option("range")
    type_into(page, label, digits)
    expect(page.locator("#range")).to_contain_text("The list does not follow these dates", use_inner_text=True)

    press(page, "Discard all…")

    expect(page.locator("#range input:invalid")).to_be_focused()
    expect(page.locator("dialog")).to_be_hidden()


def test_retyping_a_year_takes_one_press_of_back(page, server):
    visit(page, server, "since=2024-03-04T15:00:00.000Z")
    field = page.get_by_label("From", exact=True)
    before, entries = field.input_value(), page.evaluate("history.length")
    field.focus()
    for key in ("Tab", "Tab", *"2025", "ArrowUp"):
        page.keyboard.press(key)
    assert ("since=2026" in page.url, page.evaluate("history.length")) == (True, entries + 1)

    page.go_back()

    expect(field).to_have_value(before)


@pytest.mark.parametrize(
    ("name", "place", "words"), [("Replay all…", "dialog", "Replay 1 event?"), ("evt_1", "#detail", "the first")]
)
def test_a_slow_click_after_typing_a_search_is_not_lost(page, server, send, name, place, words):
    send("evt_1", error="the first")
    send("evt_2", error="the second")
    visit(page, server, "status=failed")
    expect(page.locator("td.id")).to_have_count(2)
    page.get_by_placeholder("Search").press_sequentially("first")

    page.get_by_role("button", name=name).click(delay=600)

    expect(page.locator(place)).to_contain_text(words)
    expect(page.locator("td.id")).to_have_text(["evt_1"])
