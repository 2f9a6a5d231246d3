"""The results that `once(keep_result=True)` keeps on a key's mark, where they outlast their event."""

from collections.abc import Iterator

from webhook_inbox.aws.dynamodb.table import Table
from webhook_inbox.model import leases
from webhook_inbox.model.event_jobs import EventJobs
from webhook_inbox.model.job import Job
from webhook_inbox.model.leases import StepMark


def has_key(mark: StepMark, text: str) -> bool:
    candidates = (leases.for_step(hashed, mark.source) for hashed in _hashes(mark.step, text))
    return any(each.pk == mark.pk for pair in candidates for each in pair)


def used_key(job: Job, text: str) -> bool:
    return any(hashed in _hashes(name, text) for name, hashed in _keyed_steps(job))


def erase(table: Table, mark: StepMark) -> None:
    table.change(mark, leases.erase_result)


def erase_made_by(table: Table, event: EventJobs) -> None:
    """Its jobs' steps name the marks, so this needs no search."""
    for _, hashed in (step for job in event.jobs.values() for step in _keyed_steps(job)):
        for mark in map(table.load, leases.for_step(hashed, event.record.source)):
            if mark.done_by == event.record.pk:
                erase(table, mark)


def _hashes(step: str, text: str) -> set[str]:
    """Only a key's hash is stored, so another letter case has to be guessed."""
    return {leases.step_hash(step, key) for key in (text, text.lower(), text.upper())}


def _keyed_steps(job: Job) -> Iterator[tuple[str, str]]:
    """The name of each, and its hash."""
    return (slot.rpartition("#")[::2] for slot, step in job.steps.items() if step.shared)
