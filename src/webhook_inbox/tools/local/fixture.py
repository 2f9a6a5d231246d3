"""What the `inbox` fixture gives a test: the local engine, the handlers in this process, and a clock to move."""

import json
import math
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property, partial
from types import ModuleType
from typing import Any, Literal, Self, get_args

from msgspec import structs

from webhook_inbox import senders
from webhook_inbox.alerts.topic import Message, unpack
from webhook_inbox.api import handler_secrets
from webhook_inbox.api.app import App
from webhook_inbox.catch_up import schedule
from webhook_inbox.client import Client
from webhook_inbox.config import DEFAULT_ENVIRONMENT
from webhook_inbox.model.control import Pauses
from webhook_inbox.model.event import Origin
from webhook_inbox.model.event_jobs import EventJobs
from webhook_inbox.model.job import Job, Outcome
from webhook_inbox.model.statuses import Status
from webhook_inbox.processor.handler import Processor
from webhook_inbox.runtime import scheduler
from webhook_inbox.runtime.telemetry import Line
from webhook_inbox.senders import Delivery, Key, Refused, Reply, Sender
from webhook_inbox.senders.compose import samples
from webhook_inbox.senders.compose.stand_ins import PRIVATE_PART, local_certificates
from webhook_inbox.senders.verify.keys import generate_key
from webhook_inbox.tools.admin import changes, describe, events, handlers, stored_signals, tenants
from webhook_inbox.tools.local import emulator, local_keys
from webhook_inbox.tools.local.engine import Engine
from webhook_inbox.tools.local.resources import TemplateVariables, create_stand_ins
from webhook_inbox.tools.project import Project
from webhook_inbox.units import DAY, MINUTE, Duration, seconds
from webhook_inbox.watchdog import waking
from webhook_inbox.watchdog.run import WatchdogRun
from webhook_inbox.watchdog.tenants import carry_out_requests

SpoiledPart = Literal["body", "signature", "age"]

# A request this old is outside every sender's time window, even one that must span days of retries.
_AGE = 365 * DAY


class MovableClock:
    """A clock that runs like the real one, and jumps forward instead of sleeping."""

    def __init__(self) -> None:
        self.offset = 0.0

    def __call__(self) -> float:
        return time.time() + self.offset

    def sleep(self, seconds: float) -> None:
        self.offset += seconds

    def move_to(self, moment: float) -> None:
        self.offset += max(0, moment - self())


@dataclass(frozen=True)
class PastAttempt:
    outcome: Outcome
    error: str
    note: str = ""


@dataclass(frozen=True)
class StoredJob:
    status: Status
    reason: str
    attempts: int
    history: tuple[PastAttempt, ...]

    @classmethod
    def of(cls, job: Job) -> Self:
        history = tuple(PastAttempt(each.outcome, each.error, each.note) for each in job.history)
        return cls(job.status, job.reason, job.attempts, history)


@dataclass(frozen=True)
class StoredEvent:
    """An event as a test sees it. The stored format can change without changing this.

    Its `reason`, `attempts` and `history` are those of the job that gives it its `status`.
    """

    source: str
    id: str
    type: str
    status: Status
    reason: str
    attempts: int
    history: tuple[PastAttempt, ...]
    origin: Origin
    tenant: str | None
    jobs: dict[str, StoredJob] = field(hash=False)
    has_generic_sample: bool = field(default=False, compare=False)
    """Whether `send` made up a body that lacks the fields of this type."""

    @classmethod
    def of(cls, event: EventJobs) -> Self:
        record, jobs = event.record, {name: StoredJob.of(job) for name, job in event.jobs.items()}
        leading = vars(jobs[describe.leading_job(event).handler])
        return cls(
            record.source,
            record.id,
            record.type,
            **leading,
            origin=record.origin,
            tenant=record.tenant or None,
            jobs=jobs,
        )


def _unix_time(moment: datetime | float | str | None) -> float | None:
    """Convert to Unix seconds. A time with no offset is taken as UTC, as the commands take it."""
    if isinstance(moment, str):
        try:
            moment = datetime.fromisoformat(moment)
        except ValueError:
            raise ValueError("occurred_at is a datetime, ISO 8601, or Unix time, as in inbox.clock() - 60.") from None
    if isinstance(moment, datetime):
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return moment


class Inbox:
    def __init__(self, project: Project, app: App | None = None) -> None:
        variables = TemplateVariables(project, DEFAULT_ENVIRONMENT, emulator.shared().endpoint)
        self._project, self._app = project, app
        self.clock = MovableClock()
        """Call it for the inbox's time, in Unix seconds."""
        self.log: list[Line] = []
        """Every line that the functions have logged."""
        self.secrets: dict[str, str] = {}
        """What `secret(name)` gives the handlers."""
        self.on_generic_sample: Callable[[str], None] = lambda note: None
        """This is called with a note for the test's report. A warning instead would fail the test under `-W error`."""
        self.engine = Engine(
            project.config(), variables.template, write=self.log.append, clock=self.clock, sleep=self.clock.sleep
        )
        create_stand_ins(self.engine.clients["operator"], variables.template, variables.stand_ins)
        self.variables = variables.values
        """What template.yaml puts in the handlers' environment."""
        handler_secrets.provide(self.secrets.get)

    @property
    def handlers(self) -> ModuleType:
        """The project's handlers.py, for a test to patch."""
        self._project.load_app()
        return sys.modules["handlers"]

    @property
    def client(self) -> Client:
        """A client of this inbox, as your application would have."""
        return Client.of(self.engine.operator)

    def use(self, app: App) -> None:
        """Run these handlers in place of the project's, as after a deploy."""
        self._app = app
        vars(self).pop("processor", None)

    @cached_property
    def processor(self) -> Processor:
        return Processor(self.engine.services("processor"), self._app or self._project.load_app())

    def sign(
        self,
        source: str,
        type: str | None = None,
        body: Any = None,
        *,
        id: str | None = None,
        headers: Mapping[str, str] | None = None,
        occurred_at: datetime | float | str | None = None,
        tenant: str | None = None,
        spoil: SpoiledPart | None = None,
    ) -> Delivery:
        """Return the request that the sender would make now. `body` is bytes, a JSON value, or None for a sample."""
        config = self.engine.config.source(source)
        tenants.check_named(config, tenant, 'tenant="acme"')
        if note := self._generic_note(source, type, body):
            self.on_generic_sample(f"{note} Pass a real one as `body`.")
        sign = partial(
            tenants.compose_for,
            config,
            tenant,
            url=config.url or self.engine.stack.url(config.paths[0]),
            type=type,
            id=id,
            body=body if body is None or isinstance(body, bytes) else json.dumps(body).encode(),
            headers=headers,
            occurred_at=_unix_time(occurred_at),
        )
        key, now = local_keys.of_tenant(self.engine.operator, config, tenant), self.clock()
        return _spoiled(spoil, sign, config.sender, key, now) if spoil else sign(key, now=now)

    def post(self, delivery: Delivery) -> Reply:
        """Deliver a request, and run nothing yet."""
        return self.engine.post(delivery)

    def send(
        self,
        source: str,
        type: str | None = None,
        body: Any = None,
        *,
        id: str | None = None,
        headers: Mapping[str, str] | None = None,
        occurred_at: datetime | float | str | None = None,
        tenant: str | None = None,
    ) -> StoredEvent:
        """Sign, deliver and process. Returns the event as it then stands; of a batch, the first."""
        logged = len(self.log)
        reply = self.post(self.sign(source, type, body, id=id, headers=headers, occurred_at=occurred_at, tenant=tenant))
        line = self.log[-1] if self.log[logged:] else {}
        if "id" not in line:
            raise AssertionError(f"The receiver answered {reply.status} and stored no event: {line}")
        if line["message"] == "delivery spooled":
            self.engine.tick()
        self.process()
        event = self.event(source, line["id"], tenant=line.get("tenant"))
        return replace(event, has_generic_sample=bool(self._generic_note(source, type, body)))

    def process(self) -> None:
        """Run the processor until no job is due."""
        while batch := self.engine.next_batch():
            self.processor(batch, self.engine.invocation("Processor"))

    def advance(self, duration: Duration) -> None:
        """Move the clock, stopping for each job that falls due. The whole watchdog runs at the end."""
        end = self.clock() + seconds(duration)
        last_due_at = None
        self.process()
        while self.clock() < end:
            self._carry_out_requests()
            queued_at, due_at = self.engine.queue.next_at(), self._next_due()
            if queued_at <= min(end, max(due_at, self.clock()) + MINUTE):
                self.clock.move_to(queued_at)
            elif due_at < end:
                if due_at == last_due_at:  # Waking did not help, so the job is waiting for a lease to end.
                    self.clock.move_to(min(end, self.clock() + MINUTE))
                self.clock.move_to(due_at + 0.001)
                last_due_at = due_at
                waking.wake_jobs(WatchdogRun(self.engine.services("watchdog"), MINUTE, self.post))
            else:
                break
            self.process()
        self.clock.move_to(end)
        self._schedule_own_listings()
        self.engine.tick()
        self.process()
        self.engine.expire()

    def event(self, source: str, id: str, *, tenant: str | None = None) -> StoredEvent:
        """Return the event as an operator would see it now."""
        return StoredEvent.of(events.find(self.engine.operator, source, id, tenant))

    def events(self, source: str, *, tenant: str | None = None) -> list[StoredEvent]:
        """Return a source's events, or those of one tenant that are not erased, oldest first."""
        latest_first = events.select(self.engine.operator, events.Selection(source=source, tenant=tenant))
        return list(map(StoredEvent.of, latest_first))[::-1]

    def replay(
        self,
        source: str,
        id: str,
        *,
        fresh: bool = False,
        handler: str | None = None,
        step: str | None = None,
        key: object = None,
        tenant: str | None = None,
    ) -> StoredEvent:
        event = events.find(self.engine.operator, source, id, tenant)
        if handler is not None:
            handlers.check_takes(app := self._app or self._project.load_app(), handler, event)
            stored_signals.record(self.engine.operator, app, handler, [event])
        text = None if key is None else str(key)
        changes.replay(self.engine.operator, event, fresh=fresh, handler=handler, step=step, key=text)
        self.process()
        return self.event(source, id, tenant=tenant)

    @property
    def messages(self) -> list[Message]:
        """The alerts that the watchdog has sent."""
        published = self.engine.emulator.published(self.engine.stack.topic)
        return [message for each in published for message in unpack(*each)]

    def _generic_note(self, source: str, type: str | None, body: Any) -> str:
        if body is not None:
            return ""
        return samples.generic_note(self.engine.config.source(source).sender.name, type)

    def _schedule_own_listings(self) -> None:
        """Schedule catch-up for the sources that have no `api_url`.

        `inbox dev` does not do this, since .env may hold a real API key. Here a listing has only the test's `secrets`.
        """
        for name, source in self.engine.config.sources.items():
            if source.catch_up and not source.catch_up.api_url:
                schedule.schedule(self.engine.operator, name, source.catch_up.every)

    def _carry_out_requests(self) -> None:
        """Do this before the clock moves, so that a tenant that is removed or erased loses its waiting jobs."""
        if self.engine.config.has_tenants:
            carry_out_requests(
                WatchdogRun(self.engine.services("watchdog"), MINUTE, self.post), self.engine.certificate
            )
            self.process()

    def _next_due(self) -> float:
        operator = self.engine.operator
        paused = operator.table.load(Pauses()).sources
        heads = operator.indexes().queues().items()
        return min((head.due_at for queue, head in heads if scheduler.may_wake(queue, paused)), default=math.inf)


def _spoiled(part: SpoiledPart, sign: Callable[..., Delivery], sender: Sender, key: Key, now: float) -> Delivery:
    """Make a request that the receiver must refuse, because the given part is wrong.

    Raises ValueError if the receiver would accept it all the same, so that no test passes for a wrong reason.
    """
    match part:
        case "body":
            delivery = sign(key, now=now)
            delivery = structs.replace(delivery, body=delivery.body + b" ")
        case "signature":
            delivery = sign(_other_key(sender, key), now=now)
        case "age":
            delivery = sign(key, now=now - _AGE)
        case _:
            raise ValueError(f"spoil is one of: {', '.join(get_args(SpoiledPart))}.")
    try:
        senders.receive(sender, delivery, [key], now, local_certificates([key]))
    except Refused:
        return delivery
    raise ValueError(f"{sender.name} does not sign the whole of a request's {part}, so this one would be accepted.")


def _other_key(sender: Sender, key: Key) -> Key:
    """Generate another key that names the same certificate and parts, so that only its signatures are wrong."""
    other = generate_key(sender)
    return structs.replace(
        other, parts=other.parts | {name: part for name, part in key.parts.items() if name != PRIVATE_PART}
    )
