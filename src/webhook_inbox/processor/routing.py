"""Finds the route that takes a job, and deals with the jobs that no route can take now."""

import math
from collections.abc import Callable, Collection, Sequence
from enum import Enum, auto
from functools import partial

from webhook_inbox.api.app import App
from webhook_inbox.model import event_jobs, lifecycle, retention, unhandled
from webhook_inbox.model.control import Pauses
from webhook_inbox.model.event import EventRecord
from webhook_inbox.model.event_jobs import EventJobs, JobRule
from webhook_inbox.model.job import DEFAULT_HANDLER, Job
from webhook_inbox.model.tenants import TenantPause
from webhook_inbox.model.unhandled import Unhandled
from webhook_inbox.processor.gates import gates_for
from webhook_inbox.processor.gates.gate import Routed
from webhook_inbox.processor.siblings import Siblings, jobs_in_hand, taken_in_hand
from webhook_inbox.processor.writers import Writers, names_of
from webhook_inbox.runtime import scheduler
from webhook_inbox.runtime.services import Services
from webhook_inbox.units import HOUR

# An unhandled type that has been noted costs no call for this long.
_FRESH_FOR = HOUR
_ONLY_A_SIGNAL = "it has no handler, and a cancel_on or a wait_for matches it"


class Detour(Enum):
    """Why a job gets a write in place of an attempt."""

    PAUSED = auto()
    TENANT_PAUSED = auto()
    SOURCE_REMOVED = auto()
    HANDLER_REMOVED = auto()
    UNHANDLED = auto()


class Router:
    def __init__(self, services: Services, app: App, writers: Writers) -> None:
        self._services, self._app, self._writers = services, app, writers
        self._table, self._clock = services.table, services.clock
        self._unhandled = _UnhandledTypes(services)

    def route(self, jobs: Sequence[Job], runs_here: Callable[[Routed], bool] | None = None) -> list[Routed]:
        """Return the jobs that a route takes now, after diverting the others.

        An event that has several handlers gets a job for each. Given `runs_here`, which says whether the caller would
        run a job itself, those jobs are returned too. Otherwise they go on the stream.
        """
        if not jobs:
            return []
        paused, paused_tenants = self._table.load(Pauses()).sources, self._paused_tenants(jobs)
        divided = {job.key: job for job in jobs if self._needs_job_items(job)}
        created = dict(self._writers.each(lambda job: (job.key, self._unfold(job, runs_here)), divided.values()))
        batch, detours = list[Routed](), list[tuple[Job, Detour]]()
        for arrived in jobs:
            if arrived.key in divided:
                its_jobs, siblings = created.get(arrived.key, ([], None))
            else:
                its_jobs, siblings = [self._assigned(arrived)], None
            for job in its_jobs:
                match self._decide(job, paused, paused_tenants):
                    case Detour() as detour:
                        detours.append((job, detour))
                    case routed:
                        batch.append(routed._replace(siblings=siblings))
        self._writers.each(lambda pair: self._divert(*pair), detours)
        return batch

    def with_route(self, job: Job) -> Routed | None:
        route = self._app.route(job.source, job.type, job.handler)
        if route and not route.is_ignored:
            return Routed(job, route, self._app.limits_of(route))
        return None

    def _paused_tenants(self, jobs: Sequence[Job]) -> set[tuple[str, str]]:
        """Read the pauses of these jobs' tenants. Without any tenant, that makes no call."""
        pauses = self._table.load_all(TenantPause.of(job.source, job.tenant) for job in jobs if job.tenant)
        return {(each.source, each.tenant) for each in pauses if each.paused_at}

    def _handlers_to_be(self, job: Job) -> Collection[str]:
        """Return the handlers that take the event of a plain job, or nothing if the job's handler is settled."""
        if not job.is_plain or job.source not in self._services.config.sources:
            return ()
        routes = self._app.routes_for(job.source, job.type)
        # Once the default handler has begun, a deploy adds no other handler to the event.
        if job.attempts and (DEFAULT_HANDLER in routes or lifecycle.has_unfinished_attempts(job)):
            return routes.keys() & {DEFAULT_HANDLER}
        return routes

    def _needs_job_items(self, job: Job) -> bool:
        """A job that has run keeps its history, so a named handler that takes its replayed event needs another job."""
        handlers = self._handlers_to_be(job)
        if job.attempts:
            return any(handler != DEFAULT_HANDLER for handler in handlers)
        return len(handlers) > 1

    def _assigned(self, job: Job) -> Job:
        """Give a plain job to its event's only handler, unless it can stay plain."""
        for handler in self._handlers_to_be(job):
            routed = self.with_route(job)
            if not (routed and all(gate.suits_plain_job for gate in gates_for(routed))):
                return job.given_to(handler)
        return job

    def _decide(
        self, job: Job, paused: Collection[str], paused_tenants: Collection[tuple[str, str]]
    ) -> Routed | Detour:
        """Decide without any call to AWS, so that an ordinary event pays nothing for the detours."""
        if (job.source, job.tenant) in paused_tenants:
            return Detour.TENANT_PAUSED
        if scheduler.is_paused(paused, job.source, job.handler):
            return Detour.PAUSED
        if job.source not in self._services.config.sources:
            return Detour.SOURCE_REMOVED
        if routed := self.with_route(job):
            return routed
        if job.is_plain and not lifecycle.has_unfinished_attempts(job):
            return Detour.UNHANDLED
        return Detour.HANDLER_REMOVED

    def _divert(self, job: Job, detour: Detour) -> None:
        match detour:
            case Detour.PAUSED:
                self._wait(job, lifecycle.pause)
            case Detour.TENANT_PAUSED:
                self._wait(job, lifecycle.park)
            case Detour.SOURCE_REMOVED:
                self._wait(job, partial(lifecycle.wait, reason="its source is not in the processor's inbox.toml"))
            case Detour.HANDLER_REMOVED:
                self._wait(job, lifecycle.wait_for_handler)
            case Detour.UNHANDLED:
                self._leave_unhandled(job)

    def _unfold(self, seen: Job, runs_here: Callable[[Routed], bool] | None) -> tuple[list[Job], Siblings | None]:
        """Create the event's jobs, and return those that the caller must see to."""

        def rule(event: EventJobs) -> EventJobs | None:
            unfolded = self._unfolded(seen, event)
            if unfolded and runs_here:
                routed = filter(None, map(self.with_route, unfolded.jobs.values()))
                return taken_in_hand(unfolded, together=all(map(runs_here, routed)))
            return unfolded

        if event := self._table.change_event(self._table.event_of(seen), rule):
            return jobs_in_hand(event), Siblings(self._services, event)
        # An earlier try at this batch may have created the jobs, and crashed before it came to them.
        if runs_here and (event := self._table.event(seen.pk)):
            return jobs_in_hand(event), None
        return [], None

    def _unfolded(self, seen: Job, event: EventJobs) -> EventJobs | None:
        now, job = self._clock(), event.jobs.get(DEFAULT_HANDLER)
        if not (job and job.is_plain and job.attempts == seen.attempts and lifecycle.is_startable(job, now)):
            return None
        if job.attempts:  # The event was replayed after its default handler had finished.
            event = EventJobs(event.record, {job.handler: lifecycle.finish(job, "done", now)})
        return event_jobs.unfold(event, self._handlers_to_be(job), now)

    def _wait(self, job: Job, rule: Callable[[Job, float], Job | None]) -> None:
        if waiting := self._table.change(job, lambda job: rule(job, self._clock())):
            self._services.telemetry.log("event held", **names_of(job), status=waiting.reason)

    def _leave_unhandled(self, seen: Job) -> None:
        def if_unchanged(job: Job) -> Job | None:
            return job if job.is_plain and (job.status, job.attempts) == (seen.status, seen.attempts) else None

        event = self._table.event_of(seen)
        is_ignored = self._app.route(seen.source, seen.type) is not None
        if event and self._app.cued_by(seen.source, seen.type):
            if self._unhandled.close_signal(event, if_unchanged):
                self._services.telemetry.log("event was a signal", **names_of(seen), type=seen.type)
        elif event and self._unhandled.close(event, is_ignored, if_unchanged):
            self._services.telemetry.log("event unhandled", **names_of(seen), type=seen.type)


class _UnhandledTypes:
    """Closes an event that no handler matches, and notes its type for the watchdog to report."""

    def __init__(self, services: Services) -> None:
        self._services, self._table, self._clock = services, services.table, services.clock
        self._item, self._read_at = Unhandled(), -math.inf

    def close(self, event: EventJobs, ignored: bool, guard: JobRule) -> EventJobs | None:
        """End the event as `unhandled`. Return None if its job does not pass `guard`."""
        self._note(event.record, ignored)  # The type is noted first, so that no crash can keep it from the owner.
        config, whole_until = self._services.config, 0.0
        source = config.sources[event.record.source]
        if not ignored and source.whole_for < retention.WHOLE_FOR:
            whole_until = self._clock() + retention.WHOLE_FOR
        return self._services.store.close(event, "unhandled", config, guard, whole_until=whole_until)

    def close_signal(self, event: EventJobs, guard: JobRule) -> EventJobs | None:
        """End as `done` an event that is there only to cancel other jobs or to let them start."""
        self._note(event.record, ignored=True)
        return self._services.store.close(event, "done", self._services.config, guard, _ONLY_A_SIGNAL)

    def _note(self, record: EventRecord, ignored: bool) -> None:
        now = self._clock()

        def rule(item: Unhandled) -> Unhandled | None:
            return unhandled.forget(item, record) if ignored else unhandled.note(item, record, now)

        if now - self._read_at > _FRESH_FOR or rule(self._item):
            item = self._table.load(Unhandled())
            self._item, self._read_at = self._table.change(item, rule) or item, now
