"""The console's calls that list events and the audit trail."""

from itertools import islice
from typing import Annotated, Any

from msgspec import Meta, Struct

from webhook_inbox.model.event_jobs import EventJobs
from webhook_inbox.tools.admin import audit, describe, events
from webhook_inbox.tools.admin.target import Target
from webhook_inbox.tools.console.queries import LONGEST_LIST, Filters, OfTenant, Page, Query, read

# A list is counted only this far, since counting reads each event. The count before a bulk change has no limit.
COUNTED_UP_TO = 1000


class Shown(Struct):
    keys: Annotated[list[Annotated[str, Meta(pattern="^event#")]], Meta(max_length=LONGEST_LIST)]


def selected(target: Target, query: Query) -> dict[str, Any]:
    services, limit = target.services, read(query, Page).limit
    selection = read(query, Filters).selection(services)
    found = list(islice(events.select(services, selection, limit + 1), limit + 1))
    return {"events": list(map(row, found[:limit])), "more": len(found) > limit, "longest": LONGEST_LIST}


def count(target: Target, query: Query) -> dict[str, Any]:
    selection = read(query, Filters).selection(target.services)
    found = sum(1 for _ in islice(events.select(target.services, selection), COUNTED_UP_TO + 1))
    return {"count": min(found, COUNTED_UP_TO), "more": found > COUNTED_UP_TO}


def rows(target: Target, query: Query) -> list[dict[str, Any]]:
    """Read a search's results as they are now, which costs far less than searching again."""
    return list(map(row, events.read(target.services, read(query, Shown).keys)))


def row(event: EventJobs) -> dict[str, Any]:
    place = {"key": event.record.pk, "order": event.record.received_at}
    asides = {"next_attempt_at": describe.next_attempt_at(event), "flow_reason": describe.flow_reason(event)}
    return describe.summary(event) | place | asides


def changes(target: Target, query: Query) -> dict[str, Any]:
    tenant = read(query, OfTenant).tenant
    found = list(islice((each for each in audit.entries(target) if tenant in (None, each.tenant)), LONGEST_LIST + 1))
    return {"entries": found[:LONGEST_LIST], "more": len(found) > LONGEST_LIST}
