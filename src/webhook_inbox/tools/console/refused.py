"""The console's calls that list, retry and clear the quarantine."""

from collections import Counter
from collections.abc import Iterable
from functools import cache, partial
from itertools import islice, takewhile
from typing import Any

from webhook_inbox.aws.clients import AWS_ERRORS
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


class Seen(OfSource):
    waiting: int
    """How many requests the operator saw when deciding."""


def listed(target: Target, query: Query) -> list[dict[str, Any]]:
    services, tenant = target.services, read(query, OfTenant).tenant
    in_use = set(quarantine.sources_in_use(services))
    rows = []
    wanted = tenants.sources_with(services, None) if tenant else services.config.sources
    for name, source in services.config.sources.items():
        if name not in wanted:
            continue
        row: dict[str, Any] = {"source": name, "tenant": tenant, "is_on": bool(source.quarantine), "latest": []}
        if source.has_tenant_keys and not tenant:
            rows.append(row | _by_tenant(services, source))
            continue
        may_have_any = source.has_tenant_keys or name in in_use
        if keys := _unexpired(services, quarantine.stored(services, name, tenant) if may_have_any else []):
            row["latest"] = quarantine.entries(services, source, _EXPLAINED, tenant)
        rows.append(row | {"waiting": len(keys)})
    return rows


def _by_tenant(services: Services, source: Source) -> dict[str, Any]:
    """Count the requests in the tenants' own quarantines. They lie side by side, so one listing covers them all."""
    prefix = f"{FOLDER}/{source.name}@"
    following = services.store.bucket.keys(FOLDER, prefix)
    stored = list(islice(takewhile(lambda key: key.startswith(prefix), following), MOST_REQUESTS + 1))
    keys = _unexpired(services, stored)
    counts = Counter(key.removeprefix(prefix).partition("/")[0] for key in keys)
    return {
        # The source's own quarantine has what it refused before its tenants had keys.
        "waiting": len(keys) + len(Quarantine(services, source.name).waiting()),
        "has_more": len(stored) > MOST_REQUESTS,
        "tenants": counts.most_common(_TENANTS_LISTED),
        "other_tenants": max(0, len(counts) - _TENANTS_LISTED),
    }


def _unexpired(services: Services, keys: Iterable[str]) -> list[str]:
    named = cache(partial(Quarantine, services))
    return [key for key in keys if not named(key.split("/")[1]).is_expired(key)]


def retry(target: Target, query: Query) -> dict[str, int]:
    services, seen = target.services, read(query, Seen)
    source = services.config.source(seen.source)
    with audit.counting(target, "quarantine retry", source=seen.source, tenant=seen.tenant, via="console") as passed:
        retried = quarantine.retry(services, source, tenant=seen.tenant, on_passed=passed)
    gone = max(0, seen.waiting - sum(retried))
    in_all = quarantine.recovered_earlier(services, source, seen.tenant) if gone else 0
    return retried._asdict() | {"gone": gone, "in_all": in_all}


def clear(target: Target, query: Query) -> dict[str, int]:
    services, seen = target.services, read(query, Seen)
    stored = partial(quarantine.stored, services, services.config.source(seen.source).name, seen.tenant)
    keys = stored()
    if len(_unexpired(services, keys)) > seen.waiting:
        raise InboxError("Nothing was deleted, because more requests have been refused since you looked.")
    with audit.counting(target, "quarantine clear", source=seen.source, tenant=seen.tenant, via="console") as deleted:
        try:
            quarantine.remove(services, keys)
        except AWS_ERRORS:  # Requests are deleted in parallel, so only a new listing shows how many are gone.
            deleted(len(set(keys).difference(stored())))
            raise
        deleted(len(keys))
    return {"deleted": len(keys)}
