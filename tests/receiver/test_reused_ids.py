"""A built-in sender's known id, with another signed type or time, is another event on every way in."""

import json

import pytest
from msgspec.structs import replace

from tests.model import samples
from tests.senders.endpoint import Endpoint, with_headers
from tests.support import failing, minutes, stored
from webhook_inbox import App
from webhook_inbox.errors import ConfigError
from webhook_inbox.model import retention
from webhook_inbox.runtime import ingestion
from webhook_inbox.senders import Key
from webhook_inbox.tools.admin import id_import, ingest

TOML = """
[sources.shop]
sender = "stripe"
[sources.timed]
sender = "stripe"
reused_id = "add-time"
[sources.own-id]
sender = "stripe"
id = "body:id"
[sources.trusted]
sender = "stripe"
unique_id = true
[sources.apps]
sender = "stripe"
tenants = "shared-key"
[sources.code]
sender = "github"
[sources.mail]
sender = "mailgun"
[sources.paytr]
sender = "paytr"
[sources.craftgate]
sender = "craftgate"
"""
TIME = 1_800_000_000


def post(inbox, *types, source="shop", **options):
    return [inbox.post(inbox.sign(source, type, id="1", **options)).status for type in types]


def ids(inbox, source="shop"):
    return sorted(event.id for event in inbox.events(source))


def erase(inbox, event_id):
    operator = inbox.engine.operator
    operator.store.change_record(stored(inbox, "shop", event_id), lambda record: retention.erase(record, inbox.clock()))


def test_each_type_runs_once_however_often_it_is_retried(inbox, ran):
    sent = [inbox.send("shop", type, id="1") for type in ("created", "paid", "created", "paid")]
    assert [event.id for event in sent] == ["1", "1:paid"] * 2
    assert [(event.id, event.type) for event in ran] == [("1", "created"), ("1:paid", "paid")]


def test_a_failed_payment_does_not_hide_the_success_of_its_order(inbox):
    assert post(inbox, "failed", "success", "success", source="paytr") == [200] * 3
    assert ids(inbox, "paytr") == ["1", "1:success"]


def test_two_events_of_one_type_are_told_apart_by_their_times_where_that_is_declared(inbox):
    for after in (0, 60.5, 100, 0, 60.5, 100):
        assert post(inbox, "renewed", source="timed", occurred_at=TIME + after) == [200]
    assert ids(inbox, "timed") == ["1", "1:renewed:1800000060.5", "1:renewed:1800000100"]


@pytest.mark.parametrize(("source", "status"), [("own-id", 409), ("trusted", 200)])
def test_a_source_that_declares_its_id_or_vouches_for_it_has_one_event_for_each(inbox, source, status):
    assert (post(inbox, "created", "paid", source=source), ids(inbox, source)) == ([200, status], ["1"])


def test_it_is_another_event_after_waiting_in_the_spool(inbox):
    with failing(inbox, "receiver", "dynamodb"):
        assert post(inbox, "created") == [200]
    minutes(inbox, 1, process=False)
    with failing(inbox, "receiver", "dynamodb"):
        assert post(inbox, "paid", "paid", "created") == [200] * 3
    minutes(inbox, 2, process=False)
    assert ids(inbox) == ["1", "1:paid"]


def test_it_is_another_event_after_waiting_in_quarantine(inbox, ran):
    keys, deliveries = inbox.engine.keys("shop"), [inbox.sign("shop", type, id="1") for type in ("created", "paid")]
    inbox.engine.set_keys({"shop": [Key("wrong", "whsec_wrong")]})
    assert [inbox.post(delivery).status for delivery in deliveries * 2] == [401] * 4
    inbox.engine.set_keys({"shop": keys})
    inbox.advance("5m")
    assert sorted(event.type for event in ran) == ["created", "paid"]


def test_it_is_another_event_in_an_export(inbox):
    inbox.post(inbox.sign("shop", "created", id="evt_1"))
    operator, source = inbox.engine.operator, inbox.engine.config.source("shop")
    lines = [
        json.dumps({"id": "evt_1", "type": type, "created": inbox.clock()}) for type in ("created", "paid", "paid")
    ]
    events = ingest.read(operator, source, "\n".join(lines).encode(), envelope=False)
    assert (ingest.store(operator, source, events, lambda: None), ids(inbox)) == (1, ["evt_1", "evt_1:paid"])


@pytest.mark.parametrize("erased", [["1"], ["1:paid"], ["1", "1:paid"]])
def test_a_retry_does_not_bring_back_an_erased_event(inbox, ran, erased):
    post(inbox, "created", "paid")
    inbox.process()
    for event_id in erased:
        erase(inbox, event_id)
    assert post(inbox, "paid", "created") == [200, 200]
    inbox.process()
    assert [event.type for event in ran] == ["created", "paid"]


@pytest.mark.parametrize("source", ["shop", "timed"])
def test_an_imported_id_stops_every_type_and_time(inbox, source):
    id_import.record_handled(inbox.engine.operator, source, ["1"])
    assert post(inbox, "created", "paid", source=source) == [200, 200]
    assert ids(inbox, source) == []


def test_a_captured_request_does_not_run_again_with_another_unsigned_header(inbox):
    captured = inbox.sign("code", "push", id="1")
    for delivery in (captured, with_headers(captured, {"X-GitHub-Event": "delete"})):
        assert inbox.post(delivery).status == 200
    assert ids(inbox, "code") == ["1"]


@pytest.mark.parametrize(
    ("source", "type", "changes", "status"),
    [
        ("mail", "delivered", {b"delivered": b"complained"}, 200),
        # These senders run their signed fields together, so text can move between two of them.
        ("paytr", "success", {b"status=success": b"status=success4", b"amount=4200": b"amount=200"}, 401),
        ("craftgate", "API_AUTH", {b"API_AUTH": b"API_AUTH1", b'Timestamp":1': b'Timestamp":'}, 200),
    ],
)
def test_a_captured_request_does_not_run_again_with_another_type_in_its_body(inbox, source, type, changes, status):
    captured = inbox.sign(source, type, occurred_at=1_234_567_890 if source == "craftgate" else None)
    body = captured.body
    for old, new in changes.items():
        assert old in body
        body = body.replace(old, new)
    assert [inbox.post(delivery).status for delivery in (captured, replace(captured, body=body))] == [200, status]
    assert len(ids(inbox, source)) == 1


@pytest.mark.parametrize(("name", "reused_id"), [("github", "add-type"), ("sentry", "add-time")])
def test_a_source_cannot_ask_to_compare_what_is_not_signed(name, reused_id):
    with pytest.raises(ConfigError, match="not signed"):
        Endpoint(name, reused_id=reused_id)


@pytest.mark.parametrize("times", [(None, TIME), (TIME, None)])
def test_times_tell_two_events_apart_only_if_both_have_one(inbox, times):
    first, second = (samples.event(type="paid", occurred_at=time) for time in times)
    assert not ingestion.is_another_event(inbox.engine.config.source("timed").sender, second, first)


def test_an_event_without_a_time_gets_only_its_type_added_to_its_id(inbox):
    assert ingestion.longer_id(inbox.engine.config.source("timed").sender, samples.event(type="paid")) == "e1:paid"


@pytest.mark.parametrize("handlers", [["default"], ["default", "crm"]])
def test_a_later_event_stops_its_repeats_for_30_days_of_its_own(inbox, handlers):
    app, ran = App(), []
    for name in handlers:
        app.on("shop", name=name)(lambda event: ran.append(event.type))
    inbox.use(app)
    inbox.send("shop", "created", id="1")
    inbox.advance("29d")
    inbox.send("shop", "paid", id="1")

    inbox.advance("29d")
    inbox.send("shop", "paid", id="1")

    assert ran.count("paid") == len(handlers)
    assert stored(inbox, "shop", "1").record.body is None
    inbox.advance("2d")
    assert ids(inbox) == []


def test_a_tenants_event_stops_its_repeats_for_30_days_though_another_tenant_had_its_id(inbox):
    app, ran = App(), []
    app.on("apps")(lambda event: ran.append((event.tenant, event.id)))
    inbox.use(app)
    for tenant, type in [("a", "created"), ("b", "created"), ("b", "paid"), ("b", "paid")]:
        inbox.send("apps", type, id="1", tenant=tenant)
        inbox.advance("29d")

    assert ran == [("a", "1"), ("b", "1"), ("b", "1:sandbox.paid")]
