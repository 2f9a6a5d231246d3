"""The types that have lately gone unhandled without `app.ignore`, and the rules that keep the list."""

from msgspec import Struct
from msgspec.structs import replace

from webhook_inbox.model.event import EventRecord
from webhook_inbox.model.item import Format2Item, digest
from webhook_inbox.model.retention import REMEMBERED_FOR
from webhook_inbox.units import DAY

# These keep the item small. An owner who has been told of this many types has been told enough.
_MOST_OF_A_SOURCE = 100
_MOST_IN_ALL = 1500
# A reminder leaves this share of the time in which an event can be replayed: by default, over a week.
_SHARE_LEFT = 0.25
# However short that time is, a type that keeps coming brings no more than this. It fits within `mask`'s three days.
_LEAST_BETWEEN_REMINDERS = 2 * DAY


class Sighting(Struct, frozen=True, omit_defaults=True):
    pk: str
    """An event of the type. The type itself is not kept here, where no erasure would reach it."""
    seen_at: float
    told_at: float | None = None
    """When the owner last heard of it."""
    reminded: bool = False


class Unhandled(Format2Item, frozen=True, kw_only=True, tag="unhandled"):
    pk: str = "control#unhandled"
    types: dict[str, Sighting] = {}
    """By `type_key`."""

    def of_source(self, source: str) -> dict[str, Sighting]:
        return {key: sighting for key, sighting in self.types.items() if key.startswith(f"{source}#")}


def type_key(source: str, event_type: str) -> str:
    return f"{source}#{digest(event_type)[:12]}"


def note(item: Unhandled, record: EventRecord, now: float) -> Unhandled | None:
    """A type is noted again once a day, and is forgotten when its events are."""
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


def needs_reminder(seen: Sighting, replayable_for: float, now: float) -> bool:
    """An event that came just after the last message is then still in time for a replay."""
    wait = min(replayable_for, REMEMBERED_FOR) * (1 - _SHARE_LEFT)
    wait = max(wait, _LEAST_BETWEEN_REMINDERS) if seen.reminded else wait
    return seen.told_at is not None and seen.told_at + wait <= now < seen.seen_at + REMEMBERED_FOR


def mark_reported(item: Unhandled, keys: set[str], now: float) -> Unhandled:
    told = {key: replace(seen, told_at=now, reminded=bool(seen.told_at)) for key, seen in item.types.items()}
    return replace(item, types=item.types | {key: told[key] for key in keys & told.keys()})
