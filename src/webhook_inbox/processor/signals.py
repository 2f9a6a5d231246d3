"""Gives an event's signals, and acts on the jobs that have registered for them. `gates.signal` is the jobs' side.

A job registers before it reads its signal, and the signal is written before the registrations are read. So whichever
comes second sees the other.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

from webhook_inbox import payload
from webhook_inbox.api.app import App, Route
from webhook_inbox.api.match import Cue
from webhook_inbox.aws.dynamodb.table import LARGEST_BATCH
from webhook_inbox.chunks import chunks
from webhook_inbox.model import lifecycle, retention, signals
from webhook_inbox.model.event import EventRecord
from webhook_inbox.model.event_jobs import EventJobs
from webhook_inbox.model.job import Job
from webhook_inbox.model.signals import CuePaths, Occurrence, Registration, Signal
from webhook_inbox.model.statuses import CANCELLABLE, UNFINISHED
from webhook_inbox.processor.writers import names_of
from webhook_inbox.runtime import scheduler
from webhook_inbox.runtime.parallel import fan_out
from webhook_inbox.runtime.services import Services


class _Given(NamedTuple):
    signal: Signal
    handler: str
    by: str
    """The key of the event that has given the signal."""


class Signaller:
    def __init__(self, services: Services, app: App) -> None:
        self._services, self._app = services, app
        self._table, self._clock = services.table, services.clock
        self._paths = CuePaths()

    def give(self, event: EventJobs) -> EventJobs:
        """Record the event's signals, and return the event as it then stands. It is safe to repeat."""
        record = event.record
        cued = self._app.cued_by(record.source, record.type)
        identities = self._identities(record, {cue for _, cue in cued})
        found = [(route, cue) for route, cue in cued if cue in identities]
        wait_max = max((route.wait_max for route, cue in found if cue in route.wait_for), default=0)
        if wait_max:
            event = self._kept_whole(event, signals.whole_for(wait_max))
        by_signal = defaultdict[tuple[str, str, str], list[Occurrence]](list)
        for route, cue in found:
            by_signal[route.source, route.handler, identities[cue]].append(Occurrence.of(signals.tag(cue), record))
        for (source, handler, identity), new in by_signal.items():
            for blank in self._signals_for(record, partial(signals.for_object, source, handler, identity)):
                self._tell_registered(_Given(self._note(blank, new, wait_max), handler, record.pk))
        return event

    def _signals_for(self, record: EventRecord, of_tenant: Callable[[str | None], Signal]) -> Iterator[Signal]:
        """Yield the signal of the event's tenant. Jobs from before tenants were switched on get theirs too."""
        yield of_tenant(record.tenant)
        source = self._services.config.sources.get(record.source)
        has_shared_key = record.tenant is not None and source and source.tenants == "shared-key"
        if has_shared_key and any(each.since for each in self._table.under(Registration, of_tenant(None).pk)):
            yield of_tenant(None)

    def _identities(self, record: EventRecord, cues: Iterable[Cue]) -> dict[Cue, str]:
        """Return the id of the object at each cue's path, leaving out those that have none."""
        body, found = self._services.store.body(record), {}
        if body is None:
            return {}
        parse = cache(partial(payload.parse, body, record.content_type))
        for cue in sorted(cues):
            identity = None
            with suppress(Exception):  # No payload may keep its event from its own handlers.
                identity = payload.id_as_text(parse(), cue.path, payload.syntax_of(body, record.content_type))
            if identity:
                found[cue] = identity
            else:
                self._services.telemetry.log("signal has no id", source=record.source, id=record.id, path=cue.path)
            if identity or not record.loss:  # A masked event says nothing about the path.
                self._note_path(cue, has_id=bool(identity))
        return found

    def _note_path(self, cue: Cue, *, has_id: bool) -> None:
        """Keep the list from which the watchdog reports paths. Once a path has yielded an id, this makes no call."""
        rule = partial(signals.note_path, cue=cue, has_id=has_id, now=self._clock())
        if rule(self._paths):
            stored = self._table.load(CuePaths())
            self._paths = self._table.change(stored, rule) or stored

    def _kept_whole(self, event: EventJobs, seconds: float) -> EventJobs:
        """Hold off the source's `mask` and `retention`. If they leave the event whole for long enough, do nothing."""
        record, source = event.record, self._services.config.sources.get(event.record.source)
        if source and source.whole_for >= seconds:
            return event
        until = max(record.received_at, *(job.replayed_at or 0 for job in event.jobs.values())) + seconds
        rule = partial(retention.keep_for_waiting_jobs, now=self._clock(), until=until)
        return self._services.store.change_record(event, rule) or event

    def _note(self, blank: Signal, new: Sequence[Occurrence], wait_max: float) -> Signal:
        note = partial(signals.note, new=new, now=self._clock(), wait_max=wait_max)
        return self._table.change(self._table.load(blank), note) or blank

    def _tell_registered(self, given: _Given) -> None:
        registered = (each for each in self._table.under(Registration, given.signal.pk) if each.since)
        for chunk in chunks(registered, LARGEST_BATCH):
            events = {event.record.pk: event for event in self._table.events(each.event for each in chunk)}
            fan_out(partial(self._tell, given, events), chunk)

    def _tell(self, given: _Given, events: dict[str, EventJobs], registration: Registration) -> None:
        event = events.get(registration.event)
        if not (event and self._goes_on(given, event, registration.path)):
            # This is one try, since a job that has registered again meanwhile has been replayed.
            self._table.put(signals.retire(registration, self._clock()))

    def _goes_on(self, given: _Given, event: EventJobs, path: str) -> bool:
        """Cancel or wake the handler's job as the signal asks, and return whether it is still unfinished."""
        signal, handler, by = given
        route = self._app.routes_for(event.record.source, event.record.type).get(handler)
        # A plain job has registered, and has yet to be written with its handler's name.
        job = next(iter(event.jobs.values())) if event.is_plain else event.jobs.get(handler)
        if job is None or job.status not in UNFINISHED:
            return False
        # If a deploy has changed the `entity` since the job registered, this signal may be another object's.
        is_its_object = route and route.entity and route.entity.path == path
        if route and is_its_object and not job.is_plain and cancel(self._services, route, event, signal):
            return False
        if route and (job.is_plain or by in signals.awaited(signal, tags(route.wait_for), job, route.wait_max)):
            self._table.change(job, partial(lifecycle.wake_for_signal, now=self._clock()))
        return True


def cancel(services: Services, route: Route, event: EventJobs, signal: Signal) -> bool:
    """End the route's job as `cancelled` if the signal cancels it, unless it is running. Return whether it did."""
    cues, job = tags(route.cancel_on), event.jobs[route.handler]
    cause = signals.cancelling(signal, cues, event.record, job)
    if cause is None:
        return False

    def guard(job: Job) -> Job | None:
        is_cancellable = job.handler == route.handler and job.status in CANCELLABLE
        return job if is_cancellable and signals.cancelling(signal, cues, event.record, job) else None

    reason = f"{_described(cause, services.table.get(EventRecord, cause.pk))} cancelled it"
    if not services.store.close(event, "cancelled", services.config, guard, reason):
        return False
    scheduler.give_back_slots(services, [job])
    services.telemetry.log("event cancelled", **names_of(job, event.record), status=reason)
    return True


def tags(cues: Iterable[Cue]) -> set[str]:
    return set(map(signals.tag, cues))


def _described(cause: Occurrence, record: EventRecord | None) -> str:
    """The event may have been erased or forgotten since it gave its signal."""
    if record is None or not record.id:
        return f"an event of {cause.pk.split('#')[1]}"
    return f'{record.type or "event"} "{record.id}" of {record.source}'
