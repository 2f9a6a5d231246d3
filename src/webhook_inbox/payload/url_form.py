"""Read and edit a URL-encoded form."""

import codecs
import re
from typing import Any, NamedTuple
from urllib.parse import quote_plus, unquote_to_bytes, urlencode

from webhook_inbox.payload.content_types import charset_of, codec_of, is_utf8
from webhook_inbox.payload.errors import TooLarge
from webhook_inbox.payload.forms import (
    MAX_FIELDS,
    TOO_MANY,
    Changes,
    Fields,
    File,
    as_file,
    json_of,
    kept,
    masked,
    name_of,
    text_of,
    value_of,
)
from webhook_inbox.payload.json_text import opens_json

# Unquoting holds about 250 bytes for each escape, so a long value is unquoted in slices. No slice splits an escape.
_SLICES = re.compile(rb".{1,10000}[^%]*", re.DOTALL)


class _Field(NamedTuple):
    written: bytes
    name: str
    data: bytes
    charset: str
    text: str | None


def read_fields(body: bytes, content_type: str) -> Fields:
    return _texts(_read(body, content_type))


def read_files(body: bytes, content_type: str) -> list[File]:
    return [as_file(each.name, each.data, each.charset) for each in _read(body, content_type) if each.text is None]


def parse(body: bytes, content_type: str, exact: bool) -> Any:
    return value_of(read_fields(body, content_type), exact)


def as_json(body: bytes, content_type: str) -> str:
    return json_of(read_fields(body, content_type))


def keep(body: bytes, content_type: str, paths: set[str]) -> bytes:
    form = _read(body, content_type)
    return _write(form, kept(_texts(form), paths), content_type)


def mask(body: bytes, content_type: str, paths: set[str]) -> bytes:
    form = _read(body, content_type)
    changes = masked(_texts(form), paths)
    return body.replace(_trimmed(body), _write(form, changes, content_type), 1) if changes else body


def _texts(form: list[_Field]) -> Fields:
    return [(each.name, each.text) for each in form]


def _trimmed(body: bytes) -> bytes:
    # A form that was saved in a file ends in a line break. A line break that belonged to a value would be escaped.
    return body.removeprefix(codecs.BOM_UTF8).rstrip(b"\r\n")


def _read(body: bytes, content_type: str) -> list[_Field]:
    """Decode the form's fields. Valid UTF-8 is read as UTF-8, since senders often declare a wrong charset."""
    if body.count(b"&") >= MAX_FIELDS:
        raise TooLarge(TOO_MANY)
    pieces = [piece for piece in _trimmed(body).split(b"&") if piece]
    pairs = [(_unquoted(name), _unquoted(data)) for name, _, data in (piece.partition(b"=") for piece in pieces)]
    declared = charset_of(content_type)
    if declared and is_utf8(b"&".join(map(b"=".join, pairs))):
        declared = ""
    # HTTP libraries label any form ISO-8859-1, so under that label each field that is valid UTF-8 is read as UTF-8.
    is_default = codec_of(declared) == "cp1252"
    form = []
    for piece, (name, data) in zip(pieces, pairs, strict=True):
        charset = "" if is_default and text_of(name + b"=" + data, "") else declared
        form.append(_Field(piece, name_of(name, charset), data, charset, text_of(data, charset)))
    return form


def _unquoted(part: bytes) -> bytes:
    return b"".join(map(unquote_to_bytes, _SLICES.findall(part.replace(b"+", b" "))))


def _write(form: list[_Field], changes: Changes, content_type: str) -> bytes:
    """Apply the changes. Other fields stay as they were written, unless the form would then be read differently."""
    pieces, left = [], []
    for index, field in enumerate(form):
        if index not in changes:
            pieces.append(field.written)
            left.append(field)
        elif (text := changes[index]) is not None:
            value = quote_plus(text, encoding=codec_of(field.charset) or "utf-8", errors="replace")
            pieces.append(field.written.partition(b"=")[0] + b"=" + value.encode())
            left.append(field._replace(text=text))
    body = b"&".join(pieces)
    if not opens_json(body) and read_fields(body, content_type) == _texts(left):
        return body
    return urlencode([(each.name, each.data if each.text is None else each.text) for each in left]).encode()
