"""One attempt at one job: take its locks, claim it, call its handler, record the outcome."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, partial
from typing import Any

from msgspec.structs import replace

from webhook_inbox import payload
from webhook_inbox.api.app import App, Entity, Route
from webhook_inbox.api.event import Event
from webhook_inbox.api.retry import PermanentError
from webhook_inbox.aws.clients import AWS_ERRORS
from webhook_inbox.config import CANARY
from webhook_inbox.model import debounce, lifecycle, locks
from webhook_inbox.model.event import EventRecord
from webhook_inbox.model.item import random_id
from webhook_inbox.model.job import Job, JobRecord
from webhook_inbox.model.locks import Lock
from webhook_inbox.processor import pacing
from webhook_inbox.processor.debouncing import Debouncer, let_go
from webhook_inbox.processor.invoke import calling, failures, timeouts
from webhook_inbox.processor.invoke.background import Background
from webhook_inbox.processor.invoke.schemas import Schema
from webhook_inbox.processor.invoke.step_keys import StepBusy, StepKeys
from webhook_inbox.processor.invoke.steps import MAX_STEPS, ClaimLost, Steps
from webhook_inbox.processor.locking import AttemptLocks, FreeLocks
from webhook_inbox.processor.routing import is_first_try, names_of
from webhook_inbox.runtime import scheduler
from webhook_inbox.runtime.services import Services

# Between the end of a handler's timeout and the end of its lease: time to stop it, and for clocks to disagree.
LEASE_MARGIN = 10


@dataclass
class _NotStarted(Exception):
    """The handler was not called, so the job gets its attempt back."""

    reason: str
    again_now: bool = False


class Attempt:
    def __init__(
        self,
        services: Services,
        app: App,
        event: EventRecord,
        job: Job,
        route: Route,
        schema: Schema | None,
        lease_until: float,
        free_locks: FreeLocks,
    ) -> None:
        self._services, self._table, self._clock = services, services.table, services.clock
        self._event, self._job, self._route, self._schema = event, job, route, schema
        self._app, self._limits = app, app.limits_of(route)
        self._token, self._lease_until = random_id(), lease_until
        self._locks = AttemptLocks(services, event, job, self._token, lease_until, free_locks)
        self._body, self._superseded = b"", list[EventRecord]()
        self._parse = cache(lambda: payload.parse(self._body, event.content_type))
        self._background = Background()
        self._skipped: tuple[str, ...] = ()
        self._turn: Lock | None = None
        self._lock: Lock | None = None
        self._error: BaseException | None = None

    def claim(self) -> bool:
        """All waiting comes before the claim, so that it costs no attempt."""
        entity_lock = self._read()
        if not (self._outlasts_debounce(entity_lock) and self._has_slot() and self._take_turn()):
            return False
        if (not entity_lock or self._lock_entity(entity_lock)) and self._claim():
            return True
        self._unlock()
        return False

    def call(self) -> None:
        keys = StepKeys(self._services, self._app, self._event, self._job.handler, self._locks)
        steps = Steps(self._table, self._job, self._token, keys, self._background)
        try:
            if not self._error:
                timeouts.run(partial(self._call, steps), self._time_to_run(), self._background)
        except BaseException as error:  # Also `sys.exit`, which would take the rest of the batch with it.
            if isinstance(error, KeyboardInterrupt):
                raise
            self._error = error
        steps.close()
        if not self.is_abandoned:  # Otherwise its locks stand until their lease ends, and the process with it.
            try:
                self._unlock(handled=not self._error)
                steps.release()
            except Exception as error:
                self._log("lock not released", error=error)
        self._job, self._skipped = steps.job, tuple(sorted(steps.skipped)[:MAX_STEPS])

    @property
    def is_abandoned(self) -> bool:
        """Some of its work may still be running."""
        return isinstance(self._error, timeouts.Abandoned)

    def record_outcome(self) -> None:
        error = self._error
        if error is None:
            self._succeed()
        elif isinstance(error, StepBusy):
            if waiting := self._give_back_claim("another event is running a step for the same key"):
                self._locks.queue_behind(error.lock, waiting)
        elif isinstance(error, _NotStarted):
            if (waiting := self._give_back_claim(error.reason)) and error.again_now:
                scheduler.wake_waiting(self._services, waiting)
        elif isinstance(error, ClaimLost):
            self._log("claim lost")
        else:
            self._fail(failures.classify(error, self._route, self._background.never_ended))

    def _read(self) -> Lock | None:
        """Load the payload and name its object's lock. A fault is kept for the attempt, which it then fails."""
        entity = self._route.entity
        try:
            body = self._services.store.body(self._event)
            if body is None:
                raise PermanentError("The payload is missing from the bucket.")
            self._body = body
            return self._entity_lock(entity) if entity else None
        except AWS_ERRORS:
            raise  # Not the event's fault, so it must cost no attempt.
        except Exception as error:
            self._error = error
            return None

    def _entity_lock(self, entity: Entity) -> Lock:
        identity = payload.find_id(self._parse(), entity.path)
        if not isinstance(identity, str | int) or isinstance(identity, bool) or identity == "":
            raise PermanentError(f'The payload has no id at "{entity.path}", which the handler names as its entity.')
        return locks.for_entity(self._event.source, entity.kind, str(identity), self._job.handler)

    def _outlasts_debounce(self, entity_lock: Lock | None) -> bool:
        job = self._job
        if not isinstance(job, JobRecord):
            return True
        if entity_lock and self._route.debounce and is_first_try(job):
            window = debounce.for_entity(entity_lock, self._app.registration_of(self._route))
            debouncer = Debouncer(self._services, self._event, window, self._route.debounce)
            if not (winner := debouncer.winner(job)):
                return False
            self._job = job = winner
        self._superseded = list(self._table.records(job.superseded))
        return True

    def _has_slot(self) -> bool:
        job, interval = self._job, self._limits.interval
        if not (interval and isinstance(job, JobRecord)):
            return True
        if job.has_slot and pacing.can_start_soon(self._services, job.limits_name, interval):
            return True
        for schedule in pacing.reserve(self._services, [job], interval):
            schedule()
        return False

    def _take_turn(self) -> bool:
        job, limit = self._job, self._limits.concurrency
        if not (limit and isinstance(job, JobRecord)):
            return True
        lock = self._locks.acquire_turn(locks.for_concurrency(job.limits_name), limit)
        if self._locks.has(lock):
            self._turn = lock
            self._locks.fill_free_turn(lock, limit)
        elif waiting := self._table.change(job, lambda job: lifecycle.wait_for_concurrency(job, self._clock())):
            self._locks.queue_behind(lock, waiting, limit)
        return self._turn is not None

    def _lock_entity(self, blank: Lock) -> bool:
        lock, reason = self._locks.acquire(blank), "another event of its object is running"
        if self._locks.has(lock):
            self._lock = lock
        elif waiting := self._table.change(self._job, lambda job: lifecycle.wait(job, self._clock(), reason)):
            self._locks.queue_behind(lock, waiting)
        return self._lock is not None

    def _claim(self) -> bool:
        allowed = self._route.retry.attempts
        claimed = self._table.change(
            self._job, lambda job: lifecycle.claim(job, self._token, self._clock(), self._lease_until, allowed)
        )
        self._job = claimed or self._job
        return claimed is not None

    def _time_to_run(self) -> float:
        """The last things before the handler starts, since a rate is about that very moment."""
        try:
            interval = self._limits.interval
            if interval and not pacing.wait_for_start(self._services, self._job.limits_name, interval):
                raise _NotStarted(pacing.REASON, again_now=True)
        except AWS_ERRORS:
            raise _NotStarted("its handler's rate could not be checked") from None
        if self._clock() + self._route.timeout + LEASE_MARGIN > self._lease_until:
            raise _NotStarted("the processor ran short of time")
        return self._route.timeout

    def _call(self, steps: Steps) -> None:
        event = self._for_handler(steps)

        def handle() -> None:
            if self._schema:
                event.data = self._schema.validate(self._body, event.content_type)
            calling.call_to_end(self._route.function, event, steps, self._background, threaded=self._app.threads > 1)

        calling.call_around(self._app.arounds, event, handle)

    def _for_handler(self, steps: Steps) -> Event[Any]:
        record, lock = self._event, self._lock
        stale = lock is not None and locks.is_stale(lock, record, self._clock())
        superseded_times = {other.occurred_at for other in self._superseded} - {None}
        tied = lock is not None and (locks.is_tied(lock, record) or record.occurred_at in superseded_times)
        return Event(
            source=record.source,
            id=record.id,
            type=record.type,
            origin=record.origin,
            body=self._body,
            content_type=record.content_type,
            headers=dict(record.headers),
            handler=self._job.handler,
            attempt=self._job.attempts,
            received_at=datetime.fromtimestamp(record.received_at, UTC),
            occurred_at=None if record.occurred_at is None else datetime.fromtimestamp(record.occurred_at, UTC),
            idempotency_key=self._job.idempotency_key,
            superseded=tuple(other.id for other in self._superseded if other.id),
            stale=stale,
            tied=tied and not stale,
            _replayed_at=self._job.replayed_at,
            _once=steps.once,
            _parse=self._parse,
            _files=partial(payload.files, self._body, record.content_type),
        )

    def _unlock(self, *, handled: bool = False) -> None:
        """Before the outcome is written: after a crash between the two, earlier events must still be stale."""
        if self._lock and handled:
            self._locks.release(self._lock, lambda lock: locks.apply(lock, self._event, self._clock()))
        elif self._lock:
            self._locks.release(self._lock)
        if self._turn:
            self._locks.release_turn(self._turn)

    def _succeed(self) -> None:
        record = self._job if isinstance(self._job, EventRecord) else self._event
        if self._services.store.close(record, "done", self._services.config, partial(self._if_ours, lifecycle.succeed)):
            waited = self._clock() - self._job.received_at - self._route.delay
            self._log("event done", {"TimeToDoneMs": max(0, round(waited * 1000))})
            let_go(self._services, self._superseded, self._job.handler)
        else:
            self._log("claim lost")

    def _fail(self, failure: failures.Failure) -> None:
        if failure.outcome == "deferred":
            self._fenced(lambda job, now: lifecycle.defer(job, now, failure.not_before))
            self._log("attempt deferred")
            return
        wait, alive = max(self._route.retry.wait(self._job.spent), failure.not_before), self.is_abandoned
        written = self._fenced(
            lambda job, now: lifecycle.fail_attempt(job, now, failure.outcome, failure.text, wait, alive)
        )
        status = written.status if written else "claim lost"
        self._log("attempt failed", {"AttemptFailed": 1}, failure.cause, status=status)

    def _give_back_claim(self, reason: str) -> Job | None:
        return self._fenced(lambda job, now: lifecycle.release_claim(job, now, reason))

    def _fenced(self, rule: Callable[[Job, float], Job]) -> Job | None:
        return self._table.change(self._job, partial(self._if_ours, rule))

    def _if_ours(self, rule: Callable[[Job, float], Job], job: Job) -> Job | None:
        if not lifecycle.if_claimed_by(job, self._token):
            return None
        return rule(replace(job, skipped=self._skipped), self._clock())

    def _log(
        self, message: str, metrics: dict[str, float] | None = None, error: BaseException | None = None, **more: object
    ) -> None:
        names = names_of(self._job, self._event)
        metrics = None if self._job.source == CANARY else metrics  # They measure the user's handlers.
        self._services.telemetry.log(message, metrics, error, **names, attempt=self._job.attempts, **more)
