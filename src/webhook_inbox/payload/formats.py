"""The table of formats, and what can be asked of a body in any of them."""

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

# Each pattern of media types names the module that reads it, which is imported when such a body first comes.
_FORMATS = {
    MULTIPART: "multipart_form",
    r"(application|text)/xml|.*\+xml": "xml_body",
    r"(application|text)/(x-)?(ndjson|jsonl|json-?lines)": "json_lines",
}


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
    """The body's value, as plain dicts and lists. `exact` gives Decimals for JSON's fractions."""
    return format_of(body, content_type).parse(body, content_type, exact)


def as_json(body: bytes, content_type: str) -> str:
    """The body's value as JSON. What came as JSON stays as it was written, so that no number is rounded."""
    return format_of(body, content_type).as_json(body, content_type)


def files(body: bytes, content_type: str) -> list[File]:
    """The files of a form, and the bytes of each field that cannot be decoded. Other formats have none."""
    if is_form(body, content_type) or _is_multipart(body, content_type):
        return _form_format(body, content_type).read_files(body, content_type)
    return []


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
    """The names and values of a form, in order and without its files."""
    return _form_format(body, content_type).read_fields(body, content_type)


def _form_format(body: bytes, content_type: str) -> FormFormat:
    module = "multipart_form" if _is_multipart(body, content_type) else "url_form"
    return cast(FormFormat, importlib.import_module(f"{__package__}.{module}"))


def is_form(body: bytes, content_type: str) -> bool:
    # curl labels whatever it posts as a form, JSON included.
    return content_type.strip().lower().startswith(FORM) and not opens_json(body)


def is_xml(body: bytes, content_type: str) -> bool:
    return _module(body, content_type) == "xml_body"


def _is_multipart(body: bytes, content_type: str) -> bool:
    return _module(body, content_type) == _FORMATS[MULTIPART]


def format_of(body: bytes, content_type: str) -> Format:
    return _format(_module(body, content_type))


@cache
def _format(module: str) -> Format:
    if module == "empty":
        return _EmptyBody()
    return cast(Format, importlib.import_module(f"{__package__}.{module}"))


def _module(body: bytes, content_type: str) -> str:
    if is_form(body, content_type):
        return "url_form"
    if not body or body.isspace():
        return "empty"
    declared = media_type(content_type)
    module = None if declared == JSON else next((m for p, m in _FORMATS.items() if re.fullmatch(p, declared)), None)
    if module == "json_lines" and b"\n" not in body.strip():  # One line is a list of one, as two are a list of two.
        return module
    if module is None:
        return "json_lines" if _is_json_lines(body) else "json_body"
    return "json_body" if _is_json(body) else module


def _is_json_lines(body: bytes) -> bool:
    """In one JSON value, no line ends a value that the next follows without a comma. A masked line is null."""
    first, _, rest = body.lstrip().partition(b"\n")
    return first.rstrip().endswith((b"}", b"]", b"null")) and rest.lstrip().startswith((b"{", b"[", b"null"))


def _is_json(body: bytes) -> bool:
    """A body that is one JSON value is read as JSON whatever its label, as senders often mislabel it."""
    try:
        json_body.parse(body, JSON, exact=False)
    except TooLarge:
        return True
    except Unreadable:
        return False
    return True


def keep(body: bytes, content_type: str, paths: Iterable[str]) -> bytes:
    """The body, in its own format, with only the fields at `paths`."""
    return format_of(body, content_type).keep(body, content_type, set(paths))


def mask(body: bytes, content_type: str, paths: Iterable[str]) -> bytes:
    """The body, in its own format, with the fields at `paths` blanked. It is unchanged if it has none of them."""
    return format_of(body, content_type).mask(body, content_type, set(paths))


def unwrap(body: bytes, content_type: str, fields: Mapping[str, str]) -> tuple[bytes, str]:
    """The payload as JSON, with each field decoded in place. `fields` maps a path to one of `ENCODINGS`.

    A field that is absent, or is not what was declared, stays as it is. If none is decoded, so does the body.
    """
    if files(body, content_type):  # JSON could not hold them, so it stays a form.
        if is_form(body, content_type):
            return body, content_type
        from webhook_inbox.payload import multipart_form

        return multipart_form.with_json_fields(body, content_type, partial(_field, fields)), content_type
    original = as_json(body, content_type)
    text = _unwrapped(original, fields)
    return (body, content_type) if text == original else (text.encode(), JSON)


def _unwrapped(text: str, fields: Mapping[str, str]) -> str:
    # An outer field goes first, since a path may lead through it.
    for path in sorted(fields, key=lambda path: path.count(".")):
        text = json_body.replace_values(text, {path}, partial(_decoded, encoding=fields[path]))
    json_text.load_json(text)  # Two documents, one inside the other, can be too deep together.
    return text


def _field(fields: Mapping[str, str], name: str, value: str) -> str | None:
    text = _unwrapped(original := json.dumps({name: value}), fields)
    [(_, start, end)] = json_text.children(text)
    return None if text == original else text[start:end]


def _decoded(written: str, encoding: str) -> str:
    if not written.startswith('"'):
        return written
    try:
        value = json.loads(written)
        content = value.encode() if encoding == "json" else _from_base64(value)
        if encoding == "base64":
            return json.dumps(decode(content, ""), ensure_ascii=False)
        return as_json(content, XML if encoding == "base64-xml" else JSON).strip() if content.strip() else written
    except TooLarge:
        raise
    except ValueError:
        return written


def _from_base64(text: str) -> bytes:
    """Senders differ in the alphabet, in padding and in line breaks."""
    digits = text.translate(_URL_SAFE)
    return binascii.a2b_base64(digits + "=" * (-len(digits) % 4), strict_mode=True)
