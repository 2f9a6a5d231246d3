"""A job: one handler's work on one event. `lifecycle` has the rules by which it changes."""

from typing import Literal, NamedTuple, Self

from msgspec import Struct
from msgspec.structs import replace

from webhook_inbox.model.event import EventRecord, idempotency_key_of
from webhook_inbox.model.item import ONLY_ITEM, Item, digest
from webhook_inbox.model.statuses import TIMED, Status

Lane = Literal[
    "ready", "retry", "scheduled", "awaiting", "limited", "paused", "failed", "cleanup",
    "tenant-paused", "tenant-resumed", "tenant-refused", "tenant-quarantine", "tenant-request",
]  # fmt: skip
"""A part of the due index. Each handler of each source has its own queue in each lane of jobs.

Events are in `cleanup`. The last five lanes have items that are each about one tenant, in one queue for each source.
"""

Outcome = Literal["done", "error", "permanent", "timeout", "deferred", "lapsed"]

DEFAULT_HANDLER = "default"


class AttemptRecord(Struct, frozen=True, omit_defaults=True):
    number: int
    started_at: float
    seconds: float
    """How long the handler ran. A lapsed attempt counts from its claim until the lapse was noticed."""
    outcome: Outcome
    error: str = ""
    note: str = ""
    """What the handler passed to `event.note`. Like the error, it may quote the payload."""
    wait: float | None = None
    """The seconds that `lifecycle.wait_before` gave for this attempt, or None if an earlier release recorded it."""


class Run(NamedTuple):
    """What the processor saw of an attempt, apart from its outcome. Its fields go into the `AttemptRecord`."""

    started_at: float
    seconds: float
    wait: float
    note: str = ""


class Step(Struct, frozen=True, omit_defaults=True):
    """A finished call of `event.once`."""

    result: str | None
    """The result as JSON, or None if it is not kept."""
    awaited: bool = False
    shared: bool = False
    """Whether the step has a key, and so counts for other events too. A fresh replay does not forget such a step."""


class Job(Item, frozen=True, kw_only=True, tag="job"):
    """A job has its event's `pk`, `source`, `received_at`, `shard`, `type` and `tenant`."""

    source: str
    received_at: float
    shard: int
    type: str = ""
    tenant: str | None = None
    handler: str
    folded_into: EventRecord | None = None
    """The event, if this job is "folded", which means stored in the event's own item and not in a separate one.

    An event's only job is folded, so that the event costs only three writes.
    """
    is_plain: bool = False
    """Whether the job is still the folded one that every event arrives with, which records no handler's name.

    It stays so if the default handler takes it with no control but `entity`.
    """
    ends_alone: bool = False
    """Whether the invocation that created the job may end it without writing its event. See `processor.siblings`."""

    status: Status
    reason: str = ""
    """Why the job has that status, for people to read. It may name an event, and never quotes a payload or an error."""
    paused: bool = False
    """Whether the job waits for an operator to resume it."""
    parked: bool = False
    """Whether it is the job's tenant that is paused. Such a job is due only where the watchdog does not look."""
    limited: bool = False
    """Whether the job waits for a turn under its handler's `concurrency`."""
    has_slot: bool = False
    """Whether the job has reserved a start, at `ready_at`, under its handler's `rate` or `tenant_rate`."""
    in_tenant_line: bool = False
    """Whether that start is under `tenant_rate`, so that the job has yet to reserve one under `rate`."""

    due_at: float | None = None
    """When the watchdog next looks at the job."""
    ready_at: float | None = None
    """The time from which the job could have run, if that is later than its event's arrival."""
    waits_from: float | None = None
    """When the wait for the next attempt began, if `ready_at` does not say. See `lifecycle.wait_before`."""
    woken_at: float | None = None
    """When a write last put the job on the stream, not counting its event's arrival."""
    wakes: int = 0
    handed_back: bool = False
    """Whether a worker had no time to start the job, which came to it in one message with others."""

    claim: str | None = None
    claimed_at: float | None = None
    lease_until: float = 0
    attempts: int = 0
    spent: int = 0
    """The attempts that count against `allowed`: those since the last replay that were not deferred."""
    allowed: int = 0
    failing_at: float | None = None
    deferred_at: float | None = None
    history: tuple[AttemptRecord, ...] = ()

    steps: dict[str, Step] = {}
    skipped: tuple[str, ...] = ()
    """The keyed steps that the last attempt did not run, since another job had run them."""
    reruns: dict[str, int] = {}
    """How often an operator has asked for each step to run again. A keyed step has the count at which it ran here."""
    replayed_at: float | None = None
    added_at: float | None = None
    """When a replay created the job. That replay is the job's first run, so a delay and a debounce still apply."""

    debounce: Literal["joined", "won"] | None = None
    window: str = ""
    """The key of the debounce window that the job has joined, if that is known."""
    superseded: tuple[str, ...] = ()
    """The keys of the events that the job's event replaced, oldest first."""
    whole_until: float = 0
    """Until when a superseded job keeps its event whole, in case the event that replaced it is erased."""

    signal: str = ""
    """The key of the signal for which the job has registered, under a `cancel_on` or a `wait_for`."""
    awaits: bool = False
    """Whether the job waits for another event, which it does until `due_at`."""
    awaited: str = ""
    """The key of the event that the job waited for. The first claim sets it, so that every retry gets the same one."""
    overridden_at: float = 0
    """When a replay last restarted the job from `cancelled`. Events that had arrived by then no longer cancel it."""

    finished_at: float | None = None

    @property
    def sk(self) -> str:
        return ONLY_ITEM if self.folded_into else job_sk(self.handler)

    @property
    def version(self) -> int:
        if self.tenant is not None:
            return 3
        if self.is_plain:
            return 1
        return 3 if self.folded_into else 2

    def given_to(self, handler: str) -> Self:
        """Make a plain job this handler's. That costs no write, since the job's next write records it."""
        job = replace(self, handler=handler, is_plain=False)
        if not self.attempts:  # If a replay has brought the event here, it is this handler's first run.
            job = replace(job, added_at=self.replayed_at)
        if handler != DEFAULT_HANDLER:  # An attempt that was given back may have left the default handler's steps.
            job = replace(job, steps={}, skipped=(), reruns={})
        return job

    def refreshed(self, stored: Self) -> Self | None:
        """Keep a handler that no write has recorded yet, unless the default handler has begun the job meanwhile."""
        if stored.is_plain and not self.is_plain and (self.handler == DEFAULT_HANDLER or not stored.attempts):
            return stored.given_to(self.handler)
        return stored if stored.handler == self.handler else None

    @property
    def key(self) -> str:
        """The job's name in the run queue, and among a lease's waiters."""
        return self.pk if self.folded_into else f"{self.pk}/{self.handler}"

    @property
    def idempotency_key(self) -> str:
        of_event = idempotency_key_of(self.pk, self.tenant)
        if self.handler == DEFAULT_HANDLER:
            return of_event
        return digest(of_event, self.handler)

    @property
    def keyed_steps(self) -> set[str]:
        """The steps with a key that the job has run or skipped, each as NAME#HASH."""
        return {*self.skipped, *(slot for slot, step in self.steps.items() if step.shared)}

    @property
    def keyed_steps_run(self) -> list[tuple[str, str]]:
        """The name and the hash of each step with a key that the job has run itself."""
        return [slot.rpartition("#")[::2] for slot, step in self.steps.items() if step.shared]

    @property
    def limits_name(self) -> str:
        """The name of the job's `rate` and `concurrency`. The default handler has separate ones for each source."""
        if self.handler == DEFAULT_HANDLER:
            return f"{self.handler}/{self.source}"
        return self.handler

    @property
    def is_first_try(self) -> bool:
        """Whether a delay and a debounce apply. A replay skips them, unless that replay created the job."""
        return not self.attempts and self.replayed_at in (None, self.added_at)

    @property
    def is_on_last_attempt(self) -> bool:
        """Whether the job has no attempt left after the one for which it was last claimed."""
        return self.spent >= self.allowed

    @property
    def starts_at(self) -> float:
        if self.status in TIMED:
            return max(self.lease_until, self.due_at or 0)
        return self.lease_until

    @property
    def lane(self) -> Lane | None:
        if self.due_at is None:
            return None
        if self.status == "failed":
            return "failed"
        if self.limited and self.status == "waiting":
            return "limited"
        if self.paused:
            return "paused"
        if self.awaits:
            return "awaiting"
        if self.failing_at:
            return "retry"
        return "scheduled" if self.status == "scheduled" else "ready"

    @property
    def since(self) -> float:
        """Since when the job has been paused, or else failing, or else able to run."""
        if self.failing_at and not self.paused:
            return self.failing_at
        return self.ready_at or self.received_at


def job_sk(handler: str) -> str:
    return f"job#{handler}"
