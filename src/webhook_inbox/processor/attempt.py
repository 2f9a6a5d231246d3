"""One attempt at one job: pass its gates, claim it, call its handler, and record the outcome."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from webhook_inbox import payload
from webhook_inbox.api.app import App
from webhook_inbox.api.event import Event
from webhook_inbox.config import CANARY
from webhook_inbox.model import lifecycle
from webhook_inbox.model.event import EventRecord
from webhook_inbox.model.event_jobs import JobRule
from webhook_inbox.model.item import random_id
from webhook_inbox.model.job import Job, Run
from webhook_inbox.processor.gates import gates_for
from webhook_inbox.processor.gates.gate import Answer, NotStarted, Routed, Ticket
from webhook_inbox.processor.invoke import calling, timeouts
from webhook_inbox.processor.invoke.background import Background
from webhook_inbox.processor.invoke.schemas import Schema
from webhook_inbox.processor.invoke.step_keys import StepBusy, StepKeys
from webhook_inbox.processor.invoke.steps import MAX_STEPS, ClaimLost, Steps
from webhook_inbox.processor.leasing import AttemptLeases, FreeLeases
from webhook_inbox.processor.writers import names_of
from webhook_inbox.runtime import scheduler
from webhook_inbox.runtime.services import Services

# A lease outlasts its handler's timeout by this many seconds, which allows for stopping it and for clocks to disagree.
LEASE_MARGIN = 10


class FailedAttempt(NamedTuple):
    error: BaseException
    text: str
    """The error as it is stored, which may quote the payload."""
    function: str
    names: dict[str, object]
    """The fields that name the attempt in its log line."""


OnFailure = Callable[[FailedAttempt], None]


class Attempt:
    def __init__(
        self,
        services: Services,
        app: App,
        event: EventRecord,
        routed: Routed,
        schema: Schema | None,
        lease_until: float,
        free_leases: FreeLeases,
        on_failure: OnFailure | None = None,
    ) -> None:
        job, route, _, self._siblings = routed
        self._services, self._table, self._clock = services, services.table, services.clock
        self._app, self._route, self._schema = app, route, schema
        self._on_failure = on_failure
        self._token = random_id()
        self._lease_until = lease_until
        leases = AttemptLeases(services, event, job, self._token, lease_until, free_leases)
        self._ticket = Ticket(services, app, event, job, route, leases)
        self._gates = [gate(self._ticket) for gate in gates_for(self._ticket.routed)]
        self._background = Background()
        self._skipped: tuple[str, ...] = ()
        self._error: BaseException | None = None
        self._notes: list[str] = []
        self._run = Run(started_at=0, seconds=0, wait=0)

    def claim(self) -> bool:
        """Pass the gates and claim the job. A job that a gate stops has used no attempt."""
        ticket, claimed = self._ticket, None
        try:
            if all(gate.ask() is Answer.GO for gate in self._gates):
                ticket.read_body()  # An outage of S3 must come to light before the claim counts an attempt.
                claimed = self._table.change(ticket.job, self._claimed)
        finally:
            if claimed is None:
                self._release_gates(handled=False)
        if claimed:
            ticket.job, self._error = claimed, ticket.fault
        return claimed is not None

    def call(self) -> None:
        ticket = self._ticket
        keys = StepKeys(self._services, self._app, ticket.event, ticket.job.handler, ticket.leases)
        steps = Steps(self._table, ticket.job, self._token, keys, self._background)
        started_at = self._clock()
        try:
            if not self._error:
                self._before_start()
                started_at = self._clock()  # A gate may have slept until the job's exact start.
                timeouts.run(partial(self._call, steps), self._route.timeout, self._background)
        except BaseException as error:  # A handler's `sys.exit` is caught too, or it would end the rest of the batch.
            if isinstance(error, KeyboardInterrupt):
                raise
            self._error = error
        wait = lifecycle.wait_before(ticket.job, started_at, self._route.delay)
        self._run = Run(started_at, self._clock() - started_at, wait, "; ".join(self._notes))
        steps.close()
        if not self.is_abandoned:  # An abandoned attempt keeps its leases until they end, as its process does.
            try:
                self._release_gates(handled=not self._error)
                steps.release()
            except Exception as error:
                self._log("lock not released", error=error)
        ticket.job = steps.job
        self._skipped = tuple(sorted(steps.skipped)[:MAX_STEPS])

    @property
    def is_abandoned(self) -> bool:
        """Whether some of the handler's work could not be stopped, and may still be running."""
        return isinstance(self._error, timeouts.Abandoned)

    def record_outcome(self) -> None:
        match self._error:
            case None:
                self._succeed()
            case StepBusy(mark=mark):
                if waiting := self._give_back_claim("another event is running a step for the same key"):
                    self._ticket.leases.queue_behind(mark, waiting)
            case NotStarted(reason, again_now):
                waiting = self._give_back_claim(reason)
                if waiting and again_now:
                    scheduler.wake_waiting(self._services, waiting)
            case ClaimLost():
                self._log("claim lost")
            case error:
                self._fail(calling.classify(error, self._route, self._background.never_ended))

    def _claimed(self, job: Job) -> Job | None:
        for gate in self._gates:
            if (allowed := gate.at_claim(job)) is None:
                return None
            job = allowed
        return lifecycle.claim(job, self._token, self._clock(), self._lease_until, self._route.retry.attempts)

    def _release_gates(self, *, handled: bool) -> None:
        for gate in reversed(self._gates):
            gate.release(handled=handled)

    def _before_start(self) -> None:
        for gate in self._gates:
            gate.before_start()
        if self._clock() + self._route.timeout + LEASE_MARGIN > self._lease_until:
            raise NotStarted("the processor ran short of time")

    def _call(self, steps: Steps) -> None:
        event = self._for_handler(steps)

        def handle() -> None:
            if self._schema:
                event.data = self._schema.validate(event.body, event.content_type)
            calling.call_to_end(self._route.function, event, steps, self._background, threaded=self._app.threads > 1)

        calling.call_around(self._app.arounds, event, handle)

    def _note(self, text: str) -> None:
        """Any thread may call this. It takes no lock, since a timeout may interrupt it."""
        if text and sum(map(len, self._notes)) < lifecycle.ERROR_LENGTH:
            self._notes.append(text[: lifecycle.ERROR_LENGTH])

    def _for_handler(self, steps: Steps) -> Event[Any]:
        ticket, job = self._ticket, self._ticket.job
        of_job: dict[str, Any] = {
            "handler": job.handler,
            "attempt": job.attempts,
            "is_last_attempt": job.is_on_last_attempt,
            "idempotency_key": job.idempotency_key,
            "superseded": (),
            "stale": False,
            "tied": False,
            "_replayed_at": job.replayed_at,
            "_once": steps.once,
            "_note": self._note,
        }
        fields = of_job | _fields_of(ticket.event, ticket.read_body()) | {"_parse": ticket.parse}
        if ticket.awaited:
            fields["awaited"] = Event(**of_job, **_fields_of(*ticket.awaited))
        for gate in self._gates:
            fields |= gate.event_fields()
        return Event(**fields)

    def _succeed(self) -> None:
        job = self._ticket.job
        if not self._end(job, partial(self._if_ours, partial(lifecycle.succeed, run=self._run))):
            self._log("claim lost")
            return
        waited = self._clock() - job.received_at - self._route.delay
        self._log("event done", {"TimeToDoneMs": max(0, round(waited * 1000))})
        for gate in self._gates:
            gate.after_success()

    def _end(self, job: Job, rule: JobRule) -> bool:
        if self._siblings and self._siblings.end_alone(job, rule):
            return True
        event = self._siblings.event_of(job) if self._siblings else self._table.event_of(job)
        return self._services.store.close(event, "done", self._services.config, rule) is not None

    def _fail(self, failure: calling.Failure) -> None:
        if failure.outcome == "deferred":
            written = self._change_if_ours(lambda job, now: lifecycle.defer(job, now, failure.not_before, self._run))
            self._log("attempt deferred")
        else:
            self._report(failure)
            wait = max(self._route.retry.wait(self._ticket.job.spent), failure.not_before)
            written = self._change_if_ours(
                lambda job, now: lifecycle.fail_attempt(
                    job, now, failure.outcome, failure.text, wait, self.is_abandoned, self._run
                )
            )
            status = written.status if written else "claim lost"
            self._log("attempt failed", {"AttemptFailed": 1}, failure.cause, status=status)
        if written and written.status == "retrying":
            self._ticket.job = written
            for gate in self._gates:
                gate.before_retry()

    def _report(self, failure: calling.Failure) -> None:
        if self._on_failure:
            error = self._error if isinstance(self._error, BaseExceptionGroup) else failure.cause
            self._on_failure(FailedAttempt(error, failure.text, self._route.label, self._names()))

    def _give_back_claim(self, reason: str) -> Job | None:
        return self._change_if_ours(lambda job, now: lifecycle.release_claim(job, now, reason))

    def _change_if_ours(self, rule: Callable[[Job, float], Job]) -> Job | None:
        return self._table.change(self._ticket.job, partial(self._if_ours, rule))

    def _if_ours(self, rule: Callable[[Job, float], Job], job: Job) -> Job | None:
        """Apply the rule only to a job that still carries this attempt's claim, so a late worker changes nothing."""
        if job.claim != self._token:
            return None
        return rule(replace(job, skipped=self._skipped), self._clock())

    def _names(self) -> dict[str, object]:
        job, event = self._ticket.job, self._ticket.event
        return names_of(job, event) | {"type": event.type, "handler": job.handler, "attempt": job.attempts}

    def _log(
        self, message: str, metrics: dict[str, float] | None = None, error: BaseException | None = None, **more: object
    ) -> None:
        if self._ticket.job.source == CANARY:  # The metrics measure only the user's handlers.
            metrics = None
        times = {"wait_ms": round(self._run.wait * 1000), "run_ms": round(self._run.seconds * 1000)}
        self._services.telemetry.log(message, metrics, error, **self._names(), **times, **more)


def _fields_of(record: EventRecord, body: bytes) -> dict[str, Any]:
    """Return the fields of a handler's `Event` that are the same for every job."""
    return {
        "source": record.source,
        "id": record.id,
        "type": record.type,
        "tenant": record.tenant or None,
        "origin": record.origin,
        "body": body,
        "content_type": record.content_type,
        "headers": dict(record.headers),
        "received_at": datetime.fromtimestamp(record.received_at, UTC),
        "occurred_at": None if record.occurred_at is None else datetime.fromtimestamp(record.occurred_at, UTC),
        "_parse": partial(payload.parse, body, record.content_type),
        "_files": partial(payload.files, body, record.content_type),
    }
