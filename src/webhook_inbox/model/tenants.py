"""A tenant's name, its pause, and the requests that the watchdog carries out for it. Rules have `lifecycle`'s form."""

from typing import Literal, Self

from msgspec.structs import replace

from webhook_inbox.errors import InvalidInput
from webhook_inbox.model.codec import DueQueue, due_keys
from webhook_inbox.model.item import Format3Item
from webhook_inbox.senders.extract.events import is_tenant_name
from webhook_inbox.units import MINUTE

# Within this long, every receiver and processor has seen a change, and the indexes show what they wrote before that.
SETTLED_AFTER = 5 * MINUTE

Action = Literal["erasure", "removal", "recheck"]
"""To erase a tenant's data, to discard its open jobs, or to verify its refused requests with a new key."""


def checked_name(name: object) -> str:
    """Return the name, or raise InvalidInput. The message does not quote it, since it may be a misplaced secret."""
    if not (isinstance(name, str) and is_tenant_name(name)):
        raise InvalidInput(
            'A tenant\'s name is a string of 1 to 128 letters, digits, ".", "_" and "-", such as "acme" or "42". '
            'It cannot be "." or "..".'
        )
    return name


class OfTenant(Format3Item, frozen=True, kw_only=True):
    """An item whose `pk` ends in `#SOURCE#TENANT`."""

    @property
    def source(self) -> str:
        return self.pk.split("#")[-2]

    @property
    def tenant(self) -> str:
        return self.pk.split("#")[-1]


class TenantPause(OfTenant, frozen=True, kw_only=True, tag="tenant-pause"):
    paused_at: float | None = None
    resumed_at: float | None = None
    """When the pause ended. This is cleared once all the tenant's parked jobs have been woken."""

    @classmethod
    def of(cls, source: str, tenant: str) -> Self:
        return cls(pk=f"control#pause#{source}#{tenant}")

    def index_keys(self) -> dict[str, object]:
        if self.paused_at:
            return due_keys(DueQueue.for_tenants("tenant-paused", self.source), self.paused_at)
        if self.resumed_at:
            return due_keys(DueQueue.for_tenants("tenant-resumed", self.source), self.resumed_at)
        return {}


def pause(item: TenantPause, now: float) -> TenantPause | None:
    return None if item.paused_at else replace(item, paused_at=now, resumed_at=None)


def resume(item: TenantPause, now: float) -> TenantPause | None:
    return replace(item, paused_at=None, resumed_at=now) if item.paused_at else None


class TenantRequest(OfTenant, frozen=True, kw_only=True, tag="tenant-request"):
    """A request is in the tenant table, so that the owner's application can make one without reaching any event."""

    requested_at: float = 0
    due_at: float | None = None
    """When the watchdog next works on the request, or None if it has finished."""
    pass_began_at: float = 0
    read_to: str = ""
    """How far the present pass has got, if it ran out of time."""

    @classmethod
    def of(cls, action: Action, source: str, tenant: str) -> Self:
        return cls(pk=f"{action}#{source}#{tenant}")

    @property
    def action(self) -> str:
        return self.pk.partition("#")[0]

    @property
    def is_finished(self) -> bool:
        return bool(self.requested_at) and self.due_at is None

    def index_keys(self) -> dict[str, object]:
        if self.due_at is None:
            return {}
        return due_keys(DueQueue.for_tenants("tenant-request", self.source), self.due_at)


def request(item: TenantRequest, now: float) -> TenantRequest:
    """A repeated request covers all that the earlier one did, even if it comes from a machine whose clock is behind."""
    return replace(item, requested_at=max(item.requested_at, now), due_at=now, pass_began_at=0, read_to="")


def begin_pass(item: TenantRequest, now: float) -> TenantRequest:
    return replace(item, pass_began_at=item.pass_began_at or now)


def interrupt_pass(item: TenantRequest, now: float, read_to: str) -> TenantRequest:
    return replace(item, due_at=now, read_to=read_to)


def end_pass(item: TenantRequest) -> TenantRequest:
    """Finish the request, unless something may have arrived since the pass began. Then it gets another."""
    settled_at = item.requested_at + SETTLED_AFTER
    due_at = settled_at if item.pass_began_at < settled_at else None
    return replace(item, due_at=due_at, pass_began_at=0, read_to="")
