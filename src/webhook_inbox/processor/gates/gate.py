"""What a gate is. Each control on when a job may start is one subclass of `Gate`, listed in `GATES`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple

from webhook_inbox import payload
from webhook_inbox.api.app import App, Limits, Route
from webhook_inbox.api.retry import PermanentError
from webhook_inbox.aws.clients import AWS_ERRORS
from webhook_inbox.model import leases, lifecycle
from webhook_inbox.model.event import EventRecord
from webhook_inbox.model.job import Job
from webhook_inbox.model.leases import EntityLease
from webhook_inbox.processor.leasing import AttemptLeases
from webhook_inbox.processor.siblings import Siblings
from webhook_inbox.runtime.services import Services


class Answer(Enum):
    GO = auto()
    WAIT = auto()
    """The gate has set the job aside, and has seen to it that the job is woken."""
    END = auto()
    """The gate has finished the job, which will not run."""


class Routed(NamedTuple):
    """A job, with the route that takes it."""

    job: Job
    route: Route
    limits: Limits
    siblings: Siblings | None = None
    """The jobs of the event, if this invocation has created them."""


class Hold(NamedTuple):
    """A later time at which a job is to start."""

    job: Job
    until: float
    reason: str
    has_slot: bool = False
    in_tenant_line: bool = False


@dataclass
class NotStarted(Exception):
    """The job was claimed but its handler was not called, so it gets its attempt back."""

    reason: str
    again_now: bool = False


@dataclass
class Ticket:
    """A job on its way to an attempt, with all that the gates may need. The payload is read on first use."""

    services: Services
    app: App
    event: EventRecord
    job: Job
    route: Route
    leases: AttemptLeases
    fault: Exception | None = None
    """What is wrong with the payload. The job is claimed all the same, and this fails the attempt."""
    awaited: tuple[EventRecord, bytes] | None = None
    """The event that the job has waited for, with its payload."""
    look_again: Callable[[], None] | None = None
    """A gate's `before_start`, which a later gate must repeat if it sleeps."""
    _body: bytes | None = None

    @property
    def routed(self) -> Routed:
        return Routed(self.job, self.route, self.app.limits_of(self.route))

    def read_body(self) -> bytes:
        """Return the payload. An error from AWS is raised, since it is not the event's fault."""
        if self._body is None:
            try:
                self._body = self.services.store.body(self.event)
                if self._body is None:
                    raise PermanentError("The payload is missing from the bucket.")
            except AWS_ERRORS:
                raise
            except Exception as error:
                self._body, self.fault = b"", error
        return self._body

    def parse(self) -> Any:
        return self._data

    @cached_property
    def _data(self) -> Any:
        return payload.parse(self.read_body(), self.event.content_type)

    @cached_property
    def identity(self) -> str | None:
        """The id of the event's object, or None if the route names no entity or the payload lacks its id."""
        entity = self.route.entity
        if entity is None:
            return None
        body = self.read_body()
        if self.fault:
            return None
        try:
            identity = payload.id_as_text(self.parse(), entity.path, payload.syntax_of(body, self.event.content_type))
            if identity is None:
                raise PermanentError(
                    f'The payload has no id at "{entity.path}", which the handler names as its entity.'
                )
        except Exception as error:
            self.fault = error
            return None
        return identity

    @property
    def entity(self) -> EntityLease | None:
        """A blank lease on the event's object, if it has an `identity`."""
        if self.route.entity and self.identity:
            job = self.job
            return leases.for_entity(job.source, self.route.entity.kind, self.identity, job.handler, job.tenant)
        return None


class Gate:
    """One attempt makes an instance of each gate that applies to its job. All waiting comes before the claim."""

    needs_run_queue = False
    """Whether the gate may make a worker wait, so that its jobs must not run on the stream."""
    precedes_holds = False
    """Whether the gate must be asked before a later gate gives the job a time, so that none does so on arrival."""
    suits_plain_job = False
    """Whether all that the gate stores in a job fits format 1, so that a job of the default handler can stay plain."""

    def __init__(self, ticket: Ticket) -> None:
        self.ticket = ticket
        self.table, self.clock = ticket.services.table, ticket.services.clock

    @staticmethod
    def applies(routed: Routed) -> bool:
        """Whether the job must pass this gate. It makes no call, so other jobs pay nothing for the gate."""
        raise NotImplementedError

    @staticmethod
    def hold_on_arrival(services: Services, batch: Sequence[Routed]) -> list[Hold]:
        """Give later times to the jobs of a stream's batch that could not start yet, which saves them a queue trip."""
        return []

    def ask(self) -> Answer:
        """Decide whether the job may be claimed now."""
        raise NotImplementedError

    def at_claim(self, job: Job) -> Job | None:
        """Add what its claim should record to the job as it now stands, or return None to leave it unclaimed."""
        return job

    def before_start(self) -> None:
        """Run after the claim, just before the handler is called. It may raise NotStarted."""

    def event_fields(self) -> dict[str, Any]:
        """Return the fields that the gate sets on the handler's `Event`."""
        return {}

    def release(self, *, handled: bool) -> None:
        """Give back whatever `ask` took. This runs before the outcome is written, or if the job is not claimed."""

    def after_success(self) -> None:
        """Run once the job has been recorded as done."""

    def before_retry(self) -> None:
        """Run once the job has been recorded as retrying."""

    def hold(self, hold: Hold) -> Answer:
        write_hold(self.ticket.services, hold)
        return Answer.WAIT


def write_hold(services: Services, hold: Hold) -> None:
    def schedule(job: Job) -> Job | None:
        return lifecycle.schedule(
            job, services.clock(), hold.until, hold.reason, has_slot=hold.has_slot, in_tenant_line=hold.in_tenant_line
        )

    services.table.change(hold.job, schedule)
