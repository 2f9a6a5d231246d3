"""A run of catch-up, whichever client it has."""

from datetime import UTC
from email.utils import formatdate

import pytest
from msgspec.structs import replace
from werkzeug import Response

from tests.catch_up.conftest import counts, ids
from tests.catch_up.stand_ins import reply
from tests.support import counting, everything_stored, failing, items
from webhook_inbox import RetryLater
from webhook_inbox.api.listed import Listed
from webhook_inbox.catch_up.state import LOSS_SHOWN_FOR, blank_scan
from webhook_inbox.errors import ConfigError
from webhook_inbox.units import DAY, HOUR


def on_second_page(response):
    return lambda request: response if "starting_after" in request.args else None


def test_keep_applies_before_anything_is_stored(connect, ran, inbox):
    shop = connect("stripe", source='keep = ["data.object.id"]')
    shop.happen(1)
    shop.later()
    assert [event.data for event in ran] == [{"data": {"object": {"id": "in_1"}}}]
    assert "ada@example.com" not in everything_stored(inbox)


def test_types_narrows_what_is_taken(connect, ran):
    shop = connect("gocardless", settings='types = ["payments.*"]')
    wanted = shop.happen(1)
    shop.sender.happen("mandates.created")
    shop.later()
    assert ids(ran) == ids(wanted)


def test_known_events_cost_one_batch_read_and_no_write(connect, ran, inbox):
    shop = connect("stripe")
    for event in shop.happen(3):
        shop.deliver(event)
    with counting(inbox, "processor") as calls:
        shop.later()
    assert (calls["BatchGetItem"], calls["PutItem"]) == (1, 2)  # The scan and the state


def test_a_recovered_event_stays_in_the_first_format_and_the_new_items_do_not(connect, ran, inbox):
    shop = connect("stripe")
    shop.happen(1)
    shop.later()
    versions = {item["kind"]["S"]: item["v"]["N"] for item in items(inbox)}
    assert (versions["event"], versions["catch-up"], versions["catch-up-scan"]) == ("1", "2", "2")


@pytest.mark.parametrize(
    ("status", "headers", "body", "wait"),
    [
        (429, lambda now: {"Retry-After": "120"}, "", 120),
        (503, lambda now: {"Retry-After": formatdate(now + 600, usegmt=True)}, "", 600),
        (403, lambda now: {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": int(now + 900)}, "API rate limit", 900),
        (403, lambda now: {}, "You have exceeded a secondary rate limit", 60),
        (429, lambda now: {"Retry-After": "soon"}, "", 60),
    ],
)
def test_a_limit_pauses_every_run_and_the_scan_resumes_at_its_page(status, headers, body, wait, connect, ran, inbox):
    shop = connect("stripe")
    missed = shop.happen(5)
    shop.wait(600)
    shop.sender.intercept = on_second_page(Response(body, status, headers(inbox.clock())))
    with pytest.raises(RetryLater) as pause:
        shop.run()
    assert pause.value.after == pytest.approx(wait, abs=25)

    shop.sender.intercept, shop.sender.requests = lambda request: None, []
    with pytest.raises(RetryLater):
        shop.run(request="by hand")
    assert shop.sender.requests == []

    shop.wait(wait + 1)
    assert counts(shop.run()) == (5, 5, 5)
    assert [request.args.get("starting_after") for request in shop.sender.requests] == [None, "evt_3"]
    assert (ids(ran), shop.problems) == (ids(missed), {})


@pytest.mark.parametrize("response", [reply({}, 500), Response("<html>Maintenance</html>")])
def test_a_senders_outage_fails_the_run_and_is_told_only_if_it_lasts(response, connect, ran):
    shop = connect("stripe")
    missed = shop.happen(5)
    shop.sender.intercept = on_second_page(response)
    with pytest.raises(ConnectionError):
        shop.later()
    assert shop.problems == {}
    shop.wait(3 * HOUR)
    assert list(shop.problems) == ["behind"]

    shop.sender.intercept = lambda request: None
    shop.run()
    shop.run()
    assert (ids(ran), shop.problems) == (ids(missed), {})


def test_a_table_that_takes_no_event_moves_no_cursor(connect, ran, inbox):
    shop = connect("stripe")
    missed = shop.happen(5)
    outage = failing(inbox, "processor", "dynamodb", "PutItem", when=lambda request: b'"evt_4"' in request.body)
    with outage, pytest.raises(Exception, match="Injected"):
        shop.later()
    assert shop.state.complete_to is None
    assert counts(shop.run()) == (5, 5, 5)
    assert ids(ran) == ids(missed)


def test_a_cursor_that_the_sender_rejects_is_dropped(connect, ran):
    shop = connect("stripe")
    missed = shop.happen(5)
    shop.sender.intercept = on_second_page(reply({}, 400))
    assert shop.later().status == "refused"
    shop.sender.page_size = 100
    shop.run()
    assert (ids(ran), shop.problems) == (ids(missed), {})


def test_a_sender_that_repeats_a_page_is_not_asked_forever(connect):
    shop = connect("gocardless")
    shop.sender.intercept = lambda _: reply({"events": [], "meta": {"cursors": {"after": "EV1"}}})
    shop.later()
    assert "the same page again" in shop.problems["request-refused"].summary


def test_new_settings_start_the_scan_again(connect, ran):
    shop = connect("stripe", settings='types = ["charge.*"]')
    missed = shop.happen(5)
    with pytest.raises(RetryLater):
        shop.later(seconds=0)
    shop.settings = replace(shop.settings, types=())
    shop.run()
    assert ids(ran) == ids(missed)


def test_of_two_runs_at_once_the_slower_gives_way(connect, ran):
    shop = connect("stripe")
    missed = shop.happen(5)

    def run_another(request):
        shop.sender.intercept = lambda request: None
        shop.run()

    shop.sender.intercept = run_another
    with pytest.raises(RetryLater):
        shop.later()
    assert ids(ran) == ids(missed)
    assert shop.state.complete_to > missed[-1].at


@pytest.mark.parametrize(("name", "days"), [("github", 3), ("paddle", 30), ("gocardless", 30)])
def test_a_gap_longer_than_the_sender_or_the_inbox_remembers_is_told(name, days, connect, ran):
    shop = connect(name)
    [lost] = shop.happen(1)
    shop.wait(days * DAY + HOUR)
    within_reach = shop.sender.happen(ago=days * DAY - 600)

    shop.run()

    assert ids(ran) == [within_reach.id]
    assert "inbox ingest shop FILE" in shop.problems["gap"].advice
    assert shop.state.complete_to < lost.at
    for _ in range(4):
        assert "gap" in shop.problems
        shop.wait(LOSS_SHOWN_FOR / 4 + 1)
        shop.run()
    assert shop.problems == {}


@pytest.mark.parametrize("name", ["paddle", "workos"])
def test_a_scan_that_resumes_late_takes_nothing_that_the_inbox_may_have_forgotten(name, connect, ran):
    shop = connect(name)
    shop.happen(5)
    with pytest.raises(RetryLater):
        shop.later(seconds=0)
    shop.wait(31 * DAY)
    shop.run()
    assert (ids(ran), "gap" in shop.problems) == (["evt_1"], True)


def test_an_operator_can_look_back_before_it_was_switched_on_but_not_past_30_days(connect, ran, inbox):
    shop = connect("gocardless")
    shop.sender.happen(ago=31 * DAY)
    earlier = shop.sender.happen(ago=29 * DAY)
    scan = shop.run(inbox.clock() - 90 * DAY, request="r1")
    assert (ids(ran), counts(scan), shop.problems) == ([earlier.id], (1, 1, 1), {})


def test_a_request_keeps_its_counts_and_is_not_run_twice(connect, ran):
    shop = connect("stripe")
    shop.happen(2)
    scan = shop.later(request="r1")
    assert shop.later(request="r1") == scan == shop.services.table.load(blank_scan("shop", "r1"))
    assert (counts(scan), shop.state.complete_to) == ((2, 2, 2), scan.until)
    assert scan.expires


def test_a_request_for_a_later_period_leaves_the_earlier_one_to_be_checked(connect, ran, inbox):
    shop = connect("stripe")
    missed = shop.happen(1)
    shop.wait(3 * HOUR)
    shop.run(inbox.clock() - HOUR, request="r1")
    assert (ran, shop.state.complete_to) == ([], None)
    shop.run()
    assert ids(ran) == ids(missed)


def test_a_dry_run_counts_and_changes_nothing(connect, ran, inbox):
    shop = connect("stripe", started=False)
    delivered, *_ = shop.happen(5)
    shop.deliver(delivered)
    assert counts(shop.later(since=inbox.clock() - HOUR, dry_run=True, request="r1")) == (5, 4, 0)
    assert (ids(ran), shop.state.rev) == ([delivered.id], "")


@pytest.mark.parametrize(("key", "said"), [(None, "is not set"), ("sk_test_1\nsk_test_2", "is not one word")])
def test_a_secret_that_cannot_be_a_key_is_told_and_not_sent(key, said, connect, inbox):
    inbox.secrets["api_key"] = key
    shop = connect("stripe")
    assert said in shop.problems["key-refused"].summary
    assert shop.sender.requests == []


# A listing of the user's own


def listing_of(ledger):
    """It leaves out both ends of the period."""

    def listing(since, until):
        assert since.tzinfo == until.tzinfo == UTC
        yield from (row for at, row in ledger if since.timestamp() < at < until.timestamp())

    return listing


def test_a_listing_may_yield_values_text_bytes_or_listed(connect, ran, inbox):
    shop = connect("timestamped", listing=listing_of(ledger := []))
    rows = [{"id": "a", "type": "t"}, '{"id": "b", "type": "t"}', b'{"id": "c", "type": "t"}']
    ledger += [(inbox.clock() + 1, row) for row in (*rows, Listed({"n": 1}, 4, "u", inbox.clock() + 1))]
    shop.wait(60)
    assert counts(shop.later()) == (4, 4, 4)
    assert sorted((event.id, event.type) for event in ran) == [("4", "u"), ("a", "t"), ("b", "t"), ("c", "t")]


def test_a_listing_is_read_an_hour_at_a_time_and_loses_nothing_between_the_hours(connect, ran):
    shop = connect("timestamped", listing=listing_of(ledger := []))
    ledger += [(shop.state.started_at + HOUR + second, {"id": f"e{second}"}) for second in (-1, 0, 1)]
    shop.wait(3 * HOUR)
    with pytest.raises(RetryLater):
        shop.run(seconds=0)
    assert ids(ran) == ["e-1"]
    shop.run()
    assert ids(ran) == ["e-1", "e0", "e1"]


def test_a_listed_batch_is_split(connect, ran, inbox):
    batch = {"items": [{"id": "a"}, {"id": "b"}]}
    shop = connect("timestamped", source='batch = "items.*"', listing=lambda since, until: [batch])
    assert counts(shop.later()) == (2, 2, 2)
    assert ids(ran) == ["a", "b"]


def test_a_listing_that_ignores_its_period_runs_nothing_from_before_it_was_switched_on(connect, ran, inbox):
    rows = [
        Listed({"id": "old"}, occurred_at=inbox.clock() - HOUR),
        Listed({"id": "new"}, occurred_at=inbox.clock() + 60),
    ]
    connect("timestamped", listing=lambda since, until: rows).later()
    assert ids(ran) == ["new"]


def test_a_listed_event_with_no_id_is_told_and_holds_up_no_other(connect, ran):
    shop = connect("timestamped", listing=lambda since, until: [{"email": "ada@example.com"}, {"id": "a"}])
    assert counts(shop.later()) == (2, 2, 1)
    assert ids(ran) == ["a"]
    assert "it has no id" in shop.problems["unusable"].summary


def test_a_source_with_no_client_and_no_listing_is_told_what_to_write(connect):
    shop = connect("timestamped", listing=lambda since, until: [])
    shop.listing = None
    with pytest.raises(ConfigError, match=r'@app.catch_up\("shop"\)'):
        shop.run()
