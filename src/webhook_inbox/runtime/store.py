"""The inbox: the table and the bucket, and the changes that involve both."""

import time
import zlib
from collections.abc import Callable

from msgspec.structs import replace

from webhook_inbox import payload
from webhook_inbox.aws.clients import Clients
from webhook_inbox.aws.dynamodb.table import Marker, Table
from webhook_inbox.aws.s3 import Bucket, new_key
from webhook_inbox.config import Config
from webhook_inbox.model import event_jobs, lifecycle, retention
from webhook_inbox.model.event import EventRecord
from webhook_inbox.model.event_jobs import EventJobs, JobRule
from webhook_inbox.model.item import digest
from webhook_inbox.model.job import Job
from webhook_inbox.model.statuses import Status
from webhook_inbox.model.versions import LaterVersion
from webhook_inbox.runtime.stack import Stack
from webhook_inbox.units import Clock

# A body that is larger than this when compressed goes to S3, since each write of an event is billed on its whole item.
INLINE_LIMIT = 8 * 1024
_GZIP = 31


def compress(body: bytes) -> bytes:
    """Compress a small body well, so that it may fit in the table, and a large one quickly, since a sender waits."""
    return zlib.compress(body, level=6 if len(body) < 32 * INLINE_LIMIT else 1, wbits=_GZIP)


def decompress(data: bytes) -> bytes:
    return zlib.decompress(data, wbits=_GZIP)


class Store:
    def __init__(
        self, clients: Clients, stack: Stack, clock: Clock, sleep: Callable[[float], None] = time.sleep
    ) -> None:
        self.table = Table(clients, stack.table, sleep)
        self.bucket = Bucket(clients, stack.bucket)
        self.clock = clock

    def add(self, record: EventRecord, ready_at: float | None = None) -> EventRecord | None:
        """Store a new event, and put a large body in S3. If the event's id is known, return the first copy.

        A duplicate's object is left for the watchdog: the "first" copy may be this one, whose reply was lost.
        """
        body, s3_key = self._place(record, record.body)
        try:
            return self.table.insert(EventJobs.new(replace(record, body=body, s3_key=s3_key), ready_at))
        except LaterVersion:
            return record  # The first copy cannot be read, so this copy stands for it.

    def body(self, record: EventRecord) -> bytes | None:
        """Return the payload, or None if it is no longer kept."""
        record = retention.as_of(record, self.clock())
        data = self.bucket.get(record.s3_key) if record.s3_key else record.body
        return None if data is None else decompress(data)

    def close(
        self,
        event: EventJobs | None,
        status: Status,
        config: Config,
        guard: JobRule,
        reason: str = "",
        whole_until: float = 0,
    ) -> EventJobs | None:
        """End the event's jobs that pass `guard`. Return None if none does, or if the event is gone.

        The write that ends the last job also starts the event's retention, and masks it unless it must stay whole.
        """

        def finish(job: Job) -> Job | None:
            if allowed := guard(job):
                return lifecycle.finish(allowed, status, self.clock(), reason)
            return None

        def retain(event: EventJobs) -> EventJobs:
            for_jobs = (job.whole_until for job in event.jobs.values())
            return self._retained(event, config, max(whole_until, event.record.awaited_until, *for_jobs))

        return self.table.change_event(event, lambda event: event_jobs.finish(event, finish, retain))

    def _retained(self, event: EventJobs, config: Config, whole_until: float) -> EventJobs:
        now, name = self.clock(), event.record.source
        source = config.canary if name == config.canary.name else config.sources.get(name)
        kept_for = source.retention if source else config.retention
        if whole_until > now:
            return event_jobs.with_record(event, retention.start_whole(event.record, now, kept_for, whole_until))
        if source and source.mask and kept_for:
            event = self.masked(event, source.mask)
        return event_jobs.with_record(event, retention.start(event.record, now, kept_for))

    def change_record(
        self, event: EventJobs | None, rule: Callable[[EventRecord], EventRecord | None]
    ) -> EventJobs | None:
        """Apply a rule of `retention`, and have the event's jobs follow it in the same write."""

        def with_jobs(event: EventJobs) -> EventJobs | None:
            record = rule(event.record)
            return event_jobs.with_record(event, record) if record else None

        return self.table.change_event(event, with_jobs)

    def remember_first_copies(self, record: EventRecord) -> None:
        """Keep the events that displaced this one for as long as it must stop duplicates."""
        until = record.received_at + retention.REMEMBERED_FOR
        for pk in record.displaced_by:
            self.change_record(self.table.event(pk), lambda first: retention.remember(first, self.clock(), until))

    def clean(self, event: EventJobs) -> None:
        """Physically remove what the event no longer keeps.

        The item gives up its payload first, so that no replay can come to need an object that is being deleted.
        """
        emptied = self.change_record(event, lambda record: retention.clean(record, self.clock()))
        if emptied and (trash := emptied.record.trash):
            for key in trash:
                self.bucket.delete(key)
            self.change_record(emptied, lambda record: retention.clean(record, self.clock(), deleted=trash))

    def anonymise(self, marker: Marker, shards: int) -> None:
        """Replace the event's id in a marker with a tombstone's, so that a captured request is still a duplicate."""
        stand_in = f"erased-{digest(marker.source, marker.id)}"
        self.table.insert(event_jobs.imported(marker.source, stand_in, self.clock(), shards, marker.tenant))
        self.table.update(marker.pk, "SET id = :new", "id = :old", {":old": marker.id, ":new": stand_in})

    def masked(self, event: EventJobs, paths: tuple[str, ...]) -> EventJobs:
        return event_jobs.masked(event, self._with_masked_body(event.record, paths))

    def _with_masked_body(self, record: EventRecord, paths: tuple[str, ...]) -> EventRecord:
        body = self.body(record)
        if body is None:
            return record
        try:
            masked = payload.mask(body, record.content_type, paths)
        except Exception:  # If the fields cannot be found, the whole body goes. Raising would run the handler again.
            return retention.replace_body(record, None, None, "masked")
        if masked == body:
            return record
        return retention.replace_body(record, *self._place(record, compress(masked)), "masked")

    def _place(self, record: EventRecord, data: bytes | None) -> tuple[bytes | None, str | None]:
        """Return the `body` and the `s3_key` for this compressed payload, after putting a large one in S3."""
        if data is None or len(data) <= INLINE_LIMIT:
            return data, None
        key = new_key("bodies", self.clock(), record.pk)
        self.bucket.put(key, data)
        return None, key
