"""SDKs that need the signer's certificate besides the source's key. Each is handed it, and fetches nothing."""

import json
import time
from types import SimpleNamespace

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from tests.senders.endpoint import URL, Endpoint
from tests.senders.oracles.sdks import node
from webhook_inbox.senders.compose.stand_ins import CERTIFICATE_PART, local_certificates, token_header

pytestmark = pytest.mark.oracle


def app_store(delivery, endpoint):
    from appstoreserverlibrary.models.Environment import Environment
    from appstoreserverlibrary.signed_data_verifier import SignedDataVerifier

    root = x509.load_pem_x509_certificates(endpoint.key.parts[CERTIFICATE_PART].encode())[-1]
    roots = [root.public_bytes(Encoding.DER)]
    verifier = SignedDataVerifier(roots, False, Environment.PRODUCTION, endpoint.key.secret, app_apple_id=1)
    verifier._chain_verifier.enable_strict_checks = False  # A generated chain has no key identifiers.
    return verifier.verify_and_decode_notification(json.loads(delivery.body)["signedPayload"]).rawNotificationType


def aws_sns(delivery, endpoint):
    return node("sns", delivery.body.decode(), endpoint.key.parts[CERTIFICATE_PART])


def google_pubsub(delivery, endpoint):
    from google.oauth2 import id_token
    from jwt import PyJWKSet

    key_id = token_header(endpoint.sender.signer, endpoint.key)["kid"]
    key = PyJWKSet.from_json(local_certificates([endpoint.key])(key_id).decode())[key_id].key
    pem = key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()
    served = SimpleNamespace(status=200, data=json.dumps({key_id: pem}).encode())
    token = delivery.headers["authorization"].removeprefix("Bearer ")
    return id_token.verify_oauth2_token(token, lambda *_, **__: served, URL)["email_verified"] is True


SIGNER_SDKS = {"app-store": app_store, "aws-sns": aws_sns, "google-pubsub": google_pubsub}


@pytest.mark.parametrize("name", SIGNER_SDKS)
def test_we_sign_and_the_sdk_verifies_with_that_certificate_only(name):
    endpoint = Endpoint(name, now=time.time())
    delivery = endpoint.compose()
    assert SIGNER_SDKS[name](delivery, endpoint)
    try:
        accepted = SIGNER_SDKS[name](delivery, Endpoint(name))
    except Exception:
        accepted = False
    assert not accepted


@pytest.mark.parametrize("version", ["1", "2"])
@pytest.mark.parametrize(
    "fields",
    [
        {"Type": "Notification", "Subject": "çay ☕"},
        {"Type": "Notification", "Subject": None},
        {"Type": "SubscriptionConfirmation", "Token": "t", "SubscribeURL": "https://sns.us-east-1.amazonaws.com/"},
    ],
)
def test_sns_signs_the_fields_that_are_there_in_both_versions(version, fields):
    endpoint = Endpoint("aws-sns")
    delivery = endpoint.compose({"Message": "two\nlines", "MessageId": "1", "SignatureVersion": version, **fields})
    assert (aws_sns(delivery, endpoint), endpoint.refusal(delivery)) == (True, None)
