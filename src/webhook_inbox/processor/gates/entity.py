"""`entity`: a handler runs one event of an object at a time, and is told if it has handled a later one."""

from typing import Any

from webhook_inbox.model import leases, lifecycle
from webhook_inbox.model.leases import EntityLease
from webhook_inbox.processor.gates.gate import Answer, Gate, Routed

_REASON = "another event of its object is running"


class EntityGate(Gate):
    suits_plain_job = True
    _lease: EntityLease | None = None

    @staticmethod
    def applies(routed: Routed) -> bool:
        return routed.route.entity is not None

    def ask(self) -> Answer:
        blank, own = self.ticket.entity, self.ticket.leases
        if blank is None:
            return Answer.GO
        lease = own.acquire(own.last_seen(blank))
        if own.has(lease):
            self._lease = lease
            return Answer.GO
        if waiting := self.table.change(self.ticket.job, lambda job: lifecycle.wait(job, self.clock(), _REASON)):
            own.queue_behind(lease, waiting)
        return Answer.WAIT

    def event_fields(self) -> dict[str, Any]:
        lease, event = self._lease, self.ticket.event
        if lease and leases.is_stale(lease, event, self.clock()):
            return {"stale": True, "tied": False}
        if lease and leases.is_tied(lease, event):
            return {"tied": True}
        return {}

    def release(self, *, handled: bool) -> None:
        """Note the event's time before the outcome is written, so that after a crash earlier events are still stale."""
        if self._lease and handled:
            self.ticket.leases.release(self._lease, lambda lease: leases.apply(lease, self.ticket.event, self.clock()))
        elif self._lease:
            self.ticket.leases.release(self._lease)
