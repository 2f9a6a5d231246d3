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
from webhook_inbox.model.origin import verifying_key
from webhook_inbox.runtime import keyring
from webhook_inbox.runtime.keyring import HandlerSecrets, Keyring
from webhook_inbox.runtime.services import Services
from webhook_inbox.senders import Key, Sender
from webhook_inbox.senders.compose.stand_ins import CERTIFICATE_PART, PRIVATE_PART
from webhook_inbox.senders.types import LEARNED
from webhook_inbox.senders.verify.keys import check_key, generate_key

# A rotation needs two. A forged request is tried against every one, so there are not many more.
MAX_KEYS = 5
# A key's last use is looked for in this many of its source's latest events: about a megabyte of the index.
SEARCHED_EVENTS = 5000
_GENERATED_PARTS = (PRIVATE_PART, CERTIFICATE_PART)
# This key signed events/receiver.json. Only the receiver of `sam local invoke` is given it.
EXAMPLE_KEY = Key("example", "whsec_example")


def add(
    services: Services, source: Source, secret: str, parts: dict[str, str], *, learned: bool = False
) -> tuple[Key, bool]:
    """Returns the key as stored, and whether it is new."""
    key = Key(LEARNED * learned + random_id()[:8], secret, parts, services.clock())
    try:
        check_key(source.sender, key)
        refuse_example(key)
    except ValueError as error:
        raise ConfigError(f"Nothing was stored: {error}") from None
    key = able_to_sign(source.sender, key) if services.stack.is_local else key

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
    """For local mode. If the key only names an account, such as an SNS topic, a generated pair does the signing."""
    if sender.signer is None:
        return key
    generated = generate_key(sender).parts
    return replace(key, parts={name: generated[name] for name in _GENERATED_PARTS} | key.parts)


def _entered(parts: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in parts.items() if name not in _GENERATED_PARTS}


def retire(services: Services, source: str, key_id: str, *, even_the_last: bool = False) -> None:
    def rule(keys: list[Key]) -> list[Key]:
        left = [key for key in keys if key.id != key_id]
        if keys and not left and not even_the_last and source in services.config.sources:
            raise InboxError(
                f"This is the last key of {source}, and without it every delivery gets 503. "
                "Set another first, or add --force if it has leaked."
            )
        return left

    _change(services, source, rule)


def last_uses(services: Services, source: str, keys: list[Key]) -> dict[str, float]:
    """When each key last verified a new event, as far as the search goes. The latest comes first."""
    indexes = services.indexes(services.table.load(WatchdogState()))
    wanted, found = {key.id for key in keys}, dict[str, float]()
    for entry in islice(indexes.timeline([source]), SEARCHED_EVENTS):
        if (key_id := verifying_key(entry.key_id)) in wanted:
            found.setdefault(key_id, entry.received_at)
        if all(key.id in found or key.added_at > entry.received_at for key in keys):
            break
    return found


def _change(services: Services, source: str, rule: Callable[[list[Key]], list[Key]]) -> list[Key]:
    """Returns the source's keys as they then stand."""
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
    """The error does not quote it, since "name=value" is the likely mistake."""
    if not re.fullmatch("[a-z0-9_]{1,64}", canonical(name)):
        raise ConfigError('A name is up to 64 letters, digits, "-" and "_", such as "database-url".')
    return canonical(name)


def set_handler_secret(services: Services, name: str, value: str) -> None:
    if not value.strip():
        raise ConfigError("Nothing was stored: the value is empty. Type it at the prompt, or pipe it in.")
    _change_values(services, lambda values: values | {handler_secret_name(name): value})


def remove_handler_secret(services: Services, name: str) -> None:
    gone, names = handler_secret_name(name), handler_secret_names(services)
    if gone not in names:
        raise InboxError(f'No secret "{name}".{suggest(gone, names)} There are: {", ".join(names) or "none"}.')
    _change_values(services, lambda values: {other: values[other] for other in values if other != gone})


def _change_values(services: Services, rule: Callable[[dict[str, str]], dict[str, str]]) -> None:
    def on_text(text: str) -> str:
        document = keyring.decode(HandlerSecrets, text)
        return keyring.encode(replace(document, values=rule(document.values)))

    Secret(services.clients, services.stack.handler_secrets).change(on_text)
