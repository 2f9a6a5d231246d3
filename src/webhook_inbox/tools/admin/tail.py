"""Follows events as they arrive and change."""

from msgspec.structs import replace

from webhook_inbox.model.event_jobs import EventJobs
from webhook_inbox.model.statuses import UNFINISHED
from webhook_inbox.runtime.services import Services
from webhook_inbox.tools.admin.events import Selection, matches, read, timeline

# An event is dated by its arrival, and one that was spooled reaches the table at the watchdog's next run.
_LATE_BY = 90
# Each look reads every unfinished event that is being followed, so the oldest are let go.
_MOST_FOLLOWED = 1000


class Tail:
    def __init__(self, services: Services, selection: Selection) -> None:
        self._services, self._selection = services, selection
        self._started_at = self._looked_at = services.clock()
        self._met: set[str] = set()
        self._unfinished: dict[str, EventJobs | None] = {}

    def follow(self, event: EventJobs) -> None:
        """Report what becomes of an event that has been shown already."""
        self._met.add(event.record.pk)
        if _is_unfinished(event):
            self._unfinished[event.record.pk] = event

    def look(self) -> list[EventJobs]:
        """The events that are new, or that have a job whose status or attempts have changed, since the last look."""
        services, since = self._services, max(self._started_at - 0.001, self._looked_at - _LATE_BY)
        self._looked_at = services.clock()
        recent = [entry.pk for entry in timeline(services, replace(self._selection, since=since))][::-1]
        before = self._unfinished | {pk: None for pk in recent if pk not in self._met}
        events = read(services, before)
        self._met = set(recent)
        self._unfinished = {event.record.pk: event for event in list(filter(_is_unfinished, events))[-_MOST_FOLLOWED:]}
        changed = (event for event in events if _state(event) != _state(before[event.record.pk]))
        return [event for event in changed if matches(services, self._selection, event)]


def _is_unfinished(event: EventJobs) -> bool:
    return any(job.status in UNFINISHED for job in event.jobs.values())


def _state(event: EventJobs | None) -> object:
    return event and {name: (job.status, job.attempts) for name, job in event.jobs.items()}
