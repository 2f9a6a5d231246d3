"""What must hold for every sender that signs tokens."""

import hmac
import json
from functools import cache
from hashlib import sha256

import pytest
from msgspec.structs import replace

from tests.senders.endpoint import NAMES, NOW, URL, Endpoint, post
from webhook_inbox.senders.compose import private_keys
from webhook_inbox.senders.compose.stand_ins import PRIVATE_PART
from webhook_inbox.senders.declare import catalogue
from webhook_inbox.senders.verify import jwt
from webhook_inbox.senders.verify.algorithms import encode, is_asymmetric, key_bytes
from webhook_inbox.senders.verify.diagnosis import explain
from webhook_inbox.senders.verify.verification import readers_of

endpoint_of = cache(Endpoint)
each_sender = pytest.mark.parametrize("name", [name for name in NAMES if catalogue.entry(name).sender.uses_jwt])


class Sample:
    """A delivery whose token can be made again with other contents."""

    def __init__(self, name):
        self.endpoint = endpoint_of(name)
        self.sender, self.key = self.endpoint.sender, self.endpoint.key
        self.delivery = self.endpoint.compose()
        self.token = readers_of(self.sender, self.delivery, [self.key])[0].token()

    def refusal(self, text):
        headers = {name: value.replace(self.token.text, text) for name, value in self.delivery.headers.items()}
        body = self.delivery.body.replace(self.token.text.encode(), text.encode())
        return self.endpoint.refusal(replace(self.delivery, headers=headers, body=body))

    def signed(self, claims=(), header=()):
        algorithm = self.sender.algorithm
        key = private_keys.load(self.key.parts[PRIVATE_PART]) if is_asymmetric(algorithm) else self.key.secret
        merged = {name: value for name, value in (self.token.claims | dict(claims)).items() if value is not None}
        return jwt.sign(algorithm, key, json.dumps(merged).encode(), self.token.header | dict(header))

    def unsigned(self, algorithm):
        header = json.dumps(self.token.header | {"alg": algorithm}).encode()
        return f"{encode(header, 'base64url')}.{encode(self.token.payload, 'base64url')}"


@each_sender
@pytest.mark.parametrize("algorithm", ["none", "None", "", None, ["HS256"]])
def test_a_token_with_no_algorithm_is_refused(name, algorithm):
    sample = Sample(name)
    assert sample.refusal(sample.signed()) is None
    assert sample.refusal(sample.unsigned(algorithm) + ".") == "mismatch"


@each_sender
def test_a_token_cannot_choose_its_algorithm(name):
    sample = Sample(name)
    secrets = [*key_bytes(sample.sender, sample.key.secret), sample.key.secret.encode()]
    if PRIVATE_PART in sample.key.parts:
        secrets.append(private_keys.public_bytes(sample.key.parts[PRIVATE_PART], bare=False))
    for bits in {"256", "384", "512"} - {sample.sender.algorithm.removeprefix("jwt-hs")}:
        start = sample.unsigned(f"HS{bits}")
        for secret in secrets:
            signature = encode(hmac.digest(secret, start.encode(), f"sha{bits}"), "base64url")
            assert sample.refusal(f"{start}.{signature}") == "mismatch"


@each_sender
@pytest.mark.parametrize(
    ("claims", "reason"),
    [
        ({"exp": NOW - 59}, None),
        ({"exp": NOW - 61}, "stale"),
        ({"nbf": NOW + 61}, "stale"),
        ({"exp": "0"}, "malformed"),
    ],
)
def test_a_token_holds_only_in_its_lifetime(name, claims, reason):
    sample = Sample(name)
    assert sample.refusal(sample.signed(claims)) == reason


@pytest.mark.parametrize(
    ("name", "claims"),
    [
        ("google-pubsub", {"aud": "https://hooks.example.com/in/other"}),
        ("google-pubsub", {"aud": None}),
        ("google-pubsub", {"iss": "https://example.com"}),
        ("google-pubsub", {"email": "stranger@example.iam.gserviceaccount.com"}),
        ("google-pubsub", {"email_verified": False}),
        ("google-pubsub", {"exp": None}),
        ("app-store", {"data": {"bundleId": "com.example.other"}}),
        ("app-store", {"data": None}),
        ("messagebird", {"url_hash": "0" * 64}),
        ("messagebird", {"iss": "Other"}),
        ("netlify", {"iss": "other"}),
        ("vonage", {"iss": "Other"}),
        ("vonage", {"payload_hash": None}),
    ],
)
def test_a_rightly_signed_token_for_someone_else_is_refused(name, claims):
    sample = Sample(name)
    assert sample.refusal(sample.signed(claims)) == "mismatch"


@pytest.mark.parametrize("name", ["app-store", "google-pubsub"])
@pytest.mark.parametrize("value", [None, "", 1, [], [1], ["AAAA"], [[]], {}, ["A"] * 100])
def test_an_odd_pointer_to_the_key_is_refused(name, value):
    sample = Sample(name)
    header = json.dumps({"alg": sample.token.header["alg"], "x5c": value, "kid": value}).encode()
    assert sample.refusal(encode(header, "base64url") + "." + sample.token.text.partition(".")[2])


def test_only_the_claims_of_a_token_in_the_body_are_stored():
    endpoint = endpoint_of("app-store")
    delivery = endpoint.compose(id="n-1")
    event = endpoint.arrival(replace(delivery, body=delivery.body[:-1] + b',"notificationUUID":"planted"}'))
    assert (event.id, b"planted" in event.body) == ("n-1", False)
    assert json.loads(event.body)["data"]["signedTransactionInfo"]["productId"] == "monthly"


def test_apples_summary_names_the_app_in_another_place():
    (event,) = endpoint_of("app-store").events({"notificationUUID": "n-1", "summary": {"succeededCount": 1}})
    assert (event.id, set(json.loads(event.body))) == ("n-1", {"notificationUUID", "summary"})


def test_a_status_report_in_the_query_is_an_event_and_takes_no_body():
    sample, query = Sample("messagebird"), "id=1&status=delivered"
    claims = {"url_hash": sha256(f"{URL}?{query}".encode()).hexdigest(), "payload_hash": None}
    report = post("", {"MessageBird-Signature-JWT": sample.signed(claims)}, url=f"{URL}?{query}", method="GET")
    assert sample.endpoint.arrival(report).type == "delivered"
    assert sample.endpoint.refusal(replace(report, method="POST", body=b"{}")) == "mismatch"
    assert sample.endpoint.refusal(replace(report, query="id=1&status=failed")) == "mismatch"


@pytest.mark.parametrize(("audience", "meets"), [("inbox", True), (["z", "inbox"], True), (["z"], False), ([], False)])
def test_an_audience_may_be_a_list_and_a_wrong_one_is_named(audience, meets):
    requires = ["claim:iss = a", "claim:aud = inbox", "claim:exp"]
    endpoint = Endpoint("own", own={"algorithm": "jwt-hs256", "signature": "header:Token", "requires": requires})
    claims = json.dumps({"iss": "a", "aud": audience, "exp": NOW + 60}).encode()
    token = jwt.sign("jwt-hs256", endpoint.key.secret, claims, {})
    delivery = replace(endpoint.compose(), headers={"token": token})
    why = explain(endpoint.sender, delivery, [endpoint.key], NOW, {})
    assert why == (None if meets else "The token's signature is right, but it does not meet `claim:aud = inbox`.")
