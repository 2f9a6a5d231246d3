"""Merges the library's changes to template.yaml into the user's copy.

A merge by lines conflicts whenever both sides append at one place, and a merge of the data loses the comments.
So this module follows the YAML's structure, and moves whole pieces of its text.
"""

import textwrap
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import yaml

from webhook_inbox.errors import ConfigError
from webhook_inbox.tools.project.cloudformation import compose, parse_template, value_of

# Only plain mappings and lists are merged entry by entry. In a tagged list such as `!If [...]`, position matters.
_COLLECTIONS = ("tag:yaml.org,2002:map", "tag:yaml.org,2002:seq")


class _Contents(NamedTuple):
    heading: str
    """The line of the collection's key."""
    indent: int
    body: str
    """The collection's entries, unindented so that they form a YAML document."""


@dataclass
class _Entry:
    """One key of a mapping with its value, or one item of a list. Its text starts in the first column."""

    key: str | None
    node: yaml.Node
    comments: str
    """The comments and blank lines above the entry."""
    text: str

    @cached_property
    def value(self) -> Any:
        return value_of(self.node)

    @property
    def is_collection(self) -> bool:
        return self.node.tag in _COLLECTIONS and bool(self.node.value) and not str(self.key).startswith("Fn::")

    def open(self) -> _Contents:
        """Split this mapping or list into its heading and its entries, so that the entries can be merged."""
        assert isinstance(self.node, yaml.CollectionNode)
        if self.node.flow_style:
            block = type(self.node)(self.node.tag, self.node.value, flow_style=False)
            return _Contents(f"{self.key}:\n", 2, yaml.serialize(block, width=1000))
        if self.key is None:
            heading, lines = "", f" {self.text[1:]}".splitlines(True)
        else:
            heading, *lines = self.text.splitlines(True)
        indent = next(len(line) - len(line.lstrip(" ")) for line in lines if _is_content(line))
        return _Contents(heading, indent, "".join(line[:indent].lstrip(" ") + line[indent:] for line in lines))


def merge(base: str, yours: str, new: str) -> str:
    """Apply the changes from `base` to `new` to `yours`. Raises one ConfigError that names every conflict."""
    parse_template(yours)
    merger = _Merger()
    try:
        merged = merger.documents(base, yours.rstrip("\n") + "\n", new, "")
    except yaml.YAMLError as error:
        raise ConfigError(
            f"Nothing was changed: template.yaml has a YAML alias in a part that this release changes. "
            f"Write its value out in full, and run `inbox upgrade` again.\n{error}"
        ) from None
    if merger.conflicts:
        raise ConfigError(
            "Nothing was changed: you and this release changed the same part of template.yaml.\n"
            + "".join(merger.conflicts)
            + "Undo your edit there, or match the release. Run `inbox upgrade` again, then redo what you still need."
        )
    parse_template(merged)
    return merged


class _Merger:
    def __init__(self) -> None:
        self.conflicts: list[str] = []

    def documents(self, base: str, yours: str, new: str, path: str) -> str:
        """Merge three versions of one mapping or list. `path` says where it is in the template, for conflicts."""
        (old_entries, old_end), (your_entries, your_end), (new_entries, new_end) = map(_split, (base, yours, new))
        was, mine, now = (_identified(entries, old_entries) for entries in (old_entries, your_entries, new_entries))
        pieces = []
        for identity in _order(list(mine), list(now)):
            place = f"{path}.{identity}" if isinstance(identity, str) else f"{path}[{identity}]"
            pieces.append(self._entry(was.get(identity), mine.get(identity), now.get(identity), place.lstrip(".")))
        return "".join(pieces) + _changed(old_end, your_end, new_end)

    def _entry(self, base: _Entry | None, yours: _Entry | None, new: _Entry | None, place: str) -> str:
        """Return the merged text of one entry with its comments. None stands for a version that lacks the entry."""
        if base and yours and new:
            return _changed(base.comments, yours.comments, new.comments) + self._text(base, yours, new, place)
        present = [entry for entry in (base, yours, new) if entry]
        if present[0].value != present[-1].value:
            self._conflict(place, yours, new)
        if base:  # One side or both removed the entry.
            return ""
        return present[0].comments + present[0].text

    def _text(self, base: _Entry, yours: _Entry, new: _Entry, place: str) -> str:
        """Return the merged text of an entry that all three versions have."""
        if base.text in (yours.text, new.text):
            return _changed(base.text, yours.text, new.text)
        if yours.value == new.value:
            return yours.text
        if all(entry.is_collection and entry.node.tag == base.node.tag for entry in (base, yours, new)):
            was, mine, now = base.open(), yours.open(), new.open()
            body = self.documents(was.body, mine.body, now.body, place)
            if base.key is None:
                return _as_item(body)
            return _changed(was.heading, mine.heading, now.heading) + textwrap.indent(body, " " * mine.indent)
        if base.value not in (yours.value, new.value):
            self._conflict(place, yours, new)
        if yours.value == base.value:
            return new.text
        return yours.text

    def _conflict(self, place: str, yours: _Entry | None, new: _Entry | None) -> None:
        self.conflicts.append(f"{place}\n")
        for whose, entry in (("Yours", yours), ("The release's", new)):
            text = entry.text if entry else "(removed)\n"
            self.conflicts.append(f"  {whose}:\n{textwrap.indent(text, '    ')}")


def _changed(base: str, yours: str, new: str) -> str:
    """Return whichever text differs from `base`. If both do, the user's wins."""
    return new if yours == base else yours


def _is_content(line: str) -> bool:
    return line.strip()[:1] not in ("", "#")


def _as_item(body: str) -> str:
    """Turn a YAML document into one item of a list."""
    lines = textwrap.indent(body, "  ").splitlines(True)
    first = next(number for number, line in enumerate(lines) if _is_content(line))
    return "".join([*lines[:first], f"-{lines[first][1:]}", *lines[first + 1 :]])


def _split(document: str) -> tuple[list[_Entry], str]:
    """Return a block mapping's or list's entries, and the comments after the last entry."""
    root = compose(document)
    lines = document.splitlines(True)
    if isinstance(root, yaml.MappingNode):
        heads = [(key.value, node) for key, node in root.value]
        starts = [key.start_mark.line for key, _ in root.value]
    else:
        heads = [(None, node) for node in root.value]
        starts = [number for number, line in enumerate(lines) if line.startswith("-")]
    entries = []
    comments = "".join(lines[: starts[0]])
    for (key, node), (start, following) in zip(heads, pairwise([*starts, len(lines)]), strict=True):
        end = following
        while lines[end - 1].startswith("#") or lines[end - 1].isspace():
            end -= 1
        entries.append(_Entry(key, node, comments, "".join(lines[start:end])))
        comments = "".join(lines[end:following])
    return entries, comments


def _identified(entries: list[_Entry], base: list[_Entry]) -> dict[Hashable, _Entry]:
    """Key the entries so that the same entry has the same key in each version of the template.

    A mapping's entries go by their own keys. A list's item goes by the index of the most similar item in `base`, or by
    its value if none is similar.
    """
    if entries[0].key is not None:
        return {entry.key: entry for entry in entries}
    pairs = [
        (_likeness(old.value, entry.value), place, index)
        for place, old in enumerate(base)
        for index, entry in enumerate(entries)
    ]
    places: dict[int, int] = {}
    for likeness, place, index in sorted(pairs, key=lambda pair: -pair[0]):
        if likeness and index not in places and place not in places.values():
            places[index] = place
    return {places.get(index, (repr(entry.value),)): entry for index, entry in enumerate(entries)}


def _likeness(old: Any, item: Any) -> float:
    """Score how likely it is that `item` is an edited `old`, by counting the fields that they share.

    An edited item usually keeps a field such as PolicyName. Effect does not count, since unrelated statements share it.
    """
    if old == item:
        return float("inf")
    if isinstance(old, dict) and isinstance(item, dict):
        return sum(item.get(field) == value for field, value in old.items() if field != "Effect")
    return 0


def _order(yours: list[Hashable], new: list[Hashable]) -> list[Hashable]:
    """Return the user's order of entries, with each new entry placed after its predecessor in the release."""
    order = list(yours)
    position = 0
    for identity in new:
        if identity not in order:
            order.insert(position, identity)
        position = order.index(identity) + 1
    return order
