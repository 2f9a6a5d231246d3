"""What a finished event keeps, and for how long. The rules have the same form as `lifecycle`'s."""

import math
from collections.abc import Callable

from msgspec.structs import replace

from webhook_inbox.model import lifecycle
from webhook_inbox.model.event import EventRecord, PayloadLoss
from webhook_inbox.model.job import Job
from webhook_inbox.model.statuses import OPEN
from webhook_inbox.units import DAY

# A finished event stops duplicates for this long. Adyen retries for 30 days, and Stripe lets users resend for as long.
REMEMBERED_FOR = 30 * DAY
# An event that ends without running, perhaps by mistake, stays whole for this long whatever its `mask` and `retention`.
# Three days outlast a weekend, as the default retries do.
WHOLE_FOR = 3 * DAY


def start(record: EventRecord, now: float, retention: float) -> EventRecord:
    """Start the retention of an event whose last job has finished."""
    return _schedule_cleanup(replace(record, payload_until=now + retention), now)


def start_whole(record: EventRecord, now: float, retention: float, until: float) -> EventRecord:
    """Start the event's retention, but keep it whole for a replay `until` then. The watchdog masks it at that time."""
    kept = start(record, now, max(retention, until - now))
    return replace(kept, cleanup_at=min(kept.cleanup_at or math.inf, until))


def keep_for_waiting_jobs(record: EventRecord, now: float, until: float) -> EventRecord | None:
    """Keep an event whole that a `wait_for` matches. If it has not finished, the write that ends it does the rest."""
    if as_of(record, now).loss or until <= max(now, record.awaited_until):
        return None
    record = replace(record, awaited_until=until)
    if record.payload_until is None:
        return record
    return start_whole(record, now, record.payload_until - now, max(until, record.cleanup_at or 0))


def remember(record: EventRecord, now: float, until: float) -> EventRecord | None:
    """Keep the item `until` then. If the event has not finished, the write that ends it does the rest."""
    if until <= record.remembered_until:
        return None
    record = replace(record, remembered_until=until)
    if record.status in OPEN:
        return record
    kept = _schedule_cleanup(record, now)
    return replace(kept, cleanup_at=record.cleanup_at or kept.cleanup_at)


def is_due_for_cleanup(record: EventRecord, now: float) -> bool:
    return record.cleanup_at is not None and record.cleanup_at <= now


def follow(job: Job, record: EventRecord) -> Job:
    """Make a job expire with its event. When the event loses its payload, the job loses its errors and steps."""
    job = replace(job, expires=record.expires, type=record.type)
    if record.loss in ("expired", "erased"):
        job = replace(forget_errors(job), steps={}, skipped=(), reruns={}, unknown={})
    if record.status == "erased":
        job = replace(lifecycle.finish(job, "erased", record.finished_at or 0), superseded=())
    return job


def forget_errors(job: Job) -> Job:
    """Drop each attempt's error and note, either of which may quote the payload."""
    return replace(job, history=tuple(replace(attempt, error="", note="") for attempt in job.history))


def forget_results(job: Job) -> Job:
    """Drop the steps' results, and leave the steps finished. A result of None reveals nothing, so it stays."""
    steps = {name: replace(step, result=None) for name, step in job.steps.items() if step.result != "null"}
    return replace(job, steps=job.steps | steps)


def replace_body(record: EventRecord, body: bytes | None, s3_key: str | None, loss: PayloadLoss) -> EventRecord:
    """Replace the payload, and leave its old object in S3 for the watchdog to delete."""
    if record.s3_key:
        record = replace(record, trash=(*record.trash, record.s3_key))
    return replace(record, body=body, s3_key=s3_key, loss=loss)


def _drop_payload(record: EventRecord, loss: PayloadLoss) -> EventRecord:
    return replace(replace_body(record, None, None, loss), headers={}, unknown={}, payload_until=None)


def as_of(record: EventRecord, now: float) -> EventRecord:
    """Return the record without a payload that is past its retention, whether or not it has been deleted yet."""
    if record.payload_until is None or now < record.payload_until:
        return record
    return _drop_payload(record, "imported" if record.loss == "imported" else "expired")


def _schedule_cleanup(record: EventRecord, now: float) -> EventRecord:
    """Leave an ordinary event to DynamoDB's TTL. The watchdog removes a payload that must go sooner, or is in S3."""
    record = as_of(record, now)
    item_until = max((record.finished_at or now) + REMEMBERED_FOR, record.remembered_until)
    cleanup_at = None
    if record.trash:
        cleanup_at = now
    elif record.payload_until and (record.s3_key or record.payload_until < item_until):
        cleanup_at = record.payload_until
    if record.s3_key or record.trash:  # The item must stay until its objects in S3 are gone.
        return replace(record, cleanup_at=cleanup_at, expires=None)
    return replace(record, cleanup_at=cleanup_at, expires=math.ceil(max(item_until, record.payload_until or 0)))


def clean(record: EventRecord, now: float, deleted: tuple[str, ...] = ()) -> EventRecord | None:
    """Drop an expired payload, and forget the objects that have been `deleted`."""
    if record.cleanup_at is None:
        return None
    return _schedule_cleanup(replace(record, trash=tuple(key for key in record.trash if key not in deleted)), now)


def erase(record: EventRecord, now: float, *, forget: Callable[[str], bool] = lambda _: False) -> EventRecord:
    """Leave only a tombstone, which stops duplicates. The id and the type stay, unless `forget` is true of them."""
    tombstone = replace(_drop_payload(record, "erased"), status="erased", finished_at=now, open_jobs=())
    if forget(record.id):
        tombstone = replace(tombstone, id="")
    if forget(record.type):
        tombstone = replace(tombstone, type="")
    return _schedule_cleanup(tombstone, now)
