"""One seeded run: ten minutes of traffic, operators and faults all at once, and then the ledger's verdict."""

from collections import Counter
from contextlib import contextmanager
from functools import partial

from msgspec.structs import replace

from tests.proof import counting
from tests.proof.shop import CONFIG, open_shop
from tests.proof.tenancy import ROGUE, TENANTS
from tests.proof.transactions import HOLDS, USUAL_HOLD, can_conflict
from webhook_inbox.units import MINUTE

SPAN = 10 * MINUTE
TYPES = {"plain": 30, "named": 10, "order": 15, "receipt": 15, "long": 3, "unknown": 7, "shared": 12}
CONTROLLED = {"rated": 3, "limited": 3, "delayed": 1, "postponed": 1, "update": 4, "mirrored": 3}
FLOWS = {"reminder": 3, "nag": 2, "paid": 3, "voided": 1, "parcel": 3, "kit": 2, "stock": 4}
OF_TENANTS = {"metered": 12, "paced": 4}
MISBEHAVIOURS = {
    "error": 10,
    "later": 3,
    "permanent": 1,
    "crash": 1.5,
    "hang": 1,
    "spin": 1,
    "swallow": 1,
    "thread": 1,
    "freeze": 1,
}
FAULTS = ("refuse", "throttle", "hang", "lose", "delay", "kill")
CUSTOMERS = [f"customer{number}@example.com" for number in range(8)]


class Simulation:
    """The seed also sets how harsh each kind of trouble is, and some runs have none of a kind."""

    def __init__(self, shop):
        self._shop, self._world, self._random = shop, shop.world, shop.world.random
        self._sleep, self._tasks = shop.world.clock.sleep, []
        self._fault_rate = self._random.choice((0, 0.003, 0.02, 0.06))
        self._stumble_rate = self._random.choice((0.05, 0.15, 0.4))
        self._down = Counter()
        self._types = TYPES | {name: weight * self._random.choice((0, 1, 8)) for name, weight in CONTROLLED.items()}
        flows = self._random.choice((0, 2, 12))
        self._types |= {name: weight * flows for name, weight in FLOWS.items()}
        self._sources = {"shop": 45, "private": 25, "projects": 22, "bulk": 8}
        if shop.world.config.has_tenants:
            self._sources |= {"stores": 200, "shops": 200}

    def run(self, events):
        world, random = self._world, self._random
        lag, dropped = random.choice((0, 2, 90)), random.choice((0, 0.05, 0.5))
        world.table.lag = world.tenant_table.lag = lambda: random.uniform(0, lag)
        world.stream.delays = partial(self._delays, dropped)
        world.queue.delays = partial(self._delays, random.choice((0, 0.05, 0.5)))
        world.network.faults = self._faults
        world.network.transactions.hold = USUAL_HOLD * random.choice((1, 1, 10))
        bursts = [random.uniform(0, SPAN) for _ in range(12)]
        for _ in range(events):
            self._at(random.choice(bursts) + random.expovariate(0.5), self._send)
        acts = (self._replay, self._replay_all, self._discard, self._erase, self._pause, self._import, self._outage)
        for act in (
            *random.choices(acts, k=12),
            self._rotate,
            self._flood,
            self._shop.retime,
            self._add_handler,
            self._forge,
            self._forge,
            world.tick,
            world.tick,
            *self._acts_of_tenants(),
        ):
            self._at(random.choice(bursts) + random.expovariate(0.1), act)
        for minute in range(10):
            if random.random() < 0.2:  # The schedule fires twice.
                self._at(minute * 60 + random.uniform(0, 0.5), world.tick)
        world.minutes(60, until=lambda: all(task.dead for task in self._tasks))
        for task in self._tasks:
            task.result()

    def _at(self, after, act):
        self._tasks.append(self._world.clock.spawn(act, after=after))

    def _pick(self, weights):
        return self._random.choices(list(weights), list(weights.values()))[0]

    # Trouble

    def _delays(self, lost):
        """A record or a message may be lost, late or repeated."""
        chance, late = self._random.random(), self._random.expovariate(1 / 60)
        return () if chance < lost else (0, late) if chance > 0.9 else (late,) if chance > 0.85 else (0,)

    def _faults(self, call):
        random = self._random
        if self._down[call.service]:
            return [random.choice(("refuse", "throttle", "hang"))] * call.timeouts.attempts
        if random.random() >= self._fault_rate:
            return ()
        if call.process.role == "processor" and call.process.dies_at == call.process.deadline and random.random() < 0.1:
            return ["freeze"]
        if can_conflict(call) and random.random() < 0.3:
            return [random.choice(list(HOLDS))]
        return random.choices(FAULTS, k=1) + random.choices(FAULTS[:-1], k=random.choice((0, 0, 1, 3)))

    def _outage(self):
        service = self._random.choice(("dynamodb", "dynamodb", "sqs", "s3", "secretsmanager", "sns"))
        self._down[service] += 1
        self._sleep(self._random.uniform(1, 90))
        self._down[service] -= 1

    # Senders

    def _fact(self, source, type=None, tenant=None):
        random, plan, types, own = self._random, [], self._types, {}
        if self._world.config.sources[source].tenants:
            tenant, types = tenant or random.choice(TENANTS), types | OF_TENANTS
            own = self._anothers_id(source, tenant)
        while random.random() < max(self._stumble_rate, 0.5 * (tenant == ROGUE)):
            plan.append(self._pick(MISBEHAVIOURS))
        return self._shop.fact(
            source,
            type or self._pick(types),
            tenant=tenant,
            plan=plan,
            large=random.random() < 0.05,
            customer=random.choice(CUSTOMERS),
            order=random.randrange(6),
            created=int(self._world.clock.now - random.uniform(0, 300)),
            seconds=random.expovariate(random.choice((20, 20, 20, 0.5))),
            **own,
        )

    def _anothers_id(self, source, tenant):
        """The rogue always takes an id that another tenant has used, and the others do so by chance."""
        ids = {fact.id: fact.tenant for fact in self._shop.ledger.facts.values() if fact.source == source}
        used = {fact.id for fact in self._shop.ledger.facts.values() if (fact.source, fact.tenant) == (source, tenant)}
        free = [each for each in ids if each not in used]
        return {"id": free[-1]} if free and (tenant == ROGUE or self._random.random() < 0.5) else {}

    def _send(self):
        random = self._random
        source = self._pick(self._sources)
        facts = [self._fact(source) for _ in range(random.randint(2, 5) if source == "bulk" else 1)]
        while random.random() < 0.2:  # A duplicate: at the same instant, or later and regrouped.
            again = random.sample(facts, random.randint(1, len(facts)))
            self._at(random.choice((0, random.uniform(0, 200))), partial(self._deliver, again))
        self._deliver(facts)

    def _flood(self):
        """One delivery with enough events of a type for the run queue's messages to be packed."""
        type = self._random.choice(("long", "named-long", "named", "shared"))
        self._deliver([self._fact("bulk", type) for _ in range(11)])

    def _deliver(self, facts):
        for _ in range(self._random.choice((1, 4))):  # Some senders never retry.
            delivery = self._shop.sign(*facts)
            if self._shop.post(delivery, facts) == 200:
                break
            self._sleep(self._random.uniform(1, 60))
        if facts[0].source == "projects" and self._random.random() < 0.2 and self._is_marked(facts[0]):
            self._world.post(replace(delivery, headers=delivery.headers | {"x-yapl-delivery-id": "another"}))

    def _is_marked(self, fact):
        """Whether the inbox has tied every signed copy of the event to its id."""
        markers = [item for item in self._world.table.items.values() if item["kind"]["S"] == "marker"]
        return sum(item["id"]["S"] == fact.id for item in markers) == fact.copies

    def _forge(self):
        self._shop.forge(self._source())

    # Operators

    def _source(self):
        return self._random.choice(list(CONFIG.sources))

    def _recent(self):
        return self._random.choice(list(self._shop.ledger.facts.values())[-12:] or [self._fact("shop")])

    def _handler(self, fact):
        """One of its handlers, or None for all."""
        return self._random.choice([None, *self._world.app.routes_for(fact.source, fact.type)])

    def _replay(self):
        fact = self._recent()
        options = self._random.choice(
            ({}, {}, {}, {"fresh": True}, {"fresh": True}, {"step": "note"}, {"step": "receipt"})
        )
        self._shop.replay(fact, handler=self._handler(fact), **options)

    def _add_handler(self):
        """A deploy, and then a run of the new handler over stored events."""
        self._sleep(self._random.uniform(0, SPAN / 2))
        self._shop.deploy(self._world.app.threads, added=True)
        for fact in [fact for fact in self._shop.ledger.facts.values() if fact.type == "plain"][-5:]:
            self._shop.replay(fact, handler="added")

    def _replay_all(self):
        self._shop.replay_all(source=self._source(), status=self._random.choice(("failed", "retrying", "done")))

    def _discard(self):
        self._shop.discard(fact := self._recent(), self._handler(fact))

    def _import(self):
        if not (fact := self._recent()).tenant:
            self._shop.import_ids(fact)

    def _erase(self):
        self._shop.erase(self._random.choice(CUSTOMERS))

    def _pause(self):
        fact = self._recent()
        self._shop.pause(fact.source, handler := self._handler(fact))
        self._sleep(self._random.uniform(0, 150))
        self._shop.resume(fact.source, handler)

    def _rotate(self):
        self._shop.add_key(source := self._source())
        self._sleep(30)
        self._shop.retire_old_keys(source)

    # Tenants

    def _acts_of_tenants(self):
        if not self._world.config.has_tenants:
            return []
        acts = (self._pause_tenant, self._erase_tenant, self._remove_tenant, self._forge_for_tenant)
        return [self._flood_as_rogue, self._change_secret, self._forge_for_tenant, *self._random.choices(acts, k=4)]

    def _tenant(self):
        return self._random.choice(("stores", "shops")), self._random.choice(TENANTS)

    def _flood_as_rogue(self):
        source, type = self._tenant()[0], self._random.choice(("metered", "plain", "named-long"))
        for _ in range(12):
            self._at(0, partial(self._deliver, [self._fact(source, type, ROGUE)]))

    def _forge_for_tenant(self):
        for _ in range(4):
            self._shop.tenants.forge(self._tenant()[1])

    def _change_secret(self):
        """The tenant's deliveries are refused until the customer has entered the new secret."""
        self._shop.tenants.change_secret(tenant := self._tenant()[1])
        self._sleep(self._random.uniform(0, 150))
        self._shop.tenants.enter_secret(tenant)

    def _pause_tenant(self):
        self._shop.tenants.pause(*(tenant := self._tenant()))
        self._sleep(self._random.uniform(0, 150))
        self._shop.tenants.resume(*tenant)

    def _erase_tenant(self):
        self._shop.tenants.erase(*self._tenant())

    def _remove_tenant(self):
        self._shop.tenants.remove(ROGUE)
        self._sleep(self._random.uniform(0, 150))
        self._shop.tenants.enter_secret(ROGUE)


class Failure(AssertionError):
    def __init__(self, seed, shop, error):
        super().__init__(f"Seed {seed} failed.\n{error}")
        self.shop = shop


@contextmanager
def as_failure(seed, shop):
    try:
        yield
    except Exception as error:
        raise Failure(seed, shop, error) from error


def capacity(seed):
    return {"stream_shards": 1 + seed % 4, "workers": (2, 5, 5, 20, 20)[seed % 5]}


def deploy(shop, seed):
    """In half of the simulations, two sources have async handlers. In half, an unnamed handler has limits."""
    shop.async_sources = ("shop", "bulk") if seed // 4 % 2 else ()
    shop.unnamed_limits = {"rate": "1/s", "concurrency": 2} if seed // 2 % 2 else {}
    shop.deploy(threads=(1, 1, 4)[seed % 3])


def simulate(seed, events=80):
    """Returns the shop, settled. Raises Failure if a promise was broken. In about a third, most events are tenants'."""
    with open_shop(seed, **capacity(seed)) as shop, as_failure(seed, shop):
        if seed % 11 >= 7:
            shop.switch_on_tenants()
        deploy(shop, seed)
        Simulation(shop).run(events)
        shop.ledger.settle(a_day_later=partial(counting.check, shop.world, shop.ledger))
    return shop
