"""The jobs of an event that has several, in the hands of the invocation that created them.

That invocation runs or queues them without another trip through the stream. The stream knows them by their lack of
`woken_at`, and passes them over. After a crash they are still due, so the watchdog wakes them.

A job usually ends in a transaction with its event, so that exactly one of the jobs closes it. Here all but the last
end with a plain put, which is safe for as long as another job is open. `ends_alone` sees to that: whoever else ends
one of the jobs clears it on the others, and their plain puts then fail.
"""

from msgspec.structs import replace

from webhook_inbox.model import lifecycle
from webhook_inbox.model.event_jobs import EventJobs, JobRule
from webhook_inbox.model.job import Job
from webhook_inbox.runtime.services import Services


def taken_in_hand(event: EventJobs, *, together: bool) -> EventJobs:
    """Mark the jobs that are about to be created. `together` says whether their creator expects to run them all."""
    jobs = dict(event.jobs)
    for job in filter(lifecycle.if_open, event.jobs.values()):
        jobs[job.handler] = replace(job, woken_at=None, ends_alone=together)
    return EventJobs(event.record, jobs)


def is_in_hand(job: Job) -> bool:
    return job.status == "received" and not job.folded_into and not job.woken_at


def jobs_in_hand(event: EventJobs) -> list[Job]:
    return list(filter(is_in_hand, event.jobs.values()))


class Siblings:
    def __init__(self, services: Services, event: EventJobs) -> None:
        self._table, self._clock = services.table, services.clock
        self.record = event.record
        self._open = {job.handler for job in jobs_in_hand(event)}
        self._ended = {handler: job for handler, job in event.jobs.items() if handler not in self._open}

    def end_alone(self, job: Job, guard: JobRule) -> bool:
        """End a job as done with a plain put. Return False if it may be the last, or does not pass `guard`."""

        def finish(job: Job) -> Job | None:
            if job.ends_alone and (allowed := guard(job)):
                return lifecycle.finish(allowed, "done", self._clock())
            return None

        self._open.discard(job.handler)  # This comes first, so that of two jobs that end at once, one is the last.
        if self._open and (ended := self._table.change(job, finish)):
            self._ended[job.handler] = ended
            return True
        return False

    def event_of(self, job: Job) -> EventJobs | None:
        """Return the job's event. If all the other jobs have ended alone, that costs no call."""
        jobs = self._ended | {job.handler: job}
        if len(jobs) < len(self.record.job_items):
            return self._table.event_of(job)
        return EventJobs(self.record, {handler: jobs[handler] for handler in self.record.job_items})
