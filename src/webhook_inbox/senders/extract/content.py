"""A delivery's payload: inflated, parsed at most once, and with its inner fields decoded."""

import re
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from webhook_inbox import payload
from webhook_inbox.payload import json_body
from webhook_inbox.payload.content_types import FORM, JSON, charset_of
from webhook_inbox.payload.json_text import opens_json
from webhook_inbox.senders.declare.declaration import Sender
from webhook_inbox.senders.types import Delivery, Refused

_GZIP_MAGIC = b"\x1f\x8b"


class Content:
    """A payload, or one item of a batch, which is parsed when it is first needed."""

    def __init__(self, body: bytes, content_type: str, outer: tuple[str, ...] = ()) -> None:
        self.body = body
        self.content_type = content_type
        self.outer = outer  # An item of a batch has the JSON members that stood around it here, level by level.

    @cached_property
    def _parsed(self) -> tuple[Any, payload.Unreadable | None]:
        try:
            return payload.parse(self.body, self.content_type), None
        except payload.Unreadable as error:
            # The error is copied, because its traceback would keep all that was parsed in memory.
            return None, type(error)(str(error))

    @property
    def data(self) -> Any:
        return self._parsed[0]

    @property
    def unreadable(self) -> str | None:
        error = self._parsed[1]
        return str(error) if error else None

    @property
    def is_bomb(self) -> bool:
        """Whether the body defines XML entities, which could harm a handler that gave it to its own parser."""
        return bool(self.unreadable) and not opens_json(self.body) and b"<!ENTITY" in self.body


def inflated(delivery: Delivery, limit: int) -> Delivery:
    """Decompress a gzip body. Its first bytes are checked, since a gateway may inflate a body and leave the header."""
    encoding = delivery.headers.get("content-encoding", "").strip().lower()
    if encoding not in ("gzip", "x-gzip") or not delivery.body.startswith(_GZIP_MAGIC):
        return delivery
    try:
        return replace(delivery, body=payload.inflate(delivery.body, limit), compressed=delivery.body)
    except payload.TooLarge:
        raise Refused("too_large") from None
    except payload.Unreadable:
        return delivery


def content_of(sender: Sender, delivery: Delivery) -> Content:
    """Return the payload, which is the body, or the query of a GET whose URL is signed."""
    if delivery.method == "GET" and sender.signs_url:
        return Content(delivery.query.encode(errors="replace"), FORM)
    label = delivery.headers.get("content-type", "")
    if sender.content_type and not charset_of(sender.content_type) and (charset := charset_of(label)):
        return Content(delivery.body, f"{sender.content_type}; charset={charset}")
    return Content(delivery.body, sender.content_type or label)


def unwrapped(content: Content, inner: dict[str, str]) -> Content:
    """Return the payload with its `inner` fields decoded, or as it came if they cannot be."""
    if not inner or content.unreadable:
        return content
    try:
        body, content_type = content.body, content.content_type
        if tokens := {path for path, encoding in inner.items() if encoding == "jwt"}:
            body, content_type = (
                json_body.replace_values(payload.as_json(body, content_type), tokens, _claims).encode(),
                JSON,
            )
        return Content(*payload.unwrap(body, content_type, inner | dict.fromkeys(tokens, "base64-json")))
    except payload.Unreadable:
        return content


def _claims(written: str) -> str:
    """Cut a JWT down to its claims. The delivery's signature covers the token, so the token's own is not checked."""
    return re.sub(r'^"[\w-]+\.([\w-]+)\.[\w-]+"$', r'"\1"', written)
