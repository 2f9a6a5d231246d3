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
    def __init__(self, body: bytes, content_type: str, outer: tuple[str, ...] = ()) -> None:
        self.body = body
        self.content_type = content_type
        self.outer = outer  # for an item of a batch, the JSON members around it, level by level

    @cached_property
    def _parsed(self) -> tuple[Any, payload.Unreadable | None]:
        try:
            return payload.parse(self.body, self.content_type), None
        except payload.Unreadable as error:
            return None, type(error)(str(error))  # The original's frames would keep all that was parsed.

    @property
    def data(self) -> Any:
        return self._parsed[0]

    @property
    def unreadable(self) -> str | None:
        error = self._parsed[1]
        return str(error) if error else None

    @property
    def is_bomb(self) -> bool:
        """A handler may have the bytes of any other unreadable body, but entities could harm its own XML parser."""
        return bool(self.unreadable) and not opens_json(self.body) and b"<!ENTITY" in self.body


def inflated(delivery: Delivery, limit: int) -> Delivery:
    """The delivery without its Content-Encoding. A gateway may have inflated the body and left the header."""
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
    """The payload: the body, or the query of a GET whose URL is signed."""
    if delivery.method == "GET" and sender.signs_url:
        return Content(delivery.query.encode(errors="replace"), FORM)
    label = delivery.headers.get("content-type", "")
    if sender.content_type and not charset_of(sender.content_type) and (charset := charset_of(label)):
        return Content(delivery.body, f"{sender.content_type}; charset={charset}")
    return Content(delivery.body, sender.content_type or label)


def unwrapped(content: Content, inner: dict[str, str]) -> Content:
    """The payload with these fields decoded, or as it came if they cannot be."""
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
    """A token's middle part. The delivery's signature covers the token, so its own is not needed."""
    return re.sub(r'^"[\w-]+\.([\w-]+)\.[\w-]+"$', r'"\1"', written)
