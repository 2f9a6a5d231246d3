"""Senders that sign for all of their customers with one key. No test here opens a connection."""

import ssl
from functools import cache
from unittest.mock import Mock

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding
from msgspec.structs import replace

from tests.senders.endpoint import NAMES, NOW, Endpoint, real_certificates, with_headers, with_json
from webhook_inbox.errors import ConfigError
from webhook_inbox.senders import Refused, receive
from webhook_inbox.senders.compose import private_keys
from webhook_inbox.senders.compose.stand_ins import CERTIFICATE_PART, PRIVATE_PART, local_certificates
from webhook_inbox.senders.declare import catalogue
from webhook_inbox.senders.types import LOCAL_ROOTS
from webhook_inbox.senders.verify import chains, public_keys

SIGNERS = [name for name in NAMES if catalogue.entry(name).sender.signer]
CHAINED = ["app-store", "aws-sns", "paypal"]
endpoint_of = cache(Endpoint)


def refusal(endpoint, delivery, fetch, now=NOW):
    try:
        receive(endpoint.sender, delivery, [endpoint.key], now, fetch)
    except Refused as refused:
        return refused.reason
    return None


def with_chain(name, private, chain):
    """The same source, for which someone signs with this key and chain."""
    endpoint = Endpoint(name, endpoint_of(name).key.secret, parts={PRIVATE_PART: private, CERTIFICATE_PART: chain})
    return endpoint, endpoint.compose()


@pytest.mark.parametrize("name", SIGNERS)
def test_what_was_signed_for_another_customer_is_refused(name):
    endpoint = endpoint_of(name)
    stranger = Endpoint(name, "another-account", parts=endpoint.key.parts)
    assert (stranger.refusal(stranger.compose()), endpoint.refusal(stranger.compose())) == (None, "mismatch")


@pytest.mark.parametrize("name", ["aws-sns", "google-pubsub"])
def test_nothing_is_fetched_for_another_account(name):
    fetch = Mock()
    assert refusal(endpoint_of(name), Endpoint(name).compose(), fetch) == "mismatch"
    fetch.assert_not_called()


@pytest.mark.parametrize("name", CHAINED)
@pytest.mark.parametrize("other_roots", [True, False])
def test_a_foreign_chain_is_refused(name, other_roots):
    endpoint, foreign = endpoint_of(name), Endpoint(name, endpoint_of(name).key.secret, parts=Endpoint(name).key.parts)
    roots = local_certificates([endpoint.key] * other_roots)

    def fetch(url):
        return (roots if url == LOCAL_ROOTS else local_certificates([foreign.key]))(url)

    assert refusal(endpoint, foreign.compose(), fetch) == "mismatch"


@pytest.mark.parametrize("name", CHAINED)
def test_another_certificate_under_the_right_root_is_refused(name):
    private = endpoint_of(name).key.parts[PRIVATE_PART]
    endpoint, delivery = with_chain(name, private, private_keys.chain(private, "paypal.com.example.com"))
    assert endpoint.refusal(delivery) == "mismatch"


def test_a_leaf_cannot_issue_a_certificate():
    leafs_key, private = private_keys.generate("ecdsa"), endpoint_of("paypal").key.parts[PRIVATE_PART]
    chain = private_keys.chain(leafs_key, "example.com")
    leaf, name = x509.load_pem_x509_certificate(chain.encode()), x509.Name.from_rfc4514_string("CN=api.paypal.com")
    dates = leaf.not_valid_before_utc, leaf.not_valid_after_utc
    unsigned = x509.CertificateBuilder(leaf.subject, name, private_keys.load(private).public_key(), 1, *dates)
    issued = unsigned.sign(private_keys.load(leafs_key), hashes.SHA256()).public_bytes(Encoding.PEM).decode()
    endpoint, delivery = with_chain("paypal", private, issued + chain)
    assert endpoint.refusal(delivery) == "mismatch"


@pytest.mark.parametrize("name", SIGNERS)
def test_a_stored_key_cannot_bring_its_own_certificate(name):
    assert refusal(endpoint_of(name), endpoint_of(name).compose(), None) in ("unavailable", "mismatch")


@pytest.mark.parametrize("name", ["aws-sns", "google-pubsub", "paypal"])
@pytest.mark.parametrize(
    ("outcome", "reason"), [(LookupError(), "mismatch"), (TimeoutError(), "unavailable"), ([b"<html>"], "unavailable")]
)
def test_only_a_key_that_does_not_exist_is_the_callers_fault(name, outcome, reason):
    assert refusal(endpoint_of(name), endpoint_of(name).compose(), Mock(side_effect=outcome)) == reason


def test_apples_real_chain_leads_to_the_declared_root_within_its_dates():
    signer, chain, fetch = endpoint_of("app-store").sender.signer, real_certificates("apple"), {}.__getitem__
    leaf = x509.load_der_x509_certificate(chain[0])
    assert chains.key_of_chain(signer, chain, 1_761_962_975, fetch) == public_keys.der(leaf.public_key())
    with pytest.raises(LookupError):
        chains.key_of_chain(signer, chain, leaf.not_valid_after_utc.timestamp() + 1, fetch)
    with pytest.raises(LookupError):
        chains.key_of_chain(signer, chain[1:], 1_761_962_975, fetch)


def test_the_real_certificate_of_sns_is_completed_from_amazons_host_and_leads_to_a_root_of_the_system():
    signer, (leaf, issuer) = endpoint_of("aws-sns").sender.signer, real_certificates("amazon")
    pem, fetch = (
        ssl.DER_cert_to_PEM_cert(leaf).encode(),
        {"http://crt.r2m01.amazontrust.com/r2m01.cer": issuer}.__getitem__,
    )
    assert chains.key_of_file(signer, pem, 1_722_508_540, fetch) in leaf
    with pytest.raises(LookupError):
        chains.key_of_file(replace(signer, issuers=()), pem, 1_722_508_540, fetch)


@pytest.mark.parametrize(
    "url",
    [
        "http://api.paypal.com/v1/notifications/certs/A",
        "https://api.paypal.com.example.com/v1/notifications/certs/A",
        "https://api.paypal.com@example.com/v1/notifications/certs/A",
        "https://example.com/api.paypal.com/v1/notifications/certs/A",
        "https://api.paypal.com:8443/v1/notifications/certs/A",
        "https://www.paypal.com/v1/notifications/certs/A",
        "https://api.paypal.com/v1/notifications/../files/A",
        "https://api.paypal.com/v1/notifications/certs/A?next=example.com",
        "https://sns.s3-us-west-2.amazonaws.com/A.pem",
        "https://sns.s3.amazonaws.com/A.pem",
        "https://sns.us-east-1.amazonaws.com.example.com/A.pem",
        "https://sns.us-east-1.amazonaws.com/A.pem#x",
        LOCAL_ROOTS,
        "",
    ],
)
def test_no_other_address_is_fetched(url):
    paypal, sns, fetch = endpoint_of("paypal"), endpoint_of("aws-sns"), Mock()
    assert refusal(paypal, with_headers(paypal.compose(), {"PayPal-Cert-Url": url}), fetch) == "malformed"
    assert refusal(sns, with_json(sns.compose(), lambda data: data.update(SigningCertURL=url)), fetch) == "malformed"
    fetch.assert_not_called()


def test_a_message_of_a_strangers_topic_cannot_be_cut_to_name_ours():
    ours = endpoint_of("aws-sns")
    stranger, time = Endpoint("aws-sns", "their-topic", parts=ours.key.parts), "2027-01-15T08:00:00Z"
    planted = f"forged\nMessageId\n1\nTimestamp\n{time}\nTopicArn\n{ours.key.secret}\nType\nNotification"
    delivery = stranger.compose({"Type": "Notification", "MessageId": "2", "Message": planted})
    rest = "Notification\nMessageId\n2\nTimestamp\n{Timestamp}\nTopicArn\ntheir-topic\nType\nNotification"
    cut = {"Message": "forged", "MessageId": "1", "Timestamp": time, "TopicArn": ours.key.secret}
    assert ours.refusal(with_json(delivery, lambda data: data.update(cut, Type=rest.format(**data)))) == "malformed"


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("aws-sns", {"requires": []}),
        ("aws-sns", {"requires": "body:UnsubscribeURL = {secret}"}),
        ("app-store", {"requires": []}),
        ("app-store", {"signer": {}}),
        ("app-store", {"algorithm": "jwt-hs256"}),
        ("google-pubsub", {"requires": "claim:email = {secret}"}),
        ("google-pubsub", {"signer": {"key_set": "http://example.com/keys"}}),
        ("paypal", {"signer": {"certificate": "header:Url", "urls": ["https://*.com/"], "names": ["a"]}}),
        ("paypal", {"signer": {"certificate": "header:Url", "urls": ["https://example.com"], "names": ["a"]}}),
        ("paypal", {"signer": {"certificate": "header:Url", "urls": ["https://example.com/"]}}),
        ("cloudinary", {"message": "{secret}{timestamp}{body}"}),
        ("netlify", {"requires": "claim:iss = netlify"}),
        ("github", {"handshakes": [{"when": "body:url", "visit": "body:url"}]}),
    ],
)
def test_a_declaration_that_would_let_a_stranger_in_is_refused(name, change):
    with pytest.raises(ConfigError):
        catalogue.resolve(name, change, {})
