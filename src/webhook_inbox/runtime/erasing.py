"""The steps that every erasure takes, whether it is of one person or of one tenant."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from webhook_inbox.aws.s3 import new_key
from webhook_inbox.model import erasures, event_jobs, leases, retention
from webhook_inbox.model.event import EventRecord
from webhook_inbox.model.event_jobs import EventJobs, IncomingEvent
from webhook_inbox.model.tenants import TenantRequest
from webhook_inbox.runtime.ingestion import is_another_tenants
from webhook_inbox.runtime.services import Services
from webhook_inbox.runtime.store import Store


def remember(store: Store, keys: Sequence[str]) -> None:
    """Record what is about to be erased, so that the watchdog can erase it again after a restore."""
    for record in erasures.records(keys):
        store.bucket.put(new_key(erasures.FOLDER, store.clock()), record)


def erase_event(
    store: Store, event: EventJobs, tenant: str | None, erased: Callable[[EventRecord], EventRecord]
) -> EventJobs | None:
    """Replace the event with a tombstone, and return the event as it last stood.

    Return None if it is gone, or if it is another tenant's than `tenant`.
    """
    seen = list[EventJobs]()

    def rule(event: EventJobs) -> EventJobs | None:
        if is_another_tenants(tenant, event.record):
            return None
        seen.append(event)
        return event_jobs.with_record(event, erased(event.record))

    tombstone = store.table.change_event(event, rule)
    if tombstone is None:
        return None
    _erase_results_of(store, seen[-1])  # The event may have run a step since it was found.
    store.clean(tombstone)
    return seen[-1]


def _erase_results_of(store: Store, event: EventJobs) -> None:
    """Erase the kept results of the steps that the event ran. Its jobs name their marks, so no search is needed."""
    record = event.record
    for _, hashed in (step for job in event.jobs.values() for step in job.keyed_steps_run):
        for mark in store.table.load_all(leases.for_step(hashed, record.source, record.tenant)):
            if mark.done_by == record.pk and mark.kept:
                remember(store, [mark.pk])
                store.table.change(mark, leases.erase_result)


def without_erased(services: Services, events: Sequence[IncomingEvent]) -> list[IncomingEvent]:
    """Put tombstones in place of the events whose tenant was erased while they waited in the spool or in quarantine."""
    records = [event.record for event in events]
    blanks = (TenantRequest.of("erasure", record.source, record.tenant) for record in records if record.tenant)
    erased_at = {(each.source, each.tenant): each.requested_at for each in services.tenant_table.load_all(blanks)}

    def checked(event: IncomingEvent) -> IncomingEvent:
        record = event.record
        if record.received_at > erased_at.get((record.source, record.tenant or ""), 0):
            return event
        return replace(event, record=retention.erase(record, services.clock()))

    return list(map(checked, events))
