import hashlib
import json
from urllib.parse import urlencode

import pytest
from msgspec.structs import replace

from tests.senders.endpoint import NOW, Endpoint, post, with_headers, with_json
from webhook_inbox import payload
from webhook_inbox.senders.extract.batches import MAX_BATCH
from webhook_inbox.senders.extract.listed import extract_listed
from webhook_inbox.senders.types import Delivery


def test_the_body_arrives_byte_for_byte():
    body = b'{ "z":1.50, "a":"x\\/y\\u2028" }\r\n'
    (arrival,) = Endpoint("timestamped").events(body)
    assert (arrival.body, arrival.id) == (body, f"{NOW}:{hashlib.sha256(body).hexdigest()}")


@pytest.mark.parametrize("name", ["timestamped", "sendgrid", "linear", "slack"])
def test_a_signed_body_that_cannot_be_parsed_is_one_event(name):
    (arrival,) = Endpoint(name).events(b'[{"id": "caf\xe9"}]')
    assert arrival.body == b'[{"id": "caf\xe9"}]'
    assert "not UTF-8" in arrival.unreadable


@pytest.mark.parametrize("value", [None, "", "  ", {}, [1]])
def test_an_empty_id_merges_nothing(value):
    endpoint = Endpoint("timestamped")
    assert endpoint.events({"id": value, "n": 1})[0].id != endpoint.events({"id": value, "n": 2})[0].id


def test_ids_are_exact_and_bounded():
    endpoint = Endpoint("timestamped")
    assert endpoint.events({"id": 2**64 + 1})[0].id == "18446744073709551617"
    for odd in ("x" * 257, "line\nbreak"):
        assert endpoint.events({"id": odd})[0].id == hashlib.sha256(odd.encode()).hexdigest()


@pytest.mark.parametrize(
    "written",
    [NOW, NOW * 1000, str(NOW), NOW * 10**9, "2027-01-15T08:00:00", "2027-01-15T11:00:00.000000000+03:00"],
)
def test_the_time_of_occurrence_in_any_usual_form(written):
    assert Endpoint("stripe").events({"created": written})[0].occurred_at == NOW


def test_the_signed_body_outranks_an_unsigned_header():
    yapl = Endpoint("yapl")
    for body, expected in (({"type": "signed"}, "signed"), ({}, "unsigned")):
        assert yapl.arrival(with_headers(yapl.compose(body), {"X-YAPL-Event": "unsigned"})).type == expected


@pytest.mark.parametrize("new_id", ["other", None])
def test_a_signed_request_keeps_its_fingerprint_under_a_new_id(new_id):
    yapl = Endpoint("yapl")
    delivery = yapl.compose(b"{}", id="first")
    first, again = yapl.arrival(delivery), yapl.arrival(with_headers(delivery, {"X-YAPL-Delivery-ID": new_id}))
    retry = yapl.arrival(yapl.compose(b"{}", id="first", now=NOW + 60))
    assert first.fingerprint == again.fingerprint != retry.fingerprint
    assert again.id != first.id == retry.id


def test_only_an_unsigned_id_under_a_signed_time_costs_a_fingerprint():
    for name in ("stripe", "github", "standard-webhooks", "svix", "timestamped", "zoom"):
        assert Endpoint(name).events(None)[0].fingerprint is None


def test_a_mailgun_token_fits_one_event_in_either_format():
    mailgun = Endpoint("mailgun")
    delivery = mailgun.compose()
    as_form = post(urlencode(json.loads(delivery.body)["signature"]), {"Content-Type": payload.formats.FORM})
    swapped = with_json(delivery, lambda data: data["event-data"].update(id="forged"))
    (fingerprint,) = {mailgun.arrival(each).fingerprint for each in (delivery, as_form, swapped)}
    assert fingerprint


def test_credentials_in_a_body_are_blanked():
    assert Endpoint("slack").events(b'{"token": "planted", "n": 1.50}')[0].body == b'{"token": null, "n": 1.50}'
    assert Endpoint("slack").events(b"token=planted&command=%2Fgo")[0].body == b"token=&command=%2Fgo"
    assert json.loads(Endpoint("mailgun").events(None)[0].body)["signature"]["signature"] is None
    own = Endpoint("own", own={"algorithm": "token", "signature": "body:auth.token"})
    assert own.key.secret.encode() not in own.events(None)[0].body


def test_github_as_a_form():
    body = urlencode({"payload": '{"action": "opened"}'}).encode()
    (arrival,) = Endpoint("github").events(body, type="issues", id="d1")
    assert (arrival.id, arrival.type, arrival.body) == ("d1", "issues.opened", body)
    assert arrival.headers == {"x-github-event": "issues"}


@pytest.mark.parametrize(
    ("body", "expected"),
    [(b"command=%2Fgo", "/go"), (b"payload=%7B%22type%22%3A%22block_actions%22%7D", "block_actions")],
)
def test_slack_forms(body, expected):
    assert Endpoint("slack").events(body)[0].type == expected


def status(name):
    value = {"statuses": [{"id": "wamid.15555550100", "status": name}]}
    return {"entry": [{"changes": [{"field": "messages", "value": value}]}]}


def notice(success):
    item = {"pspReference": "1", "eventCode": "CAPTURE", "success": success}
    return {"notificationItems": [{"NotificationRequestItem": item}]}


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("twilio", b"MessageSid=SM1&MessageStatus=sent", b"MessageSid=SM1&MessageStatus=delivered"),
        ("twilio", b"CallSid=CA1&CallStatus=in-progress&Digits=1", b"CallSid=CA1&CallStatus=in-progress&Digits=2"),
        ("hubspot", [{"eventId": 1, "objectId": 1}], [{"eventId": 1, "objectId": 2}]),
        ("woocommerce", {"id": 1}, {"id": 2}),
        ("lemon-squeezy", {"data": {"id": 1, "n": 1}}, {"data": {"id": 1, "n": 2}}),
        ("mailgun", *({"signature": {"token": "t"}, "event-data": {"id": 1, "timestamp": day}} for day in (1, 2))),
        ("meta", status("sent"), status("read")),
        ("adyen", notice("true"), notice("false")),
    ],
)
def test_events_that_share_the_obvious_id_stay_apart(name, first, second):
    endpoint = Endpoint(name)
    ids = [endpoint.events(body, id="shared")[0].id for body in (first, first, second)]
    assert ids[0] == ids[1] != ids[2]
    assert "15555550100" not in ids[0]


def test_a_hubspot_retry_is_the_same_event():
    first, retry = (Endpoint("hubspot").events([{"eventId": 1, "attemptNumber": n}])[0] for n in (0, 1))
    assert first.id == retry.id
    assert json.loads(retry.body)["attemptNumber"] == 1


def test_a_sentry_issue_can_be_resolved_twice():
    sentry = Endpoint("sentry")
    for action, events in (("resolved", 2), ("created", 1)):
        delivery = sentry.compose(type=f"issue.{action}")
        assert len({sentry.arrival(with_headers(delivery, {"Request-ID": n})).id for n in "12"}) == events


def test_dropbox_is_never_a_duplicate():
    assert Endpoint("dropbox").events(None)[0].id is None


def test_a_twitch_revocation_does_not_pass_for_an_event():
    twitch = Endpoint("twitch")
    delivery = twitch.compose({"subscription": {"type": "stream.online", "status": "user_removed"}})
    revoked = with_headers(delivery, {"Twitch-Eventsub-Message-Type": "revocation"})
    assert twitch.arrival(revoked).type == "revocation.user_removed"


def test_batch_items_keep_their_bytes_and_their_ids_when_regrouped():
    a, b, c, d = (f'{{ "sg_event_id": "{name}", "n": 1.50, "s": "],{{" }}' for name in "ABCD")
    sendgrid = Endpoint("sendgrid")
    first = sendgrid.events(f"[{a},\r\n{b},\r\n{c}]\r\n".encode())
    assert [arrival.body.decode() for arrival in first] == [a, b, c]
    assert [arrival.id for arrival in first + sendgrid.events(f"[{c},{d}]".encode())] == list("ABCCD")


def test_xero_items_go_by_their_own_content():
    xero, event = Endpoint("xero"), {"resourceId": "1", "eventCategory": "CONTACT", "eventType": "UPDATE"}
    alone = xero.events({"events": [event], "entropy": "A"})
    with_another = xero.events({"events": [event | {"resourceId": "2"}, event], "entropy": "B"})
    assert with_another[0].id != with_another[1].id == alone[0].id


@pytest.mark.parametrize("body", [{"other": 1}, {"events": None}, {"events": {"a": 1}}, [1], {}])
def test_a_batch_of_an_unexpected_shape_is_not_dropped(body):
    assert len(Endpoint("xero").events(body)) == 1


def test_meta_events_each_keep_their_envelope():
    value = {"metadata": {"phone_number_id": "7"}, "messages": [{"id": "m1"}, {"id": "m2"}], "statuses": [{"id": "s"}]}
    changes = [{"field": "messages", "value": value}, {"field": "account_update", "value": {"messages": []}}]
    body = {
        "object": "page",
        "entry": [{"id": "1", "changes": changes}, {"id": "2", "messaging": [{"n": 1}, {"n": 2}]}],
    }
    arrivals = Endpoint("meta").events(body)
    assert [arrival.type for arrival in arrivals] == [*["messages"] * 3, "account_update", "page", "page"]
    assert len({arrival.id for arrival in arrivals}) == 6
    narrowed = {"field": "messages", "value": {"metadata": {"phone_number_id": "7"}, "messages": [{"id": "m2"}]}}
    assert json.loads(arrivals[1].body) == {"object": "page", "entry": [{"id": "1", "changes": [narrowed]}]}


def test_a_batch_past_the_limit_is_refused():
    hubspot = Endpoint("hubspot")
    assert len(hubspot.events([{}] * MAX_BATCH)) == MAX_BATCH
    assert hubspot.refusal(hubspot.compose([{}] * (MAX_BATCH + 1))) == "too_many"


def test_an_envelope_cannot_multiply_a_body_past_the_limit():
    meta = Endpoint("meta")
    body = {"large": "x" * 1_000_000, "entry": [{"messaging": [{}] * 100}]}
    assert meta.refusal(meta.compose(body)) == "too_many"


def test_a_form_is_read_as_one_whatever_its_unsigned_label_says():
    twilio = Endpoint("twilio")
    delivery = twilio.compose()
    assert twilio.arrival(with_headers(delivery, {"Content-Type": "text/plain"})) == twilio.arrival(delivery)
    reordered = replace(delivery, body=b"&".join(delivery.body.split(b"&")[::-1]))
    assert twilio.arrival(reordered).id == twilio.arrival(delivery).id


@pytest.mark.parametrize("body", [b"<a>" * 65 + b"</a>" * 65, b"a=1&" * 10_001], ids=["deep XML", "long form"])
def test_a_signed_body_that_is_past_a_parsers_limit_arrives_as_bytes(body):
    kind = "text/xml" if body.startswith(b"<") else "application/x-www-form-urlencoded"
    (arrival,) = Endpoint("timestamped").events(body, headers={"content-type": kind})
    assert (arrival.body, bool(arrival.unreadable)) == (body, True)


def test_a_listed_event_has_the_id_that_its_delivery_would_have():
    sender = replace(Endpoint("timestamped").sender, id="body:order.id")
    delivery = Delivery("POST", {"content-type": "text/xml"}, b'<order><id kind="x">7</id></order>', "", "")
    assert [event.id for event in extract_listed(sender, delivery)] == ["7"]
