"""Signatures that the senders published. The file is not ours to ship, so INBOX_VECTORS names it."""

import base64
import json
import os
from pathlib import Path

import pytest

from tests.senders.endpoint import NOW, URL, post, real_certificates
from tests.senders.oracles.test_published import PUBLISHED
from webhook_inbox.senders import Key, Refused, receive
from webhook_inbox.senders.declare import catalogue
from webhook_inbox.senders.verify import algorithms, chains

pytestmark = pytest.mark.vectors

REFUSED_ON_PURPOSE = {"woocommerce-1": "no_key", "hubspot-3": "unsigned"}


@pytest.fixture(scope="module")
def vectors():
    return {vector["id"]: vector for vector in json.loads(Path(os.environ["INBOX_VECTORS"]).read_text())}


@pytest.fixture(autouse=True)
def roots_of_2017(monkeypatch):
    monkeypatch.setattr(chains, "system_roots", lambda: real_certificates("digicert")[1:])


def refusal(vector):
    # PayPal's vector holds the certificate, which stands in for the fetch.
    served = {
        vector["headers"].get("PAYPAL-CERT-URL"): vector["secret"].encode(),
        "http://cacerts.digicert.com/DigiCertSHA2ExtendedValidationServerCA.crt": real_certificates("digicert")[0],
    }
    secret = vector.get("config", {}).get("webhook_id", vector["secret"])
    delivery = post(base64.b64decode(vector["body_base64"]), vector["headers"], url=vector["url"] or URL)
    sender = catalogue.entry(vector["sender"]).sender
    try:
        receive(sender, delivery, [Key("k", secret)], vector["signed_at"] or NOW, served.__getitem__)
    except Refused as refused:
        return refused.reason
    return None


def test_every_vector_gives_its_verdict(vectors):
    stated = {name: vector["valid"] for name, vector in vectors.items() if name not in REFUSED_ON_PURPOSE}
    assert stated
    assert {name: refusal(vectors[name]) is None for name in stated} == stated


def test_an_empty_key_and_a_legacy_scheme_are_refused(vectors):
    assert {name: refusal(vectors[name]) for name in REFUSED_ON_PURPOSE} == REFUSED_ON_PURPOSE


def test_woocommerce_vector_has_our_arithmetic(vectors):
    vector, sender = vectors["woocommerce-1"], catalogue.entry("woocommerce").sender
    digest = algorithms.shared_signature(sender.algorithm, b"", base64.b64decode(vector["body_base64"]))
    assert algorithms.encode(digest, sender.encoding) == vector["headers"][sender.signature.removeprefix("header:")]


def test_a_sender_that_claims_a_vector_has_one(vectors):
    claimed = {name for name, entry in catalogue.builtin().items() if "published vector" in entry.evidence}
    assert claimed <= {vector["sender"] for vector in vectors.values()} | set(PUBLISHED)
