"""What the quarantine keeps of a request, and what may readmit it."""

import pytest
from msgspec.structs import replace

from tests.support import SHOP, failing, signed
from webhook_inbox.quarantine import counters
from webhook_inbox.quarantine.readmit import Readmission, keys_for
from webhook_inbox.quarantine.store import LANDED_AFTER, Quarantine, _needs, claimed_events, delivery_of, request_of
from webhook_inbox.senders import Delivery, Key
from webhook_inbox.senders.types import LEARNED

TOML = f"""{SHOP}
[sources.url]
sender = "timestamped"
message = "{{timestamp}}.{{url}}.{{body}}"
[sources.query]
sender = "timestamped"
id = "query:id"
"""
DELIVERY = Delivery("POST", {"host": "a.example", "cookie": "private"}, b"{}", "https://a.example/in", "id=1")


def kept(inbox, source="shop", delivery=DELIVERY):
    return request_of(inbox.engine.config.source(source).sender, delivery, "bad_signature", 100)


@pytest.fixture
def quarantine(inbox):
    """It holds one request, which the key "right" signed."""
    assert inbox.post(signed(inbox, {"id": "e1"}, secret="right")).status == 401
    return Quarantine(inbox.engine.operator, "shop")


@pytest.fixture
def readmission(inbox):
    return Readmission(inbox.engine.operator, inbox.engine.config.source("shop"), [Key("k1", "right")], lambda url: b"")


@pytest.mark.parametrize(
    ("source", "headers", "query"), [("shop", [], ""), ("url", ["host"], "id=1"), ("query", [], "id=1")]
)
def test_the_host_and_the_query_are_kept_only_for_a_sender_that_reads_them(inbox, monkeypatch, source, headers, query):
    monkeypatch.setattr("webhook_inbox.quarantine.store._needs", _needs.__wrapped__)  # Not an earlier test's answer.
    request = kept(inbox, source)
    assert (list(request.headers), request.query) == (headers, query)


@pytest.mark.parametrize(
    ("url", "signed_for"), [(None, "https://a.example/shop"), ("https://b.example/shop", "https://b.example/shop")]
)
def test_a_request_with_a_sub_path_is_checked_against_the_url_that_has_it_once(inbox, url, signed_for):
    request = kept(inbox, delivery=replace(DELIVERY, url="https://a.example/shop/orders/1", path="orders/1"))
    source = replace(inbox.engine.config.source("shop"), url=url)
    assert delivery_of(request, source).url == f"{signed_for}/orders/1"


def test_a_learned_key_readmits_only_what_came_after_it(inbox):
    own, earlier, later = (
        Key("k1", "", added_at=200),
        Key(f"{LEARNED}1", "", added_at=50),
        Key(f"{LEARNED}2", "", {}, 200),
    )
    assert keys_for(kept(inbox), [own, earlier, later]) == [own, earlier]


def test_a_request_stops_waiting_when_it_expires_though_it_is_yet_to_be_deleted(inbox, quarantine):
    assert len(quarantine.waiting()) == 1
    inbox.clock.offset += inbox.engine.config.source("shop").quarantine
    assert (len(quarantine.waiting()), len(quarantine.sizes())) == (0, 1)


def test_a_quarantine_that_has_been_emptied_is_no_longer_looked_at(inbox, quarantine):
    table = inbox.engine.operator.table
    assert counters.occupied(table, ["shop", "url"]) == ["shop"]
    inbox.clock.offset += 120
    quarantine.recount(quarantine.occupancy(), {})
    assert counters.occupied(table, ["shop", "url"]) == []


def test_a_request_that_someone_else_has_readmitted_is_gone(quarantine, readmission):
    [key] = quarantine.waiting()
    assert [readmission.attempt(key), readmission.attempt(key)] == ["recovered", "gone"]


def test_a_request_that_is_readmitted_into_the_spool_counts_as_recovered(inbox, quarantine, readmission):
    [key] = quarantine.waiting()
    with failing(inbox, "operator", "dynamodb", "PutItem"):
        assert readmission.attempt(key) == "recovered"


def test_a_quarantine_that_looks_empty_is_counted_so_only_once_its_last_request_has_had_time_to_land(inbox, quarantine):
    quarantine.recount(quarantine.occupancy(), {})
    assert quarantine.occupancy().requests == 1
    inbox.clock.offset += LANDED_AFTER
    quarantine.recount(quarantine.occupancy(), {})
    assert quarantine.occupancy().requests == 0


@pytest.mark.parametrize(("largest", "ids"), [(100, ["e1"]), (5, [])])
def test_a_request_that_is_too_large_is_not_read_for_its_ids(inbox, largest, ids):
    request = kept(inbox, delivery=signed(inbox, {"id": "e1"}))
    assert [event.id for event in claimed_events(request, inbox.engine.config.source("shop"), largest)] == ids
