"""The page, in headless Chromium."""

import json
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from tests.support import stored
from tests.tools.console.conftest import PHONE, comes_to_show, confirm, on_both_screens, press, visit
from webhook_inbox import App
from webhook_inbox.tools.admin import changes, tenants

pytestmark = pytest.mark.browser

MARKUP = '<img src=x onerror="window.owned=1"></pre><script>window.owned=1</script>`&amp;'
HOSTILE = MARKUP + "\u202e"  # This one reverses the text after it.


def open_first(page, server):
    page.goto(server.url)
    page.locator("#rows tr").first.click()
    expect(page.locator("#payload")).to_be_visible()


def test_a_hostile_event_stays_text_everywhere(inbox, page, server):
    body = {"id": MARKUP, "type": MARKUP, "error": HOSTILE, HOSTILE: [HOSTILE]}
    inbox.send("payments", body=json.dumps(body, ensure_ascii=False).encode())
    open_first(page, server)
    press(page, "Discard")

    for place in ("td.id", "td.type", "#detail h3", "dialog"):
        expect(page.locator(place)).to_contain_text(MARKUP)
    for place in (".history", "#payload"):
        expect(page.locator(place)).to_contain_text("&amp;\\u202e")
    assert json.loads(page.locator("#payload").text_content()) == body
    assert page.locator("main img, main script, dialog img, dialog script").count() == 0
    assert page.evaluate("window.owned") is None


@on_both_screens
def test_a_job_says_what_it_waits_for_or_which_event_cancelled_it(inbox, page, server):
    inbox.use(app := App())
    app.on("payments", "unpaid", name="remind", entity="order", delay="3d", cancel_on="paid")(print)
    app.on("payments", "order", name="ship", entity="order", wait_for="stock")(print)
    for event_id, type in {"o1": "order", "e1": "unpaid", MARKUP: "paid"}.items():
        inbox.send("payments", body={"id": event_id, "type": type, "order": 1})
    page.goto(server.url)

    expect(page.locator("#rows")).to_contain_text("it is waiting for stock of payments until 20")
    expect(page.locator("#rows")).to_contain_text(f'paid "{MARKUP}" of payments cancelled it')
    expect(page.locator("main")).to_contain_text("1 awaiting an event")
    page.locator("#rows tr", has_text="cancelled it").click()
    expect(page.locator("#detail")).to_contain_text("of payments cancelled it")
    page.locator("#replay").click()
    expect(page.locator("dialog")).to_contain_text("in spite of the events that cancelled them")
    assert page.evaluate("window.owned") is None


def test_numbers_are_shown_digit_for_digit(inbox, page, server):
    inbox.send("payments", body=b'{"id":"evt_1","type":"a","n":[9007199254740993,1.10,1e2],"e":{}}')
    open_first(page, server)

    shown = (
        '{\n  "id": "evt_1",\n  "type": "a",\n  "n": [\n    9007199254740993,\n    1.10,\n    1e2\n  ],\n  "e": {}\n}'
    )
    assert page.locator("#payload").text_content() == shown
    expect(page.get_by_role("region", name="Finished steps")).to_contain_text(str(2**63 + 1))


def test_a_huge_payload_is_cut_and_can_be_downloaded(inbox, page, server, send):
    send("evt_1", numbers=[0] * 1_000_000)
    open_first(page, server)
    expect(page.locator("#detail")).to_contain_text("Only the start is shown")

    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()

    assert download.value.path().read_bytes() == inbox.engine.operator.store.body(stored(inbox, "payments", "evt_1"))


def test_an_event_is_found_and_replayed_by_keyboard_alone(inbox, page, server, send):
    send("evt_1", error="the warehouse is down", customer="wanted")
    send("evt_2", customer="wanted")
    send("evt_3")
    page.goto(server.url)
    expect(page.locator("#health")).to_have_text("1 problem")

    page.keyboard.type("/wanted\n")
    expect(page.locator("td.id")).to_have_text(["evt_2", "evt_1"])
    for key in ("Escape", "j", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".history")).to_contain_text("the warehouse is down")
    page.keyboard.type("r\n")  # Enter alone cancels.
    expect(page.locator("dialog")).to_be_hidden()
    assert inbox.event("payments", "evt_1").status == "failed"

    for key in ("r", "Shift+Tab", "Space", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#toast")).to_have_text("Replayed evt_1 of payments.")
    inbox.process()
    expect(page.locator("tr[aria-current] .badge")).to_have_text("done")
    assert stored(inbox, "payments", "evt_1").steps["count"].result == str(2**63 + 2)

    page.keyboard.press("Escape")
    expect(page.locator("#detail")).to_be_hidden()
    expect(page.get_by_role("button", name="evt_1")).to_be_focused()


def test_a_problem_leads_to_its_events_and_a_discard_clears_it(inbox, page, server, send):
    send("evt_1", error="no")
    send("evt_2")
    page.goto(server.url)
    page.get_by_role("button", name="Show events").click()
    expect(page.locator("td.id")).to_have_text(["evt_1"])

    page.get_by_role("button", name="evt_1").click()
    press(page, "Discard")
    confirm(page, "Discard")

    expect(page.locator("#health")).to_have_text("Healthy")
    assert inbox.event("payments", "evt_1").status == "discarded"


def test_the_list_is_live_and_keeps_the_focus_but_asks_nothing_while_hidden(page, server, send):
    send("evt_1")
    page.clock.install()
    page.goto(server.url)
    page.get_by_role("button", name="evt_1").focus()
    page.wait_for_load_state("networkidle")
    page.evaluate("""() => {
        Object.defineProperty(document, "hidden", {value: true, configurable: true});
        const real = fetch;
        window.calls = 0;
        window.fetch = (...given) => (window.calls++, real(...given));
    }""")
    send("evt_2")
    page.clock.run_for("10:00")
    assert page.evaluate("calls") == 0

    page.evaluate("delete document.hidden; document.dispatchEvent(new Event('visibilitychange'))")

    expect(page.locator("td.id")).to_have_text(["evt_2", "evt_1"])
    expect(page.get_by_role("button", name="evt_1")).to_be_focused()


def test_the_token_leaves_the_address_and_a_page_without_one_says_what_to_do(page, server):
    bare = server.url.split("#")[0]
    page.goto(bare)
    expect(page.get_by_role("alert")).to_contain_text("Open the whole link")

    page.goto(server.url)
    expect(page.locator("#health")).to_have_text("Healthy")
    assert page.url == bare
    page.reload()
    expect(page.locator("#health")).to_have_text("Healthy")


def test_a_console_that_has_stopped_no_longer_says_healthy(page, server):
    page.clock.install()
    page.goto(server.url)
    expect(page.locator("#health")).to_have_text("Healthy")

    server.shutdown()
    page.clock.run_for("10:00")

    expect(page.get_by_role("alert")).to_contain_text("The console has stopped")
    expect(page.locator("#health")).to_have_text("Health unknown")
    assert page.title().startswith("Health unknown")
    expect(page.locator("#sources .badge")).to_have_text(["unknown"] * 2)


@on_both_screens
def test_filters_and_the_open_event_survive_reload_back_and_a_new_tab(page, server, send):
    send("a/b&c #1", error="no")
    send("evt_2")
    page.goto(server.url)
    page.get_by_label("Status").select_option("failed")
    expect(page.locator("td.id")).to_have_count(1)
    press(page, "a/b&c #1")

    other = page.context.new_page()
    other.goto(page.url)
    page.reload()
    for tab in (page, other):
        expect(tab.locator("#payload")).to_contain_text("a/b&c #1")
        expect(tab.locator("select[name=status]")).to_have_value("failed")
    assert server.url.partition("#")[2] not in page.url
    assert page.context.cookies() == []

    page.go_back()
    expect(page.locator("#detail")).to_be_hidden()
    page.go_back()
    expect(page.locator("td.id")).to_have_text(["evt_2", "a/b&c #1"])
    expect(page.get_by_label("Status")).to_have_value("")


def test_an_old_link_does_not_lock_out_the_tabs_that_work(page, server):
    page.goto(server.url)
    expect(page.locator("#health")).to_have_text("Healthy")
    other = page.context.new_page()
    other.goto(server.url.partition("#")[0] + "#an-earlier-token")
    expect(other.locator("#errors")).to_contain_text("Open the whole link")
    page.reload()
    expect(page.locator("#health")).to_have_text("Healthy")


@on_both_screens
def test_a_range_of_dates_is_in_the_readers_time_and_includes_its_last_minute(inbox, page, server, send):
    times = []
    for number in range(3):
        inbox.clock.move_to(inbox.clock() // 3600 * 3600 + 3630)
        send(f"evt_{number}")
        times.append(datetime.fromtimestamp(inbox.clock(), ZoneInfo("Asia/Tokyo")).strftime("%Y-%m-%dT%H:%M"))
    page.goto(server.url)
    page.get_by_label("Received").select_option("range")

    def fill(label, moment):
        for name, value in zip((label, f"{label}, time"), moment.split("T"), strict=True):
            page.get_by_label(name, exact=True).fill(value)

    fill("From", times[1])
    expect(page.locator("#count")).to_have_text("2 events")
    fill("To", times[1])
    expect(page.locator("#count")).to_have_text("1 event")

    page.reload()
    expect(page.locator("td.id")).to_have_text(["evt_1"])
    expect(page.get_by_label("To, time")).to_have_value(times[1].partition("T")[2])
    fill("To", times[0])
    expect(page.locator("#errors")).to_contain_text("ends before it starts")
    expect(page.locator("td.id")).to_have_count(0)


def test_the_count_is_of_all_that_match_and_not_of_those_shown(page, server, send):
    for number in range(3):
        send(f"evt_{number}")
    page.goto(server.url.replace("#", "?limit=2#"))
    expect(page.locator("#count")).to_have_text("3 events")
    expect(page.locator("td.id")).to_have_count(2)


def test_a_search_finds_part_of_a_value_and_its_results_stay_current(inbox, page, server, send):
    send("evt_1", error="no", note="山田太郎様")
    send("evt_2")
    page.clock.install()
    page.goto(server.url)
    page.get_by_placeholder("Search").fill("山田太郎")
    page.keyboard.press("Enter")
    expect(page.locator("td.status")).to_have_text(["failed"])
    assert "?" not in page.url  # The browser's history would keep it.
    page.reload()
    expect(page.get_by_placeholder("Search")).to_have_value("山田太郎")
    expect(page.locator("td.status")).to_have_text(["failed"])

    inbox.replay("payments", "evt_1")
    page.clock.run_for("01:00")

    expect(page.locator("td.status")).to_have_text(["done"])


@pytest.mark.toml('[sources.payments]\nsender = "timestamped"\n')
@pytest.mark.parametrize(
    ("content_type", "body"),
    [
        ("application/json", rb'{"name": "\u5c71", "cut": "\ud83d"}'),
        ("application/x-www-form-urlencoded", b"name=%E5%B1%B1"),
        ("text/xml; charset=shift_jis", "<name>山</name>".encode("shift_jis")),
        ("application/x-ndjson", b'{"a": 1}\n{"name": "\\u5c71"}\n'),
    ],
)
def test_a_payload_is_shown_in_letters_and_also_as_it_was_sent(inbox, page, server, content_type, body):
    inbox.send("payments", body=body, headers={"Content-Type": content_type})
    open_first(page, server)
    expect(page.locator("#payload")).to_contain_text('"name": "山"')
    press(page, "Raw")
    assert page.locator("#payload").text_content() == body.decode("shift_jis")


@pytest.mark.toml('[sources.payments]\nsender = "timestamped"\n')
def test_a_forms_files_are_listed_and_can_be_downloaded(inbox, page, server):
    parts = (b'name="to"\r\n\r\n' + "山".encode(), b'name="scan"; filename="a.png"\r\n\r\n\x89PNG\xff')
    body = b"".join(b"--b\r\nContent-Disposition: form-data; %b\r\n" % part for part in parts) + b"--b--\r\n"
    inbox.send("payments", body=body, headers={"Content-Type": "multipart/form-data; boundary=b"})
    open_first(page, server)
    expect(page.locator("#payload")).to_contain_text('"to": "山"')

    with page.expect_download() as download:
        press(page, "a.png")

    assert download.value.path().read_bytes() == b"\x89PNG\xff"


@pytest.mark.parametrize("screen", [PHONE])
def test_on_a_phone_an_event_that_cannot_load_takes_the_focus_and_can_be_closed(page, server, send):
    send("evt_1")
    page.goto(server.url.replace("#", "?event=payments/gone#"))
    expect(page.locator("#detail")).to_contain_text('has no event "gone"')
    expect(page.locator("#detail")).to_be_focused()
    page.keyboard.press("Shift+Tab")
    assert not page.evaluate("document.activeElement.closest('[data-behind]')")

    press(page, "Close")

    press(page, "evt_1")
    expect(page.locator("#payload")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


@on_both_screens
def test_show_events_scrolls_to_them(page, server, send):
    send("evt_1", error="no")
    page.goto(server.url)
    press(page, "Show events")
    expect(page.get_by_role("button", name="evt_1")).to_be_in_viewport()
    expect(page.locator("#problems")).not_to_be_in_viewport()


def test_after_a_discard_the_keyboard_goes_on_from_where_it_was(page, server, send):
    for number in range(4):
        send(f"evt_{number}", error="no")
    page.goto(server.url.replace("#", "?status=failed#"))
    press(page, "evt_1")
    press(page, "Discard")
    confirm(page, "Discard")
    expect(page.locator("td.id")).to_have_text(["evt_3", "evt_2", "evt_0"])

    page.keyboard.press("j")

    expect(page.locator("#detail header .id")).to_have_text("evt_0")


@on_both_screens
@pytest.mark.parametrize(
    ("query", "place"),
    [("event=payments/evt_1", "#detail h3"), ("status=failed", "td.id"), ("view=audit", "#changes-end")],
)
@pytest.mark.toml("".join(f'[sources.{name}]\nsender = "stripe"\n' for name in ("payments", *"abcdefghijk")))
def test_a_copied_link_opens_on_what_it_names(page, server, send, query, place):
    send("evt_1", error="no")
    visit(page, server, query)
    expect(page.locator(".source-card")).to_have_count(12)
    expect(page.locator(place)).to_be_in_viewport(ratio=1)


@on_both_screens
def test_the_focus_returns_from_a_dialog_although_a_poll_redrew_its_button(page, server, send):
    page.clock.install()
    page.goto(server.url)
    pause = page.get_by_role("article", name="payments").get_by_role("button", name="Pause")
    pause.click()
    expect(page.locator("dialog")).to_contain_text("Events are still stored")
    send("evt_1", error="no")
    comes_to_show(page, "#sources", "1 failed")

    page.keyboard.press("Escape")

    expect(pause).to_be_focused()


def test_the_focus_stays_in_the_panel_when_its_button_goes(page, server, send):
    send("evt_1", error="no")
    visit(page, server, "event=payments/evt_1")
    press(page, "Discard")
    confirm(page, "Discard")
    expect(page.locator("#detail h3")).to_contain_text("discarded")
    expect(page.locator("#detail")).to_be_focused()


@on_both_screens
@pytest.mark.toml(
    "".join(f'[sources.{name}]\nsender = "stripe"\ntenants = "own-keys"\n' for name in ("payments", *"abc"))
)
def test_the_longest_names_stay_inside_their_cards(inbox, app, target, page, server, screen):
    handler, tenant = "w" * 39, "W" * 128
    app.on("payments", name=handler, delay="2d")(print)
    inbox.send("payments", tenant=tenant)
    changes.pause(target.services, "payments", handler)
    tenants.pause(target.services, "payments", tenant)
    page.goto(server.url)
    expect(page.locator("#sources")).to_contain_text(f"Resume {handler}")
    page.locator("#rows tr").click()
    expect(page.locator(".jobs")).to_contain_text(handler)

    assert page.locator(".card").evaluate_all("all => all.filter(it => it.scrollWidth > it.clientWidth).length") == 0
    assert page.evaluate("document.documentElement.scrollWidth") == screen["width"]


@on_both_screens
def test_joiners_are_escaped_only_where_they_would_hide(inbox, page, server):
    words = ["می\u200cخواهم", "👨\u200d👩\u200d👧", "❤\ufe0f\u200d🔥", "क्\u200dष", "שלום\u200f!"]  # noqa: RUF001
    words.append("🏴" + "".join(chr(0xE0000 + ord(each)) for each in "gbsct\x7f"))
    inbox.send("payments", body={"id": "evt_1", "type": "a", "words": [*words, "pa\u200did"]})
    open_first(page, server)

    assert page.locator("#payload .string").all_text_contents()[2:] == [f'"{word}"' for word in (*words, "pa\\u200did")]


@on_both_screens
@pytest.mark.parametrize(("delay", "shown"), [("2d", "in 2d"), ("36h", "in 1d 12h")])
def test_a_delay_is_shown_as_it_was_written(app, page, server, send, delay, shown):
    app.on("payments", name="later", delay=delay)(print)
    send("evt_1")
    page.goto(server.url)
    expect(page.locator("td .due")).to_have_text(shown)


def test_a_source_whose_events_are_being_retried_is_not_called_healthy(inbox, page, server):
    inbox.use(app := App())
    app.on("payments")(lambda event: 1 / 0)
    inbox.send("payments")
    page.goto(server.url)
    expect(page.get_by_role("article", name="payments").locator(".badge")).to_have_text(["retrying"])


@on_both_screens
def test_a_new_source_whose_deliveries_are_all_refused_is_not_healthy(inbox, page, server):
    for _ in range(12):
        assert inbox.post(inbox.sign("payments", spoil="signature")).status >= 400
    inbox.advance("1m")
    page.goto(server.url)
    expect(page.locator("#health")).to_have_text("1 problem")
    expect(page.locator("#problems")).to_contain_text("It has refused 12 because the signature matches none")
    expect(page.get_by_role("article", name="payments").locator(".badge")).to_have_text(["refusing"])
