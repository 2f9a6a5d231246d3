"""What holds for every built-in client, and what is particular to each."""

import json

import pytest
from werkzeug import Response

from tests.catch_up.conftest import counts, ids
from tests.catch_up.stand_ins import KEY, STAND_INS, reply
from tests.stand_in import stand_in
from tests.support import everything_stored, stored
from webhook_inbox import RetryLater
from webhook_inbox.catch_up.vendors import CLIENTS
from webhook_inbox.config.catch_up import VENDORS
from webhook_inbox.units import HOUR

every_sender = pytest.mark.parametrize("name", CLIENTS)


def test_every_client_has_its_settings_and_a_stand_in():
    assert CLIENTS.keys() == VENDORS.keys() == STAND_INS.keys()


@every_sender
def test_events_that_never_arrived_run_once_as_their_deliveries_would_have(name, connect, ran, inbox):
    shop = connect(name)
    delivered, *missed = shop.happen(8)
    shop.deliver(delivered)

    assert counts(shop.later()) == (8, 7, 7)

    for event in missed:  # The sender's own retries come at last.
        shop.deliver(event)
    assert counts(shop.later())[1:] == (0, 0)
    assert ids(ran) == ids(shop.sender.ledger)
    seen = {event.id: (event.type, event.data, event.headers.keys()) for event in ran}
    assert seen == {event.id: (event.type, event.body, ran[0].headers.keys()) for event in shop.sender.ledger}
    assert stored(inbox, "shop", missed[0].id).origin == "catch-up"
    assert shop.problems == {}


@every_sender
def test_nothing_from_before_it_was_switched_on_or_from_the_last_minutes_is_taken(name, connect, ran):
    shop = connect(name)
    shop.sender.happen(ago=60)
    [missed] = shop.happen(1)
    shop.wait(600)
    recent = shop.sender.happen(ago=200)

    scan = shop.run()

    assert ids(ran) == [missed.id]
    assert missed.at < shop.state.complete_to == scan.until < recent.at
    shop.later()
    assert ids(ran) == [missed.id, recent.id]


@every_sender
def test_a_scan_that_is_always_out_of_time_still_finishes_with_true_counts(name, connect, ran):
    shop = connect(name)
    missed = shop.happen(4)
    shop.wait(600)
    for _ in range(4 - 1):
        with pytest.raises(RetryLater):
            shop.run(seconds=0)
        assert shop.state.complete_to is None
    assert counts(shop.run()) == (4, 4, 4)
    assert ids(ran) == ids(missed)


@every_sender
def test_a_refused_key_is_told_at_once_and_its_events_are_recovered_when_it_is_replaced(name, connect, ran, inbox):
    inbox.secrets["api_key"] = "sk_test_expired"
    shop = connect(name)
    assert "inbox handler-secret set api_key" in shop.problems["key-refused"].advice
    assert VENDORS[name].permission in shop.problems["key-refused"].advice
    missed = shop.happen(1)
    assert (shop.later().status, shop.state.complete_to) == ("refused", None)
    assert "sk_test_expired" not in everything_stored(inbox) + json.dumps(inbox.log)

    inbox.secrets["api_key"] = KEY + "\n"
    shop.run()

    assert (ids(ran), shop.problems) == (ids(missed), {})


@every_sender
def test_a_reply_of_another_shape_is_not_taken_for_an_empty_list(name, connect):
    shop = connect(name)
    usual_paths = ("/token", "/we_1", "/hooks/1", "/8PT597110X", "/ntfset_1", "/1f0e", "/webhook_endpoints")
    shop.sender.intercept = lambda request: None if request.path.endswith(usual_paths) else reply({"ok": True})
    with pytest.raises((KeyError, ConnectionError)):
        shop.later()
    assert shop.state.complete_to is None


@pytest.mark.parametrize("name", ["github", "paypal", "paddle"])
def test_a_next_link_to_another_host_is_not_followed(name, connect, ran):
    shop = connect(name)
    missed = shop.happen(5)
    with stand_in() as elsewhere:
        shop.sender.url = elsewhere.url
        shop.later()
    assert (ids(ran), elsewhere.requests) == (ids(missed), [])


def test_a_redirect_is_reported_and_not_followed(connect):
    shop = connect("stripe")
    with stand_in() as elsewhere:
        shop.sender.intercept = lambda request: Response(status=307, headers={"Location": elsewhere.url})
        shop.later()
    assert elsewhere.requests == []
    assert "answered 307" in shop.problems["request-refused"].summary


@pytest.mark.parametrize("name", ["stripe", "paypal", "workos"])
def test_a_type_that_the_endpoint_does_not_subscribe_to_is_left(name, connect, ran):
    shop = connect(name)
    missed = shop.happen(1)
    shop.sender.happen("customer.created")
    assert counts(shop.later()) == (1, 1, 1)
    assert ids(ran) == ids(missed)


@pytest.mark.parametrize(("name", "is_complete"), [("stripe", True), ("github", False), ("polar", False)])
def test_an_endpoint_that_is_switched_off_is_told_until_it_is_on(name, is_complete, connect):
    shop = connect(name)
    shop.sender.is_on = False
    scan = shop.later()
    assert "is switched off" in shop.problems["endpoint-off"].summary
    assert shop.state.complete_to == (scan.until if is_complete else scan.since)
    shop.sender.is_on = True
    shop.later()
    assert shop.problems == {}


def test_a_stripe_event_of_another_api_version_never_runs_and_is_told_until_it_is_resent(connect, ran):
    shop = connect("stripe")
    shop.sender.endpoint["api_version"] = "2020-08-27"
    delivered, missed = shop.happen(2)
    shop.deliver(delivered)

    assert counts(shop.later()) == (2, 1, 0)

    shop.later()
    assert ids(ran) == [delivered.id]
    assert "2026-09-30.endive, and delivers in 2020-08-27" in shop.problems["other-version"].summary
    assert f"They are {missed.id}." in shop.problems["other-version"].summary
    assert shop.state.complete_to < missed.at
    shop.deliver(missed)
    assert (shop.later().until, shop.problems) == (shop.state.complete_to, {})


def test_a_stripe_endpoint_with_the_accounts_default_version_takes_any(connect):
    shop = connect("stripe")
    shop.sender.endpoint["api_version"] = None
    shop.happen(1)
    assert shop.later().recovered == 1


def test_a_connect_endpoint_is_not_given_the_platforms_own_events(connect, ran):
    shop = connect("stripe")
    shop.sender.endpoint["application"] = "ca_1"
    shop.happen(1)
    shop.later()
    assert ran == []
    assert "is for Connect" in shop.problems["request-refused"].summary


def test_github_is_asked_only_for_the_bodies_that_are_missing_and_no_page_past_the_period(connect):
    shop = connect("github")
    for minutes in range(1, 10):
        shop.sender.happen(ago=60 * minutes)
    delivered, missed = shop.happen(2)
    shop.deliver(delivered)
    shop.sender.requests.clear()

    shop.later()

    paths = [request.path.removeprefix(shop.sender.hook) for request in shop.sender.requests]
    assert paths == ["", "/deliveries", f"/deliveries/{missed.number}", "/deliveries"]


@pytest.mark.parametrize("name", ["github", "polar"])
def test_an_event_whose_body_the_sender_has_dropped_is_named(name, connect):
    shop = connect(name)
    lost, _ = shop.happen(2)
    lost.body = None
    assert counts(shop.later()) == (2, 2, 1)
    assert f"no longer has its body. They are {lost.id}." in shop.problems["unusable"].summary


@pytest.mark.parametrize("status", [404, 500])
def test_a_delivery_that_github_never_gives_is_named_and_holds_up_no_other(status, connect, ran):
    shop = connect("github")
    *others, broken = shop.happen(5)
    shop.sender.intercept = lambda request: reply({}, status) if request.path.endswith(f"/{broken.number}") else None
    assert counts(shop.later()) == (5, 5, 4)
    assert ids(ran) == ids(others)
    assert f"answered {status}" in shop.problems["unusable"].summary
    assert f"They are {broken.id}." in shop.problems["unusable"].summary
    assert shop.state.complete_to < broken.at


def test_a_body_that_github_fails_to_give_for_hours_is_recovered_when_it_does(connect, ran):
    shop = connect("github")
    missed = shop.happen(1)
    shop.sender.intercept = lambda request: reply({}, 502) if "/deliveries/" in request.path else None
    for _ in range(2):
        shop.wait(3 * HOUR)
        shop.run()
    shop.sender.intercept = lambda request: None
    shop.later()
    assert (ids(ran), shop.problems) == (ids(missed), {})
    assert shop.later().since > missed[0].at


def test_a_delivery_that_uses_up_a_whole_run_is_not_asked_for_again_by_that_scan(connect, ran):
    shop = connect("github")
    other, slow = shop.happen(2)
    shop.sender.intercept = lambda request: reply({}, 504) if request.path.endswith(f"/{slow.number}") else None
    with pytest.raises(RetryLater):
        shop.later(seconds=0)
    assert counts(shop.run(seconds=0)) == (2, 2, 1)
    assert (ids(ran), list(shop.problems)) == ([other.id], ["unusable"])


def test_workos_is_asked_for_the_oldest_first_so_that_its_pages_end_with_the_period(connect):
    shop = connect("workos")
    for hours in range(1, 10):
        shop.sender.happen(ago=hours * HOUR)
    shop.happen(4)
    shop.sender.requests.clear()
    assert counts(shop.later()) == (4, 4, 4)
    assert [request.path for request in shop.sender.requests].count("/events") == 2


def test_a_body_is_stored_as_the_sender_wrote_it(connect, ran):
    shop = connect("gocardless")
    [event] = shop.happen(1)
    text = json.dumps(event.body)[:-1] + ', "rate": 1.10000000000000000001, "name": "cut short \\ud83d"}'
    shop.sender.intercept = lambda _: Response(f'{{"events": [{text}], "meta": {{"cursors": {{"after": null}}}}}}')
    shop.later()
    assert [event.body.decode() for event in ran] == [text]


def test_paypal_may_leave_out_an_empty_list(connect):
    shop = connect("paypal")
    shop.sender.intercept = lambda request: reply({"count": 0}) if "start_time" in request.args else None
    assert shop.later().until == shop.state.complete_to
