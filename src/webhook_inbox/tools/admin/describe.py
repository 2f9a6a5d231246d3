"""Describes an event and its jobs for an operator, mostly as JSON values."""

import heapq
from typing import Any

import msgspec

from webhook_inbox.model.event_jobs import EventJobs
from webhook_inbox.model.job import AttemptRecord, Job
from webhook_inbox.model.replay import why_not_replay
from webhook_inbox.model.statuses import TIMED
from webhook_inbox.units import iso


def attempts(event: EventJobs) -> int:
    """Count the attempts of all the event's jobs."""
    return sum(job.attempts for job in event.jobs.values())


def history(event: EventJobs) -> list[tuple[str, AttemptRecord]]:
    """Return every job's attempts, oldest first, each with its handler."""
    each_jobs = ([(name, attempt) for attempt in job.history] for name, job in event.jobs.items())
    return list(heapq.merge(*each_jobs, key=lambda pair: pair[1].started_at))


def leading_job(event: EventJobs) -> Job:
    """Return the job that gives the event its status. If several do, return the one with the most attempts."""
    return max((job for job in event.jobs.values() if job.status == event.status), key=lambda job: job.attempts)


def step_results(event: EventJobs) -> dict[str, str | None]:
    """Return each step's result as JSON. If the event has named handlers, a step is called HANDLER/STEP."""
    return {
        name if event.is_plain else f"{handler}/{name}": step.result
        for handler, job in event.jobs.items()
        for name, step in job.steps.items()
    }


def summary(event: EventJobs) -> dict[str, Any]:
    record = event.record
    return {
        "source": record.source,
        "tenant": record.tenant or None,
        "id": record.id,
        "type": record.type,
        "status": event.status,
        "attempts": attempts(event),
        "received_at": iso(record.received_at),
        "origin": record.origin,
        "jobs": {name: _job_summary(job) for name, job in event.jobs.items()},
    }


def _job_summary(job: Job) -> dict[str, Any]:
    fields: dict[str, Any] = {"status": job.status, "attempts": job.attempts}
    fields |= _last_attempt_times(job) | _times(finished_at=job.finished_at)
    if _is_about_another_event(job):
        fields["reason"] = job.reason
    if job.awaits:
        fields |= _times(waits_until=job.due_at)
    return fields


def _last_attempt_times(job: Job) -> dict[str, int | None]:
    times: dict[str, int | None] = {"wait_ms": None, "run_ms": None}
    for attempt in job.history[-1:]:
        if attempt.wait is not None:
            times["wait_ms"] = round(attempt.wait * 1000)
        if attempt.outcome != "lapsed":  # Nobody saw a lapsed attempt end.
            times["run_ms"] = round(attempt.seconds * 1000)
    return times


def _is_about_another_event(job: Job) -> bool:
    return job.awaits or job.status == "cancelled"


def flow_reason(event: EventJobs) -> str:
    """Say what the event's jobs wait for, or what cancelled them. Return nothing if neither applies."""
    return "; ".join(dict.fromkeys(job.reason for job in event.jobs.values() if _is_about_another_event(job)))


def details(event: EventJobs, now: float) -> dict[str, Any]:
    """Return all that is stored about the event except its payload, as JSON values."""
    record, jobs, results = event.record, event.jobs.values(), step_results(event)
    times = _times(
        occurred_at=record.occurred_at,
        finished_at=record.finished_at,
        replayed_at=max(job.replayed_at or 0 for job in jobs),
        payload_kept_until=record.payload_until,
    )
    return {
        **summary(event),
        "reason": leading_job(event).reason or None,
        **times,
        "next_attempt_at": next_attempt_at(event),
        "idempotency_key": record.idempotency_key,
        "key_id": record.key_id or None,
        "content_type": record.content_type,
        "headers": record.headers,
        "payload": record.loss or "whole",
        "cannot_replay": why_not_replay(event, now),
        "history": [
            msgspec.structs.asdict(each) | {"started_at": iso(each.started_at), "handler": handler}
            for handler, each in history(event)
        ],
        "steps": {name: msgspec.json.decode(result or "null") for name, result in results.items()},
        "results_not_kept": [name for name, result in results.items() if result is None],
        "jobs": {job.handler: _job_details(job) for job in jobs},
    }


def _job_details(job: Job) -> dict[str, Any]:
    return {
        **_job_summary(job),
        "reason": job.reason or None,
        **_times(replayed_at=job.replayed_at, next_attempt_at=_next_attempt_at(job)),
        "idempotency_key": job.idempotency_key,
    }


def next_attempt_at(event: EventJobs) -> str | None:
    """Return the time at which the first of the event's retrying or scheduled jobs starts."""
    due_at = min(filter(None, map(_next_attempt_at, event.jobs.values())), default=None)
    return iso(due_at) if due_at else None


def _next_attempt_at(job: Job) -> float | None:
    return job.due_at if job.status in TIMED else None


def _times(**times: float | None) -> dict[str, str | None]:
    return {name: iso(time) if time else None for name, time in times.items()}
