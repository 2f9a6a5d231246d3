"""How a trusted event gets into the inbox: apply `keep`, settle its identity, and store it once."""

import uuid
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from webhook_inbox import payload
from webhook_inbox.aws.dynamodb.table import Marker
from webhook_inbox.config import Source
from webhook_inbox.model import retention
from webhook_inbox.model.event import EventRecord, Origin, event_key, new_event
from webhook_inbox.model.event_jobs import IncomingEvent
from webhook_inbox.runtime.services import Services
from webhook_inbox.runtime.store import compress
from webhook_inbox.senders import ExtractedEvent, Refused, Sender
from webhook_inbox.senders.extract.events import bounded_id

# A longer batch could not be stored one by one before its sender's deadline, so it goes straight to the spool.
_LONGEST_INLINE_BATCH = 200
# A spooled event whose source has left inbox.toml is admitted by the default rules.
_REMOVED_SENDER = Sender(name="")


class Ingested(NamedTuple):
    new: int
    duplicates: int
    spooled: int
    error: Exception | None
    """Why the table did not take the spooled events. It is None if they were only too many for the time."""
    ids: list[str]
    """The id under which each event is stored or spooled."""
    tenant: str | None
    """The first event's tenant, as it is stored."""


class _Admitted(NamedTuple):
    id: str
    tenant: str | None
    is_new: bool


def prepare(
    services: Services, source: Source, extracted: ExtractedEvent, now: float, origin: Origin, key_id: str = ""
) -> IncomingEvent:
    """Return the event as it will be stored, without what `keep` drops. Raises Refused if nothing would be left."""
    body = _kept(extracted, source.keep) if source.keep else extracted.body
    in_key = extracted.tenant if source.has_tenant_keys else None
    record = replace(
        new_event(source.name, extracted.id or str(uuid.uuid4()), now, services.config.shards, in_key),
        tenant=tenant_of(source, extracted),
        type=extracted.type,
        occurred_at=extracted.occurred_at,
        origin=origin,
        key_id=key_id,
        content_type=extracted.content_type,
        headers=extracted.headers,
        body=compress(body),
    )
    if extracted.fingerprint and in_key:
        return IncomingEvent(record, f"{extracted.fingerprint}#{in_key}")
    return IncomingEvent(record, extracted.fingerprint)


def tenant_of(source: Source, extracted: ExtractedEvent) -> str | None:
    """Return the event's tenant as `EventRecord.tenant` has it."""
    if source.tenants:
        return extracted.tenant or ""
    return None


def _kept(extracted: ExtractedEvent, paths: tuple[str, ...]) -> bytes:
    body, content_type = extracted.body, extracted.content_type
    try:
        kept = payload.keep(body, content_type, paths)
        # Masking changes a body only where a path matches.
        matched = payload.mask(kept, content_type, paths) != kept
        if not matched and payload.parse(body, content_type) != payload.parse(kept, content_type):
            raise Refused("nothing_kept")
    except payload.Unreadable:
        raise Refused("unreadable") from None
    return kept


def ingest(services: Services, events: list[IncomingEvent], until: float) -> Ingested:
    """Admit events until that time, and spool the rest. When this returns, every one is durable.

    Raises Refused if a lone event has another event's id, and its declaration says to refuse that.
    """
    admitted: list[_Admitted] = []
    error = None
    may_refuse = len(events) == 1 and _refuses_reused_ids(_sender_of(services, events[0].record))
    inline = events if len(events) <= _LONGEST_INLINE_BATCH else []
    try:
        for event in inline:
            admitted.append(_admit(services, event, may_refuse=may_refuse))
            if services.clock() > until:
                break
    except Refused:
        raise
    except Exception as failure:
        error = failure
    if rest := events[len(admitted) :]:
        services.spool.put(rest)
    new = sum(each.is_new for each in admitted)
    stored = [*admitted, *(_Admitted(event.record.id, event.record.tenant, is_new=True) for event in rest)]
    tenant = next((each.tenant for each in stored), None)
    return Ingested(new, len(admitted) - new, len(rest), error, [each.id for each in stored], tenant)


def _sender_of(services: Services, record: EventRecord) -> Sender:
    source = services.config.sources.get(record.source)
    return source.sender if source else _REMOVED_SENDER


def _refuses_reused_ids(sender: Sender) -> bool:
    return sender.reused_id == "refuse" and not sender.batch


def admit(services: Services, incoming: IncomingEvent) -> bool:
    """Put the event in the table, under its `longer_id` if another has its id. Return False for a duplicate."""
    return _admit(services, incoming, may_refuse=False).is_new


def _admit(services: Services, incoming: IncomingEvent, *, may_refuse: bool) -> _Admitted:
    record, first = _add(services, identify(services, incoming), incoming.ready_at)
    if first is None:
        return _Admitted(record.id, record.tenant, is_new=True)
    sender = _sender_of(services, record)
    is_replayed_request = record.id != incoming.record.id
    if is_replayed_request or record.status == "erased" or not is_another_event(sender, record, first):
        return _Admitted(record.id, first.tenant, is_new=False)
    if may_refuse:
        raise Refused("id_reused")
    services.telemetry.log("id reused by another event", source=record.source, id=record.id)
    record, first = _add(services, _under_id(_displaced(record), longer_id(sender, record)), incoming.ready_at)
    return _Admitted(record.id, (first or record).tenant, is_new=first is None)


def _add(services: Services, record: EventRecord, ready_at: float | None) -> tuple[EventRecord, EventRecord | None]:
    """Store the event, with its tenant in its key if another tenant has its id. Return it, and any earlier copy."""
    first = services.store.add(record, ready_at)
    if first and is_another_tenants(record.tenant, first):
        record = _under_tenant(record)
        first = services.store.add(record, ready_at)
    return record, first


def locate(services: Services, record: EventRecord) -> EventRecord:
    """Give a spooled event the key under which it would be stored now."""
    if record.tenant is None or record.key_has_tenant:
        return record
    first = services.table.get(EventRecord, record.pk)
    return _under_tenant(record) if first and is_another_tenants(record.tenant, first) else record


def _under_tenant(record: EventRecord) -> EventRecord:
    return _under_id(replace(_displaced(record), key_has_tenant=True), record.id)


def _displaced(record: EventRecord) -> EventRecord:
    return replace(record, displaced_by=(*record.displaced_by, record.pk))


def is_another_tenants(tenant: str | None, first: EventRecord) -> bool:
    """An event that was stored before its source had tenants stands for any tenant's."""
    return None not in (tenant, first.tenant) and tenant != first.tenant


def lacking(services: Services, source: Source, events: Sequence[ExtractedEvent]) -> list[ExtractedEvent]:
    """Return the events that would not be duplicates. A batch read costs far less than a refused write."""
    sender = source.sender
    firsts = _first_copies(services, source, events)
    others = [event for event, first in firsts if first is None or is_another_event(sender, event, first)]
    # An event whose id was taken by another event was stored under a longer id. The other may have expired since.
    renamed = _first_copies(services, source, [replace(event, id=longer_id(sender, event)) for event in others])
    return [event for event, (_, first) in zip(others, renamed, strict=True) if first is None]


def _first_copies(
    services: Services, source: Source, events: Sequence[ExtractedEvent]
) -> list[tuple[ExtractedEvent, EventRecord | None]]:
    """Pair each event with what the table has under its id, if that is not another tenant's."""

    def keys(event: ExtractedEvent) -> list[str]:
        in_key = [tenant_of(source, event)]
        if source.tenants == "shared-key":
            in_key.append(None)
        return [event_key(source.name, str(event.id), each) for each in in_key]

    def first(event: ExtractedEvent) -> EventRecord | None:
        copies = (stored[key] for key in keys(event) if key in stored)
        return next((copy for copy in copies if not is_another_tenants(tenant_of(source, event), copy)), None)

    stored = {record.pk: record for record in services.table.records(key for event in events for key in keys(event))}
    return [(event, first(event)) for event in events]


def is_another_event(sender: Sender, event: ExtractedEvent | EventRecord, first: EventRecord) -> bool:
    """Whether `event` differs from the `first` that was stored under its id. A tombstone stands for every event."""
    if sender.unique_id or first.loss == "imported" or first.status == "erased":
        return False
    if event.type and first.type and event.type != first.type:
        return True
    has_times = event.occurred_at is not None and first.occurred_at is not None
    return sender.reused_id == "add-time" and has_times and event.occurred_at != first.occurred_at


def longer_id(sender: Sender, event: ExtractedEvent | EventRecord) -> str:
    """Return the id for an event whose own id is taken: `ID:TYPE`, or `ID:TYPE:TIME` if times are compared.

    After a 409 the owner is advised to declare `ID:TYPE` as the id, so a later copy is still a duplicate.
    """
    if sender.reused_id == "add-time" and event.occurred_at is not None:
        time = f"{event.occurred_at:.6f}".rstrip("0").removesuffix(".")
        return bounded_id(f"{event.id}:{event.type}:{time}")
    return bounded_id(f"{event.id}:{event.type}")


def identify(services: Services, incoming: IncomingEvent) -> EventRecord:
    """Give the record the id with which its signed bytes first came, so that a new id cannot run them again."""
    record = incoming.record
    if not incoming.fingerprint:
        return record
    expires = int(services.clock() + retention.REMEMBERED_FOR)
    first = services.table.first_id(Marker(record.source, incoming.fingerprint, record.id), expires)
    return _under_id(record, first)


def _under_id(record: EventRecord, event_id: str) -> EventRecord:
    in_key = record.tenant if record.key_has_tenant else None
    return replace(record, id=event_id, pk=event_key(record.source, event_id, in_key))
