"""The ledger's checks of what holds a job back: a pause, a rate, a concurrency limit, a delay and a debounce."""

import math
from collections import defaultdict
from contextlib import contextmanager


class Controls:
    def __init__(self, world, ledger):
        self._world, self._clock, self._ledger, self._require = world, world.clock, ledger, ledger.require
        self._paused_at, self._last_start, self._running = {}, {}, defaultdict(list)
        self._tenant_paused_at = {}

    def paused(self, names):
        self._paused_at = {name: self._paused_at.get(name, self._clock.now) for name in names}

    def tenant_paused(self, pause):
        self._tenant_paused_at[pause.source, pause.tenant] = self._clock.now if pause.paused_at else math.inf

    def claimed(self, job, process):
        """A pause takes effect from the next invocation."""
        since = min(self._paused_at.get(name, math.inf) for name in (job.source, f"{job.source}/{job.handler}"))
        since = min(since, self._tenant_paused_at.get((job.source, job.tenant), math.inf))
        self._require(process.started_at <= since, "claimed while paused", job)

    @contextmanager
    def running(self, fact, job, event):
        app, now, running = self._world.app, self._clock.now, self._running[job.limits_name]
        route = app.route(job.source, job.type, job.handler)
        interval, concurrency, tenant_interval = app.limits_of(route)
        since_last = now - self._last_start.get(job.limits_name, 0)
        self._require(since_last >= (interval or 0), "faster than its rate", job)
        self._last_start[job.limits_name] = now
        if job.tenant and tenant_interval:
            since_last = now - self._last_start.get((job.limits_name, job.tenant), 0)
            self._require(since_last >= tenant_interval, "faster than its tenant's rate", job)
            self._last_start[job.limits_name, job.tenant] = now
        self._require(sum(each.is_alive for each in running) < (concurrency or math.inf), "over its concurrency", job)
        wait = route.delay + (min(route.debounce) if route.debounce and not event.superseded else 0)
        self._require(job.replayed_at or now >= job.received_at + wait - 0.001, "ran early", job)
        if event.superseded:
            earlier = {other.id for other in self._of_its_object(fact) if self._place(other) < self._place(fact)}
            self._require(earlier.issuperset(event.superseded), "stands for others", job)
        running.append(process := self._clock.process)
        try:
            yield
        finally:
            running.remove(process)

    def superseded(self, fact, job):
        later = [other for other in self._of_its_object(fact) if self._place(other) > self._place(fact)]
        self._require(later and not job.attempts, "superseded by nothing", job)

    def _of_its_object(self, fact):
        stored = (self._ledger.facts[pk] for pk in self._ledger.records)
        return [other for other in stored if other.object == fact.object]

    def _place(self, fact):
        record = self._ledger.records[fact.pk]
        return record.occurred_at or record.received_at, record.received_at, record.pk
