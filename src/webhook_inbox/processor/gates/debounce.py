"""`debounce`: only the latest of an object's events runs. A job and its window are always written together."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from webhook_inbox.api.app import Debounce
from webhook_inbox.model import debounce, lifecycle
from webhook_inbox.model.debounce import Window
from webhook_inbox.model.event import EventRecord
from webhook_inbox.model.job import Job
from webhook_inbox.model.retention import WHOLE_FOR
from webhook_inbox.model.statuses import UNFINISHED
from webhook_inbox.processor.gates.gate import Answer, Gate, Hold, Routed

_REASON = "it is waiting to see whether a later event of its object comes"
_REPLACED = "a later event of its object replaced it"


class DebounceGate(Gate):
    needs_run_queue = True
    _superseded: Sequence[EventRecord] = ()

    @staticmethod
    def applies(routed: Routed) -> bool:
        """A job that has replaced others passes this gate even if a deploy has since removed the debounce."""
        return bool(routed.route.debounce or routed.job.superseded)

    def ask(self) -> Answer:
        ticket, settings = self.ticket, self.ticket.route.debounce
        if settings and not ticket.job.attempts and ticket.entity:
            blank = debounce.for_entity(ticket.entity, ticket.app.registration_of(ticket.route))
            if not ticket.job.is_first_try:
                self._end_burst_early(blank)
            elif (answer := self._outlast(blank, settings)) is not Answer.GO:
                return answer
        self._superseded = list(self.table.records(ticket.job.superseded))
        return Answer.GO

    def event_fields(self) -> dict[str, Any]:
        times = {other.occurred_at for other in self._superseded} - {None}
        return {
            "superseded": tuple(other.id for other in self._superseded if other.id),
            "tied": self.ticket.event.occurred_at in times,
        }

    def after_success(self) -> None:
        """Let `mask` and `retention` apply to the events that were kept whole until this one had run."""

        def let_go(job: Job) -> Job | None:
            if job.handler == self.ticket.job.handler and job.status == "superseded" and job.whole_until:
                return replace(job, whole_until=0)
            return None

        services = self.ticket.services
        for record in self._superseded:
            may_be_kept_whole = record.open_jobs or (record.cleanup_at and not record.loss)
            if may_be_kept_whole:
                services.store.close(self.table.event(record.pk), "superseded", services.config, let_go, _REPLACED)

    def _outlast(self, blank: Window, settings: Debounce) -> Answer:
        """Take the job one step through its window. If another writer comes first, read both again."""
        job: Job | None = self.ticket.job
        while job and lifecycle.is_startable(job, now := self.clock()):
            if job.debounce == "won":
                self.ticket.job = job
                return Answer.GO
            window = self.table.load(blank)
            if not job.debounce or window.has_missed(job):
                if self._join(job, window, settings, now):
                    return Answer.WAIT
            elif window.latest != job.pk:
                self._supersede(job.pk, settings)
                return Answer.END
            elif now < window.closes_at(*settings):
                return self.hold(Hold(job, window.closes_at(*settings), _REASON))
            else:
                self._win(job, window)
            job = self.table.reread(job)
        return Answer.WAIT

    def _end_burst_early(self, blank: Window) -> None:
        """Let a replayed job skip its wait. If it is the latest of its burst, it still replaces the others."""
        window = self.table.load(blank)
        if window.latest == self.ticket.job.pk:
            self.ticket.job = self._win(self.ticket.job, window) or self.ticket.job

    def _win(self, job: Job, window: Window) -> Job | None:
        """Close the window in the job's favour. Return the job as stored, or None if another writer came first."""
        won = replace(job, debounce="won", superseded=tuple(each.pk for each in window.members[:-1]))
        written = self.table.put_together([debounce.emptied(window, self.clock()), won])
        return written[1] if written else None

    def _join(self, job: Job, window: Window, settings: Debounce, now: float) -> bool:
        # If the window's latest event was discarded or replayed, it must replace nothing more.
        if window.latest and not self._is_waiting(window.latest):
            window = debounce.emptied(window, now)
        joined = debounce.join(window, self.ticket.event, now)
        member = replace(job, debounce="joined", window=window.pk)
        waiting = lifecycle.schedule(member, self.clock(), joined.closes_at(*settings), _REASON)
        if not (waiting and self.table.put_together([joined, waiting])):
            return False
        if window.latest:  # If a crash prevents this, the earlier event finds out when its time comes.
            self._supersede(window.latest if joined.latest == job.pk else job.pk, settings)
        return True

    def _is_waiting(self, pk: str) -> bool:
        event = self.table.event(pk)
        job = event.jobs.get(self.ticket.job.handler) if event else None
        return job is not None and _is_in_window(job)

    def _supersede(self, pk: str, settings: Debounce) -> None:
        """End an earlier event's job. That event stays whole for now, since it runs instead if the latest is erased."""
        services, handler = self.ticket.services, self.ticket.job.handler
        source, whole_for = services.config.sources[self.ticket.event.source], settings.longest + WHOLE_FOR
        whole_until = 0.0
        if source.whole_for < whole_for:
            whole_until = self.clock() + whole_for

        def guard(job: Job) -> Job | None:
            if job.handler == handler and _is_in_window(job):
                return replace(job, whole_until=whole_until)
            return None

        services.store.close(self.table.event(pk), "superseded", services.config, guard, _REPLACED)


def _is_in_window(job: Job) -> bool:
    return job.debounce == "joined" and job.is_first_try and job.status in UNFINISHED
