"""Adds the events of a sender's export, in JSON or JSON Lines. The whole file is checked before any is stored."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from webhook_inbox.api.listed import Listed
from webhook_inbox.catch_up import listed_events, period
from webhook_inbox.config import Source
from webhook_inbox.errors import ConfigError, suggest
from webhook_inbox.model.retention import REMEMBERED_FOR
from webhook_inbox.payload import TooLarge
from webhook_inbox.payload.json_text import children, load_json
from webhook_inbox.runtime import ingestion
from webhook_inbox.runtime.services import Services
from webhook_inbox.senders import ExtractedEvent
from webhook_inbox.senders.declare import catalogue
from webhook_inbox.senders.declare.templates import each, fields_of
from webhook_inbox.senders.extract.listed import plain_ids
from webhook_inbox.tools.admin import input_files
from webhook_inbox.tools.admin.input_files import JsonValue

_ENVELOPE_KEYS = Listed._fields
_FORMS = "Write one event on each line, or one JSON list of events."
# The APIs of Stripe, Paddle and WorkOS list events under "data", and PayPal's under "events".
_LISTS_IN_REPLIES = ("data", "events")


class Plan(NamedTuple):
    """What ingesting a file would do."""

    new: list[ExtractedEvent]
    """The events that the inbox lacks, oldest first."""
    known: int
    """How many events are already in the inbox, or repeat an earlier one in the file."""
    old: int
    """How many events are too old for the inbox to know whether they ran."""
    ids_changed_at: float | None
    """When the source's ids changed, if that is what makes earlier events too old."""

    @property
    def undated(self) -> int:
        return len([event for event in self.new if event.occurred_at is None])


class _Envelope(msgspec.Struct):
    id: str | int | None = None
    type: str | None = None
    occurred_at: str | int | float | None = None
    headers: dict[str, str] | None = None


def read(
    services: Services, source: Source, data: bytes, *, envelope: bool, tenant: str | None = None
) -> list[ExtractedEvent]:
    """Return the file's events. Raises ConfigError for the first bad value.

    With `envelope`, each item is an object that holds a body beside the other fields of a `Listed`.
    """
    text = input_files.text_of(data)
    events = []
    for item in _items_of_file(text, source, envelope):
        try:
            found = [_as_tenants(event, source, tenant) for event in _events_of(item.text, source, envelope)]
            if source.keep:  # `keep` refuses an event of which it would leave nothing, so try that now.
                for event in found:
                    listed_events.prepare(services, source, event, "ingest")
        except (listed_events.Unusable, TooLarge) as error:
            problem = str(error) if str(error).endswith((".", "?")) else f"{error}."
            if isinstance(error, listed_events.Unidentified):
                problem += _how_to_identify(source, envelope)
            raise input_files.error_at(text, item.offset, problem) from None
        events += found
    if not events:
        raise ConfigError(f"The file holds no events. {_FORMS}")
    return events


def _as_tenants(event: ExtractedEvent, source: Source, tenant: str | None) -> ExtractedEvent:
    """Give the event the tenant that the operator has named. Raises Unusable if it names another, or needs one."""
    if tenant and event.tenant not in (None, tenant):
        raise listed_events.Unusable(f'it belongs to tenant "{event.tenant}". Take it out, or leave out --tenant')
    is_in_header = any(field.kind == "header" for field in fields_of(source.sender.tenant))
    if is_in_header and not (tenant or event.tenant):
        raise listed_events.Unusable("it has no tenant, which a delivery has in a header. Add --tenant NAME")
    return msgspec.structs.replace(event, tenant=tenant or event.tenant)


def _items_of_file(text: str, source: Source, envelope: bool) -> Iterator[JsonValue]:
    for value in input_files.json_values(text):
        try:
            items = _items(value, source, envelope)
        except (RecursionError, ValueError):
            raise input_files.error_at(text, value.offset, input_files.TOO_COMPLEX) from None
        yield from items


def _items(value: JsonValue, source: Source, envelope: bool) -> Iterable[JsonValue]:
    """Return the items of a list, or of a saved reply of the sender's API. Any other value is one item."""
    if value.text.startswith("[") and (envelope or not _delivers_lists(source)):
        return [item for child in value.children().values() for item in _items_of_reply(child, source)]
    return _items_of_reply(value, source)


def _items_of_reply(value: JsonValue, source: Source) -> Iterable[JsonValue]:
    """Return the events that a saved reply of the sender's API lists, or else the value itself."""
    if not value.text.startswith("{"):
        return [value]
    fields = value.children()
    for name in _LISTS_IN_REPLIES:
        if name in fields and fields[name].text.startswith("[") and not _as_event(value.text, source):
            return fields[name].children().values()
    return [value]


def _delivers_lists(source: Source) -> bool:
    """Return whether the sender's deliveries are JSON lists, so that a list in the file is one batch."""
    return any(path.startswith("*") for path in each(source.sender.batch))


def _as_event(body: str, source: Source) -> ExtractedEvent | None:
    """Return the first event that this body would make, if it makes any."""
    try:
        events = listed_events.events_of(source.sender, Listed(msgspec.Raw(body.encode(errors="replace"))))
    except listed_events.Unusable:
        return None
    return next(iter(events), None)


def _events_of(text: str, source: Source, envelope: bool) -> list[ExtractedEvent]:
    """Return the events of one item. Raises Unusable if the item is not what the sender would have delivered."""
    value = load_json(text)
    sender = source.sender
    is_batch = isinstance(value, list) and _delivers_lists(source) and not envelope
    if not (isinstance(value, dict) or is_batch):
        raise listed_events.Unusable(f"it is not a JSON object. {_FORMS}")
    if isinstance(value, dict) and not envelope:
        _refuse_wrapper(text, value, source)
    listed = _opened(text, value) if envelope else Listed(msgspec.Raw(text.encode()))
    events = listed_events.events_of(sender, listed)
    # Only `timestamped` and the user's own declarations refuse a reused id, and their events need have no type.
    if sender.type and sender.reused_id != "refuse" and not all(event.type for event in events):
        raise listed_events.Unusable(
            f"it has no type at {each(sender.type)[0]}, so it is not what {sender.name} sends. "
            'Export the bodies of the webhooks, or write each as {"type": ..., "body": ...} and add --envelope'
        )
    prefix = catalogue.entry(sender.name).id_prefix if catalogue.is_builtin(sender.name) else ""
    if isinstance(value, dict) and not envelope and not str(value.get("id")).startswith(prefix):
        raise listed_events.Unusable(
            f'its id does not start with "{prefix}", so it is a table\'s row or another object, and not an event of '
            f'{sender.name}. Export the events themselves. If it is one, wrap it as {{"body": ...}}, and add --envelope'
        )
    return events


def _refuse_wrapper(text: str, value: dict[str, Any], source: Source) -> None:
    """Raise Unusable if the object only wraps an event, since the wrapper's own id would match no delivery."""
    if "body" in value and value.keys() <= set(_ENVELOPE_KEYS):
        raise listed_events.Unusable(
            'it looks like an envelope. Add --envelope; or, if it is the body itself, wrap it as {"body": ...} too'
        )
    if source.sender.batch:
        return
    for name, start, end in children(text):
        is_text = isinstance(value[name], str)
        body = value[name].strip() if is_text else text[start:end]
        if not body.startswith("{"):
            continue
        inner = _as_event(body, source)
        if inner and inner.type and _is_described_by(inner, _as_event(text, source)):
            path = f".{name}" if name.isidentifier() and name.isascii() else ".NAME"
            command = f"jq -c '{path} | fromjson'" if is_text else f"jq -c '{path}'"
            raise listed_events.Unusable(
                f"it looks like a table's row, with the event in its field {name[:40]!r}. `{command}` takes those out. "
                'If it is the body itself, wrap it as {"body": ...}, and add --envelope'
            )


def _is_described_by(inner: ExtractedEvent, outer: ExtractedEvent | None) -> bool:
    """Return whether `outer` is only a table's row about `inner`, because it has no type or the same type.

    An object inside a real event may have an id and a type too, but the event then has a different type.
    """
    return outer is None or outer.type in ("", inner.type)


def _opened(line: str, fields: dict[str, Any]) -> Listed:
    """Return the contents of an envelope. Raises Unusable."""
    for key in fields:
        if key not in _ENVELOPE_KEYS:
            known = suggest(key, _ENVELOPE_KEYS) or f" Its fields are {', '.join(_ENVELOPE_KEYS)}."
            raise listed_events.Unusable(f'an envelope has no field "{key[:40]}".{known}')
    if not isinstance(body := fields.get("body"), dict | list | str):
        raise listed_events.Unusable('an envelope needs a "body", which is an object, a list or text')
    try:
        given = msgspec.convert(fields, _Envelope)
    except msgspec.ValidationError as error:
        raise listed_events.Unusable(str(error).replace("`", "").replace("- at $.", "in ")) from None
    if not isinstance(body, str):  # Take the body's own text, so that its numbers are stored as they were written.
        body = msgspec.Raw(JsonValue(line, 0).children()["body"].text.encode())
    return Listed(body, given.id, given.type, given.occurred_at, given.headers)


def _how_to_identify(source: Source, envelope: bool) -> str:
    ids = plain_ids(source.sender)
    usual = f"{source.name} knows a delivery by {ids[0]}" if ids else f"Deliveries of {source.name} have no id"
    option = "" if envelope else ", and add --envelope"
    return f' {usual}. Write each event as {{"id": ..., "type": ..., "body": ...}}{option}.'


def plan(services: Services, source: Source, events: Sequence[ExtractedEvent], *, include_old: bool) -> Plan:
    """Sort the events into new, known and too old, without storing any."""
    forgotten = services.clock() - REMEMBERED_FOR
    ids_changed_at = period.ids_changed_at(services, source)
    oldest = 0 if include_old else max(forgotten, ids_changed_at)
    recent = [event for event in events if not listed_events.is_before(event, oldest)]
    firsts: dict[tuple[str | None, str | None], ExtractedEvent] = {}
    for event in recent:
        identity = event.id if source.sender.unique_id else ingestion.longer_id(source.sender, event)
        firsts.setdefault((event.tenant, identity), event)
    new = listed_events.missing(services, source, list(firsts.values()))
    return Plan(
        new=new,
        known=len(recent) - len(new),
        old=len(events) - len(recent),
        ids_changed_at=ids_changed_at if ids_changed_at > forgotten else None,
    )


def store(
    services: Services,
    source: Source,
    events: Sequence[ExtractedEvent],
    progress: Callable[[], object],
    on_new: Callable[[], object] = lambda: None,
) -> int:
    """Store the events one at a time, to keep their order, and return how many were new. It is safe to repeat."""
    new = 0
    for event in events:
        if ingestion.admit(services, listed_events.prepare(services, source, event, "ingest")):
            new += 1
            on_new()
        progress()
    return new
