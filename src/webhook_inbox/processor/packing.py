"""Packs jobs into the run queue's messages.

A worker takes one message at a time, so a message with several jobs is what lets it use its threads, and saves quick
jobs a trip each. Only first attempts share a message, so a job that crashes its process costs any other one attempt.
"""

import math
from collections import defaultdict
from collections.abc import Iterable

from webhook_inbox.aws import sqs
from webhook_inbox.chunks import chunks
from webhook_inbox.config import CANARY
from webhook_inbox.model import lifecycle
from webhook_inbox.model.job import Job
from webhook_inbox.processor.gates import needs_run_queue
from webhook_inbox.processor.routing import Router
from webhook_inbox.units import MINUTE, Clock

# A route's jobs are spread over about this many messages, so that several workers can share them.
_SPREAD = 5
# Once a worker has handed one of a route's jobs back, the route counts as slow for this long.
_SLOW_FOR = 5 * MINUTE


class Packer:
    def __init__(self, router: Router, threads: int, clock: Clock) -> None:
        self._router, self._threads, self._clock = router, threads, clock
        self._slow_until: dict[int, float] = {}

    def messages_for(self, jobs: Iterable[Job]) -> list[sqs.Message]:
        """A job that waits longer than SQS can delay gets no message. The watchdog has it queued nearer its time."""
        messages, packs = [], defaultdict[tuple[int, str, int], list[str]](list)
        now = self._clock()
        for job in jobs:
            group, delay = _group(job), _delay(job, now)
            if job.starts_at - now > lifecycle.LONGEST_QUEUE_DELAY:
                continue
            routed = self._router.with_route(job)
            if job.attempts or job.source == CANARY or not routed or needs_run_queue(routed):
                messages.append(sqs.Message([job.key], group, delay))
                continue
            if job.handed_back:
                self._slow_until[id(routed.route)] = now + _SLOW_FOR
            packs[id(routed.route), group, delay].append(job.key)
        for (route, group, delay), keys in packs.items():
            messages += (sqs.Message(pack, group, delay) for pack in chunks(keys, self._size(route, len(keys))))
        return messages

    def _size(self, route: int, count: int) -> int:
        """A slow route gets one job for each thread. Those all start at once, so none is handed back twice."""
        if self._slow_until.get(route, 0) > self._clock():
            return self._threads
        return self._threads * math.ceil(count / _SPREAD / self._threads)


def _group(job: Job) -> str:
    return "/".join(filter(None, (job.source, job.handler, job.tenant)))


def _delay(job: Job, now: float) -> int:
    """Round up to SQS's whole seconds. A rate's slot must not be late, so there the worker sleeps for the rest."""
    seconds = max(0, job.starts_at - now)
    return math.floor(seconds) if job.has_slot else math.ceil(seconds)
