"""The items that are about the whole inbox: what is paused, an interrupted replay, and the watchdog's state."""

from typing import Literal

from msgspec import Struct, field

from webhook_inbox.model.item import Format2Item, Item

CatchUpCause = Literal["key-refused", "request-refused", "endpoint-off", "gap", "other-version", "unusable"]


class Pauses(Item, frozen=True, kw_only=True, tag="pauses"):
    pk: str = "control#pauses"
    sources: tuple[str, ...] = ()


class BulkReplay(Item, frozen=True, kw_only=True, tag="bulk-replay"):
    """Lets a bulk replay that was interrupted be repeated without running anything twice."""

    started_at: float | None = None


class SourceState(Struct, frozen=True, omit_defaults=True):
    first_seen_at: float
    keyed_at: float | None = None
    """When the source first had a key."""
    has_key: bool = False
    last_event_at: float | None = None
    """When its last delivery came. It is stored here because a silence limit can outlast the event's item."""


class CanaryState(Struct, frozen=True, omit_defaults=True):
    sent_at: float = 0
    failures: int = 0
    error: str = ""
    pending: str | None = None
    """The id of the last canary that was accepted, until it is seen to finish."""
    pending_since: float | None = None
    checked_at: float = 0
    finished_at: float | None = None


class WatchdogState(Item, frozen=True, kw_only=True, tag="watch"):
    """What the watchdog remembers between runs."""

    pk: str = "control#watch"
    claim: str | None = None
    lease_until: float = 0
    ran_at: float | None = None
    failed_tasks: tuple[str, ...] = field(default=(), name="failed_jobs")
    config_digest: str = ""
    shards: int = 0
    """The most shards that were ever configured. Readers use this, so lowering the setting strands no event."""
    sources: dict[str, SourceState] = {}
    canary: CanaryState = CanaryState()
    bodies_checked_to: str = ""
    spool_read_to: tuple[str, int] | None = None
    with_tenants: tuple[str, ...] = ()
    """The sources that have ever had tenants, who may still have to be found and erased."""


class Policy(Struct, frozen=True):
    retention: float
    mask: tuple[str, ...]


class SourcePolicies(Format2Item, frozen=True, kw_only=True, tag="notes"):
    """Each source's last `retention` and `mask`, which still apply to its events once it has left inbox.toml."""

    pk: str = "control#notes"
    policies: dict[str, Policy] = {}
