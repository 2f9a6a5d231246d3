"""Decides how each job gets to the processor at its time.

A write that makes a job `received`, `retrying` or `scheduled` puts it on the table's stream. From there the processor
runs it, or sends it to the run queue with a delay. Only the stream's side sends, since Lambda stops a function that
keeps sending to its own queue. The due index covers long waits, lost messages, lapsed leases and resumed sources.
"""

import heapq
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from itertools import islice, takewhile

from webhook_inbox.chunks import chunks
from webhook_inbox.model import lifecycle, rates
from webhook_inbox.model.codec import DueQueue
from webhook_inbox.model.job import DEFAULT_HANDLER, Job, Lane
from webhook_inbox.runtime.indexes import DueEntry, Indexes
from webhook_inbox.runtime.services import Services
from webhook_inbox.units import MINUTE

RUNNABLE: tuple[Lane, ...] = ("ready", "retry", "scheduled", "awaiting", "limited", "paused")
# A job with a long wait is queued this long before its start. If it were woken late, it would miss its rate's slot.
LOOK_AHEAD = 10 * MINUTE
# One batch read of the table takes this many jobs.
_CHUNK = 100

Rule = Callable[[Job], Job | None]
Map = Callable[[Callable[[Job], object], Iterable[Job]], Iterable[object]]


def is_paused(paused: Collection[str], source: str, handler: str | None) -> bool:
    return source in paused or pause_name(source, handler or DEFAULT_HANDLER) in paused


def pause_name(source: str, handler: str | None) -> str:
    return f"{source}/{handler}" if handler else source


def may_wake(queue: DueQueue, paused: Collection[str]) -> bool:
    return queue.lane in RUNNABLE and not (queue.lane == "paused" and is_paused(paused, queue.source, queue.handler))


def rescue(
    services: Services, indexes: Indexes, queue: DueQueue, patience: float = 0, each: Map = map
) -> Iterator[int]:
    """Wake a queue's overdue jobs, earliest first. Yield how many each chunk had, and stop at one that has none."""
    # Under `concurrency`, each job that ends wakes the next. One wake is enough to restart a line that has stopped.
    if queue.lane == "limited":
        yield wake_next(services, indexes, queue)
        return
    now = services.clock()
    entries = indexes.due(queue, now, expect=_CHUNK)
    yield from takewhile(bool, _change(services, entries, lambda job: lifecycle.rescue(job, now, patience), each))


def queue_early(services: Services, indexes: Indexes, queue: DueQueue, since: float, each: Map = map) -> Iterator[int]:
    """Put the jobs whose long waits end between `since` and LOOK_AHEAD from now back on the stream."""
    now = services.clock()
    entries = indexes.due(queue, now + LOOK_AHEAD, since=since, expect=_CHUNK)
    return _change(services, entries, lambda job: lifecycle.queue_early(job, now), each)


def wake_parked(services: Services, indexes: Indexes, source: str, tenant: str, each: Map = map) -> Iterator[int]:
    """Wake the jobs of a tenant that has been resumed, oldest first. Yield how many each chunk had."""

    def rule(job: Job) -> Job | None:
        return lifecycle.wake(job, services.clock()) if job.parked else None

    return _change(services, indexes.parked(source, tenant), rule, each)


def wake_next(services: Services, indexes: Indexes, *queues: DueQueue) -> bool:
    """Wake the first job that is still waiting. The index lags, so it may begin with some that are not."""
    entries = heapq.merge(*(indexes.due(queue, expect=_CHUNK // 5) for queue in queues))
    keys = [entry.key for entry in islice(entries, _CHUNK // 5)]
    return any(wake_waiting(services, job) for job in services.table.jobs(keys))


def wake_waiting(services: Services, job: Job) -> bool:
    return bool(services.table.change(job, lambda job: lifecycle.wake_if_waiting(job, services.clock())))


def give_back_slots(services: Services, jobs: Iterable[Job]) -> None:
    """Free the jobs' slots under their rates. Pass the jobs as they stood before they were ended or replayed."""
    table = services.table
    for job in jobs:
        if job.has_slot and job.status == "scheduled":
            rule = partial(rates.give_back, slot=job.starts_at, now=services.clock())
            table.change(table.load(rates.line_of(job)), rule)


def _change(services: Services, entries: Iterator[DueEntry], rule: Rule, each: Map) -> Iterator[int]:
    """Apply the rule to the entries' jobs, as read from the table. Yield the number changed in each chunk."""
    for keys in chunks((entry.key for entry in entries), _CHUNK):
        jobs = filter(rule, services.table.jobs(keys))
        yield sum(map(bool, each(lambda job: services.table.change(job, rule), jobs)))
