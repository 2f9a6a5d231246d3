"""Events that were refused or never delivered. The senders keep a ledger of their own, which catch-up can list."""

from functools import partial
from unittest.mock import patch

from msgspec.structs import replace

from tests.proof.shop import CONFIG, Shop
from tests.proof.simulation import Simulation
from tests.proof.world import STACK, World
from webhook_inbox import Listed, RetryLater
from webhook_inbox.catch_up import schedule
from webhook_inbox.catch_up.scan import STAY_BEHIND
from webhook_inbox.catch_up.state import blank_state
from webhook_inbox.config import CatchUp
from webhook_inbox.senders import Reply
from webhook_inbox.tools.admin import keys
from webhook_inbox.units import MINUTE

EVERY = 2 * MINUTE
# A stack named "local" schedules no listing.
DEPLOYED = replace(STACK, name="deployed")


def switch_catch_up_on(shop, sources, trouble=lambda: None):
    def listing(source, since, until):
        shop.world.clock.sleep(0.3)
        trouble()
        for fact in list(shop.ledger.facts.values()):
            if fact.source == source and since.timestamp() <= fact.payload["created"] <= until.timestamp():
                yield Listed({"events": [fact.copy()]} if source == "bulk" else fact.copy(), id=fact.id)

    listed = {name: replace(CONFIG.sources[name], catch_up=CatchUp(every=EVERY)) for name in sources}
    shop.world.config = replace(CONFIG, sources=CONFIG.sources | listed)
    for source in sources:
        shop.world.app.catch_up(source)(partial(listing, source))
    shop.world.enter_context(patch("tests.proof.world.STACK", DEPLOYED))
    shop.world.restart()
    for source in sources:
        shop.insist(partial(_mark_as_working, source))


def _mark_as_working(source, operator):
    """Catch-up starts at a source's first delivery, and here even that one may be dropped."""
    now = int(operator.clock())
    operator.table.put(replace(blank_state(source), started_at=now, checked_to=now))


def change_key_at_sender(shop, source):
    """Returns what the owner does on hearing of it."""
    shop.secrets[source] = secret = f"secret-{shop.world.random.getrandbits(64):016x}"
    shop.ledger.private.add(secret)
    return partial(shop.insist, lambda operator: keys.add(operator, CONFIG.sources[source], secret, {}))


def complete_to(shop, source):
    return shop.insist(lambda operator: operator.table.load(blank_state(source))).complete_to or 0


def missing_events(shop):
    """Catch-up does not bring back an event whose request was erased in quarantine."""
    unstored = (fact for pk, fact in shop.ledger.facts.items() if pk not in shop.ledger.records)
    return [fact.id for fact in unstored if not (fact.refused and "erased" in fact.may_end)]


def has_every_event(shop):
    return not missing_events(shop)


def _each_ran_once(shop, origins):
    assert shop.world.minutes(30, until=lambda: has_every_event(shop) and shop.ledger.is_settled())
    facts = shop.ledger.facts.values()
    assert [shop.ledger.records[fact.pk].origin for fact in facts] == origins
    assert [shop.ledger.status(fact) for fact in facts] == ["done"] * len(facts)


# What the sweep strikes


def _readmit_from_quarantine(shop, struck):
    shop.world.minutes(1)
    set_key = change_key_at_sender(shop, "projects")
    assert [shop.deliver(shop.fact("projects", large=large)) for large in (False, True)] == [401, 401]
    shop.forge("projects")
    set_key()
    with struck("watchdog"):
        shop.world.tick()
    _each_ran_once(shop, ["quarantine"] * 2)


def _catch_up(shop, struck, role):
    world = shop.world
    switch_catch_up_on(shop, ["shop"])
    world.minutes(1)
    delivered, *_ = shop.fact(), shop.fact(), shop.fact(large=True)
    assert shop.deliver(delivered) == 200
    world.clock.sleep(STAY_BEHIND + 5)
    with struck(role):
        if role == "watchdog":
            world.tick()
        else:
            world.operate(lambda operator: schedule.schedule(operator, "shop", EVERY))
            world.clock.sleep(20)
    _each_ran_once(shop, ["delivery", "catch-up", "catch-up"])
    assert world.minutes(30, until=lambda: complete_to(shop, "shop") > delivered.payload["created"])


FLOWS = {
    "readmit_from_quarantine": _readmit_from_quarantine,
    "catch_up": partial(_catch_up, role="processor"),
    "schedule_catch_up": partial(_catch_up, role="watchdog"),
}


# The simulation


class ListingShop(Shop):
    """Its senders' APIs are sometimes down, and sometimes ask for a pause."""

    is_troubled = False

    def deploy(self, *arguments, **options):
        super().deploy(*arguments, **options)
        switch_catch_up_on(self, CONFIG.sources, self._trouble)

    def _trouble(self):
        chance = self.world.random.random()
        if chance < 0.1 and self.is_troubled:
            raise RetryLater(40) if chance < 0.05 else ValueError("The sender's API is down.")


class FlakyGateway(World):
    is_down = False

    def post(self, delivery):
        return Reply(503) if self.is_down else super().post(delivery)


class LossySimulation(Simulation):
    """All the usual trouble, and senders that drop deliveries, a key that nobody passed on, and a gateway outage."""

    def run(self, events):
        self._dropped = self._random.choice((0.15, 0.4))
        for act in (self._wrong_key, self._gateway_outage):
            self._at(self._random.uniform(0, 6 * MINUTE), act)
        super().run(events)

    def _deliver(self, facts):
        if self._random.random() >= self._dropped:
            super()._deliver(facts)

    def _wrong_key(self):
        set_key = change_key_at_sender(self._shop, "shop")
        self._shop.forge("shop")
        self._sleep(self._random.uniform(MINUTE, 4 * MINUTE))
        set_key()

    def _gateway_outage(self):
        self._world.is_down = True
        self._sleep(self._random.uniform(10, 3 * MINUTE))
        self._world.is_down = False
