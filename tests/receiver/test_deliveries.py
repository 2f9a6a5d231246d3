"""What the gateway and the store add to senders' schemes: public URLs, handshakes and batches."""

import base64
import hmac
import time
from itertools import count

import pytest
from msgspec.structs import replace

from tests.support import counting, failing, minutes, objects, rows
from webhook_inbox.senders import Delivery
from webhook_inbox.tools.admin.status import status
from webhook_inbox.tools.local.invocation import event_for

TOML = """
[sources.sms]
sender = "twilio"
url = "https://hooks.example.com/in/sms"
aliases = ["texts"]
[sources.calls]
sender = "twilio"
[sources.store]
sender = "woocommerce"
[sources.chat]
sender = "slack"
[sources.mail]
sender = "sendgrid"
"""
FORM = {"content-type": "application/x-www-form-urlencoded"}


def twilio(inbox, source, signed_url, called_url, query=""):
    message = f"{signed_url}MessageSidSM1".encode()
    signature = base64.b64encode(hmac.digest(inbox.engine.keys(source)[0].secret.encode(), message, "sha1")).decode()
    headers = {**FORM, "x-twilio-signature": signature, "x-forwarded-host": "other.example"}
    return Delivery("POST", headers, b"MessageSid=SM1", called_url, query)


@pytest.mark.parametrize("gateway", ["rest", "http"])
@pytest.mark.parametrize(
    ("source", "signed_url", "called_url", "expected"),
    [
        ("sms", "https://hooks.example.com/in/sms", "https://api.example/prod/sms", 200),
        ("sms", "https://hooks.example.com/in/texts", "https://api.example/prod/texts", 200),
        ("sms", "https://api.example/prod/sms", "https://api.example/prod/sms", 401),
        ("calls", "https://api.example/prod/calls", "https://api.example/prod/calls", 200),
        ("calls", "https://other.example/prod/calls", "https://api.example/prod/calls", 401),
    ],
)
def test_a_signed_url_is_the_configured_one_or_else_the_gateways(
    inbox, gateway, source, signed_url, called_url, expected
):
    event = event_for(twilio(inbox, source, signed_url, called_url), gateway)
    assert inbox.engine.receiver(event)["statusCode"] == expected


@pytest.mark.parametrize(("gateway", "query"), [("http", "z=it's&a=x%20y&a=2"), ("rest", "z=1&a=x%20y&a=2")])
def test_a_signed_query_keeps_its_order_and_escaping(inbox, gateway, query):
    delivery = twilio(inbox, "sms", f"https://hooks.example.com/in/sms?{query}", "https://api.example/sms", query)
    assert inbox.engine.receiver(event_for(delivery, gateway))["statusCode"] == 200


@pytest.mark.parametrize("gateway", ["rest", "http"])
@pytest.mark.parametrize("query", ["Body=hello+there", "Body=a+*%7E%2B1", "Body=a%20b", f"bodySHA256={'ab' * 32}"])
def test_twilios_get_is_accepted_however_its_query_is_escaped(inbox, gateway, query):
    url, secret = "https://hooks.example.com/in/sms", inbox.engine.keys("sms")[0].secret.encode()
    headers = {"x-twilio-signature": base64.b64encode(hmac.digest(secret, f"{url}?{query}".encode(), "sha1")).decode()}
    for sent, expected in ((query, 200), (query + "1", 401)):
        event = event_for(Delivery("GET", headers, b"", url, sent), gateway)
        assert inbox.engine.receiver(event)["statusCode"] == expected


def test_a_handshake_is_answered_and_is_neither_stored_nor_traffic(inbox):
    ping = Delivery("POST", FORM, b"webhook_id=7", "http://127.0.0.1/store", "")
    assert (inbox.post(ping).status, inbox.post(replace(ping, body=b"webhook_id=7&x=1")).status) == (200, 401)
    assert "c-123" in inbox.post(inbox.sign("chat", body={"type": "url_verification", "challenge": "c-123"})).body
    assert rows(inbox) == []
    assert {source.last_event_at for source in status(inbox.engine.operator).sources} == {None}


def batch(inbox, ids):
    return inbox.sign("mail", body=[{"sg_event_id": each, "event": "open", "timestamp": 1_800_000_000} for each in ids])


def test_each_event_of_a_batch_runs_once_although_it_is_cut_short_and_regrouped(inbox, app):
    runs, puts = [], count(1)
    app.on("mail")(lambda event: runs.append(event.id))
    with failing(inbox, "receiver", "dynamodb", when=lambda _: next(puts) == 3), failing(inbox, "receiver", "s3"):
        assert inbox.post(batch(inbox, "ABC")).status == 503
    assert inbox.post(batch(inbox, "ABC")).status == inbox.post(batch(inbox, "CD")).status == 200
    minutes(inbox, 1)
    assert sorted(runs) == list("ABCD")


def test_a_batch_of_two_thousand_is_made_durable_in_one_call(inbox):
    inbox.post(batch(inbox, "A"))
    delivery = batch(inbox, map(str, range(2000)))
    with counting(inbox, "receiver") as calls:
        assert inbox.post(delivery).status == 200
    [key] = objects(inbox, "spool")
    assert (calls, len(inbox.engine.operator.spool.get(key))) == ({"PutObject": 1}, 2000)


def test_a_spooled_batch_too_long_for_one_run_is_resumed_where_it_stopped(inbox, app):
    ids = [f"e{number:02}" for number in range(40)]
    with failing(inbox, "receiver", "dynamodb"):
        inbox.post(batch(inbox, ids))
    admitted = []

    def slowly(params, **_):
        if params["Item"].get("source") == {"S": "mail"}:
            admitted.append(params["Item"]["id"]["S"])
            inbox.clock.offset += 10

    inbox.engine.clients["watchdog"]("dynamodb").meta.events.register("provide-client-params.*.PutItem", slowly)
    minutes(inbox, 1)
    assert sorted(admitted) == ids[:16]
    minutes(inbox, 3)
    assert (sorted(admitted), objects(inbox, "spool")) == (ids, [])


def test_of_two_copies_in_a_spooled_batch_the_first_is_kept(inbox, app):
    def late(params, **_):
        if params["Item"].get("type") == {"S": "open"}:
            time.sleep(0.1)

    with failing(inbox, "receiver", "dynamodb"):
        inbox.post(inbox.sign("mail", body=[{"sg_event_id": "A", "event": each} for each in ("open", "click")]))
    inbox.engine.clients["watchdog"]("dynamodb").meta.events.register("provide-client-params.*.PutItem", late)
    minutes(inbox, 1)
    assert inbox.event("mail", "A").type == "open"
