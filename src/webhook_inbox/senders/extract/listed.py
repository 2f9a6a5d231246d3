"""Describe the events in a body that came from a sender's list or export, as its delivery would have been."""

import json

from msgspec.structs import replace

from webhook_inbox.payload.content_types import JSON
from webhook_inbox.senders.declare.declaration import Sender
from webhook_inbox.senders.declare.templates import Field, each, fields_of, parse_conditions
from webhook_inbox.senders.extract.batches import split
from webhook_inbox.senders.extract.content import Content, content_of, unwrapped
from webhook_inbox.senders.extract.events import bounded_id, extract_events
from webhook_inbox.senders.extract.fields import FieldReader
from webhook_inbox.senders.types import Delivery, ExtractedEvent, Key
from webhook_inbox.senders.verify.algorithms import encode

SANDBOX = "sandbox."
"""What comes before the type of a test payment."""


def plain_ids(sender: Sender) -> tuple[str, ...]:
    """The declared ids that hold no hash. A list's copy of a body is written anew, so its hash would differ."""
    declared = each(sender.id) if sender.deduplicate else ()
    return tuple(text for text in declared if not any(map(_is_hash, fields_of(text))))


def _is_hash(field: Field) -> bool:
    return bool(field.filters) or not field.name


def id_header(sender: Sender) -> str | None:
    """The header in which a delivery carries its id, if it is one header."""
    names = {field.names[0] for field in fields_of(plain_ids(sender)) if field.kind == "header"}
    return names.pop() if len(names) == 1 else None


def extract_listed(sender: Sender, delivery: Delivery, content_type: str = "") -> list[ExtractedEvent]:
    """An event has no id here unless it is a plain one. `content_type` outranks the declaration's."""
    delivery = _with_token(sender, delivery) if sender.body_is_jwt else delivery
    for scheme in sender.schemes:
        content = Content(delivery.body, content_type) if content_type else content_of(scheme, delivery)
        reader = FieldReader(scheme, delivery, Key("", ""), content)
        if reader.holds(scheme.when):
            break
    if scheme.body_is_jwt:
        content = Content(reader.message() or b"", JSON)
    items = split(scheme, unwrapped(content, dict(scheme.inner)))
    ids = (replace(reader, content=item).first(plain_ids(scheme)) for item in items)
    # A delivery of this would be refused unless its key allowed test payments, and here there is no key.
    is_test = any(condition.field == Field("part", "environment") for condition in parse_conditions(scheme.requires))
    events = (replace(event, type=SANDBOX + event.type) if is_test else event for event in extract_events(reader))
    return [
        event if plain and bounded_id(plain) == event.id else replace(event, id=None)
        for event, plain in zip(events, ids, strict=True)
    ]


def _with_token(sender: Sender, delivery: Delivery) -> Delivery:
    """An export may hold a token's claims in place of the token. They are put in an unsigned one, to be read alike."""
    if FieldReader(sender, delivery, Key("", ""), content_of(sender, delivery)).token():
        return delivery
    token, name = f"e30.{encode(delivery.body, 'base64url')}.", fields_of(sender.signature)[0].name
    return replace(delivery, body=(json.dumps({name: token}) if name else token).encode())
