"""Replay, discard, pause, resume and copy."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice

from msgspec.structs import replace

from webhook_inbox.config import Config
from webhook_inbox.errors import InboxError
from webhook_inbox.model import leases, lifecycle
from webhook_inbox.model.control import BulkReplay, Pauses, Policy, SourcePolicies, WatchdogState
from webhook_inbox.model.event_jobs import EventJobs
from webhook_inbox.model.item import digest
from webhook_inbox.model.job import Job
from webhook_inbox.model.replay import replayable, replayed, why_not_replay
from webhook_inbox.model.statuses import Status
from webhook_inbox.runtime import scheduler
from webhook_inbox.runtime.services import Services
from webhook_inbox.tools.admin import rerun_steps, scheduled
from webhook_inbox.tools.admin.events import Selection, attempts, select
from webhook_inbox.units import DAY

# After this long, the same bulk replay is a new decision and not the repeat of an interrupted one.
_RESUMABLE_FOR = DAY
_DISCARDED_WHILE_RUNNING = "It was discarded while this attempt ran, so the handler's work may have been done."


def replay(
    services: Services,
    event: EventJobs,
    *,
    fresh: bool = False,
    handler: str | None = None,
    status: Status | None = None,
    step: str | None = None,
    key: str | None = None,
) -> EventJobs:
    """Raises InboxError, with the reason, if the event cannot be replayed or a job has changed since it was read.

    With `step`, only the jobs that have that step are replayed, and it runs again.
    """
    now = services.clock()
    if step:
        handlers, mark = rerun_steps.find(services, event, handler, step, key)
        refusal = None
        if mark:
            services.table.change(mark, leases.reopen)
    elif key is not None:
        raise InboxError("A key belongs to a step. Name the step too.")
    else:
        refusal, handlers = why_not_replay(event, now, handler, status), replayable(event, handler, status)
    rule = partial(replayed, seen=event, handlers=handlers, now=now, fresh=fresh, step=step)
    written = None if refusal else services.table.change_event(event, rule)
    if written is None:
        raise InboxError(f'"{event.record.id}" was not replayed: {refusal or "it changed in the meantime"}.')
    scheduled.give_back_slots(services, (job for job in event.jobs.values() if job.handler in handlers))
    return written


def discardable(event: EventJobs, handler: str | None = None, status: Status | None = None) -> list[Job]:
    selected = Selection(handler=handler, status=status).handlers(event)
    return [event.jobs[name] for name in selected if lifecycle.if_open(event.jobs[name])]


def why_not_discard(event: EventJobs, handler: str | None = None, status: Status | None = None) -> str | None:
    if handler and event.is_folded and event.status == "received" and not attempts(event):
        return "the processor has yet to give it to its handlers, so it can only be discarded for all of them"
    if handler and handler not in event.jobs:
        return f'it has no job for handler "{handler}", only for {", ".join(event.jobs)}'
    if discardable(event, handler, status):
        return None
    found = event.jobs[handler].status if handler else event.status
    return f"it is {found}, and only an unfinished or failed event can be"


def discard(
    services: Services, event: EventJobs, *, handler: str | None = None, status: Status | None = None
) -> EventJobs:
    """Raises InboxError, with the reason, if no job is left to discard. A running handler cannot be stopped."""

    def guard(job: Job) -> Job | None:
        if handler not in (None, job.handler) or status not in (None, job.status):
            return None
        if job.replayed_at != event.jobs.get(job.handler, job).replayed_at:  # Someone has decided otherwise since.
            return None
        if job.status == "processing":  # Its lease stands, so that no replay runs beside it.
            return lifecycle.fail_attempt(job, services.clock(), "lapsed", _DISCARDED_WHILE_RUNNING, 0, alive=True)
        return lifecycle.if_open(job)

    refusal, config = why_not_discard(event, handler, status), _config_for(services, event.record.source)
    discarded = None if refusal else services.store.close(event, "discarded", config, guard)
    if discarded is None:
        raise InboxError(f'"{event.record.id}" was not discarded: {refusal or "it changed in the meantime"}.')
    ended = {job.handler for job in discarded.jobs.values() if job.status == "discarded"}
    scheduled.give_back_slots(services, (job for job in event.jobs.values() if job.handler in ended))
    return discarded


def _config_for(services: Services, name: str) -> Config:
    """With the last `mask` and `retention` of a source that has left. If those are unknown, no payload is kept."""
    config = services.config
    if name in config.sources:
        return config
    policy = services.table.load(SourcePolicies()).policies.get(name, Policy(retention=0, mask=()))
    return replace(
        config, sources={name: replace(config.canary, name=name, retention=policy.retention, mask=policy.mask)}
    )


class ReplayPlan:
    """What a bulk replay would do. Making one changes nothing."""

    def __init__(self, services: Services, selection: Selection, limit: int | None = None) -> None:
        self._table, self._now = services.table, services.clock()
        # Times are left out of the key: "since 1h" means another time when it is repeated.
        filters = (selection.source, selection.type, selection.status, selection.text, selection.handler)
        name = digest(*(each or "" for each in filters))
        self._journal = self._table.load(BulkReplay(pk=f"control#replay#{name}"))
        resumed = self._journal.started_at if self._now < (self._journal.expires or 0) else None
        self._started_at = resumed or self._now
        self.events: list[EventJobs] = []
        self.left_out: list[tuple[EventJobs, str]] = []
        """Each with its reason."""
        for event in islice(select(services, selection), limit):
            if resumed and _has_run_since(event, selection, resumed):
                self.left_out.append((event, "the same command replayed it before it was interrupted"))
            elif refusal := _why_left_out(event, selection, self._now):
                self.left_out.append((event, refusal))
            else:
                self.events.append(event)

    @contextmanager
    def underway(self) -> Iterator[None]:
        """Replay `events` inside this. If it is left by an exception, the next plan leaves out what has run."""
        expires = int(self._now + _RESUMABLE_FOR)
        journal = self._table.change(
            self._journal, lambda old: replace(old, started_at=self._started_at, expires=expires)
        )
        yield
        if journal:
            self._table.change(journal, lambda old: replace(old, started_at=None))


def _why_left_out(event: EventJobs, selection: Selection, now: float) -> str | None:
    """Replaying a handler over past events neither repeats its finished jobs nor cuts their delays short."""
    job = event.jobs.get(selection.handler or "")
    if job and not selection.status and job.status in ("done", "discarded", "superseded", "scheduled"):
        return f"its job is {job.status}, which a replay of many takes only with --status {job.status}"
    return why_not_replay(event, now, selection.handler, selection.status)


def _has_run_since(event: EventJobs, selection: Selection, moment: float) -> bool:
    selected = selection.handlers(event)
    return {
        job.status for job in event.jobs.values() if job.handler in selected and (job.replayed_at or 0) >= moment
    } == {"done"}


def paused(services: Services) -> tuple[str, ...]:
    """Each as `scheduler.pause_name` writes it."""
    return services.table.load(Pauses()).sources


def pause(services: Services, source: str, handler: str | None = None) -> None:
    """Takes effect from the processor's next batch."""
    table, name = services.table, scheduler.pause_name(services.config.source(source).name, handler)
    table.change(table.load(Pauses()), lambda old: replace(old, sources=tuple(sorted({*old.sources, name}))))


def resume(services: Services, source: str, handler: str | None = None) -> None:
    """The first held jobs are woken now, and the watchdog goes on to the rest."""
    table, ended = services.table, scheduler.pause_name(source, handler)
    pauses = table.load(Pauses())
    if ended not in pauses.sources:
        services.config.source(source)
    table.change(pauses, lambda old: replace(old, sources=tuple(name for name in old.sources if name != ended)))
    indexes, left = services.indexes(table.load(WatchdogState())), paused(services)
    for queue in indexes.queues():
        if (queue.lane, queue.source) == ("paused", source) and scheduler.may_wake(queue, left):
            next(scheduler.rescue(services, indexes, queue), None)


def paused_handlers(pauses: Iterable[str], source: str) -> list[str]:
    return [name.partition("/")[2] for name in pauses if name.startswith(f"{source}/")]
