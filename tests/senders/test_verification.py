import base64
import hmac
import subprocess
import sys

import pytest
from msgspec.structs import replace

from tests.senders.endpoint import NOW, URL, Endpoint, post, with_headers, with_json
from webhook_inbox.senders import Key, Refused, receive


@pytest.mark.parametrize("order", ["{t},{good},{bad}", "{t},{bad},{good}", "{bad}, v0=zz, {good}, {t}, v1=not-hex"])
def test_any_one_of_several_signatures_will_do(order):
    stripe = Endpoint("stripe")
    delivery = stripe.compose()
    time, good = delivery.headers["stripe-signature"].split(",")
    header = order.format(t=time, good=good, bad="v1=" + "0" * 64)
    assert stripe.refusal(with_headers(delivery, {"Stripe-Signature": header})) is None


def test_docusign_signature_may_be_that_of_its_second_key():
    docusign = Endpoint("docusign")
    delivery = docusign.compose()
    headers = {"X-DocuSign-Signature-1": "AAAA", "X-DocuSign-Signature-2": delivery.headers["x-docusign-signature-1"]}
    assert docusign.refusal(with_headers(delivery, headers)) is None


@pytest.mark.parametrize(
    ("headers", "reason"),
    [
        ({"X-Signature": None}, "unsigned"),
        ({"X-Signature": " "}, "unsigned"),
        ({"X-Signature": "not hex"}, "malformed"),
        ({"X-Timestamp": None}, "malformed"),
        ({"X-Signature": "00"}, "mismatch"),
        ({"X-Timestamp": "1"}, "mismatch"),
    ],
)
def test_a_refusal_gives_its_reason(headers, reason):
    endpoint = Endpoint("timestamped")
    assert endpoint.refusal(with_headers(endpoint.compose(), headers)) == reason


@pytest.mark.parametrize(("name", "method"), [("stripe", "GET"), ("stripe", "PUT"), ("dropbox", "GET")])
def test_a_signed_event_by_another_method_is_refused(name, method):
    endpoint = Endpoint(name)
    assert endpoint.refusal(replace(endpoint.compose(), method=method)) == "method"


@pytest.mark.parametrize("name", ["mailgun", "linear", "sendgrid", "calendly", "paypal"])
def test_a_retry_that_keeps_its_first_time_is_accepted_after_four_hours(name):
    endpoint = Endpoint(name)
    assert endpoint.refusal(endpoint.compose(), after=4 * 3600) is None


def test_the_window_can_be_set_or_lifted():
    for window, verdict in (("10m", "stale"), ("1h", None), (False, None)):
        endpoint = Endpoint("stripe", window=window)
        assert endpoint.refusal(endpoint.compose(), after=1800) == verdict


@pytest.mark.parametrize("secret", ["whsec_", "whsec_AAAA", "whsec_not base64", "whpk_AAAA", "whpk_" + "A" * 43])
def test_a_key_that_decodes_to_nothing_is_no_key(secret):
    assert Endpoint("svix", secret).refusal(Endpoint("svix").compose()) == "no_key"


def test_a_public_key_never_serves_as_a_shared_secret():
    public = Endpoint("svix", algorithm="ed25519", key_form="whpk", prefix="v1a,", variants=[])
    endpoint = Endpoint("svix", public.key.secret)
    assert endpoint.refusal(public.compose()) is None
    forged = Endpoint("svix", public.key.secret.replace("whpk_", "whsec_")).compose()
    assert endpoint.refusal(forged) == "malformed"


def test_polar_takes_its_secret_as_text_or_decoded():
    secret = "whsec_c2VjcmV0"
    for form in ("text", "whsec"):
        assert Endpoint("polar", secret).refusal(Endpoint("polar", secret, key_form=form).compose()) is None


def test_sendgrid_key_may_be_pem():
    sendgrid = Endpoint("sendgrid")
    secret = sendgrid.key.secret
    pem = f"-----BEGIN PUBLIC KEY-----\r\n{secret[:64]}\r\n{secret[64:]}\r\n-----END PUBLIC KEY-----"
    assert Endpoint("sendgrid", pem).refusal(sendgrid.compose()) is None


def test_gitlab_takes_a_signing_token_or_a_secret_token():
    signer = Endpoint("standard-webhooks")
    gitlab, delivery = Endpoint("gitlab", signer.key.secret), signer.compose({"object_kind": "push"}, id="d1")
    assert (gitlab.arrival(delivery).id, gitlab.arrival(delivery).type) == ("d1", "push")
    assert gitlab.refusal(replace(delivery, body=b"{}")) == "mismatch"
    assert Endpoint("gitlab", "abcd").refusal(with_headers(delivery, {"X-Gitlab-Token": "abcd"})) is None


def test_basic_authentication():
    postmark = Endpoint("postmark", "user:pass word")
    right, wrong = (base64.b64encode(pair).decode() for pair in (b"user:pass word", b"user:pass"))
    assert postmark.refusal(post("{}", {"Authorization": f"basic {right}"})) is None
    assert postmark.refusal(post("{}", {"Authorization": f"Basic {wrong}"})) == "mismatch"


def test_a_signed_url_keeps_the_order_and_escaping_of_its_query():
    square, url = Endpoint("square", "key"), URL + "?z=it's&a=x%20y&a=2"
    signature = base64.b64encode(hmac.digest(b"key", f"{url}{{}}".encode(), "sha256")).decode()
    delivery = post("{}", {"X-Square-HmacSha256-Signature": signature}, url=url)
    assert square.refusal(delivery) is None
    assert square.refusal(replace(delivery, query="a=x%20y&a=2&z=it's")) == "mismatch"


def test_no_header_chooses_the_signed_url():
    twilio = Endpoint("twilio")
    elsewhere = {"Host": "other.example.com", "X-Forwarded-Host": "other.example.com"}
    assert twilio.refusal(with_headers(twilio.compose(), elsewhere)) is None
    for_other = replace(twilio.compose(url="https://other.example.com/in/source"), url=URL)
    assert twilio.refusal(with_headers(for_other, elsewhere)) == "mismatch"


def test_hubspot_signs_some_escapes_decoded():
    hubspot = Endpoint("hubspot")
    delivery = hubspot.compose(url=URL + "?to=a@b%20c")
    assert hubspot.refusal(replace(delivery, query="to=a%40b%20c")) is None


@pytest.mark.parametrize("body", [b'{"id": 2}', b"", b"&"])
def test_twilio_json_is_bound_by_the_hash_in_its_url(body):
    twilio = Endpoint("twilio")
    assert twilio.refusal(replace(twilio.compose({"id": 1}), body=body)) == "mismatch"


def test_every_adyen_item_must_be_signed():
    adyen = Endpoint("adyen")
    items = [{"NotificationRequestItem": {"pspReference": str(n), "eventCode": "CAPTURE"}} for n in range(2)]
    delivery = adyen.compose({"notificationItems": items})

    def changing(**fields):
        return with_json(delivery, lambda data: data["notificationItems"][1]["NotificationRequestItem"].update(fields))

    assert len(adyen.receive(delivery).events) == 2
    assert adyen.refusal(changing(pspReference="9")) == "mismatch"
    assert adyen.refusal(changing(originalReference={"an": "object"})) == "mismatch"
    assert adyen.refusal(changing(additionalData={})) == "unsigned"
    assert adyen.refusal(post('{"notificationItems": []}')) == "unsigned"


def test_paytr_signs_with_its_salt_and_refuses_a_repeated_field():
    signature = base64.b64encode(hmac.digest(b"key", b"A1" + b"salt" + b"success" + b"100", "sha256")).decode()
    body = "merchant_oid=A1&status=success&total_amount=100&hash=" + signature.replace("+", "%2B")
    paytr = Endpoint("paytr", "key", parts={"salt": "salt"})
    assert paytr.arrival(post(body)).id == "A1"
    assert paytr.refusal(post(body + "&status=failed")) == "malformed"
    assert Endpoint("paytr", "key").refusal(post(body)) == "no_key"


SUBSCRIPTION = '"subscriptionReferenceCode":"s","orderReferenceCode":"o","customerReferenceCode":"c"'


@pytest.mark.parametrize(
    ("fields", "signed"),
    [
        ('"paymentId":7,"paymentConversationId":"c","status":"SUCCESS"', "keyT7cSUCCESS"),
        ('"paymentId":7,"paymentConversationId":null,"token":"","status":"SUCCESS"', "keyT7SUCCESS"),
        ('"iyziPaymentId":7,"token":"t","paymentConversationId":"c","status":"SUCCESS"', "keyT7tcSUCCESS"),
        (SUBSCRIPTION + ',"merchantId":5', "5keyTsoc"),
        (SUBSCRIPTION, "6keyTsoc"),
    ],
)
def test_iyzico_formats(fields, signed):
    signature = hmac.digest(b"key", signed.encode(), "sha256").hex()
    delivery = post(f'{{"iyziEventType":"T",{fields}}}', {"X-IYZ-SIGNATURE-V3": signature})
    assert Endpoint("iyzico", "key", parts={"merchant_id": "6"}).arrival(delivery).type == "T"


def test_no_byte_can_move_between_a_time_and_its_neighbour():
    yapl = Endpoint("yapl")
    delivery = yapl.compose(b"{}")
    time, _, fraction = delivery.headers["x-yapl-timestamp"].partition(".")
    assert yapl.refusal(replace(with_headers(delivery, {"X-YAPL-Timestamp": time}), body=f"{fraction}.{{}}".encode()))
    mailgun = Endpoint("mailgun")
    delivery = mailgun.compose({"signature": {"token": "000abc"}})
    assert mailgun.refusal(
        with_json(delivery, lambda data: data["signature"].update(timestamp=NOW * 1000, token="abc"))
    )


def test_a_key_does_not_show_in_its_repr():
    assert "hidden" not in repr([Key("k", "hidden", {"salt": "hidden"})])


def test_an_ill_formed_key_does_not_hide_a_good_one():
    adyen = Endpoint("adyen")
    assert receive(adyen.sender, adyen.compose(), [Key("bad", "not hex"), adyen.key], NOW).key_id == adyen.key.id
    with pytest.raises(Refused, match="no_key"):
        receive(adyen.sender, adyen.compose(), [Key("bad", "not hex")], NOW)


def test_verifying_an_hmac_imports_nothing_heavy():
    script = """
import sys
from webhook_inbox.senders import Delivery, Key, Sender, receive
sender = Sender(name="x", algorithm="token", signature="header:token")
receive(sender, Delivery("POST", {"token": "t"}, b"{}"), [Key("k", "t")], 0)
heavy = ["cryptography", "jwt", "tomllib", "difflib", "webhook_inbox.senders.compose"]
heavy += ["webhook_inbox.senders.declare.catalogue"]
print([name for name in heavy if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
