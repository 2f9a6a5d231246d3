"""Records the signals of stored events, which may have come before a `cancel_on` or a `wait_for` was deployed."""

from collections.abc import Iterator, Sequence

from webhook_inbox.api.app import App, Route, type_matches
from webhook_inbox.api.match import Cue
from webhook_inbox.aws.dynamodb.table import LARGEST_BATCH
from webhook_inbox.chunks import chunks
from webhook_inbox.model.event import EventRecord
from webhook_inbox.model.event_jobs import EventJobs
from webhook_inbox.model.signals import Occurrence
from webhook_inbox.processor.signals import Signaller
from webhook_inbox.runtime.parallel import fan_out
from webhook_inbox.runtime.services import Services
from webhook_inbox.tools.admin import describe, events


def may_get_new_jobs(to_replay: Sequence[EventJobs]) -> bool:
    """Whether a replay that names no handler would route some of these events afresh, as it does unhandled ones."""
    return any(event.is_plain and not describe.attempts(event) for event in to_replay)


def record(services: Services, app: App, handler: str | None, to_replay: Sequence[EventJobs]) -> None:
    """Give the signal of each stored event that could cancel a job of these events, or end its wait."""
    since: dict[Cue, float] = {}
    for event in to_replay:
        routes = app.routes_for(event.record.source, event.record.type).values()
        for route in (route for route in routes if handler in (None, route.handler)):
            for cue, moment in _earliest_arrivals(route, event.record):
                since[cue] = min(moment, since.get(cue, moment))
    signaller = Signaller(services, app)
    for pks in chunks(dict.fromkeys(pk for cue in since for pk in _matching(services, cue, since[cue])), LARGEST_BATCH):
        fan_out(signaller.give, services.table.events(pks))


def _earliest_arrivals(route: Route, record: EventRecord) -> Iterator[tuple[Cue, float]]:
    """Yield each of the route's cues, with the earliest arrival at which an event could count for this one."""
    occurred_at = Occurrence.of("", record).occurred_at or int(record.received_at)
    yield from ((cue, occurred_at) for cue in route.cancel_on)
    yield from ((cue, record.received_at - route.wait_max) for cue in route.wait_for)


def _matching(services: Services, cue: Cue, since: float) -> Iterator[str]:
    entries = events.timeline(services, events.Selection(source=cue.source, since=since))
    return (entry.pk for entry in entries if type_matches(cue.pattern, entry.type))
