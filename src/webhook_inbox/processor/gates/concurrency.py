"""`concurrency`: only so many of a handler's jobs run at once. Each running job holds a turn on one shared lease."""

from webhook_inbox.model import leases, lifecycle
from webhook_inbox.model.codec import DueQueue
from webhook_inbox.model.leases import Lease
from webhook_inbox.processor.gates.gate import Answer, Gate, Routed
from webhook_inbox.runtime import scheduler


class ConcurrencyGate(Gate):
    needs_run_queue = True
    _turn: Lease | None = None

    @staticmethod
    def applies(routed: Routed) -> bool:
        return routed.limits.concurrency is not None

    def ask(self) -> Answer:
        job, own = self.ticket.job, self.ticket.leases
        limit = self.ticket.routed.limits.concurrency or 1
        # This lease is often full, and a read finds that out for a fifth of a write's price.
        lease = own.acquire(self.table.load(leases.for_concurrency(job.limits_name)), limit)
        if not own.has(lease):
            if waiting := self.table.change(job, lambda job: lifecycle.wait_for_concurrency(job, self.clock())):
                own.queue_behind(lease, waiting, limit)
            return Answer.WAIT
        self._turn = lease
        # A job that was woken for a turn may never have taken it, so each job that does wakes another if there is room.
        if len(leases.live_holders(lease, self.clock())) < limit:
            own.wake_waiters(lease)
        return Answer.GO

    def release(self, *, handled: bool) -> None:
        if self._turn is None:
            return
        job, services = self.ticket.job, self.ticket.services
        has_woken_another = self.ticket.leases.release(self._turn)
        if not has_woken_another and job.ready_at:  # A lease lists only its first waiters. The due index has the rest.
            line = DueQueue("limited", job.source, job.handler)
            scheduler.wake_next(services, services.indexes(), line, line._replace(is_format_3=True))
