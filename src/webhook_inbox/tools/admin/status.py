"""Reports the inbox's health now, with the watchdog's own checks."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from webhook_inbox.alerts import checks, queue_stats
from webhook_inbox.alerts.announce import Findings, load_record
from webhook_inbox.alerts.catalogue import Alert
from webhook_inbox.alerts.checks import sources
from webhook_inbox.alerts.checks.facts import Facts
from webhook_inbox.alerts.queue_stats import COUNTED_UP_TO
from webhook_inbox.aws.clients import AWS_ERRORS
from webhook_inbox.config import Source
from webhook_inbox.model.control import Pauses, WatchdogState
from webhook_inbox.model.unhandled import Unhandled, type_key
from webhook_inbox.quarantine.counters import Losses, Refusals
from webhook_inbox.quarantine.reasons import reason_named, refusal_advice
from webhook_inbox.runtime.services import Services
from webhook_inbox.tools.admin import alerts, tenants
from webhook_inbox.tools.admin.changes import paused_handlers
from webhook_inbox.tools.admin.target import Target
from webhook_inbox.units import iso
from webhook_inbox.watchdog import source_state

# Unhandled events are counted among this many of a source's latest, which is about 200 KB of the index.
_SEARCHED_EVENTS = 1000
# While `inbox dev` cannot load the handlers, it keeps the reason in this file of the project.
LOAD_ERROR = Path(".inbox", "load-error.txt")


class SourceReport(Struct, frozen=True, kw_only=True):
    source: str
    sender: str
    silent: bool
    last_event_at: str | None
    silence_seconds: int
    silence_limit: float | None
    paused: bool
    paused_handlers: list[str]
    paused_tenants: list[str]
    refused_tenants: list[str]
    """The tenants that have had a delivery refused in the last day. Like `paused_tenants`, it has at most 100."""
    refused: int
    """How many of its recent requests were refused and have not been recovered, as of the watchdog's last run."""
    has_secret: bool
    setting_up: bool
    work: queue_stats.QueueStats
    unhandled: int
    """How many of its latest events no handler matched and `app.ignore` does not cover."""
    has_catch_up: bool
    complete_to: str | None
    """The inbox has every event that the sender lists up to this time."""


class ProblemReport(Struct, frozen=True, omit_defaults=True):
    """The fields of an alert that `inbox status --json` and the console show."""

    cause: str
    source: str | None
    summary: str
    advice: str
    handler: str | None = None

    @classmethod
    def of(cls, alert: Alert) -> Self:
        return cls(alert.cause, alert.source, alert.summary, alert.advice, alert.handler)


class HealthReport(Struct, frozen=True, kw_only=True):
    healthy: bool
    sources: list[SourceReport]
    problems: list[ProblemReport]
    spool_seconds: int
    queued: int
    """About how many messages are waiting for a worker in the run queue. Each has one job or more."""
    watchdog_ran_at: str | None
    canary_finished_at: str | None


def of_target(target: Target) -> HealthReport:
    """Return the status, with the problems that the watchdog has no way to report."""
    report = status(target.services, target.created_at)
    problems = list(filter(None, (load_problem(target), *report.problems)))
    with suppress(*AWS_ERRORS):  # The status is still worth having if the call to SNS fails.
        if unheard := alerts.problem(target):
            problems.append(ProblemReport.of(unheard))
    return replace(report, healthy=not problems, problems=problems)


def load_problem(target: Target) -> ProblemReport | None:
    """Return a problem if `inbox dev` cannot load the handlers. A deployed stack does not run the local files."""
    if not target.is_local:
        return None
    try:
        reason = (target.project.root / LOAD_ERROR).read_text("utf-8")
    except FileNotFoundError:
        return None
    return ProblemReport("stuck", None, "No event can run until the handlers are fixed and saved.", reason)


def status(services: Services, deployed_at: float = 0) -> HealthReport:
    """Run the watchdog's checks now. `deployed_at` keeps the watchdog of a new stack from counting as late."""
    facts, findings = _facts(services, deployed_at), Findings()
    checks.run(facts, ("status", "problem"), findings)
    state = facts.state
    paused = services.table.load(Pauses()).sources
    unhandled = _unhandled(services, state)
    reports = [_of_source(facts, source, paused, unhandled[name]) for name, source in services.config.sources.items()]
    explained = {alert.source for alert in findings.problems if alert.cause in ("refusing", "no-secret")}
    eventless = (each for each in reports if each.last_event_at is None and each.source not in explained)
    problems = [*findings.problems, *(alert for each in eventless for alert in _only_refusals(facts, each))]
    return HealthReport(
        healthy=not problems,
        sources=reports,
        problems=[ProblemReport.of(alert) for alert in problems],
        spool_seconds=round(facts.spool_seconds or 0),
        queued=facts.queued,
        watchdog_ran_at=_iso(state.ran_at),
        canary_finished_at=_iso(state.canary.finished_at),
    )


def _only_refusals(facts: Facts, report: SourceReport) -> Iterator[Alert]:
    """Yield a problem if a source with no event has refused deliveries. The watchdog spares a new source its alert."""
    name, option = report.source, facts.services.stack.option
    source, reasons = facts.services.config.source(name), facts.losses.get(name, Losses()).reasons
    may_be_noise = source.sender.probes or all(reason_named(reason).is_junk for reason in reasons)
    if any(not may_be_noise or report.refused >= sources.enough_refusals(source, reason) for reason in reasons):
        refused = ", and ".join(f"{count:,} because {reason_named(why).explanation}" for why, count in reasons.items())
        steps = " ".join(dict.fromkeys(refusal_advice(source, reason, option) for reason in reasons))
    elif report.refused_tenants:
        refused = f"deliveries for {sources.some_of(report.refused_tenants)}"
        steps = f"`inbox quarantine list {name}{option}` says why."
    else:
        return
    yield facts.alert("refusing", f"{name} has accepted no delivery yet. It has refused {refused}.", name, steps=steps)


def _facts(services: Services, deployed_at: float) -> Facts:
    state = source_state.with_last_events(services, services.table.load(WatchdogState()))
    # A read-only operator may not read the keys, and gets the watchdog's last record of which sources have one.
    with suppress(*AWS_ERRORS):
        state = source_state.with_keys(services, state)
    return Facts(
        services,
        state,
        load_record(services, state).told,
        now=services.clock(),
        losses=services.table.load(Refusals()).sources,
        spool_seconds=queue_stats.spool_seconds(services),
        queued=queue_backlog(services),
        deployed_at=deployed_at,
    )


def queue_backlog(services: Services) -> int:
    """Return the run queue's length, or zero if SQS cannot say, since the rest of a report is still worth having."""
    with suppress(*AWS_ERRORS):
        return services.queue.backlog()
    return 0


def _of_source(facts: Facts, source: Source, paused: tuple[str, ...], unhandled: int) -> SourceReport:
    known = facts.state.sources[source.name]
    catch_up = facts.catch_up.get(source.name)
    return SourceReport(
        source=source.name,
        sender=source.sender.name,
        silent=sources.is_silent(source, known, facts.now),
        last_event_at=_iso(known.last_event_at),
        silence_seconds=round(sources.silence_seconds(source, known, facts.now)),
        silence_limit=source.silence,
        paused=source.name in paused,
        paused_handlers=paused_handlers(paused, source.name),
        paused_tenants=tenants.paused(facts.services, source.name, COUNTED_UP_TO) if source.tenants else [],
        refused_tenants=tenants.refused(facts.services, source.name, COUNTED_UP_TO) if source.has_tenant_keys else [],
        refused=sum(facts.losses.get(source.name, Losses()).reasons.values()),
        has_secret=known.has_key,
        setting_up=sources.is_setting_up(known, facts.now),
        work=facts.work.get(source.name, queue_stats.QueueStats()),
        unhandled=unhandled,
        has_catch_up=catch_up is not None,
        complete_to=_iso(catch_up.complete_to) if catch_up else None,
    )


def _iso(time: float | None) -> str | None:
    return iso(time) if time else None


def _unhandled(services: Services, state: WatchdogState) -> Counter[str]:
    """Count each source's unhandled events. No index holds that status, so the events of the listed types are read."""
    listed = services.table.load(Unhandled())
    since = {name: 0.0 for name in services.config.sources if listed.of_source(name)}
    pks: list[str] = []
    for source, latest in services.indexes(state).timeline_of_each(since, expect=_SEARCHED_EVENTS).items():
        suspects = (each.pk for each in islice(latest, _SEARCHED_EVENTS) if type_key(source, each.type) in listed.types)
        pks += islice(suspects, COUNTED_UP_TO)
    return Counter(record.source for record in services.table.records(pks) if record.status == "unhandled")
