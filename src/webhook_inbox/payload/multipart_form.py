"""A multipart form. Its value holds its fields; its files are read apart."""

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
# No file system takes a longer name, and this one fits in a header however it is escaped.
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
# A part of such a type is a file, even if it has no name.
_BINARY = re.compile(r"application/(octet-stream|pdf|zip)|audio/|image/|video/")


class Part(NamedTuple):
    place: int
    written: bytes
    """All that lies between two boundaries."""
    headers: dict[str, str]
    raw: bytes
    body: bytes
    """`raw` without its Content-Transfer-Encoding."""
    content_type: str
    name: str
    filename: str | None
    """None for a field."""
    charset: str
    text: str | None = None
    """None for a file, and for a field that cannot be decoded."""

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
    """A field whose part is declared as JSON is given as its value, and not as text."""
    parts = _read(body, content_type).fields
    fields, declared = _texts(parts), {part.name for part in parts if part.media_type == JSON}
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
    """The body, with each field for whose name and value `change` gives JSON holding that instead."""
    form, written = _read(body, content_type), []
    for part in form.parts:
        text = part.text and change(part.name, part.text)
        written.append(form.rewritten(part, text, JSON) if text else part.written)
    return form.joined(written)


def with_field(body: bytes, content_type: str, name: str, text: str) -> bytes:
    """The body with this field at its end, in place of any that has the name."""
    form = _read(body, content_type)
    return form.joined([*(part.written for part in form.parts if part.name != name), form.new_field(name, text)])


def keep(body: bytes, content_type: str, paths: set[str]) -> bytes:
    """A file is kept whole or not at all."""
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
    """The JSON that a file holds, or "" for any other file. None if it is declared as JSON and cannot be read."""
    is_declared = file.media_type.endswith("json")
    if is_declared or json_text.opens_json(file.body):
        with suppress(Unreadable):
            json_text.load_json(text := json_body.text_of(file.body, file.content_type))
            return text
    return None if is_declared else ""


def _edited(form: Form, of_fields: Changes, of_files: Changes) -> bytes:
    """The body with each part kept, changed or dropped."""
    fields, files = form.fields, form.files
    changes = {fields[index].place: text for index, text in of_fields.items()}
    changes |= {files[index].place: text for index, text in of_files.items()}
    changed = {fields[index].name: text for index, text in of_fields.items()}
    # A part that relied on one of SendGrid's two fields must say the same in its own headers once that is gone.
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
    parts, charset = list[Part](), charset_of(content_type)
    for place, piece in enumerate(pieces):
        if piece.startswith(b"--"):
            return Form(line_end, delimiter, before, _described(parts), delimiter.join(pieces[place:]))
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
    """A part's headers and its content."""
    headers, position = list[tuple[str, str]](), _past_line_end(written, 0)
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


def _described(parts: list[Part]) -> list[Part]:
    """The parts with their texts and file names, which may depend on other parts."""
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
    """Whoever sends a mail chooses its labels, so only what a header could declare is taken."""
    return charset_of(f";charset={named[:50]}") if isinstance(named, str) else ""


def _filename(part: Part, charset: str) -> str:
    """RFC 2231 writes a name as `filename*=utf-8''caf%C3%A9.pdf`, and a long one in numbered pieces."""
    pieces: list[bytes] = []
    for number, star, quoted, bare in _FILENAME_PIECE.findall(part.disposition):
        piece, is_escaped = quoted or bare, star or not number
        if is_escaped and not pieces and piece.count("'") >= 2:
            label, _, piece = piece.split("'", 2)
            charset = _label(label)
        written = piece.encode(_HEADER_CHARSET)
        pieces.append(unquote_to_bytes(written) if is_escaped else written)
    plain = multipart.parse_content_disposition(part.disposition)[2] or ""
    return name_of(b"".join(pieces) or plain.encode(_HEADER_CHARSET), charset)
