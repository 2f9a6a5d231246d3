"""Find which fields of a body name one person."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from webhook_inbox.payload import json_text, tokens
from webhook_inbox.payload.content_types import BYTE_ORDER_MARKS, charset_of, decode, is_utf8, mark_of
from webhook_inbox.payload.errors import Unreadable
from webhook_inbox.payload.file import File
from webhook_inbox.payload.formats import files, parse
from webhook_inbox.payload.paths import HERE, descend_steps, steps_of

# Where a text is that belongs to no field, such as one in an XML comment or in a body that cannot be parsed.
WHOLE_BODY = "(body)"
_LONGEST_PATH = 500
# The names of these headers stay as they are when a raw mail is put in a form or in JSON.
_MAIL = re.compile(rb"(?i)mime-version|content-transfer-encoding")

# A field's path and its text.
Texts = Iterable[tuple[str, str]]


class Match(NamedTuple):
    field: str
    kind: tokens.Kind

    def is_within(self, path: str) -> bool:
        return bool(descend_steps({path}, steps_of(self.field)) & {HERE, "*"})


def contains(body: bytes, text: str, content_type: str = "") -> bool:
    """Whether `text` is anywhere in the body, even inside a word. This is for looking, and too loose for erasing."""
    data, attached = _parsed(body, content_type)
    texts = (json.dumps(data or "", ensure_ascii=False), _text(body, content_type), *(each for _, each in attached))
    return any(tokens.may_hold(each, text) for each in texts)


def _parsed(body: bytes, content_type: str) -> tuple[Any, Texts]:
    """The fields, and the texts of the files and of raw mail, as far as they can be read."""
    data, attached = None, []
    with suppress(Unreadable):
        attached = files(body, content_type)
        data = parse(body, content_type)
    return data, _attached_texts(body, data, attached)


def _attached_texts(body: bytes, data: Any, attached: Sequence[File]) -> Iterator[tuple[str, str]]:
    """A generator, so that a caller that wants only the fields decodes no file and no mail."""
    yield from ((f.name, f"{f.filename}\n{_text(f.body, f.content_type)}") for f in attached)
    if _MAIL.search(body):
        fields = [(path, text.encode(errors="replace")) for path, text in _texts(data)] or [(WHOLE_BODY, body)]
        held = [*fields, *((f.name, f.body) for f in attached)]
        yield from ((path, text) for path, raw in held if _MAIL.search(raw) for text in _mail_texts(raw))


def _mail_texts(raw: bytes) -> Iterator[str]:
    """A mail's headers and parts, without their encodings."""
    import email.errors  # Only a search that meets a mail pays for these.
    import email.header

    with suppress(RecursionError):
        for part in email.message_from_bytes(raw).walk():
            for header in part.values():
                with suppress(email.errors.HeaderParseError, LookupError, UnicodeError):
                    yield str(email.header.make_header(email.header.decode_header(header)))
            if isinstance(content := part.get_payload(decode=True), bytes):
                yield _text(content, str(part.get("content-type", "")))


def matches(body: bytes, content_type: str, text: str) -> list[Match]:
    """Each field that holds `text`, with the names and the text of a multipart body's files."""
    data, attached = _parsed(body, content_type)
    found = matches_in(attached, text)
    if tokens.may_hold(json.dumps(data, ensure_ascii=False), text):
        found += matches_in(_texts(data), text)
    return found or [Match(WHOLE_BODY, kind) for kind in tokens.kinds(_text(body, content_type), text, encoded=True)]


def matches_in(texts: Texts, text: str) -> list[Match]:
    found = (Match(field, kind) for field, value in texts for kind in tokens.kinds(value, text, field=field))
    return list(dict.fromkeys(found))


def field_texts(body: bytes, content_type: str) -> Texts:
    """Each text that `matches` searches, apart from those of files."""
    return _texts(_parsed(body, content_type)[0])


def _text(body: bytes, content_type: str) -> str:
    """The text as far as it decodes. Where the label may be wrong, the bytes are also read as UTF-8."""
    as_utf8 = body.decode(errors="replace")
    with suppress(Unreadable):
        declared = decode(body, BYTE_ORDER_MARKS.get(mark_of(body)) or charset_of(content_type), "replace")
        is_doubtful = is_utf8(body) or "\N{REPLACEMENT CHARACTER}" in declared
        return f"{declared}\n{as_utf8}" if is_doubtful and declared != as_utf8 else declared
    return as_utf8


def _texts(data: Any) -> Iterator[tuple[str, str]]:
    """Every name and value, including those of JSON that is written inside a string."""
    waiting = [("", data)]
    while waiting:
        path, value = waiting.pop()
        if isinstance(value, str) and value.startswith(("{", "[")):
            with suppress(Unreadable):
                value = json_text.load_json(value)
        if isinstance(value, dict):
            yield from ((path or WHOLE_BODY, name) for name in value)
            waiting += ((_joined(path, name), value[name]) for name in reversed(value))
        elif isinstance(value, list):
            waiting += reversed([(_joined(path, str(index)), item) for index, item in enumerate(value)])
        elif value is not None:
            yield path or WHOLE_BODY, str(value)


def _joined(path: str, name: str) -> str:
    # Each value holds its own copy of its path, so one huge name must not be repeated in all of them.
    return f"{path}.{name}".removeprefix(".")[:_LONGEST_PATH]
