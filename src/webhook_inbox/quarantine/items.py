"""Refused requests as they are stored: how many there were, those that are kept, and how far their recovery has got."""

from typing import Literal, NamedTuple

from msgspec import Struct

from webhook_inbox.model.item import Format2Item, digest
from webhook_inbox.units import DAY

# Refusals with no good delivery after them are forgotten at last, so that a stranger's do not stand for ever.
REMEMBERED_FOR = DAY
# What one source's quarantine holds at most. These bound what a forger can make its owner pay.
MOST_REQUESTS = 10_000
MOST_BYTES = 1024**3
# Only requests of up to this many stored bytes may take the second half of that room. It holds MOST_REQUESTS of them,
# so large forgeries cannot shut out a delivery of the usual size.
SMALL_REQUEST = 50_000

Fate = Literal["refused", "unkept", "recovered"]
"""A refused request is counted again if the quarantine could not take it, or once it has passed the check."""


class Counted(NamedTuple):
    """What one counter counts. An item for each source and hour holds them."""

    fate: Fate
    reason: str
    minute: int
    """Its start, in Unix seconds."""

    @classmethod
    def at(cls, fate: Fate, reason: str, time: float) -> "Counted":
        return cls(fate, reason, int(time // 60 * 60))


class RefusedRequest(Struct, frozen=True, kw_only=True):
    """A request in quarantine. Nobody has verified it."""

    v: int = 2
    """It has the version of the items that count it."""
    received_at: float
    reason: str
    method: str
    url: str
    """The one that the gateway was called at, whatever the source's `url` said."""
    query: str
    headers: dict[str, str]
    body: bytes
    path: str = ""

    def __repr__(self) -> str:
        return f"RefusedRequest({self.reason}, {len(self.body)} bytes)"


class Occupancy(Format2Item, frozen=True, kw_only=True, tag="occupancy"):
    """How full a source's quarantine is. The receiver adds to it before each put, and the watchdog recounts."""

    requests: int = 0
    size: int = 0
    reserved_at: float = 0


def occupancy_key(source: str) -> str:
    return f"refusals#{source}#quarantine"


class Recheck(Format2Item, frozen=True, kw_only=True, tag="recheck"):
    """How far the watchdog has got in verifying a source's quarantine again."""

    basis: str = ""
    """Differs when the source's keys or declaration do."""
    checked_to: str = ""
    undecided: bool = False
    """A certificate could not be fetched, so the next pass starts from the beginning."""
    recovered: int = 0
    known: int = 0
    """With `recovered`, the deliveries that the owner has yet to be told of. These held no new event."""
    warned_at: float = 0
    """When the owner was last told of requests that were soon to be deleted."""
    alerted_at: float = 0
    """When an alert last stood that a wrong key could explain."""

    @classmethod
    def of(cls, source: str) -> "Recheck":
        return cls(pk=f"control#recheck#{source}")


class Trace(Format2Item, frozen=True, kw_only=True, tag="trace"):
    """What is known of an event whose id a refused request holds."""

    marks: tuple[str, ...] = ()
    """Hashes, each of an event that has been stored, or of the id with a field and a text that have been erased."""


def trace_key(source: str, event_id: str) -> str:
    return f"trace#{source}#{digest(source, event_id)}"


class Losses(Struct, frozen=True, omit_defaults=True):
    """A source's refusals that still say something about it."""

    reasons: dict[str, int] = {}
    first_at: float = 0
    unkept: int = 0


class Refusals(Format2Item, frozen=True, kw_only=True, tag="losses"):
    """What the watchdog last made of the counters."""

    pk: str = "control#refusals"
    sources: dict[str, Losses] = {}
