"""An event as it is stored: what arrived, and how long it is kept. Its handlers' work on it is in `job`."""

from typing import Literal

from webhook_inbox.model.item import Item, with_tenant
from webhook_inbox.model.statuses import Status

Origin = Literal["delivery", "quarantine", "catch-up", "ingest"]
"""How an event came into the inbox."""

PayloadLoss = Literal["masked", "expired", "erased", "unreadable", "imported"]
"""Why a payload is no longer, or never was, whole."""


class EventRecord(Item, frozen=True, kw_only=True, tag="event"):
    """An event without its jobs. To write one, change its `EventJobs`, since a job may share its item."""

    source: str
    id: str
    received_at: float
    shard: int
    type: str = ""
    occurred_at: float | None = None
    tenant: str | None = None
    """None if the source had no tenants when the event arrived, and empty if it had but the event names none."""
    key_has_tenant: bool = False
    """Whether `pk` comes from the tenant too. It does if the tenant has its own keys, or another tenant had the id."""
    displaced_by: tuple[str, ...] = ()
    """The `pk` of each other event that had this one's id first. A repeat finds this event only by way of those."""
    origin: Origin = "delivery"
    key_id: str = ""
    """The id of the key that verified the event's delivery."""
    is_catch_up_run: bool = False
    """Whether this is one of the inbox's own events, which asks the processor to run catch-up."""

    content_type: str = ""
    headers: dict[str, str] = {}
    body: bytes | None = None
    """The payload, gzipped, unless it is large enough to be in S3."""
    s3_key: str | None = None
    loss: PayloadLoss | None = None
    trash: tuple[str, ...] = ()
    """The S3 keys that the watchdog has yet to delete."""

    status: Status = "received"
    """The status of the event's only job. With job items, it is `processing` until the last of them is closed."""
    finished_at: float | None = None
    payload_until: float | None = None
    awaited_until: float = 0
    """Until when the event stays whole for jobs that wait for it, if its `mask` or `retention` would not let it."""
    remembered_until: float = 0
    """Until when the item stays for the sake of the events that it has displaced. Its payload does not."""
    cleanup_at: float | None = None
    """When the watchdog must mask the payload or delete it."""

    job_items: tuple[str, ...] = ()
    """The handlers whose jobs have items of their own. If there are none, one job is folded into the event's item."""
    open_jobs: tuple[str, ...] = ()
    """The handlers of the job items that are unfinished or failed. Masking and retention wait for the last.

    A job that has ended alone is listed until another ends.
    """

    @property
    def version(self) -> int:
        if self.tenant is not None:
            return 3
        return 2 if self.job_items else 1

    @property
    def idempotency_key(self) -> str:
        return idempotency_key_of(self.pk, self.tenant)


def idempotency_key_of(pk: str, tenant: str | None) -> str:
    of_event = pk.rpartition("#")[2]
    return of_event if tenant is None else with_tenant(tenant, of_event)


def event_key(source: str, event_id: str, tenant: str | None = None) -> str:
    return f"event#{source}#{with_tenant(tenant, source, event_id)}"


def new_event(source: str, event_id: str, now: float, shards: int, tenant: str | None = None) -> EventRecord:
    """A `tenant` that is given here is part of the event's key."""
    pk = event_key(source, event_id, tenant)
    return EventRecord(
        pk=pk,
        source=source,
        id=event_id,
        received_at=round(now, 3),
        shard=int(pk[-4:], 16) % shards,
        tenant=tenant,
        key_has_tenant=tenant is not None,
    )
