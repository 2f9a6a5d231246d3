"""Describe the events in a verified delivery."""

import hashlib
import json
from collections import Counter
from functools import cache, partial
from typing import NamedTuple

from msgspec.structs import replace

from webhook_inbox import payload
from webhook_inbox.payload.content_types import JSON, MULTIPART, media_type
from webhook_inbox.payload.paths import find_direct
from webhook_inbox.senders.declare.declaration import Sender
from webhook_inbox.senders.declare.templates import Field, Texts, fields_of
from webhook_inbox.senders.extract.batches import OUTER, split, with_outer_fields
from webhook_inbox.senders.extract.content import Content, unwrapped
from webhook_inbox.senders.extract.fields import FieldReader
from webhook_inbox.senders.extract.times import occurrence_time
from webhook_inbox.senders.types import ExtractedEvent, Key, Refused
from webhook_inbox.units import DAY

# A longer id is hashed. Real ones stay under 150 bytes, and this fits a DynamoDB key beside a source's name.
MAX_ID_BYTES = 256
# A type or a header is cut here, since no signature may cover it. Real ones stay under 100 characters.
MAX_LABEL = 200

# A shorter value could also stand elsewhere in the body, where cutting it out would do harm.
_SHORTEST_DISTINCT = 16


class _Batch(NamedTuple):
    """What the events of one delivery share."""

    headers: dict[str, str]
    fingerprint: str | None
    signed_at: str | None
    hashes: Counter[str]
    """Counts the items that have no id. Equal ones are as many events, since they came together."""


def extract_events(reader: FieldReader, signed: bytes | None = None) -> list[ExtractedEvent]:
    """Given the bytes that were `signed`, each event has their hash as its fingerprint."""
    sender, received = reader.sender, reader.delivery.headers
    headers = {name: _label(received[name]) for name in map(str.lower, sender.headers) if name in received}
    fingerprint = None if signed is None else _sha256(signed)
    batch = _Batch(headers, fingerprint, reader.first(sender.timestamp), Counter())
    if reader.content.is_bomb:
        raise Refused("too_complex")
    if sender.body_is_jwt:
        claims = reader.message() or b""
        reader = replace(reader, delivery=replace(reader.delivery, body=claims), content=Content(claims, JSON))
    items = split(sender, unwrapped(reader.content, dict(sender.inner)))
    return [_extract(replace(reader, content=item, find_in_body=find_direct), batch) for item in items]


@cache
def needs_fingerprint(sender: Sender) -> bool:
    """Whether a captured delivery could come again under a new id, and its signed time would give it away."""
    # One signature may fit two schemes, so what one of them needs, all get.
    return any(scheme.single_use or _id_is_unsigned(scheme) for scheme in sender.schemes)


def _id_is_unsigned(sender: Sender) -> bool:
    if not (sender.timestamp and sender.deduplicate) or sender.batch:
        return False
    signed = sender.covered
    in_signed_body = ("body",) if Field("body") in signed else ()
    identity = fields_of(sender.id) or (Field("body"),)
    covered = ("message", "timestamp", "claim", *in_signed_body)
    return any(field not in signed and field.kind not in covered for field in identity)


def _extract(reader: FieldReader, batch: _Batch) -> ExtractedEvent:
    sender, content = reader.sender, reader.content
    occurred_at = _described(reader, sender.occurred_at)
    return ExtractedEvent(
        id=_identity(reader, batch) if sender.deduplicate else None,
        type=_label(_described(reader, sender.type) or ""),
        occurred_at=occurrence_time(occurred_at) if occurred_at else None,
        body=_without_credentials(sender, reader.key, with_outer_fields(content)),
        content_type=_label(content.content_type),
        headers=batch.headers,
        unreadable=content.unreadable,
        fingerprint=batch.fingerprint,
    )


def _described(reader: FieldReader, texts: Texts) -> str | None:
    """Return an event's type or time. Only if no template spells out a value do the paths get their full reach.

    An id never gets that reach. An event that was stored under a hash must have the same id when it is retried.
    """
    value = reader.first(texts)
    content = reader.content
    if value is not None or content.unreadable:
        return value
    if not isinstance(content.data, list) and not _reads_below_the_top(texts):
        return None
    find_one = partial(payload.find_id, syntax=payload.syntax_of(content.body, content.content_type))
    return replace(reader, find_in_body=find_one).first(texts)


@cache
def _reads_below_the_top(texts: Texts) -> bool:
    return any(field.kind == "body" and "." in field.name for field in fields_of(texts))


def _identity(reader: FieldReader, batch: _Batch) -> str | None:
    """None where nothing could tell a retry from another event, since a repeat is better than a loss."""
    sender = reader.sender
    stable = _stable_bytes(reader.content, sender.volatile)
    if sender.batch or stable is not reader.content.body:  # In an id, `body` is this event alone.
        reader = replace(reader, delivery=replace(reader.delivery, body=stable))
    declared = reader.first(sender.id)
    if declared is not None:
        return bounded_id(declared)
    batch.hashes[digest := _sha256(stable)] += 1
    hashed = digest if batch.hashes[digest] == 1 else f"{digest}:{batch.hashes[digest]}"
    if sender.unique_body or _has_own_time(reader):
        return hashed
    return bounded_id(f"{batch.signed_at}:{hashed}") if batch.signed_at else None


def _has_own_time(reader: FieldReader) -> bool:
    """A placeholder is no time, and a date alone would merge all of a day's equal bodies."""
    values = (reader.value(field) for field in fields_of(reader.sender.occurred_at) if field.kind == "body")
    return any((occurrence_time(value.decode(errors="replace")) or 0) % DAY for value in values if value)


def bounded_id(declared: str) -> str:
    encoded = declared.encode()
    return declared if len(encoded) <= MAX_ID_BYTES and declared.isprintable() else _sha256(encoded)


def _stable_bytes(content: Content, volatile: tuple[str, ...]) -> bytes:
    """The payload without what a retry may change: its volatile fields, and the boundary of a multipart form."""
    if content.unreadable:
        return content.body
    body, content_type = content.body, content.content_type
    body = payload.mask(body, content_type, volatile) if volatile else body
    if media_type(content_type) != MULTIPART:
        return body
    files = [(file.name, file.filename, _sha256(file.body)) for file in payload.files(body, content_type)]
    return f"{payload.as_json(body, content_type)}{json.dumps(files)}".encode()


def _label(text: str) -> str:
    text = text.strip()[:MAX_LABEL]
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else "\N{REPLACEMENT CHARACTER}" for letter in text)


def _sha256(value: bytes) -> str:
    return hashlib.sha256(value).hexdigest()


def _without_credentials(sender: Sender, key: Key, content: Content) -> bytes:
    """Raises Refused if the body seems to hold one that cannot be located."""
    body = _without_declared(sender, content)
    if sender.uses_token and len(key.secret) >= _SHORTEST_DISTINCT:  # Some senders echo the URL, with its token.
        return body.replace(key.secret.encode(), b"")
    return body


def _without_declared(sender: Sender, content: Content) -> bytes:
    tokens = fields_of(sender.signature) if sender.uses_token else ()
    paths = [*sender.credentials, *(field.name for field in tokens if field.kind == "body")]
    if not paths:
        return content.body
    if not content.unreadable:
        in_outer_fields = [f"{OUTER}.{path}" for path in paths if sender.batch]
        return payload.mask(content.body, content.content_type, paths + in_outer_fields)
    if any(path.rstrip(".*").rpartition(".")[2].encode() in content.body for path in paths):
        raise Refused("unreadable")
    return content.body
