"""What the receiver does for a sender beyond checking it: sub-paths, a subscription, and a status of its own."""

from unittest.mock import Mock

import pytest
from msgspec.structs import replace
from werkzeug import Request

from webhook_inbox.receiver.handler import Receiver
from webhook_inbox.senders.verify.keys import local_certificates
from webhook_inbox.tools.local.dev_server import answer_as_gateway
from webhook_inbox.tools.local.invocation import event_for

TOML = "".join(f'[sources.{name}]\nsender = "{name}"\n' for name in ("hepsiburada", "stripe", "aws-sns", "clickup"))
TOML += (
    '[sources.own]\nsender = "github"\nsubpaths = ["orders/*/paid"]\ntype = "route"\nurl = "https://example.com/own"\n'
)
CONFIRM = (
    "https://sns.eu-central-1.amazonaws.com/?Action=ConfirmSubscription&TopicArn=arn:aws:sns:eu-central-1:1:a&Token=2f"
)


def under(delivery, path, method="POST"):
    url = delivery.url.removesuffix(delivery.path).rstrip("/")
    return replace(delivery, method=method, url=f"{url}/{path}", path=path)


@pytest.mark.parametrize("kind", ["rest", "http"])
def test_a_sub_path_tells_events_apart_and_names_their_type(inbox, kind):
    delivery = inbox.sign("hepsiburada", body={"barcode": "1"})
    calls = [("packages", "POST"), *((f"packages/{number}/deliver", "PUT") for number in (7, 8, 7))]
    statuses = [inbox.engine.receiver(event_for(under(delivery, *call), kind))["statusCode"] for call in calls]
    assert statuses == [201, 204, 204, 204]
    assert sorted(event.type for event in inbox.events("hepsiburada")) == ["packages", *["packages.deliver"] * 2]


@pytest.mark.parametrize("kind", ["rest", "http"])
@pytest.mark.parametrize(("source", "path"), [("stripe", "orders"), ("stripe", "stripe"), ("hepsiburada", "orders/1")])
def test_a_sub_path_that_is_not_declared_is_not_found(inbox, kind, source, path):
    assert inbox.engine.receiver(event_for(under(inbox.sign(source), path), kind))["statusCode"] == 404
    assert inbox.events(source) == []


@pytest.mark.parametrize(("path", "status"), [("packages/7/deliver/", 204), ("packages/7", 404)])
def test_the_local_gateway_routes_sub_paths(inbox, path, status):
    delivery = inbox.sign("hepsiburada")
    request = Request.from_values(f"/hepsiburada/{path}", method="PUT", headers=delivery.headers, data=delivery.body)
    assert answer_as_gateway(inbox.engine, request, "http://127.0.0.1").status_code == status


def test_a_request_keeps_its_sub_path_through_quarantine(inbox, app):
    keys, delivery = inbox.engine.keys("own"), inbox.sign("own", "orders.paid")
    inbox.engine.set_keys({"own": []})
    assert inbox.post(delivery).status == 503
    inbox.engine.set_keys({"own": keys})
    inbox.advance("5m")
    assert [event.type for event in inbox.events("own")] == ["orders.paid"]


def test_a_sender_that_a_401_would_stop_gets_another_status(inbox):
    assert inbox.post(inbox.sign("clickup", spoil="signature")).status == 403


def subscribe(inbox, visit, url=CONFIRM, **options):
    """The status of SNS's request, where `visit` stands for every address but the certificate's."""
    body = {"Type": "SubscriptionConfirmation", "MessageId": "1", "Message": "Hello", "SubscribeURL": url}
    published = local_certificates(inbox.engine.keys("aws-sns"))
    receiver = Receiver(inbox.engine.services("receiver"), lambda at: visit(at) if at == url else published(at))
    return receiver(event_for(inbox.sign("aws-sns", body=body, **options)))["statusCode"]


def test_a_subscription_to_our_topic_is_confirmed_and_is_no_event(inbox):
    visit = Mock()
    assert (subscribe(inbox, visit), inbox.events("aws-sns")) == (200, [])
    visit.assert_called_once_with(CONFIRM)


@pytest.mark.parametrize("error", [TimeoutError(), LookupError()])
def test_sns_is_asked_to_try_again_if_the_confirmation_fails(inbox, error):
    assert subscribe(inbox, Mock(side_effect=error)) == 503


@pytest.mark.parametrize("change", [{"spoil": "signature"}, {"url": "https://example.com/?Action=ConfirmSubscription"}])
def test_nothing_is_visited_for_a_stranger_or_outside_sns(inbox, change):
    visit = Mock()
    assert subscribe(inbox, visit, **change) == 401
    visit.assert_not_called()
