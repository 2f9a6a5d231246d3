"""Turns a listed body into events, and finds which of them the inbox lacks. Catch-up and `inbox ingest` share it."""

from collections.abc import Iterable, Sequence
from datetime import datetime

import msgspec
from msgspec.structs import replace

from webhook_inbox.api.listed import Listed
from webhook_inbox.config import Source
from webhook_inbox.model.event import EventRecord, Origin, event_key
from webhook_inbox.model.event_jobs import IncomingEvent
from webhook_inbox.payload.content_types import JSON
from webhook_inbox.quarantine import traces
from webhook_inbox.quarantine.reasons import REASONS
from webhook_inbox.runtime import ingestion
from webhook_inbox.runtime.services import Services
from webhook_inbox.senders import Delivery, ExtractedEvent, Refused, Sender
from webhook_inbox.senders.declare.templates import fields_of
from webhook_inbox.senders.extract.events import MAX_LABEL, bounded_id
from webhook_inbox.senders.extract.listed import extract_listed, id_header
from webhook_inbox.senders.extract.times import occurrence_time

_JSON_WRITER = msgspec.json.Encoder(decimal_format="number")


class Unusable(Exception):
    """A listed body cannot become an event. The message says why, and quotes no payload."""


class Unidentified(Unusable):
    """The body lacks an id or a type that only its delivery had, and that a `Listed` can supply."""


def events_of(sender: Sender, listed: Listed) -> list[ExtractedEvent]:
    """Return the events that a delivery of this body would have made. Raises Unusable."""
    given_id = "" if listed.id is None else str(listed.id).strip()
    headers = {name.lower(): str(value) for name, value in (listed.headers or {}).items()}
    if given_id and (name := id_header(sender)):
        headers.setdefault(name, given_id)
    is_text = isinstance(listed.body, bytes | str)
    delivery = Delivery("POST", {"content-type": JSON} | headers, _bytes_of(listed.body))
    try:
        events = extract_listed(sender, delivery, "" if is_text else JSON)
    except Refused as refused:
        raise Unusable(REASONS[refused.reason].explanation) from None
    if len(events) > 1 and not all(event.id for event in events):
        raise Unidentified("it is a batch, and each of its events needs an id of its own")
    return [_completed(sender, event, listed, given_id) for event in events]


def _bytes_of(body: object) -> bytes:
    if isinstance(body, bytes):
        return body
    try:
        if isinstance(body, str):
            return body.encode()
        return _JSON_WRITER.encode(body)
    except (TypeError, ValueError):
        raise Unusable("its body is not bytes, text or a value for JSON") from None


def _completed(sender: Sender, event: ExtractedEvent, listed: Listed, given_id: str) -> ExtractedEvent:
    """Fill in the id, type and time that the body lacks from those given beside it. Raises Unusable."""
    if event.unreadable:
        raise Unusable(event.unreadable)
    if not (event.id or given_id):
        raise Unidentified("it has no id")
    event_type = event.type or str(listed.type or "").strip()
    if not event_type and any(field.kind == "header" for field in fields_of(sender.type)):
        raise Unidentified("it has no type, which a delivery has in a header")
    if len(event_type) > MAX_LABEL or not event_type.isprintable():
        raise Unusable(f"its type is not a line of up to {MAX_LABEL} characters")
    occurred_at = event.occurred_at or _time_of(listed.occurred_at)
    return replace(event, id=_id_of(event.id, given_id), type=event_type, occurred_at=occurred_at)


def _id_of(found: str | None, given: str) -> str:
    """Return the id that the declaration found, or else the id that was given beside the body.

    GitHub's declaration appends an app's installation to the id. If the given id has that suffix already, the found one
    has it twice, so the given one is used.
    """
    if not found:
        return bounded_id(given)
    if given and found.startswith(given) and given.endswith(found.removeprefix(given)):
        return bounded_id(given)
    return found


def _time_of(given: datetime | float | str | None) -> float | None:
    if given is None or not (text := str(given).strip()):
        return None
    if (time := occurrence_time(text)) is None:
        raise Unusable('its occurred_at is neither a Unix time nor one such as "2027-03-25T10:30:00Z"')
    return time


def is_before(event: ExtractedEvent, time: float) -> bool:
    """Return whether the event is known to have occurred before `time`."""
    return event.occurred_at is not None and event.occurred_at < time


def prepare(services: Services, source: Source, event: ExtractedEvent, origin: Origin) -> IncomingEvent:
    """Return the event as it will be stored, after the source's `keep` is applied. Raises Unusable."""
    try:
        return ingestion.prepare(services, source, event, services.clock(), origin)
    except Refused as refused:
        raise Unusable(REASONS[refused.reason].explanation) from None


def stored(services: Services, source: str, ids: Iterable[str]) -> dict[str, EventRecord]:
    """Return the records that the inbox has for these ids. A batch read costs far less than a refused write."""
    keys = {event_key(source, event_id): event_id for event_id in ids}
    return {keys[record.pk]: record for record in services.table.records(list(keys))}


def missing(services: Services, source: Source, events: Sequence[ExtractedEvent]) -> list[ExtractedEvent]:
    """Return the events that the inbox lacks, oldest first."""
    found = traces.without_traced(services, source, ingestion.lacking(services, source, events))
    return sorted(found, key=lambda event: event.occurred_at or 0)
