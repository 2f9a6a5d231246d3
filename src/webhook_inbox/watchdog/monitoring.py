"""Looks at the whole inbox, logs the metrics that the alarms watch, and tells the owner what has changed."""

from msgspec.structs import replace

from webhook_inbox.alerts import topic
from webhook_inbox.catch_up import schedule
from webhook_inbox.model.control import Notes, Policy, Problem
from webhook_inbox.quarantine.items import Losses, Refusals
from webhook_inbox.watchdog import (
    canary,
    catch_up_problems,
    health,
    losses,
    notices,
    notifications,
    queue_stats,
    source_state,
)
from webhook_inbox.watchdog.run import WatchdogRun


def monitor(run: WatchdogRun) -> None:
    services = run.services
    with run.task("canary"):
        run.state = replace(run.state, canary=canary.check(services, run.state.canary))
        run.state = replace(run.state, canary=canary.send(services, run.state.canary, run.post))
    with run.task("keys"):
        run.state = source_state.with_keys(services, run.state)
    with run.task("health"):
        run.state = source_state.with_last_events(services, run.state)
        _report(run, _losses(run))


def _losses(run: WatchdogRun) -> dict[str, Losses]:
    """If the counters cannot be read, what was last made of them stands."""
    services, stored = run.services, run.table.load(Refusals())
    lost = stored.sources
    with run.task("refusals"):
        lost = losses.current(services, run.state, stored.sources)
        topic.send(services, losses.of_unkept(stored.sources, lost, services.stack.option))
        if lost != stored.sources:
            run.table.put(replace(stored, sources=lost))
    return lost


def _report(run: WatchdogRun, lost: dict[str, Losses]) -> None:
    services, stored = run.services, run.table.load(Notes())
    policies = {name: Policy(source.retention, source.mask) for name, source in services.config.sources.items()}
    notes = replace(stored, announced=run.state.announced | stored.announced, policies=stored.policies | policies)
    try:
        work = queue_stats.work(services.indexes(run.state), run.clock())
        problems = _measure(run, work, notes, lost)
        run.problems = sorted(problem.slot for problem in problems)
        digest = [topic.Message(subject, text) for subject, text in notes.unsent]
        reported = set[str]()
        announced = notifications.announce(services, digest, notes.announced, problems)
        long_waits = notices.of_long_waits(services, digest, notes.long_waits, work)
        with run.task("notices"):
            reported = notices.of_unhandled_types(services, digest)
        topic.send(services, digest)  # Nothing counts as told until this has worked.
        notes = replace(notes, announced=announced, long_waits=long_waits, unsent=())
        notices.mark_reported(services, reported)
    finally:
        if notes == stored or run.table.put(notes):
            run.state = replace(run.state, announced={})


def _measure(
    run: WatchdogRun, work: dict[str, queue_stats.QueueStats], notes: Notes, lost: dict[str, Losses]
) -> list[Problem]:
    services, now, spool_seconds = run.services, run.clock(), 0.0
    with run.task("spool age"):
        spool_seconds = run.spool_seconds()
    health_check = health.HealthCheck(services.config, services.stack.option, run.state, now, run.queue_backlog)
    problems = health_check.problems(work, spool_seconds, notes.announced, lost)
    problems += catch_up_problems.problems(services, schedule.states(services))
    problems = catch_up_problems.replacing_silence(problems)
    silent = 0
    for name, source in services.config.sources.items():
        known = run.state.sources[name]
        silent += health.is_silent(source, known, now)
        run.log("silence", {"SilenceSeconds": round(health.silence_seconds(source, known, now))}, source=name)
    metrics = {
        "SilentSources": silent,
        "LosingSources": sum(problem.cause == "refusing" for problem in problems),
        "FailedEvents": sum(each.failed for each in work.values()),
        "BacklogSeconds": round(max((each.backlog_seconds for each in work.values()), default=0)),
        "Problems": sum(problem.cause not in ("quiet", "refusing", "failed") for problem in problems),
    }
    run.log("health measured", metrics)
    return problems
