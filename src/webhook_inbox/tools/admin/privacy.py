"""Finds one person's data wherever it is kept, and exports it. `erasure` erases it."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from webhook_inbox.aws.dynamodb.table import Marker
from webhook_inbox.errors import ConfigError, InboxError
from webhook_inbox.model import leases, retention
from webhook_inbox.model.debounce import Window
from webhook_inbox.model.event import EventRecord, event_key
from webhook_inbox.model.event_jobs import IncomingEvent
from webhook_inbox.model.job import Job
from webhook_inbox.model.leases import StepMark
from webhook_inbox.model.versions import UPGRADE, LaterVersion
from webhook_inbox.payload.search import Match, matches, matches_in, may_hold
from webhook_inbox.quarantine.store import Quarantine
from webhook_inbox.runtime import ingestion
from webhook_inbox.runtime.services import Services
from webhook_inbox.runtime.store import Store, decompress
from webhook_inbox.tools.admin import quarantine, tenants

Progress = Callable[[], object]

# A search needs this many characters, since a text such as "7" is in nearly every payload.
SHORTEST_TEXT = 3
_STEPS = "(steps)"
_TENANT = "(tenant)"
# A PDF and a zip file, such as Word's, begin with these bytes, which are given plain and in base64. Their text is
# compressed, so a search cannot read it.
_DOCUMENT_MARKS = (b"%PDF-", b"PK\x03\x04", b"JVBERi0", b"UEsDBB")


@dataclass
class SearchResult:
    text: str
    fields: Sequence[str] = ()
    """The paths to search. If there are none, a match anywhere counts."""
    tenant: str | None = None
    sources: Collection[str] = ()
    """The sources whose events count. If there are none, all do."""
    events: list[EventRecord] = field(default_factory=list)
    spooled: dict[str, list[IncomingEvent]] = field(default_factory=dict)
    """The matching events of each spool object."""
    objects: set[str] = field(default_factory=set)
    """Every matching body in S3, including those that no event names any longer."""
    requests: list[quarantine.Found] = field(default_factory=list)
    """The matching requests in quarantine."""
    overtaken: bool = False
    """Whether one of those requests left quarantine between the search and the erasure, and may now be an event."""
    markers: list[Marker] = field(default_factory=list)
    results: list[StepMark] = field(default_factory=list)
    """The marks whose kept results are the person's."""
    windows: list[Window] = field(default_factory=list)
    """Every debounce that is under way."""
    cancelled: list[Job] = field(default_factory=list)
    """The cancelled jobs whose reason has the text, in the id or the type of the event that cancelled them."""
    matched: dict[str, list[str]] = field(default_factory=dict)
    """The fields that matched, by the key of the event or the mark."""
    left_out: dict[Match, EventRecord | None] = field(default_factory=dict)
    """The matches that may be someone else's, each with one event that has it, or with None for a kept result."""
    with_documents: list[EventRecord] = field(default_factory=list)
    """The events that did not match, but hold a document whose text could not be searched."""
    trimmed: Collection[str] = ()
    """The sources whose `keep` drops fields on arrival."""
    incomplete: dict[str, str] = field(default_factory=dict)
    """The source of each event that did not match, but has lost fields to `mask` or `keep`, by the event's key."""
    unsearched: int = 0
    """How many items and spool objects could not be searched, because a newer release stored them."""

    def covers(self, source: str, tenant: str | None) -> bool:
        return self.tenant in (None, tenant) and (source in self.sources or not self.sources)

    def consider(self, record: EventRecord, packed_body: bytes | None, folded: Job | None = None) -> bool:
        """Return whether the event is the person's, and note the fields that say so or that leave it in doubt."""
        if not self.covers(record.source, record.tenant):
            return False
        body = _unpacked(packed_body)
        found = matches(body, record.content_type, self.text)
        found += _matches_beside_the_body(record, self.text)
        if folded:
            found += _matches_in_job(folded, self.text)
        is_theirs = self.note(record.pk, found, record)
        if not is_theirs and any(mark in body for mark in _DOCUMENT_MARKS):
            self.with_documents.append(record)
        if not is_theirs and body and (record.loss == "masked" or record.source in self.trimmed):
            self.incomplete[record.pk] = record.source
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
        """Return the fields whose matches count. A number counts only in a field that the operator has named."""
        kinds = ("whole", "number") if self.fields else ("whole",)
        return [match.field for match in found if match.kind in kinds and self._is_searched(match)]

    def _is_searched(self, match: Match) -> bool:
        return not self.fields or any(map(match.is_within, self.fields))

    def is_in(self, label: str) -> bool:
        """Return whether an id or a type has any trace of the text. Use it only for an event that is the person's."""
        return may_hold(label, self.text)

    def pass_over(self) -> None:
        self.unsearched += 1

    def check_complete(self) -> None:
        """Raise InboxError if anything was missed. Call this last, so that the rest is exported or erased first."""
        if self.unsearched:
            raise InboxError(
                f"This is incomplete: a newer Webhook Inbox stored {self.unsearched:,} of the inbox's records, "
                f"which this one cannot search. {UPGRADE} Then run this again."
            )
        if self.overtaken:
            raise InboxError("This is incomplete: a request of theirs has just left quarantine. Run this again.")

    @property
    def records(self) -> list[EventRecord]:
        """The matching events from the table and the spool, each only once."""
        spooled = (incoming.record for events in self.spooled.values() for incoming in events)
        return list({(record.pk, record.tenant): record for record in (*spooled, *self.events)}.values())


def search(
    services: Services,
    text: str,
    progress: Progress = lambda: None,
    *,
    fields: Sequence[str] = (),
    source: str | None = None,
    tenant: str | None = None,
) -> SearchResult:
    """Search the quarantine, the spool and then the table. Events move in that order, so none is missed on its way."""
    found = SearchResult(text.strip(), fields, tenant, [source] if source else [])
    if tenant:
        found.sources = tenants.sources_with(services, source)
    if len(found.text) < SHORTEST_TEXT:
        raise ConfigError(f"Give at least {SHORTEST_TEXT} characters: a whole e-mail address or customer id.")
    found.trimmed = [name for name, each in services.config.sources.items() if each.keep]
    names: Collection[str | None] = found.sources or (None,)
    keys = [key for name in names for key in quarantine.stored(services, name, tenant)]
    found.requests = list(quarantine.search(services, keys, found.text, found.accepted, found.pass_over, progress))
    for key in services.spool.object_keys():
        try:
            if events := [each for each in _spooled(services, key) if found.consider(each.record, each.record.body)]:
                found.spooled[key] = events
        except LaterVersion:
            found.pass_over()
        progress()
    _search_store(services.store, found, progress)
    return found


def of_tenant(services: Services, tenant: str, source: str | None, progress: Progress = lambda: None) -> SearchResult:
    """Find all that is kept for one tenant, in the order that `search` does, but through the table's index."""
    found = SearchResult("", tenant=tenant, sources=tenants.sources_with(services, source))
    table, indexes = services.table, services.indexes()
    for name in found.sources:
        for key in quarantine.stored(services, name, tenant):
            if request := Quarantine(services, name).get(key):
                found.requests.append(quarantine.Found(name, key, request, [_TENANT]))
    for key in services.spool.object_keys():
        if events := [each for each in _spooled(services, key) if found.covers(each.record.source, each.record.tenant)]:
            found.spooled[key] = events
    for name in found.sources:
        for record in table.records(entry.pk for entry in indexes.of_tenant(name, tenant)):
            if record.tenant == tenant and record.loss != "erased":
                found.events.append(record)
            progress()
        marks = (StepMark(pk=pk) for pk in indexes.remains_of(name, tenant) if pk.startswith("lock#"))
        found.results += (mark for mark in table.load_all(marks) if mark.kept)
    found.matched = {each.pk: [_TENANT] for each in (*found.records, *found.results)}
    return found


def _spooled(services: Services, key: str) -> list[IncomingEvent]:
    """Return a spool object's events, none of them under a key that another tenant's event has."""
    return [replace(each, record=ingestion.locate(services, each.record)) for each in services.spool.get(key)]


def _search_store(store: Store, found: SearchResult, progress: Progress) -> None:
    """Search each item with its body, whose format the event knows. Then search the bodies that no event names."""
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
        is_covered = isinstance(item, Job | StepMark) and found.covers(item.source, item.tenant)
        if isinstance(item, Job) and is_covered and item.status == "cancelled" and found.is_in(item.reason):
            found.cancelled.append(item)
        match item:
            case EventRecord():
                consider(item)
            case Job(folded_into=EventRecord() as record):
                consider(record, item)
            case Job() if is_covered and (in_job := _matches_in_job(item, found.text)):
                in_jobs.setdefault(item.pk, []).extend(in_job)
            case StepMark() if is_covered and item.kept:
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
    owners = {record.pk.rpartition("#")[2] for record in found.records}
    for key in unread:
        is_copy = key.rpartition(".")[2] in owners
        if is_copy or (not found.sources and found.accepted(matches(_unpacked(store.bucket.get(key)), "", found.text))):
            found.objects.add(key)
        progress()
    found.markers = [
        marker
        for marker in markers
        if event_key(marker.source, marker.id, marker.tenant) in found.matched
        or (
            found.covers(marker.source, marker.tenant) and found.accepted(matches_in([("(id)", marker.id)], found.text))
        )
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
    in_mark = matches_in([(_STEPS, mark.step), (_STEPS, mark.result_text)], found.text)
    if _has_key(mark, found.text):
        in_mark.insert(0, Match(_STEPS, "whole"))
    found.note(mark.pk, in_mark)
    return mark.pk in found.matched


def _has_key(mark: StepMark, text: str) -> bool:
    candidates = (leases.for_step(hashed, mark.source, mark.tenant) for hashed in _hashes(mark.step, text))
    return any(each.pk == mark.pk for pair in candidates for each in pair)


def _used_key(job: Job, text: str) -> bool:
    return any(hashed in _hashes(name, text) for name, hashed in job.keyed_steps_run)


def _hashes(step: str, text: str) -> set[str]:
    """Return the step's hashes for the text in three letter cases, since only a hash of its key is stored."""
    return {leases.step_hash(step, key) for key in (text, text.lower(), text.upper())}


def _unpacked(packed: bytes | None) -> bytes:
    return decompress(packed) if packed else b""


def _matches_beside_the_body(record: EventRecord, text: str) -> list[Match]:
    headers = ((f"(headers).{name}", value) for name, value in record.headers.items())
    return matches_in([("(id)", record.id), ("(type)", record.type), *headers], text)


def _matches_in_job(job: Job, text: str) -> list[Match]:
    texts = [("(errors)", attempt.error) for attempt in job.history]
    texts += [("(notes)", attempt.note) for attempt in job.history]
    texts += [(_STEPS, each) for name, step in job.steps.items() for each in (name, step.result or "")]
    if _used_key(job, text):
        texts.append((_STEPS, text))
    return matches_in(texts, text)


def anonymous_summary(record: EventRecord, text: str) -> dict[str, str]:
    """Describe an event for a receipt, leaving out an id or a type that names the person."""
    event_id, event_type = ("" if text and may_hold(each, text) else each for each in (record.id, record.type))
    return {"source": record.source, "id": event_id, "type": event_type, "status": record.status}


def export(services: Services, found: SearchResult) -> Iterator[tuple[EventRecord, bytes | None]]:
    """Yield each event with its payload, oldest first. A payload that is past its retention is left out."""
    for stored in sorted(found.records, key=lambda record: record.received_at):
        record = retention.as_of(stored, services.clock())
        if record == stored or not found.text or found.accepted(_matches_beside_the_body(record, found.text)):
            yield record, services.store.body(record)
