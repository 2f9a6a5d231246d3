"""The types that have lately gone unhandled without `app.ignore`, and the rules that keep the list."""

from msgspec import Struct
from msgspec.structs import replace

from webhook_inbox.model.event import EventRecord
from webhook_inbox.model.item import Format2Item, digest
from webhook_inbox.model.retention import REMEMBERED_FOR
from webhook_inbox.units import DAY

# These limits keep the item small. An owner who has been told of this many types has been told enough.
_MOST_OF_A_SOURCE = 100
_MOST_IN_ALL = 1500


class Sighting(Struct, frozen=True, omit_defaults=True):
    pk: str
    """The key of one event of this type. The type's name is not stored, since erasing the event would leave it."""
    seen_at: float
    # Only 0.2.0 sets the next two fields. They are kept, so that it repeats no notice after a rollback.
    told_at: float | None = None
    reminded: bool = False


class Unhandled(Format2Item, frozen=True, kw_only=True, tag="unhandled"):
    pk: str = "control#unhandled"
    types: dict[str, Sighting] = {}
    """The last sighting of each type, by `type_key`."""

    def of_source(self, source: str) -> dict[str, Sighting]:
        return {key: sighting for key, sighting in self.types.items() if key.startswith(f"{source}#")}


def type_key(source: str, event_type: str) -> str:
    return f"{source}#{digest(event_type)[:12]}"


def note(item: Unhandled, record: EventRecord, now: float) -> Unhandled | None:
    """List the event's type, or renew its sighting once a day. A type is forgotten when its events are."""
    key = type_key(record.source, record.type)
    item = replace(item, types={each: seen for each, seen in item.types.items() if now - seen.seen_at < REMEMBERED_FOR})
    if known := item.types.get(key):
        if now - known.seen_at < DAY:
            return None
    elif len(item.of_source(record.source)) >= _MOST_OF_A_SOURCE or len(item.types) >= _MOST_IN_ALL:
        return None
    return replace(item, types=item.types | {key: replace(known or Sighting("", 0), pk=record.pk, seen_at=now)})


def forget(item: Unhandled, record: EventRecord) -> Unhandled | None:
    key = type_key(record.source, record.type)
    if key not in item.types:
        return None
    return replace(item, types={each: seen for each, seen in item.types.items() if each != key})
