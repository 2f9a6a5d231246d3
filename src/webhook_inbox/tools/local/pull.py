"""Copies a deployed event into `inbox dev`, marked so that it stays off the disk."""

from msgspec.structs import replace

from webhook_inbox.errors import InboxError
from webhook_inbox.model.event import EventRecord, new_event
from webhook_inbox.model.item import Item
from webhook_inbox.runtime.services import Services
from webhook_inbox.runtime.store import compress
from webhook_inbox.tools.admin import events

MARK = "pulled#"


class _Mark(Item, frozen=True, kw_only=True, tag="pulled"):
    """An item that is written before a pulled event, and tells the disk not to save that event.

    Its key is MARK, followed by the digest in the event's key.
    """


def copy(record: EventRecord, body: bytes, destination: Services) -> EventRecord:
    """Store an event in another inbox as if it had just arrived there, with none of its attempts or steps."""
    source = destination.config.source(record.source)
    in_key = record.tenant if record.key_has_tenant else None
    arrived = replace(
        new_event(source.name, record.id, destination.clock(), destination.config.shards, in_key),
        tenant=record.tenant,
        type=record.type,
        occurred_at=record.occurred_at,
        content_type=record.content_type,
        headers=record.headers,
        body=compress(body),
    )
    if not destination.table.get(EventRecord, arrived.pk):
        destination.table.put(_Mark(pk=MARK + arrived.pk.rpartition("#")[2]))
        if not destination.store.add(arrived):
            return arrived
    replay_there = f"`inbox replay {events.as_arguments(record)}{destination.stack.option}`"
    raise InboxError(f"This event has been copied already. {replay_there} runs it again.")
