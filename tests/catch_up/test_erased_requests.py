"""Erasing a person's refused request keeps its event out, and a forgery keeps out nobody else's."""

import pytest

from tests.support import everything_stored, minutes, objects
from webhook_inbox.tools.admin import erasure, privacy


def refuse(inbox, body):
    assert inbox.post(inbox.sign("shop", body=body, spoil="signature")).status >= 400
    minutes(inbox, 1, process=False)


def erase(inbox, text):
    operator = inbox.engine.operator
    erasure.erase(operator, privacy.search(operator, text))
    assert objects(inbox, "quarantine") == []


def test_catch_up_does_not_bring_back_the_event_of_an_erased_request(connect, ran, inbox):
    shop = connect("stripe")
    theirs, other = shop.sender.happen(note="From Ann <ann@example.com>"), shop.sender.happen()
    refuse(inbox, theirs.body | {"pending_webhooks": 1})
    erase(inbox, "ann@example.com")
    shop.later()
    assert [event.id for event in ran] == [other.id]
    assert "ann@example.com" not in everything_stored(inbox)


def test_the_rest_of_an_erased_batch_is_caught_up(connect, ran, inbox):
    shop = connect("gocardless")
    theirs, other = shop.sender.happen(note="ann@example.com"), shop.sender.happen(note="joann@example.com")
    refuse(inbox, {"events": [theirs.body, other.body]})
    erase(inbox, "ann@example.com")
    shop.later()
    assert [event.id for event in ran] == [other.id]


@pytest.mark.parametrize("arrives_by", ["catch-up", "delivery"])
def test_erasing_a_forgery_that_has_a_real_events_id_does_not_stop_that_event(connect, ran, inbox, arrives_by):
    shop = connect("stripe")
    real = shop.sender.happen(note="bob@example.com")
    for _ in range(2):
        refuse(inbox, real.body | {"note": "mallory@example.com"})
        erase(inbox, "mallory@example.com")
    if arrives_by == "delivery":
        shop.deliver(real)
    shop.later()
    assert [(event.id, event.origin) for event in ran] == [(real.id, arrives_by)]
