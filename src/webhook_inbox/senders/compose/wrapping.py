"""Encode a payload, or its inner fields, as its sender would. The reverse of reading them, for signing."""

import json
from functools import partial
from urllib.parse import urlencode

from webhook_inbox.payload import json_edits
from webhook_inbox.payload.content_types import FORM, MULTIPART
from webhook_inbox.senders.verify.algorithms import encode


def wrapped(text: str, inner: dict[str, str]) -> str:
    """A field that is text already stays as it is."""
    for path in sorted(inner, key=lambda path: -path.count(".")):
        text = json_edits.replace(text, {path}, partial(_encoded, encoding=inner[path]))
    return text


def in_format(sample: bytes, media_type: str) -> tuple[bytes, str]:
    """JSON as a form, a multipart form or XML, with its Content-Type.

    A form cannot nest, so nested JSON goes whole in its `payload` field. In a multipart form, a list is a file's name,
    text and type.
    """
    data = json.loads(sample)
    if media_type == FORM:
        is_nested = any(isinstance(value, dict) for value in data.values())
        return urlencode({"payload": sample} if is_nested else data).encode(), FORM
    if media_type != MULTIPART:
        return _as_xml(data).encode(), media_type
    from urllib3 import encode_multipart_formdata

    return encode_multipart_formdata({k: tuple(v) if isinstance(v, list) else v for k, v in data.items()})


def _encoded(written: str, encoding: str) -> str:
    if written.startswith(('"', "null")):
        return written
    if encoding == "json":
        return json.dumps(written)
    if encoding == "jwt":  # The signature around it covers it, so its own is never checked.
        return json.dumps(f"e30.{encode(written.encode(), 'base64url')}.e30")
    if encoding == "base64-xml":
        written = _as_xml(json.loads(written))
    return json.dumps(encode(written.encode(), "base64"))


def _as_xml(document: object) -> str:
    import xmltodict

    if not isinstance(document, dict):
        raise ValueError("a field that holds XML needs one outermost element. Give an object with one member.")
    return xmltodict.unparse(document)
