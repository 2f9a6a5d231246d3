import pytest
import requests

from tests.senders.endpoint import NAMES, NOW, URL, Endpoint
from webhook_inbox.payload import files, parse
from webhook_inbox.senders.declare import catalogue

EARLIER = NOW - 86_400
DATED_APART = [name for name in NAMES if catalogue.entry(name).sender.occurred_at and name not in ("aws-sns", "twitch")]


@pytest.mark.parametrize("name", DATED_APART)
def test_the_time_of_an_event_goes_where_its_sender_puts_it(name):
    (event,) = Endpoint(name).events(None, occurred_at=EARLIER)
    assert event.occurred_at == EARLIER


def test_the_time_is_written_into_a_given_body_in_the_senders_unit():
    (event,) = Endpoint("stripe").events({"id": "evt_1"}, occurred_at=EARLIER)
    assert event.body == b'{"id":"evt_1","created":%d}' % EARLIER
    events = Endpoint("hubspot").events([{"eventId": 1}, {"eventId": 2}], occurred_at=EARLIER + 0.5)
    assert [event.occurred_at for event in events] == [EARLIER + 0.5] * 2


@pytest.mark.parametrize(
    ("name", "body", "reason"),
    [("github", None, "does not say when"), ("twitch", None, "by its signature"), ("stripe", b"hello", "not JSON")],
)
def test_a_time_that_has_no_place_is_refused(name, body, reason):
    with pytest.raises(ValueError, match=reason):
        Endpoint(name).compose(body, occurred_at=EARLIER)


def test_given_headers_outrank_the_made_ones_and_are_signed():
    svix = Endpoint("svix")
    delivery = svix.compose(b"a=1", headers={"Svix-Id": "msg_1", "X-Shop": "north", "Content-Type": "text/plain"})
    event = svix.arrival(delivery)
    assert (event.id, event.content_type, delivery.headers["x-shop"]) == ("msg_1", "text/plain", "north")


def test_a_given_content_type_decides_the_format_of_a_sample():
    (event,) = Endpoint("github").events(None, headers={"Content-Type": "application/x-www-form-urlencoded"})
    assert b"=" in event.body
    assert not event.body.startswith(b"{")


@pytest.mark.parametrize("attached", [None, {"attachment-1": ("a.txt", b"\xff")}])
@pytest.mark.parametrize("signed", [{}, {"timestamp": "1", "token": "t" * 50, "signature": "old"}])
def test_a_mail_of_a_mailgun_route_is_signed_in_its_own_fields(attached, signed):
    request = requests.Request("POST", URL, data={"body-plain": "Hi"} | signed, files=attached).prepare()
    (event,) = Endpoint("mailgun").events(request.body if attached else request.body.encode())
    assert parse(event.body, event.content_type)["body-plain"] == "Hi"
    assert [file.body for file in files(event.body, event.content_type)] == [b"\xff"] * bool(attached)
