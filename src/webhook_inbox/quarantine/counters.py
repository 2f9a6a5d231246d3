"""Counts each source's refusals by reason and minute, and counts how full its quarantine is.

The counters are added to in place, because the receiver has no permission to read the table.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import Literal, NamedTuple, cast

from msgspec import Struct

from webhook_inbox.aws.dynamodb import attributes
from webhook_inbox.aws.dynamodb.table import Table
from webhook_inbox.chunks import chunks
from webhook_inbox.model.codec import DueQueue, due_keys
from webhook_inbox.model.item import Format2Item, random_id
from webhook_inbox.model.versions import check_version
from webhook_inbox.units import DAY, HOUR

# Refusals are forgotten after a day even if no good delivery follows, so a stranger cannot cause an endless alert.
REMEMBERED_FOR = DAY
# One source's quarantine holds at most this much, which bounds what a forger can make the owner pay.
MOST_REQUESTS = 10_000
MOST_BYTES = 1024**3
# Only requests of up to this many bytes may use the second half of MOST_BYTES. That half has room for MOST_REQUESTS of
# them, so large forgeries cannot shut out a delivery of the usual size.
SMALL_REQUEST = 50_000

# The quarantine of a tenant that has its own keys holds this share of what a source's does.
TENANTS_SHARE = 0.1

_VERSION = 2
_IS_READABLE = "attribute_not_exists(v) OR v = :v"
# DynamoDB limits an expression to 4 KB, and each counter takes about a dozen bytes.
_COUNTERS_A_WRITE = 200

Fate = Literal["refused", "unkept", "recovered"]
"""A refused request is also counted as "unkept" if the quarantine cannot take it, and as "recovered" if readmitted."""


class Counted(NamedTuple):
    """Identifies one counter. All of a source's counters for one hour are in one item."""

    fate: Fate
    reason: str
    minute: int
    """The start of the minute, in Unix seconds."""

    @classmethod
    def at(cls, fate: Fate, reason: str, time: float) -> "Counted":
        return cls(fate, reason, int(time // 60 * 60))


class Occupancy(Format2Item, frozen=True, kw_only=True, tag="occupancy"):
    """How full a source's quarantine is. The receiver adds to it before each put, and the watchdog recounts it."""

    requests: int = 0
    size: int = 0
    reserved_at: float = 0
    tend_at: float | None = None
    """When the watchdog next looks in a tenant's quarantine. It looks in a source's at each run."""

    @property
    def name(self) -> str:
        """The quarantine's name, which is SOURCE or SOURCE@TENANT."""
        return self.pk.split("#")[1]

    def index_keys(self) -> dict[str, object]:
        if self.tend_at is None:
            return {}
        return due_keys(DueQueue.for_tenants("tenant-quarantine", self.name.partition("@")[0]), self.tend_at)


def occupancy_key(source: str) -> str:
    return f"refusals#{source}#quarantine"


class Losses(Struct, frozen=True, omit_defaults=True):
    """A source's recent refusals that have not been recovered."""

    reasons: dict[str, int] = {}
    first_at: float = 0
    unkept: int = 0


class Refusals(Format2Item, frozen=True, kw_only=True, tag="losses"):
    """The `Losses` of every source, as the watchdog last worked them out from the counters."""

    pk: str = "control#refusals"
    sources: dict[str, Losses] = {}


def add(table: Table, source: str, counts: Mapping[Counted, int]) -> None:
    """Add the counts to the stored counters, with one write for each hour that they fall in."""
    for hour, of_hour in groupby(sorted(counts, key=_hour_of), _hour_of):
        named = [(f"{each.fate}:{each.reason}:{(each.minute - hour) // 60}", counts[each]) for each in of_hour]
        for chunk in chunks(named, _COUNTERS_A_WRITE):
            _add_to_hour(table, source, hour, chunk)


def _add_to_hour(table: Table, source: str, hour: int, counts: list[tuple[str, int]]) -> None:
    sums = ", ".join(f"#c{index} :c{index}" for index in range(len(counts)))
    values = {f":c{index}": number for index, (_, number) in enumerate(counts)}
    table.update(
        _hour_key(source, hour),
        f"SET kind = :kind, v = :v, expires = :expires ADD {sums}",
        _IS_READABLE,
        values | {":kind": "refusals", ":v": _VERSION, ":expires": int(hour + HOUR + REMEMBERED_FOR)},
        names={f"#c{index}": name for index, (name, _) in enumerate(counts)},
    )


def read(table: Table, since: Mapping[str, float], until: float) -> dict[str, Counter[Counted]]:
    """Return each source's counters for every minute from its time in `since` up to `until`."""
    keys = [
        attributes.key(_hour_key(source, hour))
        for source, start in since.items()
        for hour in range(int(start // HOUR * HOUR), int(until) + 1, int(HOUR))
    ]
    counts = {source: Counter[Counted]() for source in since}
    for item in table.batch_get(keys):
        check_version("item", attributes.version(item))
        _, source, hour = item["pk"]["S"].split("#")
        for name, value in item.items():
            if ":" not in name:  # The attribute is the item's key, kind, version or expiry, and not a counter.
                continue
            fate, reason, minute = name.split(":")
            counted = Counted(cast(Fate, fate), reason, int(hour) + 60 * int(minute))
            if counted.minute + 60 > since[source]:
                counts[source][counted] = int(value["N"])
    return counts


def occupied(table: Table, sources: Iterable[str]) -> list[str]:
    """Return the sources whose quarantines hold a request."""
    by_key = {occupancy_key(source): source for source in sources}
    items = table.batch_get([attributes.key(pk) for pk in by_key])
    return sorted(by_key[item["pk"]["S"]] for item in items if "requests" in item)


def reserve(table: Table, name: str, size: int, now: float, tend_at: float | None = None) -> bool:
    """Take room for one request of `size` bytes in a quarantine. Return False if there is none.

    A tenant's quarantine is given `tend_at`, which it keeps unless it has an earlier one.
    """
    share = 1 if tend_at is None else TENANTS_SHARE
    most_bytes = share * (MOST_BYTES if size <= SMALL_REQUEST else MOST_BYTES // 2)
    has_place = "attribute_not_exists(requests) OR requests < :most"
    has_room = "attribute_not_exists(#size) OR #size <= :room"
    values = {":one": 1, ":size": size, ":most": int(share * MOST_REQUESTS), ":room": int(most_bytes) - size}
    due = Occupancy(pk=occupancy_key(name), tend_at=tend_at).index_keys()
    if due:
        due["tend_at"] = tend_at
    becomes_due = "".join(f", {each} = if_not_exists({each}, :{each})" for each in due)
    return table.update(
        occupancy_key(name),
        f"SET kind = :kind, v = :v, rev = :rev, reserved_at = :now{becomes_due} ADD requests :one, #size :size",
        f"({_IS_READABLE}) AND ({has_place}) AND ({has_room})",
        values
        | {":kind": "occupancy", ":v": _VERSION, ":rev": random_id(), ":now": now}
        | {f":{each}": value for each, value in due.items()},
        names={"#size": "size"},
    )


def _hour_of(counted: Counted) -> int:
    return int(counted.minute // HOUR * HOUR)


def _hour_key(source: str, hour: int) -> str:
    return f"refusals#{source}#{hour}"
