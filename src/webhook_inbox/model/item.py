"""What every item in the table has. docs/reference/stored-format.md describes the format."""

import hashlib
import os
from typing import Any, Self

from msgspec import Struct

# Every item has this sort key, except a job that has an item of its own.
ONLY_ITEM = "-"


def random_id() -> str:
    return os.urandom(8).hex()


def digest(*parts: str) -> str:
    """Hash texts of any length to a key of a fixed size, from which they cannot be read back."""
    joined = "".join(f"{len(part)}:{part}" for part in parts)
    return hashlib.sha256(joined.encode(errors="surrogatepass")).hexdigest()[:32]


def with_tenant(tenant: str | None, *parts: str) -> str:
    """Hash the parts of a key so that no two tenants share it. Without a tenant, this is `digest`."""
    return digest(*parts) if tenant is None else digest(digest(*parts), tenant)


def tenant_partition(source: str, tenant: str, *, of_remains: bool = False) -> str:
    """Name an index's partition for one tenant. Its remains are its signals and kept results, which outlast events."""
    return f"{source}#{tenant}#remains" if of_remains else f"{source}#{tenant}"


class Item(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="kind"):
    pk: str
    rev: str = ""
    """The revision. Each write sets a new one, and must name the old one. An item that was never stored has none."""
    expires: int | None = None
    """When DynamoDB may delete the item, in Unix seconds."""
    unknown: dict[str, Any] = {}
    """Stored attributes that this release has no field for. They are written back as they were."""

    @property
    def sk(self) -> str:
        return ONLY_ITEM

    @property
    def version(self) -> int:
        """The lowest format version that can express this item."""
        return 1

    def index_keys(self) -> dict[str, object]:
        """Return the attributes that put the item in an index. `codec` works out those of events and jobs."""
        return {}

    def refreshed(self, stored: Self) -> Self | None:
        """Return this item as it stands now that another writer has left `stored`, or None if that is another item."""
        return stored


class Format2Item(Item, frozen=True, kw_only=True):
    """A kind of item that format 1 does not have."""

    @property
    def version(self) -> int:
        return 2


class Format3Item(Item, frozen=True, kw_only=True):
    """A kind of item that format 2 does not have."""

    @property
    def version(self) -> int:
        return 3
