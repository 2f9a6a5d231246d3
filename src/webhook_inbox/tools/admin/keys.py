"""Adds and retires signing keys, and sets the handlers' own secrets."""

import re
from collections.abc import Callable
from itertools import islice

from msgspec.structs import replace

from webhook_inbox.api.handler_secrets import canonical
from webhook_inbox.aws.secrets_manager import Secret
from webhook_inbox.config import Source
from webhook_inbox.errors import ConfigError, InboxError, suggest
from webhook_inbox.model.control import WatchdogState
from webhook_inbox.model.item import random_id
from webhook_inbox.runtime import keyring
from webhook_inbox.runtime.keyring import MAX_KEYS, HandlerSecrets, Keyring
from webhook_inbox.runtime.services import Services
from webhook_inbox.senders import Key, Sender
from webhook_inbox.senders.compose.stand_ins import CERTIFICATE_PART, PRIVATE_PART
from webhook_inbox.senders.types import LEARNED
from webhook_inbox.senders.verify.keys import check_key, generate_key
from webhook_inbox.tenants.keys import TenantKeys

# The search for a key's last use reads this many of its source's latest events, about a megabyte of the index.
SEARCHED_EVENTS = 5000
_GENERATED_PARTS = (PRIVATE_PART, CERTIFICATE_PART)
# This key signed events/receiver.json. Only the receiver of `sam local invoke` is given it.
EXAMPLE_KEY = Key("example", "whsec_example")


def add(
    services: Services, source: Source, secret: str, parts: dict[str, str], *, learned: bool = False
) -> tuple[Key, bool]:
    """Store a key unless the source has it already. Returns the stored key, and whether it is new.

    `learned` marks a key that the sender offered in a request, as opposed to one that the owner typed.
    """
    key_id = random_id()[:8]
    if learned:
        key_id = LEARNED + key_id
    key = Key(key_id, secret, parts, services.clock())
    try:
        check_key(source.sender, key)
        refuse_example(key)
    except ValueError as error:
        raise ConfigError(f"Nothing was stored: {error}") from None
    if services.stack.is_local:
        key = able_to_sign(source.sender, key)

    def same(keys: list[Key]) -> Key | None:
        return next((each for each in keys if (each.secret, _entered(each.parts)) == (secret, _entered(parts))), None)

    def rule(keys: list[Key]) -> list[Key]:
        if same(keys):
            return keys
        if len(keys) >= MAX_KEYS:
            retire = f"`inbox secret retire {source.name}{services.stack.option}`"
            raise InboxError(f"{source.name} has {MAX_KEYS} keys, which is the limit. Run {retire} first.")
        return [key, *keys]

    kept = same(_change(services, source.name, rule)) or key
    return kept, kept.id == key.id


def refuse_example(key: Key) -> None:
    if key.secret == EXAMPLE_KEY.secret:
        raise ValueError("the key of events/receiver.json is published, so anyone could sign with it. Use another.")


def able_to_sign(sender: Sender, key: Key) -> Key:
    """Return a key with which local mode can sign test events.

    Some keys only name an account, such as an SNS topic. Those get a generated private key and certificate.
    """
    if sender.signer is None:
        return key
    generated = generate_key(sender).parts
    return replace(key, parts={name: generated[name] for name in _GENERATED_PARTS} | key.parts)


def _entered(parts: dict[str, str]) -> dict[str, str]:
    """Return the parts that a person entered, without those that `able_to_sign` generated."""
    return {name: value for name, value in parts.items() if name not in _GENERATED_PARTS}


def retire(
    services: Services, source: str, key_id: str, *, even_the_last: bool = False, tenant: str | None = None
) -> None:
    if tenant:
        _retire_tenants(services, source, tenant, key_id)
        return

    def rule(keys: list[Key]) -> list[Key]:
        left = [key for key in keys if key.id != key_id]
        if keys and not left and not even_the_last and source in services.config.sources:
            raise InboxError(
                f"This is the last key of {source}, and without it every delivery gets 503. "
                "Set another first, or add --force if it has leaked."
            )
        return left

    _change(services, source, rule)


def _retire_tenants(services: Services, source: str, tenant: str, key_id: str) -> None:
    def rule(item: TenantKeys) -> TenantKeys:
        left = tuple(key for key in item.keys if key.id != key_id)
        if not left:
            remove = f"`inbox tenants remove {source} {tenant}{services.stack.option}`"
            raise InboxError(f"This is the last key of {tenant}. Set another first, or run {remove}.")
        return replace(item, keys=left)

    services.tenant_table.change(services.tenant_table.load(TenantKeys.of(source, tenant)), rule)


def last_uses(services: Services, source: str, keys: list[Key], tenant: str | None = None) -> dict[str, float]:
    """Return when each key last verified a new event, by key id and latest first. Keys not found are left out."""
    indexes = services.indexes(services.table.load(WatchdogState()))
    wanted = {key.id for key in keys}
    found: dict[str, float] = {}
    entries = indexes.of_tenant(source, tenant) if tenant else indexes.timeline([source])
    for entry in islice(entries, SEARCHED_EVENTS):
        if entry.key_id in wanted:
            found.setdefault(entry.key_id, entry.received_at)
        if found.keys() == wanted:  # A key may have recovered an event that is older than itself.
            break
    return found


def _change(services: Services, source: str, rule: Callable[[list[Key]], list[Key]]) -> list[Key]:
    """Apply `rule` to the source's keys in Secrets Manager, and return the keys that result."""
    keys: list[Key] = []

    def on_text(text: str) -> str:
        ring = keyring.decode(Keyring, text)
        keys[:] = rule(ring.sources.get(source, []))
        sources = {name: each for name, each in (ring.sources | {source: keys}).items() if each}
        return keyring.encode(replace(ring, sources=sources))

    Secret(services.clients, services.stack.keys).change(on_text)
    return keys


def handler_secret_names(services: Services) -> list[str]:
    return sorted(services.handler_secrets())


def handler_secret_name(name: str) -> str:
    """Return the name as it is stored. The error does not quote the name, since a user may have typed name=value."""
    if not re.fullmatch("[a-z0-9_]{1,64}", canonical(name)):
        raise ConfigError('A name is up to 64 letters, digits, "-" and "_", such as "database-url".')
    return canonical(name)


def set_handler_secret(services: Services, name: str, value: str) -> None:
    if not value.strip():
        raise ConfigError("Nothing was stored: the value is empty. Type it at the prompt, or pipe it in.")
    _change_values(services, lambda values: values | {handler_secret_name(name): value})


def remove_handler_secret(services: Services, name: str) -> None:
    gone = handler_secret_name(name)
    names = handler_secret_names(services)
    if gone not in names:
        raise InboxError(f'No secret "{name}".{suggest(gone, names)} There are: {", ".join(names) or "none"}.')
    _change_values(services, lambda values: {other: values[other] for other in values if other != gone})


def _change_values(services: Services, rule: Callable[[dict[str, str]], dict[str, str]]) -> None:
    def on_text(text: str) -> str:
        document = keyring.decode(HandlerSecrets, text)
        return keyring.encode(replace(document, values=rule(document.values)))

    Secret(services.clients, services.stack.handler_secrets).change(on_text)
