"""The console's calls that list, retry and clear the quarantine."""

from typing import Any

from webhook_inbox.errors import InboxError
from webhook_inbox.tools.admin import audit, quarantine
from webhook_inbox.tools.admin.target import Target
from webhook_inbox.tools.console.queries import OfSource, Query, read

# Only this many requests are explained, since each must be fetched and verified, and most share one cause.
_EXPLAINED = 10


class Clearing(OfSource):
    waiting: int
    """How many requests the operator saw when deciding to delete them."""


def listed(target: Target, _: Query) -> list[dict[str, Any]]:
    in_use = set(quarantine.sources_in_use(target.services))
    rows = []
    for name, source in target.services.config.sources.items():
        waiting = quarantine.waiting(target.services, name) if name in in_use else 0
        latest = quarantine.entries(target.services, source, _EXPLAINED) if waiting else []
        rows.append({"source": name, "is_on": bool(source.quarantine), "waiting": waiting, "latest": latest})
    return rows


def retry(target: Target, query: Query) -> dict[str, int]:
    source = target.services.config.source(read(query, OfSource).source)
    retried = quarantine.retry(target.services, source)
    if retried.passed:
        audit.record(target, "quarantine retry", retried.passed, source=source.name, via="console")
    return retried._asdict()


def clear(target: Target, query: Query) -> dict[str, int]:
    clearing = read(query, Clearing)
    source = target.services.config.source(clearing.source).name
    keys = quarantine.stored(target.services, source)
    if quarantine.waiting(target.services, source) > clearing.waiting:
        raise InboxError("Nothing was deleted, because more requests have been refused since you looked.")
    quarantine.remove(target.services, keys)
    if keys:
        audit.record(target, "quarantine clear", len(keys), source=source, via="console")
    return {"deleted": len(keys)}
