"""`rate`: a handler's starts are kept apart. `model.rates` explains the slots and the starts."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from webhook_inbox.aws.clients import AWS_ERRORS
from webhook_inbox.model import rates
from webhook_inbox.model.job import Job
from webhook_inbox.processor.gates.gate import Answer, Gate, Hold, NotStarted, Routed, Ticket
from webhook_inbox.runtime.services import Services

_REASON = "it is waiting for its turn under its handler's rate"
# A worker sleeps no longer than this for a job's exact start.
LONGEST_SLEEP = 3
# A start is chosen this far ahead, so that it is still to come when its write returns. If it is not, the lead doubles.
_FIRST_LEAD = 0.025
# This many seconds are enough for one read.
_LOOK_AHEAD = 0.1


class RateGate(Gate):
    needs_run_queue = True

    def __init__(self, ticket: Ticket) -> None:
        super().__init__(ticket)
        self._interval = ticket.routed.limits.interval or 0
        self._blank = rates.for_handler(ticket.job.limits_name)
        self._last_read = self._blank

    @staticmethod
    def applies(routed: Routed) -> bool:
        return routed.limits.interval is not None

    @staticmethod
    def hold_on_arrival(services: Services, batch: Sequence[Routed]) -> list[Hold]:
        """Reserve slots with one write for each handler. A debounced job takes a slot only once it has won."""
        lines = defaultdict[tuple[str, float], list[Job]](list)
        for job, route, limits, _ in batch:
            if not (job.has_slot or route.debounce):
                lines[job.limits_name, limits.interval or 0].append(job)
        return [hold for (_, interval), jobs in lines.items() for hold in _reserve(services, jobs, interval)]

    def ask(self) -> Answer:
        """A job that is late for its slot keeps it, since with busy workers it would be late for the next one too."""
        job = self.ticket.job
        if job.has_slot:
            self._last_read = self.table.load(self._blank)
            if rates.earliest_start(self._last_read, self._interval) <= self.clock() + LONGEST_SLEEP:
                return Answer.GO
        [hold] = _reserve(self.ticket.services, [job], self._interval)
        return self.hold(hold)

    def before_start(self) -> None:
        try:
            has_started = self._wait_for_start()
        except AWS_ERRORS:
            raise NotStarted("its handler's rate could not be checked") from None
        if not has_started:
            raise NotStarted(_REASON, again_now=True)

    def _wait_for_start(self) -> bool:
        """Take the next start, and sleep until it. Return False if it is too far off."""
        rate, lead = self._last_read, _FIRST_LEAD

        def take_start(rate: rates.Rate) -> rates.Rate | None:
            return rates.start(rate, self._interval, self.clock() + lead, self.clock() + LONGEST_SLEEP)

        while started := self.table.change(rate, take_start):
            self._look_again_before(started.last_start)
            ahead = started.last_start - self.clock()
            if ahead >= 0:
                self.ticket.services.sleep(ahead)
                return True
            # The write returned after the start that it took. The next write gives that start back, and takes another.
            rate = replace(started, last_start=started.last_start - self._interval)
            lead *= 2
        return False

    def _look_again_before(self, start: float) -> None:
        """Repeat an earlier gate's check near the end of the sleep. After the sleep, a call would delay the start."""
        if self.ticket.look_again and (ahead := start - _LOOK_AHEAD - self.clock()) > 0:
            self.ticket.services.sleep(ahead)
            self.ticket.look_again()


def _reserve(services: Services, jobs: Sequence[Job], interval: float) -> list[Hold]:
    slots: list[float] = []

    def take_slots(rate: rates.Rate) -> rates.Rate:
        nonlocal slots
        rate, slots = rates.reserve(rate, interval, services.clock(), len(jobs))
        return rate

    services.table.change(services.table.load(rates.for_handler(jobs[0].limits_name)), take_slots)
    return [Hold(job, slot, _REASON, has_slot=True) for job, slot in zip(jobs, slots, strict=True)]
