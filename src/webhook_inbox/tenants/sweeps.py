"""Carries out a tenant's erasure or removal in passes, each of which may take several of the watchdog's runs."""

from collections.abc import Callable, Iterator
from functools import partial

from webhook_inbox.aws import s3
from webhook_inbox.aws.dynamodb.table import LARGEST_BATCH
from webhook_inbox.chunks import chunks
from webhook_inbox.model import leases, lifecycle, retention, signals, tenants
from webhook_inbox.model.event_jobs import EventJobs
from webhook_inbox.model.job import Job
from webhook_inbox.model.leases import StepMark
from webhook_inbox.model.signals import Signal
from webhook_inbox.model.tenants import SETTLED_AFTER, TenantRequest
from webhook_inbox.quarantine.store import Quarantine, name_of
from webhook_inbox.runtime import erasing, scheduler
from webhook_inbox.runtime.parallel import fan_out
from webhook_inbox.runtime.services import Services
from webhook_inbox.tenants.keys import TenantKeys

_REMOVED = "its tenant was removed"


class Sweep:
    """One stretch of work on a request. It stops between two chunks once `has_time` is false."""

    def __init__(self, services: Services, request: TenantRequest, has_time: Callable[[], bool]) -> None:
        self._services, self._table, self._clock = services, services.table, services.clock
        self._request, self._has_time = tenants.begin_pass(request, services.clock()), has_time
        self._source, self._tenant = request.source, request.tenant
        self._read_to = request.read_to
        self.changed = 0
        """How many events have been erased or discarded."""
        self.unfinished = list[EventJobs]()
        """The erased events that had not been handled, as they were just before."""
        self.spared = set[str]()
        """The keys of the events that are left until one of their jobs has ended."""

    def erase(self) -> None:
        """Look where events wait first, and in the table last, since they move in that order."""
        is_complete = self._clear_quarantine() and self._erase_events() and self._erase_remains()
        self._save(is_complete and not self.spared and not self._may_be_spooled())

    def discard(self) -> None:
        """Discard the open jobs of a removed tenant. If it has been added again, its new events are left alone."""
        tenant = self._services.tenant_table.load(TenantKeys.of(self._source, self._tenant))
        until = tenant.added_at if tenant.keys else self._clock()
        for events in self._events(float(self._read_to or 0), until):
            self.changed += sum(fan_out(self._discard_event, events))
            if events and not self.spared:
                self._read_to = str(events[-1].record.received_at)
            if not self._has_time():
                return self._save(is_complete=False)
        return self._save(is_complete=not self.spared)

    def _save(self, is_complete: bool) -> None:
        """This is one try. If the request has been made again meanwhile, it starts afresh."""
        if is_complete:
            self._services.tenant_table.put(tenants.end_pass(self._request))
        else:
            self._services.tenant_table.put(tenants.interrupt_pass(self._request, self._clock(), self._read_to))

    def _events(self, since: float, until: float) -> Iterator[list[EventJobs]]:
        indexes = self._services.indexes()
        entries = indexes.of_tenant(self._source, self._tenant, since, until, latest_first=False)
        return (self._table.events(pks) for pks in chunks((entry.pk for entry in entries), LARGEST_BATCH))

    def _discard_event(self, event: EventJobs) -> bool:
        services, open_jobs = self._services, list(filter(lifecycle.if_open, event.jobs.values()))
        if not open_jobs:
            return False

        def guard(job: Job) -> Job | None:
            if job.lease_until > self._clock():
                self.spared.add(job.pk)
                return None
            return lifecycle.if_open(job)

        if services.store.close(event, "discarded", services.config, guard, _REMOVED) is None:
            return False
        scheduler.give_back_slots(services, open_jobs)
        return True

    def _clear_quarantine(self) -> bool:
        """Delete the tenant's refused requests. Under a shared key they lie among the others, and must be read."""
        services, until = self._services, self._request.requested_at
        own = Quarantine(services, name_of(self._source, self._tenant))
        fan_out(own.delete, [key for key in own.sizes() if s3.written_at(key) <= until])
        shared = Quarantine(services, self._source)
        unread = [key for key in shared.sizes() if key > self._read_to and s3.written_at(key) <= until]
        for chunk in chunks(unread, LARGEST_BATCH):
            fan_out(shared.delete, shared.only_of(self._tenant, chunk))
            self._read_to = chunk[-1]
            if not self._has_time():
                return False
        return True

    def _erase_events(self) -> bool:
        """Go over the tenant's events until none is left to erase. The index lags, so it may list some that are not."""
        before = None
        while before != self.changed:
            before = self.changed
            self.spared.clear()
            for events in self._events(0, self._request.requested_at):
                self._erase_chunk([event for event in events if event.status != "erased"])
                if before != self.changed and not self._has_time():
                    return False
        return True

    def _erase_chunk(self, events: list[EventJobs]) -> None:
        store = self._services.store
        self.spared.update(event.record.pk for event in events if any(map(self._may_have_asked, event.jobs.values())))
        events = [event for event in events if event.record.pk not in self.spared and self._is_covered(event)]
        erasing.remember(store, [event.record.pk for event in events])
        erased = partial(retention.erase, now=self._clock())
        for last in filter(
            None, fan_out(lambda event: erasing.erase_event(store, event, self._tenant, erased), events)
        ):
            scheduler.give_back_slots(self._services, last.jobs.values())
            self.changed += 1
            if any(map(lifecycle.if_open, last.jobs.values())):
                self.unfinished.append(last)

    def _is_covered(self, event: EventJobs) -> bool:
        """An entry of the index may have outlived its event, whose key another has now."""
        return event.record.tenant == self._tenant and event.record.received_at <= self._request.requested_at

    def _may_have_asked(self, job: Job) -> bool:
        """Whether the job is still open, and was running when the erasure was requested. It must end first."""
        at = self._request.requested_at
        if not lifecycle.if_open(job):
            return False
        if job.claimed_at and job.claimed_at <= at:
            return True
        return any(each.started_at - 0.001 <= at <= each.started_at + each.seconds + 0.001 for each in job.history)

    def _erase_remains(self) -> bool:
        remains = self._services.indexes().remains_of(self._source, self._tenant, self._request.requested_at)
        for pks in chunks(remains, LARGEST_BATCH):
            erasing.remember(self._services.store, pks)
            fan_out(self._erase_remnant, pks)
            if not self._has_time():
                return False
        return True

    def _erase_remnant(self, pk: str) -> None:
        table = self._table
        if pk.startswith("signal#"):
            table.change(table.load(Signal(pk=pk)), partial(signals.erase, until=self._request.requested_at))
        elif (mark := table.get(StepMark, pk)) and mark.done_by not in self.spared:
            table.change(mark, leases.erase_result)

    def _may_be_spooled(self) -> bool:
        """The watchdog drains such an event as a tombstone. Until then, its payload is in the spool."""
        oldest = next(self._services.spool.object_keys(page=1), None)
        return oldest is not None and s3.written_at(oldest) < self._request.requested_at + SETTLED_AFTER
