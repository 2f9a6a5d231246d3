"""Each sender has evidence for its identity, and the events that are easy to take for each other stay apart."""

import pytest

from tests.senders.endpoint import NAMES, NOW
from webhook_inbox.senders.declare import catalogue
from webhook_inbox.tools.admin import id_import

SENDERS = (
    "cal-com",
    "cloudinary",
    "flutterwave",
    "front",
    "iyzico",
    "lemon-squeezy",
    "netlify",
    "paystack",
    "recurly",
    "zoom",
)
TOML = "".join(f'[sources.{name}]\nsender = "{name}"\n' for name in SENDERS)


def recurly(number):
    body = {"id": "sub1", "object_type": "subscription", "event_type": "renewed", "event_time": NOW + number}
    return {"body": body, "headers": {"Recurly-Notification-Id": f"n{number}"}}


def flutterwave(number):
    return {"body": {"webhook_id": "wbk_1", "type": "charge.completed", "timestamp": NOW * 1000 + number}}


def front(number):
    return {"body": {"type": "tag_added", "payload": {"id": "cnv_1", "emitted_at": NOW + number}}}


def iyzico(number):
    refund = {"iyziEventType": "CONTACTLESS_REFUND", "paymentId": 1, "status": "SUCCESS"}
    return {"body": refund | {"iyziReferenceCode": f"code{number}"}}


def netlify(number):
    name = ("deploy_created", "deploy_locked")[number]
    return {"body": {"id": "1", "state": "ready"}, "headers": {"X-Netlify-Event": name}}


def count_after(inbox, source, *requests):
    """Each request is signed anew, a minute after the one before."""
    for request in requests:
        inbox.clock.offset += 60
        assert inbox.post(inbox.sign(source, **request)).status == 200
    return len(inbox.events(source))


@pytest.mark.parametrize("event", [flutterwave, front, iyzico, netlify, recurly])
def test_two_events_about_one_object_are_stored_and_their_retries_are_not(inbox, event):
    assert count_after(inbox, event.__name__, event(0), event(1)) == 2
    assert count_after(inbox, event.__name__, event(0), event(1)) == 2


@pytest.mark.parametrize(
    ("source", "can_repeat", "cannot_repeat"),
    [
        (
            "paystack",
            {"event": "refund.pending", "data": {"transaction_reference": "t1", "amount": "100"}},
            {"event": "charge.success", "data": {"reference": "t1"}},
        ),
        (
            "lemon-squeezy",
            {"meta": {"event_name": "subscription_payment_failed"}, "data": {"id": "1"}},
            {"meta": {"event_name": "subscription_payment_success"}, "data": {"id": "1"}},
        ),
        ("cal-com", {"triggerEvent": "BOOKING_CREATED"}, {"triggerEvent": "BOOKING_CREATED", "createdAt": NOW}),
        ("cloudinary", {"notification_type": "rename"}, {"notification_type": "upload", "timestamp": NOW}),
        ("zoom", {"event": "account.settings_updated"}, {"event": "meeting.ended", "event_ts": NOW * 1000}),
    ],
)
def test_equal_bodies_are_two_events_only_for_a_type_that_can_repeat_itself(inbox, source, can_repeat, cannot_repeat):
    assert count_after(inbox, source, *[{"body": can_repeat}] * 2) == 2
    assert count_after(inbox, source, *[{"body": cannot_repeat}] * 2) == 3


@pytest.mark.parametrize(("event", "id"), [(flutterwave, "wbk_1"), (front, "tag_added:cnv_1"), (recurly, "n0")])
def test_an_id_that_is_imported_as_its_sender_spells_it_stops_the_event(inbox, event, id):
    source = event.__name__
    id_import.identity_of(inbox.engine.config.source(source)).check([id])
    id_import.record_handled(inbox.engine.operator, source, [id])
    assert count_after(inbox, source, event(0)) == 0


@pytest.mark.parametrize("name", NAMES)
def test_every_sender_has_evidence_for_its_identity_apart_from_its_signatures(name):
    entry = catalogue.entry(name)
    assert entry.id_basis.endswith(".")
    assert entry.id_basis != entry.basis
    assert entry.id_evidence != "none" or not entry.id_confirmed
