"""Takes jobs from the table's stream and from the run queue.

The table is the truth: a job that is dropped here is still due there, and the watchdog wakes it again.
"""

import inspect
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from webhook_inbox.api.app import DEFAULT_TIMEOUT, App, Route
from webhook_inbox.aws import sqs
from webhook_inbox.aws.dynamodb import attributes
from webhook_inbox.config import CANARY
from webhook_inbox.model import lifecycle
from webhook_inbox.model.control import Pauses
from webhook_inbox.model.event import EventRecord
from webhook_inbox.model.job import Job
from webhook_inbox.model.statuses import STARTABLE
from webhook_inbox.processor.attempt import LEASE_MARGIN, Attempt
from webhook_inbox.processor.gates import GATES, gates_for, rate
from webhook_inbox.processor.gates.gate import Hold, Routed, write_hold
from webhook_inbox.processor.invoke import schemas
from webhook_inbox.processor.leasing import FreeLeases
from webhook_inbox.processor.routing import Detour, Router, names_of
from webhook_inbox.runtime import scheduler
from webhook_inbox.runtime.services import Context, Services
from webhook_inbox.units import MINUTE

T = TypeVar("T")

# A shard gives no new batch until the present one ends. After this many seconds, the rest of it goes to the run queue.
_STREAM_BUDGET = 2
# A handler that has taken _SLOW seconds on the stream is kept off the stream for _SLOW_FOR.
_SLOW, _SLOW_FOR = 1, 5 * MINUTE
# If a batch leaves over _FLOOD jobs to the run queue, their handlers are kept off the stream for _FLOODED_FOR seconds.
# Otherwise each batch of a flood would use up the budget, and hold up fresh events.
_FLOOD, _FLOODED_FOR = 50, 30
# A message may come up to a second before its job's time, since delays are whole seconds. One that is more than this
# many seconds early is a stale copy.
_LONGEST_EARLY = 2
# A lease has this many seconds beyond the handler's timeout, for slow writes before it starts and after it ends.
_WRITING = 15
# A lease ends this many seconds after its process must have ended, in case two clocks disagree.
_SKEW = 5
# Writes that need no handler are made this many at a time.
_WRITERS = 16

EndProcess = Callable[[float], None]
"""Ends the process in that many seconds, whatever it is doing, unless the invocation is over by then."""


class Processor:
    def __init__(self, services: Services, app: App, end_process: EndProcess | None = None) -> None:
        """Without `end_process`, each lease lasts as long as the invocation can."""
        self._services, self._table, self._clock = services, services.table, services.clock
        self._app = app
        self._router = Router(services, app)
        self._end_process = end_process
        self._schemas = {id(route): schemas.schema_for(route) for route in app.routes}
        if any(inspect.iscoroutinefunction(route.function) for route in app.routes):
            # asyncio is slow to import, and most projects have no async handler.
            from webhook_inbox.processor.invoke import event_loop

            event_loop.adopt_loop_of_import()
        self._workers = ThreadPoolExecutor(app.threads)
        self._writers = ThreadPoolExecutor(max(app.threads, _WRITERS))
        self._off_stream_until: dict[int, float] = {}
        self._free_leases: FreeLeases = {}

    def __call__(self, event: dict[str, Any], context: Context) -> None:
        ends_at = self._clock() + context.get_remaining_time_in_millis() / 1000
        records = event["Records"]
        if records and records[0].get("eventSource") == "aws:sqs":
            for message in records:
                with self._log_errors():
                    self._from_queue(message["body"], ends_at)
        else:
            latest = {job.key: job for job in self._jobs_in(records)}
            self._from_stream(list(latest.values()), ends_at)

    # From the run queue

    def _from_queue(self, key: str, ends_at: float) -> None:
        job = self._table.job(key)
        if job is None or not lifecycle.is_startable(job, self._clock() + _LONGEST_EARLY):
            return
        if job.source == CANARY:
            self._run_internal(job, ends_at)
            return
        paused = self._table.load(Pauses()).sources
        self._sleep_until(job.starts_at)
        match self._router.decide(job, paused):
            case Detour() as detour:
                self._router.divert(job, detour)
            case Routed(route=route):
                self._run(self._app, job, route, self._lease(route.timeout + rate.LONGEST_SLEEP, ends_at))

    def _run_internal(self, job: Job, ends_at: float) -> None:
        if not (job.folded_into and job.folded_into.is_catch_up_run):  # A canary has done its work by getting here.
            self._services.store.close(self._table.event_of(job), "done", self._services.config, lifecycle.if_open)
            return
        from webhook_inbox.catch_up.scan import internal_app  # Most inboxes never need catch-up's clients.

        app = internal_app(self._services, self._app)
        [route] = app.routes
        self._sleep_until(job.starts_at)
        self._run(app, job, route, self._lease(route.timeout, ends_at))

    def _run(self, app: App, job: Job, route: Route, lease_until: float) -> None:
        if attempt := self._claim(app, job, route, lease_until):
            attempt.call()
            attempt.record_outcome()

    def _sleep_until(self, moment: float) -> None:
        while (early := moment - self._clock()) > 0:
            self._services.sleep(early)

    # From the stream

    def _jobs_in(self, stream_records: list[dict[str, Any]]) -> Iterator[Job]:
        for entry in stream_records:
            image = entry["dynamodb"].get("NewImage", {})
            if image.get("status", {}).get("S") in STARTABLE:
                with self._log_errors():
                    yield attributes.decode(Job, image)

    def _from_stream(self, jobs: list[Job], ends_at: float) -> None:
        fresh, for_queue, here = list[Job](), list[Job](), list[Routed]()
        for job in jobs:
            if job.status == "received" and job.source != CANARY:
                fresh.append(job)
            else:
                for_queue.append(job)
        for routed in self._without_held(self._route(fresh)):
            if self._may_run_here(routed):
                here.append(routed)
            else:
                for_queue.append(routed.job)
        self._enqueue(for_queue)
        if here:
            self._enqueue(self._run_here(here, ends_at))

    def _route(self, jobs: list[Job]) -> list[Routed]:
        """Return the jobs that a route takes, after diverting the others."""
        if not jobs:
            return []
        paused = self._table.load(Pauses()).sources
        batch, detours = list[Routed](), list[tuple[Job, Detour]]()
        for job in jobs:
            match self._router.decide(job, paused):
                case Detour() as detour:
                    detours.append((job, detour))
                case routed:
                    batch.append(routed)
        self._write_each(lambda pair: self._router.divert(*pair), detours)
        return batch

    def _without_held(self, batch: list[Routed]) -> list[Routed]:
        """Schedule the jobs that a gate gives a later time, and return the others.

        If a gate fails here, its jobs go on to the run queue, where the gate is asked about each of them.
        """
        holds: dict[str, Hold] = {}
        for gate in GATES:
            if its_jobs := [routed for routed in batch if routed.job.key not in holds and gate.applies(routed)]:
                with self._log_errors():
                    holds |= {hold.job.key: hold for hold in gate.hold_on_arrival(self._services, its_jobs)}
        self._write_each(partial(write_hold, self._services), holds.values())
        return [routed for routed in batch if routed.job.key not in holds]

    def _may_run_here(self, routed: Routed) -> bool:
        job, route, _ = routed
        if job.attempts or any(gate.needs_run_queue for gate in gates_for(routed)):
            return False
        return route.timeout <= DEFAULT_TIMEOUT and self._off_stream_until.get(id(route), 0) < self._clock()

    def _run_here(self, batch: list[Routed], ends_at: float) -> list[Job]:
        """Return the jobs that there was no time for. Sources with few jobs go first, so a flood delays only itself."""
        sizes = Counter(routed.job.source for routed in batch)
        waiting = deque(sorted(batch, key=lambda routed: sizes[routed.job.source]))
        lease_until = self._lease(_STREAM_BUDGET + max(routed.route.timeout for routed in batch), ends_at)
        left: list[Routed] = []
        work = partial(self._work, waiting, left, self._clock() + _STREAM_BUDGET, lease_until)
        if self._app.threads == 1:
            work()  # Handlers then run on the main thread, which is where their import made its connections.
        else:
            list(self._workers.map(lambda _: work(), range(min(self._app.threads, len(waiting)))))
        if len(left) > _FLOOD:
            for routed in left:
                self._keep_off_stream(routed.route, _FLOODED_FOR)
        return [routed.job for routed in left]

    def _work(self, waiting: deque[Routed], left: list[Routed], until: float, lease_until: float) -> None:
        """Run jobs in turn. One job's outcome is written while the next is claimed, but before its handler starts."""
        writing: Future[None] | None = None
        for routed in _drained(waiting):
            job, route, _ = routed
            fits = self._clock() + route.timeout + LEASE_MARGIN < lease_until
            if self._clock() > until or not fits or not self._may_run_here(routed):
                left.append(routed)
                continue
            with self._log_errors(job):
                if attempt := self._claim(self._app, job, route, lease_until):
                    if writing:
                        writing.result()
                    self._call_timed(attempt, route)
                    writing = self._writers.submit(self._record_outcome, attempt, job)
                    if attempt.is_abandoned:  # The handler may still be running, so no other may start in this process.
                        left.extend(_drained(waiting))
        if writing:
            writing.result()

    def _call_timed(self, attempt: Attempt, route: Route) -> None:
        started_at = self._clock()
        attempt.call()
        if self._clock() - started_at >= _SLOW:
            self._keep_off_stream(route, _SLOW_FOR)

    def _record_outcome(self, attempt: Attempt, job: Job) -> None:
        with self._log_errors(job):
            attempt.record_outcome()

    def _keep_off_stream(self, route: Route, seconds: float) -> None:
        self._off_stream_until[id(route)] = max(self._off_stream_until.get(id(route), 0), self._clock() + seconds)

    def _enqueue(self, jobs: Sequence[Job]) -> None:
        self._write_each(self._send, scheduler.messages_for(jobs, self._clock()))

    def _send(self, messages: list[sqs.Message]) -> None:
        if self._services.queue.send(messages):
            raise ConnectionError("SQS refused some of the batch.")

    def _write_each(self, write: Callable[[T], object], items: Iterable[T]) -> None:
        def try_to_write(item: T) -> None:
            with self._log_errors():
                write(item)

        list(self._writers.map(try_to_write, items))

    # From either

    def _claim(self, app: App, job: Job, route: Route, lease_until: float) -> Attempt | None:
        event = job.folded_into or self._table.get(EventRecord, job.pk)
        if event is None:
            return None
        schema = self._schemas.get(id(route))
        attempt = Attempt(self._services, app, event, job, route, schema, lease_until, self._free_leases)
        return attempt if attempt.claim() else None

    def _lease(self, seconds: float, ends_at: float) -> float:
        """Return the end of a lease for handlers that take up to `seconds`. A crashed job runs again only after it."""
        seconds += _WRITING + LEASE_MARGIN
        if self._end_process and self._clock() + seconds < ends_at:
            self._end_process(seconds)
            ends_at = self._clock() + seconds
        return ends_at + _SKEW

    @contextmanager
    def _log_errors(self, job: Job | None = None) -> Iterator[None]:
        """Keep a fault with one job from failing the batch. The watchdog finds that job again."""
        try:
            yield
        except Exception as error:
            names = names_of(job) if job else {}
            self._services.telemetry.log("event left for the watchdog", None, error, **names)


def _drained(waiting: deque[Routed]) -> Iterator[Routed]:
    """Take jobs from a deque until it is empty. Several threads may do so at once."""
    with suppress(IndexError):
        while True:
            yield waiting.popleft()
