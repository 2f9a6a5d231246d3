"""A test payment that comes under the live key is not taken for a sale, unless the key says that it may be."""

import pytest
from msgspec.structs import replace

from tests.senders.endpoint import Endpoint
from webhook_inbox.api.listed import Listed
from webhook_inbox.catch_up.listed_events import events_of
from webhook_inbox.senders.verify.keys import check_key

STRIPE = {"id": "evt_1", "type": "invoice.paid"}
FASTSPRING = {"id": "1", "type": "order.completed"}
PAYTR = b"merchant_oid=1&status=success&total_amount=4200"

TESTS = [
    ("stripe", STRIPE | {"account": "acct_1", "livemode": False}, "invoice.paid"),
    ("fastspring", {"events": [FASTSPRING | {"live": False}]}, "order.completed"),
    ("paytr", PAYTR + b"&test_mode=1", "success"),
]
OTHERS = [
    ("stripe", STRIPE | {"account": "acct_1", "livemode": True}, "invoice.paid"),
    ("stripe", STRIPE | {"livemode": False}, "invoice.paid"),  # An account's own sandbox has a key of its own.
    ("paytr", PAYTR + b"&test_mode=0", "success"),
    ("paytr", PAYTR, "success"),
    ("revenuecat", {"event": {"id": "1", "type": "RENEWAL", "environment": "PRODUCTION"}}, "RENEWAL"),
    ("revenuecat", {"event": {"id": "1", "type": "TRANSFER"}}, "TRANSFER"),
    ("revenuecat", {"event": {"id": "1", "type": "TEST", "environment": "SANDBOX"}}, "TEST"),
]


def endpoint_for(name, environment):
    endpoint = Endpoint(name)
    if environment:
        endpoint.key = replace(endpoint.key, parts=endpoint.key.parts | {"environment": environment})
    return endpoint


def types(endpoint, body, type=None):
    return [event.type for event in endpoint.events(body, type=type)]


@pytest.mark.parametrize("environment", [None, "Production"])
@pytest.mark.parametrize(("name", "body", "type"), TESTS)
def test_a_test_payment_has_a_type_of_its_own(name, body, type, environment):
    assert types(endpoint_for(name, environment), body, type) == [f"sandbox.{type}"]


@pytest.mark.parametrize(("name", "body", "type"), TESTS)
def test_a_sandbox_key_gives_a_test_payment_the_usual_type(name, body, type):
    endpoint = endpoint_for(name, "Sandbox")
    check_key(endpoint.sender, endpoint.key)
    assert types(endpoint, body, type) == [type]


@pytest.mark.parametrize(("name", "body", "type"), OTHERS)
def test_any_other_event_keeps_its_type(name, body, type):
    assert types(Endpoint(name), body, type) == [type]


def test_a_sale_in_a_batch_with_a_test_order_is_kept():
    batch = {"events": [FASTSPRING | {"live": False}, FASTSPRING | {"id": "2", "live": True}]}
    assert types(Endpoint("fastspring"), batch) == ["sandbox.order.completed", "order.completed"]


def test_paytr_is_told_ok_for_a_test_payment():
    endpoint = Endpoint("paytr")
    assert endpoint.receive(endpoint.compose(PAYTR + b"&test_mode=1")).reply.body == "OK"


@pytest.mark.parametrize(
    ("environment", "refusal"), [(None, "mismatch"), ("Production", "mismatch"), ("Sandbox", None)]
)
def test_revenuecats_sandbox_purchase_is_refused_unless_the_key_allows_it(environment, refusal):
    endpoint = endpoint_for("revenuecat", environment)
    delivery = endpoint.compose({"event": {"id": "1", "type": "INITIAL_PURCHASE", "environment": "SANDBOX"}})
    assert endpoint.refusal(delivery) == refusal


@pytest.mark.parametrize(("environment", "prefix"), [("Production", ""), ("Sandbox", "sandbox.")])
@pytest.mark.parametrize("is_decoded", [False, True])
def test_an_exported_notification_of_apple_is_whole_and_a_test_is_no_sale(environment, prefix, is_decoded):
    endpoint = endpoint_for("app-store", "Sandbox")
    delivery = endpoint.compose(
        {"notificationUUID": "1", "notificationType": "DID_RENEW", "data": {"environment": environment}}
    )
    delivered = endpoint.arrival(delivery)
    [event] = events_of(endpoint.sender, Listed(delivered.body if is_decoded else delivery.body))
    assert (event.id, event.type, event.body) == ("1", f"{prefix}DID_RENEW", delivered.body)


def test_an_exported_sandbox_purchase_of_revenuecat_is_no_sale():
    body = {"event": {"id": "1", "type": "RENEWAL", "environment": "SANDBOX"}}
    assert [event.type for event in events_of(Endpoint("revenuecat").sender, Listed(body))] == ["sandbox.RENEWAL"]
