"""Counts the stored events and their jobs, and works out how long the jobs waited and ran. It writes nothing."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from typing import Any, Literal, NamedTuple, get_args

from msgspec.structs import replace

from webhook_inbox.aws.dynamodb.table import LARGEST_BATCH
from webhook_inbox.chunks import chunks
from webhook_inbox.config import CANARY
from webhook_inbox.model.control import WatchdogState
from webhook_inbox.model.event_jobs import EventJobs
from webhook_inbox.model.job import Job
from webhook_inbox.model.retention import REMEMBERED_FOR
from webhook_inbox.runtime.indexes import TimelineEntry
from webhook_inbox.runtime.parallel import in_threads
from webhook_inbox.runtime.services import Services
from webhook_inbox.tools.admin import events
from webhook_inbox.tools.admin.events import Selection
from webhook_inbox.units import HOUR, MINUTE, iso

Key = Literal["hour", "day", "source", "type", "handler", "tenant", "status"]
KEYS: tuple[Key, ...] = get_args(Key)
_IN_THE_INDEX = {"hour", "day", "source", "type"}

Row = dict[str, Any]
Progress = Callable[[int], object]
"""A function that is told how many more events have been read."""


class Stats(NamedTuple):
    rows: list[Row]
    """One row for each group that is not empty, with the keys that it was grouped by, and `count`.

    By "handler" it counts jobs, and also has `failed`, `wait_p50_ms`, `wait_p95_ms`, `run_p50_ms` and `run_p95_ms`.
    A value that a group lacks is None.
    """
    types: dict[str, set[str]]
    """The types that came to each source in the period, whatever the selection's type, handler, status and text."""


def count(services: Services, selection: Selection, by: Sequence[Key], progress: Progress = lambda _: None) -> Stats:
    """Count the selected events, by their time of arrival.

    Counting by time, source and type reads only an index, unless the selection has a handler, a status or a text.
    """
    types, groups = defaultdict[str, set[str]](set), defaultdict[tuple[str, ...], _Group](_Group)
    if _IN_THE_INDEX.issuperset(by) and not (selection.handler or selection.status or selection.text):
        entries = _arrivals(services, selection, types, progress)
        hourly = Counter((each.source, each.received_at // HOUR * HOUR, each.type) for each in entries)
        for indexed, number in hourly.items():
            values = _indexed_values(*indexed)
            groups[tuple(values[key] for key in by)].count += number
    else:
        pks = [each.pk for each in _arrivals(services, selection, types)]
        for event in _events(services, selection, pks, progress):
            for values, jobs in _parts(event, selection, by_handler="handler" in by):
                groups[tuple(values[key] for key in by)].add(jobs)
    return Stats([_row(by, values, groups[values]) for values in sorted(groups)], dict(types))


def buckets(services: Services, selection: Selection, seconds: int) -> dict[str, Counter[int]]:
    """Count each source's events in buckets of this length, from an index alone. A bucket's key is its Unix time.

    The selection's handler, status and text are not applied, since no index has them.
    """
    counts = defaultdict[str, Counter[int]](Counter)
    for each in _arrivals(services, selection, defaultdict(set)):
        counts[each.source][int(each.received_at // seconds) * seconds] += 1
    return dict(counts)


def forgotten_before(services: Services, selection: Selection) -> dict[str, float]:
    """Return the sources that may have forgotten events of the period, each with the time from which it has all."""
    now, found = services.clock(), {}
    for name in events.sources_of(services, services.table.load(WatchdogState()), selection):
        source = services.config.sources.get(name)
        kept_since = now - max(REMEMBERED_FOR, source.retention if source else 0)
        if (selection.since or 0) < kept_since - MINUTE:  # A period of exactly 30 days was worked out a moment ago.
            found[name] = kept_since
    return found


# Reading


def _arrivals(
    services: Services, selection: Selection, types: defaultdict[str, set[str]], progress: Progress = lambda _: None
) -> Iterator[TimelineEntry]:
    """Yield the index's entries that have the selected type, and add the types of all the entries to `types`."""
    state = services.table.load(WatchdogState())
    sources = [name for name in events.sources_of(services, state, selection) if name != CANARY]
    period = selection.since or 0, selection.until or services.clock() + MINUTE  # The receiver's clock may be ahead.
    admits = cache(selection.admits_type)
    for page in filter(None, services.indexes(state).arrivals(sources, *period, selection.tenant)):
        types[page[0].source].update(each.type for each in page)
        yield from (each for each in page if admits(each.type))
        progress(len(page))


def _events(services: Services, selection: Selection, pks: list[str], progress: Progress) -> Iterator[EventJobs]:
    if events.is_in_due_index(selection):
        yield from events.select(services, selection)
        return
    batches = list(chunks(pks, LARGEST_BATCH))
    for batch, found in zip(batches, in_threads(partial(_selected, services, selection), batches), strict=True):
        yield from found
        progress(len(batch))


def _selected(services: Services, selection: Selection, pks: Iterable[str]) -> list[EventJobs]:
    """Read the events, and leave it to `_parts` to choose among their jobs."""
    any_job = replace(selection, status=None)
    return [event for event in events.read(services, pks) if events.matches(services, any_job, event)]


# Grouping


def _indexed_values(source: str, received_at: float, event_type: str) -> dict[str, str]:
    time = iso(received_at // HOUR * HOUR)
    return {"hour": f"{time[:19]}Z", "day": time[:10], "source": source, "type": event_type}


def _parts(event: EventJobs, selection: Selection, *, by_handler: bool) -> Iterator[tuple[dict[str, str], list[Job]]]:
    """Yield what counts as one, with its value for each key. That is each selected job, or else the whole event."""
    record = event.record
    values = _indexed_values(record.source, record.received_at, record.type) | {"tenant": record.tenant or ""}
    if record.loss == "erased":  # The tenant index drops an erased event, and both ways of counting must agree.
        values["tenant"] = ""
    jobs = {name: event.jobs[name] for name in selection.handlers(event)}
    if by_handler:
        yield from ((values | {"status": job.status, "handler": _handler_of(job)}, [job]) for job in jobs.values())
    elif selection.admits_jobs(event):
        yield values | {"status": EventJobs(record, jobs).status}, []


def _handler_of(job: Job) -> str:
    """Return nothing for the job that an event arrives with, for as long as no handler has taken it."""
    is_in_line = job.status == "waiting" and not job.paused
    if job.is_plain and not (job.attempts or is_in_line):
        return ""
    return job.handler


class _Group:
    def __init__(self) -> None:
        self.count = self.failed = 0
        self.waits: list[float] = []
        self.runs: list[float] = []

    def add(self, jobs: Iterable[Job]) -> None:
        self.count += 1
        for job in jobs:
            self.failed += job.status == "failed"
            self.waits += (each.wait for each in job.history if each.wait is not None)
            # A lapsed attempt's time runs until the watchdog noticed it, so it says nothing about the handler.
            self.runs += (each.seconds for each in job.history if each.outcome != "lapsed")


def _row(by: Sequence[Key], values: Sequence[str], group: _Group) -> Row:
    row: Row = {key: value or None for key, value in zip(by, values, strict=True)}
    row["count"] = group.count
    if "handler" in by:
        row["failed"] = group.failed
        for name, times in (("wait", sorted(group.waits)), ("run", sorted(group.runs))):
            row |= {f"{name}_p{percent}_ms": _percentile(times, percent) for percent in (50, 95)}
    return row


def _percentile(ordered: Sequence[float], percent: int) -> int | None:
    """Return, in milliseconds, the least of the times that this share of them do not exceed."""
    if not ordered:
        return None
    return round(1000 * ordered[math.ceil(len(ordered) * percent / 100) - 1])
