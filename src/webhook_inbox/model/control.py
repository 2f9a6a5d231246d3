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
    """When it first had a key."""
    has_key: bool = False
    last_event_at: float | None = None
    """Kept here because a silence limit can outlast the event's row."""
    # Format 1 has these three, so they are written back as they were read. `Refusals` holds the current counts.
    refusals: dict[str, int] = {}
    first_refused_at: float | None = None
    last_refused_at: float | None = None


class CanaryState(Struct, frozen=True, omit_defaults=True):
    sent_at: float = 0
    failures: int = 0
    error: str = ""
    pending: str | None = None
    """The id of the last canary that was accepted, until it is seen to finish."""
    pending_since: float | None = None
    checked_at: float = 0
    finished_at: float | None = None


class Problem(Struct, frozen=True, omit_defaults=True):
    cause: (
        CatchUpCause
        | Literal[
            "quiet",
            "refusing",
            "no-secret",
            "failing",
            "failed",
            "paused",
            "backlog",
            "unreachable",
            "stuck",
            "storage",
            "watchdog",
            "behind",
        ]
    )
    source: str | None
    summary: str
    advice: str
    handler: str | None = None
    """A named handler of the source, if the problem is that handler's alone."""

    @property
    def subject(self) -> str:
        return f"{self.source} ({self.handler})" if self.handler else self.source or ""

    @property
    def slot(self) -> str:
        """Problems in one slot are rival explanations of one symptom, so one replaces another."""
        symptom = "intake" if self.cause in ("quiet", "refusing", "no-secret") else self.cause
        return f"{symptom}#{self.subject}"


class WatchdogState(Item, frozen=True, kw_only=True, tag="watch"):
    """What the watchdog remembers between runs."""

    pk: str = "control#watch"
    claim: str | None = None
    lease_until: float = 0
    ran_at: float | None = None
    failed_tasks: tuple[str, ...] = field(default=(), name="failed_jobs")
    config_digest: str = ""
    shards: int = 0
    """The most that were ever configured. Readers go by this, so lowering the setting strands nothing."""
    sources: dict[str, SourceState] = {}
    canary: CanaryState = CanaryState()
    announced: dict[str, Problem] = {}
    """As 0.1.0 stored them. The next run moves them to `Notes`."""
    bodies_checked_to: str = ""
    spool_read_to: tuple[str, int] | None = None


class Policy(Struct, frozen=True):
    retention: float
    mask: tuple[str, ...]


class Notes(Format2Item, frozen=True, kw_only=True, tag="notes"):
    """The rest of what the watchdog remembers. `WatchdogState` stays in format 1, so that a rollback can read it."""

    pk: str = "control#notes"
    announced: dict[str, Problem] = {}
    """The problems that the owner has been told of, by slot."""
    long_waits: dict[str, float] = {}
    """By source, the end of the long wait that the owner was last told of."""
    policies: dict[str, Policy] = {}
    """Each source's last settings, which still apply to its events once it has left inbox.toml."""
    unsent: tuple[tuple[str, str], ...] = ()
    """The subject and text of each notice that waits for the next digest."""
