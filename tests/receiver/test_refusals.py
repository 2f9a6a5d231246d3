import pytest
from msgspec.structs import replace

from tests.support import SHOP, failing, minutes, rows, signed, stored
from webhook_inbox.quarantine.reasons import REASONS, refusal_advice
from webhook_inbox.senders.types import Reason
from webhook_inbox.tools.admin import id_import

TOML = f"""{SHOP}
[sources.orders]
sender = "timestamped"
batch = "*"
[sources.kept]
sender = "timestamped"
keep = ["id"]
[sources.mail]
sender = "sendgrid"
keep = ["email"]
[sources.books]
sender = "xero"
[sources.billing]
sender = "chargebee"
outage_status = 429
[sources.help]
sender = "zendesk"
"""
CREATED, PAID = ({"id": 1001, "type": f"order.{step}"} for step in ("created", "paid"))


def statuses(inbox, *bodies, source="shop"):
    return [inbox.post(signed(inbox, body, source)).status for body in bodies]


def reasons(inbox):
    return [line["reason"] for line in inbox.log if line.get("Refused")]


def test_the_table_has_a_row_for_each_reason_that_can_be_raised_and_no_other():
    assert set(Reason.__args__) == set(REASONS)


def test_a_known_id_with_another_type_is_refused_and_the_owner_is_told_the_id_to_declare(inbox):
    assert statuses(inbox, CREATED, PAID, CREATED) == [200, 409, 200]
    assert reasons(inbox) == ["id_reused"]
    source = inbox.engine.operator.config.source("shop")
    assert 'id = "{body:id}:{body:type}"' in refusal_advice(source, "id_reused", "")


def test_an_imported_id_matches_every_type(inbox):
    id_import.record_handled(inbox.engine.operator, "shop", ["1001"])
    assert statuses(inbox, CREATED, PAID) == [200, 200]
    assert len(rows(inbox)) == 1


def test_in_a_batch_a_known_id_with_another_type_is_its_own_event(inbox):
    assert statuses(inbox, [CREATED, PAID], [PAID, CREATED], source="orders") == [200, 200]
    assert sorted(event.id for event in inbox.events("orders")) == ["1001", "1001:order.paid"]


def test_a_batch_of_one_is_treated_as_any_other_batch(inbox):
    assert statuses(inbox, [CREATED], [PAID], [PAID], source="orders") == [200] * 3
    assert sorted(event.id for event in inbox.events("orders")) == ["1001", "1001:order.paid"]


def test_a_spooled_event_is_not_taken_for_another_with_its_id(inbox):
    assert statuses(inbox, CREATED) == [200]
    with failing(inbox, "receiver", "dynamodb"):
        assert statuses(inbox, PAID, PAID) == [200, 200]
    minutes(inbox, 2, process=False)
    assert (len(rows(inbox)), stored(inbox, "shop", "1001:order.paid").type) == (2, "order.paid")


@pytest.mark.parametrize(
    ("body", "status", "reason"), [(b"id: 1", 415, "unreadable"), ({"order": {"id": 1}}, 422, "nothing_kept")]
)
def test_a_body_of_which_keep_would_store_nothing_is_refused(inbox, body, status, reason):
    assert (statuses(inbox, body, source="kept"), reasons(inbox), rows(inbox)) == ([status], [reason], [])


def test_keep_loses_nothing_of_an_empty_payload(inbox):
    assert statuses(inbox, b"", {}, source="kept") == [200, 200]


def test_the_rest_of_a_batch_is_stored_when_keep_leaves_nothing_of_one_item(inbox):
    reply = inbox.post(inbox.sign("mail", body=[{"sg_event_id": "a"}, {"sg_event_id": "b", "email": "x"}]))
    assert (reply.status, [event.id for event in inbox.events("mail")]) == (422, ["b"])


def test_xero_gets_a_401_with_no_body(inbox):
    reply = inbox.post(replace(inbox.sign("books"), body=b'{"events":[]}'))
    assert (reply.status, reply.body, "WWW-Authenticate" in reply.headers) == (401, "", False)


def test_a_sender_that_has_a_password_is_asked_for_it(inbox):
    reply = inbox.post(replace(inbox.sign("billing"), headers={}))
    assert (reply.status, reply.headers["WWW-Authenticate"]) == (401, 'Basic realm="webhooks"')


@pytest.mark.parametrize(("source", "status"), [("help", 503), ("billing", 429)])
def test_an_outage_asks_for_a_retry_within_a_minute(inbox, source, status):
    with failing(inbox, "receiver", "dynamodb"), failing(inbox, "receiver", "s3"):
        reply = inbox.post(inbox.sign(source))
    assert (reply.status, reply.headers["Retry-After"]) == (status, "30")
