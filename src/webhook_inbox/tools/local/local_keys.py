"""Gives a local inbox its keys and handler secrets, and keeps them in step with inbox.toml and the environment."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from msgspec.structs import replace

from webhook_inbox.api import handler_secrets
from webhook_inbox.aws.secrets_manager import Secret
from webhook_inbox.config import Source
from webhook_inbox.config.inbox_toml import key_variable
from webhook_inbox.errors import ConfigError
from webhook_inbox.model.item import digest
from webhook_inbox.runtime import keyring
from webhook_inbox.runtime.services import Services
from webhook_inbox.senders import Key
from webhook_inbox.senders.verify.keys import check_secret, generate_key
from webhook_inbox.tenants import keys as tenant_keys
from webhook_inbox.tenants.keys import TenantKeys
from webhook_inbox.tools.admin.keys import EXAMPLE_KEY, able_to_sign, refuse_example
from webhook_inbox.tools.local.environment import key_from_environment
from webhook_inbox.tools.local.resources import CONTAINER_KEYS, ORIGINS


def set_keys(services: Services, keys: Mapping[str, list[Key]]) -> None:
    def rule(text: str) -> str:
        ring = keyring.decode(keyring.Keyring, text)
        return keyring.encode(replace(ring, sources={**ring.sources, **keys}))

    Secret(services.clients, services.stack.keys).change(rule)


def update_keys(services: Services) -> None:
    """Give a source a new key if the source is new, or if its sender or its environment variable has changed."""
    stored, new = services.signing_keys(), {}
    with _origins(services) as origins:
        senders, variables = origins.setdefault("senders", {}), origins.setdefault("variables", {})
        for name, source in services.config.sources.items():
            if source.has_tenant_keys:
                continue
            sender = repr((source.sender.name, source.sender.algorithm, source.sender.key_form))
            given = key_from_environment(source)
            variable = digest(given.secret, *given.parts.values()) if given else None
            if name not in stored or senders.get(name) != sender:
                new[name] = [_checked(source, given)]
            elif variables.get(name) != variable:
                # Only keys that a command added have `added_at`, and they stay.
                new[name] = [key for key in stored[name] if key.added_at]
                if given or not new[name]:
                    new[name].insert(0, _checked(source, given))
            senders[name], variables[name] = sender, variable
        set_keys(services, new)


def of_tenant(services: Services, source: Source, tenant: str | None) -> Key:
    """Return the key to sign with, after giving a new tenant one. A removed tenant stays so, and gets a useless key."""
    if source.has_tenant_keys and tenant:
        new = replace(generate_key(source.sender), added_at=services.clock())
        services.tenant_table.put(replace(TenantKeys.of(source.name, tenant), keys=(new,)))
    return next(iter(tenant_keys.signing(services, source, tenant)), None) or generate_key(source.sender)


def copy_with_example(services: Services) -> str:
    """Copy the keys to a secret of their own, add the one that signed events/receiver.json, and return its name."""
    keys = services.signing_keys()
    for name, source in services.config.sources.items():
        if source.sender.name == "stripe":
            keys[name] = [*keys.get(name, ()), EXAMPLE_KEY]
    Secret(services.clients, CONTAINER_KEYS).overwrite(keyring.encode(keyring.Keyring(sources=keys)))
    return CONTAINER_KEYS


def update_handler_secrets(services: Services) -> None:
    """Copy the handler secrets from the environment.

    A variable overrides a secret that was set with a command. When the variable is unset, its secret is deleted.
    """
    prefix = handler_secrets.variable("")
    given = {
        handler_secrets.canonical(name.removeprefix(prefix)): value
        for name, value in os.environ.items()
        if name.startswith(prefix)
    }
    with _origins(services) as origins:

        def rule(text: str) -> str:
            document = keyring.decode(keyring.HandlerSecrets, text)
            kept = {name: value for name, value in document.values.items() if name not in origins.get("secrets", ())}
            return keyring.encode(replace(document, values=dict(sorted((kept | given).items()))))

        Secret(services.clients, services.stack.handler_secrets).change(rule)
        origins["secrets"] = sorted(given)


@contextmanager
def _origins(services: Services) -> Iterator[dict[str, Any]]:
    """Yield the record of what each key and handler secret was made from, and store it again afterwards."""
    secret = Secret(services.clients, ORIGINS)
    origins = json.loads(secret.read() or "{}")
    yield origins
    secret.change(lambda _: json.dumps(origins))


def _checked(source: Source, given: Key | None) -> Key:
    key = able_to_sign(source.sender, given) if given else generate_key(source.sender)
    try:
        check_secret(source.sender, key.secret)
        refuse_example(key)
    except ValueError as error:
        raise ConfigError(f"{key_variable(source.name)}: {error}") from None
    return key
