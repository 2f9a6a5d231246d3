"""Takes and gives back leases, and wakes the jobs that wait behind them."""

from collections.abc import Callable
from functools import partial
from typing import cast

from webhook_inbox.model import leases
from webhook_inbox.model.event import EventRecord
from webhook_inbox.model.job import Job
from webhook_inbox.model.leases import L, Lease, Waiter
from webhook_inbox.runtime import scheduler
from webhook_inbox.runtime.services import Services

# This many leases take under a megabyte of memory.
_MOST_REMEMBERED = 1000

FreeLeases = dict[str, Lease]
"""The leases that this process has given back, by their keys, so that taking one again needs no read."""


class AttemptLeases:
    """The leases of one attempt, which share its claim's token and end. A `limit` is how many may hold a lease."""

    def __init__(
        self, services: Services, event: EventRecord, job: Job, token: str, until: float, free: FreeLeases
    ) -> None:
        self._services, self._table, self._clock = services, services.table, services.clock
        self._token, self._until, self._free = token, until, free
        self._waiter = Waiter(event.occurred_at or event.received_at, job.key)

    def last_seen(self, blank: L) -> L:
        """Guess how a lease that is usually free now stands. The write that takes it checks the guess."""
        return cast(L, self._free.pop(blank.pk, blank))

    def acquire(self, latest: L, limit: int = 1) -> L:
        """Try to take the lease, and return it as it now stands. `has` says whether this attempt got it."""

        def take(lease: L) -> L | None:
            nonlocal latest
            latest = lease
            return leases.acquire(lease, self._waiter, self._token, self._clock(), self._until, limit)

        return self._table.change(latest, take) or latest

    def has(self, lease: Lease) -> bool:
        return self._token in lease.holders

    def queue_behind(self, lease: Lease, waiting: Job, limit: int = 1) -> None:
        """Have a `waiting` job woken when the lease is free. If the holder has just left, wake the job at once."""
        # The lease is read again: if its list has the job already, joining writes nothing, and would miss a release.
        current = self._table.load(lease)
        if not self._table.change(current, lambda lease: leases.join(lease, self._waiter, self._clock(), limit)):
            scheduler.wake_waiting(self._services, waiting)

    def release(self, lease: L, note: Callable[[L], L] = lambda lease: lease) -> bool:
        """Give the lease back, with `note` applied in the same write. Return whether a waiter was woken."""
        released = self._table.change(lease, lambda lease: leases.release(note(lease), self._token))
        if released is None:
            return False
        if len(self._free) >= _MOST_REMEMBERED:
            self._free.clear()
        if not (released.is_done or released.holders):
            self._free[released.pk] = released
        return self.wake_waiters(released)

    def wake_waiters(self, lease: Lease | None) -> bool:
        """Wake the first job that still waits, or all of them if a finished step leaves nothing to wait for."""
        while lease and lease.waiters:
            # The waiter leaves the list before it is woken, so that it stays on the list if it joins again meanwhile.
            first = lease.waiters[0]
            lease = self._table.change(lease, partial(leases.forget, waiter=first))
            job = self._table.job(first.key)
            if job and scheduler.wake_waiting(self._services, job) and lease and not lease.is_done:
                return True
        return False
