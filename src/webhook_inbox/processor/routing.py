"""Finds the route that takes a job, and deals with the jobs that no route can take now."""

import math
from collections.abc import Callable, Collection
from enum import Enum, auto
from functools import partial
from typing import Any

from webhook_inbox.api.app import App, Route
from webhook_inbox.model import event_jobs, lifecycle, retention, unhandled
from webhook_inbox.model.event import EventRecord
from webhook_inbox.model.event_jobs import EventJobs, JobRule
from webhook_inbox.model.job import DEFAULT_HANDLER, Job
from webhook_inbox.model.unhandled import Unhandled
from webhook_inbox.processor.gates import gates_for
from webhook_inbox.processor.gates.gate import Routed
from webhook_inbox.runtime import scheduler
from webhook_inbox.runtime.services import Services
from webhook_inbox.units import HOUR

# An unhandled type that has been noted costs no call for this long.
_FRESH_FOR = HOUR


class Detour(Enum):
    """Why a job gets a write in place of an attempt."""

    UNFOLD = auto()
    """The event needs an item for each of its handlers' jobs."""
    PAUSED = auto()
    SOURCE_REMOVED = auto()
    HANDLER_REMOVED = auto()
    UNHANDLED = auto()


class Router:
    def __init__(self, services: Services, app: App) -> None:
        self._services, self._app = services, app
        self._table, self._clock = services.table, services.clock
        self._unhandled = _UnhandledTypes(services)

    def decide(self, job: Job, paused: Collection[str]) -> Routed | Detour:
        """Decide without any call to AWS, so that an ordinary event pays nothing for the detours."""
        routes = self._app.routes_for(job.source, job.type)
        is_known = job.source in self._services.config.sources
        if is_known and job.folded_into and self._needs_job_items(job, routes):
            return Detour.UNFOLD
        if scheduler.is_paused(paused, job.source, job.handler):
            return Detour.PAUSED
        if not is_known:
            return Detour.SOURCE_REMOVED
        if route := routes.get(job.handler):
            return Routed(job, route, self._app.limits_of(route))
        if job.folded_into and not lifecycle.has_unfinished_attempts(job):
            return Detour.UNHANDLED
        return Detour.HANDLER_REMOVED

    def divert(self, job: Job, detour: Detour) -> None:
        match detour:
            case Detour.UNFOLD:
                self._table.change_event(self._table.event_of(job), partial(self._unfolded, job))
            case Detour.PAUSED:
                self._wait(job, lifecycle.pause)
            case Detour.SOURCE_REMOVED:
                self._wait(job, partial(lifecycle.wait, reason="its source is not in the processor's inbox.toml"))
            case Detour.HANDLER_REMOVED:
                self._wait(job, lifecycle.wait_for_handler)
            case Detour.UNHANDLED:
                self._leave_unhandled(job)

    def _needs_job_items(self, job: Job, routes: dict[str, Route]) -> bool:
        if default := routes.get(DEFAULT_HANDLER):
            gates = gates_for(Routed(job, default, self._app.limits_of(default)))
            if any(gate.needs_job_item(job) for gate in gates):
                return True
        if job.attempts and (default or lifecycle.has_unfinished_attempts(job)):
            return False  # Once the default handler has begun, a deploy adds no other handler to the event.
        return any(handler != DEFAULT_HANDLER for handler in routes)

    def _unfolded(self, seen: Job, event: EventJobs) -> EventJobs | None:
        now, job = self._clock(), event.jobs.get(DEFAULT_HANDLER)
        if not (job and job.folded_into and job.attempts == seen.attempts and lifecycle.is_startable(job, now)):
            return None
        handlers = self._app.routes_for(job.source, job.type)
        if not job.attempts:
            return event_jobs.unfold(event, handlers, now)
        if DEFAULT_HANDLER in handlers:  # The job has begun, and needs an item only for a limit.
            return event_jobs.unfold(event, (), now)
        # The event was replayed after its default handler had finished, and only named handlers take it now.
        finished = lifecycle.finish(job, "done", now)
        return event_jobs.unfold(EventJobs(event.record, {job.handler: finished}), handlers, now)

    def _wait(self, job: Job, rule: Callable[[Job, float], Job | None]) -> None:
        if waiting := self._table.change(job, lambda job: rule(job, self._clock())):
            self._services.telemetry.log("event held", **names_of(job), status=waiting.reason)

    def _leave_unhandled(self, seen: Job) -> None:
        def if_unchanged(job: Job) -> Job | None:
            return job if (job.key, job.status, job.attempts) == (seen.key, seen.status, seen.attempts) else None

        event = self._table.event_of(seen)
        is_ignored = self._app.route(seen.source, seen.type) is not None
        if event and self._unhandled.close(event, is_ignored, if_unchanged):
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
        if not ignored and (source.mask or source.retention < retention.WHOLE_FOR):
            whole_until = self._clock() + retention.WHOLE_FOR
        return self._services.store.close(event, "unhandled", config, guard, whole_until=whole_until)

    def _note(self, record: EventRecord, ignored: bool) -> None:
        now = self._clock()

        def rule(item: Unhandled) -> Unhandled | None:
            return unhandled.forget(item, record) if ignored else unhandled.note(item, record, now)

        if now - self._read_at > _FRESH_FOR or rule(self._item):
            item = self._table.load(Unhandled())
            self._item, self._read_at = self._table.change(item, rule) or item, now


def names_of(job: Job, event: EventRecord | None = None) -> dict[str, Any]:
    """Return the fields that name a job in a log line. A job's own item does not have its event's id."""
    names = {"source": job.source}
    if record := event or job.folded_into:
        names["id"] = record.id
    if job.handler != DEFAULT_HANDLER:
        names["handler"] = job.handler
    return names
