"""Read and edit JSON Lines, whose value is a list with one item for each line that is not blank."""

from collections.abc import Iterator
from typing import Any

from webhook_inbox.payload import json_body, json_text
from webhook_inbox.payload.errors import TooLarge, Unreadable

# Log drains send a few thousand lines at a time.
MAX_LINES = 100_000


def parse(body: bytes, content_type: str, exact: bool) -> Any:
    return json_text.load_json(as_json(body, content_type), exact=exact)


def as_json(body: bytes, content_type: str) -> str:
    text = json_body.text_of(body, content_type).rstrip()
    if text.count("\n") >= MAX_LINES:
        raise TooLarge(f"the body has more than {MAX_LINES:,} lines")
    lines = [_checked(line, number) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    return f"[{','.join(lines)}]"


def keep(body: bytes, content_type: str, paths: set[str]) -> bytes:
    kept = json_body.keep_text(as_json(body, content_type), paths)
    return "".join(f"{item}\n" for item in _items(kept)).encode()


def mask(body: bytes, content_type: str, paths: set[str]) -> bytes:
    text = as_json(body, content_type)
    masked = json_body.mask_text(text, paths)
    if masked == text:
        return body
    items = _items(masked)
    lines = json_body.text_of(body, content_type).split("\n")
    for number, line in enumerate(lines):
        if value := line.strip():
            lines[number] = line.replace(value, next(items), 1)
    return json_body.rewritten(body, content_type, "\n".join(lines))


def _checked(line: str, number: int) -> str:
    try:
        json_text.load_json(line)
    except TooLarge:
        raise
    except Unreadable:
        raise Unreadable(f"line {number} of the body is not JSON") from None
    return line.strip()


def _items(array: str) -> Iterator[str]:
    return (array[start:end] for _, start, end in json_text.children(array))
