"""Describe the events in a body that came from a sender's list or export, as its delivery would have been."""

import json

from msgspec.structs import replace

from webhook_inbox.senders.declare.declaration import Sender
from webhook_inbox.senders.declare.templates import Field, each, fields_of, parse_conditions
from webhook_inbox.senders.extract.content import Content, content_of
from webhook_inbox.senders.extract.events import bounded_id, extract_events, item_readers
from webhook_inbox.senders.extract.fields import FieldReader
from webhook_inbox.senders.types import Delivery, ExtractedEvent, Key
from webhook_inbox.senders.verify.algorithms import encode

SANDBOX = "sandbox."
"""The type of a test payment's event starts with this prefix."""


def plain_ids(sender: Sender) -> tuple[str, ...]:
    """Return the id templates that hold no hash. A listed body is written anew, so its hash would differ."""
    if not sender.deduplicate:
        return ()
    return tuple(text for text in each(sender.id) if not any(map(_is_hash, fields_of(text))))


def _is_hash(field: Field) -> bool:
    return bool(field.filters) or not field.name


def id_header(sender: Sender) -> str | None:
    """Return the header in which a delivery carries its id, if there is exactly one such header."""
    names = {field.names[0] for field in fields_of(plain_ids(sender)) if field.kind == "header"}
    return names.pop() if len(names) == 1 else None


def extract_listed(sender: Sender, delivery: Delivery, content_type: str = "") -> list[ExtractedEvent]:
    """Return the events in a listed body. An event gets an id only from one of `plain_ids`.

    `content_type`, if given, outranks the one that the sender declares.
    """
    if sender.body_is_jwt:
        delivery = _with_token(sender, delivery)
    for scheme in sender.schemes:
        content = Content(delivery.body, content_type) if content_type else content_of(scheme, delivery)
        reader = FieldReader(scheme, delivery, Key("", ""), content)
        if reader.holds(scheme.when):
            break
    # A delivery of a test payment is refused unless its key allows those. A list has no key, so the type is marked.
    is_test = any(condition.field == Field("part", "environment") for condition in parse_conditions(scheme.requires))
    prefix = SANDBOX if is_test else ""
    events = []
    for event, item in zip(extract_events(reader), item_readers(reader), strict=True):
        plain = item.first(plain_ids(scheme))
        has_plain_id = plain and bounded_id(plain) == event.id
        events.append(replace(event, type=prefix + event.type, id=event.id if has_plain_id else None))
    return events


def _with_token(sender: Sender, delivery: Delivery) -> Delivery:
    """Put the body in an unsigned JWT unless it is one, since an export may hold only a token's claims."""
    if FieldReader(sender, delivery, Key("", ""), content_of(sender, delivery)).token():
        return delivery
    token = f"e30.{encode(delivery.body, 'base64url')}."
    name = fields_of(sender.signature)[0].name
    return replace(delivery, body=(json.dumps({name: token}) if name else token).encode())
