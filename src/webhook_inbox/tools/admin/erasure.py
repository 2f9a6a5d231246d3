"""Erases the data that a search for one person has found."""

from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from webhook_inbox.aws.dynamodb.table import Marker
from webhook_inbox.model import erasures, leases, lifecycle, retention, signals
from webhook_inbox.model.debounce import Window
from webhook_inbox.model.event import EventRecord
from webhook_inbox.model.event_jobs import EventJobs, IncomingEvent
from webhook_inbox.model.replay import why_not_replay
from webhook_inbox.payload.search import matches_in
from webhook_inbox.quarantine import traces
from webhook_inbox.quarantine.store import claimed_events
from webhook_inbox.runtime import erasing, ingestion, scheduler
from webhook_inbox.runtime.services import Services
from webhook_inbox.senders.engine import LARGEST_BODY
from webhook_inbox.tools.admin import changes, quarantine
from webhook_inbox.tools.admin.privacy import Progress, SearchResult


def erase(services: Services, found: SearchResult, progress: Progress = lambda: None) -> list[EventRecord]:
    """Erase all that was found, and return the events that were unfinished or failed, and so will never be handled.

    Tombstones are written before anything is deleted, so that no copy can come back. An erasure is safe to repeat.
    """
    store, unfinished = services.store, list[EventJobs]()

    def erased(record: EventRecord) -> EventRecord:
        return retention.erase(record, services.clock(), forget=found.is_in)

    def if_theirs_erased(event: IncomingEvent) -> IncomingEvent:
        if _identity(event.record) in theirs:
            return IncomingEvent(erased(event.record), event.fingerprint)
        return event

    incoming = [each for events in found.spooled.values() for each in events]
    spooled = [ingestion.locate(services, ingestion.identify(services, each)) for each in incoming]
    records = {(record.pk, record.tenant): record for record in (*spooled, *found.events)}
    theirs = {_identity(record) for record in (*(each.record for each in incoming), *found.events)}
    markers = {*found.markers, *_spooled_markers(found)}
    reasons = [erasures.REASON + job.key for job in found.cancelled]
    erasing.remember(
        store,
        [*(pk for pk, _ in records), *reasons, *(each.pk for each in found.results), *(each.pk for each in markers)],
    )
    for job in found.cancelled:
        store.table.change(job, signals.forget_cause)
    if keys := {each.key for each in found.requests}:
        _leave_traces(services, found)
        found.overtaken = not keys <= set(quarantine.stored(services))
        quarantine.remove(services, keys)
    for mark in found.results:  # Results go before events, since a tombstone would not lead a second search to them.
        store.table.change(mark, leases.erase_result)
    for record in records.values():
        last = _erase_event(services, record, erased)
        if last and any(map(lifecycle.if_open, last.jobs.values())):
            unfinished.append(last)
        progress()
    scheduler.give_back_slots(services, [job for event in unfinished for job in event.jobs.values()])
    for marker in markers:
        store.anonymise(marker, services.config.shards)
    for key in found.spooled:
        # Tombstones take their events' places, since the watchdog may hold a position in this object.
        if events := services.spool.get(key):
            services.spool.put(list(map(if_theirs_erased, events)), key)
    for key in sorted(found.objects):
        store.bucket.delete(key)
    for event in unfinished:
        _pass_on_debounce(services, event, found.windows)
    return [replace(event.record, status=event.status) for event in unfinished]


def _identity(record: EventRecord) -> tuple[str, str | None, str]:
    return record.source, record.tenant, record.id


def _erase_event(
    services: Services, record: EventRecord, erased: Callable[[EventRecord], EventRecord]
) -> EventJobs | None:
    """Erase a stored or spooled event. Another tenant's may take a spooled event's key at any moment."""
    event = services.table.event(record.pk) or EventJobs.new(record)
    last = erasing.erase_event(services.store, event, record.tenant, erased)
    if last is None and (moved := ingestion.locate(services, record)) != record:
        erasing.remember(services.store, [moved.pk])
        return _erase_event(services, moved, erased)
    return last


def _leave_traces(services: Services, found: SearchResult) -> None:
    """Keep catch-up and ingest from bringing back the events of the person's refused requests."""

    def is_theirs(field: str, text: str) -> bool:
        return bool(found.accepted(matches_in([(field, text)], found.text)))

    for each in found.requests:
        if source := services.config.sources.get(each.source):
            for event in claimed_events(each.request, source, LARGEST_BODY):
                traces.note_erased(services, source, event, is_theirs)


def _spooled_markers(found: SearchResult) -> Iterator[Marker]:
    """Yield the markers that `ingestion.identify` has just written for the person's spooled events."""
    for events in found.spooled.values():
        for each in events:
            if each.fingerprint and found.is_in(each.record.id):
                yield Marker(each.record.source, each.fingerprint, each.record.id)


def _pass_on_debounce(services: Services, erased: EventJobs, windows: Sequence[Window]) -> None:
    """If the event was the latest of a debounced burst and had not run, run the next latest in its place.

    `erased` is the event as it stood before. Call this only after all of the person's events have been erased.
    """
    for job in erased.jobs.values():
        if job.debounce and lifecycle.if_open(job) and job.status != "processing":
            joined = [each.pk for window in windows if window.latest == job.pk for each in window.members]
            _run_latest(services, job.superseded or joined, job.handler)


def _run_latest(services: Services, pks: Sequence[str], handler: str) -> None:
    """Replay the last of these events that can still run, and record that it replaces those before it."""
    table, earlier = services.table, list(pks)
    while earlier:
        event = table.event(earlier.pop())
        job = event.jobs.get(handler) if event else None
        if event and job and job.status == "superseded" and not why_not_replay(event, services.clock(), handler):
            table.change(job, lambda job: replace(job, superseded=tuple(earlier)))
            changes.replay(services, event, handler=handler)
            return
