"""The rules by which a job changes. `statuses.TRANSITIONS` lists the changes of status that they make.

Each function takes a job and returns it as it should become, or None when the change does not apply.
`Table.change` stores the result only if the job is still the one that was read, and otherwise asks
again with the current one. So each guard here is, in effect, a condition on the write.
"""

from msgspec.structs import replace

from webhook_inbox.model.job import AttemptRecord, Job, Outcome, Run, Step
from webhook_inbox.model.statuses import OPEN, STARTABLE, TIMED, UNFINISHED, Status
from webhook_inbox.units import HOUR, MINUTE

# The stream has this long to deliver a job before the watchdog wakes it again. The time doubles with each wake.
FIRST_WAKE_DELAY = MINUTE
# The doubling stops here, so that the last jobs of a backlog wait no longer than this once the processor is back.
LONGEST_WAKE_DELAY = 8 * MINUTE
# SQS cannot delay a message for longer than this.
LONGEST_QUEUE_DELAY = 15 * MINUTE
# A job that the processor keeps setting aside costs two writes each time, so it is woken less and less often.
LONGEST_WAIT = HOUR
# A handler that only ever defers must still end, in about the time that default retries take.
LONGEST_DEFERRAL = 75 * HOUR
# Rate limits reset within the hour. A handler that defers again after that is failing, and someone should hear.
DEFERRAL_IS_FAILURE_AFTER = HOUR
# With the limits on the inline body and the steps, these two keep an item well under DynamoDB's 400 KB.
# An attempt's note may be as long as its error.
HISTORY_LENGTH = 10
ERROR_LENGTH = 1000


# Waiting and waking


def _wake_delay(wakes: int, longest: float = LONGEST_WAKE_DELAY) -> float:
    return min(FIRST_WAKE_DELAY * 2.0 ** min(wakes, 16), longest)


def wait_before(job: Job, started_at: float, delay: float = 0) -> float:
    """Return the seconds from when a claimed job could have run until its attempt started.

    A job can run from its arrival or its replay, or from the end of its delay, debounce, back-off, pause or `wait_for`.
    Time in line for a rate, a concurrency limit or a lock counts as waiting. The handler's `delay` is needed because
    a job does not record one that had passed before the processor first saw the job.
    """
    since = _waiting_since(job)
    if job.replayed_at in (None, job.added_at):
        since = max(since, job.received_at + delay)
    return max(0.0, started_at - since)


def _waiting_since(job: Job) -> float:
    return job.waits_from or job.ready_at or job.received_at


def is_startable(job: Job, now: float) -> bool:
    return job.status in STARTABLE and job.starts_at <= now


def wait(job: Job, now: float, reason: str) -> Job | None:
    if not is_startable(job, now):
        return None
    due_at = now + _wake_delay(job.wakes, LONGEST_WAIT)
    return replace(_out_of_line(job), status="waiting", reason=reason, due_at=due_at)


def pause(job: Job, now: float) -> Job | None:
    """Set the job aside until it is resumed. It is due from its arrival, so that resuming runs the oldest first."""
    if waiting := wait(job, now, "it is paused"):
        return replace(waiting, paused=True, due_at=job.received_at, ready_at=now)
    return None


def park(job: Job, now: float) -> Job | None:
    """Set the job aside until its tenant is resumed."""
    if paused := pause(job, now):
        return replace(paused, parked=True, reason="its tenant is paused")
    return None


def has_unfinished_attempts(job: Job) -> bool:
    return bool(job.history) and job.history[-1].outcome != "done"


def wait_for_handler(job: Job, now: float) -> Job | None:
    """Set aside a job that has lost its handler. It counts as failing, so that removing a route clears no alert."""
    if waiting := wait(job, now, "its handler has been removed: put it back, or discard the event"):
        return replace(waiting, failing_at=job.failing_at or now)
    return None


def wait_for_concurrency(job: Job, now: float) -> Job | None:
    """Put the job in line for a turn. It is due from its arrival, so that the oldest job gets the next turn."""
    if waiting := wait(job, now, "its handler is running as many jobs as its concurrency allows"):
        return replace(waiting, limited=True, due_at=job.received_at, waits_from=_waiting_since(job))
    return None


def wait_for_event(job: Job, until: float, reason: str) -> Job:
    """Set the job aside for its `wait_for`. Nothing looks at it again before `until`, unless its event comes."""
    return replace(_out_of_line(job), status="waiting", reason=reason, awaits=True, due_at=until, wakes=0)


def schedule(
    job: Job, now: float, at: float, reason: str, *, has_slot: bool = False, in_tenant_line: bool = False
) -> Job | None:
    if not is_startable(job, now):
        return None
    waits_from = _waiting_since(job) if has_slot else None
    job = replace(job, has_slot=has_slot, in_tenant_line=in_tenant_line, waits_from=waits_from)
    return replace(job, status="scheduled", reason=reason, due_at=at, ready_at=at, woken_at=now, wakes=0)


def retime(job: Job, now: float) -> Job | None:
    """Have the processor work out a job's start or the end of its wait again, under its handler's present settings."""
    if not (job.status == "scheduled" or job.awaits):
        return None
    return wake(replace(_out_of_line(job), ready_at=now, wakes=0), now)


def _out_of_line(job: Job) -> Job:
    """Give up the job's place under a rate or a concurrency limit."""
    return replace(job, has_slot=False, in_tenant_line=False, limited=False)


def is_queued(job: Job) -> bool:
    """Whether the job should be in the run queue. A timed job gets there only once SQS can delay it until its start."""
    if job.status in TIMED:
        return job.starts_at - (job.woken_at or 0) <= LONGEST_QUEUE_DELAY
    return job.status == "received"


def queue_early(job: Job, now: float) -> Job | None:
    """Put a job with a long wait back on the stream, now that the run queue can delay it for the rest of that wait."""
    if job.status not in TIMED or is_queued(job) or job.starts_at - now > LONGEST_QUEUE_DELAY:
        return None
    return replace(job, woken_at=now)


def wake(job: Job, now: float) -> Job | None:
    """Put the job on the stream. Counting the wakes makes sure that the write changes something, as a stream needs."""
    if job.status not in UNFINISHED or job.lease_until > now:
        return None
    if job.status == "processing":
        lapsed = _end_attempt(job, now, "lapsed", "The function crashed or ran out of time.")
        job = replace(lapsed, failing_at=job.failing_at or now, waits_from=job.lease_until)
        if job.is_on_last_attempt:
            return fail(job, now, "its last attempt never reported back")
    if job.lane in ("paused", "awaiting"):
        job = replace(job, waits_from=None)
    if job.lane in ("paused", "limited", "awaiting"):  # Time spent in these waits does not count as a backlog.
        job = replace(job, ready_at=now, awaits=False, parked=False)
    due_at = now + _wake_delay(job.wakes)
    return replace(job, status="received", reason="", paused=False, woken_at=now, wakes=job.wakes + 1, due_at=due_at)


def rescue(job: Job, now: float, patience: float) -> Job | None:
    """Wake a job that is overdue. A job that should be in the run queue gets `patience` seconds more to come out."""
    if job.due_at is None:
        return None
    overdue_at = job.due_at
    if is_queued(job):
        overdue_at += patience
        # A timed job is due at the moment of its start, so its message is given time to arrive.
        if job.status in TIMED:
            overdue_at += FIRST_WAKE_DELAY
    return wake(job, now) if overdue_at <= now else None


def wake_if_startable(job: Job, now: float) -> Job | None:
    return wake(job, now) if is_startable(job, now) else None


def wake_for_signal(job: Job, now: float) -> Job | None:
    """Wake a job that waits for an event. One that could start may be about to wait, so this write comes in its way."""
    return wake(job, now) if job.awaits else wake_if_startable(job, now)


def hand_back(job: Job, now: float) -> Job | None:
    """Put a job that a worker had no time for back on the stream, which sends it to the run queue again."""
    return wake_if_startable(replace(job, handed_back=True), now)


def wake_if_waiting(job: Job, now: float) -> Job | None:
    return wake(job, now) if job.status == "waiting" else None


# Attempts


def claim(job: Job, token: str, now: float, lease_until: float, allowed: int) -> Job | None:
    """Count the attempt now, so that a job that kills its process still runs out of them.

    The due time stays as it is, since moving it would cost two index writes for every event.
    """
    if not is_startable(job, now):
        return None
    return replace(
        _out_of_line(job),
        status="processing",
        reason="",
        claim=token,
        claimed_at=now,
        lease_until=lease_until,
        attempts=job.attempts + 1,
        spent=job.spent + 1,
        allowed=allowed,
        wakes=0,
        handed_back=False,
    )


def add_step(job: Job, name: str, step: Step, reruns: int = 0) -> Job:
    """Record a finished step. For a step with a key, `reruns` is the count on its mark."""
    if reruns:
        job = replace(job, reruns=job.reruns | {name: reruns})
    return replace(job, steps=job.steps | {name: step})


def _end_attempt(job: Job, now: float, outcome: Outcome, error: str = "", run: Run | None = None) -> Job:
    """Add the attempt to the history. If it has reported no `run`, it is timed from its claim."""
    if run is None:
        claimed_at = job.claimed_at or now
        run = Run(claimed_at, now - claimed_at, wait_before(job, claimed_at))
    attempt = AttemptRecord(
        number=job.attempts,
        started_at=round(run.started_at, 3),
        seconds=round(run.seconds, 3),
        outcome=outcome,
        error=_storable(error),
        note=_storable(run.note),
        wait=round(run.wait, 3),
    )
    history = (*job.history, attempt)[-HISTORY_LENGTH:]
    return replace(job, history=history, claim=None, claimed_at=None, lease_until=0, ends_alone=False, waits_from=None)


def _storable(text: str) -> str:
    return text[:ERROR_LENGTH].encode(errors="replace").decode()


def succeed(job: Job, now: float, run: Run | None = None) -> Job:
    """Record a successful attempt. `finish` follows in the same write."""
    return _end_attempt(job, now, "done", run=run)


def fail_attempt(
    job: Job, now: float, outcome: Outcome, error: str, wait: float, alive: bool, run: Run | None = None
) -> Job:
    """Record a failed attempt. If its handler may still be `alive`, the lease stands, so no other runs beside it."""
    lease_until = job.lease_until if alive else 0
    job = replace(_end_attempt(job, now, outcome, error, run), lease_until=lease_until)
    if outcome == "permanent":
        return fail(job, now, "no retry could help")
    if job.is_on_last_attempt:
        return fail(job, now, "it ran out of attempts")
    due_at = max(now + wait, lease_until)
    failing_at = job.failing_at or now
    return replace(job, status="retrying", due_at=due_at, waits_from=due_at, woken_at=now, failing_at=failing_at)


def defer(job: Job, now: float, after: float, run: Run | None = None) -> Job:
    """Record that the handler raised `RetryLater`, which gives the attempt back."""
    job = _end_attempt(job, now, "deferred", run=run)
    deferred_at = job.deferred_at or now
    if now - deferred_at > LONGEST_DEFERRAL:
        return fail(job, now, "its handler kept asking to retry later")
    if now - deferred_at > DEFERRAL_IS_FAILURE_AFTER:
        job = replace(job, failing_at=job.failing_at or deferred_at)
    due_at = now + max(after, 1)
    return replace(
        job,
        status="retrying",
        spent=job.spent - 1,
        deferred_at=deferred_at,
        due_at=due_at,
        ready_at=due_at,
        woken_at=now,
    )


def release_claim(job: Job, now: float, reason: str) -> Job:
    """Give the claim back, and the attempt with it."""
    return replace(
        job,
        status="waiting",
        reason=reason,
        claim=None,
        claimed_at=None,
        lease_until=0,
        attempts=job.attempts - 1,
        spent=job.spent - 1,
        due_at=now + FIRST_WAKE_DELAY,
    )


# Endings, and starting again


def fail(job: Job, now: float, reason: str) -> Job:
    """Give up on the job. A failed job stays in the due index, so that it can be counted, and never expires."""
    return replace(job, status="failed", reason=reason, claim=None, finished_at=now, due_at=now)


def if_open(job: Job) -> Job | None:
    return job if job.status in OPEN else None


def finish(job: Job, status: Status, now: float, reason: str = "") -> Job:
    """End the job. Only a replay can start it again."""
    job = replace(job, paused=False, parked=False, awaits=False, claim=None, allowed=0, spent=0, due_at=None)
    return replace(job, status=status, reason=reason, finished_at=now)


def restart(job: Job, now: float, *, fresh: bool, step: str | None = None) -> Job:
    """Give the job a full set of attempts. Among the steps that have no key, it forgets `step`, or all if `fresh`."""
    forgotten = [name for name, done in job.steps.items() if not done.shared and (fresh or name == step)]
    if job.status == "cancelled":
        job = replace(job, overridden_at=now)
    return replace(
        _out_of_line(job),
        status="received",
        reason="",
        paused=False,
        parked=False,
        signal="",
        awaited="",
        replayed_at=now,
        steps={name: done for name, done in job.steps.items() if name not in forgotten},
        reruns=job.reruns | {name: job.reruns.get(name, 0) + 1 for name in forgotten},
        spent=0,
        wakes=0,
        failing_at=None,
        deferred_at=None,
        ready_at=now,
        waits_from=None,
        woken_at=now,
        due_at=max(now + FIRST_WAKE_DELAY, job.lease_until),
        finished_at=None,
    )
