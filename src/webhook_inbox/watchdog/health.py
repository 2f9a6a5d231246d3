"""Decides what is wrong, and says it: the cause, the source and the next command."""

from collections.abc import Container, Iterator, Mapping
from functools import partial

from webhook_inbox.config import Config, Source
from webhook_inbox.model.control import Problem, SourceState, WatchdogState
from webhook_inbox.model.job import DEFAULT_HANDLER
from webhook_inbox.quarantine.items import Losses
from webhook_inbox.quarantine.reasons import REFUSAL_REASONS
from webhook_inbox.units import DAY, MINUTE, iso, span
from webhook_inbox.watchdog import losses
from webhook_inbox.watchdog.queue_stats import COUNTED_UP_TO, QueueStats
from webhook_inbox.watchdog.source_state import SETUP_TIME

# Long enough for a passing fault, or a retry, to have come and gone.
PERSISTS_FOR = 15 * MINUTE
# A spool is drained each minute, and a canary is done in seconds.
LATE_AFTER = 5 * MINUTE
# A pause is for a fix or a move, and one that holds events for longer has probably been forgotten.
PAUSE_LASTS = DAY
# One failed canary may be a blip.
UNREACHABLE_AFTER = 2


def silence_seconds(source: Source, known: SourceState, now: float) -> float:
    """Opening time since its last event or, if it never sent one, since it could have."""
    since = known.last_event_at or known.keyed_at or known.first_seen_at
    return source.hours.open_seconds(since, now) if source.hours else max(0, now - since)


def is_setting_up(known: SourceState, now: float) -> bool:
    return known.last_event_at is None and now - known.first_seen_at < SETUP_TIME


def is_silent(source: Source, known: SourceState, now: float) -> bool:
    if source.silence is None or (is_setting_up(known, now) and known.keyed_at is None):
        return False
    return silence_seconds(source, known, now) > source.silence


def count(number: int) -> str:
    return "1 event" if number == 1 else f"{number}{' or more' if number >= COUNTED_UP_TO else ''} events"


class HealthCheck:
    def __init__(self, config: Config, option: str, state: WatchdogState, now: float, queued: int = 0) -> None:
        """`option` aims the commands in the advice at this stack, and `queued` is the run queue's backlog."""
        self._queued = queued
        self._config, self._option, self._state, self._now = config, option, state, now

    def problems(
        self, work: dict[str, QueueStats], spool_seconds: float, announced: Container[str], lost: Mapping[str, Losses]
    ) -> list[Problem]:
        found = list(self._of_stack(work, spool_seconds))
        # No event can reach the table then, so a source's silence says nothing new about its sender.
        causes = {problem.cause for problem in found}
        blocked = "storage" in causes or ("unreachable" in causes and not self._deliveries_arrive())
        for name, source in self._config.sources.items():
            problem = self._of_intake(source, self._state.sources[name], lost.get(name, Losses()))
            if problem and (not blocked or problem.cause != "quiet" or problem.slot in announced):
                found.append(problem)
        return found + [
            problem
            for name in work
            for each in work[name].handlers.items()
            for problem in self._of_handler(name, *each)
        ]

    def of_watchdog(self, deployed_at: float) -> Iterator[Problem]:
        """For an operator. The watchdog cannot report that it has stopped; its alarm does."""
        idle = self._now - (self._state.ran_at or deployed_at)
        advice = f"Until it works again, some retries wait and problems go unreported. Run {self._run('doctor')}."
        if idle > LATE_AFTER:
            summary = (
                f"The watchdog has not run for {span(idle)}." if self._state.ran_at else "The watchdog has never run."
            )
            yield Problem("watchdog", None, summary, advice)
        elif self._state.failed_tasks:
            yield Problem(
                "watchdog", None, f"These watchdog tasks failed: {', '.join(self._state.failed_tasks)}.", advice
            )

    def _deliveries_arrive(self) -> bool:
        """A WAF may turn the canary away and let senders in."""
        latest = (self._state.sources[name].last_event_at for name in self._config.sources)
        return any(self._now - at < PERSISTS_FOR for at in latest if at)

    def _run(self, command: str) -> str:
        return f"`inbox {command}{self._option}`"

    def _of_stack(self, work: dict[str, QueueStats], spool_seconds: float) -> Iterator[Problem]:
        canary = self._state.canary
        if canary.failures >= UNREACHABLE_AFTER:
            summary = f"The endpoint is unreachable: a signed test request got {canary.error}."
            yield Problem("unreachable", None, summary, f"Senders may be unable to deliver. Run {self._run('doctor')}.")
        if spool_seconds > LATE_AFTER:
            summary = f"Events have waited {span(spool_seconds)} in S3 to be written to the table."
            advice = f"They are safe, and will run once DynamoDB takes them. Run {self._run('doctor')}."
            yield Problem("storage", None, summary, advice)
            return
        behind = [name for name in work if work[name].backlog_seconds > PERSISTS_FOR]
        advice = f"The events are safe. Run {self._run('doctor')}."
        stalled = canary.pending_since and canary.checked_at - canary.pending_since > LATE_AFTER
        if self._queued and (behind or stalled):
            summary = f"Processing is behind: about {self._queued:,} jobs are waiting for a worker in the run queue."
            faster = f"To add workers, raise QueueConcurrency. {self._run('doctor')} says how high it can go."
            yield Problem("backlog", None, summary, f"The events are safe. {faster}")
        elif behind:
            waited = span(max(work[name].backlog_seconds for name in behind))
            yield Problem(
                "stuck",
                None,
                f"Processing is stuck: events of {', '.join(behind)} have waited {waited}.",
                advice,
            )
        elif stalled:
            yield Problem("stuck", None, "Processing is stuck: a test event was stored but never run.", advice)

    def _of_intake(self, source: Source, known: SourceState, lost: Losses) -> Problem | None:
        name, silent = source.name, is_silent(source, known, self._now)
        settled = silent or not is_setting_up(known, self._now)
        if not known.has_key:
            summary = f"The secret of {name} is missing, so its deliveries get 503."
            return Problem("no-secret", name, summary, f"Run {self._run(f'secret set {name}')}.") if settled else None
        if settled and losses.is_losing(source, lost):
            return losses.problem(source, lost, self._option)
        return self._quiet(source, known, lost) if silent else None

    def _quiet(self, source: Source, known: SourceState, lost: Losses) -> Problem:
        last = f"Its last event came at {iso(known.last_event_at)}" if known.last_event_at else "It has never sent one"
        summary = f"{source.name} went quiet: it has sent no event for over {span(source.silence or 0)}. {last}."
        connect = self._run(f"connect {source.name}")
        advice = f"Check that the webhook is enabled at the sender, and has the URL that {connect} prints."
        if lost.reasons:
            reason = max(lost.reasons, key=lambda reason: lost.reasons[reason])
            advice += f" Some requests did come, and were refused: {REFUSAL_REASONS.get(reason, reason)}."
        return Problem("quiet", source.name, summary, advice)

    def _of_handler(self, source: str, handler: str, work: QueueStats) -> Iterator[Problem]:
        named = None if handler == DEFAULT_HANDLER else handler
        only = f" --handler {named}" if named else ""
        problem = partial(Problem, source=source, handler=named)

        def advice(status: str) -> str:
            selection = f"--source {source}{only} --status {status}"
            see, rerun = self._run(f"list {selection}"), self._run(f"replay {selection}")
            return f"To see the events, run {see}. Once you have fixed the cause, run {rerun}."

        if work.failing_seconds >= PERSISTS_FOR:
            who = f"Handler {named} of {source} has" if named else f"Handlers of {source} have"
            summary = f"{who} been failing for {span(work.failing_seconds)}. This affects {count(work.retrying)}."
            discard = self._run(f"discard --source {source}{only} --status waiting")
            removed = (
                "If the handler was renamed or removed, the events have the status `waiting` instead. "
                f"Put the handler back, or run {discard}."
            )
            yield problem("failing", summary=summary, advice=f"{advice('retrying')} {removed}")
        if work.held_seconds >= PAUSE_LASTS:
            who = f"handler {named} of {source}" if named else source
            summary = f"A pause has kept {count(work.held)} of {who} waiting, for up to {span(work.held_seconds)}."
            yield problem("paused", summary=summary, advice=f"To end it, run {self._run(f'resume {source}{only}')}.")
        if work.failed:
            summary = f"{count(work.failed)} of {source} failed permanently{f' in handler {named}' if named else ''}."
            yield problem("failed", summary=summary, advice=advice("failed"))
