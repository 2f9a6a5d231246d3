"""When the latest event of a debounced burst is erased before it has run, the next latest runs in its place."""

from collections.abc import Sequence

from webhook_inbox.model import lifecycle
from webhook_inbox.model.debounce import Window
from webhook_inbox.model.event_jobs import EventJobs
from webhook_inbox.model.replay import why_not_replay
from webhook_inbox.runtime.services import Services
from webhook_inbox.tools.admin import changes


def pass_on(services: Services, erased: EventJobs, windows: Sequence[Window]) -> None:
    """`erased` is the event as it stood before. Call this once all of the person's events are erased."""
    for job in erased.jobs.values():
        if job.debounce and lifecycle.if_open(job) and job.status != "processing":
            joined = [each.pk for window in windows if window.latest == job.pk for each in window.members]
            _run_latest(services, job.superseded or joined, job.handler)


def _run_latest(services: Services, pks: Sequence[str], handler: str) -> None:
    for event in filter(None, map(services.table.event, reversed(pks))):
        job = event.jobs.get(handler)
        if job and job.status == "superseded" and not why_not_replay(event, services.clock(), handler):
            changes.replay(services, event, handler=handler)
            return
