"""What 10,000 tenants cost, and how long one waits behind another. Times are on the model's clock. `-s` prints them."""

from collections import Counter
from contextlib import contextmanager
from functools import partial

import pytest
from msgspec.structs import replace

from tests.proof.shop import open_shop
from tests.proof.tenancy import ROGUE
from webhook_inbox.aws.dynamodb import attributes
from webhook_inbox.senders import Key
from webhook_inbox.tenants.keys import TenantKeys
from webhook_inbox.tools.admin import events, status, tenants
from webhook_inbox.tools.local.table import key_of
from webhook_inbox.units import HOUR, MINUTE

MANY = 10_000


@contextmanager
def shop_with(count):
    """The stack has its default settings. The tenants' keys are put straight into the table, to save time."""
    with open_shop() as shop:
        shop.switch_on_tenants()
        shop.world.table.lag = lambda: 1
        for number in range(count):
            secret = shop.secrets["stores", f"t{number}"] = f"secret-{number}"
            item = replace(TenantKeys.of("stores", f"t{number}"), keys=(Key("k", secret),), rev="r")
            shop.world.tenant_table.write({key_of(stored := attributes.encode(item)): stored})
        yield shop
        assert not shop.ledger.broken


def calls_of(shop, act):
    before = Counter(shop.world.network.calls)
    act()
    return shop.world.network.calls - before


def send_all(shop, facts, over):
    for number, fact in enumerate(facts):
        shop.world.clock.spawn(partial(shop.deliver, fact), after=over * number / len(facts))


@pytest.mark.soak
@pytest.mark.parametrize("source", ["stores", "shops"])
@pytest.mark.parametrize("type", ["plain", "metered"], ids=["default settings", "tenant_rate and rate"])
def test_a_tenants_event_starts_within_five_seconds_behind_anothers_flood(source, type):
    with shop_with(MANY) as shop:
        flood = [shop.fact(source, type, tenant=ROGUE, seconds=1) for _ in range(5000)]
        send_all(shop, flood, over=20)
        shop.world.minutes(1)
        assert sum(bool(fact.started_at) for fact in flood) < 200

        others = [shop.fact(source, type, tenant=f"t{number}", seconds=1) for number in range(40)]
        send_all(shop, others, over=5 * MINUTE)
        shop.world.minutes(6)

        waits = [fact.started_at[0] - shop.ledger.records[fact.pk].received_at for fact in others]
        started = sum(bool(fact.started_at) for fact in flood)
        print(f"The longest wait was {max(waits):.1f} s, while {started} jobs of the flood ran.")
        assert max(waits) < 5
        assert 400 < started < 1000


def test_a_warm_delivery_takes_one_call_and_one_more_if_its_key_is_not_cached():
    def receivers_calls(source, tenant):
        calls = calls_of(shop, lambda: shop.deliver(shop.fact(source, tenant=tenant)))
        return {operation: count for (role, operation), count in calls.items() if role == "receiver"}

    with shop_with(3) as shop:
        shop.deliver(shop.fact("shop"))

        assert receivers_calls("stores", "t1") == {"get_item": 1, "put_item": 1}
        assert receivers_calls("stores", "t1") == {"put_item": 1}
        assert receivers_calls("shops", "t2") == {"put_item": 1}


def test_a_source_without_tenants_makes_the_same_calls_beside_one_that_has_them():
    def calls_of_an_event(shop):
        shop.deliver(shop.fact())
        shop.world.clock.sleep(5)
        return calls_of(shop, lambda: (shop.deliver(shop.fact()), shop.world.clock.sleep(5)))

    with open_shop() as shop:
        alone = calls_of_an_event(shop)
    with shop_with(3) as shop:
        assert calls_of_an_event(shop) == alone


def upkeep(count):
    """Each tenant has an event. One in ten is paused with a job waiting, and one in ten has a wrong key."""
    with shop_with(count) as shop:
        world, names = shop.world, [f"t{number}" for number in range(count)]
        for name in names[1::10]:
            shop.tenants.pause("stores", name)
        for name in names[2::10]:
            shop.tenants.change_secret(name)
        wanted = [*names, *names[2::10] * 2, *["t0"] * 20]
        send_all(shop, [shop.fact("stores", tenant=name, seconds=0) for name in wanted], over=10 * MINUTE)
        world.minutes(12)
        world.clock.sleep(HOUR)
        world.minutes(2)

        def by(role, act):
            return sum(number for (who, _), number in calls_of(shop, act).items() if who == role)

        def erase():
            shop.tenants.erase("stores", "t0")
            assert world.operate(lambda operator: tenants.first_pass(operator, "erasure", "stores", "t0")).changed == 21

        one_tenant = events.Selection(source="stores", tenant="t0")
        return {
            "watchdog": by("watchdog", world.tick),
            "status": by("operator", lambda: world.operate(status.status)),
            "list": by("operator", lambda: world.operate(lambda operator: list(events.select(operator, one_tenant)))),
            "erase": by("operator", erase),
            "messages": len([subject for subject, _ in world.topic.messages if "refused" in subject]),
        }


@pytest.mark.soak
def test_upkeep_takes_no_more_than_twice_the_calls_with_ten_thousand_tenants_as_with_ten():
    few, many = upkeep(10), upkeep(MANY)
    print(few, many)
    assert {name: many[name] for name in few if not 0 < many[name] <= 2 * few[name]} == {}
