"""The ledger's checks of `cancel_on` and `wait_for`, worked out from the facts and never from the stored signals."""

import math

# These types have no handler of their own.
ONLY_SIGNALS = ("paid", "voided", "stock")


class Cues:
    def __init__(self, world, ledger):
        self._world, self._clock, self._ledger, self._require = world, world.clock, ledger, ledger.require
        self._routed_at, self._claimed_at, self._pinned = {}, {}, {}

    def changed(self, fact, before, job, writer):
        if job.claim != before.claim:
            self._claimed_at[job.claim] = self._clock.now
        if job.replayed_at != before.replayed_at:
            self._pinned.pop((job.pk, job.handler), None)
        if writer.role == "processor" and fact.type in ONLY_SIGNALS and job.status not in ("received", before.status):
            self._routed_at.setdefault(fact.pk, self._clock.now)
            for other in self._ledger.all_jobs():
                self._check_wait(other)
        if job.status == "cancelled" != before.status:
            self._require(self._cancelling(job) and before.status != "processing", "cancelled by nothing", job)
        self._check_wait(job)

    def check_not_cancelled(self, job):
        cancelling = [other for other in self._cancelling(job) if not self._may_be_forgotten(job, other)]
        routed = [self._routed_at.get(other.pk, math.inf) for other in cancelling]
        claimed_at = self._claimed_at.get(job.claim, 0)
        self._require(min(routed, default=math.inf) > claimed_at, "started after it was cancelled", job)

    def starting(self, fact, job, event):
        if not self._route(job).wait_for:
            self._require(event.awaited is None, "given an event that it did not wait for", job)
            return
        self._ledger.counts["runs with an awaited event"] += 1
        awaited = {other.id: other for other in self._awaited(job)}.get(event.awaited.id)
        self._require(event.awaited.tenant == event.tenant, "given another tenant's event", job)
        is_whole = awaited and event.awaited.data == awaited.payload | {"copy": event.awaited.data["copy"]}
        self._require(is_whole, "ran with the wrong event", job)
        pinned = self._pinned.get((job.pk, job.handler), awaited)
        self._require(pinned is awaited or "erased" in pinned.may_end, "a retry got another event", job)
        self._pinned[job.pk, job.handler] = awaited

    def _check_wait(self, job):
        if job.awaits:
            awaited = self._awaited(job)
            has_come = any(other.pk in self._routed_at for other in awaited)
            is_excused = any("erased" in other.may_end or self._may_be_forgotten(job, other) for other in awaited)
            self._require(not has_come or is_excused, "still waiting after its event came", job)

    def _may_be_forgotten(self, job, other):
        """A tenant's erasure takes the signals of its source's jobs, whichever source's event gave them."""
        return self._ledger.records[other.pk].received_at <= self._ledger.erased_at.get((job.source, job.tenant), 0)

    def _route(self, job):
        return self._world.app.route(job.source, job.type, job.handler)

    def _matching(self, job, cues):
        """The stored events of the job's object that these patterns name, each with its record."""
        facts, wanted = self._ledger.facts, {(cue.source, cue.pattern) for cue in cues}
        for pk, record in self._ledger.records.items() if wanted else ():
            fact = facts[pk]
            if (fact.source, fact.type) in wanted and fact.object[1:] == facts[job.pk].object[1:]:
                yield fact, record

    def _cancelling(self, job):
        def is_no_earlier(other):
            own = self._ledger.records[job.pk]
            if own.occurred_at and other.occurred_at:
                return int(min(other.occurred_at, other.received_at)) >= int(min(own.occurred_at, own.received_at))
            return other.received_at >= own.received_at

        route = self._route(job)
        matching = self._matching(job, route.cancel_on if route else ())
        return [fact for fact, other in matching if is_no_earlier(other) and other.received_at > job.overridden_at]

    def _awaited(self, job):
        route = self._route(job)
        earliest = job.received_at - route.wait_max
        return [fact for fact, record in self._matching(job, route.wait_for) if record.received_at >= earliest]
