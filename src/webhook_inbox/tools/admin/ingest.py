"""Adds the events of a sender's export, in JSON or JSON Lines. The whole file is checked before any is stored."""

import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from webhook_inbox.api.listed import Listed
from webhook_inbox.catch_up import listed_events, period
from webhook_inbox.config import Source
from webhook_inbox.errors import ConfigError, suggest
from webhook_inbox.model.origin import INGEST
from webhook_inbox.model.retention import REMEMBERED_FOR
from webhook_inbox.payload import TooLarge
from webhook_inbox.payload.json_text import children, load_json
from webhook_inbox.runtime import ingestion
from webhook_inbox.runtime.services import Services
from webhook_inbox.senders import ExtractedEvent
from webhook_inbox.senders.declare import catalogue
from webhook_inbox.senders.declare.templates import each
from webhook_inbox.senders.extract.listed import plain_ids

_ENVELOPE_KEYS = Listed._fields
_FORMS = "Write one event on each line, or one JSON list of events."
# Stripe, Paddle and WorkOS list events under the first, and PayPal under the second.
_LISTS_IN_REPLIES = ("data", "events")
# Files that were joined have a byte-order mark each.
_VALUE_START = re.compile(r"[^\s\ufeff]")
# It keeps no object that it reads, so finding the end of a long list takes little memory.
_SKIMMER = json.JSONDecoder(object_pairs_hook=lambda pairs: None)


class Plan(NamedTuple):
    new: list[ExtractedEvent]
    """Oldest first."""
    known: int
    """In the inbox, or earlier in the file."""
    old: int
    """Too old for the inbox to know whether they ran."""
    ids_changed_at: float | None
    """When the source's ids changed, if that is what makes earlier events too old."""

    @property
    def undated(self) -> int:
        return sum(event.occurred_at is None for event in self.new)


class _Envelope(msgspec.Struct):
    id: str | int | None = None
    type: str | None = None
    occurred_at: str | int | float | None = None
    headers: dict[str, str] | None = None


class _Value(NamedTuple):
    """A JSON value, as it is written in the file."""

    text: str
    offset: int

    def children(self) -> dict[str, "_Value"]:
        spans = children(self.text)
        return {name: _Value(self.text[start:end], self.offset + start) for name, start, end in spans}


def read(services: Services, source: Source, data: bytes, *, envelope: bool) -> list[ExtractedEvent]:
    """Raises ConfigError for the first bad value."""
    text, events = _text(data), []
    for item in _items_of_file(text, source, envelope):
        try:
            found = _events_of(item.text, source, envelope)
            for event in found if source.keep else ():
                listed_events.prepare(services, source, event, INGEST)
        except (listed_events.Unusable, TooLarge) as error:
            fix = _how_to_identify(source, envelope) if isinstance(error, listed_events.Unidentified) else ""
            raise _refusal(text, item.offset, f"{str(error).removesuffix('.')}.{fix}") from None
        events += found
    if not events:
        raise ConfigError(f"The file holds no events. {_FORMS}")
    return events


def _refusal(text: str, offset: int, problem: str) -> ConfigError:
    line, column = text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset)
    place = f"Line {line}, column {column}" if column > 1 else f"Line {line}"
    return ConfigError(f"Nothing was stored. {place}: {problem}")


def _text(data: bytes) -> str:
    try:
        return io.StringIO(data.decode("utf-8-sig"), newline=None).read()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"Nothing was stored. Line {line} is not UTF-8 text. Save the file as UTF-8.") from None


def _items_of_file(text: str, source: Source, envelope: bool) -> Iterator[_Value]:
    """The file is a run of JSON values, each of which may take one line or many."""
    end = 0
    while found := _VALUE_START.search(text, end):
        start = found.start()
        try:
            end = _SKIMMER.raw_decode(text, start)[1]
            items = _items(_Value(text[start:end], start), source, envelope)
        except json.JSONDecodeError as error:
            problem = f"it is not one whole JSON value, and reading stopped at line {error.lineno}"
            fix = "Remove any comment, fence or trailing comma. If the file was cut short, export it again."
            raise _refusal(text, start, f"{problem}, column {error.colno}. {fix}") from None
        except (RecursionError, ValueError):
            raise _refusal(text, start, "it is nested too deeply, or holds a number too long to read.") from None
        yield from items


def _items(value: _Value, source: Source, envelope: bool) -> Iterable[_Value]:
    """The items of a list, or of a saved reply of the sender's API. Any other value is one item."""
    if value.text.startswith("[") and (envelope or not _is_sent_lists(source)):
        return [item for child in value.children().values() for item in _items_of_reply(child, source)]
    return _items_of_reply(value, source)


def _items_of_reply(value: _Value, source: Source) -> Iterable[_Value]:
    fields = value.children() if value.text.startswith("{") else {}
    for name in _LISTS_IN_REPLIES:
        if name in fields and fields[name].text.startswith("[") and not _as_event(value.text, source):
            return fields[name].children().values()
    return [value]


def _is_sent_lists(source: Source) -> bool:
    return any(path.startswith("*") for path in each(source.sender.batch))


def _as_event(body: str, source: Source) -> ExtractedEvent | None:
    """The first event that this body would make, if it makes any."""
    try:
        return next(
            iter(listed_events.events_of(source.sender, Listed(msgspec.Raw(body.encode(errors="replace"))))), None
        )
    except listed_events.Unusable:
        return None


def _events_of(text: str, source: Source, envelope: bool) -> list[ExtractedEvent]:
    """Raises Unusable."""
    value, sender = load_json(text), source.sender
    is_batch = isinstance(value, list) and _is_sent_lists(source) and not envelope
    if not (isinstance(value, dict) or is_batch):
        raise listed_events.Unusable(f"it is not a JSON object. {_FORMS}")
    if isinstance(value, dict) and not envelope:
        _refuse_wrapper(text, value, source)
    events = listed_events.events_of(sender, _opened(text, value) if envelope else Listed(msgspec.Raw(text.encode())))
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
    """A table's row holds the event in one column, and its own id would match no delivery."""
    if "body" in value and value.keys() <= set(_ENVELOPE_KEYS):
        raise listed_events.Unusable(
            'it looks like an envelope. Add --envelope; or, if it is the body itself, wrap it as {"body": ...} too'
        )
    for name, start, end in children(text) if not source.sender.batch else ():
        is_text = isinstance(value[name], str)
        body = value[name].strip() if is_text else text[start:end]
        inner = _as_event(body, source) if body.startswith("{") else None
        if inner and inner.type and _is_described_by(inner, _as_event(text, source)):
            path = f".{name}" if name.isidentifier() and name.isascii() else ".NAME"
            command = f"jq -c '{path} | fromjson'" if is_text else f"jq -c '{path}'"
            raise listed_events.Unusable(
                f"it looks like a table's row, with the event in its field {name[:40]!r}. `{command}` takes those out. "
                'If it is the body itself, wrap it as {"body": ...}, and add --envelope'
            )


def _is_described_by(inner: ExtractedEvent, outer: ExtractedEvent | None) -> bool:
    """An event's object may have an id and a type too, but the event then has a type of its own."""
    return outer is None or outer.type in ("", inner.type)


def _opened(line: str, fields: dict[str, Any]) -> Listed:
    for key in (key for key in fields if key not in _ENVELOPE_KEYS):
        known = suggest(key, _ENVELOPE_KEYS) or f" Its keys are {', '.join(_ENVELOPE_KEYS)}."
        raise listed_events.Unusable(f'an envelope has no key "{key[:40]}".{known}')
    if not isinstance(body := fields.get("body"), dict | list | str):
        raise listed_events.Unusable('an envelope needs a "body", which is an object, a list or text')
    try:
        given = msgspec.convert(fields, _Envelope)
    except msgspec.ValidationError as error:
        raise listed_events.Unusable(str(error).replace("`", "").replace("- at $.", "in ")) from None
    as_written = {name: msgspec.Raw(line[start:end].encode()) for name, start, end in children(line)}["body"]
    return Listed(body if isinstance(body, str) else as_written, given.id, given.type, given.occurred_at, given.headers)


def _how_to_identify(source: Source, envelope: bool) -> str:
    ids = plain_ids(source.sender)
    usual = f"{source.name} knows a delivery by {ids[0]}" if ids else f"Deliveries of {source.name} have no id"
    option = "" if envelope else ", and add --envelope"
    return f' {usual}. Write each event as {{"id": ..., "type": ..., "body": ...}}{option}.'


def plan(services: Services, source: Source, events: Sequence[ExtractedEvent], *, include_old: bool) -> Plan:
    """Changes nothing."""
    forgotten = services.clock() - REMEMBERED_FOR
    ids_changed_at = period.ids_changed_at(services, source)
    oldest = 0 if include_old else max(forgotten, ids_changed_at)
    recent = [event for event in events if not listed_events.is_before(event, oldest)]
    sender, firsts = source.sender, dict[str | None, ExtractedEvent]()
    for event in recent:
        firsts.setdefault(event.id if sender.unique_id else ingestion.longer_id(sender, event), event)
    new = listed_events.missing(services, source, list(firsts.values()))
    return Plan(
        new, len(recent) - len(new), len(events) - len(recent), ids_changed_at if ids_changed_at > forgotten else None
    )


def store(services: Services, source: Source, events: Sequence[ExtractedEvent], progress: Callable[[], object]) -> int:
    """Returns how many were new. It goes one at a time, to keep their order, and is safe to interrupt and repeat."""
    new = 0
    for event in events:
        new += ingestion.admit(services, listed_events.prepare(services, source, event, INGEST))
        progress()
    return new
