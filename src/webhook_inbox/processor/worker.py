"""Runs the jobs of one message from the run queue."""

from functools import partial

from webhook_inbox.api.app import App
from webhook_inbox.aws import sqs
from webhook_inbox.config import CANARY
from webhook_inbox.model import lifecycle
from webhook_inbox.model.job import Job
from webhook_inbox.processor.gates import rate
from webhook_inbox.processor.gates.gate import Routed
from webhook_inbox.processor.routing import Router
from webhook_inbox.processor.running import BUDGET, Batch, Runner
from webhook_inbox.processor.writers import Writers
from webhook_inbox.runtime.services import Services

# A job with a rate's slot may come up to a second early, since delays are whole seconds. A message that is more than
# this many seconds early is a stale copy.
_LONGEST_EARLY = 2


class Worker:
    def __init__(self, services: Services, app: App, router: Router, runner: Runner, writers: Writers) -> None:
        self._services, self._table, self._clock = services, services.table, services.clock
        self._app, self._router, self._runner, self._writers = app, router, runner, writers

    def take(self, body: str, ends_at: float) -> None:
        keys = sqs.keys_in(body)
        jobs = [job for job in self._table.jobs(keys) if lifecycle.is_startable(job, self._clock() + _LONGEST_EARLY)]
        if len(keys) > 1:  # If the message comes again, a job that has run since may crash, and has its own message.
            jobs = [job for job in jobs if not job.attempts]
        if not jobs:
            return
        self._sleep_until(max(job.starts_at for job in jobs))
        if jobs[0].source == CANARY:
            self._run_internal(jobs[0], ends_at)
        elif batch := self._router.route(jobs):
            self._run(batch, ends_at)

    def _run(self, batch: list[Routed], ends_at: float) -> None:
        longest = max(routed.route.timeout for routed in batch)
        if len(batch) == 1:
            self._runner.run_one(self._app, batch[0], self._runner.lease(rate.LONGEST_SLEEP + longest, ends_at))
        else:
            self._runner.run(Batch(batch, self._runner.lease(BUDGET + longest, ends_at), self._hand_back))

    def _hand_back(self, left: list[Routed]) -> None:
        """Return jobs through the table, since Lambda stops a function that keeps sending to its own queue."""
        rule = partial(lifecycle.hand_back, now=self._clock())
        self._writers.each(lambda routed: self._table.change(routed.job, rule), left)

    def _run_internal(self, job: Job, ends_at: float) -> None:
        if not (job.folded_into and job.folded_into.is_catch_up_run):  # A canary has done its work by getting here.
            self._services.store.close(self._table.event_of(job), "done", self._services.config, lifecycle.if_open)
            return
        from webhook_inbox.catch_up.scan import internal_app  # Most inboxes never need catch-up's clients.

        app = internal_app(self._services, self._app)
        [route] = app.routes
        self._runner.run_one(app, Routed(job, route, app.limits_of(route)), self._runner.lease(route.timeout, ends_at))

    def _sleep_until(self, moment: float) -> None:
        while (early := moment - self._clock()) > 0:
            self._services.sleep(early)
