"""Removes payloads that are past their retention, fields that are due to be masked, and objects that no event names."""

from functools import partial
from itertools import takewhile

from msgspec.structs import replace

from webhook_inbox.aws import s3
from webhook_inbox.aws.dynamodb.table import Table
from webhook_inbox.model import retention
from webhook_inbox.model.control import SourcePolicies
from webhook_inbox.model.event import EventRecord
from webhook_inbox.model.event_jobs import EventJobs
from webhook_inbox.model.versions import LaterVersion
from webhook_inbox.runtime.services import Services
from webhook_inbox.units import MINUTE
from webhook_inbox.watchdog.run import WatchdogRun

# No function is still between writing a body and writing its event's item after this long.
ORPHANED_AFTER = 6 * MINUTE


def remove_expired(run: WatchdogRun) -> None:
    indexes, now = run.indexes, run.clock()
    heads = sorted(indexes.queues().items(), key=lambda entry: entry[1])
    queues = (queue for queue, head in heads if queue.lane == "cleanup" and head.due_at <= now)
    keys = (entry.key for queue in queues for entry in indexes.due(queue, now))
    list(run.in_parallel("cleanup", 0.65, keys, partial(_clean_one, run)))


def _clean_one(run: WatchdogRun, pk: str) -> None:
    for event in run.table.events([pk]):
        if retention.is_due_for_cleanup(event.record, run.clock()) and (masked := _masked(run, event)):
            run.services.store.clean(masked)


def _masked(run: WatchdogRun, seen: EventJobs) -> EventJobs | None:
    """Mask an event that has been kept whole until now. Return None if it has changed meanwhile."""
    if retention.as_of(seen.record, run.clock()).loss:
        return seen
    # A source that has left inbox.toml still has its last settings.
    source = seen.record.source
    policy = run.services.config.sources.get(source) or run.table.load(SourcePolicies()).policies.get(source)
    if not (policy and policy.mask):
        return seen

    def mask(event: EventJobs) -> EventJobs | None:
        return run.services.store.masked(event, policy.mask) if event.record == seen.record else None

    return run.table.change_event(seen, mask)


def remove_orphans(run: WatchdogRun) -> None:
    """Delete the bodies that no event names, which duplicates and failed writes leave. Each body is checked once."""
    bucket = run.services.store.bucket
    keys = bucket.keys("bodies", after=run.state.bodies_checked_to, page=100)
    for key in takewhile(lambda key: run.clock() - s3.written_at(key) > ORPHANED_AFTER, keys):
        if not _names(run.table, key):
            if any(_names(table, key) for table in _replaced_tables(run.services)):
                return  # The event is in the table that a restore replaced. The sweep waits until that is deleted.
            bucket.delete(key)
        run.state = replace(run.state, bodies_checked_to=key)
        if run.used_share(0.7):
            return


def _names(table: Table, key: str) -> bool:
    try:
        record = table.get(EventRecord, s3.owner(key))
    except LaterVersion:
        return True  # The event may name the body in a way that this release does not know.
    return record is not None and record.s3_key == key


def _replaced_tables(services: Services) -> list[Table]:
    return services.table.siblings(services.stack.name) if services.stack.restored else []
