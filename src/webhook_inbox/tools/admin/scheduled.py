"""Finds the jobs that wait for a delay, a debounce or a rate, and times them again after their settings change."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from webhook_inbox.chunks import chunks
from webhook_inbox.model import lifecycle, rates, signals
from webhook_inbox.model.codec import DueQueue
from webhook_inbox.model.control import WatchdogState
from webhook_inbox.model.job import Job
from webhook_inbox.runtime.indexes import Indexes
from webhook_inbox.runtime.parallel import fan_out
from webhook_inbox.runtime.services import Services
from webhook_inbox.tools.admin import handlers
from webhook_inbox.units import MINUTE

# The check of outdated times reads this many of each queue's last jobs.
_SAMPLE = 100
# A line may be this much longer than its rate needs before it counts as outdated.
_SLACK = 1.5


def find(services: Services, handler: str | None = None) -> list[Job]:
    """Return every job that is scheduled or waits for an event, or one handler's, earliest first."""
    indexes = services.indexes(services.table.load(WatchdogState()))
    queues = [queue for queue in _queues(indexes) if handler in (None, queue.handler)]
    entries = sorted(entry for queue in queues for entry in indexes.due(queue, expect=1000))
    return _scheduled(services, [entry.key for entry in entries])


def retime(services: Services, jobs: Sequence[Job]) -> Iterator[int]:
    """Hand the jobs back to the processor, which times them again. Yield how many each chunk had."""
    table = services.table
    lines = [rates.for_handler(job.limits_name) for job in jobs] + [rates.line_of(job) for job in jobs]
    for line in table.load_all(lines):
        table.change(line, rates.end_line)

    def change(job: Job) -> bool:
        return table.change(job, lambda job: lifecycle.retime(job, services.clock())) is not None

    for chunk in chunks(jobs, _SAMPLE):
        yield sum(fan_out(change, chunk))


def outdated(services: Services, routes: list[dict[str, Any]]) -> list[str]:
    """Return the handlers whose jobs wait longer than their settings need. `routes` is from `inspection.routes`."""
    app, indexes = handlers.app_of(routes), services.indexes(services.table.load(WatchdogState()))
    settings = {(row["source"], row["name"], row["pattern"]): row for row in routes}
    late, lines = set[str](), defaultdict[tuple[str, str, float | None], list[float]](list)
    for queue in _queues(indexes):
        last = islice(indexes.due(queue, latest_first=True, expect=_SAMPLE), _SAMPLE)
        for job in _scheduled(services, [entry.key for entry in last]):
            if route := app.route(job.source, job.type, job.handler):
                row = settings[job.source, job.handler, route.pattern]
                if job.awaits:
                    if (job.due_at or 0) > signals.deadline(job, route.wait_max) + MINUTE:
                        late.add(job.handler)
                elif job.has_slot:
                    rate = row["tenant_rate" if job.in_tenant_line else "rate"]
                    lines[job.handler, rates.line_of(job).pk, rate].append(job.starts_at)
                elif job.starts_at > _latest_start(job, row) + MINUTE:
                    late.add(job.handler)
    late |= {handler for (handler, _, rate), slots in lines.items() if _is_too_slow(slots, rate, services.clock())}
    return sorted(late)


def _latest_start(job: Job, route: dict[str, Any]) -> float:
    after_delay: float = job.received_at + (route["delay"] or 0)
    after_debounce: float = (job.woken_at or 0) + (route["debounce"] or 0)
    return max(after_delay, after_debounce)


def _is_too_slow(slots: list[float], rate: float | None, now: float) -> bool:
    """Return whether the slots take longer than `rate` needs.

    A full sample may have other jobs ahead of it, so it is measured from its first slot and not from now.
    """
    begins = min(slots) if len(slots) >= _SAMPLE else now
    needed = len(slots) / rate if rate else 0
    return max(slots) - begins > needed * _SLACK + MINUTE


def _queues(indexes: Indexes) -> list[DueQueue]:
    """Return the queues that can hold such jobs. A retry that waits for its slot is scheduled too."""
    return [queue for queue in indexes.queues() if queue.lane in ("scheduled", "retry", "awaiting") and queue.handler]


def _scheduled(services: Services, keys: Sequence[str]) -> list[Job]:
    return [job for job in services.table.jobs(keys) if job.status == "scheduled" or job.awaits]
