import hmac
import re

import pytest

from tests.senders.endpoint import NOW, URL, Endpoint, post
from webhook_inbox.errors import ConfigError
from webhook_inbox.senders import Key
from webhook_inbox.senders.declare import catalogue
from webhook_inbox.senders.verify.keys import check_key


def test_a_sender_of_ones_own():
    own = {"signature": "header:X-Acme", "prefix": "v1=", "id": "body:event.id", "type": "body:event.name"}
    acme, body = Endpoint("acme", "key", own=own), '{"event": {"id": 7, "name": "made"}}'
    arrival = acme.arrival(post(body, {"X-Acme": "v1=" + hmac.digest(b"key", body.encode(), "sha256").hex()}))
    assert (arrival.id, arrival.type) == ("7", "made")
    sample = acme.arrival(acme.compose(id="8", type="sold"))
    assert (sample.id, sample.type) == ("8", "sold")


@pytest.mark.parametrize(
    "own",
    [
        {"algorithm": "token", "signature": "header:Authorization", "prefix": "Bearer "},
        {"algorithm": "token", "signature": "query:token"},
        {"algorithm": "basic"},
        {"algorithm": "rsa-sha256", "signature": "header:X-Sig", "encoding": "base64url", "key_form": "pem"},
        {"algorithm": "ed25519", "signature": "header:X-Sig", "key_form": "pem"},
        {"signature": "header:X-Sig", "message": "{header:X-Nonce}{query:n}{body}", "batch": "a.*.b.*"},
        {"like": "svix", "type": "body:kind"},
    ],
)
def test_each_kind_of_own_sender_signs_and_verifies(own):
    endpoint = Endpoint("own", own=own)
    delivery = endpoint.compose()
    assert endpoint.refusal(delivery) is None
    assert Endpoint("own", own=own).refusal(delivery) == "mismatch"
    assert endpoint.refusal(post("{}", url=URL + "?token=")) == "unsigned"


def test_both_headers_of_timestamped_can_be_renamed():
    endpoint = Endpoint("timestamped", signature="header:X-Sig", timestamp="header:X-Time")
    delivery = endpoint.compose()
    assert (delivery.headers["x-time"], endpoint.refusal(delivery)) == (str(NOW), None)


def test_a_new_identity_leaves_the_signed_message_alone():
    standard = Endpoint("standard-webhooks")
    by_body = Endpoint("standard-webhooks", standard.key.secret, id="body:n")
    assert by_body.arrival(standard.compose({"n": 7})).id == "7"


def test_an_override_reaches_every_variant():
    sender = catalogue.resolve("twilio", {"id": "body:Sid", "algorithm": "hmac-sha256"}, {})
    assert {(scheme.id, scheme.algorithm) for scheme in sender.schemes} == {("body:Sid", "hmac-sha256")}


def test_a_name_may_be_typed_as_people_say_it():
    assert catalogue.resolve("Lemon Squeezy", {}, {}) == catalogue.entry("lemon-squeezy").sender


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("strpe", {}, 'unknown sender "strpe". Did you mean "stripe"?'),
        ("stripe", {"windw": "1m"}, 'unknown setting "windw". Did you mean "window"?'),
        ("stripe", {"name": "other"}, '"name": a sender is named by its heading'),
        ("stripe", {"window": "soon"}, "\"window\": 'soon' is not a duration"),
        ("stripe", {"window": 0}, '"window": no delivery could arrive'),
        ("stripe", {"algorithm": "none"}, '"algorithm": \'none\' is not one of "hmac-sha1"'),
        ("stripe", {"algorithm": ["a"]}, '"algorithm": '),
        ("stripe", {"id": 7}, '"id": Expected str'),
        ("stripe", {"id": "data.id"}, '"id": "data.id" names no value. Write "header:data.id", "body:data.id"'),
        ("stripe", {"id": "body:a.*"}, '"id": "a.*" must name one value'),
        ("stripe", {"id": "body|sha265"}, 'Did you mean "sha256"?'),
        ("stripe", {"id": "{secret}"}, '"id": this would store a key'),
        ("stripe", {"id": "message"}, '"id": this would store what is signed'),
        ("stripe", {"separator": ""}, '"timestamp": [t] needs the text between elements'),
        ("stripe", {"status": 500}, '"status": a stored event is answered with a success'),
        ("stripe", {"batch": "$.items[]"}, '"batch": "$.items[]" is not a dotted path. Write "items.*"'),
        ("stripe", {"variants": 1}, '"variants": write each as a table'),
        ("stripe", {"when": "body:a"}, '"when": only a variant'),
        ("stripe", {"headers": ["Stripe-Signature"]}, '"headers": Stripe-Signature holds a credential'),
        ("stripe", {"headers": "Cookie"}, '"headers": Cookie holds a credential'),
        ("gitlab", {"type": "header:X-Gitlab-Token"}, '"type": this would store a key'),
        ("github", {"signature": "X-Signature"}, 'Write "header:X-Signature"'),
        ("github", {"signature": "header:X Signature"}, "is not a header's name"),
        ("github", {"message": "{part:salt}{body}"}, 'Add it: parts = ["salt"]'),
        ("github", {"message": "{timestamp}.{body}"}, '"timestamp": the message holds it'),
        ("github", {"handshakes": [{"when": "body ~ ("}]}, '"handshakes": '),
        ("github", {"handshakes": [{"reply": "x"}]}, "missing required field when"),
    ],
)
def test_a_mistake_names_the_key_and_the_fix(name, overrides, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        catalogue.resolve(name, overrides, {})


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("github", {"signature": []}),
        ("github", {"signature": ""}),
        ("github", {"signature": "body|hmac|hex"}),
        ("github", {"algorithm": "token", "signature": "secret"}),
        ("github", {"message": ""}),
        ("github", {"message": "{method}"}),
        ("github", {"message": "{body:a?}"}),
        ("github", {"message": "{message}{body}"}),
        ("github", {"timestamp": "header:X-Time"}),
        ("stripe", {"message": "{timestamp}"}),
        ("twilio", {"message": "{url}"}),
        ("twilio", {"requires": []}),
        ("paypal", {"message": "{timestamp}{body}"}),
        ("sendgrid", {"algorithm": "hmac-sha256"}),
        ("gitlab", {"separator": ","}),
        ("github", {"handshakes": [{"when": [], "signed": False}]}),
        ("github", {"handshakes": [{"when": "query:c", "reply": "{secret}"}]}),
        ("github", {"handshakes": [{"when": "query:c", "signed": False, "reply": "{query:c|json|hmac|hex}"}]}),
    ],
)
def test_no_override_turns_verification_off(name, overrides):
    with pytest.raises(ConfigError):
        catalogue.resolve(name, overrides, {})


def test_senders_that_are_like_each_other_do_not_loop():
    with pytest.raises(ConfigError, match='unknown sender "a"'):
        catalogue.resolve("a", {}, {"a": {"like": "b"}, "b": {"like": "a"}})


@pytest.mark.parametrize(
    ("name", "secret", "parts", "message"),
    [
        ("stripe", " ", {}, "is empty"),
        ("stripe", "planted\n", {}, "line break at one end"),
        ("stripe", "planted\u200b", {}, "invisible character"),
        ("adyen", "planted", {}, "hexadecimal digits"),
        ("svix", "whsec_planted!", {}, "whsec_ followed by base64"),
        ("sendgrid", "planted0", {}, "a public key"),
        ("postmark", "planted", {}, "user:password"),
        ("paytr", "planted", {}, "also needs its salt"),
        ("paytr", "planted", {"salt": " "}, "salt is blank"),
        ("paytr", "planted", {"slat": "planted"}, 'Did you mean "salt"?'),
    ],
)
def test_an_unusable_key_is_explained_without_being_quoted(name, secret, parts, message):
    with pytest.raises(ValueError, match=re.escape(message)) as raised:
        check_key(catalogue.entry(name).sender, Key("k", secret, parts))
    assert "planted" not in str(raised.value)


def test_a_given_body_is_sent_as_it_is_with_its_labels_in_headers():
    delivery = Endpoint("yapl").compose(b'{ "n": 1.50 }', type="a.b", id="d1")
    assert delivery.body == b'{ "n": 1.50 }'
    assert (delivery.headers["x-yapl-event"], delivery.headers["x-yapl-delivery-id"]) == ("a.b", "d1")


@pytest.mark.parametrize(
    ("endpoint", "body", "message"),
    [
        (lambda: Endpoint("discord", Endpoint("discord").key.secret), None, "only discord holds the private half"),
        (lambda: Endpoint("paytr", "key"), None, "also needs its salt"),
        (lambda: Endpoint("paytr"), b"status=success", "lacks a field that paytr signs"),
        (lambda: Endpoint("mailgun"), b"{", "puts its signature in the body, but the body is not JSON"),
    ],
)
def test_what_cannot_be_signed_is_explained(endpoint, body, message):
    with pytest.raises(ValueError, match=message):
        endpoint().compose(body)
