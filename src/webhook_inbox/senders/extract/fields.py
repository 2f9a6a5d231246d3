"""Evaluate a declaration's templates and conditions against one delivery."""

import hashlib
import hmac
import json
import os
import re
import zlib
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote_to_bytes

from msgspec import Struct

from webhook_inbox.payload.errors import Unreadable
from webhook_inbox.payload.formats import form_fields
from webhook_inbox.payload.forms import wrapped_json
from webhook_inbox.payload.paths import find
from webhook_inbox.senders.declare.declaration import Sender
from webhook_inbox.senders.declare.templates import (
    Condition,
    Field,
    Template,
    Texts,
    parse_conditions,
    parse_guarded,
    parse_templates,
    parse_text,
)
from webhook_inbox.senders.extract.content import Content
from webhook_inbox.senders.types import Delivery, Key
from webhook_inbox.senders.verify.algorithms import encode, key_bytes, same, to_bytes

# HubSpot decodes these twelve escapes, and no others, before it signs a URL.
_RESERVED_ESCAPES = rb"(?i)%(3A|2F|3F|40|21|24|27|28|29|2A|2C|3B)"

FILTERS: dict[str, Callable[[bytes], bytes]] = {
    "base64": lambda value: encode(value, "base64").encode(),
    "crc32": lambda value: b"%d" % zlib.crc32(value),
    "hex": lambda value: value.hex().encode(),
    "json": lambda value: json.dumps(value.decode(errors="replace")).encode(),
    "lower": bytes.lower,
    "sha256": lambda value: hashlib.sha256(value).hexdigest().encode(),
    "unescape": lambda value: re.sub(_RESERVED_ESCAPES, lambda match: unquote_to_bytes(match[0]), value),
}
KEYED_FILTERS = ("hmac", "wev")


class Token(NamedTuple):
    """A JSON Web Token, which may not have been verified."""

    text: str
    header: dict[str, Any]
    payload: bytes
    claims: dict[str, Any]


class FieldReader(Struct, frozen=True):
    """A delivery as one scheme sees it with one key. `content` is the payload, or one item of a batch."""

    sender: Sender
    delivery: Delivery
    key: Key
    content: Content
    find_in_body: Callable[[Any, str], Any] = find
    """This function looks up `body:PATH`. A signed field needs `find`, but an id, a type or a time reaches further."""

    def first(self, texts: Texts) -> str | None:
        """Render the first of these templates whose conditions hold, and in which no field is absent or blank."""
        for conditions, template in parse_guarded(texts):
            if all(map(self._holds, conditions)) and (value := self.render(template, blanks=False)) is not None:
                return value.decode(errors="backslashreplace")
        return None

    def message(self) -> bytes | None:
        """Return the bytes that the sender signs."""
        if self.sender.uses_jwt:
            token = self.token()
            return token.payload if token else None
        return b"" if self.sender.uses_token else self.render(parse_templates(self.sender.message)[0])

    def prefix(self) -> str:
        """Return the text that comes before the signature, such as `sha256=`."""
        return (self.render(parse_text(self.sender.prefix)) or b"").decode()

    def token(self) -> Token | None:
        text = self.first(self.sender.signature) or ""
        prefix = self.prefix()
        if not self.sender.uses_jwt or text[: len(prefix)].lower() != prefix.lower():
            return None
        from webhook_inbox.senders.verify import jwt  # Only a source that uses JWTs pays for importing PyJWT.

        bare = text[len(prefix) :].strip()
        parts = jwt.unverified(bare)
        return Token(bare, *parts) if parts else None

    def render(self, template: Template, *, blanks: bool = True) -> bytes | None:
        pieces = []
        for piece in template:
            if isinstance(piece, str):
                pieces.append(piece.encode())
            elif (value := self.value(piece)) is not None and (blanks or value.strip()):
                pieces.append(value)
            elif not piece.optional:
                return None
        return b"".join(pieces)

    def holds(self, conditions: Texts) -> bool:
        return all(self._holds(condition) for condition in parse_conditions(conditions))

    def _holds(self, condition: Condition) -> bool:
        value = self.value(condition.field, structures=True)
        if condition.operator == "no":
            return value is None
        if value is None:
            return False
        if condition.operator == "~":
            return re.fullmatch(condition.operand.encode(), value) is not None
        if condition.operator == "=":
            expected = self.render(parse_text(condition.operand), blanks=False)
            return expected is not None and any(same(each, expected) for each in self._audiences(condition) or [value])
        return True

    def _audiences(self, condition: Condition) -> list[bytes]:
        """Return a token's audiences, if the condition is about `aud` and that is a list. Any one of them may match."""
        if condition.field != Field("claim", "aud"):
            return []
        named = self._claims().get("aud")
        if not isinstance(named, list):
            return []
        return [to_bytes(each) for each in named if isinstance(each, str)]

    def _claims(self) -> dict[str, Any]:
        token = self.token()
        return token.claims if token else {}

    def value(self, field: Field, *, structures: bool = False) -> bytes | None:
        """Return a field's value, or None. An object or a list counts as a value only with `structures`."""
        if field.kind == "body" and field.name:
            # An optional field that holds an object must not pass for an absent one in a signed message.
            found = self.find_in_body(self.content.data, field.name)
            value = _bytes_of(found, structures or field.optional or bool(field.filters))
        elif field.kind == "claim":
            claims = self._claims()
            value = next(filter(None, (_bytes_of(find(claims, name), structures) for name in field.names)), None)
        elif field.kind in ("body", "message"):
            value = self.delivery.body if field.kind == "body" else self.message()
        else:
            text = self._text(field)
            value = None if text is None else to_bytes(text)
        for name in field.filters:
            if value is not None:
                value = self._filter(name, value)
        return value

    def _filter(self, name: str, value: bytes) -> bytes:
        if name in FILTERS:
            return FILTERS[name](value)
        material = key_bytes(self.sender, self.key.secret)[0]
        if name == "wev":
            # Standard Webhooks answers challenges under a derived key, so that an answer is never a signature.
            seed = [material, *(to_bytes(self.key.parts.get(part, "")) for part in self.sender.parts)]
            material = hmac.digest(b".".join(seed), b"wev-v1", "sha256")
        return hmac.digest(material, value, "sha256")

    def _text(self, field: Field) -> str | None:
        delivery = self.delivery
        match field.kind:
            case "header":
                return self._header(field)
            case "query":
                return dict(parse_qsl(delivery.query)).get(field.name)
            case "part":
                return self.key.parts.get(field.name) or None
            case "timestamp":
                return self.first(self.sender.timestamp)
            case "url":
                return f"{delivery.url}?{delivery.query}" if delivery.query else delivery.url
            case "random":
                return os.urandom(16).hex()
            case "form":
                return _sorted_form(delivery.body)
            case "payload":
                return _form_payload(delivery.body)
            case "lines":
                return _lines(self.content.data, field.name.split())
            case "route":
                return self.sender.route_of(delivery.path)
        return {"secret": self.key.secret, "method": delivery.method, "path": delivery.path}[field.kind]

    def _header(self, field: Field) -> str | None:
        value = next(filter(None, map(self.delivery.headers.get, field.names)), None)
        if value is None:
            return None
        if not field.element:
            return value.strip()
        elements = self.sender.elements(value)
        if field.element.isdecimal():
            return next(iter(elements[int(field.element) :]), None)
        pairs = (element.partition("=") for element in elements)
        return next((found for name, _, found in pairs if name == field.element), None)


def _bytes_of(found: object, structures: bool) -> bytes | None:
    if isinstance(found, str):
        return to_bytes(found)
    if found is None or (isinstance(found, (dict, list)) and not structures):
        return None
    return json.dumps(found, sort_keys=True).encode()


def _lines(data: object, names: list[str]) -> str | None:
    """Return a line with the name and a line with the value of each field that is there, as Amazon SNS signs them."""
    values = {name: find(data, name) for name in names if find(data, name) is not None}
    # Only the first value may hold a line break. Otherwise the same signed text could be split into fields in another
    # way, and so name another topic.
    if any(not isinstance(value, str) or ("\n" in value and name != names[0]) for name, value in values.items()):
        return None
    return "".join(f"{name}\n{value}\n" for name, value in values.items())


# The result is cached, because a request is tried with each key, and with each spelling of its URL.
@lru_cache(maxsize=2)
def _sorted_form(body: bytes) -> str | None:
    """Join each distinct name and value of a form, sorted, as Twilio and Mandrill sign them."""
    try:
        fields = form_fields(body)
    except Unreadable:
        return None
    texts = [(name, text) for name, text in fields if text is not None]
    return "".join(name + text for name, text in sorted(set(texts))) if len(texts) == len(fields) else None


def _form_payload(body: bytes) -> str | None:
    """Return the JSON that Gitea signs in a form, or None if the form has any other field, which would be unsigned."""
    try:
        return wrapped_json(form_fields(body))
    except Unreadable:
        return None
