"""When an event can be run again, and which of its jobs then run."""

from collections.abc import Collection

from msgspec.structs import replace

from webhook_inbox.model import event_jobs, lifecycle
from webhook_inbox.model.event import EventRecord, PayloadLoss
from webhook_inbox.model.event_jobs import EventJobs
from webhook_inbox.model.job import Job
from webhook_inbox.model.retention import as_of
from webhook_inbox.model.statuses import UNFINISHED, Status

_NOT_WHOLE: dict[PayloadLoss, str] = {
    "masked": "its payload has been masked",
    "expired": "its payload is past its retention",
    "erased": "it was erased",
    "unreadable": "its body could not be parsed, so `keep` stored none of it",
    "imported": "only its id was imported",
}
# A job with one of these statuses will run without a replay.
_UNDER_WAY: tuple[Status, ...] = ("received", "processing", "waiting")


def why_not_whole(record: EventRecord, now: float) -> str | None:
    loss = as_of(record, now).loss
    return _NOT_WHOLE[loss] if loss else None


def why_not_replay(
    event: EventJobs, now: float, handler: str | None = None, status: Status | None = None
) -> str | None:
    if reason := why_not_whole(event.record, now):
        return reason
    if replayable(event, handler, status):
        return None
    if handler in event.jobs:
        status = event.jobs[handler].status
    return f"it is {status or event.status}, and will run without a replay"


def replayable(event: EventJobs, handler: str | None = None, status: Status | None = None) -> list[str]:
    """Return the handlers that a replay would run.

    Without `handler`, those are the ones with `status`; or else the failed and retrying ones, or all if every one has
    finished. A `handler` also runs if it is scheduled, or has no job for this event yet. Replaying a cancelled job
    overrides what cancelled it, so one is left out unless it is named or there is no other.
    """
    jobs = event.jobs
    if handler is not None:
        # A plain job must move to an item to make room for another job, and it cannot while it is under way.
        in_the_way = [job for job in jobs.values() if job.handler == handler or job.is_plain]
        return [] if any(job.status in _UNDER_WAY for job in in_the_way) else [handler]
    if status:
        return [name for name, job in jobs.items() if job.status == status and status not in _UNDER_WAY]
    if failing := [name for name, job in jobs.items() if job.status in ("failed", "retrying")]:
        return failing
    if event.status in UNFINISHED:
        return []
    return [name for name, job in jobs.items() if job.status != "cancelled"] or list(jobs)


def replayed(
    event: EventJobs,
    seen: EventJobs,
    handlers: Collection[str],
    now: float,
    *,
    fresh: bool = False,
    step: str | None = None,
) -> EventJobs | None:
    """Restart these handlers' jobs, unless one has been replayed, run or ended since the event was `seen`."""
    if any(why_not_replay(event, now, name) or _progress(event, name) != _progress(seen, name) for name in handlers):
        return None
    if missing := [name for name in handlers if name not in event.jobs]:
        event = event_jobs.unfold(event, missing, now)

    def restart(job: Job) -> Job | None:
        if job.handler not in handlers:
            return None
        if job.handler in missing:
            job = replace(job, added_at=now)
        return lifecycle.restart(job, now, fresh=fresh, step=step)

    return event_jobs.restart(event, restart)


def _progress(event: EventJobs, handler: str) -> object:
    if job := event.jobs.get(handler):
        return job.replayed_at, job.attempts, job.finished_at
    return None
