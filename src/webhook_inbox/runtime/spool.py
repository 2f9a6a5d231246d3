"""The spool: events that wait in S3 because the table could not take them in time."""

from collections.abc import Iterator

import msgspec

from webhook_inbox.aws.s3 import Bucket, new_key
from webhook_inbox.model import codec, versions
from webhook_inbox.model.event import EventRecord
from webhook_inbox.model.event_jobs import EventJobs, IncomingEvent
from webhook_inbox.units import Clock


class _Spooled(msgspec.Struct, omit_defaults=True):
    record: codec.Fields
    """The event with its first job, spelt as in the table."""
    fingerprint: str | None = None


class _SpoolObject(msgspec.Struct):
    v: int
    events: list[_Spooled]


class Spool:
    def __init__(self, bucket: Bucket, clock: Clock) -> None:
        self._bucket, self._clock = bucket, clock

    def object_keys(self, page: int = 1000) -> Iterator[str]:
        """List the spool's objects, oldest first."""
        return self._bucket.keys("spool", page=page)

    def put(self, events: list[IncomingEvent], key: str | None = None) -> None:
        spooled = _SpoolObject(max(event.record.version for event in events), list(map(_spooled, events)))
        self._bucket.put(key or new_key("spool", self._clock()), msgspec.json.encode(spooled))

    def get(self, key: str) -> list[IncomingEvent]:
        """Return the object's events, or none if it has gone."""
        data = self._bucket.get(key)
        if not data:
            return []
        return list(map(_incoming, versions.decode_json("spool object", data, _SpoolObject).events))

    def delete(self, key: str) -> None:
        self._bucket.delete(key)


def _spooled(event: IncomingEvent) -> _Spooled:
    [item] = EventJobs.new(event.record, event.ready_at).to_items()
    return _Spooled(codec.stored_fields(item), event.fingerprint)


def _incoming(spooled: _Spooled) -> IncomingEvent:
    return IncomingEvent(codec.decode(EventRecord, spooled.record), spooled.fingerprint, spooled.record.get("ready_at"))
