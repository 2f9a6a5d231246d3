"""Read and edit a multipart form. Its value holds its fields, and its files are read separately.

Parsers made for browsers' uploads refuse a whole body for one folded header, or for one line break in a file's name.
Mail has both, so this module cuts a body into its parts by itself.
"""

import binascii
import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import quote, unquote_to_bytes

import multipart  # type: ignore[import-untyped]

from webhook_inbox.payload import json_body, json_text
from webhook_inbox.payload.content_types import JSON, charset_of, media_type
from webhook_inbox.payload.errors import TooLarge, Unreadable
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
    wrapped_json,
)
from webhook_inbox.payload.paths import find

# SendGrid's inbound mail gives each field's charset, and each file's true name, in these two fields.
CHARSETS = "charsets"
FILE_NAMES = "attachment-info"

# RFC 7578 allows a part three headers.
_MOST_HEADERS = 8
_LONGEST_HEADER = 4224
# No file system takes a longer name, and a name of this length fits in a header however it is escaped.
_LONGEST_FILENAME = 255
# This charset gives each byte a letter of its own, so a part's headers can be written back as they came.
_HEADER_CHARSET = "latin-1"
# A part that is declared as base64, but is not, keeps the bytes that came and is given this type.
_BROKEN_BASE64 = "application/base64"

_BOUNDARY = re.compile(r';\s*boundary\s*=\s*(?:"([^"]*)"|([^;]*))', re.IGNORECASE)
# A header goes on past a line break that is inside a quoted name, or that a space follows.
# A quote after a backslash is part of the name, unless the header plainly ends there.
_QUOTED = rb'="(?:[^"]++|(?<=\\)"(?!;|\r?\n(?:\r?\n|[\w-]++:|\Z)))*+"(?=[ \t]*+[;\r\n])'
_HEADER = re.compile(rb"([\w-]++)[ \t]*+:((?:%b|[^\n=]++|=|\n(?=[ \t]))*+)\n" % _QUOTED)
_FOLD = re.compile(r"\r?\n[ \t]")
_BLANK_LINE = re.compile(rb"[ \t]*+\r?\n|\Z")
_NAMES_A_FILE = re.compile(r";\s*filename[*\d]*\s*=", re.IGNORECASE)
_FILENAME_PIECE = re.compile(r';\s*filename\*(\d*)(\*?)=(?:"([^"]*)"|([^;\s]*))', re.ASCII | re.IGNORECASE)
# A part with one of these media types is a file, even if it has no file name.
_BINARY = re.compile(r"application/(octet-stream|pdf|zip)|audio/|image/|video/")


class Part(NamedTuple):
    place: int
    written: bytes
    """The part as it was written between two boundaries, headers included."""
    headers: dict[str, str]
    raw: bytes
    body: bytes
    """The content after its Content-Transfer-Encoding is undone. `raw` is the content as it came."""
    content_type: str
    name: str
    filename: str | None
    """The file's name, or None if the part is a field."""
    charset: str
    text: str | None = None
    """The field's text, or None if the part is a file or cannot be decoded."""

    @property
    def media_type(self) -> str:
        return media_type(self.content_type)

    @property
    def disposition(self) -> str:
        return self.headers.get("Content-Disposition", "")


class Form(NamedTuple):
    line_end: bytes
    delimiter: bytes
    before: bytes
    parts: list[Part]
    after: bytes

    @property
    def fields(self) -> list[Part]:
        return [part for part in self.parts if part.filename is None]

    @property
    def files(self) -> list[Part]:
        return [part for part in self.parts if part.filename is not None]

    def joined(self, written: list[bytes]) -> bytes:
        return self.delimiter.join([self.before, *written, self.after]).removeprefix(self.line_end)

    def rewritten(self, part: Part, text: str, kind: str) -> bytes:
        headers = {"Content-Disposition": part.disposition, "Content-Type": f"{kind}; charset=utf-8"}
        return self._written(headers, text.encode())

    def new_field(self, name: str, text: str) -> bytes:
        disposition = f"form-data; name={multipart.content_disposition_quote(name)}"
        return self._written({"Content-Disposition": disposition}, text.encode())

    def with_own_charset(self, field: Part) -> bytes:
        return self._written(
            field.headers | {"Content-Type": f"{field.media_type}; charset={field.charset}"}, field.raw
        )

    def with_own_filename(self, file: Part) -> bytes:
        name = multipart.content_disposition_quote(multipart.parse_content_disposition(file.disposition)[1] or "")
        filename = quote((file.filename or "")[:_LONGEST_FILENAME], safe="")
        disposition = f"form-data; name={name}; filename*=utf-8''{filename}"
        return self._written(file.headers | {"Content-Disposition": disposition}, file.raw)

    def _written(self, headers: dict[str, str], raw: bytes) -> bytes:
        lines = (f"{name}: {value}".encode(_HEADER_CHARSET) for name, value in headers.items())
        return self.line_end.join([b"", *lines, b"", raw])


def read_fields(body: bytes, content_type: str) -> Fields:
    return _texts(_read(body, content_type).fields)


def read_files(body: bytes, content_type: str) -> list[File]:
    form = _read(body, content_type)
    # A browser sends a file input that was left empty as a file with no name and no bytes.
    attached = [part for part in form.files if part.filename or part.body]
    files = [File(part.name, part.filename or "", part.content_type, part.body) for part in attached]
    return files + [as_file(part.name, part.body, part.charset) for part in form.fields if part.text is None]


def parse(body: bytes, content_type: str, exact: bool) -> Any:
    return json_text.load_json(as_json(body, content_type), exact=exact)


def as_json(body: bytes, content_type: str) -> str:
    """Return the fields as a JSON object. A field whose part is declared as JSON has that JSON as its value."""
    parts = _read(body, content_type).fields
    fields = _texts(parts)
    declared = {part.name for part in parts if part.media_type == JSON}
    if not declared or wrapped_json(fields):
        return json_of(fields)
    members = (f"{_json(name)}: {_json(value, name in declared)}" for name, value in value_of(fields).items())
    return "{" + ", ".join(members) + "}"


def _json(value: object, is_declared: bool = False) -> str:
    if is_declared and isinstance(value, str):
        with suppress(Unreadable):
            json_text.load_json(value)
            return value.strip()
    return json.dumps(value, ensure_ascii=False)


def with_json_fields(body: bytes, content_type: str, change: Callable[[str, str], str | None]) -> bytes:
    """Call `change` with each field's name and text, and put the JSON that it returns, if any, in the field."""
    form = _read(body, content_type)
    written = []
    for part in form.parts:
        if part.text and (text := change(part.name, part.text)):
            written.append(form.rewritten(part, text, JSON))
        else:
            written.append(part.written)
    return form.joined(written)


def with_field(body: bytes, content_type: str, name: str, text: str) -> bytes:
    """Return the body with this field added at its end, and without any other part of the same name."""
    form = _read(body, content_type)
    return form.joined([*(part.written for part in form.parts if part.name != name), form.new_field(name, text)])


def keep(body: bytes, content_type: str, paths: set[str]) -> bytes:
    """Return the form with only the parts at `paths`. A file is kept whole or not at all."""
    form = _read(body, content_type)
    of_files = kept([(part.name, "") for part in form.files], paths, are_files=True)
    return _edited(form._replace(before=b"", after=b"--" + form.line_end), kept(_texts(form.fields), paths), of_files)


def mask(body: bytes, content_type: str, paths: set[str]) -> bytes:
    form = _read(body, content_type)
    of_files = masked([(part.name, _json_in(part)) for part in form.files], paths, are_files=True)
    files = form.files
    names = {f"{FILE_NAMES}.{files[index].name}" for index, text in of_files.items() if text is None}
    return _edited(form, masked(_texts(form.fields), paths | names), of_files)


def _texts(parts: list[Part]) -> Fields:
    return [(part.name, part.text) for part in parts]


def _json_in(file: Part) -> str | None:
    """Return the JSON that a file holds, or "" if it holds none. Return None if its JSON is broken."""
    is_declared = file.media_type.endswith("json")
    if is_declared or json_text.opens_json(file.body):
        with suppress(Unreadable):
            json_text.load_json(text := json_body.text_of(file.body, file.content_type))
            return text
    if is_declared or json_text.file_resembles_json(file.body):
        return None
    return ""


def _edited(form: Form, of_fields: Changes, of_files: Changes) -> bytes:
    """Join the form again, with the changes to its fields and to its files applied."""
    fields, files = form.fields, form.files
    changes = {fields[index].place: text for index, text in of_fields.items()}
    changes |= {files[index].place: text for index, text in of_files.items()}
    changed = {fields[index].name: text for index, text in of_fields.items()}
    # If SendGrid's field of charsets or of file names goes, each part that relied on it needs a header of its own.
    loses_charsets = CHARSETS in changed
    loses_names = any(changed[name] is None for name in (CHARSETS, FILE_NAMES) if name in changed)
    written = []
    for part in form.parts:
        if part.place in changes:
            if (text := changes[part.place]) is not None:
                is_typed = part.filename is not None or (text and part.media_type == JSON)
                written.append(form.rewritten(part, text, part.media_type if is_typed else "text/plain"))
        elif loses_charsets and part.filename is None and part.charset:
            written.append(form.with_own_charset(part))
        elif loses_names and part.filename:
            written.append(form.with_own_filename(part))
        else:
            written.append(part.written)
    return form.joined(written)


def _read(body: bytes, content_type: str) -> Form:
    found = _BOUNDARY.search(content_type)
    if not found or not (boundary := (found[1] or found[2] or "").strip().encode(errors="replace")):
        raise Unreadable("the Content-Type of the multipart body names no boundary")
    line_end = b"\n" if body.partition(b"--" + boundary)[2].startswith(b"\n") else b"\r\n"
    delimiter = line_end + b"--" + boundary
    before, *pieces = (line_end + body).split(delimiter, MAX_FIELDS + 1)
    parts: list[Part] = []
    charset = charset_of(content_type)
    for place, piece in enumerate(pieces):
        if piece.startswith(b"--"):
            return Form(line_end, delimiter, before, _with_texts_and_names(parts), delimiter.join(pieces[place:]))
        if place == MAX_FIELDS:
            raise TooLarge(TOO_MANY)
        parts.append(_part(place, piece, charset))
    raise Unreadable("the body is not a multipart form: it has no closing boundary")


def _part(place: int, written: bytes, charset: str) -> Part:
    headers, raw = _cut(written)
    content_type, body = headers.get("Content-Type", "text/plain"), raw
    encoding = headers.get("Content-Transfer-Encoding", "").lower()
    if encoding == "quoted-printable":
        body = binascii.a2b_qp(raw)
    elif encoding == "base64":
        try:
            body = binascii.a2b_base64(raw + b"==")
        except binascii.Error:
            content_type = _BROKEN_BASE64
    disposition = headers.get("Content-Disposition", "")
    kind, name, _ = multipart.parse_content_disposition(disposition)
    name = name_of((name or "").encode(_HEADER_CHARSET), charset)
    is_binary = _BINARY.match(media_type(headers.get("Content-Type", "")))
    is_file = is_binary or kind != "form-data" or _NAMES_A_FILE.search(disposition)
    return Part(place, written, headers, raw, body, content_type, name, "" if is_file else None, charset)


def _cut(written: bytes) -> tuple[dict[str, str], bytes]:
    """Split a part into its headers and its content."""
    headers: list[tuple[str, str]] = []
    position = _past_line_end(written, 0)
    while header := _HEADER.match(written, position):
        if len(headers) == _MOST_HEADERS or len(header[0]) > _LONGEST_HEADER:
            raise TooLarge("a part of the multipart body has too many headers, or one that is too long")
        value = _FOLD.sub(" ", header[2].decode(_HEADER_CHARSET)).strip(" \t\r")
        headers.append((header[1].decode().title(), value))
        position = header.end()
    return dict(headers), written[_past_line_end(written, position) :]


def _past_line_end(written: bytes, position: int) -> int:
    if blank := _BLANK_LINE.match(written, position):
        return blank.end()
    raise Unreadable("the body is not a multipart form: a part has a line that is no header")


def _with_texts_and_names(parts: list[Part]) -> list[Part]:
    """Fill in each part's text or file name. This comes last, since SendGrid describes one part in another."""
    charsets = _json_field(parts, CHARSETS, "")
    names = _json_field(parts, FILE_NAMES, _label(charsets.get(FILE_NAMES)))
    described = []
    for part in parts:
        if part.filename is not None:
            true_name = find(names.get(part.name), "filename")
            if isinstance(true_name, str) and 0 < len(true_name) <= _LONGEST_FILENAME:
                filename = true_name.encode(errors="replace").decode()
            else:
                filename = _filename(part, _label(charsets.get("filename")) or part.charset)
            described.append(part._replace(filename=filename))
        else:
            charset = charset_of(part.content_type) or _label(charsets.get(part.name)) or part.charset
            text = None if part.content_type == _BROKEN_BASE64 else text_of(part.body, charset)
            described.append(part._replace(charset=charset, text=text))
    return described


def _json_field(parts: list[Part], name: str, charset: str) -> dict[str, Any]:
    text = next((text_of(part.body, charset) for part in parts if part.name == name), None)
    value = json_text.load_json(text) if text and json_text.holds_json(text) else None
    return value if isinstance(value, dict) else {}


def _label(named: object) -> str:
    """Return a charset's label, cut to what a header could declare, since whoever sends a mail can write anything."""
    return charset_of(f";charset={named[:50]}") if isinstance(named, str) else ""


def _filename(part: Part, charset: str) -> str:
    """Decode a file's name. RFC 2231 writes it as `filename*=utf-8''caf%C3%A9.pdf`, or in numbered pieces if long."""
    pieces: list[bytes] = []
    for number, star, quoted, bare in _FILENAME_PIECE.findall(part.disposition):
        piece = quoted or bare
        is_escaped = star or not number
        if is_escaped and not pieces and piece.count("'") >= 2:
            label, _, piece = piece.split("'", 2)
            charset = _label(label)
        written = piece.encode(_HEADER_CHARSET)
        pieces.append(unquote_to_bytes(written) if is_escaped else written)
    plain = multipart.parse_content_disposition(part.disposition)[2] or ""
    return name_of(b"".join(pieces) or plain.encode(_HEADER_CHARSET), charset)
