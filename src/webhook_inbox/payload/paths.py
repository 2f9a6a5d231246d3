"""What a dotted path, such as `data.lines.0.amount`, names in a payload.

- Each step is the name of a member, or the index of an item. `*` stands for any one name or index.
- A path that gives no index where there is a list goes on into every item.
- A name that holds dots or brackets takes several steps, so `order.id` names a member called `order[id]`.
  Outside a form, the path must spell out all of those steps.
- A path goes on into a text that holds a JSON object or list.
- In a form, a field's name is itself a path, so `order` and `*.id` also name the field `order[id]`.
- An XML element or a form's text field that comes once is also a list of one, since it could have been repeated.

`values_at` walks a parsed payload. `keep` and `mask` edit the text instead, with the same `descend` functions.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, Literal

from webhook_inbox.payload.errors import Unreadable
from webhook_inbox.payload.json_text import MAX_DEPTH, holds_json, load_json

Syntax = Literal["json", "form", "xml"]
"""What a value was parsed from. Forms and XML have rules of their own, which the value alone does not show."""

# A walk drops each step of a path as it takes it, so an empty path names the current place.
HERE = ""
# These paths name a form's text field itself, because the field is also a list of one.
AT_TEXT_FIELD = frozenset({HERE, "*", "0"})
# XML's parsed value has an element's text under this name, if the element also has attributes or children.
XML_TEXT = "#text"
# Each layer of JSON inside a string may be nested to the limit, and all the layers must fit on Python's stack.
MAX_LAYERS = 4


def check_path(path: str) -> None:
    """Raise ValueError, naming the fix, unless `path` is well formed."""
    steps = path.split(".")
    if path.startswith(("$.", "$[", "/")) or "[" in path or "]" in path:
        dotted = path.lstrip("$/.").replace("[]", ".*").replace("[", ".").replace("]", "").replace("/", ".")
        raise ValueError(f'"{path}" is not a dotted path. Write "{dotted.lstrip(".")}".')
    if not all(step and step == step.strip() for step in steps):
        raise ValueError(
            f'"{path}" has an empty step or a stray space. Join names with single dots, as in "data.object.id".'
        )
    if any("*" in step and step != "*" for step in steps):
        raise ValueError(f'"{path}" has a * inside a name. It stands for a whole step, as in "items.*.id".')


def is_index(step: str) -> bool:
    # No body that Lambda can carry has a list whose length needs ten digits.
    return step.isascii() and step.isdigit() and len(step) < 10


def as_path(name: str) -> str:
    """Return a name with dots in place of its brackets: `lines[0][sku]` gives `lines.0.sku`."""
    return name.removesuffix("[]").replace("[]", "[0]").replace("]", "").replace("[", ".")


def steps_of(name: str) -> list[str]:
    """Return the steps that the name of a form's field stands for."""
    return as_path(name).split(".", MAX_DEPTH)


def descend(paths: set[str], name: str, *, in_list: bool) -> set[str]:
    """Return what is left of `paths` inside the child `name`. Every walk takes its steps with this function."""
    left = set()
    for path in paths:
        first, _, rest = path.partition(".")
        if first == "*" or path == HERE:
            left.add(rest)
        elif path == name or path.startswith(name + "."):
            left.add(path[len(name) + 1 :])
        elif in_list and not is_index(first):
            left.add(path)
    return left


def descend_steps(paths: set[str], steps: Iterable[str]) -> set[str]:
    """Return what is left of `paths` after several steps. A step that is a number counts as a list's index."""
    for step in steps:
        paths = descend(paths, step, in_list=is_index(step))
    return paths


def descend_single(paths: set[str], name: str) -> set[str]:
    """Return what is left of `paths` inside an XML node that comes once, and so is also a list of one."""
    left = descend(paths, name, in_list=False)
    return left | descend(left, "0", in_list=True)


def values_at(data: Any, paths: set[str], syntax: Syntax = "json") -> Iterator[Any]:
    """Yield each value that one of `paths` names in a parsed payload, even a blank one."""
    if syntax == "form":
        for name, value in data.items():
            yield from _walk_field(name, value, paths)
    elif syntax == "xml":
        [(name, root)] = data.items()  # The root cannot be repeated, so it is not a list of one.
        yield from _walk(root, descend(paths, name, in_list=False), MAX_LAYERS, in_xml=True)
    else:
        yield from _walk(data, paths, MAX_LAYERS - 1)


def names_anything(data: Any, paths: set[str], syntax: Syntax = "json") -> bool:
    return any(True for _ in values_at(data, paths, syntax))


def _walk(value: Any, paths: set[str], layers_left: int, *, in_xml: bool = False) -> Iterator[Any]:
    if HERE in paths:
        yield value
    elif isinstance(value, list):
        for index, item in enumerate(value):
            if left := descend(paths, str(index), in_list=True):
                yield from _walk(item, left, layers_left, in_xml=in_xml)
    elif isinstance(value, dict):
        for name, member in value.items():
            if in_xml and not isinstance(member, list):
                left = descend_single(paths, name)
            else:
                left = descend(paths, name, in_list=False)
            if "[" in name or "]" in name:
                left |= descend(paths, as_path(name), in_list=False)
            if left:
                yield from _walk(member, left, layers_left, in_xml=in_xml)
    elif in_xml and XML_TEXT in paths:
        yield value
    elif paths and layers_left and isinstance(value, str) and holds_json(value):
        yield from _walk(load_json(value), paths, layers_left - 1)


def _walk_field(name: str, value: Any, paths: set[str]) -> Iterator[Any]:
    *groups, last = steps_of(name)
    in_group = descend_steps(paths, groups)
    if HERE in in_group:
        yield {name: value}  # `order` names a group of fields, which must not pass for the text of `order[id]`.
        return
    left = descend_steps(in_group, [last])
    if name.endswith("[]") and not isinstance(value, list):
        value = [value]
    if isinstance(value, list) and HERE not in left:
        for index, item in enumerate(value):
            yield from _walk_field_value(item, descend(left, str(index), in_list=True))
    else:
        yield from _walk_field_value(value, left)


def _walk_field_value(value: Any, paths: set[str]) -> Iterator[Any]:
    if paths & AT_TEXT_FIELD and not isinstance(value, dict | list) and not holds_json(str(value)):
        yield value
    else:
        yield from _walk(value, paths, MAX_LAYERS)


def find(data: Any, path: str) -> Any | None:
    """Return the value whose every name and index `path` spells out, or None. A name may itself hold dots.

    Signatures are read with this function, because what is signed must be in exactly one place.
    """
    name = ""
    for step in path.split("."):
        name += step
        if isinstance(data, dict) and name in data:
            data, name = data[name], ""
        elif isinstance(data, list) and is_index(name) and int(name) < len(data):
            data, name = data[int(name)], ""
        else:
            name += "."
    return None if name else data


def find_direct(data: Any, path: str) -> Any | None:
    """Return the value that `path` spells out, even through brackets or JSON in a top-level field, or None.

    Stored events and locks have ids that were read in this way, so a change here would change those ids.
    """
    found = find(data, path)
    if found is not None or not isinstance(data, dict):
        return _text_of_element(found)
    for name, value in data.items():
        dotted = name.replace("[", ".").replace("]", "")
        if dotted == path:
            return value
        if path.startswith(f"{dotted}.") and isinstance(value, str):
            with suppress(Unreadable):
                return find(load_json(value), path[len(dotted) + 1 :])
    return None


def find_id(data: Any, path: str, syntax: Syntax = "json") -> Any | None:
    """Return the one value that `path` names, or None. Of several that differ, only one that it spells out counts."""
    if (direct := find_direct(data, path)) is not None:
        return direct
    values = (_text_of_element(value) for value in values_at(data, {path}, syntax) if value is not None)
    first = next(values, None)
    return first if all(value == first for value in values) else None


def id_as_text(data: Any, path: str, syntax: Syntax) -> str | None:
    """Return the id of an object as text, or None unless `path` names one text or whole number."""
    found = find_id(data, path, syntax)
    if isinstance(found, bool) or not isinstance(found, str | int):
        return None
    return str(found) or None


def _text_of_element(value: Any) -> Any:
    return value.get(XML_TEXT, value) if isinstance(value, dict) else value


def covers(paths: Iterable[str], path: str) -> bool:
    """Return whether keeping `paths` lets all or part of `path` through. In `path`, `*` is a list's items."""
    left = set(paths)
    for step in path.split("."):
        if step == "*":
            left |= {"*" + rest.lstrip("0123456789") for rest in left if is_index(rest.partition(".")[0])}
        elif not is_index(step):
            # The path may leave out a list that a kept path spells with a `*`.
            left |= {rest[2:] for rest in left if rest.startswith("*.")}
        left = descend(left, step, in_list=step == "*" or is_index(step))
    return bool(left)
