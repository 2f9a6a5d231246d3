"""The JSON documents that a stack keeps in Secrets Manager: its signing keys, and its handlers' secrets."""

from collections.abc import Iterable
from typing import TypeVar

import msgspec
from msgspec import Struct

from webhook_inbox.config import Source
from webhook_inbox.errors import InboxError
from webhook_inbox.model import versions
from webhook_inbox.senders import Key
from webhook_inbox.senders.verify.algorithms import uses_public_key

T = TypeVar("T")

# A rotation needs two keys. The limit is low because the receiver tries a forged request against every key.
MAX_KEYS = 5

# A shared key of 32 bytes has this many characters in hex.
_USUAL_KEY = 64
# A 2,048-bit RSA public key has about this many characters in PEM.
_USUAL_PUBLIC_KEY = 460


class Keyring(Struct, frozen=True):
    """The signing keys of each source, newest first."""

    v: int = 1
    sources: dict[str, list[Key]] = {}


class HandlerSecrets(Struct, frozen=True):
    v: int = 1
    values: dict[str, str] = {}


def decode(kind: type[T], text: str) -> T:
    try:
        return versions.decode_json("secret", text.strip() or "{}", kind)
    except msgspec.DecodeError:
        raise InboxError(
            "The secret is not in the form that `inbox` writes. Restore its previous version, or set it to {}."
        ) from None


def encode(document: Struct) -> str:
    return msgspec.json.encode(document).decode()


def likely_size(sources: Iterable[Source]) -> int:
    """Estimate the bytes of a keyring in which each source has one key of the usual length."""
    keys = {}
    for source in sources:
        secret = "0" * (_USUAL_PUBLIC_KEY if uses_public_key(source.sender) else _USUAL_KEY)
        parts = dict.fromkeys(source.sender.parts, "0" * _USUAL_KEY)
        keys[source.name] = [Key("01234567", secret, parts, added_at=1_800_000_000.123456)]
    return len(encode(Keyring(sources=keys)))


def canary_key(text: str) -> Key:
    return Key(id="canary", secret=text)
