"""A shop to test on: its senders, its handlers and its operator. Each tells the ledger what it did."""

import asyncio
import hashlib
import hmac
import inspect
import json
import random
import tomllib
from base64 import b64encode
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

from tests.proof import tenancy
from tests.proof.ledger import CARD, Fact, Ledger
from tests.proof.scheduler import HandlersPool
from tests.proof.world import MISHAPS, STACK, World
from webhook_inbox import App, Event, Match, PermanentError, Retry, RetryLater, units
from webhook_inbox.aws.secrets_manager import Secret
from webhook_inbox.config import inbox_toml
from webhook_inbox.errors import InboxError
from webhook_inbox.model.job import DEFAULT_HANDLER
from webhook_inbox.processor.invoke.timeouts import HandlerTimeout
from webhook_inbox.runtime.store import INLINE_LIMIT
from webhook_inbox.senders import Delivery
from webhook_inbox.tools.admin import bulk, changes, erasure, events, id_import, keys, privacy, scheduled

_TOML = """
    shards = 2
    sources.shop = {sender = "timestamped", occurred_at = "body:created"}
    sources.projects = {sender = "yapl"}
    sources.bulk = {sender = "timestamped", batch = "events.*"}

    [sources.private]
    sender = "timestamped"
    keep = ["id", "type", "card", "order", "customer", "created", "seconds", "copy", "padding"]
    mask = ["card"]
    retention = "10m"
    """
CONFIG = inbox_toml.read(tomllib.loads(_TOML))["default"]
WITH_TENANTS = inbox_toml.read(tomllib.loads(tenancy.SOURCES + _TOML))["default"]
# Too long to stay in the table, even compressed.
PADDING = b64encode(random.Random(0).randbytes(INLINE_LIMIT)).decode()
ATTEMPTS = 4
# What `around` sets for its handler.
_wrapped = ContextVar("wrapped", default=None)


def _steps(event):
    """The name and the options of each step that its handlers take."""
    if event.type not in ("receipt", "shared"):
        return []
    return [("note", {}), ("receipt", {"key": event.data["order"], "across_handlers": True})]


class Shop:
    def __init__(self, world):
        self.world, self.ledger = world, Ledger(world)
        self.secrets = {}
        """The secret that each sender signs with now."""
        self.async_sources = ()
        """Those whose handlers are async, from the next deploy on."""
        self.unnamed_limits = {}
        """The rate and concurrency of the unnamed handler of "projects", from the next deploy on."""
        self._handlers = cache(self._handler)
        self.deploy()
        self.insist(lambda operator: Secret(operator.clients, STACK.canary_key).change(lambda _: "canary-key"))
        for source in CONFIG.sources:
            self.add_key(source)

    def switch_on_tenants(self, names=tenancy.TENANTS):
        """Deploy two more sources, and return what acts for their tenants."""
        self.world.config = WITH_TENANTS
        self.deploy(self.world.app.threads)
        self.add_key("shops")
        self.tenants = tenancy.Tenancy(self)
        for name in names:
            self.tenants.add(name)
        return self.tenants

    def deploy(self, threads=1, attempts=ATTEMPTS, added=False):
        """An event's type chooses its handlers and their controls. `added` gives plain events a second handler."""
        self._app, self._retry = App(threads=threads), Retry(attempts, first=20)
        self._app.around(self._around)
        for source, settings in self.world.config.sources.items():
            voided = Match("stores" if settings.tenants else "shop", "voided")
            stock = Match("shops" if settings.tenants else "private", "stock")
            self.on(source, "plain", "receipt", "shared", **(self.unnamed_limits if source == "projects" else {}))
            self.on(source, "order", entity="order")
            self.on(source, "long", timeout=280)
            self.on(source, "named", name="mail")
            self.on(source, "named-long", name="mail", timeout=280)
            self.on(source, "shared", name="mail")
            self.on(source, "shared", name="crm", entity="order")
            self.on(source, "rated", name="api", rate="2/s")
            self.on(source, "limited", name="export", concurrency=2)
            self.on(source, "delayed", delay="90s")
            self.on(source, "postponed", name="follow-up", delay="20m")
            self.on(source, "update", name="sync", entity="order", debounce="30s")
            self.on(source, "mirrored", name="mirror", entity="order", debounce=5, delay=3, rate="20/m", concurrency=1)
            self.on(source, "reminder", name="follow-up", entity="order", delay="40s", cancel_on=["paid", voided])
            self.on(source, "nag", name="api", entity="order", cancel_on="paid")
            self.on(source, "parcel", "kit", entity="order", wait_for=stock, wait_max="4m", cancel_on=voided)
            self.on(source, "kit", name="mail")
            if settings.tenants:
                self.on(source, "metered", name="meter", tenant_rate="2/s", rate="5/s")
                self.on(source, "paced", name="pace", tenant_rate="20/m", entity="order")
            if added:
                self.on(source, "plain", name="added")
        self.world.app = self._app
        self.world.restart()

    def on(self, source, *types, name=DEFAULT_HANDLER, **options):
        self._app.on(source, *types, name=name, retry=self._retry, **options)(
            self._handlers(name, source in self.async_sources)
        )

    def _handler(self, name, is_async):
        """Each processor reads its handlers' signatures as it starts, and a stated one is quick to read."""
        handler = partial(self._handle_async if is_async else self._handle, name)
        # One handler's payloads pass through pydantic.
        annotation = Event[dict[str, Any]] if name == "mirror" else Event
        event = inspect.Parameter("event", inspect.Parameter.POSITIONAL_ONLY, annotation=annotation)
        handler.__signature__ = inspect.Signature([event])
        return handler

    # The senders

    def fact(self, source="shop", type="plain", *, plan=(), large=False, tenant=None, **fields):
        """Something that happened at a sender. `plan` is what its handler does on each run, before it succeeds."""
        number = len(self.ledger.facts)
        usual = {"customer": "someone@example.com", "created": int(self.world.clock.now), "seconds": 0.05}
        payload = {"id": f"e{number}", "type": type, "card": CARD, "order": 1, **usual, **fields}
        if source == "shops":
            payload["shop"] = tenant
        fact = Fact(
            source,
            payload | ({"padding": PADDING} if large else {}),
            list(plan),
            set(self._app.routes_for(source, type)),
            tenant,
        )
        self.ledger.add(fact)
        return fact

    def sign(self, *facts, secret=None):
        """Each copy of an event differs a little, as a sender's retries do."""
        source, now = facts[0].source, self.world.clock.now
        payloads = [fact.copy() for fact in facts]
        body = json.dumps({"events": payloads} if source == "bulk" else payloads[0]).encode()
        time = units.iso(now) if source == "projects" else str(int(now))
        tenant = facts[0].tenant if source == "stores" else ""
        key = (secret or self.secrets[(source, tenant) if tenant else source]).encode()
        signature = hmac.new(key, f"{time}.".encode() + body, hashlib.sha256).hexdigest()
        headers = {"x-signature": signature, "x-timestamp": time}
        if source == "projects":
            headers = {
                "x-yapl-signature-256": f"sha256={signature}",
                "x-yapl-timestamp": time,
                "x-yapl-delivery-id": facts[0].id,
            }
        self.ledger.private.add(signature)
        url = f"http://127.0.0.1/{source}/{tenant}".rstrip("/")
        return Delivery("POST", headers | {"content-type": "application/json"}, body, url, tenant=tenant)

    def post(self, delivery, facts):
        status = self.world.post(delivery).status
        self.ledger.answered(facts, status)
        return status

    def deliver(self, *facts):
        """One delivery, with no retry."""
        return self.post(self.sign(*facts), facts)

    def forge(self, source):
        self.ledger.forged(self.world.post(self.sign(Fact(source, {"id": "forged"}), secret="a guess")).status)

    # The handlers

    def _around(self, event):
        """It swallows whatever it can, which must never turn a failure into a success."""
        self.ledger.require(_wrapped.get() is None, "an earlier attempt's context was kept", event.id)
        _wrapped.set(event)
        with suppress(Exception, HandlerTimeout):
            yield

    @contextmanager
    def _running(self, event, handler):
        self.ledger.require(_wrapped.get() is event, "ran outside `around`", event.id)
        event.note(event.data["customer"])
        with self.ledger.running(event, handler) as fact:
            yield fact

    def _handle(self, handler, event):
        with self._running(event, handler) as fact:
            for name, options in _steps(event):
                event.once(name, partial(self._effect, fact, handler, name), **options)
            self.world.clock.sleep(event.data["seconds"])
            self._misbehave(fact.plan.pop(0) if fact.plan else None, event, handler)

    async def _handle_async(self, handler, event):
        """For an order with an odd number it leaves all its work to a task, for which the attempt must wait."""
        self.ledger.counts["runs of async handlers"] += 1
        if event.data["order"] % 2:
            asyncio.create_task(self._work_async(handler, event))  # noqa: RUF006
        else:
            await self._work_async(handler, event)

    async def _work_async(self, handler, event):
        with self._running(event, handler) as fact:
            for name, options in _steps(event):
                await event.once(name, partial(self._effect_async, fact, handler, name), **options)
            await asyncio.sleep(event.data["seconds"])
            match plan := fact.plan.pop(0) if fact.plan else None:
                case "spin":
                    await asyncio.sleep(1000)
                case "swallow":
                    with suppress(asyncio.CancelledError):
                        await asyncio.sleep(1000)
                    raise ValueError("It must not be taken for this error, or for success.")
                case _:
                    self._misbehave(plan, event, handler)

    def _misbehave(self, plan, event, handler):
        clock = self.world.clock
        match plan:
            case "error":
                raise ValueError(event.data["customer"])
            case "permanent":
                raise PermanentError(event.data["customer"])
            case "later":
                raise RetryLater(30)
            case "crash":
                clock.process.kill()
            case "hang":
                clock.sleep(1000)
            case "spin":
                self._spin()
            case "swallow":
                with suppress(HandlerTimeout):
                    self._spin()
                raise ValueError("It must not be taken for this error, or for success.")
            case "thread":
                HandlersPool(clock).submit(event.once, "work", lambda: self._work_on(event, handler))
                clock.sleep(1000)
            case "freeze":
                clock.process.freeze(600)

    def _spin(self):
        """It overruns in many short calls. Unlike one that hangs, it can be stopped on any thread."""
        for _ in range(10_000):
            self.world.clock.sleep(0.1)

    def _work_on(self, event, handler):
        """Work that outlives its handler's timeout, and ends before the process does."""
        with self.ledger.working(event, handler):
            self.world.clock.sleep(60)

    def _effect(self, fact, handler, name, idempotency_key):
        self.ledger.effect(fact, handler, name, idempotency_key)
        self.world.clock.sleep(0.2)
        return fact.payload["customer"] if name == "note" else "sent"

    async def _effect_async(self, fact, handler, name, idempotency_key):
        await asyncio.sleep(0.1)
        return self._effect(fact, handler, name, idempotency_key)

    # The operator

    def insist(self, command):
        """Repeat a command that AWS or a crash cut short, as its operator would. A refusal is an answer."""
        while True:
            with suppress(*MISHAPS):
                try:
                    return self.world.operate(command)
                except InboxError as refusal:
                    return refusal
            self.world.clock.sleep(10)

    def add_key(self, source):
        secret = f"secret-{self.world.random.getrandbits(64):016x}"
        self.ledger.private.add(secret)
        added = self.insist(lambda operator: keys.add(operator, self.world.config.sources[source], secret, {}))
        if not isinstance(added, InboxError):
            self.secrets[source] = secret
        return added

    def retire_old_keys(self, source):
        def retire(operator):
            for key in operator.signing_keys()[source]:
                if key.secret != self.secrets[source]:
                    keys.retire(operator, source, key.id)

        self.insist(retire)

    def replay(self, fact, fresh=False, handler=None, step=None):
        fact.steps_forgotten |= fresh or step == "note"

        def replay(operator):
            self.ledger.reopened[fact.object] += step == "receipt"  # A command that is repeated asks again.
            changes.replay(
                operator,
                events.find(operator, fact.source, fact.id, fact.tenant),
                fresh=fresh,
                handler=handler,
                step=step,
            )

        self.insist(replay)

    def replay_all(self, **selection):
        def replay(operator):
            plan = bulk.ReplayPlan(operator, events.Selection(**selection))
            with plan.underway():
                for event in plan.events:
                    with suppress(InboxError):
                        changes.replay(operator, event, handler=selection.get("handler"), status=selection["status"])

        self.insist(replay)

    def retime(self):
        self.insist(lambda operator: list(scheduled.retime(operator, scheduled.find(operator))))

    def discard(self, fact, handler=None):
        fact.may_end.add("discarded")
        discard = partial(changes.discard, handler=handler)
        self.insist(lambda operator: discard(operator, events.find(operator, fact.source, fact.id, fact.tenant)))

    def pause(self, source, handler=None):
        self.insist(lambda operator: changes.pause(operator, source, handler))

    def resume(self, source, handler=None):
        self.insist(lambda operator: changes.resume(operator, source, handler))

    def erase(self, customer):
        with self.ledger.erasing(customer):
            self.insist(lambda operator: erasure.erase(operator, privacy.search(operator, customer)))

    def import_ids(self, *facts):
        for fact in facts:
            fact.may_end.add("imported")
        self.insist(lambda operator: id_import.record_handled(operator, facts[0].source, [fact.id for fact in facts]))


@contextmanager
def open_shop(seed=0, **options):
    with World(CONFIG, seed, **options) as world:
        yield Shop(world)
