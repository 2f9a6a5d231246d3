"""An event together with its jobs, and the rules that change them as one. They have the same form as `lifecycle`'s."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, Self, get_args

from msgspec import Struct
from msgspec.structs import replace

from webhook_inbox.model import retention
from webhook_inbox.model.event import EventRecord, new_event
from webhook_inbox.model.job import DEFAULT_HANDLER, Job
from webhook_inbox.model.lifecycle import FIRST_WAKE_DELAY, if_open
from webhook_inbox.model.statuses import OPEN, Status

JobRule = Callable[[Job], Job | None]

IMPORTED = "handled before the inbox"


class EventJobs(NamedTuple):
    record: EventRecord
    jobs: dict[str, Job]
    """The jobs by their handlers' names. An event always has at least one."""

    @classmethod
    def new(cls, record: EventRecord, ready_at: float | None = None) -> Self:
        """Give an event that has just arrived its first job. The job of a tombstone has finished already."""
        job = replace(_new_job(record, DEFAULT_HANDLER), folded_into=record, is_plain=True)
        job = replace(job, status=record.status, ready_at=ready_at)
        if record.status == "received":
            job = replace(job, due_at=(ready_at or record.received_at) + FIRST_WAKE_DELAY)
        return cls(record, {job.handler: replace(job, finished_at=record.finished_at)})

    @classmethod
    def around(cls, job: Job, record: EventRecord) -> Self:
        """Pair a folded job with its event, whose revision and status are the job's."""
        record = replace(record, rev=job.rev, status=job.status, finished_at=job.finished_at)
        return cls(record, {job.handler: job})

    @property
    def is_folded(self) -> bool:
        return not self.record.job_items

    @property
    def is_plain(self) -> bool:
        """Whether the event has only a plain job, so that a description of it need name no handler."""
        return any(job.is_plain for job in self.jobs.values())

    @property
    def status(self) -> Status:
        return min((job.status for job in self.jobs.values()), key=get_args(Status).index)

    def to_items(self) -> list[EventRecord | Job]:
        """Return what the table holds of the event. The event's own item comes first."""
        if self.is_folded:
            [job] = self.jobs.values()
            return [replace(job, folded_into=self.record, rev=self.record.rev)]
        return [self.record, *self.jobs.values()]


class IncomingEvent(Struct, frozen=True):
    """A verified event that is not yet in the table. Its body is inline, whatever its size."""

    record: EventRecord
    fingerprint: str | None = None
    """A hash of the signed bytes, if the signature leaves the id out."""
    ready_at: float | None = None
    """When the event left the quarantine, so that its time there does not count as a backlog."""


def imported(source: str, event_id: str, now: float, shards: int, tenant: str | None = None) -> EventJobs:
    """Make the tombstone of an event that another endpoint has handled."""
    record = replace(new_event(source, event_id, now, shards, tenant), loss="imported", status="done", finished_at=now)
    event = EventJobs.new(retention.start(record, now, retention=0))
    return _each(event, lambda job: replace(job, reason=IMPORTED)) or event


def _new_job(record: EventRecord, handler: str) -> Job:
    return Job(
        pk=record.pk,
        source=record.source,
        received_at=record.received_at,
        shard=record.shard,
        type=record.type,
        tenant=record.tenant,
        handler=handler,
        status="received",
    )


def unfold(event: EventJobs, handlers: Iterable[str], now: float) -> EventJobs:
    """Give each of these handlers a job item. A folded job moves to an item too, unless it is plain and never ran."""
    jobs, ready_at, replayed_at = dict(event.jobs), None, None
    if event.is_folded:
        _, folded = jobs.popitem()
        ready_at, replayed_at = folded.ready_at, folded.replayed_at
        if folded.attempts or not folded.is_plain:
            jobs[folded.handler] = replace(folded, folded_into=None, is_plain=False, rev="")
    for handler in handlers:
        job = replace(_new_job(event.record, handler), due_at=now + FIRST_WAKE_DELAY, ready_at=ready_at, woken_at=now)
        jobs.setdefault(handler, replace(job, replayed_at=replayed_at, added_at=replayed_at))
    return _reopened(EventJobs(replace(event.record, job_items=tuple(jobs)), jobs))


def restart(event: EventJobs, rule: JobRule) -> EventJobs | None:
    """Apply a rule that opens jobs again, and stop the event's retention."""
    changed = _each(event, rule)
    return _reopened(changed) if changed else None


def _reopened(event: EventJobs) -> EventJobs:
    record = replace(
        event.record,
        status="processing",
        open_jobs=_open_items(event),
        finished_at=None,
        payload_until=None,
        cleanup_at=None,
        expires=None,
    )
    jobs = dict(event.jobs)
    for job in filter(if_open, event.jobs.values()):
        jobs[job.handler] = replace(job, whole_until=0)
    return with_record(EventJobs(record, jobs), record)


def finish(event: EventJobs, rule: JobRule, close: Callable[[EventJobs], EventJobs]) -> EventJobs | None:
    """Apply a rule that finishes jobs. With the last of them, `close` masks the event and starts its retention."""
    changed = _each(event, rule)
    if changed is None:
        return None
    record = replace(changed.record, open_jobs=_open_items(changed))
    if record.open_jobs:  # One of these jobs may now be the last, which must close the event.
        return EventJobs(record, {handler: replace(job, ends_alone=False) for handler, job in changed.jobs.items()})
    finished_at = max(job.finished_at or 0 for job in changed.jobs.values())
    return close(EventJobs(replace(record, status=changed.status, finished_at=finished_at), changed.jobs))


def masked(event: EventJobs, record: EventRecord) -> EventJobs:
    """Give the event its masked record, and remove from its jobs whatever may quote the masked fields.

    Errors go even if no field was masked, since they may quote what a handler looked up elsewhere.
    """
    jobs = {handler: retention.forget_errors(job) for handler, job in event.jobs.items()}
    if record.loss == "masked":
        jobs = {handler: retention.forget_results(job) for handler, job in jobs.items()}
    return EventJobs(record, jobs)


def with_record(event: EventJobs, record: EventRecord) -> EventJobs:
    """Give the event a record that a rule of `retention` has changed. Its jobs lose their errors with its payload."""
    return EventJobs(record, {handler: retention.follow(job, record) for handler, job in event.jobs.items()})


def as_of(event: EventJobs, now: float) -> EventJobs:
    return with_record(event, retention.as_of(event.record, now))


def _each(event: EventJobs, rule: JobRule) -> EventJobs | None:
    """Apply the rule to each job. Return None if it applies to none."""
    changed = {job.handler: job for job in map(rule, event.jobs.values()) if job}
    return EventJobs(event.record, event.jobs | changed) if changed else None


def _open_items(event: EventJobs) -> tuple[str, ...]:
    return tuple(job.handler for job in event.jobs.values() if job.status in OPEN and not job.folded_into)
