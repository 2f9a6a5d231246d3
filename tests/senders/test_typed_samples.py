"""A sample of a common type has the fields that its sender sends with that type."""

import json
from urllib.parse import parse_qs

import pytest
import stripe

from tests.senders.endpoint import NOW, Endpoint
from webhook_inbox import payload
from webhook_inbox.payload.content_types import FORM
from webhook_inbox.payload.paths import find
from webhook_inbox.senders.compose import samples
from webhook_inbox.senders.declare import catalogue

SENDERS = ["stripe", "shopify", "github", "slack", "twilio", "paypal", "paddle"]


def types_of(name):
    return [type.replace("*", "order") for shape in samples.file_of(name).shapes for type in shape.types]


def data_of(endpoint, type, **options):
    event = endpoint.arrival(endpoint.compose(type=type, **options))
    return payload.parse(event.body, event.content_type)


@pytest.mark.parametrize(
    ("name", "type", "path", "value"),
    [
        ("stripe", "customer.subscription.deleted", "data.object.status", "canceled"),
        ("stripe", "invoice.payment_failed", "data.object.amount_paid", 0),
        ("shopify", "products/update", "variants.0.sku", "MUG-1"),
        ("github", "pull_request.opened", "pull_request.head.ref", "feature"),
        ("slack", "/order", "command", "/order"),
        ("slack", "block_actions", "actions.0.action_id", "approve"),
        ("twilio", "message.received", "Body", "Hello"),
        ("paypal", "BILLING.SUBSCRIPTION.CANCELLED", "resource.status", "CANCELLED"),
        ("paddle", "subscription.canceled", "data.status", "canceled"),
    ],
)
def test_a_sample_has_the_fields_of_its_type(name, type, path, value):
    assert find(data_of(Endpoint(name), type), path) == value


@pytest.mark.parametrize("name", SENDERS)
def test_each_sample_is_accepted_as_its_type_and_only_a_repeated_id_makes_a_duplicate(name):
    endpoint = Endpoint(name)
    assert types_of(name)
    for type in types_of(name):
        sent = [("one", 0), ("one", 60), ("two", 0)]
        first, again, other = (endpoint.arrival(endpoint.compose(type=type, id=id, now=NOW + s)) for id, s in sent)
        assert first.type == type
        assert first.id == again.id != other.id, type
        assert not samples.generic_note(name, type)


def leaves(node, path=()):
    if not isinstance(node, dict):
        return {path: node}
    return {leaf: value for name, child in node.items() for leaf, value in leaves(child, (*path, name)).items()}


@pytest.mark.parametrize("name", SENDERS)
def test_the_usual_type_keeps_every_field_of_the_declarations_sample(name):
    short = samples.Sample("", (catalogue.entry(name).sample,)).data("1", NOW)
    assert leaves(short).items() <= leaves(samples.find(name, None).data("1", NOW)).items()


@pytest.mark.parametrize(
    ("name", "places"),
    [
        ("stripe", {"customer.created": "data.object.id", "invoice.paid": "data.object.customer"}),
        ("stripe", {"customer.subscription.updated": "data.object.id", "invoice.paid": "data.object.subscription"}),
        ("shopify", {"orders/paid": "id", "refunds/create": "order_id", "fulfillments/create": "order_id"}),
        ("shopify", {"products/update": "id", "orders/paid": "line_items.0.product_id"}),
        (
            "paypal",
            {"CHECKOUT.ORDER.APPROVED": "resource.id", None: "resource.supplementary_data.related_ids.order_id"},
        ),
        ("paddle", {"subscription.created": "data.id", "transaction.completed": "data.subscription_id"}),
    ],
)
def test_related_samples_name_the_same_object(name, places):
    endpoint = Endpoint(name)
    [shared] = {find(data_of(endpoint, type), path) for type, path in places.items()}
    assert shared


def test_slack_posts_a_command_as_a_form_and_an_interaction_as_json_in_a_form():
    command, click = (Endpoint("slack").compose(type=type) for type in ("/order", "block_actions"))
    assert command.headers["content-type"] == click.headers["content-type"] == FORM
    assert {"event", "event_id", "payload"}.isdisjoint(parse_qs(command.body.decode()))
    [(field, [text])] = parse_qs(click.body.decode()).items()
    assert (field, json.loads(text)["type"]) == ("payload", "block_actions")


def test_a_text_that_twilio_received_has_no_status_of_delivery():
    assert "MessageStatus" not in data_of(Endpoint("twilio"), "message.received")


def test_quotes_in_a_commands_name_stay_text():
    assert data_of(Endpoint("slack"), '/a"$b&c')["command"] == '/a"$b&c'


def unknown_to_stripe(node, known):
    """The fields that the stripe package does not have, and the values that it does not allow."""
    if isinstance(node, list):
        return [name for item in node for name in unknown_to_stripe(item, known)]
    if not isinstance(node, dict) or not node:
        return []
    if node.get("object") == "list":
        return unknown_to_stripe(node["data"], None)
    if "object" in node:
        known = type(stripe.convert_to_stripe_object(node))
    unknown = []
    for name, value in node.items():
        annotation = known.__annotations__.get(name)
        if annotation is None or (value and "Literal" in str(annotation) and repr(value) not in str(annotation)):
            unknown.append(f"{known.__name__}.{name}")
        else:
            unknown += unknown_to_stripe(value, known._inner_class_types.get(name))
    return unknown


def test_the_stripe_package_knows_each_field_and_value_of_stripes_samples():
    objects = [samples.find("stripe", type).data("1", NOW)["data"]["object"] for type in types_of("stripe")]
    # Only older versions of the API have this one.
    assert set(unknown_to_stripe(objects, None)) == {"Invoice.subscription"}


@pytest.mark.oracle
@pytest.mark.parametrize("type", types_of("paddle"))
def test_paddles_sdk_reads_each_of_paddles_samples(type):
    from paddle_billing.Entities.Notifications import NotificationEvent

    event = NotificationEvent.from_dict(data_of(Endpoint("paddle"), type))
    assert event.data.__class__.__name__.lower().startswith(type.partition(".")[0])
    assert event.data.status.is_known()
