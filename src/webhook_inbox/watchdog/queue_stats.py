"""What the table and the bucket say about the inbox now. Its reads do not grow with the events stored."""

from collections import defaultdict
from itertools import islice
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from webhook_inbox.aws import s3
from webhook_inbox.aws.dynamodb.attributes import DueQueue
from webhook_inbox.config import CANARY
from webhook_inbox.model.job import DEFAULT_HANDLER
from webhook_inbox.runtime.indexes import DueEntry, Indexes
from webhook_inbox.runtime.scheduler import RUNNABLE
from webhook_inbox.runtime.services import Services

# Queues are counted up to here; past it a count means "at least".
COUNTED_UP_TO = 100
_COUNTS = ("ready", "retrying", "scheduled", "limited", "held", "failed")
_TIMES = ("backlog_seconds", "failing_seconds", "held_seconds", "longest_wait")


class QueueStats(Struct, frozen=True):
    """The jobs of one source, or of one of its handlers, that are not done."""

    ready: int = 0
    retrying: int = 0
    scheduled: int = 0
    limited: int = 0
    """Waiting for their handler's `concurrency`."""
    held: int = 0
    failed: int = 0
    backlog_seconds: float = 0
    """How long the oldest event that could run has been waiting."""
    failing_seconds: float = 0
    """How long the event that has been failing longest has been."""
    held_seconds: float = 0
    """How long a pause has held events."""
    longest_wait: float = 0
    """How long until the last event that is not failing is due."""
    handlers: dict[str, "QueueStats"] = {}


def work(indexes: Indexes, now: float) -> dict[str, QueueStats]:
    """By source, including any that has left inbox.toml."""
    found = defaultdict[str, defaultdict[str, list[QueueStats]]](lambda: defaultdict(list))
    heads = indexes.queues()
    counted = (queue for queue in heads if queue.source != CANARY and queue.lane in (*RUNNABLE, "failed"))
    for queue, latest in indexes.due_of_each(counted, latest_first=True, expect=COUNTED_UP_TO).items():
        stats = _of_queue(queue, heads[queue], list(islice(latest, COUNTED_UP_TO)), now)
        found[queue.source][queue.handler or DEFAULT_HANDLER].append(stats)
    totals = {source: {name: _total(each) for name, each in sorted(found[source].items())} for source in sorted(found)}
    return {source: replace(_total(list(handlers.values())), handlers=handlers) for source, handlers in totals.items()}


def _of_queue(queue: DueQueue, head: DueEntry, entries: list[DueEntry], now: float) -> QueueStats:
    """Waits back off, so the oldest job is the one due first or among those due last."""
    count, age = len(entries), max(0, now - min(entry.since for entry in (head, *entries)))
    match queue.lane:
        case "ready":
            wait = max(0, *(entry.due_at - now for entry in (head, *entries)))
            return QueueStats(ready=count, backlog_seconds=age, longest_wait=wait)
        case "retry":
            return QueueStats(retrying=count, failing_seconds=age)
        case "scheduled":
            return QueueStats(scheduled=count, backlog_seconds=age)
        case "limited":
            return QueueStats(limited=count)
        case "held":
            return QueueStats(held=count, held_seconds=age)
    return QueueStats(failed=count)


def _total(parts: list[QueueStats]) -> QueueStats:
    counts: dict[str, Any] = {name: min(sum(getattr(each, name) for each in parts), COUNTED_UP_TO) for name in _COUNTS}
    return QueueStats(**counts, **{name: max(getattr(each, name) for each in parts) for name in _TIMES})


def spool_seconds(services: Services) -> float:
    oldest = next(services.spool.object_keys(page=1), None)
    return max(0, services.clock() - s3.written_at(oldest)) if oldest else 0
