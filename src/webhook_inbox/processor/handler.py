"""Takes jobs from the table's stream and from the run queue.

The table is the truth: a job that is dropped here is still due there.
"""

import inspect
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from webhook_inbox.api.app import DEFAULT_TIMEOUT, App, Route
from webhook_inbox.aws import sqs
from webhook_inbox.aws.dynamodb import attributes
from webhook_inbox.config import CANARY
from webhook_inbox.model import lifecycle
from webhook_inbox.model.control import Pauses
from webhook_inbox.model.event import EventRecord
from webhook_inbox.model.job import TIMED, Job, JobRecord
from webhook_inbox.model.origin import CATCH_UP
from webhook_inbox.processor import drill, pacing
from webhook_inbox.processor.attempt import LEASE_MARGIN, Attempt
from webhook_inbox.processor.invoke import schemas
from webhook_inbox.processor.locking import FreeLocks
from webhook_inbox.processor.routing import Change, Router, names_of
from webhook_inbox.runtime import scheduler
from webhook_inbox.runtime.services import Context, Services
from webhook_inbox.units import MINUTE

# A shard gives no new batch until this one ends. Once its handlers have had this long, the rest goes to the run queue.
_STREAM_BUDGET = 2
# A handler that has taken this long on the stream is kept off it for a while.
_SLOW, _SLOW_FOR = 1, 5 * MINUTE
# So is one that left over half of a full batch to the run queue. Trying each batch here would hold up fresh events.
_FLOOD, _FLOODED_FOR = 50, 30
# A message comes under a second early, since delays are whole seconds. Any earlier one is a stale copy.
_LONGEST_EARLY = 2
# Time in a lease, beyond the handler's timeout, for slow writes before it starts and after it ends.
_WRITING = 15
# A lease ends this long after its process must have, in case two clocks disagree.
_SKEW = 5
# Writes that need no handler are made this many at a time.
_WRITERS = 16

EndProcess = Callable[[float], None]
"""Has the process ended in that many seconds, whatever it is doing, unless the invocation is over by then."""

Runnable = tuple[Job, Route]


class Processor:
    """Without `end_process`, a lease must last as long as the invocation can."""

    def __init__(self, services: Services, app: App, end_process: EndProcess | None = None) -> None:
        self._services, self._table, self._clock = services, services.table, services.clock
        self._app, self._router, self._end_process = app, Router(services, app), end_process
        self._schemas = {id(route): schemas.schema_for(route) for route in app.routes}
        if any(inspect.iscoroutinefunction(route.function) for route in app.routes):
            from webhook_inbox.processor.invoke import (
                event_loop,  # asyncio is slow to import, and most handlers lack it.
            )

            event_loop.adopt_loop_of_import()
        self._workers = ThreadPoolExecutor(app.threads)
        self._writers = ThreadPoolExecutor(max(app.threads, _WRITERS))
        self._off_stream_until: dict[int, float] = {}
        self._free_locks = FreeLocks()

    def __call__(self, event: dict[str, Any], context: Context) -> None:
        ends_at = self._clock() + context.get_remaining_time_in_millis() / 1000
        records = event["Records"]
        if records and records[0].get("eventSource") == "aws:sqs":
            for message in records:
                with self._log_errors():
                    self._from_queue(message["body"], ends_at)
        else:
            self._from_stream(list({job.key: job for job in self._jobs_in(records)}.values()), ends_at)

    def _from_queue(self, key: str, ends_at: float) -> None:
        job = self._table.job(key)
        if job is None or not lifecycle.if_startable(job, self._clock() + _LONGEST_EARLY):
            return
        if job.source == CANARY and isinstance(job, EventRecord):
            self._run_internal(job, ends_at)
            return
        paused = self._table.load(Pauses()).sources
        self._sleep_until(job.starts_at)
        decision = self._router.decide(job, paused)
        if not isinstance(decision, Route):
            decision()
        elif attempt := self._claim(job, decision, self._lease(decision.timeout + pacing.LONGEST_SLEEP, ends_at)):
            attempt.call()
            attempt.record_outcome()

    def _run_internal(self, event: EventRecord, ends_at: float) -> None:
        if event.origin == CATCH_UP:
            from webhook_inbox.catch_up.job import internal_app  # Most inboxes never need its clients.

            app = internal_app(self._services, self._app)
        elif event.type == drill.TYPE:
            app = drill.drill_app()
        else:  # A canary has done its work by getting here.
            self._services.store.close(event, "done", self._services.config, lifecycle.if_open)
            return
        [route] = app.routes
        self._sleep_until(event.starts_at)
        lease_until = self._lease(route.timeout, ends_at)
        attempt = Attempt(self._services, app, event, event, route, None, lease_until, self._free_locks)
        if attempt.claim():
            attempt.call()
            attempt.record_outcome()

    def _sleep_until(self, moment: float) -> None:
        while (early := moment - self._clock()) > 0:
            self._services.sleep(early)

    def _from_stream(self, jobs: list[Job], ends_at: float) -> None:
        fresh = [job for job in jobs if job.status == "received" and job.source != CANARY]
        runnable = self._route(fresh) if fresh else []
        here = {job.key: (job, route) for job, route in runnable if self._may_run_here(job, route)}
        unrouted = [job for job in jobs if job.status != "received" or job.source == CANARY]
        self._enqueue([*unrouted, *(job for job, _ in runnable if job.key not in here)])
        if here:
            self._enqueue(self._run_here(list(here.values()), ends_at))

    def _jobs_in(self, stream_records: list[dict[str, Any]]) -> Iterator[Job]:
        for entry in stream_records:
            image = entry["dynamodb"].get("NewImage", {})
            if image.get("status", {}).get("S") in ("received", *TIMED):
                with self._log_errors():
                    yield attributes.decode_job(image)

    def _route(self, jobs: list[Job]) -> list[Runnable]:
        """Make the writes that need no handler, and return the jobs that are left."""
        paused = self._table.load(Pauses()).sources
        runnable, changes = list[Runnable](), list[Change]()
        rated = defaultdict[tuple[str, float], list[JobRecord]](list)
        for job in jobs:
            decision = self._router.decide(job, paused)
            if not isinstance(decision, Route):
                changes.append(decision)
            elif isinstance(job, JobRecord) and self._needs_slot(job, decision):
                rated[job.limits_name, self._app.limits_of(decision).interval or 0].append(job)
            else:
                runnable.append((job, decision))
        for (_, interval), its_jobs in rated.items():
            with self._log_errors():
                changes += pacing.reserve(self._services, its_jobs, interval)
        self._write_all(changes)
        return runnable

    def _needs_slot(self, job: JobRecord, route: Route) -> bool:
        """A debounce comes first, so that only its winner takes a slot."""
        return bool(self._app.limits_of(route).interval) and not route.debounce and not job.has_slot

    def _may_run_here(self, job: Job, route: Route) -> bool:
        is_controlled = any(self._app.limits_of(route)) or route.debounce
        is_quick = route.timeout <= DEFAULT_TIMEOUT and self._off_stream_until.get(id(route), 0) < self._clock()
        return is_quick and not is_controlled and not job.attempts

    def _run_here(self, runnable: list[Runnable], ends_at: float) -> list[Job]:
        """Returns the jobs that there was no time for. Sources with few go first, so a flood delays only itself."""
        sizes = Counter(job.source for job, _ in runnable)
        waiting = deque(sorted(runnable, key=lambda each: sizes[each[0].source]))
        lease_until = self._lease(_STREAM_BUDGET + max(route.timeout for _, route in runnable), ends_at)
        left: list[Job] = []
        work = partial(self._work, waiting, left, self._clock() + _STREAM_BUDGET, lease_until)
        if self._app.threads == 1:
            work()  # On the main thread, where handlers' connections were made.
        else:
            list(self._workers.map(lambda _: work(), range(min(self._app.threads, len(waiting)))))
        self._note_floods(runnable, left)
        return left

    def _note_floods(self, runnable: list[Runnable], left: list[Job]) -> None:
        if len(left) > _FLOOD:
            keys = {job.key for job in left}
            for route in (route for job, route in runnable if job.key in keys):
                self._keep_off_stream(route, _FLOODED_FOR)

    def _keep_off_stream(self, route: Route, seconds: float) -> None:
        self._off_stream_until[id(route)] = max(self._off_stream_until.get(id(route), 0), self._clock() + seconds)

    def _work(self, waiting: deque[Runnable], left: list[Job], until: float, lease_until: float) -> None:
        """One job's outcome is written while the next is claimed. Both are done before its handler starts."""
        writing: Future[None] | None = None
        for job, route in _drained(waiting):
            fits = self._clock() + route.timeout + LEASE_MARGIN < lease_until
            if self._clock() > until or not fits or not self._may_run_here(job, route):
                left.append(job)
                continue
            with self._log_errors(job):
                if attempt := self._claim(job, route, lease_until):
                    if writing:
                        writing.result()
                    self._call_timed(attempt, route)
                    writing = self._writers.submit(self._write, attempt.record_outcome, job)
                    if attempt.is_abandoned:  # No other handler may start in this process.
                        left.extend(job for job, _ in _drained(waiting))
        if writing:
            writing.result()

    def _call_timed(self, attempt: Attempt, route: Route) -> None:
        started_at = self._clock()
        attempt.call()
        if self._clock() - started_at >= _SLOW:
            self._keep_off_stream(route, _SLOW_FOR)

    def _claim(self, job: Job, route: Route, lease_until: float) -> Attempt | None:
        event = job if isinstance(job, EventRecord) else self._table.get(EventRecord, job.pk)
        if event is None:
            return None
        schema = self._schemas[id(route)]
        attempt = Attempt(self._services, self._app, event, job, route, schema, lease_until, self._free_locks)
        return attempt if attempt.claim() else None

    def _lease(self, seconds: float, ends_at: float) -> float:
        """For handlers that take up to `seconds`. The shorter it is, the sooner a job that crashed runs again."""
        seconds += _WRITING + LEASE_MARGIN
        if self._end_process and self._clock() + seconds < ends_at:
            self._end_process(seconds)
            ends_at = self._clock() + seconds
        return ends_at + _SKEW

    def _enqueue(self, jobs: Sequence[Job]) -> None:
        self._write_all([partial(self._send, batch) for batch in scheduler.messages_for(jobs, self._clock())])

    def _send(self, messages: list[sqs.Message]) -> None:
        if self._services.queue.send(messages):
            raise ConnectionError("SQS refused some of the batch.")

    def _write_all(self, changes: list[Change]) -> None:
        list(self._writers.map(self._write, changes))

    def _write(self, change: Change, job: Job | None = None) -> None:
        with self._log_errors(job):
            change()

    @contextmanager
    def _log_errors(self, job: Job | None = None) -> Iterator[None]:
        """A fault with one job must not fail the batch. The watchdog finds that job again."""
        try:
            yield
        except Exception as error:
            self._services.telemetry.log("event left for the watchdog", None, error, **(names_of(job) if job else {}))


def _drained(waiting: deque[Runnable]) -> Iterator[Runnable]:
    """Several threads take from one deque."""
    with suppress(IndexError):
        while True:
            yield waiting.popleft()
