"""The inbox's health now, judged as the watchdog judges it."""

from collections import Counter
from contextlib import suppress
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from webhook_inbox.aws.clients import AWS_ERRORS
from webhook_inbox.catch_up import schedule
from webhook_inbox.catch_up.state import CatchUpState
from webhook_inbox.config import Source
from webhook_inbox.model.control import Notes, Pauses, Problem, SourceState, WatchdogState
from webhook_inbox.model.unhandled import Unhandled, type_key
from webhook_inbox.quarantine.items import Refusals
from webhook_inbox.runtime.services import Services
from webhook_inbox.tools.admin import alerts
from webhook_inbox.tools.admin.changes import paused_handlers
from webhook_inbox.tools.admin.target import Target
from webhook_inbox.units import iso
from webhook_inbox.watchdog import catch_up_problems, health, queue_stats, source_state

# About 200 KB of the index.
_SEARCHED_EVENTS = 1000


class SourceReport(Struct, frozen=True, kw_only=True):
    source: str
    sender: str
    silent: bool
    last_event_at: str | None
    silence_seconds: int
    silence_limit: float | None
    paused: bool
    paused_handlers: list[str]
    has_secret: bool
    setting_up: bool
    work: queue_stats.QueueStats
    unhandled: int
    """Among its latest events, those that no handler matched and `app.ignore` does not cover."""
    has_catch_up: bool
    complete_to: str | None
    """The inbox has every event that the sender lists up to this time."""


class HealthReport(Struct, frozen=True, kw_only=True):
    healthy: bool
    sources: list[SourceReport]
    problems: list[Problem]
    spool_seconds: int
    queued: int
    """About how many jobs are waiting for a worker in the run queue."""
    watchdog_ran_at: str | None
    canary_finished_at: str | None


def of_target(target: Target) -> HealthReport:
    """With the one problem that the watchdog could tell nobody of: that its alarms reach nobody."""
    report = status(target.services, target.created_at)
    with suppress(*AWS_ERRORS):  # The rest is worth having even if SNS cannot say.
        if unheard := alerts.problem(target):
            return replace(report, healthy=False, problems=[*report.problems, unheard])
    return report


def status(services: Services, deployed_at: float = 0) -> HealthReport:
    """`deployed_at` lets a new stack's watchdog be not yet due."""
    now, table = services.clock(), services.table
    state = source_state.with_last_events(services, table.load(WatchdogState()))
    with suppress(*AWS_ERRORS):  # A read-only operator goes by what the watchdog last saw of the keys.
        state = source_state.with_keys(services, state)
    work, spool_seconds = queue_stats.work(services.indexes(state), now), queue_stats.spool_seconds(services)
    queued = queue_backlog(services)
    health_check = health.HealthCheck(services.config, services.stack.option, state, now, queued=queued)
    announced, lost = table.load(Notes()).announced, table.load(Refusals()).sources
    problems = [*health_check.of_watchdog(deployed_at), *health_check.problems(work, spool_seconds, announced, lost)]
    caught_up = schedule.states(services)
    problems = catch_up_problems.replacing_silence([*problems, *catch_up_problems.problems(services, caught_up)])
    unhandled = _unhandled(services, state)
    paused = table.load(Pauses()).sources
    return HealthReport(
        healthy=not problems,
        sources=[
            _of_source(
                source,
                state.sources[name],
                work.get(name, queue_stats.QueueStats()),
                paused,
                unhandled[name],
                caught_up.get(name),
                now,
            )
            for name, source in services.config.sources.items()
        ],
        problems=problems,
        spool_seconds=round(spool_seconds),
        queued=queued,
        watchdog_ran_at=iso(state.ran_at) if state.ran_at else None,
        canary_finished_at=iso(state.canary.finished_at) if state.canary.finished_at else None,
    )


def queue_backlog(services: Services) -> int:
    """A stack of 0.1.0 has no queue. The table's report is worth having even if SQS cannot say."""
    with suppress(*AWS_ERRORS):
        return services.queue.backlog() if services.stack.queue else 0
    return 0


def _of_source(
    source: Source,
    known: SourceState,
    work: queue_stats.QueueStats,
    paused: tuple[str, ...],
    unhandled: int,
    caught_up: CatchUpState | None,
    now: float,
) -> SourceReport:
    return SourceReport(
        source=source.name,
        sender=source.sender.name,
        silent=health.is_silent(source, known, now),
        last_event_at=iso(known.last_event_at) if known.last_event_at else None,
        silence_seconds=round(health.silence_seconds(source, known, now)),
        silence_limit=source.silence,
        paused=source.name in paused,
        paused_handlers=paused_handlers(paused, source.name),
        has_secret=known.has_key,
        setting_up=health.is_setting_up(known, now),
        work=work,
        unhandled=unhandled,
        has_catch_up=caught_up is not None,
        complete_to=iso(caught_up.complete_to) if caught_up and caught_up.complete_to else None,
    )


def _unhandled(services: Services, state: WatchdogState) -> Counter[str]:
    """By source. No index holds a finished event's status, so only those of the noted types are read."""
    noted, indexes, pks = services.table.load(Unhandled()), services.indexes(state), list[str]()
    sources = dict.fromkeys(filter(noted.of_source, services.config.sources), 0.0)
    for source, latest in indexes.timeline_of_each(sources, expect=_SEARCHED_EVENTS).items():
        suspects = (each.pk for each in islice(latest, _SEARCHED_EVENTS) if type_key(source, each.type) in noted.types)
        pks += islice(suspects, queue_stats.COUNTED_UP_TO)
    return Counter(record.source for record in services.table.records(pks) if record.status == "unhandled")
