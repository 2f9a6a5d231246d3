"""Pauses, lists, removes, exports and erases tenants for an operator, who can also do the watchdog's first pass."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any

from msgspec.structs import replace

from webhook_inbox.config import Source
from webhook_inbox.errors import ConfigError
from webhook_inbox.model import tenants
from webhook_inbox.model.control import WatchdogState
from webhook_inbox.model.job import Lane
from webhook_inbox.model.tenants import Action, TenantPause, TenantRequest
from webhook_inbox.quarantine.tenant_refusals import TenantRefusals
from webhook_inbox.runtime import scheduler
from webhook_inbox.runtime.parallel import in_threads
from webhook_inbox.runtime.services import Services
from webhook_inbox.senders import Delivery, Key
from webhook_inbox.senders.compose.sign import compose
from webhook_inbox.tenants import keys
from webhook_inbox.tenants.keys import TenantKeys
from webhook_inbox.tenants.registry import Tenants
from webhook_inbox.tenants.sweeps import Sweep
from webhook_inbox.units import DAY, iso

# A tenant counts as being refused for this long after its last refusal.
_REFUSED_FOR = DAY


def sources_with(services: Services, only: str | None, state: WatchdogState | None = None) -> list[str]:
    """Return the sources in which to look for a tenant, including any that had tenants earlier."""
    state = state or services.table.load(WatchdogState())
    sources = services.config.with_tenants(state.with_tenants)
    if found := [name for name in sources if only in (None, name)]:
        return found
    lack = f'Source "{only}" has no tenants' if only else "No source has tenants"
    raise ConfigError(f"{lack}. Name no tenant, or set `tenants` in inbox.toml.")


def check_named(source: Source, tenant: str | None, example: str = "--tenant acme") -> None:
    """Raise unless a tenant is named where the source needs one, and only where it has any."""
    if tenant is not None:
        tenants.checked_name(tenant)
    if tenant is not None and not source.tenants:
        raise ConfigError(f'Source "{source.name}" has no tenants. Name none, or set `tenants` in inbox.toml.')
    if tenant is None and source.has_tenant_keys:
        raise ConfigError(f'Each tenant of "{source.name}" has its own keys and ids. Name one, as in {example}.')


def check_known(services: Services, source: str, tenant: str, *, even_removed: bool = False) -> None:
    """Raise for a tenant that would have its own keys, and has none."""
    settings, option = services.config.source(source), services.stack.option
    check_named(settings, tenant)
    if not settings.has_tenant_keys:
        return
    stored = services.tenant_table.load(TenantKeys.of(source, tenant))
    if not stored.rev:
        listing = f"`inbox tenants list {source}{option}`"
        raise ConfigError(f'"{source}" has no tenant "{tenant}". Letter case counts, and {listing} shows them all.')
    if not (stored.keys or even_removed):
        adding = f"`inbox secret set {source} --tenant {tenant}{option}`"
        raise ConfigError(f'Tenant "{tenant}" was removed from "{source}". {adding} brings it back.')


def compose_for(source: Source, tenant: str | None, key: Key, *, url: str, **request: Any) -> Delivery:
    """Compose a delivery that is the tenant's, by its URL or by its content. `url` is the source's own."""
    if source.has_tenant_keys and tenant:
        return replace(compose(source.sender, key, url=f"{url}/{tenant}", **request), tenant=tenant)
    return compose(source.sender, key, url=url, tenant=tenant, **request)


# Pauses


def pause(services: Services, source: str, tenant: str) -> bool:
    """Return False if the tenant was paused already."""
    check_known(services, source, tenant, even_removed=True)
    table = services.table
    pause = partial(tenants.pause, now=services.clock())
    return table.change(table.load(TenantPause.of(source, tenant)), pause) is not None


def resume(services: Services, source: str, tenant: str) -> bool:
    """End the pause and wake the first jobs, leaving the rest to the watchdog. Return False if there was no pause."""
    table = services.table
    if not table.change(
        table.load(TenantPause.of(source, tenant)), lambda item: tenants.resume(item, services.clock())
    ):
        check_named(services.config.source(source), tenant)
        return False
    next(scheduler.wake_parked(services, services.indexes(), source, tenant, in_threads), None)
    return True


def is_paused(services: Services, source: str, tenant: str | None) -> bool:
    return bool(tenant and services.table.load(TenantPause.of(source, tenant)).paused_at)


# Listing


def paused(services: Services, source: str, limit: int | None = None) -> list[str]:
    return _in_lane(services, "tenant-paused", source, 0, limit)


def refused(services: Services, source: str, limit: int | None = None) -> list[str]:
    """Return the tenants that have had a delivery refused in the last day, and no new key since."""
    return _in_lane(services, "tenant-refused", source, services.clock() - _REFUSED_FOR, limit)


def _in_lane(services: Services, lane: Lane, source: str, since: float, limit: int | None) -> list[str]:
    entries = islice(services.indexes().of_tenants(lane, source, since), limit)
    return sorted(entry.key.rpartition("#")[2] for entry in entries)


def rows(services: Services, source: str) -> Iterator[dict[str, Any]]:
    """Describe each tenant that has its own keys."""
    registry = Tenants.of(services, source)
    registry.check_own_keys()
    on_hold = set(paused(services, source))
    blanks = (TenantRefusals.of(source, tenant) for tenant in refused(services, source))
    refusals = {each.tenant: each for each in services.table.load_all(blanks) if each.refused}
    for each in keys.read_all(services.tenant_table, source):
        latest = refusals.get(each.tenant)
        yield {
            "source": source,
            "tenant": each.tenant,
            "url": registry.url(each.tenant),
            "keys": len(each.keys),
            "paused": each.tenant in on_hold,
            "refused": latest.refused if latest else 0,
            "last_refused_at": iso(latest.last_at) if latest else None,
        }


# Requests


def first_pass(
    services: Services, action: Action, source: str, tenant: str, progress: Callable[[], object] = lambda: None
) -> Sweep:
    """Start on a request that has just been made, so that the operator sees its effect. The watchdog finishes it."""

    def has_time() -> bool:
        progress()
        return True

    sweep = Sweep(services, services.tenant_table.load(TenantRequest.of(action, source, tenant)), has_time)
    if action == "erasure":
        sweep.erase()
    else:
        sweep.discard()
    return sweep
