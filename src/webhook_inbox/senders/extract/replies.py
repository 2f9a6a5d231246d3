"""Build the reply to a delivery or to a handshake."""

import json
import re
from collections.abc import Callable, Iterable
from functools import partial
from urllib.parse import quote_plus

from msgspec.structs import replace

from webhook_inbox.payload.content_types import media_type
from webhook_inbox.senders.declare.declaration import Handshake
from webhook_inbox.senders.declare.templates import Field, Template, parse_text
from webhook_inbox.senders.extract.fields import FieldReader
from webhook_inbox.senders.types import Refused, Reply, Verified
from webhook_inbox.senders.verify.fixed_urls import is_under

# Challenges are under 100 bytes. An endpoint that echoes more is a free host for other people's content.
MAX_ECHO = 1024
# A handshake signs a challenge for an unknown caller only if it is a UUID, hex or base64. An event whose signed bytes
# match this pattern is refused, so that a handshake cannot be used to sign an event.
CHALLENGE = re.compile(rb"[\w+/=-]{1,256}")
# An offered key is shown in a terminal, so it may hold nothing that a terminal acts on.
_KEY = r"[!-~]{1,256}"

# XML has no way to write most control characters.
_XML_ESCAPES = {code: "" for code in range(32) if chr(code) not in "\t\n\r"} | {
    ord(letter): f"&#{ord(letter)};" for letter in "&<>\"'"
}


def acknowledgement(reader: FieldReader) -> Reply:
    """Return the reply to an event. An absent field is left empty in it, since the event is stored all the same."""
    sender = reader.sender
    return _reply(sender.status, _filled(reader, parse_text(sender.reply), sender.reply_type), sender.reply_type)


def answer_handshake(reader: FieldReader, handshakes: Iterable[Handshake]) -> Verified | None:
    """Answer the first of `handshakes` that the request matches, or return None if it matches none."""
    for handshake in handshakes:
        if handshake.method == reader.delivery.method and reader.holds(handshake.when):
            offered = _read(reader, handshake.offers_key, partial(re.fullmatch, _KEY))
            urls = reader.sender.signer.urls if reader.sender.signer else ()
            visit = _read(reader, handshake.visit, partial(is_under, starts=urls, query=True))
            return Verified(reader.key.id, [], _handshake_reply(reader, handshake), visit, offered)
    return None


def _read(reader: FieldReader, place: str, is_sound: Callable[[str], object]) -> str | None:
    """Return the value at `place`, if the handshake declares one. Raises Refused if the value is not sound."""
    if not place:
        return None
    value = reader.first(place)
    if not is_sound(value or ""):
        raise Refused("malformed")
    return value


def _handshake_reply(reader: FieldReader, handshake: Handshake) -> Reply:
    template = parse_text(handshake.reply)
    plain = reader.render(template)
    challenges = (reader.value(replace(field, filters=())) or b"" for field in handshake.keyed_fields)
    if plain is None or len(plain) > MAX_ECHO or not all(map(CHALLENGE.fullmatch, challenges)):
        raise Refused("malformed")
    text = _filled(reader, template, handshake.reply_type)
    if not handshake.reply_header:
        return _reply(handshake.status, text, handshake.reply_type)
    if not (text.isascii() and text.isprintable()):
        raise Refused("malformed")
    label = {} if handshake.reply_type == "text/plain" else {"Content-Type": handshake.reply_type}
    return Reply(handshake.status, "", {handshake.reply_header: text, **label})


def _filled(reader: FieldReader, template: Template, content_type: str) -> str:
    """Return the template's text, with the value of each field escaped for the reply's type."""
    text = ""
    for piece in template:
        if isinstance(piece, str):
            text += piece
        else:
            text += _escaped(piece, (reader.value(piece) or b"")[:MAX_ECHO], content_type)
    return text


def _escaped(field: Field, value: bytes, content_type: str) -> str:
    text, kind = value.decode(errors="replace"), media_type(content_type)
    if kind.endswith("json"):
        is_json_already = field == Field("body") or field.filters[-1:] == ("json",)
        return text if is_json_already else json.dumps(text)[1:-1]
    if kind.endswith(("xml", "html")):
        return text.translate(_XML_ESCAPES)
    return quote_plus(text) if kind.endswith("urlencoded") else text


def _reply(status: int, body: str, content_type: str) -> Reply:
    # An echoed challenge is the caller's text, which a browser must not take for a page.
    return Reply(status, body, {"Content-Type": content_type, "X-Content-Type-Options": "nosniff"})
