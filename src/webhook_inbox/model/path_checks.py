"""What the watchdog has learned of whether a source's `keep` and `mask` paths match its events."""

from msgspec import Struct

from webhook_inbox.model.item import Format2Item


class PathCheck(Struct, frozen=True, omit_defaults=True):
    read_to: float
    """The arrival of the last event that it was tried on."""
    since: float
    misses: int = 0
    settled: bool = False
    """It has matched, or the owner has been told."""


class Paths(Format2Item, frozen=True, kw_only=True, tag="paths"):
    checks: dict[str, PathCheck] = {}
    """By "keep:PATH" or "mask:PATH"."""
    looked_at: float = 0
