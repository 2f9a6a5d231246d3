"""Counts the refusals of each tenant that has its own keys. They count for nothing else, so they raise no alarm."""

from typing import Self

from msgspec.structs import replace

from webhook_inbox.aws.dynamodb.table import Table
from webhook_inbox.model.codec import DueQueue, due_keys
from webhook_inbox.model.item import random_id
from webhook_inbox.model.tenants import OfTenant
from webhook_inbox.units import DAY

# A tenant that has had no refusal for this long is forgotten, so that the owner hears of its next ones.
_REMEMBERED_FOR = 7 * DAY


class TenantRefusals(OfTenant, frozen=True, kw_only=True, tag="tenant-refusals"):
    """A tenant's refusals since it was last given a key."""

    refused: int = 0
    reason: str = ""
    """Why the latest was refused."""
    first_at: float = 0
    last_at: float = 0
    told_at: float = 0
    """When a message named the tenant. The due index has this as `since`, so such a tenant costs no further read."""

    @classmethod
    def of(cls, source: str, tenant: str) -> Self:
        return cls(pk=f"refusals#tenant#{source}#{tenant}")

    def index_keys(self) -> dict[str, object]:
        if not self.last_at:
            return {}
        return due_keys(DueQueue.for_tenants("tenant-refused", self.source), self.last_at, self.told_at)


def add(table: Table, source: str, tenant: str, reason: str, count: int, now: float) -> None:
    """This is an update in place, because the receiver has no permission to read the table."""
    item = replace(TenantRefusals.of(source, tenant), last_at=now)
    values = {f":{name}": value for name, value in item.index_keys().items()}
    table.update(
        item.pk,
        "SET kind = :kind, v = :v, rev = :rev, expires = :expires, reason = :reason, last_at = :now, "
        "first_at = if_not_exists(first_at, :now), due_pk = :due_pk, due_sk = :due_sk, "
        "since = if_not_exists(since, :since) ADD refused :count",
        "attribute_not_exists(v) OR v = :v",
        values
        | {":kind": "tenant-refusals", ":v": item.version, ":rev": random_id(), ":expires": int(now + _REMEMBERED_FOR)}
        | {":reason": reason, ":now": now, ":count": count},
    )


def forget_before(item: TenantRefusals, moment: float) -> TenantRefusals | None:
    """Start counting afresh, since the tenant's keys changed at that moment."""
    if not 0 < item.first_at <= moment:
        return None
    return TenantRefusals(pk=item.pk, rev=item.rev, expires=item.expires)
