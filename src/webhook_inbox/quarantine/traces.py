"""What the inbox remembers about the events that refused requests claim to hold.

Anyone can put any id in a refused request, so such a request never leaves a tombstone. It leaves a trace instead, which
stops a trusted event only for a reason that the request's author cannot make up. Either the inbox has had that very
event, or the trusted event itself names a person who was erased.
"""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from webhook_inbox.aws.dynamodb import attributes
from webhook_inbox.config import Source
from webhook_inbox.model.item import Format2Item, digest, with_tenant
from webhook_inbox.model.retention import REMEMBERED_FOR
from webhook_inbox.payload.search import field_texts
from webhook_inbox.runtime.ingestion import lacking, longer_id
from webhook_inbox.runtime.services import Services
from webhook_inbox.senders import ExtractedEvent

# A real event needs only a few marks. The limit keeps forgeries from making an item too large to store.
_MOST_MARKS = 1000


class Trace(Format2Item, frozen=True, kw_only=True, tag="trace"):
    """What is known about an event whose id appears in a refused request."""

    marks: tuple[str, ...] = ()
    """Hashes. Each stands for an event that has been stored, or for a field whose text has been erased."""


def trace_key(source: str, event: ExtractedEvent) -> str:
    return f"trace#{source}#{with_tenant(event.tenant, source, event.id or '')}"


def note_stored(services: Services, source: Source, events: Sequence[ExtractedEvent]) -> None:
    """Leave a trace for each event that the inbox already has, since its record may expire before the request does."""
    new = set(map(id, lacking(services, source, events)))
    for event in events:
        if id(event) not in new:
            _add(services, source, event, [_stored_mark(source, event)])


def note_erased(
    services: Services, source: Source, event: ExtractedEvent, is_theirs: Callable[[str, str], bool]
) -> None:
    """Leave a trace of the fields in which this event names an erased person.

    `is_theirs` is called with each field and its text.
    """
    texts = field_texts(event.body, event.content_type)
    if marks := [_field_mark(event, field, text) for field, text in texts if is_theirs(field, text)]:
        _add(services, source, event, marks)


def without_traced(services: Services, source: Source, events: Sequence[ExtractedEvent]) -> list[ExtractedEvent]:
    """Return the trusted events that no trace stops, in their order."""
    keys = {trace_key(source.name, event) for event in events if event.id}
    items = services.table.batch_get([attributes.key(pk) for pk in sorted(keys)])
    traces = {item["pk"]["S"]: attributes.decode(Trace, item) for item in items}

    def is_stopped(event: ExtractedEvent) -> bool:
        trace = traces.get(trace_key(source.name, event))
        return trace is not None and not _marks_of(source, event).isdisjoint(trace.marks)

    return [event for event in events if not is_stopped(event)]


def _add(services: Services, source: Source, event: ExtractedEvent, marks: Sequence[str]) -> None:
    expires = int(services.clock() + REMEMBERED_FOR)

    def with_marks(trace: Trace) -> Trace:
        joined = tuple(dict.fromkeys((*trace.marks, *marks)))
        return replace(trace, marks=joined[:_MOST_MARKS], expires=expires)

    services.table.change(services.table.load(Trace(pk=trace_key(source.name, event))), with_marks)


def _marks_of(source: Source, event: ExtractedEvent) -> set[str]:
    texts = field_texts(event.body, event.content_type)
    return {_stored_mark(source, event), *(_field_mark(event, field, text) for field, text in texts)}


def _stored_mark(source: Source, event: ExtractedEvent) -> str:
    """Return the mark of a stored event. It hashes the longer id, which tells apart two events with the same id."""
    return digest(longer_id(source.sender, event))


def _field_mark(event: ExtractedEvent, field: str, text: str) -> str:
    """Return the mark of an erased field. It includes the event's id, without which nobody can test guesses at it."""
    return digest(str(event.id), field, text)
