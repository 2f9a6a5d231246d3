"""The work that a forged request costs grows no faster than the request. Work is counted, and never timed."""

import base64
import cProfile
import encodings
import gzip
import json
import random
import tracemalloc

import pytest
from msgspec.structs import replace

from tests.payload.test_formats import LINES
from tests.payload.test_mail import MULTIPART, form
from webhook_inbox import payload, senders
from webhook_inbox.payload.content_types import FORM, JSON, XML
from webhook_inbox.senders.compose.sign import compose
from webhook_inbox.senders.declare import catalogue
from webhook_inbox.senders.verify.keys import generate_key

NOW = 1_800_000_000
ITEM = {"NotificationRequestItem": {"eventCode": "A", "additionalData": {"hmacSignature": "AAAA"}}, "beside": 1}


def objects(count):
    return json.dumps({"a": [{"id": number} for number in range(count)]}).encode()


def fields(count, value=b"%C3%A9"):
    return b"&".join(b"f%d=%b" % (number, value) for number in range(count))


def parts(count, headers):
    return form({}, *((b'name="f%d"' % number + headers, b"{}") for number in range(count)))


def batch(count):
    return json.dumps({"outer": "x" * 50 * count, "notificationItems": [ITEM] * count}).encode()


def token(count):
    pieces = (b'{"alg": "RS256"}', objects(count), b"forged")
    return b".".join(base64.urlsafe_b64encode(piece).rstrip(b"=") for piece in pieces)


# Each of these senders reads the body before it checks the signature.
SHAPES = {
    "JSON": ("slack", JSON, objects),
    "JSON Lines": ("slack", LINES, lambda count: b'{"a": 1}\n' * count),
    "form": ("slack", FORM, fields),
    "form that cannot be decoded": ("slack", FORM, lambda count: fields(count, b"%E9")),
    "signed form": ("twilio", FORM, fields),
    "JSON parts": ("slack", MULTIPART, lambda count: parts(count, b"\r\nContent-Type: application/json")),
    "files": ("mailgun", MULTIPART, lambda count: parts(count, b'; filename="a\r\nb"')),
    "XML": ("slack", XML, lambda count: b"<a>" + b'<b c="1">text</b>' * count + b"</a>"),
    "gzip": ("slack", JSON, lambda count: gzip.compress(b" ") * count + gzip.compress(objects(count))),
    "signed items": ("adyen", JSON, batch),
    "token": ("wix", JSON, token),
}


def cost_of_refusing(name, content_type, body):
    """The number of calls, and the most bytes held at once."""
    sender = catalogue.resolve(name, {}, {})
    key = generate_key(sender)
    sample = compose(sender, key, url="http://127.0.0.1/in", now=NOW)
    headers = sample.headers | {"content-type": content_type, "content-encoding": "gzip"}
    tracemalloc.start()
    try:
        with pytest.raises(senders.Refused, match=r"mismatch|unsigned"), cProfile.Profile() as profile:
            senders.receive(sender, replace(sample, headers=headers, body=body), [key], NOW)
        return sum(entry.callcount for entry in profile.getstats()), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("shape", SHAPES)
def test_ten_times_the_body_costs_about_ten_times_as_much(shape):
    name, content_type, make = SHAPES[shape]
    _, small, large = (cost_of_refusing(name, content_type, make(count)) for count in (2, 50, 500))
    assert large[0] < 12 * small[0]
    assert large[1] < 20 * small[1]  # Lists and dicts grow in steps.


def test_a_long_content_type_takes_no_more_calls_than_a_short_one():
    labels = (f'{MULTIPART}; a="{";" * count}"' for count in (1, 10, 1000))
    _, short, long = (cost_of_refusing("slack", label, parts(1, b""))[0] for label in labels)
    assert long == short


def test_labels_that_name_no_charset_are_not_remembered():
    body = form({}, *((b"name=a\r\nContent-Type: text/plain; charset=planted%d" % n, b"\xe9") for n in range(3)))
    assert payload.parse(body, MULTIPART) == {"a": [None] * 3}
    assert not [name for name in encodings._cache if "planted" in name]


def test_the_zeros_after_gzip_are_not_read_one_by_one():
    content = random.Random(1).randbytes(5000)
    body = (gzip.compress(content) + bytes(10_000)) * 2
    with cProfile.Profile() as profile:
        assert payload.inflate(body, 10_000) == content * 2
    assert sum(entry.callcount for entry in profile.getstats()) < 100
