import base64
import json
import threading
import time
from datetime import UTC, datetime
from decimal import Decimal
from email.utils import formatdate
from unittest.mock import Mock

import pytest
from msgspec.structs import replace
from standardwebhooks import Webhook
from werkzeug import Response

from tests.payload.test_formats import FORM, JSON, LINES, MAIL, MULTIPART, PDF, XML
from tests.stand_in import stand_in
from tests.support import SHOP, signed, stored
from webhook_inbox import App, Event, forward
from webhook_inbox.errors import ConfigError
from webhook_inbox.senders import Reply

KEY = "whsec_" + base64.b64encode(b"the forwarding key of this test").decode()
AWKWARD = (
    '{"id": "evt_1", "type": "invoice.paid", "created": 1700000000, '
    '"amount": 0.10000000000000000001, "big": 18446744073709551617, "note": "caf\u00e9 \uffff \\ud83d"}'
).encode()


def deploy(inbox, handler, source="payments"):
    app = App()
    app.on(source)(handler)
    inbox.use(app)


def invoice(event_id="evt_1", **fields):
    return {"id": event_id, "type": "invoice.paid", **fields}


def exactly(text):
    return json.loads(text, parse_float=Decimal)


@pytest.fixture
def endpoint(inbox):
    inbox.secrets["key"] = KEY
    with stand_in() as far_end:
        deploy(inbox, forward.to_http(f"{far_end.url}/hooks?token=hidden", secret="key"))
        yield far_end


@pytest.fixture
def aws(inbox):
    return inbox.engine.clients["operator"]


def new_queue(aws, name):
    attributes = {"FifoQueue": "true"} if name.endswith(".fifo") else {}
    return aws("sqs").create_queue(QueueName=name, Attributes=attributes)["QueueUrl"]


def messages(aws, queue):
    reply = aws("sqs").receive_message(QueueUrl=queue, MaxNumberOfMessages=10, MessageSystemAttributeNames=["All"])
    return reply.get("Messages", [])


def queue_on_bus(aws, bus, pattern):
    queue = new_queue(aws, "matched")
    arn = aws("sqs").get_queue_attributes(QueueUrl=queue, AttributeNames=["QueueArn"])["Attributes"]["QueueArn"]
    aws("events").create_event_bus(Name=bus)
    aws("events").put_rule(Name="rule", EventBusName=bus, EventPattern=json.dumps(pattern))
    aws("events").put_targets(Rule="rule", EventBusName=bus, Targets=[{"Id": "queue", "Arn": arn}])
    return queue


def test_the_official_library_verifies_the_request_and_the_payload_is_exact(inbox, endpoint):
    event = stored(inbox, "payments", inbox.send("payments", body=AWKWARD).id)

    [request] = endpoint.requests
    Webhook(KEY).verify(request.data, dict(request.headers))
    assert (event.status, request.full_path) == ("done", "/hooks?token=hidden")
    assert request.content_type == "application/json"
    assert exactly(request.data) == {
        "type": "invoice.paid",
        "timestamp": "2023-11-14T22:13:20.000Z",
        "source": "payments",
        "id": "evt_1",
        "idempotency_key": event.idempotency_key,
        "headers": event.headers,
        "data": exactly(AWKWARD),
    }


@pytest.mark.toml('[sources.sms]\nsender = "twilio"\nurl = "https://hooks.example.com/sms"')
def test_a_form_is_forwarded_as_an_object(inbox, endpoint):
    deploy(inbox, forward.to_http(endpoint.url, secret="key"), "sms")
    inbox.send("sms", body=b"MessageSid=SM1&Body=caf%C3%A9+au+lait")

    assert endpoint.requests[0].json["data"] == {"MessageSid": "SM1", "Body": "caf\u00e9 au lait"}


def test_the_webhook_id_is_the_same_on_retries_and_replays_and_differs_between_events(inbox, endpoint):
    endpoint.replies.append(Response(status=500))
    assert inbox.send("payments", body=invoice()).status == "retrying"
    inbox.advance("10s")
    inbox.replay("payments", "evt_1")
    inbox.send("payments", body=invoice("evt_2"))

    first, retried, replayed, other = (request.headers["webhook-id"] for request in endpoint.requests)
    assert first == retried == replayed != other


@pytest.mark.parametrize(
    ("header", "wait"),
    [(lambda: "120", 120), (lambda: formatdate(time.time() + 600, usegmt=True), 600), (lambda: "9" * 30, 86400)],
    ids=["seconds", "date", "absurd"],
)
def test_retry_after_is_obeyed_and_costs_no_attempt(inbox, endpoint, header, wait):
    endpoint.replies.append(Response(status=429, headers={"Retry-After": header()}))
    event = stored(inbox, "payments", inbox.send("payments", body=invoice()).id)

    assert (event.status, event.spent) == ("retrying", 0)
    assert event.due_at - event.received_at == pytest.approx(wait, abs=30)


@pytest.mark.parametrize(
    ("status", "headers", "ends", "error"),
    [
        (307, {"Location": "/elsewhere"}, "retrying", "a redirect is never followed"),
        (401, {}, "retrying", "answered 401"),
        (503, {"Retry-After": "soon"}, "retrying", "answered 503"),
        (503, {"Retry-After": "Fri, 01 Jan 99999 00:00:00 GMT"}, "retrying", "answered 503"),
        (410, {}, "failed", "the endpoint is gone"),
        (413, {}, "failed", "too large"),
    ],
)
def test_a_refusal_is_a_failed_attempt_that_says_why(inbox, endpoint, status, headers, ends, error):
    endpoint.replies.append(Response(status=status, headers=headers))
    event = stored(inbox, "payments", inbox.send("payments", body=invoice()).id)

    assert (event.status, event.spent, len(endpoint.requests)) == (ends, 1, 1)
    assert error in event.history[0].error
    assert "hidden" not in event.history[0].error


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ('{\n  "error": "no such sku"\n}', ' It said: { "error": "no such sku" }'),
        ("Cannot POST /hooks?token=hidden", " It said: Cannot POST ...?..."),
        ("word " * 1000, f" It said: {'word ' * 60}..."),
        ("", ""),
    ],
    ids=["reason", "echo", "long", "empty"],
)
def test_a_refusal_quotes_the_endpoints_reason_and_stays_out_of_the_log(inbox, endpoint, body, said):
    endpoint.replies.append(Response(body, status=422))

    assert inbox.send("payments", body=invoice()).history[0].error.endswith(f"answered 422.{said}")
    assert "It said" not in repr(inbox.log)


def test_plain_http_to_another_host_must_be_asked_for(inbox, endpoint, monkeypatch):
    post = Mock(return_value=Reply(200, "", {}))
    monkeypatch.setattr(forward.http, "post", post)
    with pytest.raises(ConfigError, match="add allow_http=True"):
        forward.to_http("http://orders.internal/hooks", secret="key")
    with pytest.raises(ConfigError, match="starts with"):
        forward.to_http("ftp://orders.internal/hooks", secret="key", allow_http=True)
    deploy(inbox, forward.to_http("http://orders.internal/hooks", secret="key", allow_http=True))

    assert inbox.send("payments", body=invoice()).status == "done"
    assert post.call_args.args[0].url == "http://orders.internal/hooks"


def test_an_endpoint_that_hangs_is_given_up_on(inbox, endpoint):
    released = threading.Event()
    endpoint.replies.append(lambda: released.wait() and Response())
    deploy(inbox, forward.to_http(endpoint.url, secret="key", timeout=0.05))
    event = inbox.send("payments", body=invoice())
    released.set()

    assert (event.status, event.history[0].error) == ("retrying", "TimeoutError: timed out")


def test_a_key_of_the_wrong_form_is_named_and_nothing_is_sent(inbox, endpoint):
    inbox.secrets["key"] = "hunter 2!"
    error = inbox.send("payments", body=invoice()).history[0].error

    assert 'The secret "key" is not a Standard Webhooks key' in error
    assert "hunter" not in error
    assert not endpoint.requests


@pytest.mark.parametrize(
    "url",
    [
        "http://example.com",
        "http://localhost.example.com",
        "example.com/a",
        "https://",
        "https://a:b@example.com",
        "https://example.com:abc",
    ],
)
def test_an_unsafe_url_is_refused_when_the_handlers_load(url):
    with pytest.raises(ConfigError, match="to_http: "):
        forward.to_http(url, secret="key")


def test_a_standard_queue_gets_the_payload_in_characters_that_it_allows(inbox, aws):
    queue = new_queue(aws, "events")
    deploy(inbox, forward.to_sqs(queue))
    inbox.send("payments", body=AWKWARD)

    [message] = messages(aws, queue)
    assert exactly(message["Body"])["data"] == exactly(AWKWARD)
    assert "\uffff" not in message["Body"]


def test_a_fifo_queue_takes_each_replay_drops_each_retry_and_groups_by_source(inbox, aws):
    queue = new_queue(aws, "events.fifo")
    send = forward.to_sqs(queue)

    def lose_the_first_reply(event):
        send(event)
        if event.attempt % 2:
            raise ConnectionError

    deploy(inbox, lose_the_first_reply)
    inbox.send("payments", body=invoice())
    for _ in range(2):
        inbox.advance("1m")
        assert inbox.replay("payments", "evt_1").status == "retrying"

    assert inbox.event("payments", "evt_1").attempts == 5
    assert [each["Attributes"]["MessageGroupId"] for each in messages(aws, queue)] == ["payments"] * 3


def test_a_group_follows_a_field_and_a_payload_without_it_fails(inbox, aws):
    queue = new_queue(aws, "events.fifo")
    deploy(inbox, forward.to_sqs(queue, group="customer"))
    for number, customer in enumerate(["\u00e9" * 200, "\u00e9" * 200, 7]):
        inbox.send("payments", body=invoice(f"evt_{number}", customer=customer))
    without = inbox.send("payments", body=invoice("evt_3"))

    groups = {json.loads(each["Body"])["id"]: each["Attributes"]["MessageGroupId"] for each in messages(aws, queue)}
    assert groups["evt_0"] == groups["evt_1"] != groups["evt_2"]
    assert without.status == "failed"
    assert 'no id at "customer"' in without.history[0].error


@pytest.mark.parametrize("handler", [forward.to_sqs("unused"), forward.to_eventbridge()], ids=["SQS", "EventBridge"])
def test_an_event_too_large_for_aws_fails_at_once_and_says_what_to_do(inbox, handler):
    deploy(inbox, handler)
    event = inbox.send("payments", body=json.dumps(invoice(note="\u00e9" * 530_000), ensure_ascii=False).encode())

    assert event.status == "failed"
    assert "Cut its source's payloads with `keep`" in event.history[0].error


def test_a_rule_on_the_bus_matches_the_source_type_and_payload(inbox, aws):
    pattern = {"source": ["webhook-inbox.payments"], "detail-type": ["invoice.paid"], "detail": {"data": {"n": [2]}}}
    queue = queue_on_bus(aws, "shop", pattern)
    deploy(inbox, forward.to_eventbridge("shop"))
    for number in (1, 2):
        assert inbox.send("payments", body=invoice(f"evt_{number}", n=number)).status == "done"

    assert [json.loads(each["Body"])["detail"]["id"] for each in messages(aws, queue)] == ["evt_2"]


def test_an_event_waits_for_a_bus_that_does_not_exist(inbox, aws):
    deploy(inbox, forward.to_eventbridge("shop"))
    assert "DescribeEventBus" in inbox.send("payments", body=invoice()).history[0].error

    aws("events").create_event_bus(Name="shop")
    inbox.advance("10s")

    assert inbox.event("payments", "evt_1").status == "done"


@pytest.mark.parametrize(("code", "ends"), [("ThrottlingException", "retrying"), ("MalformedDetail", "failed")])
def test_an_entry_refused_inside_a_200_is_not_done(inbox, aws, monkeypatch, code, ends):
    events = aws("events")
    monkeypatch.setattr(events, "put_events", lambda **_: {"FailedEntryCount": 1, "Entries": [{"ErrorCode": code}]})
    monkeypatch.setattr(forward, "Clients", lambda: aws)
    deploy(inbox, forward.to_eventbridge())
    event = inbox.send("payments", body=invoice())

    assert event.status == ends
    assert code in event.history[0].error


def test_the_example_reaches_all_three(inbox, aws, endpoint, monkeypatch):
    queue, matched = new_queue(aws, "invoices.fifo"), queue_on_bus(aws, "shop", {"detail-type": ["customer.created"]})
    inbox.secrets["forwarding_key"] = KEY
    post = forward.http.post
    monkeypatch.setattr(forward.http, "post", lambda sent, _: post(replace(sent, url=endpoint.url)))
    from examples.forwarding import app

    inbox.use(app)

    inbox.send("payments", body=invoice(data={"object": {"customer": "cus_1"}}))
    inbox.send("payments", "customer.created")
    inbox.send("payments", "charge.refunded")

    assert [len(messages(aws, queue)), len(messages(aws, matched)), len(endpoint.requests)] == [1, 1, 1]


def test_loading_the_handlers_needs_no_aws(monkeypatch):
    monkeypatch.setattr(forward, "Clients", clients := Mock())
    forward.to_sqs("unused")
    forward.to_eventbridge()

    clients.assert_not_called()


def in_base64(content):
    return base64.b64encode(content).decode()


@pytest.mark.toml(SHOP)
@pytest.mark.parametrize(
    ("body", "content_type", "expected"),
    [
        (b"", JSON, {"data": {}}),
        (b'{"n": 0.10}\n[]\n', LINES, {"data": [{"n": Decimal("0.10")}, []]}),
        (b'{"to": "Ren\xe9"}', JSON + "; charset=latin-1", {"data": {"to": "René"}}),
        (b"to=Ren%E9", FORM + "; charset=latin-1", {"data": {"to": "René"}}),
        (b"<a>1</a>", XML, {"data": {"a": "1"}, "content_type": XML, "body_base64": in_base64(b"<a>1</a>")}),
        (
            MAIL,
            MULTIPART,
            {
                "data": {"to": "René", "cc": ["a", "b"]},
                "files": [
                    {
                        "name": "scan",
                        "filename": "é.pdf",
                        "content_type": "application/pdf",
                        "body_base64": in_base64(PDF),
                    }
                ],
            },
        ),
    ],
    ids=["empty", "JSON Lines", "JSON in Latin-1", "form in Latin-1", "XML", "multipart"],
)
def test_each_format_is_forwarded_whole(inbox, endpoint, body, content_type, expected):
    deploy(inbox, forward.to_http(endpoint.url, secret="key"), "shop")
    request = signed(inbox, body)
    inbox.post(replace(request, headers=request.headers | {"content-type": content_type}))
    inbox.process()

    assert contents(endpoint.requests[0].data) == expected


def contents(envelope):
    about = ("type", "timestamp", "source", "id", "idempotency_key", "headers")
    return {name: value for name, value in exactly(envelope).items() if name not in about}


def test_a_body_with_no_readable_form_is_forwarded_as_bytes(inbox, aws):
    queue = new_queue(aws, "bytes")
    about = {"source": "shop", "id": "e1", "type": "", "idempotency_key": "k", "headers": {}}
    event = Event(**about, occurred_at=datetime.now(UTC), body=PDF, content_type="application/pdf")

    forward.to_sqs(queue)(event)

    [message] = messages(aws, queue)
    assert contents(message["Body"]) == {"data": None, "content_type": "application/pdf", "body_base64": in_base64(PDF)}
