"""Catch-up from end to end: the watchdog schedules it, the processor runs it, and the owner is told."""

import json
import subprocess
import sys

import pytest
from msgspec.structs import replace

from tests.catch_up.conftest import ids
from tests.catch_up.stand_ins import reply
from tests.support import SHOP, items
from webhook_inbox import Listed
from webhook_inbox.catch_up import schedule
from webhook_inbox.tools.admin import events, ingest, status

TOML = SHOP


def subjects(inbox):
    return [message.subject.removesuffix(" [local]") for message in inbox.messages]


def internal_events(inbox):
    return [row for row in items(inbox, "event") if row["id"]["S"].startswith("catch-up:")]


@pytest.fixture
def stripe(connect, inbox, ran):
    shop = connect("stripe", source='silence = "1h"', started=False, live=False)
    inbox.advance(1)
    return shop


def test_an_undelivered_event_runs_once_by_itself_and_resets_no_silence_clock(stripe, inbox, ran):
    stripe.deliver(delivered := stripe.happen(1)[0])
    missed = stripe.happen(2)
    last_event_at = status.status(inbox.engine.operator).sources[0].last_event_at
    inbox.advance("14m")
    assert len(ran) == 1

    for _ in range(2):
        inbox.advance("15m")

    assert [(event.id, event.origin) for event in ran[1:]] == [(event.id, "catch-up") for event in missed]
    report = status.status(inbox.engine.operator)
    assert (report.healthy, report.sources[0].last_event_at, subjects(inbox)) == (True, last_event_at, [])
    assert report.sources[0].complete_to > last_event_at
    listed = [each.record for each in events.select(inbox.engine.operator, events.Selection())]
    assert ids(listed) == ids([delivered, *missed])


def test_runs_do_not_pile_up_while_the_sender_asks_for_a_pause(stripe, inbox, ran):
    stripe.go_live()
    missed = stripe.happen(1)
    stripe.sender.intercept = lambda request: reply({}, 429, **{"Retry-After": "3000"})
    inbox.advance("15m")
    stripe.sender.intercept, asked = lambda request: None, len(stripe.sender.requests)
    for _ in range(3):
        inbox.advance("15m")
    assert (len(stripe.sender.requests), len(internal_events(inbox))) == (asked, 1)

    inbox.advance("6m")
    assert ids(ran) == ids(missed)


def test_a_long_outage_is_told_as_catch_ups_and_never_as_a_failed_event(connect, inbox, ran):
    shop = connect("stripe")
    missed = shop.happen(1)
    shop.sender.intercept = lambda request: reply({}, 500)
    for _ in range(3):
        inbox.advance("1h")
    assert subjects(inbox) == ["Problem: catch-up of shop is behind"]
    assert not list(events.select(inbox.engine.operator, events.Selection(status="failed")))
    assert not any("AttemptFailed" in line for line in inbox.log)

    shop.sender.intercept = lambda request: None
    for _ in range(2):
        inbox.advance("15m")
    assert (ids(ran), subjects(inbox)[1:]) == (ids(missed), ["Cleared: catch-up of shop is no longer behind"])


def test_a_catch_up_that_cannot_even_start_is_told_as_behind(connect, inbox, app):
    connect("timestamped", listing=lambda since, until: [], started=False)  # The app does not have it.
    inbox.engine.stack = replace(inbox.engine.stack, name="deployed")
    inbox.engine.configure(inbox.engine.config)
    inbox.advance(1)
    inbox.advance("3h")
    assert subjects(inbox) == ["Problem: catch-up of shop is behind [deployed]"]


def test_a_wrong_api_key_raises_a_message_and_the_alarms_metric(stripe, inbox):
    inbox.secrets["api_key"] = "expired"
    inbox.advance("15m")
    inbox.advance("1m")
    assert subjects(inbox) == ["Problem: the API key of shop is refused"]
    assert [line["Problems"] for line in inbox.log if "Problems" in line][-1] == 1


def test_a_webhook_that_is_switched_off_takes_the_place_of_went_quiet(stripe, inbox):
    inbox.advance("2h")
    stripe.sender.is_on = False
    for _ in range(2):
        inbox.advance("15m")
    assert subjects(inbox) == ["Problem: shop went quiet", "Problem: the webhook of shop is switched off"]
    assert [problem.cause for problem in status.status(inbox.engine.operator).problems] == ["endpoint-off"]


def test_the_fixture_runs_a_listing_and_around_sees_only_the_recovered_event(connect, inbox, app, ran):
    wrapped = []

    @app.around
    def wrap(event):
        wrapped.append(event.id)
        yield

    listing = app.catch_up("shop")(lambda since, until: [Listed({"type": "stock.low"}, id="w1")])
    connect("timestamped", listing=listing, started=False)
    inbox.advance(1)
    inbox.advance("15m")
    assert [event.id for event in ran] == wrapped == ["w1"]


@pytest.mark.parametrize("is_own", [True, False])
def test_the_local_watchdog_schedules_nothing_that_may_reach_a_real_sender(connect, inbox, is_own):
    if is_own:
        connect("timestamped", listing=lambda since, until: [], started=False)
    else:
        connect("stripe", url="https://api.sender.invalid", started=False)
    inbox.engine.tick()
    assert not internal_events(inbox)


def test_a_run_for_a_source_that_has_left_ends_quietly(inbox, app):
    schedule.schedule(inbox.engine.operator, "gone", 60)
    inbox.advance("1h")
    assert (len(internal_events(inbox)), subjects(inbox)) == (1, [])
    inbox.advance("8d")
    assert not internal_events(inbox)


def test_a_github_apps_event_has_the_id_of_its_delivery_when_listed_or_ingested(connect, inbox, ran):
    shop = connect("github")
    shop.wait(3)
    delivered, missed = (shop.sender.happen(installation={"id": 7}) for _ in range(2))
    shop.deliver(delivered)
    shop.later()
    shop.deliver(missed)
    assert [event.id for event in ran] == ["evt_1:7", "evt_2:7"]

    for written in ("evt_1", "evt_1:7"):  # As GitHub shows it, and as the inbox does.
        line = json.dumps({"id": written, "type": delivered.type, "body": delivered.body}).encode()
        assert ids(ingest.read(shop.services, shop.source, line, envelope=True)) == ["evt_1:7"]


@pytest.mark.parametrize("function", ["watchdog", "processor"])
def test_a_function_starts_without_the_senders_clients(function):
    code = f"import sys, webhook_inbox.{function}.handler; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert f"webhook_inbox.{function}.handler" in loaded
    assert {"webhook_inbox.catch_up.client", "webhook_inbox.catch_up.vendors"}.isdisjoint(loaded)
