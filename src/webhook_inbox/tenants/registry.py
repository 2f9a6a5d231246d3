"""Adds, removes and erases one source's tenants. It uses only the tenant table, which is all that a client reaches."""

from collections.abc import Callable, Mapping
from typing import Self

import msgspec
from msgspec.structs import replace

from webhook_inbox.aws.dynamodb.table import Table
from webhook_inbox.config import Source
from webhook_inbox.errors import ConfigError, InboxError, InvalidInput
from webhook_inbox.model import tenants
from webhook_inbox.model.item import Format3Item, digest, random_id
from webhook_inbox.model.tenants import Action, TenantRequest, checked_name
from webhook_inbox.model.versions import UPGRADE
from webhook_inbox.runtime.keyring import MAX_KEYS
from webhook_inbox.runtime.services import Services
from webhook_inbox.senders import Key, Sender
from webhook_inbox.senders.verify.keys import check_key
from webhook_inbox.tenants import keys
from webhook_inbox.tenants.keys import LONGEST_KEY, TenantKeys
from webhook_inbox.units import Clock

SETTINGS = "sources"


class SourceSettings(Format3Item, frozen=True, kw_only=True, tag="tenant-source"):
    """What a client needs to know of a source, since it has no inbox.toml. The watchdog stores it."""

    pk: str = SETTINGS
    name: str
    url: str = ""
    has_tenant_keys: bool = False
    sender: str = ""
    """The sender's declaration, as JSON."""
    digest: str = ""
    """A hash of all the source's settings. When it changes, the tenants' refused requests are verified again."""
    told_at: float = 0
    """When the owner was last told of tenants whose deliveries are refused."""

    @classmethod
    def of(cls, services: Services, source: Source) -> Self:
        if not source.tenants:
            raise ConfigError(f'Source "{source.name}" has no tenants. Set `tenants` for it in inbox.toml.')
        return cls(
            name=source.name,
            url=source.url or services.stack.url(source.paths[0]),
            has_tenant_keys=source.has_tenant_keys,
            sender=msgspec.json.encode(source.sender).decode(),
            digest=digest(msgspec.json.encode(source, order="sorted").decode()),
        )

    @property
    def sk(self) -> str:
        return self.name


class Tenants:
    """The tenants of one source. If they share its key, only `erase` and `is_erased` apply."""

    def __init__(
        self, table: Callable[[], Table], source: str, settings: Callable[[], SourceSettings], clock: Clock
    ) -> None:
        self._table, self._source, self._settings, self._clock = table, source, settings, clock

    @classmethod
    def of(cls, services: Services, name: str) -> Self:
        """Use a source of inbox.toml. Raises ConfigError if it has no tenants."""
        settings = SourceSettings.of(services, services.config.source(name))
        return cls(lambda: services.tenant_table, name, lambda: settings, services.clock)

    def url(self, name: str) -> str:
        """Return the URL to which the tenant's sender must post. It answers 404 until the tenant has a key."""
        return f"{self.check_own_keys().url.rstrip('/')}/{checked_name(name)}"

    def add_key(self, name: str, secret: str, parts: Mapping[str, str] | None = None) -> str:
        """Give the tenant a signing key, which also adds a new tenant, and return the key's id.

        The key works within five seconds, and the tenant's other keys stay valid. Deliveries that were refused for want
        of it are recovered. `parts` are a key's named parts, if its sender has any. It is safe to repeat.
        """
        key = self._checked_key(secret, dict(parts or {}))

        def add(held: tuple[Key, ...]) -> tuple[Key, ...]:
            same = [each for each in held if (each.secret, each.parts) == (key.secret, key.parts)]
            if not same and len(held) >= MAX_KEYS:
                raise InvalidInput(f"Tenant {name} has {MAX_KEYS} keys, which is the limit. Retire the old ones first.")
            return (*(same or [key]), *(each for each in held if each not in same))

        before = self._load(name)
        newest = self._change(before, add)[0]
        if before.rev:  # An unknown tenant's deliveries are not kept, so a new one has none to recover.
            self._request("recheck", name)
        return newest.id

    def retire_old_keys(self, name: str) -> None:
        """Keep only the key that was added last. The others stop working within a minute."""
        self._change(self._known(name), lambda held: held[:1])

    def names(self) -> list[str]:
        """Return the names of the tenants that have a key, in order."""
        self.check_own_keys()
        return [each.tenant for each in keys.read_all(self._table(), self._source)]

    def remove(self, name: str) -> None:
        """Delete the tenant's keys, and have its unfinished and failed jobs discarded. Its events stay.

        Within a minute its URL answers 410. Adding a key brings the tenant back.
        """
        self._change(self._known(name), lambda _: ())
        self._request("removal", name)

    def erase(self, name: str) -> None:
        """Have the watchdog erase all that has arrived for the tenant. Later deliveries are stored as usual."""
        self._settings()
        self._request("erasure", checked_name(name))

    def is_erased(self, name: str) -> bool:
        """Whether the last erasure of the tenant has finished, which takes at least five minutes."""
        self._settings()
        return self._table().load(TenantRequest.of("erasure", self._source, checked_name(name))).is_finished

    def check_own_keys(self) -> SourceSettings:
        """Return the source's settings, or raise ConfigError if its tenants share a key."""
        settings = self._settings()
        if not settings.has_tenant_keys:
            raise ConfigError(
                f'The tenants of "{self._source}" have no keys or URLs of their own, so they are not added or removed. '
                'That needs tenants = "own-keys" in inbox.toml.'
            )
        return settings

    def _checked_key(self, secret: object, parts: dict[str, str]) -> Key:
        try:
            sender = msgspec.json.decode(self.check_own_keys().sender, type=Sender)
        except msgspec.ValidationError:
            raise InboxError(f"The stack runs a newer Webhook Inbox than this client. {UPGRADE}") from None
        if not (isinstance(secret, str) and all(isinstance(part, str) for part in parts.values())):
            raise InvalidInput("Nothing was stored: give the key as text.")
        if len(secret) + sum(map(len, parts.values())) > LONGEST_KEY:
            raise InvalidInput(f"Nothing was stored: the key has over {LONGEST_KEY:,} characters. Copy only the key.")
        key = Key(random_id()[:8], secret, parts, self._clock())
        try:
            check_key(sender, key)
        except ValueError as error:
            raise InvalidInput(f"Nothing was stored: {error}") from None
        return key

    def _load(self, name: str) -> TenantKeys:
        self.check_own_keys()
        return self._table().load(TenantKeys.of(self._source, checked_name(name)))

    def _known(self, name: str) -> TenantKeys:
        item = self._load(name)
        if not item.rev:
            raise InvalidInput(f'"{self._source}" has no tenant "{name}". Letter case counts.')
        return item

    def _change(self, item: TenantKeys, rule: Callable[[tuple[Key, ...]], tuple[Key, ...]]) -> tuple[Key, ...]:
        def with_keys(item: TenantKeys) -> TenantKeys:
            held = rule(item.keys)
            if held and not item.keys:
                item = replace(item, added_at=self._clock())
            return replace(item, keys=held)

        written = self._table().change(item, with_keys)
        return written.keys if written else ()

    def _request(self, action: Action, name: str) -> None:
        request_for(self._table(), action, self._source, name, self._clock())


def request_for(table: Table, action: Action, source: str, tenant: str, now: float) -> None:
    table.change(table.load(TenantRequest.of(action, source, tenant)), lambda item: tenants.request(item, now))
