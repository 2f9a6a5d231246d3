"""Describe the events in a verified delivery."""

import hashlib
import json
import re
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

# A longer id is hashed. Real ones stay under 150 bytes, and an id of this length fits in a key beside a source's name.
MAX_ID_BYTES = 256
# A type or a header is cut to this length, since it may be unsigned. Real ones stay under 100 characters.
MAX_LABEL = 200

# A secret is cut out of a body only if it is this long. A shorter one could match other text by chance.
_SHORTEST_DISTINCT = 16


class _Batch(NamedTuple):
    """What the events of one delivery share."""

    headers: dict[str, str]
    fingerprint: str | None
    signed_at: str | None
    hashes: Counter[str]
    """How often each hash has been seen among items without an id. Equal items in one delivery are separate events."""


def extract_events(reader: FieldReader, signed: bytes | None = None) -> list[ExtractedEvent]:
    """Return the events in a delivery. If the `signed` bytes are given, their hash is each event's fingerprint."""
    sender, received = reader.sender, reader.delivery.headers
    headers = {name: _label(received[name]) for name in map(str.lower, sender.headers) if name in received}
    fingerprint = None if signed is None else _sha256(signed)
    batch = _Batch(headers, fingerprint, reader.first(sender.timestamp), Counter())
    return [_extract(item, batch) for item in item_readers(reader)]


def item_readers(reader: FieldReader) -> list[FieldReader]:
    """Return a reader for each event in a delivery. If the body is a JWT, the payload is the token's claims."""
    sender = reader.sender
    if reader.content.is_bomb:
        raise Refused("too_complex")
    if sender.body_is_jwt:
        claims = reader.message() or b""
        reader = replace(reader, delivery=replace(reader.delivery, body=claims), content=Content(claims, JSON))
    items = split(sender, unwrapped(reader.content, dict(sender.inner)))
    return [replace(reader, content=item, find_in_body=find_direct) for item in items]


@cache
def needs_fingerprint(sender: Sender) -> bool:
    """Return whether a captured delivery could be sent again under a new id, which its signed bytes would reveal."""
    # One signature may fit two schemes, so all schemes get a fingerprint if any of them needs one.
    return any(scheme.single_use or _id_is_unsigned(scheme) for scheme in sender.schemes)


def _id_is_unsigned(sender: Sender) -> bool:
    if not (sender.timestamp and sender.deduplicate) or sender.batch:
        return False
    signed = sender.covered
    identity = fields_of(sender.id) or (Field("body"),)
    covered = {"message", "timestamp", "claim"}
    if Field("body") in signed:
        covered.add("body")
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
        tenant=reader.delivery.tenant or _tenant(reader),
    )


def is_tenant_name(text: str) -> bool:
    """A name is safe as it stands in a URL, a key and a shell. Dots alone are left out, as a URL would drop them."""
    return re.fullmatch(r"[A-Za-z0-9._-]{1,128}", text) is not None and text not in (".", "..")


def _tenant(reader: FieldReader) -> str | None:
    named = reader.first(reader.sender.tenant)
    if named is None or is_tenant_name(named):
        return named
    return _sha256(named.encode())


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
    """Return the event's declared id, or else a hash of its payload.

    Return None if nothing could tell a retry from another event, since a repeat is better than a loss.
    """
    sender = reader.sender
    stable = _stable_bytes(reader.content, sender.volatile)
    if sender.batch or stable is not reader.content.body:
        # In an id's template, `body` means this event alone, without its volatile fields.
        reader = replace(reader, delivery=replace(reader.delivery, body=stable))
    declared = reader.first(sender.id)
    if declared is not None:
        return bounded_id(declared)
    digest = _sha256(stable)
    batch.hashes[digest] += 1
    hashed = digest if batch.hashes[digest] == 1 else f"{digest}:{batch.hashes[digest]}"
    if sender.unique_body or _has_own_time(reader):
        return hashed
    return bounded_id(f"{batch.signed_at}:{hashed}") if batch.signed_at else None


def _has_own_time(reader: FieldReader) -> bool:
    """Return whether the body holds the event's time of day, so that equal bodies must be the same event.

    Midnight does not count, since it may be a placeholder, or a date that all of that day's events share.
    """
    values = (reader.value(field) for field in fields_of(reader.sender.occurred_at) if field.kind == "body")
    return any((occurrence_time(value.decode(errors="replace")) or 0) % DAY for value in values if value)


def bounded_id(declared: str) -> str:
    """Return the id, or its hash if the id is too long or not printable."""
    encoded = declared.encode()
    return declared if len(encoded) <= MAX_ID_BYTES and declared.isprintable() else _sha256(encoded)


def _stable_bytes(content: Content, volatile: tuple[str, ...]) -> bytes:
    """Return the payload without what a retry may change: its volatile fields, and a multipart form's boundary."""
    if content.unreadable:
        return content.body
    body, content_type = content.body, content.content_type
    if volatile:
        body = payload.mask(body, content_type, volatile)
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
    """Return the body with its credentials blanked. Raises Refused if an unreadable body seems to hold one."""
    body = _without_declared(sender, content)
    if sender.uses_token and len(key.secret) >= _SHORTEST_DISTINCT:  # Some senders echo the URL, with its token.
        return body.replace(key.secret.encode(), b"")
    return body


def _without_declared(sender: Sender, content: Content) -> bytes:
    paths = list(sender.credentials)
    if sender.uses_token:
        paths += [field.name for field in fields_of(sender.signature) if field.kind == "body"]
    if not paths:
        return content.body
    if not content.unreadable:
        in_outer_fields = [f"{OUTER}.{path}" for path in paths if sender.batch]
        return payload.mask(content.body, content.content_type, paths + in_outer_fields)
    if any(path.rstrip(".*").rpartition(".")[2].encode() in content.body for path in paths):
        raise Refused("unreadable")
    return content.body
