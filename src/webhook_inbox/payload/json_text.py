"""Turn JSON into values, or into the spans of text that hold them."""

import json
import re
from collections.abc import Iterator
from typing import Any

from webhook_inbox.payload.errors import TooLarge, Unreadable

# Real payloads nest a dozen levels. This limit leaves room on Python's stack for code that recurses into a payload.
MAX_DEPTH = 128

_OPENS_JSON = re.compile(rb"(?:\xef\xbb\xbf)?\s*[\[{]")
_RESEMBLES_JSON = r'(?i)[\s\ufeff]*+"?(?:\\ufeff)?[\[\s\ufeff]*+\{\s*+\\*+"'
_TOO_DEEP = f"the JSON is nested more than {MAX_DEPTH} levels deep"

_PUNCTUATION = re.compile(r"[\s,:]*")
_CONTAINERS = (dict, list)
_DECODER = json.JSONDecoder()


def opens_json(body: bytes) -> bool:
    return _OPENS_JSON.match(body) is not None


def resembles_json(text: str) -> bool:
    """Return whether the text starts like a JSON object.

    The object may be cut short, repeated, encoded twice, or preceded by a byte-order mark.
    """
    return re.match(_RESEMBLES_JSON, text) is not None


def file_resembles_json(body: bytes) -> bool:
    """Return whether the file starts like a JSON object. Its second quote settles that, so the rest is not decoded."""
    start = re.match(rb'(?:[^"]*+"){1,2}', body)
    return start is not None and resembles_json(start[0].decode(errors="replace"))


def holds_json(text: str) -> bool:
    """Return whether the text is a valid JSON object or list."""
    try:
        return opens_json(text.encode(errors="replace")) and load_json(text) is not None
    except Unreadable:
        return False


def load_json(text: str, *, exact: bool = False) -> Any:
    # The standard library's parser is used because it accepts half of an emoji (\ud83d), which senders emit
    # when they cut a text short.
    try:
        data = _load_exactly(text) if exact else json.loads(text)
    except json.JSONDecodeError as error:
        raise Unreadable(f"the body is not JSON (line {error.lineno}, column {error.colno})") from None
    except RecursionError:
        raise TooLarge(_TOO_DEEP) from None
    except (ValueError, ArithmeticError):
        raise Unreadable("the JSON holds a number too long to read") from None
    if text.count("{") + text.count("[") > MAX_DEPTH:
        _check_depth(data)
    return data


def _load_exactly(text: str) -> Any:
    from decimal import Decimal  # The receiver never parses exactly, so it does not pay for this import.

    return json.loads(text, parse_float=Decimal)


def _check_depth(data: Any) -> None:
    level = [data] if isinstance(data, _CONTAINERS) else []
    for _ in range(MAX_DEPTH):
        level = [
            child
            for node in level
            for child in (node.values() if isinstance(node, dict) else node)
            if isinstance(child, _CONTAINERS)
        ]
        if not level:
            return
    raise TooLarge(_TOO_DEEP)


def children(text: str) -> Iterator[tuple[str, int, int]]:
    """Yield the name (or index), start and end of each value in a valid JSON object or array."""
    named = text[0] == "{"
    index, start = 0, _skip(text, 1)
    while text[start] not in "]}":
        name = str(index)
        if named:
            name, end = _DECODER.raw_decode(text, start)
            start = _skip(text, end)
        end = _DECODER.raw_decode(text, start)[1]
        yield name, start, end
        index, start = index + 1, _skip(text, end)


def _skip(text: str, position: int) -> int:
    gap = _PUNCTUATION.match(text, position)
    return gap.end() if gap else position
