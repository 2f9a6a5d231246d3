"""Turns items into the fields that are stored, and back. Only this module knows how the formats spell things.

The model has plain fields. The stored spellings differ from them in these ways, and stay so for 0.2.0 to read:

- An event's only job is folded into the event's item. Both use `due_at`: the job while it is open, and then the event.
- A folded job is plain unless the item has its handler's `name`.
- An event's origin is packed into `key_id`, and a run of catch-up is a canary whose `key_id` is "catch-up".
- The status `cancelled` is `discarded` with the attribute `is_cancelled`.
- A paused job is one in the lane "held". A parked one is in that lane too, in a partition of its tenant's own.
- A result that is not kept is "null" followed by a space.
- A lease's first holder is in `claim` and `lease_until`, and the rest are in `others`.
"""

from functools import cache
from typing import Any, NamedTuple, Self, TypeVar, cast

import msgspec

from webhook_inbox.model.event import EventRecord, Origin
from webhook_inbox.model.item import Item, tenant_partition
from webhook_inbox.model.job import DEFAULT_HANDLER, Job, Lane
from webhook_inbox.model.leases import Lease, StepMark
from webhook_inbox.model.statuses import OPEN

Fields = dict[str, Any]
T = TypeVar("T", bound=Item)

_CANARY = "_canary"
_EVENT_WITH_JOBS = "event-with-jobs"
_LANE_OF_JOB_ITEM = "job-"
# 0.2.0 reads the due index only as far as this key, so it never meets the lanes whose names start with it.
_NEW_LANE = "~"
_PAUSED_LANE = "held"
_READMITTED = "quarantine:"
_NOT_KEPT = "null "

# These attributes are worked out from the others on each write.
_DERIVED = {"sk", "kind", "v", "since", "is_cancelled"} | {
    f"{index}_{key}" for index in ("due", "timeline", "tenant") for key in ("pk", "sk")
}
# These attributes are read into fields of other names.
_RESPELT: dict[type[Item], set[str]] = {
    EventRecord: {"jobs", "name", *Job.__struct_fields__},
    Job: {"name"},
    Lease: {"claim", "lease_until", "others"},
    StepMark: {"result"},
}


class DueQueue(NamedTuple):
    """The entries of the due index whose sort keys have one prefix."""

    lane: Lane
    source: str
    handler: str | None = None
    """None for events that have a plain job, and empty for the payloads of other events."""
    is_format_3: bool = False
    """Whether the queue has what 0.2.0 must not meet. The handler's other jobs are in a second queue."""

    @classmethod
    def for_tenants(cls, lane: Lane, source: str) -> Self:
        return cls(lane, source, is_format_3=True)

    @classmethod
    def of(cls, due_sk: str) -> Self:
        lane, name, _ = due_sk.split("#")
        is_format_3 = lane.startswith(_NEW_LANE)
        lane = lane.removeprefix(_NEW_LANE).removeprefix(_LANE_OF_JOB_ITEM)
        if lane == _PAUSED_LANE:
            lane = "paused"
        source, slash, handler = name.partition("/")
        return cls(cast(Lane, lane), source, handler if slash else None, is_format_3)

    @property
    def prefix(self) -> str:
        lane = _PAUSED_LANE if self.lane == "paused" else self.lane
        if self.is_format_3:
            lane = _NEW_LANE + lane
        elif self.handler is not None:
            lane = _LANE_OF_JOB_ITEM + lane
        if self.handler is None:
            return f"{lane}#{self.source}#"
        return f"{lane}#{self.source}/{self.handler}#"

    def key(self, time: float) -> str:
        return f"{self.prefix}{int(time * 1000):014d}"


def due_keys(queue: DueQueue, time: float, since: float = 0) -> Fields:
    """Return the attributes that put an item that is about one tenant in the due index. One shard has them all."""
    return {"due_pk": "0", "due_sk": queue.key(time), "since": since}


# Writing


def encode(item: Item) -> Fields:
    """Return the item's attributes, with its version and the keys of the indexes that it is in."""
    fields = stored_fields(item) | _index_keys(item) | {"pk": item.pk, "sk": item.sk, "v": item.version}
    if fields.get("status") == "cancelled":
        fields |= {"status": "discarded", "is_cancelled": True}
    return fields


def stored_fields(item: Item) -> Fields:
    match item:
        case Job(folded_into=EventRecord() as record):
            return _of_folded_job(item, record)
        case Job():
            return _of_job(item)
        case EventRecord(job_items=()):
            raise TypeError("This event's item holds its job too, so write it as an EventJobs.")
        case EventRecord():
            return _of_event(item) | {"kind": _EVENT_WITH_JOBS, "jobs": item.job_items}
        case Lease():
            return _of_lease(item)
    return _plain(item)


def _plain(item: Item, *left_out: str) -> Fields:
    fields: Fields = msgspec.to_builtins(item, builtin_types=(bytes,))
    for name in ("unknown", *left_out):
        fields.pop(name, None)
    return item.unknown | fields


def _of_folded_job(job: Job, record: EventRecord) -> Fields:
    fields = _of_event(record)
    for name in ("rev", "finished_at"):  # The job may have been written since `record` was read.
        fields.pop(name, None)
    return fields | _of_job(job) | {"kind": "event"}


def _of_job(job: Job) -> Fields:
    fields = _plain(msgspec.structs.replace(job, folded_into=None), "handler", "is_plain", "paused")
    if not job.is_plain:
        fields["name"] = job.handler
    for step in fields.get("steps", {}).values():
        step["result"] = step["result"] or _NOT_KEPT
    return fields


def _of_event(record: EventRecord) -> Fields:
    fields = _plain(record, "origin", "is_catch_up_run", "cleanup_at", "job_items") | {"status": record.status}
    if record.is_catch_up_run:
        fields["key_id"] = "catch-up"
    elif record.origin == "quarantine":
        fields["key_id"] = _READMITTED + record.key_id
    elif record.origin != "delivery":
        fields["key_id"] = record.origin
    if record.cleanup_at is not None:
        fields["due_at"] = record.cleanup_at
    return fields


def _of_lease(lease: Lease) -> Fields:
    fields = _plain(lease, "holders", "kept")
    if holders := list(lease.holders.items()):
        fields["claim"], fields["lease_until"] = holders[0]
    if holders[1:]:
        fields["others"] = dict(holders[1:])
    if isinstance(lease, StepMark) and lease.kept:
        fields["result"] = lease.kept.result or _NOT_KEPT
    return fields


def _index_keys(item: Item) -> Fields:
    match item:
        case Job(folded_into=EventRecord() as record):
            cleanup = DueQueue("cleanup", record.source, None if item.is_plain else "", item.version == 3)
            return _event_keys(record, item.since, cleanup) | _job_keys(item)
        case Job():
            return _job_keys(item)
        case EventRecord():
            return _event_keys(item, item.received_at, DueQueue("cleanup", item.source, "", item.version == 3))
    return item.index_keys()


def _event_keys(record: EventRecord, since: float, cleanup: DueQueue) -> Fields:
    keys: Fields = {}
    if record.loss != "imported":  # An imported id is not traffic.
        keys |= {"timeline_pk": f"{record.source}#{record.shard}", "timeline_sk": record.received_at}
    if record.tenant and record.loss not in ("imported", "erased"):
        keys |= {"tenant_pk": tenant_partition(record.source, record.tenant), "tenant_sk": record.received_at}
    if record.cleanup_at:
        keys |= {"due_pk": str(record.shard), "due_sk": cleanup.key(record.cleanup_at), "since": since}
    return keys


def _job_keys(job: Job) -> Fields:
    if not (job.lane and job.due_at):
        return {}
    if job.parked and job.tenant:
        keys = due_keys(DueQueue.for_tenants("paused", job.source), job.due_at, job.since)
        return keys | {"due_pk": tenant_partition(job.source, job.tenant)}
    queue = DueQueue(job.lane, job.source, job.handler, job.version == 3 or job.awaits)
    # A job that is claimed straight from its arrival keeps that entry, since moving it would cost two index writes.
    if job.is_plain or (job.folded_into and job.status == "processing" and not job.woken_at):
        queue = DueQueue(job.lane, job.source, is_format_3=job.tenant is not None)
    return {"due_pk": str(job.shard), "due_sk": queue.key(job.due_at), "since": job.since}


# Reading


def decode(kind: type[T], fields: Fields) -> T:
    """Read an item. An event's item that has a folded job can be read as either an `EventRecord` or a `Job`."""
    unknown = {name: value for name, value in fields.items() if name not in _known(kind)}
    if fields.get("is_cancelled") and fields["status"] == "discarded":
        fields = fields | {"status": "cancelled"}
    if kind is EventRecord:
        fields = fields | _to_event(fields)
    elif kind is Job:
        fields = fields | _to_job(fields)
    elif issubclass(kind, Lease):
        fields = fields | _to_lease(fields)
    return msgspec.convert({"unknown": unknown} | fields, kind)


def kind_of(stored_kind: str) -> str:
    return "event" if stored_kind == _EVENT_WITH_JOBS else stored_kind


def holds_a_job(stored_kind: str) -> bool:
    return stored_kind in ("event", "job")


def unpack_key_id(stored: str) -> tuple[Origin, str]:
    """Return an event's origin and the id of its key. A user never chooses a key's id, so none looks like an origin."""
    if stored in ("catch-up", "ingest"):
        return cast(Origin, stored), ""
    if stored.startswith(_READMITTED):
        return "quarantine", stored.removeprefix(_READMITTED)
    return "delivery", stored


@cache
def _known(kind: type[Item]) -> frozenset[str]:
    respelt = (name for base, names in _RESPELT.items() if issubclass(kind, base) for name in names)
    return frozenset((*kind.__struct_encode_fields__, *_DERIVED, *respelt))


def _to_event(stored: Fields) -> Fields:
    origin, key_id = unpack_key_id(stored.get("key_id", ""))
    fields: Fields = {"kind": kind_of(stored["kind"]), "key_id": key_id, "job_items": stored.get("jobs", ())}
    if (stored["source"], origin) == (_CANARY, "catch-up"):
        fields["is_catch_up_run"] = True
    else:
        fields["origin"] = origin
    if stored["status"] not in OPEN:
        fields["cleanup_at"] = stored.get("due_at")
    return fields


def _to_job(stored: Fields) -> Fields:
    fields: Fields = {"handler": stored.get("name", DEFAULT_HANDLER)}
    if stored["kind"] == "event":
        fields |= {"kind": "job", "folded_into": decode(EventRecord, stored), "unknown": {}}
        fields["is_plain"] = "name" not in stored
    if stored["status"] not in OPEN:
        fields["due_at"] = None
    if "due_sk" in stored:
        fields["paused"] = DueQueue.of(stored["due_sk"]).lane == "paused"
    if "steps" in stored:
        fields["steps"] = {name: step | {"result": _kept(step["result"])} for name, step in stored["steps"].items()}
    return fields


def _to_lease(stored: Fields) -> Fields:
    fields: Fields = {"holders": {}}
    if stored.get("lease_until"):
        fields["holders"] = {stored.get("claim") or "": stored["lease_until"]}
    fields["holders"] |= stored.get("others", {})
    if "result" in stored:
        fields["kept"] = {"result": _kept(stored["result"]), "awaited": stored.get("awaited", False)}
    return fields


def _kept(result: str) -> str | None:
    return None if result == _NOT_KEPT else result
