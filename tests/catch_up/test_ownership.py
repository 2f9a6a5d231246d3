"""Catch-up runs the events of this source's webhook, and of no other."""

import json

import pytest
from msgspec.structs import replace

from tests.catch_up.conftest import ids
from tests.catch_up.stand_ins import SIGNING_SECRET, reply
from tests.support import everything_stored
from webhook_inbox.catch_up import schedule
from webhook_inbox.runtime.stack import Stack
from webhook_inbox.units import HOUR

WITH_URL = ["stripe", "github", "paypal", "paddle", "polar", "workos"]
GATEWAY = "https://abc123.execute-api.eu-west-1.amazonaws.com/live"
DOMAIN = "https://hooks.example.com"


@pytest.mark.parametrize("name", WITH_URL)
def test_the_events_of_another_webhook_never_run_and_no_secret_is_kept(name, connect, ran, inbox):
    shop = connect(name)
    shop.sender.calls = "https://user:private@production.example.com/private/shop?token=private"
    shop.happen(1)

    assert shop.later().status == "refused"

    assert (ran, shop.state.complete_to) == ([], None)
    assert "production.example.com, and this source is at 127.0.0.1/shop" in shop.problems["request-refused"].summary
    kept = everything_stored(inbox) + json.dumps(inbox.log)
    assert "private" not in kept
    assert SIGNING_SECRET not in kept


@pytest.mark.parametrize(
    ("base_url", "source", "calls", "is_ours"),
    [
        (GATEWAY, "", f"{GATEWAY}/shop", True),
        (GATEWAY, "", GATEWAY.replace("abc123", "xyz789") + "/shop", False),
        (GATEWAY, "", f"{GATEWAY}/billing", False),
        (DOMAIN, "", "https://Hooks.Example.com:443/shop/?from=stripe", True),
        (DOMAIN, "", f"{GATEWAY}/shop", True),
        (DOMAIN, "", "https://staging.hooks.example.com/shop", False),
        (DOMAIN, "", f"{DOMAIN}/legacy/shop", False),
        (DOMAIN, 'path = "eu"\naliases = ["old"]', f"{DOMAIN}/old", True),
        (DOMAIN, 'path = "eu"', f"{DOMAIN}/shop", False),
        (GATEWAY, 'url = "https://example.com/in/stripe"', "https://example.com/in/stripe", True),
        (GATEWAY, 'url = "https://example.com/in/shop"\naliases = ["old"]', "https://example.com/in/old", True),
        (GATEWAY, 'url = "https://example.com/in/stripe"', f"{GATEWAY}/shop", True),
        (GATEWAY, 'url = "https://example.com/in/stripe"', "https://example.com/in/other", False),
        ("http://127.0.0.1:8001", "", "http://localhost:8000/shop", True),
    ],
)
def test_every_url_that_reaches_the_source_is_ours(base_url, source, calls, is_ours, connect):
    shop = connect("stripe", source=source, started=False)
    told = Stack.from_variables({"INBOX_STACK": "deployed", "INBOX_BASE_URL": base_url, "INBOX_API": "abc123"})
    shop.services.stack, shop.sender.calls = told, calls
    assert shop.run().status == ("finished" if is_ours else "refused")


@pytest.mark.parametrize("calls", [f"{DOMAIN}/shop", f"{GATEWAY}/shop"])
def test_the_processor_learns_the_url_from_whoever_starts_the_run(calls, connect, ran, inbox):
    shop = connect("stripe")
    shop.sender.calls, missed = calls, shop.happen(1)
    shop.wait(600)
    shop.services.stack = replace(shop.services.stack, base_url=DOMAIN, api="abc123")
    schedule.schedule(shop.services, "shop", 60)
    inbox.process()
    assert ids(ran) == ids(missed)


def test_an_unknown_polar_endpoint_is_not_taken_for_a_quiet_one(connect):
    shop = connect("polar", started=False)
    shop.settings = replace(shop.settings, endpoint="mistyped")
    shop.run()
    shop.later()
    assert shop.state.complete_to is None
    assert "answered 404" in shop.problems["request-refused"].summary


def test_a_paddle_key_that_may_not_read_the_destination_still_recovers(connect, ran):
    shop = connect("paddle")
    shop.sender.intercept = lambda request: reply({}, 403) if "settings" in request.path else None
    missed = shop.happen(1)
    shop.later()
    assert (ids(ran), shop.problems) == (ids(missed), {})


def test_once_the_sources_url_is_set_the_time_of_the_refusal_is_recovered(connect, ran):
    shop = connect("stripe")
    shop.sender.calls = "https://proxy.example.com/stripe"
    missed = shop.happen(1)
    shop.later()
    shop.source = replace(shop.source, url=shop.sender.calls)
    shop.later()
    assert (ids(ran), shop.problems) == (ids(missed), {})


@pytest.mark.parametrize("was_working", [False, True])
def test_a_webhook_that_is_pointed_here_brings_none_of_the_events_that_went_elsewhere(was_working, connect, ran, inbox):
    shop = connect("github")
    if was_working:
        shop.later()
    ours, shop.sender.calls = shop.sender.calls, "https://old.example.com/github"
    elsewhere = shop.happen(1)
    shop.later()
    elsewhere += shop.happen(1)
    shop.sender.calls = ours
    shop.deliver(first := shop.happen(1)[0])
    missed = shop.happen(1)

    shop.later()

    assert ids(ran) == ids([first, *missed])
    assert list(shop.problems) == (["gap"] if was_working else [])
    if was_working:
        assert "If nothing handled them there, run `inbox catch-up shop --since" in shop.problems["gap"].advice
    shop.run(inbox.clock() - HOUR, request="r1")
    assert ids(ran) == ids([first, *missed, *elsewhere])


def test_a_gocardless_partner_app_is_refused_since_its_merchants_events_are_not_listed(connect, ran, inbox):
    shop = connect("gocardless")
    shop.wait(1)
    merchants = {"id": "EV1", "resource_type": "payments", "action": "paid", "links": {"organisation": "OR1"}}
    inbox.send("shop", body={"events": [merchants]})
    shop.happen(1)
    shop.later()
    assert (ids(ran), shop.state.complete_to) == (["EV1"], None)
    assert "partner app" in shop.problems["request-refused"].summary
