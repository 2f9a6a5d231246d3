"""Finds stored events by their ids or by filters."""

import heapq
import math
import shlex
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice

from msgspec import Struct

from webhook_inbox.api.app import App, type_matches
from webhook_inbox.aws.dynamodb import attributes
from webhook_inbox.aws.dynamodb.table import LARGEST_BATCH, Table
from webhook_inbox.chunks import chunks
from webhook_inbox.config import CANARY
from webhook_inbox.errors import InboxError
from webhook_inbox.model import event_jobs
from webhook_inbox.model.codec import DueQueue
from webhook_inbox.model.control import WatchdogState
from webhook_inbox.model.event import EventRecord, event_key
from webhook_inbox.model.event_jobs import EventJobs
from webhook_inbox.model.job import DEFAULT_HANDLER, Lane
from webhook_inbox.model.lifecycle import LONGEST_WAKE_DELAY
from webhook_inbox.model.replay import why_not_whole
from webhook_inbox.model.statuses import Status
from webhook_inbox.model.tenants import TenantPause
from webhook_inbox.payload import search
from webhook_inbox.runtime.indexes import DueEntry, Indexes, TimelineEntry
from webhook_inbox.runtime.parallel import fan_out
from webhook_inbox.runtime.services import Services
from webhook_inbox.tools.admin import tenants
from webhook_inbox.units import MINUTE

_LARGEST_CHUNK = 100
# The due index holds no status, so a search by status looks in each lane where such a job can be.
_LANES: dict[Status, tuple[Lane, ...]] = {
    "received": ("ready", "retry"),
    "processing": ("ready", "retry"),
    "retrying": ("ready", "retry"),
    "waiting": ("ready", "retry", "awaiting", "limited", "paused"),
    "scheduled": ("scheduled", "retry"),
    "failed": ("failed",),
}
_USUAL_STATUS: dict[Lane, Status] = {
    "ready": "received",
    "retry": "retrying",
    "scheduled": "scheduled",
    "awaiting": "waiting",
    "limited": "waiting",
    "paused": "waiting",
    "failed": "failed",
}


class Selection(Struct, frozen=True, kw_only=True):
    source: str | None = None
    tenant: str | None = None
    type: str | None = None
    """A type, in which `*` matches any characters."""
    status: Status | None = None
    """The status that one of the event's jobs must have."""
    handler: str | None = None
    routes: App | None = None
    """If routes are given, `handler` selects the events that its patterns match, even those that have no job for it."""
    since: float | None = None
    until: float | None = None
    text: str | None = None
    """Text that must be in the payload, the id or a header, in any letter case or escaping."""
    is_whole: bool = False
    """Whether `text` must stand by itself, so that "evt_1" does not select "evt_10"."""
    fields: tuple[str, ...] = ()
    """If there are any, `text` must be at or under one of these paths of the payload."""

    def admits_type(self, event_type: str) -> bool:
        return self.type is None or type_matches(self.type, event_type)

    def handlers(self, event: EventJobs) -> list[str]:
        """Return those of the event's handlers that are selected."""
        found = {name: job.status for name, job in event.jobs.items()}
        if self.routes and self.handler:
            if self.handler not in self.routes.routes_for(event.record.source, event.record.type):
                return []
            found.setdefault(self.handler, event.status)
        return [
            name for name, status in found.items() if self.handler in (None, name) and self.status in (None, status)
        ]

    def admits_jobs(self, event: EventJobs) -> bool:
        """An event is not done while one of its jobs is open, whatever the others have done."""
        if self.status == "done" and not self.handler:
            return event.status == "done"
        return bool(self.handlers(event))

    def admits(self, record: EventRecord) -> bool:
        in_time = (self.since or 0) <= record.received_at <= (self.until or math.inf)
        return in_time and self.admits_type(record.type) and self.tenant in (None, record.tenant)


def find(services: Services, source: str, event_id: str, tenant: str | None = None) -> EventJobs:
    """Read an event, without what is past its retention. Raises InboxError if the source has no such event.

    Under a shared key, `tenant` is needed only for an id that another tenant had first.
    """
    settings = services.config.sources.get(source)
    has_tenants = bool(tenant or (settings and settings.tenants))
    event = services.table.event(event_key(source, event_id, tenant or "")) if has_tenants else None
    event = event or services.table.event(event_key(source, event_id))
    if event and tenant in (None, event.record.tenant):
        return event_jobs.as_of(event, services.clock())
    check_source(services, source)
    if settings:
        tenants.check_named(settings, tenant)
    whose, only = (f' of tenant "{tenant}"', f" --tenant {tenant}") if tenant else ("", "")
    raise InboxError(
        f'Source "{source}" has no event "{event_id}"{whose}. '
        f"`inbox list --source {source}{only}{services.stack.option}` shows its ids."
    )


def as_arguments(record: EventRecord) -> str:
    """Write what names the event in a command, quoted for a shell."""
    words = [record.source, record.id]
    if record.tenant:
        words += ["--tenant", record.tenant]
    return shlex.join(words)


def read(services: Services, pks: Iterable[str]) -> list[EventJobs]:
    """Read those of the events that still exist, without what is past their retention."""
    return [event_jobs.as_of(event, services.clock()) for event in services.table.events(pks)]


def with_jobs(services: Services, record: EventRecord) -> EventJobs:
    """Read the jobs of an event. An event that is still in the spool is given its first job."""
    return event_jobs.as_of(services.table.event(record.pk) or EventJobs.new(record), services.clock())


def select(services: Services, selection: Selection, expect: int = _LARGEST_CHUNK) -> Iterator[EventJobs]:
    """Yield the selected events, latest first, reading them as they are asked for. `expect` is about how many will be.

    Events that need attention are few among many, so they come from the due index, unless they are one tenant's.
    """
    if selection.status and is_in_due_index(selection):
        found = _by_arrival(services, _due(services, selection, selection.status), expect)
    else:
        found = _read_lazily(services, (entry.pk for entry in timeline(services, selection, expect)), expect)
    return (event for event in found if matches(services, selection, event))


def is_in_due_index(selection: Selection) -> bool:
    return selection.status in _LANES and not selection.tenant


def matches(services: Services, selection: Selection, event: EventJobs) -> bool:
    if not (selection.admits(event.record) and selection.admits_jobs(event)):
        return False
    return selection.text is None or _has_text(services, selection, selection.text, event.record)


def _has_text(services: Services, selection: Selection, text: str, record: EventRecord) -> bool:
    holds = search.holds_whole if selection.is_whole else search.may_hold
    if not selection.fields and any(holds(each, text) for each in (record.id, *record.headers.values())):
        return True
    body = services.store.body(record) or b""
    if selection.is_whole:
        found = [match for match in search.matches(body, record.content_type, text) if match.kind != "part"]
    elif selection.fields:
        texts = search.field_texts(body, record.content_type)
        found = [search.Match(field, "part") for field, value in texts if holds(value, text)]
    else:
        return search.contains(body, text, record.content_type)
    return any(not selection.fields or any(map(match.is_within, selection.fields)) for match in found)


def payload_of(services: Services, record: EventRecord) -> bytes:
    """Return the event's payload. Raise InboxError, with the reason, if it is no longer kept."""
    body = services.store.body(record)
    if body is None:
        why = why_not_whole(record, services.clock()) or "its object is missing from the bucket"
        raise InboxError(f'"{record.id}" has no payload: {why}.')
    return body


def timeline(services: Services, selection: Selection, expect: int = _LARGEST_CHUNK) -> Iterator[TimelineEntry]:
    """Yield the timeline's entries for the selected sources, times and types, latest first."""
    state = services.table.load(WatchdogState())
    sources = sources_of(services, state, selection)
    window = {"since": selection.since or 0}
    if selection.until:
        window["until"] = selection.until
    indexes = services.indexes(state)
    if tenant := selection.tenant:
        each = (indexes.of_tenant(name, tenant, latest_first=True, expect=expect, **window) for name in sources)
        entries: Iterator[TimelineEntry] = heapq.merge(*each, reverse=True)
    else:
        entries = indexes.timeline(sources, latest_first=True, expect=expect, **window)
    return (entry for entry in entries if selection.admits_type(entry.type))


def _read_lazily(services: Services, pks: Iterable[str], expect: int) -> Iterator[EventJobs]:
    """Read `expect` events first. If more are wanted, the filter has dropped some, and may drop many more."""
    left = iter(pks)
    yield from read(services, islice(left, min(expect, _LARGEST_CHUNK)))
    for chunk in chunks(left, _LARGEST_CHUNK):
        yield from read(services, chunk)


def _due(services: Services, selection: Selection, status: Status) -> Iterator[DueEntry]:
    """Yield the due index's entries for the jobs that may have this status."""
    state = services.table.load(WatchdogState())
    _sources(services, state, selection.source)
    indexes, lanes = services.indexes(state), _LANES[status]
    heads = indexes.queues()
    if status == "waiting":
        yield from _parked(indexes, (queue for queue in heads if selection.source in (None, queue.source)))
    queues = (queue for queue in heads if queue.lane in lanes and _is_wanted(queue, selection))
    # A job is claimed when it is due or waiting to be woken again, and the claim leaves its due time alone.
    window = {"until": services.clock() + LONGEST_WAKE_DELAY + MINUTE} if status == "processing" else {}
    for queue, entries in indexes.due_of_each(queues, latest_first=False, expect=_LARGEST_CHUNK, **window).items():
        if _USUAL_STATUS[queue.lane] == status:
            yield from entries
        else:
            by_key = {entry.key: entry for entry in entries}
            yield from (by_key[key] for key in _may_have(services.table, list(by_key), status))


def _parked(indexes: Indexes, queues: Iterable[DueQueue]) -> Iterator[DueEntry]:
    for queue in queues:
        if queue.lane in ("tenant-paused", "tenant-resumed"):
            for entry in indexes.of_tenants(queue.lane, queue.source):
                yield from indexes.parked(queue.source, TenantPause(pk=entry.key).tenant)


def _may_have(table: Table, keys: Sequence[str], status: Status) -> list[str]:
    """Return the keys, without those of jobs that have another status. No payload is fetched."""
    batches = list(chunks(keys, LARGEST_BATCH))
    ruled_out = set[str]().union(*fan_out(partial(_of_another_status, table, status), batches))
    return [key for key in keys if key not in ruled_out]


def _of_another_status(table: Table, status: Status, keys: Sequence[str]) -> set[str]:
    """Return the keys of jobs that have another status. A job that a throttled table leaves unread is not ruled out."""
    wanted = {
        "Keys": list(map(attributes.key_of_job, keys)),
        "ProjectionExpression": "pk, sk, #status",
        "ExpressionAttributeNames": {"#status": "status"},
        "ConsistentRead": True,
    }
    found = table.client.batch_get_item(RequestItems={table.name: wanted})["Responses"].get(table.name, ())
    jobs = map(attributes.plain, found)
    return {attributes.job_key(job["pk"], job["sk"]) for job in jobs if job.get("status") != status}


def _is_wanted(queue: DueQueue, selection: Selection) -> bool:
    of_handler = selection.routes is not None or selection.handler in (None, queue.handler or DEFAULT_HANDLER)
    has_arrivals = (queue.lane, queue.handler) == ("ready", None)  # Any handler's first attempt may be among these.
    return (of_handler or has_arrivals) and queue.source != CANARY and selection.source in (None, queue.source)


def _by_arrival(services: Services, entries: Iterable[DueEntry], expect: int) -> Iterator[EventJobs]:
    """Yield the entries' events, latest first.

    No event arrived after its entry's `since`, so the latest events are known before all have been read.
    """
    since = {entry.key.partition("/")[0]: entry.since for entry in entries}
    heap = list[tuple[float, str, EventJobs]]()
    for event in _read_lazily(services, sorted(since, key=since.__getitem__, reverse=True), expect):
        heapq.heappush(heap, (-event.record.received_at, event.record.pk, event))
        while heap and -heap[0][0] >= since[event.record.pk]:
            yield heapq.heappop(heap)[2]
    yield from (event for *_, event in sorted(heap))


def check_source(services: Services, name: str) -> None:
    """Raise ConfigError unless the source is in inbox.toml, or has been."""
    _sources(services, services.table.load(WatchdogState()), name)


def sources_of(services: Services, state: WatchdogState, selection: Selection) -> list[str]:
    """Return the sources that can have selected events. Raise ConfigError for an unknown one."""
    sources = _sources(services, state, selection.source)
    if selection.tenant:
        return tenants.sources_with(services, selection.source, state)
    return sources


def _sources(services: Services, state: WatchdogState, only: str | None) -> list[str]:
    """Return the sources to search. Those that have left inbox.toml count too, since their events remain."""
    if only is None:
        return list(services.config.sources | state.sources)
    if only not in state.sources:
        services.config.source(only)  # This raises for an unknown source.
    return [only]
