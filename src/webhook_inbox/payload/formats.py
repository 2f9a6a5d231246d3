"""Tell which format a body is in, and parse, filter or unwrap it with that format's module."""

import binascii
import importlib
import json
import re
from collections.abc import Iterable, Mapping
from functools import cache, partial
from typing import Any, Protocol, cast

from webhook_inbox.payload import json_body, json_text
from webhook_inbox.payload.content_types import FORM, JSON, MULTIPART, XML, decode, media_type
from webhook_inbox.payload.errors import TooLarge, Unreadable
from webhook_inbox.payload.forms import Fields, File, by_name, wrapped_json
from webhook_inbox.payload.json_text import opens_json
from webhook_inbox.payload.paths import Syntax, names_anything

# This table maps a pattern of media types to the module that reads them. A module is imported when its first body
# comes, so that a JSON delivery does not pay for the other parsers.
_FORMATS = {
    MULTIPART: "multipart_form",
    r"(application|text)/xml|.*\+xml": "xml_body",
    r"(application|text)/(x-)?(ndjson|jsonl|json-?lines)": "json_lines",
}

# A field that holds a document of its own, such as Amazon SNS's `Message`, is in one of these encodings.
ENCODINGS = ("json", "base64", "base64-json", "base64-xml")

_URL_SAFE = str.maketrans("-_", "+/", " \t\r\n=")


class Format(Protocol):
    def parse(self, body: bytes, content_type: str, exact: bool) -> Any: ...
    def as_json(self, body: bytes, content_type: str) -> str: ...
    def keep(self, body: bytes, content_type: str, paths: set[str]) -> bytes: ...
    def mask(self, body: bytes, content_type: str, paths: set[str]) -> bytes: ...


class FormFormat(Protocol):
    def read_fields(self, body: bytes, content_type: str) -> Fields: ...
    def read_files(self, body: bytes, content_type: str) -> list[File]: ...


class _EmptyBody:
    """The format of a body with nothing in it, such as a ping's."""

    def parse(self, body: bytes, content_type: str, exact: bool) -> Any:
        return {}

    def as_json(self, body: bytes, content_type: str) -> str:
        return "{}"

    def keep(self, body: bytes, content_type: str, paths: set[str]) -> bytes:
        return body

    mask = keep


def parse(body: bytes, content_type: str, *, exact: bool = False) -> Any:
    """Return the body's value as plain dicts and lists. `exact` gives Decimals for JSON's fractions."""
    return _format_of(body, content_type).parse(body, content_type, exact)


def as_json(body: bytes, content_type: str) -> str:
    """Return the body's value as JSON. What came as JSON stays as it was written, so that no number is rounded."""
    return _format_of(body, content_type).as_json(body, content_type)


def files(body: bytes, content_type: str) -> list[File]:
    """Return the files of a form, and the bytes of each field that cannot be decoded. Other formats have none."""
    if is_form(body, content_type) or _is_multipart(body, content_type):
        return _form_format(body, content_type).read_files(body, content_type)
    return []


def keep(body: bytes, content_type: str, paths: Iterable[str]) -> bytes:
    """Return the body, in its own format, with only the fields at `paths`."""
    return _format_of(body, content_type).keep(body, content_type, set(paths))


def mask(body: bytes, content_type: str, paths: Iterable[str]) -> bytes:
    """Return the body, in its own format, with the fields at `paths` blanked. A body that has none is unchanged."""
    return _format_of(body, content_type).mask(body, content_type, set(paths))


def matched_paths(body: bytes, content_type: str, paths: Iterable[str]) -> set[str]:
    """Return those of `paths` that name a field or a file in the body, even a blank one. Raises Unreadable."""
    attached = files(body, content_type)
    places: list[tuple[Any, Syntax]] = [
        (parse(body, content_type), syntax_of(body, content_type)),
        # A path may name a whole file, whatever the file holds, or lead into the JSON in a file.
        (by_name([(file.name, "") for file in attached]), "form"),
        (by_name([(file.name, file.body.decode(errors="replace")) for file in attached]), "form"),
    ]
    return {path for path in paths if any(names_anything(data, {path}, syntax) for data, syntax in places)}


def syntax_of(body: bytes, content_type: str) -> Syntax:
    """Return which rules a path follows in the value that `parse` gives for this body."""
    module = _module(body, content_type)
    if module == "xml_body":
        return "xml"
    if module in ("url_form", "multipart_form") and wrapped_json(form_fields(body, content_type)) is None:
        return "form"
    return "json"


def form_fields(body: bytes, content_type: str = FORM) -> Fields:
    """Return the names and values of a form, in order and without its files."""
    return _form_format(body, content_type).read_fields(body, content_type)


def _form_format(body: bytes, content_type: str) -> FormFormat:
    module = "multipart_form" if _is_multipart(body, content_type) else "url_form"
    return cast(FormFormat, _format(module))


def is_form(body: bytes, content_type: str) -> bool:
    # curl labels whatever it posts as a form, JSON included.
    return content_type.strip().lower().startswith(FORM) and not opens_json(body)


def is_json(body: bytes, content_type: str) -> bool:
    return _module(body, content_type) == "json_body"


def is_xml(body: bytes, content_type: str) -> bool:
    return _module(body, content_type) == "xml_body"


def _is_multipart(body: bytes, content_type: str) -> bool:
    return _module(body, content_type) == "multipart_form"


def _format_of(body: bytes, content_type: str) -> Format:
    return _format(_module(body, content_type))


@cache
def _format(module: str) -> Format:
    if module == "empty":
        return _EmptyBody()
    return cast(Format, importlib.import_module(f"{__package__}.{module}"))


def _module(body: bytes, content_type: str) -> str:
    """Return the name of the module that reads this body, or "empty"."""
    if is_form(body, content_type):
        return "url_form"
    if not body or body.isspace():
        return "empty"
    declared = _declared_module(media_type(content_type))
    if declared is None:
        return "json_lines" if _is_json_lines(body) else "json_body"
    if declared == "json_lines" and b"\n" not in body.strip():
        return declared  # A single line is also valid JSON, but the handler expects a list.
    # Senders often mislabel JSON, so a body that is one JSON value is read as JSON whatever its label.
    return "json_body" if _is_one_json_value(body) else declared


def _declared_module(declared: str) -> str | None:
    if declared == JSON:
        return None
    return next((module for pattern, module in _FORMATS.items() if re.fullmatch(pattern, declared)), None)


def _is_json_lines(body: bytes) -> bool:
    """Return whether the first line ends a value and the second starts one, which no single JSON value allows.

    `null` counts as such a value, because that is what a masked line becomes.
    """
    first, _, rest = body.lstrip().partition(b"\n")
    return first.rstrip().endswith((b"}", b"]", b"null")) and rest.lstrip().startswith((b"{", b"[", b"null"))


def _is_one_json_value(body: bytes) -> bool:
    try:
        json_body.parse(body, JSON, exact=False)
    except TooLarge:
        return True
    except Unreadable:
        return False
    return True


def unwrap(body: bytes, content_type: str, fields: Mapping[str, str]) -> tuple[bytes, str]:
    """Decode the fields that hold documents, and return the payload as JSON, with its new Content-Type.

    `fields` maps a path to one of `ENCODINGS`. A field that is not what was declared stays as it is. If no field is
    decoded, the body is returned as it came.
    """
    if files(body, content_type):  # JSON could not hold the files, so such a form stays a form.
        if is_form(body, content_type):
            return body, content_type
        from webhook_inbox.payload import multipart_form

        return multipart_form.with_json_fields(body, content_type, partial(_unwrapped_field, fields)), content_type
    original = as_json(body, content_type)
    text = _unwrapped(original, fields)
    return (body, content_type) if text == original else (text.encode(), JSON)


def _unwrapped(text: str, fields: Mapping[str, str]) -> str:
    # An outer field goes first, since a path may lead through it.
    for path in sorted(fields, key=lambda path: path.count(".")):
        text = json_body.replace_values(text, {path}, partial(_decoded, encoding=fields[path]))
    json_text.load_json(text)  # Two documents, one inside the other, can be too deep together.
    return text


def _unwrapped_field(fields: Mapping[str, str], name: str, value: str) -> str | None:
    """Return the JSON that a form's field decodes to, or None if the field stays as it is."""
    original = json.dumps({name: value})
    text = _unwrapped(original, fields)
    [(_, start, end)] = json_text.children(text)
    return None if text == original else text[start:end]


def _decoded(written: str, encoding: str) -> str:
    """Return the JSON that a JSON string decodes to. Any other value is returned as it was written."""
    if not written.startswith('"'):
        return written
    try:
        value = json.loads(written)
        content = value.encode() if encoding == "json" else _from_base64(value)
        if encoding == "base64":
            return json.dumps(decode(content, ""), ensure_ascii=False)
        if not content.strip():
            return written
        return as_json(content, XML if encoding == "base64-xml" else JSON).strip()
    except TooLarge:
        raise
    except ValueError:
        return written


def _from_base64(text: str) -> bytes:
    """Decode base64 in either alphabet, with or without padding and line breaks, since senders differ in all three."""
    digits = text.translate(_URL_SAFE)
    return binascii.a2b_base64(digits + "=" * (-len(digits) % 4), strict_mode=True)
