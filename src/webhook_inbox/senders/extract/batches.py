"""Split a batch into its items, each with the bytes that it arrived with."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator

from webhook_inbox.payload import as_json, files
from webhook_inbox.payload.content_types import JSON, media_type
from webhook_inbox.payload.formats import is_json
from webhook_inbox.payload.json_body import text_of
from webhook_inbox.payload.json_text import children
from webhook_inbox.payload.paths import HERE, descend, find
from webhook_inbox.senders.declare.declaration import Sender
from webhook_inbox.senders.declare.templates import each
from webhook_inbox.senders.extract.content import Content, unwrapped
from webhook_inbox.senders.types import Refused

# SendGrid's 768 KB hold about 3,000 events; Meta stops at 1,000.
MAX_BATCH = 10_000
# Items that each repeat their envelope can together be far larger than the body. The receiver has memory for this much.
MAX_BATCH_BYTES = 32 * 1024 * 1024

# A stored item holds the fields that stood around it in its batch under this name.
OUTER = "_batch"
# A join such as `contacts.wa_id ~ from` gives each item its own entry of a list in the envelope. It names the list, a
# path in an entry, and a path in an item. With = the two values must be equal, and with ~ the same telephone number.
JOIN = r"([^. ]+)\.(\S+) ([=~]) (\S+)"

# This is the JSON of the members around an item, one text for each level. Items share the texts, since a copy for each
# item would take quadratic memory.
Outer = tuple[str, ...]


def split(sender: Sender, content: Content) -> list[Content]:
    """Return each event's payload. A body of an unexpected shape is one event, so that nothing is dropped."""
    if not sender.batch or content.unreadable:
        return [content]
    paths = set(each(sender.batch))
    source = unwrapped(content, {path: "json" for path in _lists(paths) if isinstance(find(content.data, path), str)})
    if files(source.body, source.content_type):  # An item is JSON, which could not hold the files.
        return [content]
    came_as_json = is_json(source.body, source.content_type)
    read = text_of if came_as_json else as_json  # `as_json` would parse the JSON a second time.
    whole = read(source.body, source.content_type).strip()
    if sender.envelope:
        pieces: Iterator[tuple[str, Outer]] = ((text, ()) for text in _narrowed(whole, paths, sender.joins))
    else:
        pieces = _items(whole, paths, (), in_xml=not came_as_json and "xml" in media_type(source.content_type))
    items: list[Content] = []
    size = 0
    for text, outer in pieces:
        items.append(Content(text.encode(), JSON, outer))
        size += len(text) + sum(map(len, outer))
        if len(items) > MAX_BATCH or size > MAX_BATCH_BYTES:
            raise Refused("too_many")
    is_uncut = len(items) == 1 and items[0].body == whole.encode()
    return [content] if is_uncut and not came_as_json else items


def _lists(paths: set[str]) -> set[str]:
    """Return the path of each outermost list. Such a list may be JSON in a text, as in Mandrill's form."""
    return {path.partition(".*")[0] for path in paths if not path.startswith("*")}


def with_outer_fields(item: Content) -> Content:
    """Return the item as it is stored, with the fields that stood around it under `_batch`.

    An item's id is worked out without these fields, since its retry may come in another batch.
    """
    if not item.outer or not item.body.startswith(b"{") or find(item.data, OUTER) is not None:
        return item
    comma = "," if item.body[1:-1].strip() else ""
    outer = "{" + ",".join(item.outer) + "}"
    return Content(item.body[:-1] + f'{comma}"{OUTER}":{outer}}}'.encode(), JSON)


def _branches(text: str, paths: set[str]) -> Iterator[tuple[str, str, set[str]]]:
    """Yield each child's name and text, and what is left of `paths` in it.

    A batch's path must spell out each list with `*`, so that a body of another shape is not cut in the wrong place.
    """
    if HERE in paths or text[0] not in "[{":
        return
    in_list = text[0] == "["
    fitting = {path for path in paths if path.startswith("*") == in_list}
    if not fitting:
        return
    for name, start, end in children(text):
        yield name, text[start:end], descend(fitting, name, in_list=in_list)


def _items(text: str, paths: set[str], outer: Outer, *, in_xml: bool) -> Iterator[tuple[str, Outer]]:
    """Yield each item, and the fields around it. Those fields exclude lists, which may describe the other items."""
    if in_xml and text[0] != "[":  # A lone XML element is parsed as one value, but counts as a list of one.
        paths = {path.removeprefix("*").removeprefix(".") for path in paths}
    # An empty list where a list was expected holds no event. Any other value in which no item is found is one event.
    found = text[0] == "[" and HERE not in paths and any(path.startswith("*") for path in paths)
    members = list(_branches(text, paths)) if text[0] == "{" else []
    beside = [_member(name, child) for name, child, left in members if not left and child[0] != "["]
    around = (*outer, ",".join(beside)) if beside else outer
    for _, child, left in members or _branches(text, paths):
        if left:
            found = True
            yield from _items(child, left, around, in_xml=in_xml)
    if not found:
        yield text, outer


def _narrowed(text: str, paths: set[str], joins: tuple[str, ...]) -> Iterator[str]:
    """Yield a copy of `text` for each item at `paths`, with that item alone left in its list."""
    if text[0] == "[":
        branches = _branches(text, paths)
        pieces: Iterator[str] = (f"[{piece}]" for _, child, left in branches for piece in _narrowed(child, left, joins))
    else:
        pieces = _narrowed_object(text, paths, joins)
    yield next(pieces, text)
    yield from pieces


def _narrowed_object(text: str, paths: set[str], joins: tuple[str, ...]) -> Iterator[str]:
    members = list(_branches(text, paths))
    lists = [(name, child, left) for name, child, left in members if left and child[1:-1].strip()]
    cut = {name for name, _, _ in lists}
    others = {name: child for name, child, _ in members if name not in cut}
    # Joins are applied only to several items. A single item keeps every entry, even one whose key is spelt differently.
    item_lists = [child for _, child, left in lists if "*" in left and child[0] == "["]
    several = sum(1 for child in item_lists for _ in children(child)) > 1
    joined = _JoinedLists(joins if several else (), others)
    rest = "".join(f"{_member(name, child)}," for name, child in others.items() if name not in joined.names)
    for name, child, left in lists:
        for piece in _narrowed(child, left, joins):
            yield f"{{{rest}{joined.members_for(piece)}{_member(name, piece)}}}"


class _JoinedLists:
    """The lists beside a batch that hold an entry for each item, such as WhatsApp's contacts."""

    def __init__(self, joins: tuple[str, ...], members: dict[str, str]) -> None:
        parsed = (match.groups() for match in map(re.compile(JOIN).fullmatch, joins) if match)
        self._indexes = [
            (name, item_path, _KEYS[operator], _index(members[name], entry_path, _KEYS[operator]))
            for name, entry_path, operator, item_path in parsed
            if members.get(name, "").startswith("[")
        ]
        self.names = dict.fromkeys(name for name, *_ in self._indexes)

    def members_for(self, one_item_list: str) -> str:
        """Return each joined list as a JSON member, with only the entry that belongs to this item."""
        if not self._indexes:
            return ""
        items = json.loads(one_item_list)
        entries = dict.fromkeys(self.names, "")
        for name, item_path, key_of, index in self._indexes:
            entries[name] = entries[name] or index.get(key_of(find(items, f"0.{item_path}")), "")
        return "".join(f"{_member(name, f'[{entry}]')}," for name, entry in entries.items())


def _index(entries: str, path: str, key_of: Callable[[object], str]) -> dict[str, str]:
    """Map the key of each entry to the entry's text.

    A key that two different values share is left out, since either entry could be someone else's.
    """
    texts = (entries[start:end] for _, start, end in children(entries))
    by_key = defaultdict[str, dict[str, str]](dict)
    for text in texts:
        value = find(json.loads(text), path)
        if value is not None:
            by_key[key_of(value)][repr(value)] = text
    return {key: text for key, alike in by_key.items() if len(alike) == 1 for text in alike.values()}


def _phone_key(number: object) -> str:
    """Return a telephone number's first two and last eight digits.

    Numbers in Mexico, Brazil and Argentina have a digit in between that senders sometimes leave out.
    """
    digits = re.sub(r"\D", "", str(number))
    return digits[:2] + digits[-8:] or repr(number)


_KEYS: dict[str, Callable[[object], str]] = {"=": repr, "~": _phone_key}


def _member(name: str, value: str) -> str:
    return f"{json.dumps(name)}:{value}"
