"""The console's calls that list, retry and clear the quarantine."""

from collections import Counter
from itertools import islice, takewhile
from typing import Any

from webhook_inbox.config import Source
from webhook_inbox.errors import InboxError
from webhook_inbox.quarantine.counters import MOST_REQUESTS
from webhook_inbox.quarantine.store import FOLDER, Quarantine
from webhook_inbox.runtime.services import Services
from webhook_inbox.tools.admin import audit, quarantine, tenants
from webhook_inbox.tools.admin.target import Target
from webhook_inbox.tools.console.queries import OfSource, OfTenant, Query, read

# Only this many requests are explained, since each must be fetched and verified, and most share one cause.
_EXPLAINED = 10
# This many tenants fit on a screen. The filter finds any other.
_TENANTS_LISTED = 20


class Clearing(OfSource):
    waiting: int
    """How many requests the operator saw when deciding to delete them."""


def listed(target: Target, query: Query) -> list[dict[str, Any]]:
    services, tenant = target.services, read(query, OfTenant).tenant
    in_use = set(quarantine.sources_in_use(services))
    rows = []
    for name in tenants.sources_with(services, None) if tenant else services.config.sources:
        source = services.config.source(name)
        row = {"source": name, "tenant": tenant, "is_on": bool(source.quarantine), "waiting": 0, "latest": []}
        if source.has_tenant_keys and not tenant:
            row |= _by_tenant(services, source)
        elif source.has_tenant_keys or name in in_use:
            row["waiting"] = waiting = quarantine.waiting(services, name, tenant)
            row["latest"] = quarantine.entries(services, source, _EXPLAINED, tenant) if waiting else []
        rows.append(row)
    return rows


def _by_tenant(services: Services, source: Source) -> dict[str, Any]:
    """Count the requests in the tenants' own quarantines. They lie side by side, so one listing covers them all."""
    prefix = f"{FOLDER}/{source.name}@"
    following = services.store.bucket.keys(FOLDER, prefix)
    keys = list(islice(takewhile(lambda key: key.startswith(prefix), following), MOST_REQUESTS + 1))
    places = ((Quarantine(services, key.split("/")[1]), key) for key in keys)
    counts = Counter(place.tenant for place, key in places if not place.is_expired(key))
    return {
        # The source's own quarantine has what it refused before its tenants had keys.
        "waiting": counts.total() + len(Quarantine(services, source.name).waiting()),
        "has_more": len(keys) > MOST_REQUESTS,
        "tenants": counts.most_common(_TENANTS_LISTED),
        "other_tenants": max(0, len(counts) - _TENANTS_LISTED),
    }


def retry(target: Target, query: Query) -> dict[str, int]:
    scope = read(query, OfSource)
    source = target.services.config.source(scope.source)
    retried = quarantine.retry(target.services, source, tenant=scope.tenant)
    if retried.passed:
        audit.record(target, "quarantine retry", retried.passed, source=source.name, tenant=scope.tenant, via="console")
    return retried._asdict()


def clear(target: Target, query: Query) -> dict[str, int]:
    clearing = read(query, Clearing)
    source = target.services.config.source(clearing.source).name
    keys = quarantine.stored(target.services, source, clearing.tenant)
    if quarantine.waiting(target.services, source, clearing.tenant) > clearing.waiting:
        raise InboxError("Nothing was deleted, because more requests have been refused since you looked.")
    quarantine.remove(target.services, keys)
    if keys:
        audit.record(target, "quarantine clear", len(keys), source=source, tenant=clearing.tenant, via="console")
    return {"deleted": len(keys)}
