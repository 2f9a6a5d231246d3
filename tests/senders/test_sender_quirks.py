"""Real deliveries that differ from a sender's usual ones are accepted, and their look-alikes are not."""

import hmac
import json
from urllib.parse import urlencode

import pytest
from msgspec.structs import replace

from tests.senders.endpoint import NOW, URL, Endpoint, post, with_headers, with_json
from tests.senders.test_jwt import Sample
from webhook_inbox import payload
from webhook_inbox.errors import ConfigError
from webhook_inbox.receiver.handler import refusal_reply
from webhook_inbox.senders import Key, Refused, receive
from webhook_inbox.senders.compose import private_keys
from webhook_inbox.senders.compose.stand_ins import CERTIFICATE_PART, PRIVATE_PART
from webhook_inbox.senders.verify.diagnosis import explain
from webhook_inbox.senders.verify.keys import check_key

SANDBOX = [
    {"data": {"environment": "Sandbox"}},
    {"summary": {"environment": "Sandbox"}},
    {"appData": {"environment": "Sandbox"}},
    {"externalPurchaseToken": {"externalPurchaseId": "SANDBOX_b2158121"}},
]


@pytest.fixture(scope="module")
def app_store():
    return Endpoint("app-store")


@pytest.mark.parametrize("claims", SANDBOX)
def test_a_sandbox_purchase_is_refused_unless_the_key_allows_it(app_store, claims):
    delivery = app_store.compose(claims)
    sandbox = Endpoint("app-store", app_store.key.secret, parts=app_store.key.parts | {"environment": "Sandbox"})
    check_key(sandbox.sender, sandbox.key)
    assert (app_store.refusal(delivery), sandbox.refusal(delivery)) == ("mismatch", None)
    sandbox.key = replace(sandbox.key, secret="com.example.other")
    assert sandbox.refusal(delivery) == "mismatch"


def test_the_owner_can_learn_why_a_sandbox_purchase_was_refused(app_store):
    assert "part:environment" in explain(app_store.sender, app_store.compose(SANDBOX[0]), [app_store.key], NOW, {})


@pytest.mark.parametrize(
    "claims", [{"data": {"environment": "Production"}}, {"externalPurchaseToken": {"externalPurchaseId": "b2158121"}}]
)
def test_a_real_purchase_is_accepted(app_store, claims):
    assert app_store.refusal(app_store.compose(claims)) is None


def graph_batch(*states):
    endpoint, keys = Endpoint("microsoft-graph"), [Key(name, f"{name}-secret") for name in ("new", "old")]
    items = [{"changeType": "created", "clientState": f"{state}-secret"} for state in states]
    return receive(endpoint.sender, post(json.dumps({"value": items})), keys, NOW)


@pytest.mark.parametrize("states", [("new", "old"), ("old", "new", "old")])
def test_the_items_of_a_batch_may_have_different_live_keys(states):
    verified = graph_batch(*states)
    assert (len(verified.events), "-secret" in repr(verified)) == (len(states), False)


@pytest.mark.parametrize("states", [("new", "old", "guessed"), ("guessed", "new")])
def test_one_item_with_no_live_key_has_its_batch_refused(states):
    with pytest.raises(Refused, match="mismatch"):
        graph_batch(*states)


@pytest.mark.parametrize("reason", ["mismatch", "unsigned"])
def test_event_grid_is_refused_with_a_status_that_it_retries(reason):
    assert refusal_reply(Endpoint("azure-event-grid").sender, reason).status == 429


@pytest.mark.parametrize(
    "data",
    [
        '{"action": {"type": "credit", "profile_id": PROFILE}, "resource": {"id": "55555"}}',
        '{"resource": {"id": "1", "data": {"profileId": PROFILE}}}',
        '{"resource": {"type": "profile", "id": PROFILE}}',
    ],
)
def test_wise_is_accepted_wherever_it_names_our_profile(data):
    endpoint = Endpoint("wise")
    endpoint.key.parts["profile_id"] = "222"
    bodies = [{"data": json.loads(data.replace("PROFILE", profile))} for profile in ("222", "333")]
    assert [endpoint.refusal(endpoint.compose(body)) for body in bodies] == [None, "mismatch"]


def mercado_pago(signed, *, query_id=None, body_id=None, request_id=None, time=NOW):
    digest = hmac.digest(b"key", f"{signed}ts:{time};".encode(), "sha256").hex()
    body = {"action": "payment.updated", "data": {"id": body_id} if body_id else {}}
    query = urlencode({"data.id": query_id} if query_id else {})
    delivery = post(json.dumps(body), {"X-Signature": f"ts={time},v1={digest}"}, url=f"{URL}?{query}")
    return with_headers(delivery, {"X-Request-Id": request_id})


@pytest.mark.parametrize("time", [NOW, NOW * 1000])
@pytest.mark.parametrize(
    ("signed", "sent"),
    [
        ("id:A7;request-id:r;", {"query_id": "A7", "request_id": "r"}),
        ("id:a7;request-id:r;", {"query_id": "A7", "request_id": "r"}),
        ("id:A7;", {"query_id": "A7"}),
        ("id:A7;", {"query_id": "A7", "body_id": "A7"}),
        ("request-id:r;", {"body_id": "A7", "request_id": "r"}),
        ("request-id:r;", {"request_id": "r"}),
        ("", {}),
    ],
)
def test_mercado_pago_signs_the_querys_id_and_leaves_out_what_is_absent(signed, sent, time):
    assert Endpoint("mercado-pago", "key").refusal(mercado_pago(signed, **sent, time=time)) is None


def test_mercado_pagos_signature_of_one_payment_does_not_fit_the_body_of_another():
    assert Endpoint("mercado-pago", "key").refusal(mercado_pago("id:7;", query_id="7", body_id="8")) == "mismatch"


@pytest.mark.parametrize("signed", ["request-id:r;", ""])
def test_a_signature_that_covers_no_id_is_good_for_one_event(signed):
    endpoint, captured = Endpoint("mercado-pago", "key"), mercado_pago(signed, body_id="7", request_id="r")
    changed = with_json(captured, lambda body: body["data"].update(id="8"))
    assert endpoint.arrival(changed).fingerprint == endpoint.arrival(captured).fingerprint is not None


@pytest.mark.parametrize("change", [{"message": "{header:X-Request-Id}"}, {"deduplicate": False}, {"batch": "*"}])
def test_a_signature_cannot_be_for_single_use_where_a_second_use_would_go_unnoticed(change):
    with pytest.raises(ConfigError, match="single_use"):
        Endpoint("own", own={"like": "mercado-pago", "variants": []} | change)


def test_google_may_name_itself_without_a_scheme():
    sample, issuer = Sample("google-pubsub"), {"iss": "accounts.google.com"}
    others = [{"email": "stranger@example.com"}, {"aud": "https://example.com"}, {"email_verified": False}]
    verdicts = [sample.refusal(sample.signed(issuer | claims)) for claims in [{}, *others]]
    assert verdicts == [None, *["mismatch"] * 3]


@pytest.mark.parametrize(("domain", "reason"), [("amazonaws.com.cn", None), ("amazonaws.cn", "malformed")])
def test_sns_may_sign_with_a_certificate_from_china(domain, reason):
    endpoint = Endpoint("aws-sns")
    parts = endpoint.key.parts
    parts[CERTIFICATE_PART] = private_keys.chain(parts[PRIVATE_PART], "sns-cn-north-1.amazonaws.com.cn")
    delivery = endpoint.compose()
    body = delivery.body.replace(b"us-east-1.amazonaws.com", f"cn-north-1.{domain}".encode())
    assert endpoint.refusal(replace(delivery, body=body)) == reason


def test_a_handler_can_tell_netlifys_notifications_apart():
    (event,) = Endpoint("netlify").events({"state": "ready"}, headers={"X-Netlify-Event": "deploy_locked"})
    assert (event.type, event.headers) == ("ready", {"x-netlify-event": "deploy_locked"})


GITEA_JSON = '{"action": "opened", "title": "çay & 100% + more"}'


def gitea_form(body, content_type="application/x-www-form-urlencoded"):
    signature = hmac.digest(b"key", GITEA_JSON.encode(), "sha256").hex()
    return post(body, {"X-Gitea-Signature": signature, "X-Gitea-Event": "issues", "Content-Type": content_type})


@pytest.mark.parametrize("label", ["application/x-www-form-urlencoded", "text/xml; charset=utf-16"])
def test_giteas_form_is_read_as_the_json_that_it_signs(label):
    event = Endpoint("gitea", "key").arrival(gitea_form(urlencode({"payload": GITEA_JSON}), label))
    assert (event.type, payload.parse(event.body, event.content_type)) == ("issues.opened", json.loads(GITEA_JSON))


@pytest.mark.parametrize("form", ["{}&admin=1", "admin=1&{}", "{}&payload=%7B%7D", "{}\n&admin=1", "{};admin=1"])
def test_a_gitea_form_with_an_unsigned_field_is_refused(form):
    assert Endpoint("gitea", "key").refusal(gitea_form(form.format(urlencode({"payload": GITEA_JSON}))))
