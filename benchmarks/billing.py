"""What DynamoDB bills, by the rules of its developer guide, for items as they go over the wire."""

import math
from base64 import b64decode
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

Item = dict[str, dict[str, Any]]

WRITE_UNIT = 1024
READ_UNIT = 4096
# DynamoDB bills this many extra bytes of storage for each item and each index entry.
OVERHEAD = 100


def size(item: Item) -> int:
    return sum(len(name.encode()) + _value_size(value) for name, value in item.items())


def _value_size(attribute: dict[str, Any]) -> int:
    [(tag, value)] = attribute.items()
    match tag:
        case "S":
            return len(value.encode())
        case "B":
            return len(b64decode(value))
        case "N":
            return math.ceil(len(Decimal(value).normalize().as_tuple().digits) / 2) + 1
        case "M":
            return 3 + len(value) + size(value)
        case "L":
            return 3 + len(value) + sum(map(_value_size, value))
    return 1


def read_units(items: Iterable[Item], *, consistent: bool) -> float:
    """Return the units that a read is billed. Reading nothing costs as much as reading a small item."""
    return max(1, math.ceil(sum(map(size, items)) / READ_UNIT)) / (1 if consistent else 2)


def write_units(*versions: Item | None) -> int:
    """Return the units that a write is billed, which go by the larger of the old item and the new."""
    return math.ceil(max(size(item or {}) for item in versions) / WRITE_UNIT)


class Index:
    """One of the template's GlobalSecondaryIndexes."""

    def __init__(self, declaration: dict[str, Any]) -> None:
        self.name: str = declaration["IndexName"]
        self.keys: list[str] = [each["AttributeName"] for each in declaration["KeySchema"]]
        self._projected = {"pk", "sk", *self.keys, *declaration["Projection"]["NonKeyAttributes"]}

    def entry(self, item: Item | None) -> Item | None:
        if item is None or not all(key in item for key in self.keys):
            return None
        return {name: value for name, value in item.items() if name in self._projected}

    def write_units(self, before: Item | None, after: Item) -> int:
        old, new = self.entry(before), self.entry(after)
        if old == new:
            return 0
        if old and new and any(old[key] != new[key] for key in self.keys):
            return write_units(old) + write_units(new)
        return write_units(old, new)


def stored_bytes(item: Item, indexes: Iterable[Index] = ()) -> int:
    copies = (item, *(index.entry(item) for index in indexes))
    return sum(size(copy) + OVERHEAD for copy in copies if copy)
