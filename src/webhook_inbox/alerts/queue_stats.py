"""Counts the jobs that are waiting or have failed, with reads that do not grow with the number of events stored."""

from collections import defaultdict
from itertools import islice
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from webhook_inbox.aws import s3
from webhook_inbox.config import CANARY
from webhook_inbox.model.codec import DueQueue
from webhook_inbox.model.job import DEFAULT_HANDLER
from webhook_inbox.runtime.indexes import DueEntry, Indexes
from webhook_inbox.runtime.scheduler import RUNNABLE
from webhook_inbox.runtime.services import Services

# A queue is counted up to this many jobs, so a count of this size means "at least".
COUNTED_UP_TO = 100
_COUNTS = ("ready", "retrying", "scheduled", "awaiting", "limited", "paused", "failed")
_TIMES = ("backlog_seconds", "failing_seconds", "paused_seconds", "longest_wait")


class QueueStats(Struct, frozen=True):
    """The jobs of one source, or of one of its handlers, that are not done. `inbox status --json` prints these."""

    ready: int = 0
    retrying: int = 0
    scheduled: int = 0
    awaiting: int = 0
    """How many jobs are waiting for the event that their handler's `wait_for` names."""
    limited: int = 0
    """How many jobs are waiting for their handler's `concurrency`."""
    paused: int = field(default=0, name="held")
    failed: int = 0
    backlog_seconds: float = 0
    """How long the oldest event that could run has been waiting."""
    failing_seconds: float = 0
    """How long the oldest failing event has been failing."""
    paused_seconds: float = field(default=0, name="held_seconds")
    """How long the oldest paused job has been paused."""
    longest_wait: float = 0
    """How long until the last event that is not failing is due."""
    handlers: dict[str, "QueueStats"] = {}


Queues = dict[DueQueue, list[DueEntry]]


def read(indexes: Indexes) -> Queues:
    """Return a sample of each queue of unfinished or failed jobs: the job that is due first, and those due last.

    Retries back off, so the job that has waited longest is in that sample.
    """
    heads = indexes.queues()
    counted = (queue for queue in heads if queue.source != CANARY and queue.lane in (*RUNNABLE, "failed"))
    queues = {}
    for queue, latest in indexes.due_of_each(counted, latest_first=True, expect=COUNTED_UP_TO).items():
        queues[queue] = [heads[queue], *islice(latest, COUNTED_UP_TO)]
    return queues


def by_source(queues: Queues, now: float) -> dict[str, QueueStats]:
    """Add the queues up for each source and each of its handlers, including a source that has left inbox.toml."""
    found = defaultdict[str, defaultdict[str, list[QueueStats]]](lambda: defaultdict(list))
    for queue, (head, *latest) in queues.items():
        found[queue.source][queue.handler or DEFAULT_HANDLER].append(_of_queue(queue, head, latest, now))
    totals = {}
    for source in sorted(found):
        handlers = {name: _total(parts) for name, parts in sorted(found[source].items())}
        totals[source] = replace(_total(list(handlers.values())), handlers=handlers)
    return totals


def _of_queue(queue: DueQueue, head: DueEntry, entries: list[DueEntry], now: float) -> QueueStats:
    count = len(entries)
    age = max(0, now - min(entry.since for entry in (head, *entries)))
    match queue.lane:
        case "ready":
            wait = max(0, *(entry.due_at - now for entry in (head, *entries)))
            return QueueStats(ready=count, backlog_seconds=age, longest_wait=wait)
        case "retry":
            return QueueStats(retrying=count, failing_seconds=age)
        case "scheduled":
            return QueueStats(scheduled=count, backlog_seconds=age)
        case "awaiting":
            return QueueStats(awaiting=count)
        case "limited":
            return QueueStats(limited=count)
        case "paused":
            return QueueStats(paused=count, paused_seconds=age)
    return QueueStats(failed=count)


def _total(parts: list[QueueStats]) -> QueueStats:
    counts: dict[str, Any] = {name: min(sum(getattr(each, name) for each in parts), COUNTED_UP_TO) for name in _COUNTS}
    return QueueStats(**counts, **{name: max(getattr(each, name) for each in parts) for name in _TIMES})


def spool_seconds(services: Services) -> float:
    """Return the age of the oldest spooled event, or zero if the spool is empty."""
    oldest = next(services.spool.object_keys(page=1), None)
    return max(0, services.clock() - s3.written_at(oldest)) if oldest else 0
