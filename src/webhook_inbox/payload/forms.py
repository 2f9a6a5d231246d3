"""What URL-encoded and multipart forms share: decoding, parsing and editing a list of fields."""

import base64
import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from webhook_inbox.payload import json_body, json_text
from webhook_inbox.payload.content_types import codec_of, decode, is_utf8
from webhook_inbox.payload.errors import Unreadable
from webhook_inbox.payload.paths import AT_TEXT_FIELD, HERE, descend_steps, steps_of

# Twilio sends about 40 fields and an order form a few hundred. The limit is needed because each field
# costs memory before the signature is checked.
MAX_FIELDS = 10_000
TOO_MANY = f"the form has more than {MAX_FIELDS:,} fields"

# A field is its name and its text. The text is None if the field's bytes cannot be decoded.
Fields = list[tuple[str, str | None]]
# An edit maps the position of each field that it changes to the field's new text, or to None to drop the field.
Changes = dict[int, str | None]


class File(Struct, frozen=True):
    """A file that came in a multipart body."""

    name: str
    """The name of the form's field."""
    filename: str
    """The sender chose this name, so it is not safe to use as a path."""
    content_type: str
    body: bytes

    def __repr__(self) -> str:
        """Leave out the contents, so that printing the file leaks none of them."""
        return f"File(name={self.name!r}, filename={self.filename!r}, content_type={self.content_type!r})"


def as_json_value(file: File) -> dict[str, str]:
    """Return the file as a forwarded event or an export holds it."""
    about = {"name": file.name, "filename": file.filename, "content_type": file.content_type}
    return about | {"body_base64": base64.b64encode(file.body).decode()}


def text_of(data: bytes, charset: str) -> str | None:
    """Decode a field, or return None. Under a label that names no charset, such as `unknown-8bit`, UTF-8 is tried."""
    try:
        return decode(data, charset)
    except Unreadable:
        return data.decode() if not codec_of(charset) and is_utf8(data) else None


def name_of(data: bytes, charset: str) -> str:
    """Decode the name of a field or a file, with U+FFFD for each byte that cannot be decoded."""
    return text_of(data, charset) or data.decode(errors="replace")


def as_file(name: str, data: bytes, charset: str) -> File:
    """Make a file of a field that cannot be decoded, so that a handler can still get its bytes."""
    return File(name, "", f"text/plain; charset={charset}" if charset else "text/plain", data)


def value_of(fields: Fields, exact: bool = False) -> Any:
    """Return what a handler gets as `event.data`: the JSON that the form wraps, or else a dict of its fields."""
    if (wrapped := wrapped_json(fields)) is not None:
        return json_text.load_json(wrapped, exact=exact)
    return by_name(fields)


def by_name(fields: Fields) -> dict[str, Any]:
    """Return each field's text under its name, with a list of texts for a repeated name."""
    values: dict[str, list[str | None]] = {}
    for name, value in fields:
        values.setdefault(name, []).append(value)
    return {name: found if len(found) > 1 else found[0] for name, found in values.items()}


def json_of(fields: Fields) -> str:
    value = value_of(fields)
    return wrapped_json(fields) or json.dumps(value, ensure_ascii=False)


def wrapped_json(fields: Fields) -> str | None:
    """Return the JSON in a form whose only field is `payload`, as GitHub and Slack send."""
    if len(fields) != 1 or fields[0][0] != "payload":
        return None
    if (text := fields[0][1]) is None:
        raise Unreadable("the form's only field is not UTF-8, nor in a charset that it declares")
    return text if json_text.opens_json(text.encode(errors="replace")) else None


def kept(fields: Fields, paths: set[str], *, are_files: bool = False) -> Changes:
    """Return the changes that leave only the fields at `paths`."""
    changes: Changes = {}
    for index, (text, left) in enumerate(_reached(fields, paths, are_files)):
        if HERE not in left:
            changes[index] = json_body.keep_text(text, left) if text and left else None
    return changes


def masked(fields: Fields, paths: set[str], *, are_files: bool = False) -> Changes:
    """Return the changes that blank the fields at `paths`.

    A field whose text or name cannot be decoded is blanked whole, if a path might lead into it.
    """
    changes: Changes = {}
    has_non_ascii_path = not "".join(paths).isascii()
    for index, (text, left) in enumerate(_reached(fields, paths, are_files)):
        may_be_named = has_non_ascii_path and "\N{REPLACEMENT CHARACTER}" in fields[index][0]
        if HERE in left or (left and text is None) or may_be_named:
            changes[index] = None if are_files else ""
        elif left and text:
            changes[index] = json_body.mask_text(text, left)
    return {index: text for index, text in changes.items() if text is None or text != fields[index][1]}


def _reached(fields: Fields, paths: set[str], are_files: bool) -> Iterator[tuple[str | None, set[str]]]:
    """Yield each field's text, with what is left of `paths` inside it. A text that is broken JSON is given as None."""
    if not are_files and (wrapped := wrapped_json(fields)) is not None:
        json_text.load_json(wrapped)  # Broken JSON makes the whole body unreadable.
        yield wrapped, paths
        return
    totals = Counter(name for name, _ in fields)
    seen = Counter[str]()
    for name, text in fields:
        steps = steps_of(name)
        if totals[name] > 1 or name.endswith("[]"):
            steps.append(str(seen[name]))
            seen[name] += 1
        left = descend_steps(paths, steps)
        is_json = bool(left and text and json_text.holds_json(text))
        if left & AT_TEXT_FIELD and (are_files or not is_json):
            yield text, {HERE}
        elif text is None or is_json:
            yield text, left
        elif json_text.resembles_json(text):
            yield None, left
        else:
            yield text, set()
