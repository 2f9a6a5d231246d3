"""Leases, which let only some jobs run at once, and their rules. The rules have the same form as `lifecycle`'s."""

from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from webhook_inbox.model.event import EventRecord
from webhook_inbox.model.item import Item, digest, tenant_partition, with_tenant
from webhook_inbox.model.job import DEFAULT_HANDLER, Step
from webhook_inbox.units import DAY, HOUR

# This limit keeps a lease's writes small. The watchdog wakes the waiters that are not on the list.
MAX_WAITERS = 100
# A failed event can be replayed long after a later one was handled, and must still learn that it is stale.
ORDER_REMEMBERED_FOR = 400 * DAY
# A sender's time that is further ahead than this is a mistake, and not a clock that runs fast.
_CLOCKS_AGREE_WITHIN = HOUR


class Waiter(Struct, frozen=True, order=True, array_like=True):
    occurred_at: float
    key: str


class Lease(Item, frozen=True, kw_only=True, tag="lock"):
    """The right to run. A handler's `concurrency` is a lease that several attempts may hold at once."""

    holders: dict[str, float] = {}
    """When each holder's lease ends, by the token of its claim."""
    waiters: tuple[Waiter, ...] = ()

    @property
    def version(self) -> int:
        return 2 if len(self.holders) > 1 else 1

    @property
    def is_done(self) -> bool:
        """Whether the work that the lease guards has been done for good, so that nobody may take it again."""
        return False

    def expiry(self, now: float) -> int | None:
        return int(now + ORDER_REMEMBERED_FOR)


class EntityLease(Lease, frozen=True, kw_only=True, tag="lock"):
    """One handler's lease on one of a sender's objects. It also remembers the object's latest event."""

    applied_at: float | None = None
    """The latest time, by the sender's clock, of an event that was handled."""
    applied_by: tuple[str, ...] = ()
    """The keys of up to two events that had that time, which is enough to tell a tie."""


class StepMark(Lease, frozen=True, kw_only=True, tag="lock"):
    """The lease on a step with a key while it runs, and afterwards the mark that it has run."""

    done_by: str | None = None
    """The key of the event that ran the step. That event's job has the result, under the event's retention."""
    handler: str = ""
    """The handler that ran the step. A mark that names no handler counts for all of them."""
    reruns: int = 0
    """How often an operator has asked for the step to run again."""
    reopened: bool = False
    """Whether the last run that an operator asked for is still to come."""
    awaited: bool = False
    step: str = ""
    """The step's name, which is stored only with `kept`."""
    kept: Step | None = None
    """The result, if the handler passed `keep_result`."""
    tenant: str | None = None
    received_at: float = 0
    """When the event in `done_by` arrived. This is stored only with a tenant, whose erasure compares it."""

    @property
    def version(self) -> int:
        if self.tenant is not None:
            return 3
        return 2 if self.kept else 1

    def index_keys(self) -> dict[str, object]:
        if not (self.tenant and self.kept):
            return {}
        return {"tenant_pk": tenant_partition(self.source, self.tenant, of_remains=True), "tenant_sk": self.received_at}

    @property
    def is_done(self) -> bool:
        return bool(self.done_by) and not self.reopened

    @property
    def source(self) -> str:
        """The source whose event ran the step, or empty if none has."""
        return self.done_by.split("#")[1] if self.done_by else ""

    @property
    def result_text(self) -> str:
        """The kept result as JSON, or empty if there is none."""
        if self.kept and self.kept.result:
            return self.kept.result
        return ""

    def expiry(self, now: float) -> int | None:
        return None if self.reopened else super().expiry(now)


L = TypeVar("L", bound=Lease)


# Taking and giving back


def for_concurrency(limits_name: str) -> Lease:
    return Lease(pk=f"lock#handler#{limits_name}")


def live_holders(lease: Lease, now: float) -> dict[str, float]:
    return {token: until for token, until in lease.holders.items() if until > now}


def acquire(lease: L, waiter: Waiter, token: str, now: float, until: float, limit: int = 1) -> L | None:
    holders = live_holders(lease, now) | {token: until}
    if lease.is_done or len(holders) > limit:
        return None
    return replace(forget(lease, waiter), holders=holders, expires=lease.expiry(now))


def join(lease: L, waiter: Waiter, now: float, limit: int = 1) -> L | None:
    """Ask to be woken on release, earliest event first. Return None if there is no longer a holder to wait for."""
    if len(live_holders(lease, now)) < limit:
        return None
    return replace(lease, waiters=tuple(sorted({*lease.waiters, waiter})[:MAX_WAITERS]))


def release(lease: L, token: str) -> L | None:
    if token not in lease.holders:
        return None
    return replace(lease, holders={other: until for other, until in lease.holders.items() if other != token})


def forget(lease: L, waiter: Waiter) -> L:
    return replace(lease, waiters=tuple(other for other in lease.waiters if other != waiter))


# The order of an object's events


def for_entity(
    source: str, kind: str, identity: str, handler: str = DEFAULT_HANDLER, tenant: str | None = None
) -> EntityLease:
    parts = [source, kind, identity]
    if handler != DEFAULT_HANDLER:
        parts.append(handler)
    return EntityLease(pk=f"lock#object#{with_tenant(tenant, *parts)}")


def is_ahead(occurred_at: float, now: float) -> bool:
    """Whether a sender's time lies too far in the future to be believed."""
    return occurred_at > now + _CLOCKS_AGREE_WITHIN


def apply(lease: EntityLease, event: EventRecord, now: float) -> EntityLease:
    """Note that the object's handler has handled this event."""
    if event.occurred_at is None or is_stale(lease, event, now):
        return lease
    if lease.applied_at != event.occurred_at:
        return replace(lease, applied_at=event.occurred_at, applied_by=(event.pk,))
    return replace(lease, applied_by=tuple(dict.fromkeys((*lease.applied_by, event.pk)))[:2])


def is_stale(lease: EntityLease, event: EventRecord, now: float) -> bool:
    """Whether a later event has been handled. An event dated in the future outdates only others dated in the future."""
    if lease.applied_at is None or event.occurred_at is None:
        return False
    if is_ahead(lease.applied_at, now) and not is_ahead(event.occurred_at, now):
        return False
    return event.occurred_at < lease.applied_at


def is_tied(lease: EntityLease, event: EventRecord) -> bool:
    return lease.applied_at == event.occurred_at and any(pk != event.pk for pk in lease.applied_by)


# Steps with a key


def step_hash(name: str, key: str) -> str:
    return digest(name, key)


def for_step(step_hash: str, source: str, tenant: str | None = None) -> tuple[StepMark, StepMark]:
    """Return the two marks that a step with a key may use: the one that all sources share, and this source's own.

    The first source to run the step takes the shared mark, and any other source takes its own. So a key that only one
    source uses costs one item, and `across_sources` looks only at the shared mark. Each tenant has its own two.
    """
    if tenant is not None:
        step_hash = with_tenant(tenant, step_hash)
    return StepMark(pk=f"lock#step#{step_hash}"), StepMark(pk=f"lock#step#{digest(source, step_hash, '')}")


def complete(mark: StepMark, event: EventRecord, handler: str, awaited: bool) -> StepMark:
    """Mark the step as done. The mark never expires, since the step must run only once for its key."""
    if event.tenant is not None:
        mark = replace(mark, tenant=event.tenant, received_at=event.received_at)
    return replace(mark, done_by=event.pk, handler=handler, reopened=False, awaited=awaited, expires=None)


def reopen(mark: StepMark) -> StepMark | None:
    """Let the next job that reaches the step run it again. The mark keeps its source, so others are unaffected."""
    if not mark.is_done:
        return None
    return replace(erase_result(mark), reopened=True, reruns=mark.reruns + 1)


def keep_result(mark: StepMark, name: str, step: Step) -> StepMark:
    return replace(mark, step=name, kept=Step(step.result, mark.awaited))


def erase_result(mark: StepMark) -> StepMark:
    """Remove a kept result. The mark stays, so the step still does not run again."""
    return replace(mark, step="", kept=None)
