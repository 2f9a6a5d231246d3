"""`delay`: a job's first attempt waits until some time after its event's arrival."""

from collections.abc import Sequence

from webhook_inbox.processor.gates.gate import Answer, Gate, Hold, Routed
from webhook_inbox.runtime.services import Services

_REASON = "its handler has a delay"


class DelayGate(Gate):
    @staticmethod
    def applies(routed: Routed) -> bool:
        return routed.route.delay > 0

    @staticmethod
    def hold_on_arrival(services: Services, batch: Sequence[Routed]) -> list[Hold]:
        holds = [Hold(job, job.received_at + route.delay, _REASON) for job, route, *_ in batch if job.is_first_try]
        return [hold for hold in holds if hold.until > services.clock()]

    def ask(self) -> Answer:
        if holds := self.hold_on_arrival(self.ticket.services, [self.ticket.routed]):
            return self.hold(holds[0])
        return Answer.GO
