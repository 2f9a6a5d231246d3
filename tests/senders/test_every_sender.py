"""What must hold for all the built-in senders. Random choices are seeded with the sender's name."""

import json
import random
from contextlib import suppress
from functools import cache
from urllib.parse import parse_qsl, urlencode

import msgspec
import pytest
from msgspec.structs import replace

from tests.senders.endpoint import NAMES, NOW, URL, Endpoint, with_headers
from webhook_inbox import payload
from webhook_inbox.senders import Key, Refused, Sender, receive
from webhook_inbox.senders.declare import catalogue
from webhook_inbox.senders.declare.templates import fields_of
from webhook_inbox.senders.verify.keys import check_key, generate_key, local_certificates

pytestmark = pytest.mark.parametrize("name", NAMES)

endpoint_of = cache(Endpoint)

# Stated here, not read from the declarations, so that a declaration that signs too little is caught.
SIGNED_FIELDS = {
    "adyen": ["pspReference", "merchantAccountCode", "merchantReference", "value", "currency", "eventCode", "success"],
    "app-store": ["signedPayload"],
    "aws-sns": ["Type", "Message", "MessageId", "Timestamp", "TopicArn"],
    "braintree": ["bt_payload"],
    "craftgate": ["eventType", "eventTimestamp", "status", "payloadId"],
    "google-pubsub": [],
    "ikas": ["data"],
    "iyzico": ["iyziEventType", "paymentId", "paymentConversationId", "status"],
    "mailgun": ["token", "timestamp"],
    "mandrill": ["mandrill_events"],
    "mercado-pago": ["id"],
    "paytr": ["merchant_oid", "status", "total_amount"],
    "plivo": ["CallUUID", "From", "To", "CallStatus", "HangupCause", "Event"],
    "twilio": ["MessageSid", "AccountSid", "From", "To", "MessageStatus"],
}

ODD_TEXTS = [
    *("", " ", ",", "=", "t=,v1=", "v1,", "\x00", "\ud83d", "é", "٣", "²", "-1", "1e999", "nan", "9" * 5000),
    *("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "https://[", "Basic ", "a\r\nb", "%ff", "," * 5000),
]
ODD_VALUES = [None, True, 0, -1, 1e308, 10**400, [], {}, [[]], [None], {"a": {}}, *ODD_TEXTS]
ODD_BODIES = [
    *(b"", b"null", b"1", b'""', b"[]", b"{}", b"[1]", b"[[]]", b"\xe9", b"{", b"a=%ff", b"payload={", b"&" * 20_000),
    *(b"[" * 5000, b"[" * 200 + b"]" * 200, b"9" * 5000, b'{"id":NaN}', b"\xef\xbb\xbf {} ", b'{"id":"\\ud83d"}'),
]


def test_a_sample_arrives_with_its_type_and_a_fresh_id(name):
    endpoint = endpoint_of(name)
    first, second = (endpoint.arrival(endpoint.compose()) for _ in range(2))
    assert (first.type, first.unreadable) == (catalogue.entry(name).sample_type, None)
    assert (first.id == second.id) == (first.id is None) == (not endpoint.sender.deduplicate)
    assert first.occurred_at in (None, NOW)
    assert isinstance(payload.parse(first.body, first.content_type), dict)


def test_a_sample_sent_twice_is_one_event(name):
    endpoint = endpoint_of(name)
    assert len({endpoint.arrival(endpoint.compose(id="same")).id for _ in range(2)}) == 1


def test_a_retry_that_is_signed_again_is_one_event_unless_the_identity_is_the_attempts(name):
    endpoint = endpoint_of(name)
    sender, first = endpoint.sender, endpoint.compose(id="same")
    body = endpoint.arrival(first).body if sender.body_is_jwt else first.body
    first, retry = (endpoint.compose(body, id="same", now=NOW + after) for after in (0, 30))
    ids = {endpoint.arrival(delivery).id for delivery in (first, retry)}
    assert len(ids) == 1 or {"timestamp", "random", "message"} & {field.kind for field in fields_of(sender.id)}


def test_the_declaration_survives_json(name):
    sender = endpoint_of(name).sender
    assert msgspec.json.decode(msgspec.json.encode(sender), type=Sender) == sender


def test_only_its_own_key_verifies_among_several(name):
    endpoint = endpoint_of(name)
    other, delivery = generate_key(endpoint.sender), endpoint.compose()
    check_key(endpoint.sender, other)
    certificates = local_certificates([other, endpoint.key])
    assert receive(endpoint.sender, delivery, [other, endpoint.key], NOW, certificates).key_id == endpoint.key.id
    with pytest.raises(Refused, match="mismatch"):
        receive(endpoint.sender, delivery, [other], NOW, certificates)


@pytest.mark.parametrize("secrets", [[], [""], [" \n"]])
def test_nothing_verifies_without_a_key(name, secrets):
    endpoint = endpoint_of(name)
    with pytest.raises(Refused, match="no_key"):
        receive(endpoint.sender, endpoint.compose(), [Key("k", secret, endpoint.key.parts) for secret in secrets], NOW)


def test_an_arrival_holds_no_key_and_no_signature_header(name):
    endpoint = endpoint_of(name)
    delivery = with_headers(endpoint.compose(), {"Cookie": "planted", "X-Other": "planted"})
    carriers = [field.names[0] for field in fields_of(endpoint.sender.signature) if field.kind == "header"]
    stored = repr(endpoint.receive(delivery))
    # A signer's key is only the name of an account, which its events may hold.
    for private in [
        "planted",
        *([] if endpoint.sender.signer else [endpoint.key.secret]),
        *filter(None, map(delivery.headers.get, carriers)),
    ]:
        assert private not in stored


def changed(text, position):
    """Another digit for a digit and a digit for the rest, so that no change is one of letter case alone."""
    # Not "1" for "0": as the last letter of unpadded base64, those differ only in a spare bit.
    return text[:position] + ("4" if text[position] == "0" else "0") + text[position + 1 :]


def signed_positions(name, body):
    if name not in SIGNED_FIELDS:
        return [] if endpoint_of(name).sender.uses_token else range(len(body))
    positions = []
    for field in SIGNED_FIELDS[name]:
        start = (
            body.index(f'"{field}":') + len(field) + 3 if body[0] == "{" else body.index(f"{field}=") + len(field) + 1
        )
        end = min(body.index(mark, start) if mark in body[start:] else len(body) for mark in ",}&")
        positions += range(start, end)
    return positions


def test_changing_any_signed_byte_of_the_body_is_refused(name):
    endpoint = endpoint_of(name)
    delivery = endpoint.compose(id="seeded")
    body = delivery.body.decode()
    # A token's chain makes it long, and each try checks that chain.
    for position in signed_positions(name, body)[:: 7 if endpoint.sender.body_is_jwt else 1]:
        assert endpoint.refusal(replace(delivery, body=changed(body, position).encode())), position


def test_changing_any_byte_of_a_signature_or_a_signed_header_is_refused(name):
    endpoint = endpoint_of(name)
    sender, delivery = endpoint.sender, endpoint.compose(id="seeded")
    fields = [*fields_of(sender.signature)[:1], *fields_of(sender.timestamp), *fields_of(sender.message)]
    for header in {field.names[0] for field in fields if field.kind == "header"}:
        value = delivery.headers[header]
        assert endpoint.refusal(with_headers(delivery, {header: None}))
        # The last letter of base64 may have spare bits.
        for position in range(len(value.rstrip("=")) - (value.endswith("=") or sender.uses_jwt)):
            if value[position] != " ":
                assert endpoint.refusal(with_headers(delivery, {header: changed(value, position)})), (header, position)


def test_the_url_matters_only_where_it_is_signed(name):
    endpoint = endpoint_of(name)
    delivery = endpoint.compose()
    longer = replace(delivery, query=f"{delivery.query}&a=1")
    for other in [longer, *(replace(delivery, url=changed(URL, at)) for at in range(len(URL)))]:
        assert endpoint.refusal(other) == ("mismatch" if endpoint.sender.signs_url else None)


def test_the_query_is_needed_only_where_it_carries_the_proof(name):
    endpoint = endpoint_of(name)
    refusal = endpoint.refusal(replace(endpoint.compose(), query=""))
    assert refusal == ("unsigned" if fields_of(endpoint.sender.signature)[0].kind == "query" else None)


def test_a_delivery_without_its_signature_is_refused(name):
    endpoint = endpoint_of(name)
    delivery, place = endpoint.compose(), fields_of(endpoint.sender.signature)[0]
    renamed = delivery.body.replace(place.name.rpartition(".")[2].encode(), b"other") if place.name else b""
    without = {
        "header": with_headers(delivery, {place.names[0]: None}),
        "query": replace(delivery, query=""),
        "body": replace(delivery, body=renamed),
    }
    assert endpoint.refusal(without[place.kind]) in ("unsigned", "malformed")


def test_what_a_signature_leaves_open_is_told(name):
    entry = catalogue.entry(name)
    assert entry.uncovered or not entry.sender.uses_token


def test_a_signed_time_holds_to_the_edges_of_the_window(name):
    endpoint = endpoint_of(name)
    delivery, window = endpoint.compose(), endpoint.sender.window
    outside = "stale" if endpoint.sender.timestamp else None
    verdicts = [endpoint.refusal(delivery, after) for after in (window - 1, 1 - window, window + 1, -1 - window)]
    early = "stale" if "claim:nbf" in endpoint.sender.requires else None
    assert verdicts == [None, early, outside, early or outside]


def survives(endpoint, delivery):
    with suppress(Refused):
        verified = endpoint.receive(delivery)
        assert msgspec.json.encode(verified)  # which refuses text that is not UTF-8
        for arrival in verified.events:
            assert arrival.id is None or 0 < len(arrival.id.encode()) <= 256
            assert len(arrival.type) <= 200
            assert arrival.occurred_at is None or 0 <= arrival.occurred_at < 1e11


def test_no_header_method_or_query_raises(name):
    endpoint = endpoint_of(name)
    delivery = endpoint.compose()
    for text in ODD_TEXTS:
        for header in [*delivery.headers, *map(str.lower, endpoint.sender.headers), "webhook-challenge"]:
            survives(endpoint, with_headers(delivery, {header: text}))
        for method in ("GET", "HEAD", "POST", text):
            survives(endpoint, replace(delivery, method=method, query=f"challenge={text}&bodySHA256={text}"))


def with_odd_value(data, chance):
    if not data or not isinstance(data, dict | list) or chance.random() < 0.15:
        return chance.choice(ODD_VALUES)
    copy = data.copy()
    place = chance.choice(list(data) if isinstance(data, dict) else range(len(data)))
    copy[place] = with_odd_value(data[place], chance)
    return copy


def test_no_body_raises_whether_signed_or_not(name):
    endpoint, chance = endpoint_of(name), random.Random(name)
    sender, delivery = endpoint.sender, endpoint.compose(id="seeded")
    if delivery.body[:1] in b"[{":
        variations = [json.dumps(with_odd_value(json.loads(delivery.body), chance)) for _ in range(60)]
    else:
        fields = dict(parse_qsl(delivery.body.decode()))
        variations = [
            urlencode(fields | {field: text}, errors="surrogatepass") for field in fields for text in ODD_TEXTS
        ]
    for body in [*ODD_BODIES, *map(str.encode, variations)]:
        survives(endpoint, replace(delivery, body=body))
        try:
            signed = endpoint.compose(body)
        except ValueError:
            assert fields_of(sender.signature)[0].kind == "body" or name in SIGNED_FIELDS or sender.content_type
        else:
            survives(endpoint, signed)
