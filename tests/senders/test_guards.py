"""The guards of verification that a sender's ordinary requests, good or spoiled, never depend on."""

import base64
import hashlib
import json
from unittest.mock import Mock

import pytest
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding
from msgspec.structs import replace

from tests.senders.endpoint import NOW, Endpoint, post
from tests.senders.test_jwt import Sample
from tests.senders.test_signers import endpoint_of
from webhook_inbox.senders import Key, Refused, receive
from webhook_inbox.senders.compose import private_keys
from webhook_inbox.senders.compose.stand_ins import CERTIFICATE_PART, PRIVATE_PART
from webhook_inbox.senders.verify import chains, jwt, public_keys
from webhook_inbox.senders.verify.algorithms import key_bytes
from webhook_inbox.senders.verify.verification import readers_of, verify


def refusal(sender, delivery, keys, fetch=None):
    with pytest.raises(Refused) as refused:
        receive(sender, delivery, keys, NOW, fetch)
    return refused.value.reason


@pytest.fixture(autouse=True)
def _no_cached_keys():
    """A key that an earlier run loaded would hide a guard that `make mutants` has taken out."""
    public_keys.load.cache_clear()


# Keys


def test_a_key_of_the_form_sha1_is_the_hash_of_the_secret():
    assert key_bytes(Endpoint("github", key_form="sha1").sender, "secret") == [hashlib.sha1(b"secret").digest()]


@pytest.mark.parametrize(
    ("prefix", "material", "is_usable"),
    [("whpk_", bytes(range(32)), True), ("", bytes(range(32)), False), ("whpk_", bytes(32), False)],
    ids=["whole", "bare", "zeros"],
)
def test_an_ed25519_key_needs_its_prefix_and_is_not_a_placeholder_of_zeros(prefix, material, is_usable):
    public = next(each for each in endpoint_of("standard-webhooks").sender.variants if each.key_form == "whpk")
    assert bool(key_bytes(public, prefix + base64.b64encode(material).decode())) == is_usable


def test_a_key_of_one_algorithm_is_no_key_of_another():
    elliptic = private_keys.public_bytes(private_keys.generate("ecdsa"), bare=False)
    assert public_keys.load("ecdsa-sha256", elliptic)
    assert [public_keys.load("rsa-sha256", each) for each in (elliptic, bytes(range(32)))] == [None, None]
    assert not jwt.verifies("jwt-rs256", elliptic, Sample("google-pubsub").token.text)


def test_the_first_version_of_amazons_signatures_is_over_sha1():
    private = endpoint_of("aws-sns").key.parts[PRIVATE_PART]
    signature = private_keys.load(private).sign(b"message", padding.PKCS1v15(), hashes.SHA1())
    public = private_keys.public_bytes(private, bare=False)
    verdicts = [public_keys.verifies(each, public, b"message", signature) for each in ("rsa-sha1", "rsa-sha256")]
    assert verdicts == [True, False]


def test_a_shared_key_in_a_key_set_is_not_used():
    key_set = {"keys": [{"kty": "oct", "kid": "shared", "k": "a" * 43}]}
    with pytest.raises(LookupError):
        jwt.key_in_set(json.dumps(key_set).encode(), "shared")


def test_a_certificate_under_no_known_root_is_the_callers_fault():
    paypal = endpoint_of("paypal")
    with pytest.raises(LookupError, match="unknown root"):
        chains.key_of_file(paypal.sender.signer, paypal.key.parts[CERTIFICATE_PART].encode(), NOW, {}.__getitem__)


# Tokens


@pytest.mark.parametrize("chain", [[], ["AAAA"] * 6, "AAAA"])
def test_a_carried_chain_is_a_list_of_one_to_five_certificates(chain):
    sample = Sample("app-store")
    assert sample.refusal(sample.signed(header={"x5c": chain})) == "malformed"


def test_a_token_whose_claims_or_start_have_another_shape_is_malformed():
    sample = Sample("netlify")
    assert sample.refusal(jwt.sign("jwt-hs256", sample.key.secret, b"[1]", {})) == "malformed"
    assert sample.refusal(sample.signed({"nbf": "today"})) == "malformed"


def test_a_plain_token_signs_none_of_the_request():
    graph = Endpoint("microsoft-graph")
    _, signed = verify(readers_of(graph.sender, graph.compose(), [graph.key]), NOW, None)
    assert signed == b""


# Reasons


def test_a_request_by_a_method_that_the_sender_never_uses_is_refused_for_that():
    assert Endpoint("stripe").refusal(post("", method="GET")) == "method"


def test_a_request_to_which_no_scheme_applies_is_unsigned_and_not_short_of_a_key():
    variant = {"when": "header:X-Other", "key_form": "text"}
    github = Endpoint("github", "not hexadecimal", key_form="hex", variants=[variant])
    assert github.refusal(post("{}")) == "unsigned"


def test_a_wrong_signature_is_a_mismatch_even_if_an_earlier_key_finds_none_of_its_kind():
    ours, theirs = endpoint_of("standard-webhooks"), Endpoint("standard-webhooks")
    public = Key("public", "whpk_" + base64.b64encode(bytes(range(32))).decode())
    assert refusal(ours.sender, theirs.compose(), [public, ours.key]) == "mismatch"


@pytest.mark.parametrize("fetch", [None, Mock(side_effect=TimeoutError)])
def test_a_certificate_that_cannot_be_fetched_is_an_outage_whatever_the_other_keys_say(fetch):
    sns = endpoint_of("aws-sns")
    assert refusal(sns.sender, sns.compose(), [Key("other", "another-topic"), sns.key], fetch) == "unavailable"


def test_a_key_is_offered_before_the_source_has_one():
    request = post('{"verification_token": "offered"}', {"Content-Type": "application/json"})
    assert receive(endpoint_of("notion").sender, request, [], NOW).offered_key == "offered"


def test_an_item_of_a_batch_is_not_checked_with_a_key_that_belongs_to_another_scheme():
    sender = Endpoint("microsoft-graph", variants=[{"key_form": "hex", "signature": "body:proof"}]).sender
    keys = [Key("plain", "a plain key"), Key("hexadecimal", "abcd")]

    def batch(*states):
        body = json.dumps({"value": [{"clientState": state} for state in states]})
        return post(body, {"Content-Type": "application/json"})

    assert len(receive(sender, batch("a plain key", "a plain key"), keys, NOW).events) == 2
    assert refusal(sender, batch("a plain key", "abcd"), keys) == "mismatch"


def test_a_later_item_of_a_batch_must_fit_one_of_the_keys():
    keys = [Key("new", "the new key"), Key("old", "the old key")]
    body = json.dumps({"value": [{"clientState": "the new key"}, {"clientState": "a guess"}]})
    request = post(body, {"Content-Type": "application/json"})
    assert refusal(endpoint_of("microsoft-graph").sender, request, keys) == "mismatch"


# URLs


@pytest.mark.parametrize(
    ("signed", "called", "reason"),
    [
        ("https://example.com:443/in", "https://example.com/in", None),
        ("http://example.com:80/in", "http://example.com/in", None),
        ("https://example.com/in", "https://example.com:8443/in", None),
        ("https://example.com:80/in", "https://example.com/in", "mismatch"),
    ],
)
def test_twilio_may_sign_its_url_with_or_without_the_port(signed, called, reason):
    twilio = endpoint_of("twilio")
    assert twilio.refusal(replace(twilio.compose(url=signed), url=called)) == reason


def test_a_signed_query_may_have_been_escaped_as_a_form():
    twilio = endpoint_of("twilio")
    delivery = twilio.compose(url="https://example.com/in?name=Ada+Lovelace")
    assert delivery.query == "name=Ada+Lovelace"
    assert twilio.refusal(replace(delivery, query="name=Ada%20Lovelace")) is None
