"""Runs the checks, logs the metrics that the alarms watch, and tells the owner what has changed."""

from functools import partial

from webhook_inbox.alerts import checks
from webhook_inbox.alerts.checks import sources
from webhook_inbox.alerts.checks.facts import Facts
from webhook_inbox.watchdog import refusals, source_state
from webhook_inbox.watchdog.run import WatchdogRun

# The metric "Problems" leaves out these causes, since each has a metric of its own.
_COUNTED_SEPARATELY = ("quiet", "refusing", "failed")


def report(run: WatchdogRun) -> None:
    # The announcer is loaded first, since after an upgrade it reads an item that `refusals` rewrites.
    announcer = run.announcer
    run.state = source_state.with_last_events(run.services, run.state)
    spool_seconds = None
    with run.task("spool age"):
        spool_seconds = run.spool_seconds()
    facts = Facts(
        run.services,
        run.state,
        announcer.record.told,
        now=run.clock(),
        losses=refusals.update(run),
        spool_seconds=spool_seconds,
        queued=run.queue_backlog,
    )
    failures_before = len(run.failed)
    checks.run(facts, ("problem", "notice", "reminder"), run.findings, partial(run.task, "health"))
    if len(run.failed) == failures_before:  # A count that misses a failed check's problems could clear an alarm.
        _log_metrics(run, facts)
    announcer.announce(run.findings)


def _log_metrics(run: WatchdogRun, facts: Facts) -> None:
    silent = []
    for name, source in run.services.config.sources.items():
        known = run.state.sources[name]
        if sources.is_silent(source, known, facts.now):
            silent.append(name)
        run.log("silence", {"SilenceSeconds": round(sources.silence_seconds(source, known, facts.now))}, source=name)
    causes = [problem.cause for problem in run.findings.problems]
    failed = sum(work.failed for work in facts.work.values())
    metrics = {
        "SilentSources": len(silent),
        "LosingSources": causes.count("refusing"),
        # While replayed events have yet to succeed, none counts as failed, but the alarm must stay on.
        "FailedEvents": failed or causes.count("failed"),
        "BacklogSeconds": round(max((work.backlog_seconds for work in facts.work.values()), default=0)),
        "Problems": len([cause for cause in causes if cause not in _COUNTED_SEPARATELY]),
    }
    run.log("health measured", metrics)
