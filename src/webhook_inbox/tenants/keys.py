"""The keys of tenants that have their own, as the tenant table stores them and as the receiver caches them."""

from collections import OrderedDict
from functools import partial
from typing import Self

from webhook_inbox.aws.dynamodb.table import Table
from webhook_inbox.config import Source
from webhook_inbox.model.item import Format3Item
from webhook_inbox.runtime.cache import CachedSecret
from webhook_inbox.runtime.services import Services
from webhook_inbox.senders import Key

# A receiver reads a tenant's keys again after this many seconds, so a removed key stops working within a minute.
FRESH_FOR = 55

# A key has at most this many characters. A 4,096-bit RSA public key has 800.
LONGEST_KEY = 2000

# A receiver keeps the keys of this many tenants. With five of the longest keys each, that is a fifth of its memory.
_MOST_CACHED = 20_000


class TenantKeys(Format3Item, frozen=True, kw_only=True, tag="tenant-keys"):
    """A removed tenant keeps this item with no keys, so that its URL answers 410."""

    tenant: str
    keys: tuple[Key, ...] = ()
    """Newest first."""
    added_at: float = 0
    """When the tenant was added, or last came back after a removal."""

    @classmethod
    def of(cls, source: str, tenant: str) -> Self:
        return cls(pk=f"keys#{source}", tenant=tenant)

    @property
    def sk(self) -> str:
        return self.tenant


def read(table: Table, source: str, tenant: str) -> list[Key]:
    return list(table.load(TenantKeys.of(source, tenant)).keys)


def signing(services: Services, source: Source, tenant: str | None) -> list[Key]:
    """Read the keys that verify the tenant's deliveries, newest first. Those may be the source's."""
    if source.has_tenant_keys and tenant:
        return read(services.tenant_table, source.name, tenant)
    return services.signing_keys().get(source.name, [])


def read_all(table: Table, source: str) -> list[TenantKeys]:
    """Return the source's tenants that have a key, in order of their names."""
    return [each for each in table.under(TenantKeys, TenantKeys.of(source, "").pk) if each.keys]


class KeyCache:
    """One receiver's copies of the keys of the tenants that delivered last."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._copies = OrderedDict[tuple[str, str], CachedSecret[TenantKeys]]()

    def of(self, source: str, tenant: str) -> CachedSecret[TenantKeys] | None:
        """Return None for an unknown tenant. That is not cached, so made-up names cannot push real ones out."""
        copy = self._copies.get((source, tenant))
        if copy is None:
            fetch = partial(self._services.tenant_table.load, TenantKeys.of(source, tenant))
            copy = self._services.cached(fetch, FRESH_FOR)
            if not copy.get().rev:
                return None
            self._copies[source, tenant] = copy
        self._copies.move_to_end((source, tenant))
        if len(self._copies) > _MOST_CACHED:
            self._copies.popitem(last=False)
        return copy
