"""`rate` and `tenant_rate`: a handler's starts are kept apart. `model.rates` explains the slots and the starts.

A job waits in its tenant's line first, and only then joins the handler's. So one tenant's flood lengthens only its own.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from webhook_inbox.aws.clients import AWS_ERRORS
from webhook_inbox.model import rates
from webhook_inbox.model.job import Job
from webhook_inbox.model.rates import Rate
from webhook_inbox.processor.gates.gate import Answer, Gate, Hold, NotStarted, Routed, Ticket
from webhook_inbox.runtime.parallel import fan_out
from webhook_inbox.runtime.services import Services

_REASON = "it is waiting for its turn under its handler's rate"
_TENANTS_REASON = "it is waiting for its turn under its handler's tenant_rate"

# A worker sleeps no longer than this for a job's exact start.
LONGEST_SLEEP = 3

# A start is chosen this far ahead, so that it is still to come when its write returns. If it is not, the lead doubles.
_FIRST_LEAD = 0.025

# This many seconds are enough for one read.
_LOOK_AHEAD = 0.1

# A job that leaves its tenant's line keeps its worker if its next slot is this near, which saves a trip.
_NEAR = 0.25


class _Line(NamedTuple):
    rate: Rate
    interval: float
    is_tenants: bool

    @property
    def earliest_start(self) -> float:
        return rates.earliest_start(self.rate, self.interval)


def _lines(routed: Routed) -> list[_Line]:
    """Return the lines in which the job must wait, in order. Their items have not been read."""
    job, limits, lines = routed.job, routed.limits, []
    if limits.tenant_interval and job.tenant is not None:
        lines.append(_Line(rates.for_tenant(job), limits.tenant_interval, is_tenants=True))
    if limits.interval:
        lines.append(_Line(rates.for_handler(job.limits_name), limits.interval, is_tenants=False))
    return lines


class RateGate(Gate):
    needs_run_queue = True

    def __init__(self, ticket: Ticket) -> None:
        super().__init__(ticket)
        self._lines = _lines(ticket.routed)

    @staticmethod
    def applies(routed: Routed) -> bool:
        return bool(_lines(routed))

    @staticmethod
    def hold_on_arrival(services: Services, batch: Sequence[Routed]) -> list[Hold]:
        """Reserve slots with one write for each line. A debounced job takes a slot only once it has won."""
        lines, jobs = dict[str, _Line](), defaultdict[str, list[Job]](list)
        for routed in batch:
            if not (routed.job.has_slot or routed.route.debounce):
                first = _lines(routed)[0]
                lines[first.rate.pk] = first
                jobs[first.rate.pk].append(routed.job)
        reserved = fan_out(lambda pk: _reserve(services, jobs[pk], _read(services, lines[pk])), list(lines))
        return [hold for holds in reserved for hold in holds]

    def ask(self) -> Answer:
        """A job that is late for its slot keeps it, since with busy workers it would be late for the next one too."""
        services, job = self.ticket.services, self.ticket.job
        self._lines = [_read(services, line) for line in self._lines]
        for line in self._lines:
            is_slots_line = line.is_tenants or not job.in_tenant_line
            if not job.has_slot or (is_slots_line and line.earliest_start > self.clock() + LONGEST_SLEEP):
                return self.hold(*_reserve(services, [job], line))
            if not is_slots_line:
                [hold] = _reserve(services, [job], line)
                if hold.until > self.clock() + _NEAR:
                    return self.hold(hold)
        return Answer.GO

    def before_start(self) -> None:
        try:
            has_started = self._wait_for_start()
        except AWS_ERRORS:
            raise NotStarted("its handler's rate could not be checked") from None
        if not has_started:
            raise NotStarted(_REASON, again_now=True)

    def _wait_for_start(self) -> bool:
        """Take the next start, and sleep until it. Return False if it is too far off."""
        lines, lead = self._lines, _FIRST_LEAD * len(self._lines)
        if len(lines) > 1:  # Taking the handler's start this far ahead would hold up other tenants' jobs.
            self.ticket.services.sleep(max(0, lines[0].earliest_start - lead - self.clock()))
        while started := self._take_start(lines, lead):
            start = started[0].rate.last_start
            self._look_again_before(start)
            ahead = start - self.clock()
            if ahead >= 0:
                self.ticket.services.sleep(ahead)
                return True
            # The write returned after the start that it took. The next write gives that start back, and takes another.
            lines = [line._replace(rate=replace(line.rate, last_start=start - line.interval)) for line in started]
            lead *= 2
        return False

    def _take_start(self, lines: list[_Line], lead: float) -> list[_Line] | None:
        """Take one moment in every line, and return the lines as stored. The last line is the busiest, and chooses."""
        *earlier, last = lines

        def take(rate: Rate) -> Rate | None:
            not_before = max([self.clock() + lead, *(line.earliest_start for line in earlier)])
            return rates.start(rate, last.interval, not_before, self.clock() + LONGEST_SLEEP)

        chosen = self.table.change(last.rate, take)
        if chosen is None:
            return None
        started = []
        for line in earlier:
            at = chosen.last_start
            rate = self.table.change(
                line.rate, partial(rates.start, interval=line.interval, not_before=at, not_after=at)
            )
            if rate is None:
                return None
            started.append(line._replace(rate=rate))
        return [*started, last._replace(rate=chosen)]

    def _look_again_before(self, start: float) -> None:
        """Repeat an earlier gate's check near the end of the sleep. After the sleep, a call would delay the start."""
        if self.ticket.look_again and (ahead := start - _LOOK_AHEAD - self.clock()) > 0:
            self.ticket.services.sleep(ahead)
            self.ticket.look_again()


def _read(services: Services, line: _Line) -> _Line:
    return line._replace(rate=services.table.load(line.rate))


def _reserve(services: Services, jobs: Sequence[Job], line: _Line) -> list[Hold]:
    slots: list[float] = []

    def take_slots(rate: Rate) -> Rate:
        nonlocal slots
        rate, slots = rates.reserve(rate, line.interval, services.clock(), len(jobs))
        return rate

    services.table.change(line.rate, take_slots)
    reason = _TENANTS_REASON if line.is_tenants else _REASON
    return [Hold(job, slot, reason, True, line.is_tenants) for job, slot in zip(jobs, slots, strict=True)]
