"""Runs jobs under a lease: one by itself, or as many of a batch as can start in two seconds."""

import inspect
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from threading import Timer

from webhook_inbox.api.app import App, Route
from webhook_inbox.model.event import EventRecord
from webhook_inbox.processor.attempt import LEASE_MARGIN, Attempt, OnFailure
from webhook_inbox.processor.gates.gate import Routed
from webhook_inbox.processor.invoke import schemas
from webhook_inbox.processor.leasing import FreeLeases
from webhook_inbox.processor.writers import Writers, names_of
from webhook_inbox.runtime.services import Services

# Jobs of a batch start for this many seconds. Until it ends, a shard gives no new batch and a worker takes no message.
BUDGET = 2
# A lease has this many seconds beyond the handler's timeout, for slow writes before it starts and after it ends.
_WRITING = 15
# A lease ends this many seconds after its process must have ended, in case two clocks disagree.
_SKEW = 5

EndProcess = Callable[[float], None]
"""Ends the process in that many seconds, whatever it is doing, unless the invocation is over by then."""


class Batch:
    """Jobs that wait to start in one invocation. Several threads may take them at once."""

    def __init__(
        self,
        jobs: Sequence[Routed],
        lease_until: float,
        pass_on: Callable[[list[Routed]], None],
        may_start: Callable[[Routed], bool] = lambda routed: True,
        note_run: Callable[[Route, float], None] = lambda route, seconds: None,
    ) -> None:
        """`pass_on` has another invocation run the jobs that do not start. `note_run` is told how long each took."""
        self.waiting, self.left = deque(jobs), deque[Routed]()
        self.lease_until = lease_until
        self._pass_on, self.may_start, self.note_run = pass_on, may_start, note_run

    def pass_on_the_rest(self) -> None:
        if rest := [*_drained(self.left), *_drained(self.waiting)]:
            self._pass_on(rest)


class Runner:
    def __init__(
        self,
        services: Services,
        app: App,
        writers: Writers,
        end_process: EndProcess | None,
        on_failure: OnFailure | None,
    ) -> None:
        self._services, self._clock = services, services.clock
        self._app, self._writers, self._end_process = app, writers, end_process
        self._on_failure = on_failure
        self._schemas = {id(route): schemas.schema_for(route) for route in app.routes}
        if any(inspect.iscoroutinefunction(route.function) for route in app.routes):
            # asyncio is slow to import, and most projects have no async handler.
            from webhook_inbox.processor.invoke import event_loop

            event_loop.adopt_loop_of_import()
        self._threads = ThreadPoolExecutor(app.threads)
        self._free_leases: FreeLeases = {}

    def lease(self, seconds: float, ends_at: float) -> float:
        """Return the end of a lease for handlers that take up to `seconds`. A crashed job runs again only after it."""
        seconds += _WRITING + LEASE_MARGIN
        if self._end_process and self._clock() + seconds < ends_at:
            self._end_process(seconds)
            ends_at = self._clock() + seconds
        return ends_at + _SKEW

    def run_one(self, app: App, routed: Routed, lease_until: float) -> None:
        if attempt := self._claim(app, routed, lease_until):
            attempt.call()
            attempt.record_outcome()

    def run(self, batch: Batch) -> None:
        """Start the batch's jobs for BUDGET seconds, and pass on the rest."""
        until, threads = self._clock() + BUDGET, min(self._app.threads, len(batch.waiting))
        with self._passing_on_in_time(batch):
            if self._app.threads == 1:
                self._work(batch, until)  # Handlers run on the main thread, where their import made its connections.
            else:
                list(self._threads.map(lambda _: self._work(batch, until), range(threads)))
        batch.pass_on_the_rest()

    @contextmanager
    def _passing_on_in_time(self, batch: Batch) -> Iterator[None]:
        """Pass on the waiting jobs when the budget is spent, even if a slow handler still holds every thread."""
        if len(batch.waiting) <= self._app.threads:
            yield
            return
        timer = Timer(BUDGET, batch.pass_on_the_rest)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()

    def _work(self, batch: Batch, until: float) -> None:
        """Run jobs in turn. One job's outcome is written while the next is claimed, but before its handler starts."""
        writing: Future[None] | None = None
        for routed in _drained(batch.waiting):
            if self._clock() > until or not batch.may_start(routed):
                batch.left.append(routed)
                continue
            names = names_of(routed.job)
            with self._writers.logging_errors(**names):
                if attempt := self._claim(self._app, routed, batch.lease_until):
                    if writing:
                        writing.result()
                    started_at = self._clock()
                    attempt.call()
                    batch.note_run(routed.route, self._clock() - started_at)
                    writing = self._writers.start(attempt.record_outcome, **names)
                    if attempt.is_abandoned:  # The handler may still be running, so no other may start in this process.
                        batch.left.extend(_drained(batch.waiting))
        if writing:
            writing.result()

    def _claim(self, app: App, routed: Routed, lease_until: float) -> Attempt | None:
        job, route, _, siblings = routed
        event = siblings.record if siblings else job.folded_into or self._services.table.get(EventRecord, job.pk)
        if event is None:
            return None
        schema = self._schemas.get(id(route))
        on_failure = self._on_failure if app is self._app else None  # Catch-up's failures have alerts of their own.
        attempt = Attempt(self._services, app, event, routed, schema, lease_until, self._free_leases, on_failure)
        return attempt if attempt.claim() else None


def _drained(waiting: deque[Routed]) -> Iterator[Routed]:
    """Take jobs from a deque until it is empty. Several threads may do so at once."""
    with suppress(IndexError):
        while True:
            yield waiting.popleft()
