"""Make up the bodies that `inbox send` and the fixture deliver.

Each file here is named for a sender. A sample is the file's `common` JSON, then the `body` of one of its `shapes`, and
then the changes that the shape lists for the type. Any other type gets the one sample of the sender's declaration.
"""

import json
import tomllib
from fnmatch import fnmatchcase
from functools import cache
from importlib import resources
from string import Template
from typing import Any

import msgspec

from webhook_inbox import units
from webhook_inbox.senders.declare import catalogue

# In a sample, a billing period starts now and lasts this long.
_PERIOD = 30 * units.DAY


class Sample(msgspec.Struct, frozen=True):
    type: str
    layers: tuple[str, ...]  # Each layer is JSON with placeholders, and is merged over the layers before it.
    format: str = ""  # The sample is sent in this media type, or in the sender's usual one if it is empty.
    has_id: bool = True
    is_generic: bool = False

    def data(self, id: str, now: float) -> Any:
        values = {
            "id": json.dumps(id)[1:-1],
            "type": json.dumps(self.type)[1:-1],
            "iso": units.iso(now),
            "seconds": int(now),
            "milliseconds": int(now * 1000),
            "next_month_iso": units.iso(now + _PERIOD),
            "next_month_seconds": int(now + _PERIOD),
        }
        data = None
        for layer in self.layers:
            data = _merged(data, json.loads(Template(layer).substitute(values)))
        return data


class Shape(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    body: str
    types: dict[str, str]  # In a type, * is any text.
    format: str = ""
    has_id: bool = True


class SampleFile(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    common: str = "{}"
    shapes: tuple[Shape, ...] = ()


def find(sender: str, type: str | None) -> Sample:
    """Return the sender's sample for this type, or for its usual type if none is given."""
    if not catalogue.is_builtin(sender):
        return Sample(type or "sample.created", ('{"id": "$id"}',), is_generic=bool(type))
    entry, file = catalogue.entry(sender), file_of(sender)
    type = type or entry.sample_type
    for shape in file.shapes:
        for pattern, changes in shape.types.items():
            if fnmatchcase(type, pattern):
                return Sample(type, (file.common, shape.body, changes), shape.format, shape.has_id)
    return Sample(type, (entry.sample,), entry.sample_format, is_generic=type != entry.sample_type)


def generic_note(sender: str, type: str | None) -> str:
    """Return a warning if the sample lacks the fields that the sender sends with this type, or else nothing."""
    if not find(sender, type).is_generic:
        return ""
    return f'The sample is generic: it has the type "{type}", but not the fields that {sender} sends with that type.'


@cache
def file_of(sender: str) -> SampleFile:
    path = resources.files(__package__) / f"{sender}.toml"
    if not path.is_file():
        return SampleFile()
    return msgspec.convert(tomllib.loads(path.read_text("utf-8")), SampleFile)


def _merged(below: Any, above: Any) -> Any:
    if not (isinstance(below, dict) and isinstance(above, dict)):
        return above
    return below | {name: _merged(below.get(name), value) for name, value in above.items()}
