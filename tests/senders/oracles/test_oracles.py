import time

import pytest

from tests.senders.endpoint import Endpoint
from tests.senders.oracles.sdks import SIGNERS, VERIFIERS
from tests.senders.oracles.test_signer_sdks import SIGNER_SDKS
from webhook_inbox.senders.declare import catalogue

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:cashfree_pg")


def accepts(name, delivery, secret):
    try:
        return VERIFIERS[name](delivery, secret) is not False
    except Exception:
        return False


@pytest.mark.oracle
@pytest.mark.parametrize("name", VERIFIERS)
def test_we_sign_and_the_sdk_verifies(name):
    endpoint = Endpoint(name, now=time.time())
    delivery = endpoint.compose()
    assert VERIFIERS[name](delivery, endpoint.key.secret) is not False
    assert not accepts(name, delivery, Endpoint(name).key.secret)


@pytest.mark.oracle
def test_twilio_verifies_our_json():
    endpoint = Endpoint("twilio")
    assert VERIFIERS["twilio"](endpoint.compose({"id": 1}), endpoint.key.secret)


@pytest.mark.oracle
@pytest.mark.parametrize(("name", "sign"), SIGNERS)
def test_the_sdk_signs_and_we_verify(name, sign):
    endpoint = Endpoint(name, now=time.time())
    delivery = sign(endpoint.key.secret, endpoint.now)
    assert endpoint.arrival(delivery).unreadable is None
    assert Endpoint(name, now=endpoint.now).refusal(delivery) == "mismatch"


def test_a_sender_claims_an_sdk_only_if_it_is_checked_against_one():
    claimed = {name for name, entry in catalogue.builtin().items() if "official SDK" in entry.evidence}
    assert claimed == {*VERIFIERS, *SIGNER_SDKS, "stripe", "standard-webhooks"}
