"""Items in each state, for the rules to be asked about."""

from msgspec.structs import replace

from webhook_inbox.model import event_jobs, retention
from webhook_inbox.model.event import new_event
from webhook_inbox.model.event_jobs import EventJobs
from webhook_inbox.units import DAY

NOW = 1_800_000_000.0


def event(id="e1", source="shop", **fields):
    return replace(new_event(source, id, NOW, shards=1), **fields)


def folded(id="e1", **fields):
    """An ordinary event whose job has these fields."""
    record, jobs = EventJobs.new(event(id))
    return EventJobs(record, {name: replace(job, **fields) for name, job in jobs.items()})


def closed(record, status="done", now=NOW, kept_for=DAY):
    """An ordinary event that has finished."""
    return EventJobs.new(retention.start(replace(record, status=status, finished_at=now), now, kept_for))


def item_of(event):
    [item] = event.to_items()
    return item


def with_handlers(**statuses):
    """An event whose named handlers have these statuses."""
    record, jobs = event_jobs.unfold(folded(), statuses, NOW)
    return EventJobs(record, {name: replace(job, status=statuses[name]) for name, job in jobs.items()})


def job(**fields):
    return replace(with_handlers(crm="received").jobs["crm"], **fields)


def statuses(event):
    return {name: job.status for name, job in event.jobs.items()}
