"""`cancel_on` and `wait_for`: another event of the job's object ends the job, or lets it start."""

from collections.abc import Callable
from functools import cached_property, partial

from msgspec.structs import replace

from webhook_inbox.aws.clients import AWS_ERRORS
from webhook_inbox.model import lifecycle, signals
from webhook_inbox.model.event import EventRecord
from webhook_inbox.model.job import Job
from webhook_inbox.model.replay import why_not_whole
from webhook_inbox.model.signals import Registration, Signal
from webhook_inbox.processor.gates.gate import Answer, Gate, Hold, NotStarted, Routed
from webhook_inbox.processor.signals import cancel, tags
from webhook_inbox.processor.writers import names_of
from webhook_inbox.units import MINUTE, iso, span

_TOO_OLD = f"it is over {span(signals.KEPT_FOR)} old, so an event that cancelled it may have been forgotten"
# Quarantine, catch-up and ingest bring in days of events at once, so one that cancels a job may be just behind it.
_SETTLING = 5 * MINUTE
_SETTLES = "it was recovered, and is waiting to see whether an event that cancels it is recovered too"


class SignalGate(Gate):
    precedes_holds = True

    @staticmethod
    def applies(routed: Routed) -> bool:
        return bool(routed.route.cancel_on or routed.route.wait_for)

    def ask(self) -> Answer:
        """If another writer comes before the job is set aside, that may be its signal's, so both are read again."""
        ticket = self.ticket
        job: Job | None = ticket.job
        if self._blank is None:
            return Answer.GO
        while job and lifecycle.is_startable(job, self.clock()):
            ticket.job = self._registered(job, self._blank)
            if answer := self._answer(ticket.job, self.table.load(self._blank), is_first_look=not job.signal):
                return answer
            job = self.table.reread(job)
        return Answer.WAIT

    def at_claim(self, job: Job) -> Job | None:
        if job.awaited != self.ticket.job.awaited:  # This gate was asked about an old copy of the job.
            return None
        if self.ticket.awaited:
            return replace(job, awaited=self.ticket.awaited[0].pk)
        return job

    def before_start(self) -> None:
        """Look once more, since an event that comes between the look and the claim finds the job running."""
        if not (self._blank and self.ticket.route.cancel_on):
            return
        self.ticket.look_again = self.before_start
        try:
            signal = self.table.load(self._blank)
        except AWS_ERRORS:
            raise NotStarted("its `cancel_on` could not be checked") from None
        if self._cancels(signal):
            raise NotStarted("an event has come that cancels it", again_now=True)

    def before_retry(self) -> None:
        """Cancel the job now if its event came while the attempt ran."""
        if self._blank and self.ticket.route.cancel_on:
            self._cancel(self.table.load(self._blank))

    @cached_property
    def _blank(self) -> Signal | None:
        job, identity = self.ticket.job, self.ticket.identity
        return signals.for_object(job.source, job.handler, identity, job.tenant) if identity else None

    def _registered(self, job: Job, signal: Signal) -> Job:
        """Register the job, unless it has been. Its next write records that."""
        if job.signal != signal.pk and (entity := self.ticket.route.entity):
            register = partial(signals.register, path=entity.path, now=self.clock())
            self.table.change(Registration(pk=signal.pk, event=job.pk), register)
        return replace(job, signal=signal.pk)

    def _answer(self, job: Job, signal: Signal, *, is_first_look: bool) -> Answer | None:
        route = self.ticket.route
        if self._cancel(signal):
            return Answer.END
        if route.cancel_on and self.clock() - job.received_at > signals.KEPT_FOR:
            return self._fail(job, _TOO_OLD)
        if is_first_look and self._must_settle(job):
            return self.hold(Hold(job, self.clock() + _SETTLING, _SETTLES))
        return self._await(job, signal) if route.wait_for else Answer.GO

    def _must_settle(self, job: Job) -> bool:
        route, is_recovered = self.ticket.route, self.ticket.event.origin != "delivery"
        is_due_sooner = job.received_at + route.delay < self.clock() + _SETTLING
        return bool(route.cancel_on) and is_recovered and is_due_sooner and not (job.attempts or job.replayed_at)

    def _cancels(self, signal: Signal) -> bool:
        ticket = self.ticket
        return signals.cancelling(signal, tags(ticket.route.cancel_on), ticket.event, ticket.job) is not None

    def _cancel(self, signal: Signal) -> bool:
        if not self._cancels(signal):
            return False
        if event := self.table.event_of(self.ticket.job):
            cancel(self.ticket.services, self.ticket.route, event, signal)
        return True

    def _await(self, job: Job, signal: Signal) -> Answer | None:
        route = self.ticket.route
        wanted = " or ".join(map(str, route.wait_for))
        deadline = signals.deadline(job, route.wait_max)
        is_lost = False
        for pk in signals.awaited(signal, tags(route.wait_for), job, route.wait_max):
            record = self.table.get(EventRecord, pk)
            if record and record.loss == "erased":
                continue
            if record and (body := self._whole_body(record)) is not None:
                self.ticket.awaited = record, body
                return Answer.GO
            is_lost = True
            if pk == job.awaited:  # A retry must not run with another event than the first attempt had.
                break
        if is_lost:
            return self._fail(job, f"it needs the whole payload of {wanted}, which is no longer kept")
        if self.clock() >= deadline:
            return self._fail(job, f"it waited {span(route.wait_max)} for {wanted}, which never came")
        reason = f"it is waiting for {wanted} until {iso(deadline)}"
        return self._write(job, partial(lifecycle.wait_for_event, until=deadline, reason=reason), Answer.WAIT)

    def _whole_body(self, record: EventRecord) -> bytes | None:
        return None if why_not_whole(record, self.clock()) else self.ticket.services.store.body(record)

    def _fail(self, job: Job, reason: str) -> Answer | None:
        return self._write(job, lambda job: lifecycle.fail(job, self.clock(), reason), Answer.END)

    def _write(self, job: Job, rule: Callable[[Job], Job], answer: Answer) -> Answer | None:
        written = self.table.put(rule(job))
        if written is None:
            return None
        if written.awaits:
            self.ticket.services.telemetry.log("event held", **names_of(job, self.ticket.event), status=written.reason)
        return answer
