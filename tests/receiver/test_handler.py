import base64
import hashlib
import hmac
import json
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from tests.support import SHOP, counting, deliver, failing, noise, objects, rows, send, signed, stored
from webhook_inbox.aws.secrets_manager import Secret
from webhook_inbox.runtime import cache
from webhook_inbox.senders import Delivery, Key
from webhook_inbox.tools.local.invocation import event_for

TOML = f"""{SHOP}aliases = ["old-shop"]
[sources.other]
sender = "timestamped"
path = "elsewhere"
max_body = "1KB"
[sources.projects]
sender = "yapl"
[sources.payments]
sender = "stripe"
"""
GATEWAYS = pytest.mark.parametrize("gateway", ["rest", "http"])


@pytest.fixture
def _still_clock(monkeypatch):
    now = round(time.time())
    monkeypatch.setattr("webhook_inbox.tools.local.fixture.time", SimpleNamespace(time=lambda: now))


def status_of(inbox, event):
    return inbox.engine.receiver(event)["statusCode"]


def with_headers(delivery, **headers):
    return replace(delivery, headers=delivery.headers | {k.replace("_", "-"): v for k, v in headers.items()})


@GATEWAYS
def test_a_body_as_text_and_as_base64_is_one_event(inbox, ran, gateway):
    event = event_for(signed(inbox, b'{"id":"e1"}'), gateway)
    assert status_of(inbox, event | {"body": '{"id":"e1"}', "isBase64Encoded": False}) == 200
    assert status_of(inbox, event) == 200
    inbox.process()
    assert [each.id for each in ran] == ["e1"]


def test_the_body_is_verified_and_stored_byte_for_byte(inbox, ran):
    body = b'{ "z":1.50, "a":"x\\/y\\u2028", "b":"\xf0\x9f\x8e\x89" }\r\n'
    delivery = signed(inbox, body)
    assert inbox.post(replace(delivery, body=json.dumps(json.loads(body)).encode())).status == 401
    assert inbox.post(delivery).status == 200
    inbox.process()
    event_id = f"{delivery.headers['x-timestamp']}:{hashlib.sha256(body).hexdigest()}"
    assert [(each.body, each.id) for each in ran] == [(body, event_id)]


def test_a_signed_body_that_cannot_be_parsed_is_stored_as_any_other(inbox):
    body = b'{"id":"caf\xe9"}'
    assert inbox.post(signed(inbox, body)).status == 200
    record = stored(inbox, "shop", *(each.id for each in inbox.events("shop")))
    assert (record.status, inbox.engine.operator.store.body(record)) == ("received", body)


@GATEWAYS
def test_header_names_have_any_letter_case_and_may_be_absent(inbox, gateway):
    event = event_for(signed(inbox, {"id": "e1"}), gateway)
    assert status_of(inbox, event | {"headers": {k.upper(): v for k, v in event["headers"].items()}}) == 200
    assert status_of(inbox, event | {"headers": None}) == 401


@pytest.mark.parametrize(
    "text",
    ["{}", " ", "not json", '{"sources": {"shop": []}}']
    + [json.dumps({"sources": {"shop": [{"id": "k", "secret": secret}]}}) for secret in ("", "  ")],
)
def test_without_a_usable_secret_nothing_is_stored(inbox, text):
    Secret(inbox.engine.clients["operator"], inbox.engine.stack.keys).change(lambda _: text)
    assert {inbox.post(signed(inbox, {"id": "e1"}, secret=secret)).status for secret in ("", "  ")} == {503}
    assert rows(inbox) == []


def test_a_secret_that_cannot_be_read_gets_503_until_it_can(inbox):
    delivery = signed(inbox, {"id": "e1"})
    with failing(inbox, "receiver", "secretsmanager"):
        assert inbox.post(delivery).status == 503
    assert rows(inbox) == []
    assert inbox.post(delivery).status == 200


def test_a_new_key_works_at_once_and_a_retired_one_stops_within_five_minutes(inbox):
    [old] = inbox.engine.keys("shop")
    deliver(inbox, "warm")
    inbox.engine.set_keys({"shop": [Key(id="new", secret="a new secret"), old]})
    assert inbox.post(signed(inbox, {"id": "e1"}, secret="a new secret")).status == 200
    assert inbox.post(signed(inbox, {"id": "e2"}, secret=old.secret)).status == 200
    assert [stored(inbox, "shop", each).key_id for each in ("e1", "e2")] == ["new", old.id]

    inbox.engine.set_keys({"shop": [Key(id="new", secret="a new secret")]})
    inbox.clock.offset += cache.FRESH_FOR
    assert inbox.post(signed(inbox, {"id": "e3"}, secret=old.secret)).status == 401


def test_a_warm_receiver_outlasts_secrets_manager_for_a_bounded_time(inbox):
    deliver(inbox, "warm")
    with failing(inbox, "receiver", "secretsmanager"), counting(inbox, "receiver") as calls:
        inbox.clock.offset += 3600
        deliver(inbox, "e1")
        deliver(inbox, "e2")
        assert calls["GetSecretValue"] == 1
        inbox.clock.offset += cache.USABLE_FOR
        assert inbox.post(signed(inbox, {"id": "e3"})).status == 503


@pytest.mark.parametrize("order", [1, -1])
def test_one_good_signature_among_stripes_is_enough(inbox, order):
    delivery = inbox.sign("payments")
    time, good = delivery.headers["stripe-signature"].split(",")
    header = ",".join([time, *[good, "v1=" + "0" * 64][::order]])
    assert inbox.post(with_headers(delivery, stripe_signature=header)).status == 200


@pytest.mark.parametrize(("age", "status"), [(299, 200), (-299, 200), (301, 401), (-301, 401)])
@pytest.mark.usefixtures("_still_clock")
def test_the_window_is_five_minutes_each_way(inbox, age, status):
    delivery = signed(inbox, {"id": "e1"}, age=age)
    assert inbox.post(delivery).status == status
    assert len(rows(inbox)) == (status == 200)


def test_copies_make_one_run_for_each_source(inbox, app):
    runs = []
    app.on("shop")(runs.append)
    app.on("other")(runs.append)
    delivery = signed(inbox, {"id": "e1"})
    with ThreadPoolExecutor(20) as pool:
        assert {reply.status for reply in pool.map(inbox.post, [delivery] * 20)} == {200}
    inbox.advance("3d")
    finished = stored(inbox, "shop", "e1")
    assert send(inbox, "e1") == finished
    assert inbox.post(replace(signed(inbox, {"id": "e1"}, "other"), url="http://127.0.0.1/elsewhere")).status == 200
    inbox.process()
    assert [event.source for event in runs] == ["shop", "other"]


def test_a_duplicate_is_recognised_for_thirty_days(inbox, ran):
    send(inbox, "e1")
    inbox.advance("29d23h")
    send(inbox, "e1")
    assert len(ran) == 1


def test_an_alias_leads_to_the_same_events(inbox, ran):
    deliver(inbox, "e1")
    assert inbox.post(replace(signed(inbox, {"id": "e1"}), url="http://127.0.0.1/old-shop")).status == 200
    inbox.process()
    assert [(event.source, event.id) for event in ran] == [("shop", "e1")]


@pytest.mark.parametrize("applied", [False, True])
def test_a_put_that_fails_or_loses_its_reply_is_spooled_and_handled_once(inbox, ran, applied):
    with failing(inbox, "receiver", "dynamodb", applied=applied):
        deliver(inbox, "e1", blob=noise(100_000))
    assert len(objects(inbox, "spool")) == 1
    inbox.advance("1m")
    deliver(inbox, "e1", blob=noise(100_000))
    inbox.advance("10m")
    assert [event.id for event in ran] == ["e1"]
    assert (objects(inbox, "spool"), objects(inbox, "bodies")) == ([], [stored(inbox, "shop", "e1").s3_key])


def test_what_nothing_can_store_gets_503(inbox):
    with failing(inbox, "receiver", "dynamodb"), failing(inbox, "receiver", "s3"):
        assert inbox.post(signed(inbox, {"id": "e1"})).status == 503


@pytest.mark.parametrize("size", [399_000, 460_000, 3_000_000])
def test_a_large_body_reaches_the_handler_whole_and_a_duplicate_cannot_replace_it(inbox, ran, size):
    first = signed(inbox, {"id": "e1", "blob": noise(size)})
    assert inbox.post(first).status == 200
    deliver(inbox, "e1", blob=noise(50_000))
    inbox.process()
    assert [event.body for event in ran] == [first.body]


def yapl(inbox, delivery_id, time="2027-03-25T10:30:00.000Z"):
    body = b'{"type":"project.created.v1","data":{}}'
    digest = hmac.new(inbox.engine.keys("projects")[0].secret.encode(), f"{time}.".encode() + body, "sha256")
    headers = {
        "x-yapl-signature-256": f"sha256={digest.hexdigest()}",
        "x-yapl-timestamp": time,
        "x-yapl-delivery-id": delivery_id,
    }
    return Delivery("POST", headers, body, "http://127.0.0.1/projects", "")


@pytest.mark.parametrize("spooled", [False, True])
def test_a_signed_request_under_a_new_id_does_not_run_again(inbox, app, spooled):
    runs = []
    app.on("projects", "project.created.v1")(runs.append)
    inbox.clock.offset += 1805970600 - inbox.clock()
    retry = "2027-03-25T10:31:00.000Z"
    with failing(inbox, "receiver", "dynamodb", when=lambda _: spooled):
        for request in (yapl(inbox, "d1"), yapl(inbox, "x1"), yapl(inbox, "d1", retry), yapl(inbox, "x2", retry)):
            assert inbox.post(request).status == 200
            inbox.clock.offset += 1
    inbox.advance("1m")
    assert [event.id for event in runs] == ["d1"]


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({"pathParameters": {"source": "nobody"}}, 404),
        ({"pathParameters": {"source": "other"}}, 404),
        ({"pathParameters": None, "path": None}, 404),
        ({"httpMethod": "PUT"}, 405),
        ({"httpMethod": "GET"}, 405),
        ({"body": "not base64!"}, 401),
        ({"body": None}, 401),
        ({"body": "\ud800", "isBase64Encoded": False}, 401),
        ({"pathParameters": {"source": "elsewhere"}, "body": base64.b64encode(b"x" * 1001).decode()}, 413),
    ],
)
def test_bad_input_gets_its_reply_and_leaves_no_row(inbox, change, status):
    assert status_of(inbox, event_for(signed(inbox, {"id": "e1"})) | change) == status
    assert rows(inbox) == []


def test_a_time_too_small_for_the_table_is_stored_as_zero(inbox, app):
    inbox.send("payments", body={"id": "e1", "created": "0." + "0" * 150 + "1"})
    assert stored(inbox, "payments", "e1").occurred_at == 0


def test_refusals_all_look_the_same(inbox):
    good = signed(inbox, {"id": "e1"})
    refused = [replace(good, headers={}), with_headers(good, x_signature="?"), signed(inbox, {}, age=999)]
    assert all(inbox.post(each) == inbox.post(signed(inbox, {}, secret="wrong")) for each in refused)


@pytest.mark.usefixtures("_still_clock")
def test_a_warm_delivery_makes_one_call_even_after_refusals(inbox):
    inbox.post(signed(inbox, {}, secret="wrong"))
    for delivery, expected in (
        (signed(inbox, {}, secret="wrong"), {"UpdateItem": 2, "PutObject": 1}),
        (signed(inbox, {"id": "e1"}), {"PutItem": 1}),
        (inbox.sign("projects"), {"UpdateItem": 1, "PutItem": 1}),
    ):
        with counting(inbox, "receiver") as calls:
            inbox.post(delivery)
        assert calls == expected


def test_a_repeated_header_reads_the_same_from_both_gateways(inbox):
    delivery = inbox.sign("payments")
    good, bad = delivery.headers["stripe-signature"], "v1=" + "0" * 64
    event = event_for(with_headers(delivery, stripe_signature=bad))
    assert status_of(inbox, event | {"multiValueHeaders": {"stripe-signature": [good, bad]}}) == 200
