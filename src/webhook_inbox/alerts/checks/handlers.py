"""Checks of what becomes of events once they are stored: failures, pauses, long waits and unhandled types."""

import json
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from webhook_inbox.alerts.announce import Told, Unchanged
from webhook_inbox.alerts.catalogue import Alert, key_of
from webhook_inbox.alerts.checks.facts import PERSISTS_FOR, Facts, check
from webhook_inbox.alerts.checks.sources import some_of
from webhook_inbox.alerts.queue_stats import COUNTED_UP_TO, QueueStats
from webhook_inbox.config import Source
from webhook_inbox.model import lifecycle, retention
from webhook_inbox.model.control import Pauses
from webhook_inbox.model.event import EventRecord
from webhook_inbox.model.job import DEFAULT_HANDLER, Job
from webhook_inbox.model.signals import CuePaths
from webhook_inbox.model.statuses import UNFINISHED
from webhook_inbox.model.unhandled import Sighting, Unhandled
from webhook_inbox.units import DAY, iso, span

# A pause is for a fix or a move, so one that has kept events waiting this long has probably been forgotten.
_PAUSE_LASTS = DAY
# An alert about failures names this many jobs. More would make the record of alerts large.
_JOBS_NAMED = 10
# A reminder leaves this share of the time in which an unhandled event can be replayed: by default, over a week.
_SHARE_LEFT = 0.25
# Later reminders are at least this far apart, which still fits within the three days that `mask` waits.
_LEAST_BETWEEN_REMINDERS = 2 * DAY


def _events(number: int) -> str:
    if number >= COUNTED_UP_TO:
        return f"{number} or more events"
    return "1 event" if number == 1 else f"{number} events"


def _work_by_handler(facts: Facts) -> dict[tuple[str, str | None], QueueStats]:
    """Return the open work by source and handler. As in an alert, the default handler's name is None."""
    found = {}
    for source, work in facts.work.items():
        for name, stats in work.handlers.items():
            found[source, None if name == DEFAULT_HANDLER else name] = stats
    return found


@check("failing", "failed")
def failures(facts: Facts) -> Iterator[Alert]:
    work = _work_by_handler(facts)
    # A job that is moving between two queues may be in neither, so a handler with an alert is always looked at.
    for told in facts.told.values():
        if told.cause in ("failing", "failed") and told.source:
            work.setdefault((told.source, told.handler), QueueStats())
    for (source, handler), stats in work.items():
        yield from _HandlerFailures(facts, source, handler, stats).alerts()


class _HandlerFailures:
    """Judges one handler of one source.

    A replay or a pause takes a job out of the counts of failing and failed jobs, although nothing has been fixed.
    So before either alert clears, the jobs that raised it are read, to see what became of them.
    """

    def __init__(self, facts: Facts, source: str, handler: str | None, stats: QueueStats) -> None:
        self._facts, self._source, self._handler, self._stats = facts, source, handler, stats

    def alerts(self) -> Iterator[Alert]:
        failing, failed = self._failing(), self._failed()
        if not failing and (jobs := self._unresolved("failing")):
            if failed and all(job.status == "failed" for job in jobs):
                failed = replace(failed, replaces=key_of("failing", self._source, self._handler))
            else:
                failing = self._not_over("failing", jobs)
        yield from filter(None, (failing, failed))

    def _failing(self) -> Alert | None:
        if self._stats.failing_seconds < PERSISTS_FOR:
            return None
        who = f"Handlers of {self._source} have"
        if self._handler:
            who = f"Handler {self._handler} of {self._source} has"
        duration, affected = span(self._stats.failing_seconds), _events(self._stats.retrying)
        summary = f"{who} been failing for {duration}. This affects {affected}."
        return self._alert("failing", summary, self._job_keys("retry"))

    def _failed(self) -> Alert | None:
        if self._stats.failed:
            summary = f"{_events(self._stats.failed)} of {self._source} failed permanently{self._where}."
            return self._alert("failed", summary, self._job_keys("failed"), status="failed")
        if jobs := self._unresolved("failed"):
            return self._not_over("failed", jobs)
        return None

    def _not_over(self, cause: str, jobs: list[Job]) -> Alert:
        summary = f"Events of {self._source} that had failed{self._where} have not succeeded yet."
        alert = self._alert(cause, summary, [job.key for job in jobs], status="retrying")
        if not all(job.paused for job in jobs):
            return alert
        services, paused = self._facts.services, self._source
        if self._source not in services.table.load(Pauses()).sources:
            paused += f" --handler {self._handler or DEFAULT_HANDLER}"
        resume = f"`inbox resume {paused}{services.stack.option}`"
        return replace(alert, advice=f"They are paused. To run them, run {resume}.")

    @property
    def _where(self) -> str:
        return f" in handler {self._handler}" if self._handler else ""

    def _alert(self, cause: str, summary: str, job_keys: list[str], **words: str) -> Alert:
        source = self._facts.services.config.sources.get(self._source)
        if source and source.tenants:
            jobs = self._facts.services.table.jobs(job_keys[:COUNTED_UP_TO])
            if tenants := list(dict.fromkeys(job.tenant for job in jobs if job.tenant)):
                summary += f" Their tenants include {some_of(tenants)}."
        alert = self._facts.alert(cause, summary, self._source, self._handler, **words)
        return replace(alert, jobs=tuple(job_keys[:_JOBS_NAMED]))

    def _job_keys(self, lane: str | None = None) -> list[str]:
        """Return the keys of the handler's counted jobs, in one lane or in all, with the longest wait first."""
        ours, entries = (self._source, self._handler or DEFAULT_HANDLER), []
        for queue, sample in self._facts.queues.items():
            if (queue.source, queue.handler or DEFAULT_HANDLER) == ours and lane in (None, queue.lane):
                entries += sample
        entries.sort(key=lambda entry: (entry.since, entry.key))
        return list(dict.fromkeys(entry.key for entry in entries))

    def _unresolved(self, cause: str) -> list[Job]:
        """Return the jobs that keep a told alert from clearing, because they have not succeeded or been discarded.

        A job whose tenant is paused does not, or one broken tenant would hide the failures of all the others.
        """
        told = self._facts.told.get(key_of(cause, self._source, self._handler))
        if told is None:
            return []
        table = self._facts.services.table
        if named := [job for job in table.jobs(told.jobs) if lifecycle.if_open(job) and not job.parked]:
            return list(named)
        # The alert names only a few jobs, so others that were replayed with them may still be failing.
        others = table.jobs(self._job_keys())
        replayed = (job for job in others if job.replayed_at and job.status in UNFINISHED)
        return [job for job in replayed if lifecycle.has_unfinished_attempts(job)]


@check("paused")
def long_pauses(facts: Facts) -> Iterator[Alert]:
    for (source, handler), work in _work_by_handler(facts).items():
        if work.paused_seconds >= _PAUSE_LASTS:
            who = f"handler {handler} of {source}" if handler else source
            waited = span(work.paused_seconds)
            summary = f"A pause has kept {_events(work.paused)} of {who} waiting, for up to {waited}."
            yield facts.alert("paused", summary, source, handler)


@check("long-wait")
def long_waits(facts: Facts) -> Iterator[Alert]:
    for source, work in facts.work.items():
        if work.longest_wait > lifecycle.LONGEST_DEFERRAL:
            until = facts.now + work.longest_wait
            summary = f"A handler of {source} raised RetryLater, and its event waits until {iso(until)}."
            alert = facts.alert("long-wait", summary, source, duration=span(work.longest_wait))
            yield replace(alert, remembered_until=until)


@check("unmatched-entity")
def paths_without_ids(facts: Facts) -> Iterator[Alert | Unchanged]:
    for tag, each in facts.services.table.load(CuePaths()).never_matched(facts.now).items():
        key = key_of("unmatched-entity", each.source, about=tag)
        if key in facts.told:
            yield Unchanged(key)
        else:
            types, path = json.dumps(each.pattern), json.dumps(each.path)
            summary = f"No event {types} of {each.source} has had an id at {path}, so none has counted for a job."
            yield replace(facts.alert("unmatched-entity", summary, each.source), about=(tag,))


@check("unhandled")
def unhandled_types(facts: Facts) -> Iterator[Alert | Unchanged]:
    """Yield for each source a notice of its new unhandled types, or a reminder of them all."""
    listed = facts.services.table.load(Unhandled())
    for name, source in facts.services.config.sources.items():
        new, known, is_reminder_due = {}, {}, False
        for type_key, seen in listed.of_source(name).items():
            if facts.now - seen.seen_at >= retention.REMEMBERED_FOR:
                continue
            type_hash = type_key.partition("#")[2]
            key = key_of("unhandled", name, about=type_hash)
            if told := facts.told.get(key):
                known[type_hash] = seen
                is_reminder_due = is_reminder_due or _reminder_due_at(source, told) <= facts.now
                yield Unchanged(key)
            else:
                new[type_hash] = seen
        yield from _of_unhandled(facts, source, known | new if is_reminder_due else new, is_reminder_due)


def _replayable_for(source: Source) -> float:
    return max(source.whole_for, retention.WHOLE_FOR)


def _reminder_due_at(source: Source, told: Told) -> float:
    """Return a time at which even an event that came just after the last message can still be replayed."""
    wait = min(_replayable_for(source), retention.REMEMBERED_FOR) * (1 - _SHARE_LEFT)
    if told.was_repeated:
        wait = max(wait, _LEAST_BETWEEN_REMINDERS)
    return told.at + wait


def _of_unhandled(facts: Facts, source: Source, types: Mapping[str, Sighting], is_reminder: bool) -> Iterator[Alert]:
    """Yield one alert about these types. Its summary names only those whose event is still unhandled."""
    covered, names = [], []
    for type_hash, seen in types.items():
        record = facts.services.table.get(EventRecord, seen.pk)
        if record and record.status in UNFINISHED:
            continue  # The processor lists a type just before it closes the event, so the next run looks again.
        covered.append(type_hash)
        if record and record.status == "unhandled" and not (is_reminder and retention.as_of(record, facts.now).loss):
            names.append(json.dumps(record.type))
    summary = ""
    if names:
        summary = (
            f"No handler of {source.name} matches {', '.join(sorted(names))}. "
            f"Each such event can be replayed for {span(_replayable_for(source))} after it arrives."
        )
    if covered:
        yield replace(facts.alert("unhandled", summary, source.name), about=tuple(covered), is_reminder=is_reminder)
