"""Read and edit a JSON body. A body is JSON unless its headers declare something else.

Edits are made to the text, in one pass, so that every value that is not edited stays as it was written.
"""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from typing import Any

from webhook_inbox.payload.content_types import charset_of, decode, encode_like, is_utf8
from webhook_inbox.payload.errors import Unreadable
from webhook_inbox.payload.json_text import holds_json, load_json, resembles_json
from webhook_inbox.payload.paths import HERE, MAX_LAYERS, as_path, descend, is_index, names_anything

_Matcher = Callable[[str, int], Any]

# The patterns below read only valid JSON, so they always match. Possessive repeats keep their memory flat.
_LETTERS = r'[^"\\]*+(?:\\.[^"\\]*+)*+'
_SCALAR = rf'"{_LETTERS}"|[^\s,"\[\]{{}}]++'
# Group 1 is a member's plain name, and group 2 is a name with escapes or brackets. Group 3 is the member's value,
# if that is a scalar. No group matches at the end of the object.
_MEMBER: _Matcher = re.compile(rf'[\s,]*+(?:"(?:([^"\\\[\]]*+)"|({_LETTERS})")\s*+:\s*+({_SCALAR})?|}})').match
# Group 1 is an item that has nothing inside it, and group 2 is the end of the list. No group matches before an item
# that has members or items of its own.
_ITEM: _Matcher = re.compile(rf"[\s,]*+(?:({_SCALAR}|{{}}|\[\])|(\]))?").match
# This pattern matches the start of a string that may hold JSON of its own, even JSON that is encoded twice or that
# follows a byte-order mark.
_OPENS_INNER = r'"(?: |\\[nrt])*+(?:(?:\\")?(?:[\[{\ufeff]|\\\\?u(?i:feff))|\\u00)'
# This pattern matches a run of items that no path can lead into, so that the whole run is handled at once.
_FLAT_ITEMS = rf'(?:[^"\[\]{{}}]++|(?!{_OPENS_INNER})"{_LETTERS}"|{{}}|\[\])*+'
_NO_SPACES = str.maketrans("", "", " \t\r\n")
_DECODER = json.JSONDecoder()
# A selection remembers this many names with escapes or brackets. A body could hold 200,000 different ones.
_MOST_REMEMBERED = 1000


class _Selection:
    """What is left of some paths at one place in a JSON document.

    A selection remembers the results of `descend`, so that a list of 100,000 objects costs one call for each name.
    """

    def __init__(self, paths: set[str], *, reads_brackets: bool = True) -> None:
        self.paths = paths
        self.arrived = HERE in paths
        self._reads_brackets = reads_brackets
        self._unusual_members: dict[str, _Selection | None] = {}

    def unusual_member(self, written: str) -> "_Selection | None":
        """Return the selection inside a member whose name is written with escapes or brackets."""
        if written in self._unusual_members:
            return self._unusual_members[written]
        name = _DECODER.raw_decode(f'"{written}"')[0] if "\\" in written else written
        if name not in self.members and self._reads_brackets:
            name = as_path(name)
        inside = self.members.get(name, self.other_members)
        if len(self._unusual_members) < _MOST_REMEMBERED:
            self._unusual_members[written] = inside
        return inside

    @cached_property
    def members(self) -> dict[str, "_Selection | None"]:
        """The selection inside each member that a path spells out, by its name, which may itself hold dots."""
        names = {".".join(path.split(".")[: dots + 1]) for path in self.paths for dots in range(path.count(".") + 1)}
        return {name: self._inside(name, in_list=False) for name in names}

    @cached_property
    def other_members(self) -> "_Selection | None":
        return self._inside("*", in_list=False)

    @cached_property
    def items(self) -> dict[int, "_Selection | None"]:
        return {int(name): self._inside(str(int(name)), in_list=True) for name in self.members if is_index(name)}

    @cached_property
    def other_items(self) -> "_Selection | None":
        return self._inside("*", in_list=True)

    def _inside(self, name: str, *, in_list: bool) -> "_Selection | None":
        left = descend(self.paths, name, in_list=in_list)
        return _Selection(left, reads_brackets=self._reads_brackets) if left else None


def text_of(body: bytes, content_type: str = "") -> str:
    return decode(body, _charset(body, content_type)).removeprefix("\N{BYTE ORDER MARK}")


def _charset(body: bytes, content_type: str) -> str:
    """Return the declared charset only if the bytes are not UTF-8, since JSON is UTF-8 by its standard."""
    declared = charset_of(content_type)
    return "" if not declared or is_utf8(body) else declared


def rewritten(body: bytes, content_type: str, text: str) -> bytes:
    """Encode an edited text in the body's own charset, or in UTF-8 if it would not be read back the same."""
    written = encode_like(body, text, _charset(body, content_type))
    with suppress(Unreadable):
        if text_of(written, content_type) == text:
            return written
    return text.encode()


def parse(body: bytes, content_type: str, exact: bool) -> Any:
    return load_json(text_of(body, content_type), exact=exact)


def as_json(body: bytes, content_type: str) -> str:
    text = text_of(body, content_type)
    load_json(text)
    return text


def keep(body: bytes, content_type: str, paths: set[str]) -> bytes:
    return keep_text(text_of(body, content_type), paths).encode()


def mask(body: bytes, content_type: str, paths: set[str]) -> bytes:
    text = text_of(body, content_type)
    masked = mask_text(text, paths)
    return body if masked == text else rewritten(body, content_type, masked)


@cache
def _matcher(pattern: str) -> _Matcher:
    """Compile a pattern on its first use. Most deliveries are never edited, so a cold start does not pay for it."""
    return re.compile(pattern).match


def keep_text(text: str, paths: set[str], layer: int = 1) -> str:
    """Return the JSON with only the values at `paths`. A dropped item leaves a null, so that indexes do not shift."""
    load_json(text)
    value, selection = text.strip(), _Selection(paths)
    if selection.arrived:
        return text
    kept = _kept(value, 0, selection, layer)[0] if value[0] in "[{" else "null"
    return text.replace(value, kept, 1)


def mask_text(text: str, paths: set[str], layer: int = 1) -> str:
    """Return the JSON with null in place of each value at `paths`."""

    def blanked(written: str, selection: _Selection) -> str:
        if selection.arrived:
            return "null"
        inner = json.loads(written)
        if not holds_json(inner):
            return "null" if resembles_json(inner) else written
        if layer == MAX_LAYERS:
            return "null"
        masked = mask_text(inner, selection.paths, layer + 1)
        return written if masked == inner else _quoted_like(written, masked)

    return _edit(text, _Selection(paths), blanked)


def replace_values(text: str, paths: set[str], change: Callable[[str], str]) -> str:
    """Return the JSON with `change` applied to the text of each value at `paths`.

    Names with brackets are left alone. Decoding such a field would change the id that `find_direct` reads from it.
    """

    def changed(written: str, selection: _Selection) -> str:
        return change(written) if selection.arrived else written

    return _edit(text, _Selection(paths, reads_brackets=False), changed)


def _quoted_like(original: str, text: str) -> str:
    """Return `text` as a JSON string, in ASCII if the original string was written in ASCII."""
    return json.dumps(text, ensure_ascii=original.isascii()).encode(errors="backslashreplace").decode()


def _edit(text: str, selection: _Selection, change: Callable[[str, _Selection], str]) -> str:
    load_json(text)
    pieces: list[str] = []
    done = 0

    def found(start: int, end: int, selection: _Selection) -> None:
        nonlocal done
        pieces.extend((text[done:start], change(text[start:end], selection)))
        done = end

    value = text.lstrip()
    if value[0] in "[{":
        _find(text, len(text) - len(value), selection, found)
    return "".join(pieces) + text[done:]


def _find(text: str, start: int, selection: _Selection | None, found: Callable[[int, int, _Selection], None]) -> int:
    """Report the span of each selected value in the object or list at `start`, and return where that ends.

    A string that a path leads into is reported too, if it may hold JSON.
    """
    if selection is None or selection.arrived:
        end = _DECODER.raw_decode(text, start)[1]
        if selection:
            found(start, end, selection)
        return end
    position = start + 1
    if text[start] == "{":
        members, others = selection.members, selection.other_members
        while last_group := (match := _MEMBER(text, position)).lastindex:
            name, position = match[1], match.end()
            inside = selection.unusual_member(match[2]) if name is None else members.get(name, others)
            if last_group != 3:
                position = _find(text, position, inside, found)
            elif inside and (inside.arrived or _matcher(_OPENS_INNER)(text, match.start(3))):
                found(match.start(3), position, inside)
        return int(match.end())
    items, others = selection.items, selection.other_items
    index = 0
    while (last_group := (match := _ITEM(text, position)).lastindex) != 2:
        inside, position = items.get(index, others), match.end()
        index += 1
        if last_group is None:
            position = _find(text, position, inside, found)
        elif inside and (inside.arrived or _matcher(_OPENS_INNER)(text, match.start(1))):
            found(match.start(1), position, inside)
        elif not items:
            position = _matcher(_FLAT_ITEMS)(text, position).end()
    return int(match.end())


def _kept(text: str, start: int, selection: _Selection | None, layer: int) -> tuple[str, int]:
    """Return what is kept of the object or list at `start`, and where that ends."""
    if selection is None or selection.arrived:
        end = _DECODER.raw_decode(text, start)[1]
        return text[start:end] if selection else "null", end
    if text[start] == "{":
        return _kept_members(text, start + 1, selection, layer)
    return _kept_items(text, start + 1, selection, layer)


def _kept_members(text: str, position: int, selection: _Selection, layer: int) -> tuple[str, int]:
    members, others = selection.members, selection.other_members
    kept = []
    while (match := _MEMBER(text, position)).lastindex:
        name, value, position = match[1], match[3], match.end()
        if name is None:
            name = match[2]
            inside = selection.unusual_member(name)
        else:
            inside = members.get(name, others)
        if value is None:
            value, position = _kept(text, position, inside, layer)
        elif inside and not inside.arrived and value != "null":
            if value[0] != '"' or value[1] not in " [{\\":
                continue  # Most scalars plainly hold no JSON, and this test is quicker than a call.
            if (value := _kept_inside(value, inside, layer)) == "null":
                continue
        if inside:
            kept.append(f'"{name}":{value}')
    return f"{{{','.join(kept)}}}", match.end()


def _kept_items(text: str, position: int, selection: _Selection, layer: int) -> tuple[str, int]:
    items, others = selection.items, selection.other_items
    if not items and others and others.arrived:
        return _kept(text, position - 1, others, layer)
    kept: list[str] = []
    while (last_group := (match := _ITEM(text, position)).lastindex) != 2:
        inside, position = items.get(len(kept), others), match.end()
        if last_group is None:
            value, position = _kept(text, position, inside, layer)
        elif not inside:
            value = "null"
        elif not items and (run := _matcher(_FLAT_ITEMS)(text, match.start(1)))[0]:
            value = re.sub(_SCALAR, "null", run[0]).translate(_NO_SPACES).rstrip(",")
            position = run.end()
        elif inside.arrived or match[1][0] in "[{":
            value = match[1]
        else:
            value = _kept_inside(match[1], inside, layer)
        kept.append(value)
    return f"[{','.join(kept)}]", match.end()


def _kept_inside(written: str, selection: _Selection, layer: int) -> str:
    """Return what is kept of the JSON inside a string, or "null" if the paths name nothing in this scalar."""
    if layer == MAX_LAYERS or not _matcher(_OPENS_INNER)(written, 0):
        return "null"
    inner = json.loads(written)
    if not names_anything(inner, selection.paths):
        return "null"
    return _quoted_like(written, keep_text(inner, selection.paths, layer + 1))
