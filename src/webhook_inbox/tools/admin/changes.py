"""Replays or discards one event, and pauses or resumes a source or a handler."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial

from msgspec.structs import replace

from webhook_inbox.config import Config
from webhook_inbox.errors import InboxError, suggest
from webhook_inbox.model import leases, lifecycle
from webhook_inbox.model.control import Pauses, Policy, SourcePolicies, WatchdogState
from webhook_inbox.model.event import EventRecord
from webhook_inbox.model.event_jobs import EventJobs
from webhook_inbox.model.job import Job
from webhook_inbox.model.leases import StepMark
from webhook_inbox.model.replay import replayable, replayed, why_not_replay
from webhook_inbox.model.statuses import Status
from webhook_inbox.runtime import scheduler
from webhook_inbox.runtime.services import Services
from webhook_inbox.tools.admin.describe import attempts
from webhook_inbox.tools.admin.events import Selection

_DISCARDED_WHILE_RUNNING = "It was discarded while this attempt ran, so the handler's work may have been done."
# A replay of a job with one of these statuses overrides what its handler asked for.
_REPLAY_OVERRIDES: dict[Status, str] = {
    "superseded": "A later event replaced each of them, so the older update would run last.",
    "scheduled": "A replay runs them now, and skips what is left of their delay or debounce.",
    "cancelled": "A replay runs them in spite of the events that cancelled them.",
}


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
    """Restart the event's jobs. Raise InboxError if they cannot be replayed, or have changed since they were read.

    With `step`, only the jobs that have that step are replayed, and it runs again.
    """
    now = services.clock()
    if step:
        handlers, mark = find_step(services, event, handler, step, key)
        if mark:
            services.table.change(mark, leases.reopen)
    elif key is not None:
        raise InboxError("A step key belongs to a step. Name the step too.")
    elif refusal := why_not_replay(event, now, handler, status):
        raise InboxError(f'"{event.record.id}" was not replayed: {refusal}.')
    else:
        handlers = replayable(event, handler, status)
    rule = partial(replayed, seen=event, handlers=handlers, now=now, fresh=fresh, step=step)
    written = services.table.change_event(event, rule)
    if written is None:
        raise InboxError(f'"{event.record.id}" was not replayed: it changed in the meantime.')
    scheduler.give_back_slots(services, (job for job in event.jobs.values() if job.handler in handlers))
    return written


def replay_warnings(found: Iterable[EventJobs], handler: str | None = None, status: Status | None = None) -> list[str]:
    """Say what a replay of these events would override. A job that only waits for its rate goes back in line."""
    jobs = (event.jobs.get(name) for event in found for name in replayable(event, handler, status))
    counts = Counter(job.status for job in jobs if job and not (job.status == "scheduled" and job.has_slot))
    return [
        f"{each.title()} jobs in this replay: {counts[each]:,}. {consequence}"
        for each, consequence in _REPLAY_OVERRIDES.items()
        if counts[each]
    ]


def keyed_step_names(jobs: Iterable[Job]) -> list[str]:
    """Return the names of the steps with a key, which a replay skips even if it is fresh."""
    return sorted({slot.rpartition("#")[0] for job in jobs for slot in job.keyed_steps})


def find_step(
    services: Services, event: EventJobs, handler: str | None, step: str, key: str | None
) -> tuple[list[str], StepMark | None]:
    """Return the handlers whose jobs have the step, and its mark if it has a key. Raise if it cannot run again."""
    jobs = [job for name, job in event.jobs.items() if handler in (None, name)]
    handlers, mark = [job.handler for job in jobs if key is None and step in job.steps], None
    if not handlers:
        slot = _only_slot(jobs, step) if key is None else f"{step}#{leases.step_hash(step, key)}"
        mark = _mark_of(services, event.record, slot.rpartition("#")[2])
        handlers = [job.handler for job in jobs if slot in job.keyed_steps]
        # No job lists the step, so the mark says which handler's job to replay.
        if not handlers and mark.source == event.record.source:
            handlers = [job.handler for job in jobs if job.attempts and mark.handler in ("", job.handler)]
    if not handlers:
        raise InboxError(f'The event\'s handlers have not run step "{step}" for that step key.')
    for name in handlers:
        if refusal := why_not_replay(event, services.clock(), name):
            raise InboxError(f'Step "{step}" of "{event.record.id}" cannot run again: {refusal}.')
    return handlers, mark


def _mark_of(services: Services, record: EventRecord, step_hash: str) -> StepMark:
    """Return the step's mark for this event's source and tenant, or else one from before the source had tenants."""
    for tenant in dict.fromkeys((record.tenant, None)):
        first, own = services.table.load_all(leases.for_step(step_hash, record.source, tenant))
        if own.done_by or first.done_by:
            break
    return own if own.done_by else first


def _only_slot(jobs: Sequence[Job], step: str) -> str:
    slots = {slot for job in jobs for slot in job.keyed_steps if slot.rpartition("#")[0] == step}
    if len(slots) > 1:
        raise InboxError(f'The event has step "{step}" for {len(slots)} step keys. Name one with --key.')
    if not slots:
        names = keyed_step_names(jobs) + [name for job in jobs for name, done in job.steps.items() if not done.shared]
        raise InboxError(
            f'The event has no finished step "{step}".{suggest(step, names)} '
            "If it has a step key and another event ran it, add --key."
        )
    return slots.pop()


def discardable(event: EventJobs, handler: str | None = None, status: Status | None = None) -> list[Job]:
    selected = Selection(handler=handler, status=status).handlers(event)
    return [event.jobs[name] for name in selected if lifecycle.if_open(event.jobs[name])]


def why_not_discard(event: EventJobs, handler: str | None = None, status: Status | None = None) -> str | None:
    if handler and event.is_plain and event.status == "received" and not attempts(event):
        return "the processor has yet to give it to its handlers, so it can only be discarded for all of them"
    if handler and handler not in event.jobs:
        return f'it has no job for handler "{handler}", only for {", ".join(event.jobs)}'
    if discardable(event, handler, status):
        return None
    if handler:
        return f"its job for {handler} is {event.jobs[handler].status}, and so is neither unfinished nor failed"
    return f"it is {event.status}, and so is neither unfinished nor failed"


def discard(
    services: Services, event: EventJobs, *, handler: str | None = None, status: Status | None = None
) -> EventJobs:
    """End the event's open jobs, or raise InboxError if it has none. A handler that is running is not stopped."""

    def guard(job: Job) -> Job | None:
        if handler not in (None, job.handler) or status not in (None, job.status):
            return None
        if job.replayed_at != event.jobs.get(job.handler, job).replayed_at:  # Someone has just replayed the job.
            return None
        if job.status == "processing":  # The lease stands, so that no replay runs beside the attempt.
            return lifecycle.fail_attempt(job, services.clock(), "lapsed", _DISCARDED_WHILE_RUNNING, 0, alive=True)
        return lifecycle.if_open(job)

    if refusal := why_not_discard(event, handler, status):
        raise InboxError(f'"{event.record.id}" was not discarded: {refusal}.')
    discarded = services.store.close(event, "discarded", _config_for(services, event.record.source), guard)
    if discarded is None:
        raise InboxError(f'"{event.record.id}" was not discarded: it changed in the meantime.')
    ended = {job.handler for job in discarded.jobs.values() if job.status == "discarded"}
    scheduler.give_back_slots(services, (job for job in event.jobs.values() if job.handler in ended))
    return discarded


def _config_for(services: Services, name: str) -> Config:
    """Give a source that has left inbox.toml its last `mask` and `retention`. If those are unknown, keep no payload."""
    config = services.config
    if name in config.sources:
        return config
    policy = services.table.load(SourcePolicies()).policies.get(name, Policy(retention=0, mask=()))
    return replace(
        config, sources={name: replace(config.canary, name=name, retention=policy.retention, mask=policy.mask)}
    )


def paused(services: Services) -> tuple[str, ...]:
    """Return the names of the pauses, as `scheduler.pause_name` writes them."""
    return services.table.load(Pauses()).sources


def pause(services: Services, source: str, handler: str | None = None) -> bool:
    """Pause a source or one of its handlers, from the processor's next batch. Return False if it was paused already."""
    table, name = services.table, scheduler.pause_name(services.config.source(source).name, handler)

    def rule(old: Pauses) -> Pauses | None:
        return None if name in old.sources else replace(old, sources=tuple(sorted({*old.sources, name})))

    return table.change(table.load(Pauses()), rule) is not None


def resume(services: Services, source: str, handler: str | None = None) -> bool:
    """End a pause and wake its first jobs, leaving the rest to the watchdog. Return False if there was no pause."""
    table, ended = services.table, scheduler.pause_name(source, handler)

    def rule(old: Pauses) -> Pauses | None:
        return replace(old, sources=tuple(sorted({*old.sources} - {ended}))) if ended in old.sources else None

    was_paused = table.change(table.load(Pauses()), rule) is not None
    if not was_paused:
        services.config.source(source)
    indexes, left = services.indexes(table.load(WatchdogState())), paused(services)
    for queue in indexes.queues():
        if (queue.lane, queue.source) == ("paused", source) and scheduler.may_wake(queue, left):
            next(scheduler.rescue(services, indexes, queue), None)
    return was_paused


def paused_handlers(pauses: Iterable[str], source: str) -> list[str]:
    return [name.partition("/")[2] for name in pauses if name.startswith(f"{source}/")]
