import base64
import json

import pytest
from msgspec.structs import replace

from tests.senders.endpoint import NOW, URL, Endpoint, post, with_headers
from webhook_inbox.senders.verify.diagnosis import explain

SECRET = "whsec_cGxhbnRlZA=="
BODY = b'{"id":"e1","url":"a\\/b"}'


def explained(endpoint, delivery, now=NOW, others=None):
    text = explain(endpoint.sender, delivery, [endpoint.key], now, others or {})
    assert "cGxhbnRlZA" not in (text or "")
    return text


def test_a_good_delivery_needs_no_explaining():
    for name in ("stripe", "paypal"):
        endpoint = Endpoint(name)
        assert explained(endpoint, endpoint.compose()) is None


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        (SECRET + "\n", SECRET, "The key has whitespace"),
        (f'"{SECRET}"', SECRET, "in quotes"),
        (SECRET, SECRET + "\n", "sender's copy"),
        (SECRET[6:], SECRET, "whsec_ prefix"),
        (SECRET, "another", "no common mistake"),
        ("", SECRET, "the key is empty"),
    ],
)
def test_mistakes_in_the_key(ours, theirs, expected):
    assert expected in explained(Endpoint("stripe", ours), Endpoint("stripe", theirs).compose())


def test_the_key_of_another_source():
    other = Endpoint("stripe", SECRET)
    assert '"billing"' in explained(Endpoint("stripe"), other.compose(), others={"billing": [other.key]})


@pytest.mark.parametrize("override", [{"key_form": "text"}, {"encoding": "hex"}, {"algorithm": "hmac-sha1"}])
def test_the_sender_signs_in_another_way(override):
    ((key, value),) = override.items()
    delivery = Endpoint("svix", SECRET, variants=[], **override).compose()
    assert f'{key} = "{value}"' in explained(Endpoint("svix", SECRET), delivery)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (BODY + b"\n", "whitespace was added"),
        (json.dumps(json.loads(BODY), indent=2).encode(), "written out again"),
        (base64.b64encode(BODY), "still base64"),
    ],
)
def test_a_rewritten_body(body, expected):
    stripe = Endpoint("stripe")
    assert expected in explained(stripe, replace(stripe.compose(BODY), body=body))


@pytest.mark.parametrize(
    "signed", [URL + "/", URL.replace("https", "http"), URL.replace("/in", ""), "https://shop.example.com/source"]
)
def test_another_url(signed):
    twilio = Endpoint("twilio")
    delivery = with_headers(replace(twilio.compose(url=signed), url=URL), {"X-Forwarded-Host": "shop.example.com"})
    assert f'url = "{signed}"' in explained(twilio, delivery)


def test_a_query_that_the_gateway_rebuilt():
    square = Endpoint("square")
    assert "Gateway=http" in explained(square, replace(square.compose(url=URL + "?z=a+b&a=2"), query="a=2&z=a%20b"))


def test_the_clock():
    stripe = Endpoint("stripe")
    text = explained(stripe, stripe.compose(), now=NOW + 7200)
    assert "2h behind" in text
    assert f"--at {NOW}" in text


@pytest.mark.parametrize("name", ["github", "slack", "woocommerce"])
def test_another_sender(name):
    assert f'sender = "{name}"' in explained(Endpoint("stripe", SECRET), Endpoint(name, SECRET).compose())


def test_no_signature():
    for body in ("{}", "webhook_id=7"):
        assert "no signature at header:Stripe-Signature" in explained(Endpoint("stripe"), post(body))
