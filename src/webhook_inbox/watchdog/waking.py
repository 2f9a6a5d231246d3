"""Gets jobs moving that neither the stream nor the run queue will bring to the processor."""

import math
from itertools import islice

from webhook_inbox.config import CANARY
from webhook_inbox.model import lifecycle
from webhook_inbox.model.codec import DueQueue
from webhook_inbox.model.control import Pauses
from webhook_inbox.model.event import event_key
from webhook_inbox.runtime import scheduler
from webhook_inbox.runtime.parallel import in_threads
from webhook_inbox.units import HOUR, MINUTE
from webhook_inbox.watchdog import restoring
from webhook_inbox.watchdog.run import WatchdogRun

# Behind a backlog, a job that has not started is almost surely waiting its turn. After this long, it may be lost.
_PATIENCE_BEHIND_A_BACKLOG = HOUR
# Each look ahead begins this far inside the last one, whose run may have ended a minute after it looked.
_OVERLAP = 2 * MINUTE
# A canary that is still unfinished after this many seconds shows that jobs are not getting through.
_CANARY_TAKES = 30
# This chore stops when this share of the run has passed.
_SHARE = 0.25


def wake_jobs(run: WatchdogRun) -> int:
    """Put overdue jobs back on the stream, by writing to them.

    The due index has a queue for each lane of each handler. These take turns, a chunk of jobs each, so that one long
    backlog cannot use up the time.
    """
    if not restoring.repeat_erasures(run):  # No erased event may run.
        return 0
    services, now = run.services, run.clock()
    indexes, paused = run.indexes, run.table.load(Pauses()).sources
    heads = {queue: head for queue, head in run.queues.items() if scheduler.may_wake(queue, paused)}
    horizon = now + scheduler.LOOK_AHEAD
    looked_to = min(max(now, (run.state.ran_at or 0) + scheduler.LOOK_AHEAD - _OVERLAP), horizon)
    woken, turns = 0, []
    with run.task("wake"):
        _rescue_last_canary(run)
    for queue in sorted(heads, key=lambda queue: heads[queue]):
        if heads[queue].due_at <= horizon and queue.lane in ("ready", "retry", "scheduled"):
            turns.append(scheduler.queue_early(services, indexes, queue, looked_to, in_threads))
        if heads[queue].due_at <= now:
            patience = _patience(run, queue)
            rescues = scheduler.rescue(services, indexes, queue, patience, in_threads)
            if patience == _PATIENCE_BEHIND_A_BACKLOG:  # Waking more than one chunk would lengthen the backlog.
                rescues = islice(rescues, 1)
            turns.append(rescues)
    while turns and not run.used_share(_SHARE):
        with run.task("wake"):
            turn = turns.pop(0)
            if (count := next(turn, None)) is not None:
                woken += count
                turns.append(turn)
    return woken


def _rescue_last_canary(run: WatchdogRun) -> None:
    """Wake the last canary even while other jobs are left alone, since it shows when jobs get through again."""
    pending = run.state.canary.pending
    if pending and (job := run.table.job(event_key(CANARY, pending))):
        run.table.change(job, lambda job: lifecycle.rescue(job, run.clock(), patience=0))


def _patience(run: WatchdogRun, queue: DueQueue) -> float:
    """Return how long an overdue job is left before it is woken.

    While no canary gets through, no other job would, and waking them would only pile them up on the stream.
    """
    canary = run.state.canary
    if queue.lane in ("paused", "limited"):
        return 0
    if canary.pending_since and canary.checked_at - canary.pending_since > _CANARY_TAKES:
        return math.inf
    return _PATIENCE_BEHIND_A_BACKLOG if run.queue_backlog else 0
