"""Runs what it can of a batch from the table's stream, and sends the rest to the run queue."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any

from webhook_inbox.api.app import DEFAULT_TIMEOUT, App, Route
from webhook_inbox.aws import sqs
from webhook_inbox.aws.dynamodb import attributes
from webhook_inbox.chunks import chunks
from webhook_inbox.config import CANARY
from webhook_inbox.model import lifecycle
from webhook_inbox.model.event import EventRecord
from webhook_inbox.model.job import Job
from webhook_inbox.model.statuses import STARTABLE
from webhook_inbox.processor.attempt import LEASE_MARGIN
from webhook_inbox.processor.gates import GATES, gates_for, needs_run_queue
from webhook_inbox.processor.gates.gate import Hold, Routed, write_hold
from webhook_inbox.processor.packing import Packer
from webhook_inbox.processor.routing import Router
from webhook_inbox.processor.running import BUDGET, Batch, Runner
from webhook_inbox.processor.siblings import is_in_hand
from webhook_inbox.processor.signals import Signaller
from webhook_inbox.processor.writers import Writers
from webhook_inbox.runtime.services import Services
from webhook_inbox.units import MINUTE

# A handler that has taken _SLOW seconds on the stream is kept off the stream for _SLOW_FOR.
_SLOW, _SLOW_FOR = 1, 5 * MINUTE
# If a batch leaves over _FLOOD jobs to the run queue, their handlers are kept off the stream for _FLOODED_FOR seconds.
# Otherwise each batch of a flood would use up the budget, and hold up fresh events.
_FLOOD, _FLOODED_FOR = 50, 30
# A replayed job gives its event's signals again each time that it is woken, in case the last time failed. This limit
# stops two jobs that wait for each other's events from waking each other for as long as they are in the run queue.
_MOST_WAKES = 5


class StreamReader:
    def __init__(self, services: Services, app: App, router: Router, runner: Runner, writers: Writers) -> None:
        self._services, self._clock = services, services.clock
        self._router, self._runner, self._writers = router, runner, writers
        self._app, self._signaller = app, Signaller(services, app)
        self._packer = Packer(router, app.threads, services.clock)
        self._off_stream_until: dict[int, float] = {}

    def take(self, records: list[dict[str, Any]], ends_at: float) -> None:
        latest = {job.key: job for job in self._jobs_in(records)}
        arrived_plain = {key for key, job in latest.items() if job.is_plain}
        fresh, for_queue, here = list[Job](), list[Job](), list[Routed]()
        for job in latest.values():
            if job.status != "received" or job.source == CANARY:
                for_queue.append(job)
            elif not is_in_hand(job):
                fresh.append(job)
        fresh = self._with_first_copies_remembered(fresh)
        for routed in self._without_held(self._router.route(self._signalled(fresh), self._expects_to_run)):
            if self._may_run_here(routed):
                here.append(routed)
            else:
                for_queue.append(routed.job)
        self._enqueue(for_queue, arrived_plain)
        if here:
            self._run_here(here, arrived_plain, ends_at)

    def _jobs_in(self, records: list[dict[str, Any]]) -> Iterator[Job]:
        for entry in records:
            image = entry["dynamodb"].get("NewImage", {})
            if image.get("status", {}).get("S") in STARTABLE:
                with self._writers.logging_errors():
                    yield attributes.decode(Job, image)

    def _with_first_copies_remembered(self, jobs: list[Job]) -> list[Job]:
        """Leave out a job for which that fails, so that the watchdog brings it here again."""

        def remember(record: EventRecord) -> str:
            self._services.store.remember_first_copies(record)
            return record.pk

        displaced = {job.pk: job.folded_into for job in jobs if job.folded_into and job.folded_into.displaced_by}
        failed = displaced.keys() - self._writers.each(remember, displaced.values())
        return [job for job in jobs if job.pk not in failed]

    def _signalled(self, jobs: list[Job]) -> list[Job]:
        """Give the signals of new and replayed events, before any job of the batch is paused or run.

        If that fails, the job is left out, so that the watchdog brings it here again.
        """

        def give(job: Job) -> tuple[str, Job]:
            if event := self._services.table.event_of(job):
                written = self._signaller.give(event)
                if job.is_plain and written.is_plain:  # The job's item may have a new revision.
                    [job] = written.jobs.values()
            return job.key, job

        is_new = (job for job in jobs if job.is_plain or _is_just_replayed(job))
        cued = {job.key: job for job in is_new if self._app.cued_by(job.source, job.type)}
        given = dict(self._writers.each(give, cued.values()))
        return [given.get(job.key, job) for job in jobs if job.key in given or job.key not in cued]

    def _without_held(self, batch: list[Routed]) -> list[Routed]:
        """Schedule the jobs that a gate gives a later time, and return the others.

        If a gate fails here, its jobs go on to the run queue, where the gate is asked about each of them.
        """
        holds: dict[str, Hold] = {}
        may_hold = [routed for routed in batch if not any(gate.precedes_holds for gate in gates_for(routed))]
        for gate in GATES:
            if its_jobs := [routed for routed in may_hold if routed.job.key not in holds and gate.applies(routed)]:
                with self._writers.logging_errors():
                    holds |= {hold.job.key: hold for hold in gate.hold_on_arrival(self._services, its_jobs)}
        self._writers.each(partial(write_hold, self._services), holds.values())
        return [routed for routed in batch if routed.job.key not in holds]

    def _expects_to_run(self, routed: Routed) -> bool:
        return self._may_run_here(routed) and not (routed.route.delay or routed.route.wait_for)

    def _may_run_here(self, routed: Routed) -> bool:
        job, route, *_ = routed
        if job.attempts or job.handed_back or needs_run_queue(routed):
            return False
        return route.timeout <= DEFAULT_TIMEOUT and self._off_stream_until.get(id(route), 0) < self._clock()

    def _run_here(self, jobs: list[Routed], arrived_plain: Collection[str], ends_at: float) -> None:
        """Sources and tenants with few jobs go first, so that a flood delays only itself."""
        sizes = Counter((routed.job.source, routed.job.tenant) for routed in jobs)
        jobs = sorted(jobs, key=lambda routed: sizes[routed.job.source, routed.job.tenant])
        lease_until = self._runner.lease(BUDGET + max(routed.route.timeout for routed in jobs), ends_at)

        def may_start(routed: Routed) -> bool:
            fits = self._clock() + routed.route.timeout + LEASE_MARGIN < lease_until
            return fits and self._may_run_here(routed)

        def pass_on(left: list[Routed]) -> None:
            if len(left) > _FLOOD:
                for routed in left:
                    self._keep_off_stream(routed.route, _FLOODED_FOR)
            self._enqueue([routed.job for routed in left], arrived_plain)

        self._runner.run(Batch(jobs, lease_until, pass_on, may_start, self._note_run))

    def _note_run(self, route: Route, seconds: float) -> None:
        if seconds >= _SLOW:
            self._keep_off_stream(route, _SLOW_FOR)

    def _keep_off_stream(self, route: Route, seconds: float) -> None:
        self._off_stream_until[id(route)] = max(self._off_stream_until.get(id(route), 0), self._clock() + seconds)

    def _enqueue(self, jobs: Sequence[Job], arrived_plain: Collection[str]) -> None:
        """Send the jobs to the run queue.

        A job may wait there for long, and an operator must then find it by its handler. So one whose handler no write
        has recorded yet gets that write first, which brings it back here.
        """
        unrecorded = {job.key: job for job in jobs if job.key in arrived_plain and not job.is_plain}
        wake = partial(lifecycle.wake_if_startable, now=self._clock())
        self._writers.each(lambda job: self._services.table.change(job, wake), unrecorded.values())
        messages = self._packer.messages_for([job for job in jobs if job.key not in unrecorded])
        self._writers.each(self._send, chunks(messages, sqs.BATCH))

    def _send(self, messages: list[sqs.Message]) -> None:
        if self._services.queue.send(messages):
            raise ConnectionError("SQS refused some of the batch.")


def _is_just_replayed(job: Job) -> bool:
    return bool(job.replayed_at) and not job.spent and job.wakes <= _MOST_WAKES
