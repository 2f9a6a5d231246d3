"""Finds one person's data wherever it is kept, to export it or erase it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from webhook_inbox import payload
from webhook_inbox.aws.dynamodb.table import Marker
from webhook_inbox.aws.s3 import new_key
from webhook_inbox.errors import ConfigError, InboxError
from webhook_inbox.model import erasures, event_jobs, lifecycle, retention
from webhook_inbox.model.debounce import Window
from webhook_inbox.model.event import EventRecord, event_key
from webhook_inbox.model.event_jobs import EventJobs, IncomingEvent
from webhook_inbox.model.job import Job
from webhook_inbox.model.leases import StepMark
from webhook_inbox.model.versions import UPGRADE, LaterVersion
from webhook_inbox.payload.search import Match, matches, matches_in, may_hold
from webhook_inbox.quarantine import traces
from webhook_inbox.quarantine.store import claimed_events
from webhook_inbox.runtime import ingestion
from webhook_inbox.runtime.services import Services
from webhook_inbox.runtime.store import Store, decompress
from webhook_inbox.senders.engine import LARGEST_BODY
from webhook_inbox.tools.admin import bursts, kept_results, quarantine, scheduled

Progress = Callable[[], object]

# Anything shorter, such as "7", is in nearly every payload.
SHORTEST_TEXT = 3
_STEPS = "(steps)"
# How a PDF and a zip file, such as Word's, begin. Their text is compressed, so a search cannot read it.
_DOCUMENT_MARKS = (b"%PDF-", b"PK\x03\x04", b"JVBERi0", b"UEsDBB")  # The last two are the same in base64.


@dataclass
class SearchResult:
    text: str
    fields: Sequence[str] = ()
    """If there are any, only matches at these paths count."""
    events: list[EventRecord] = field(default_factory=list)
    spooled: dict[str, list[IncomingEvent]] = field(default_factory=dict)
    """The matching events of each spool object."""
    objects: set[str] = field(default_factory=set)
    """Every matching body in S3, including those that no event names any longer."""
    requests: list[quarantine.Found] = field(default_factory=list)
    """Refused requests in quarantine."""
    overtaken: bool = False
    """One of them left quarantine between the search and the erasure, and may now be an event."""
    markers: list[Marker] = field(default_factory=list)
    results: list[StepMark] = field(default_factory=list)
    """The marks whose kept results are the person's."""
    windows: list[Window] = field(default_factory=list)
    """Every debounce that is under way."""
    matched: dict[str, list[str]] = field(default_factory=dict)
    """The fields that matched, by the key of the event or the mark."""
    left_out: dict[Match, EventRecord | None] = field(default_factory=dict)
    """Where the text may be someone else's, each with one event that has it there. None for a kept result."""
    with_documents: list[EventRecord] = field(default_factory=list)
    """Events that did not match, but hold a document whose text could not be searched."""
    unsearched: int = 0
    """Items and spool objects that a newer release stored."""

    def consider(self, record: EventRecord, packed_body: bytes | None, folded: Job | None = None) -> bool:
        """Whether the event is the person's. It notes the fields that say so, or that leave it in doubt."""
        body = _unpacked(packed_body)
        found = matches(body, record.content_type, self.text)
        found += _matches_beside_the_body(record, self.text)
        if folded:
            found += _matches_in_job(folded, self.text)
        is_theirs = self.note(record.pk, found, record)
        if not is_theirs and any(mark in body for mark in _DOCUMENT_MARKS):
            self.with_documents.append(record)
        return is_theirs

    def note(self, pk: str, found: list[Match], record: EventRecord | None = None) -> bool:
        if fields := self.accepted(found):
            self.matched[pk] = list(dict.fromkeys([*self.matched.get(pk, ()), *fields]))
        elif pk not in self.matched:
            self.left_out.update(
                (match, record or self.left_out.get(match)) for match in found if self._is_searched(match)
            )
        return bool(fields)

    def accepted(self, found: list[Match]) -> list[str]:
        """The fields that count. Naming a field says that a number in it is an id."""
        kinds = ("whole", "number") if self.fields else ("whole",)
        return [match.field for match in found if match.kind in kinds and self._is_searched(match)]

    def _is_searched(self, match: Match) -> bool:
        return not self.fields or any(map(match.is_within, self.fields))

    def is_in(self, label: str) -> bool:
        """For the id and type of an event that is known to be the person's, where any trace of the text goes."""
        return may_hold(label, self.text)

    def pass_over(self) -> None:
        self.unsearched += 1

    def check_complete(self) -> None:
        """Call this last, so that what could be read is dealt with all the same."""
        if self.unsearched:
            raise InboxError(
                f"This is incomplete: a newer Webhook Inbox stored {self.unsearched:,} of the inbox's records, "
                f"which this one cannot search. {UPGRADE} Then run this again."
            )
        if self.overtaken:
            raise InboxError("This is incomplete: a request of theirs has just left quarantine. Run this again.")

    @property
    def records(self) -> list[EventRecord]:
        """Stored or spooled, each event once."""
        spooled = (incoming.record for events in self.spooled.values() for incoming in events)
        return list({record.pk: record for record in (*spooled, *self.events)}.values())


def search(
    services: Services, text: str, progress: Progress = lambda: None, *, fields: Sequence[str] = ()
) -> SearchResult:
    """Looks in the order that an event moves, so that one on its way from the spool to the table is not missed."""
    found = SearchResult(text.strip(), fields)
    if len(found.text) < SHORTEST_TEXT:
        raise ConfigError(f"Give at least {SHORTEST_TEXT} characters: a whole e-mail address or customer id.")
    for path in fields:
        try:
            payload.check_path(path)
        except ValueError as error:
            raise ConfigError(f"--field: {error}") from None
    found.requests = list(quarantine.search(services, found.text, found.accepted, found.pass_over, progress))
    for key in services.spool.object_keys():
        try:
            if events := [each for each in services.spool.get(key) if found.consider(each.record, each.record.body)]:
                found.spooled[key] = events
        except LaterVersion:
            found.pass_over()
        progress()
    _search_store(services.store, found, progress)
    return found


def _search_store(store: Store, found: SearchResult, progress: Progress) -> None:
    """An object is read with its event, which knows its format. Then come those that no event names."""
    unread = set[str]()
    for key in store.bucket.keys("bodies"):
        unread.add(key)
        progress()
    markers, results, in_jobs = list[Marker](), list[StepMark](), dict[str, list[Match]]()

    def consider(record: EventRecord, folded: Job | None = None) -> None:
        unread.discard(record.s3_key or "")
        if found.consider(record, store.bucket.get(record.s3_key) if record.s3_key else record.body, folded):
            found.events.append(record)

    for item in store.table.scan(EventRecord, StepMark, Window):
        match item:
            case EventRecord():
                consider(item)
            case Job(folded_into=EventRecord() as record):
                consider(record, item)
            case Job() if in_job := _matches_in_job(item, found.text):
                in_jobs.setdefault(item.pk, []).extend(in_job)
            case StepMark() if item.kept:
                results.append(item)
            case Window() if item.members:
                found.windows.append(item)
            case Marker() if found.is_in(item.id):
                markers.append(item)
            case LaterVersion():
                found.pass_over()
        progress()
    _add_events_of_jobs(store, found, in_jobs)
    found.objects.update(record.s3_key for record in found.events if record.s3_key)
    found.results = [mark for mark in results if _is_theirs(mark, found)]
    owners = {record.idempotency_key for record in found.records}
    for key in unread:
        is_copy = key.rpartition(".")[2] in owners
        if is_copy or found.accepted(matches(_unpacked(store.bucket.get(key)), "", found.text)):
            found.objects.add(key)
        progress()
    found.markers = [
        marker
        for marker in markers
        if event_key(marker.source, marker.id) in found.matched
        or found.accepted(matches_in([("(id)", marker.id)], found.text))
    ]


def _add_events_of_jobs(store: Store, found: SearchResult, in_jobs: dict[str, list[Match]]) -> None:
    known = {record.pk for record in found.events}
    for record in store.table.records(list(in_jobs)):
        if found.note(record.pk, in_jobs[record.pk], record) and record.pk not in known:
            found.events.append(record)


def _is_theirs(mark: StepMark, found: SearchResult) -> bool:
    """A kept result is the person's if its event is, if it mentions them, or if they are its key."""
    if mark.done_by in found.matched:
        found.matched[mark.pk] = ["(event)"]
    by_key = [Match(_STEPS, "whole")] if kept_results.has_key(mark, found.text) else []
    found.note(mark.pk, by_key + matches_in([(_STEPS, mark.step), (_STEPS, mark.result_text)], found.text))
    return mark.pk in found.matched


def _unpacked(packed: bytes | None) -> bytes:
    return decompress(packed) if packed else b""


def _matches_beside_the_body(record: EventRecord, text: str) -> list[Match]:
    headers = ((f"(headers).{name}", value) for name, value in record.headers.items())
    return matches_in([("(id)", record.id), ("(type)", record.type), *headers], text)


def _matches_in_job(job: Job, text: str) -> list[Match]:
    texts = [("(errors)", attempt.error) for attempt in job.history]
    texts += [(_STEPS, each) for name, step in job.steps.items() for each in (name, step.result or "")]
    return matches_in([*texts, *[(_STEPS, text)] * kept_results.used_key(job, text)], text)


def anonymous_summary(record: EventRecord, text: str) -> dict[str, str]:
    """What a receipt may say of an event: not its id or its type, if that holds the person's."""
    event_id, event_type = ("" if may_hold(each, text) else each for each in (record.id, record.type))
    return {"source": record.source, "id": event_id, "type": event_type, "status": record.status}


def export(services: Services, found: SearchResult) -> Iterator[tuple[EventRecord, bytes | None]]:
    """Each event with its payload, oldest first. What is past its retention stays unreadable."""
    for stored in sorted(found.records, key=lambda record: record.received_at):
        record = retention.as_of(stored, services.clock())
        if record == stored or found.accepted(_matches_beside_the_body(record, found.text)):
            yield record, services.store.body(record)


def erase(services: Services, found: SearchResult, progress: Progress = lambda: None) -> list[EventRecord]:
    """Tombstones are written before anything is deleted, so that no copy can come back. Safe to repeat.

    Returns the events that were unfinished or failed, and so will now never be handled.
    """
    store, unfinished = services.store, list[EventJobs]()

    def erased(record: EventRecord) -> EventRecord:
        return retention.erase(record, services.clock(), forget=found.is_in)

    spooled = [ingestion.identify(services, incoming) for events in found.spooled.values() for incoming in events]
    records = {record.pk: record for record in (*spooled, *found.events)}
    markers = {*found.markers, *_spooled_markers(found)}
    _remember(services, list(records), found.results, markers)
    if keys := {each.key for each in found.requests}:
        _leave_traces(services, found)
        found.overtaken = not keys <= set(quarantine.stored(services))
        quarantine.remove(services, keys)
    for mark in found.results:  # Before their events, since a tombstone would not lead a second search to them.
        kept_results.erase(store.table, mark)
    for record in records.values():
        last = _erase_event(store, record, erased)
        if last and any(map(lifecycle.if_open, last.jobs.values())):
            unfinished.append(last)
        progress()
    scheduled.give_back_slots(services, [job for event in unfinished for job in event.jobs.values()])
    for marker in markers:
        store.anonymise(marker, services.config.shards)
    for key in found.spooled:
        # Tombstones take their events' places, since the watchdog may hold a position in this object.
        if events := services.spool.get(key):
            services.spool.put(
                [IncomingEvent(erased(e.record), e.fingerprint) if e.record.pk in found.matched else e for e in events],
                key,
            )
    for key in sorted(found.objects):
        store.bucket.delete(key)
    for event in unfinished:
        bursts.pass_on(services, event, found.windows)
    return [replace(event.record, status=event.status) for event in unfinished]


def _remember(services: Services, events: list[str], results: list[StepMark], markers: set[Marker]) -> None:
    """Before anything is erased, since a second search would not find it. The watchdog reads this after a restore."""
    keys = [*events, *(mark.pk for mark in results), *(marker.pk for marker in markers)]
    for record in erasures.records(keys):
        services.store.bucket.put(new_key(erasures.FOLDER, services.clock()), record)


def _leave_traces(services: Services, found: SearchResult) -> None:
    """Keep catch-up and ingest from bringing back the events of the person's refused requests."""

    def is_theirs(field: str, text: str) -> bool:
        return bool(found.accepted(matches_in([(field, text)], found.text)))

    for each in found.requests:
        if source := services.config.sources.get(each.source):
            for event in claimed_events(each.request, source, LARGEST_BODY):
                traces.note_erased(services, source, event, is_theirs)


def _erase_event(store: Store, record: EventRecord, erased: Callable[[EventRecord], EventRecord]) -> EventJobs | None:
    """Returns the event as it last stood."""
    seen = list[EventJobs]()

    def rule(event: EventJobs) -> EventJobs | None:
        seen.append(event)
        return event_jobs.with_record(event, erased(event.record))

    tombstone = store.table.change_event(store.table.event(record.pk) or EventJobs.new(record), rule)
    if tombstone is None:
        return None
    kept_results.erase_made_by(store.table, seen[-1])  # It may have run a step since the search.
    store.clean(tombstone)
    return seen[-1]


def _spooled_markers(found: SearchResult) -> Iterator[Marker]:
    """Those that settling the spooled events' identities has written since the search."""
    for events in found.spooled.values():
        for each in events:
            if each.fingerprint and found.is_in(each.record.id):
                yield Marker(each.record.source, each.fingerprint, each.record.id)
