"""Which period a scan reads: again for late rows, and never where an event could run twice."""

from functools import partial

import pytest

from tests.catch_up.conftest import counts, ids
from tests.catch_up.stand_ins import STAND_INS, iso
from tests.support import SHOP, stored
from webhook_inbox import Listed
from webhook_inbox.model import retention
from webhook_inbox.model.event import event_key
from webhook_inbox.units import DAY, HOUR, MINUTE

TOML = SHOP

every_sender = pytest.mark.parametrize("name", STAND_INS)


@every_sender
def test_a_row_that_the_sender_lists_late_is_recovered_once(name, connect, ran):
    shop = connect(name)
    on_time, late = shop.happen(2)
    late.listed_at = late.at + 50 * MINUTE
    shop.wait(30 * MINUTE)
    assert shop.run().until > late.at
    shop.wait(30 * MINUTE)
    assert counts(shop.run()) == (2, 1, 1)
    assert [event.id for event in ran] == [on_time.id, late.id]


def test_a_period_is_read_again_for_only_an_hour(connect):
    shop = connect("stripe")
    shop.wait(5 * HOUR)
    checked_to = shop.run().until
    assert checked_to - shop.later().since == pytest.approx(HOUR, abs=1)


def test_reading_again_brings_back_no_erased_event(connect, ran, inbox):
    shop = connect("stripe")
    [event] = shop.happen(1)
    shop.later()
    erase = partial(retention.erase, now=inbox.clock(), forget=lambda text: True)
    shop.services.store.change_record(stored(inbox, "shop", event.id), erase)
    assert counts(shop.later()) == (1, 0, 0)
    assert len(ran) == 1


def test_reading_again_runs_no_earlier_event_of_a_type_that_has_just_been_subscribed_to(connect, ran):
    shop = connect("stripe")
    shop.wait(3)
    shop.sender.happen("charge.refunded")
    shop.wait(MINUTE)
    shop.later()
    shop.sender.subscribed.append("charge.refunded")
    wanted = shop.sender.happen("charge.refunded")
    shop.later()
    shop.later()
    assert ids(ran) == [wanted.id]


@pytest.mark.parametrize("name", ["polar", "paddle"])
def test_a_later_attempt_brings_back_no_event_whose_record_has_expired(name, connect, ran, inbox):
    shop = connect(name)
    event = shop.sender.happen(ago=31 * DAY)
    event.at += 2 * DAY  # The list goes by the attempt's time, and the body keeps the event's.
    assert shop.run(inbox.clock() - 30 * DAY, request="r1").status == "finished"
    assert ran == []


def test_an_event_under_a_longer_id_is_known_after_the_first_of_that_id_has_expired(connect, ran, inbox):
    rows = [{"id": "order-1", "type": "paid"}, {"id": "order-1", "type": "refunded"}]
    shop = connect("timestamped", listing=lambda since, until: rows[:])
    shop.later()
    key = {"pk": {"S": event_key("shop", rows.pop(0)["id"])}, "sk": {"S": "-"}}
    inbox.engine.operator.table.client.delete_item(TableName=shop.services.table.name, Key=key)
    shop.later()
    assert [event.id for event in ran] == ["order-1", "order-1:refunded"]


@pytest.mark.parametrize("name", ["stripe", "workos"])
def test_an_operator_looks_back_no_further_than_the_webhooks_creation(name, connect, ran, inbox):
    shop = connect(name, started=False)
    shop.sender.created_at = int(inbox.clock() - DAY)
    shop.sender.happen(ago=2 * DAY)
    missed = shop.sender.happen(ago=HOUR)
    scan = shop.run(inbox.clock() - 3 * DAY, request="r1")
    assert ids(ran) == [missed.id]
    assert f"before {iso(shop.sender.created_at)} were left out. The webhook did not exist" in scan.left_out


def test_a_webhook_that_replaces_a_deleted_one_recovers_the_time_between_them(connect, ran, inbox):
    shop = connect("stripe")
    shop.later()
    missed = shop.happen(1)
    shop.wait(2 * HOUR)
    shop.sender.created_at = inbox.clock()
    shop.later()
    assert (ids(ran), shop.problems) == (ids(missed), {})


@pytest.mark.parametrize("name", ["stripe", "gocardless"])
def test_it_starts_at_the_first_delivery_and_is_not_behind_until_then(name, connect, ran):
    shop = connect(name, live=False)
    shop.happen(1)  # The old endpoint handles it.
    shop.wait(3 * HOUR)
    assert "No delivery has arrived yet" in shop.run().left_out
    assert (ran, shop.problems, shop.state.complete_to) == ([], {}, None)

    _, first = shop.happen(2)
    shop.deliver(first)
    missed = shop.happen(1)
    shop.later()

    assert ids(ran) == ids([first, *missed])


def test_an_event_that_an_operator_recovered_is_no_first_delivery(connect, ran, inbox):
    shop = connect("stripe", live=False)
    asked_for = shop.happen(1)
    shop.later(since=inbox.clock() - HOUR, request="r1")
    shop.happen(1)
    shop.later()
    assert ids(ran) == ids(asked_for)


# A change of ids


def redeploy(connect, shop, source):
    """The same sender, under other settings."""
    changed = connect(shop.source.sender.name, source=source, url=shop.sender.url, started=False, live=False)
    changed.sender = shop.sender
    return changed


@pytest.mark.parametrize("setting", ['id = "body:notification_id"', 'type = "v2.{body:event_type}"'])
def test_nothing_from_before_the_ids_changed_is_read_again(setting, connect, ran, inbox):
    shop = connect("paddle")
    inbox.engine.tick()
    shop.deliver(shop.happen(1)[0])
    shop.later()
    shop = redeploy(connect, shop, setting)
    inbox.engine.tick()
    shop.wait(10 * MINUTE)
    shop.happen(1)

    assert counts(shop.later()) == (1, 1, 1)
    scan = shop.later(since=inbox.clock() - DAY, request="r1")

    assert (len(ran), counts(scan)) == (2, (1, 0, 0))
    assert "were left out. Their ids had another form" in scan.left_out
    assert "when the source's ids changed, so events may be missing" in shop.problems["gap"].summary
    assert "ingest" not in shop.problems["gap"].advice


def test_a_scan_that_comes_before_the_watchdog_sees_the_change_too(connect, ran, inbox):
    shop = connect("stripe", started=False)
    inbox.engine.tick()
    shop.deliver(shop.happen(1)[0])
    shop = redeploy(connect, shop, 'id = "{body:id}:{body:created}"')
    shop.later(since=inbox.clock() - DAY, request="r1")
    assert len(ran) == 1


def test_ids_that_changed_before_catch_up_was_switched_on_count_too(connect, ran, inbox):
    inbox.send("shop", "paid", {"id": "a", "event_id": "e1"})
    inbox.engine.tick()
    row = Listed({"id": "a", "event_id": "e1", "type": "paid"}, occurred_at=inbox.clock())
    shop = connect("timestamped", source='id = "body:event_id"', listing=lambda since, until: [row], started=False)
    inbox.engine.tick()
    shop.wait(HOUR)
    shop.run()
    shop.run(inbox.clock() - DAY, request="r1")
    assert (ids(ran), shop.problems) == (["a"], {})


@pytest.mark.parametrize(("had_events", "recovered"), [(True, 0), (False, 1)])
def test_a_sender_whose_ids_an_upgrade_changed_is_read_only_from_then_on(had_events, recovered, connect, ran, inbox):
    row = Listed({"id": "sub_1", "object_type": "subscription", "event_type": "renewed"}, "n1", None, inbox.clock())
    shop = connect("recurly", listing=lambda since, until: [row], started=False, live=had_events)
    inbox.engine.tick()
    assert shop.later(since=inbox.clock() - HOUR, request="r1").recovered == recovered


def test_other_settings_may_change_freely(connect, ran, inbox):
    shop = connect("stripe")
    inbox.engine.tick()
    missed = shop.happen(1)
    shop = redeploy(connect, shop, 'retention = "7d"\nwindow = "10m"')
    inbox.engine.tick()
    shop.later()
    assert (ids(ran), shop.problems) == (ids(missed), {})
