"""Lets one finished step of an event run again, for `inbox replay --step`."""

from collections.abc import Iterable, Sequence

from webhook_inbox.errors import InboxError, suggest
from webhook_inbox.model import leases
from webhook_inbox.model.event_jobs import EventJobs
from webhook_inbox.model.job import Job
from webhook_inbox.model.leases import StepMark
from webhook_inbox.model.replay import why_not_replay
from webhook_inbox.runtime.services import Services


def keyed_names(jobs: Iterable[Job]) -> list[str]:
    """The names of the steps with a key, which a replay skips even if it is fresh."""
    return sorted({slot.rpartition("#")[0] for job in jobs for slot in job.keyed_steps})


def find(
    services: Services, event: EventJobs, handler: str | None, step: str, key: str | None
) -> tuple[list[str], StepMark | None]:
    """The handlers whose jobs have the step, and its mark if it has a key. Raises InboxError if it cannot run again."""
    jobs = [job for name, job in event.jobs.items() if handler in (None, name)]
    handlers, mark = [job.handler for job in jobs if key is None and step in job.steps], None
    if not handlers:
        slot = _only_slot(jobs, step) if key is None else f"{step}#{leases.step_hash(step, key)}"
        first, own = map(services.table.load, leases.for_step(slot.rpartition("#")[2], event.record.source))
        handlers, mark = [job.handler for job in jobs if slot in job.keyed_steps], own if own.done_by else first
        if not handlers and mark.source == event.record.source:  # The jobs have no record of skipping it.
            handlers = [job.handler for job in jobs if job.attempts and mark.handler in ("", job.handler)]
    if not handlers:
        raise InboxError(f'The event\'s handlers have not run step "{step}" for that key.')
    for name in handlers:
        if refusal := why_not_replay(event, services.clock(), name):
            raise InboxError(f'Step "{step}" of "{event.record.id}" cannot run again: {refusal}.')
    return handlers, mark


def _only_slot(jobs: Sequence[Job], step: str) -> str:
    slots = {slot for job in jobs for slot in job.keyed_steps if slot.rpartition("#")[0] == step}
    if len(slots) > 1:
        raise InboxError(f'The event has step "{step}" for {len(slots)} keys. Name one with --key.')
    if not slots:
        names = {*keyed_names(jobs), *(name for job in jobs for name, done in job.steps.items() if not done.shared)}
        raise InboxError(
            f'The event has no finished step "{step}".{suggest(step, names)} '
            "If it has a key and another event ran it, add --key."
        )
    return slots.pop()
