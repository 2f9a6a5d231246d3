"""Search a body for one person's e-mail address or id, which is called the token here.

The token is found however it is escaped, and is told apart from someone else's that merely contains it.
"""

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple
from urllib.parse import unquote, unquote_plus

from webhook_inbox.payload import json_text
from webhook_inbox.payload.content_types import BYTE_ORDER_MARKS, charset_of, decode, is_utf8, mark_of
from webhook_inbox.payload.errors import Unreadable
from webhook_inbox.payload.formats import files, parse
from webhook_inbox.payload.forms import File
from webhook_inbox.payload.paths import HERE, descend_steps, steps_of

# This stands for the field of a match that is in no field, as in an XML comment or a body that cannot be parsed.
WHOLE_BODY = "(body)"
_LONGEST_PATH = 500
# These two header names show that a body holds a raw mail. Putting the mail in a form or in JSON does not escape them.
_MAIL = re.compile(rb"(?i)mime-version|content-transfer-encoding")

# Each pair is a field's path and its text.
Texts = Iterable[tuple[str, str]]

Kind = Literal["whole", "number", "part"]
"""How a token stands in a text. "whole" is the token itself, "number" is the same digits where nothing says that they
are an id, and "part" is a piece of a longer address or id."""

# A text is unescaped at most this many times. JSON in a string in JSON in a form takes three, so six leaves room.
_LAYERS = 6
# A number with this many digits, such as a telephone number, is unlikely to equal an amount by chance.
_DISTINCTIVE_DIGITS = 10
# This many letters are read on each side of a token. An address has at most 64 letters before its @.
_REACH = 80

# A surrogate pair counts as one escape.
_ESCAPE = r'\\(?:(?:u[dD][89abAB][0-9a-fA-F]{2}\\)?u[0-9a-fA-F]{4}|["\\/bfnrt])'
# A run of escapes is bounded, since the regex engine's memory grows with it. The first escape is written outside the
# repeat, so that the engine can skip straight to a backslash.
_JSON_ESCAPES = re.compile(f"{_ESCAPE}(?:{_ESCAPE}){{0,255}}")
_FORM_VALUE = re.compile(r'=[^\s"&]*')
_PERCENT_ESCAPE = re.compile(r"%[0-9a-fA-F]{2}")
_SOFT_BREAK = re.compile(r"=\r?\n")  # Quoted-printable text, as in an attached e-mail, breaks long lines so.
_ENTITY = r"&#?\w{1,32};"

# These patterns match the rest of a longer address or id, before and after the token. An apostrophe joins only before
# the token, as in o'brien.
_JOINED_BEFORE = re.compile(r"(?:\w|(?<=\w)(?:[.+@-]|\\*['\u2019]))*\Z")
_JOINED_AFTER = re.compile(r"(?:[.+@-]?\w)*")
# Thai, Chinese, Japanese and Korean put no space before or after an address.
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u9fff\uac00-\ud7af]")
# A byte that is not UTF-8 may be a letter of someone else's address.
_UNDECODED = re.compile("[\ufffd\udc80-\udcff]")
# An escape next to the token may stand for a letter, so such a match is judged only after the next unescaping.
_ESCAPE_BEFORE = re.compile(rf"{_ENTITY}[.+@'-]?\Z")
_ESCAPE_AFTER = re.compile(rf"[.+@-]?(?:\\{{1,32}}u[0-9a-f]{{4}}|%[0-9a-f]{{2}}|{_ENTITY})")

_PEOPLE = "account|buyer|client|contact|customer|guest|lead|member|owner|patient|payer|person|profile|recipient|sender"
_PEOPLE += "|shopper|subscriber|user"
# "Contact-ann@example.com" is Ann's address under a label, and "mary-ann@example.com" is not hers.
_LABEL = re.compile(rf"(?:(?:{_PEOPLE}|e-?mail|export|id|invoice|order|receipt|ticket)[-_](?:\d+[-_])*)+")
_FILE_TYPES = "csv|docx?|eml|gif|html?|ics|jpe?g|json|pdf|png|txt|vcf|xlsx?|xml|zip"
_FILE_ENDING = re.compile(rf"(?:[-_][\w-]*)?\.(?:{_FILE_TYPES})")
# A number is taken for an id if one of these words ends its field's name, or comes just before it in a text.
_NAMES_AN_ID = re.compile(rf"(?:{_PEOPLE}|(?<![a-z])(?:u?id|no|ref)|(?:{_PEOPLE})id|number|phone|reference)s?[\W_]*$")


class Match(NamedTuple):
    field: str
    kind: Kind

    def is_within(self, path: str) -> bool:
        """Return whether `path` names this match's field, or something that contains the field."""
        return bool(descend_steps({path}, steps_of(self.field)) & {HERE, "*"})


def contains(body: bytes, text: str, content_type: str = "") -> bool:
    """Return whether `text` is anywhere in the body, even inside a word. That is too loose a test for erasing."""
    data, attached = _parsed(body, content_type)
    texts = (json.dumps(data or "", ensure_ascii=False), _text(body, content_type), *(each for _, each in attached))
    return any(may_hold(each, text) for each in texts)


def _parsed(body: bytes, content_type: str) -> tuple[Any, Texts]:
    """Return the body's value, and the texts of its files and of raw mail, as far as they can be read."""
    data, attached = None, []
    with suppress(Unreadable):
        attached = files(body, content_type)
        data = parse(body, content_type)
    return data, _attached_texts(body, data, attached)


def _attached_texts(body: bytes, data: Any, attached: Sequence[File]) -> Iterator[tuple[str, str]]:
    """Yield the texts of files and raw mail lazily, so that a caller who wants only the fields decodes none of them."""
    yield from ((f.name, f"{f.filename}\n{_text(f.body, f.content_type)}") for f in attached)
    if _MAIL.search(body):
        fields = [(path, text.encode(errors="replace")) for path, text in _texts(data)] or [(WHOLE_BODY, body)]
        held = [*fields, *((f.name, f.body) for f in attached)]
        yield from ((path, text) for path, raw in held if _MAIL.search(raw) for text in _mail_texts(raw))


def _mail_texts(raw: bytes) -> Iterator[str]:
    """Yield a mail's headers and parts, decoded."""
    import email.errors  # Only a search that meets a mail pays for these imports.
    import email.header

    with suppress(RecursionError):
        for part in email.message_from_bytes(raw).walk():
            for header in part.values():
                with suppress(email.errors.HeaderParseError, LookupError, UnicodeError):
                    yield str(email.header.make_header(email.header.decode_header(header)))
            if isinstance(content := part.get_payload(decode=True), bytes):
                yield _text(content, str(part.get("content-type", "")))


def matches(body: bytes, content_type: str, text: str) -> list[Match]:
    """Return each field that holds `text`. The names and the contents of a multipart body's files are searched too."""
    data, attached = _parsed(body, content_type)
    found = matches_in(attached, text)
    if may_hold(json.dumps(data, ensure_ascii=False), text):
        found += matches_in(_texts(data), text)
    return found or [Match(WHOLE_BODY, kind) for kind in kinds(_text(body, content_type), text, encoded=True)]


def matches_in(texts: Texts, text: str) -> list[Match]:
    found = (Match(field, kind) for field, value in texts for kind in kinds(value, text, field=field))
    return list(dict.fromkeys(found))


def field_texts(body: bytes, content_type: str) -> Texts:
    """Return each text that `matches` searches, apart from those of files."""
    return _texts(_parsed(body, content_type)[0])


def _text(body: bytes, content_type: str) -> str:
    """Decode as much of the body as possible. Where the label may be wrong, the bytes are also read as UTF-8."""
    as_utf8 = body.decode(errors="replace")
    with suppress(Unreadable):
        declared = decode(body, BYTE_ORDER_MARKS.get(mark_of(body)) or charset_of(content_type), "replace")
        is_doubtful = is_utf8(body) or "\N{REPLACEMENT CHARACTER}" in declared
        return f"{declared}\n{as_utf8}" if is_doubtful and declared != as_utf8 else declared
    return as_utf8


def _texts(data: Any) -> Iterator[tuple[str, str]]:
    """Yield every name and value with its path, including those of JSON that is written inside a string."""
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
    # The path is cut short, because each value holds its own copy, and one huge name would be repeated in all of them.
    return f"{path}.{name}".removeprefix(".")[:_LONGEST_PATH]


def kinds(text: str, token: str, *, field: str = "", encoded: bool = False) -> list[Kind]:
    """Return the ways in which `token` stands in `text`, in any letter case. An `encoded` text may be a whole form."""
    wanted = _fold(token.strip())
    if not wanted:
        return []
    found: set[Kind | None] = set()
    for layer in _layers(text, encoded):
        folded, start = _fold(layer), -1
        while (start := folded.find(wanted, start + 1)) >= 0:
            end = start + len(wanted)
            found.add(_kind(folded[max(start - _REACH, 0) : start], wanted, folded[end : end + _REACH], field))
            if "whole" in found:
                return ["whole"]
    return sorted(filter(None, found))


def holds_whole(text: str, token: str) -> bool:
    """Return whether `token` stands by itself in `text`, and not only as a piece of a longer id or number."""
    return any(kind != "part" for kind in kinds(text, token))


def may_hold(text: str, token: str) -> bool:
    """Return whether `token` is anywhere in `text`, even inside a word."""
    wanted = _fold(token.strip())
    return any(wanted in _fold(layer) for layer in _layers(text, encoded=False))


def _kind(before: str, wanted: str, after: str, field: str) -> Kind | None:
    """Judge one occurrence of the token by the text on each side of it. Return None if it is no match at all."""
    if wanted.isascii():
        before, after = _UNSPACED.sub(" ", before), _UNSPACED.sub(" ", after)
    before, after = _UNDECODED.sub("_", before), _UNDECODED.sub("_", after)
    if before[-1:].isalnum() or after[:1].isalnum():
        return None
    if _is_escape(_ESCAPE_BEFORE.search(before)) or _is_escape(_ESCAPE_AFTER.match(after)):
        return None
    head, tail = (match[0] if match else "" for match in (_JOINED_BEFORE.search(before), _JOINED_AFTER.match(after)))
    # An underscore ends an e-mail address, because no domain holds one.
    ends = not tail or _FILE_ENDING.fullmatch(tail) or ("@" in wanted and tail.startswith("_"))
    if not ends or (head and not _LABEL.fullmatch(head)):
        return None if wanted.isdecimal() else "part"
    if not wanted.isdecimal() or len(wanted) >= _DISTINCTIVE_DIGITS:
        return "whole"
    # Digits next to other digits may be part of a telephone number, and digits after a comma may be a cell of a row.
    if re.search(r"(?:\d\)? |,)\Z", before) or re.match(r" \d", after):
        return "number"
    label = before if re.search(r"[^\W\d]", before) else _words(field)
    return "whole" if _NAMES_AN_ID.search(label) else "number"


def _is_escape(escape: re.Match[str] | None) -> bool:
    """Return whether the match is a real escape. `&copy;` is one, and `&other;` is not."""
    return escape is not None and ("&" not in escape[0] or _entity(escape) != escape[0])


def _words(field: str) -> str:
    """Split a field's name into words: `customerIds.0` gives "customer ids"."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", field.removesuffix(".#text").rstrip("0123456789.[]")).lower()


def _layers(text: str, encoded: bool) -> Iterator[str]:
    """Yield the text, and then the text after each round of unescaping."""
    for depth in range(_LAYERS):
        yield text
        previous, text = text, _unescape(text, is_form=encoded and depth == 0)
        if text == previous:
            break


def _unescape(text: str, *, is_form: bool) -> str:
    def form_value(match: re.Match[str]) -> str:
        # A plus means a space only in a form. After the first round, only a percent escape shows that this is one.
        encoded = is_form or _PERCENT_ESCAPE.search(match[0])
        return unquote_plus(match[0]).replace("%", "%25") if encoded else match[0]

    text = unquote(_FORM_VALUE.sub(form_value, _SOFT_BREAK.sub("", text)))
    return re.sub(_ENTITY, _entity, _JSON_ESCAPES.sub(lambda match: str(json.loads(f'"{match[0]}"')), text))


def _entity(match: re.Match[str]) -> str:
    import html  # This module's table of entities is large, and only a search needs it.

    return html.unescape(match[0])


def _fold(text: str) -> str:
    """Return the text in a form that compares equal whatever its letter case or Unicode spelling."""
    # Turkish pairs I with a dotless i, and a dotted capital with i, so all four count as one letter.
    folded = unicodedata.normalize("NFKC", text).casefold()
    return folded.replace("i\N{COMBINING DOT ABOVE}", "i").replace("\N{LATIN SMALL LETTER DOTLESS I}", "i")
