"""Format versions. Items, spool objects and secrets each carry the lowest version that can express them.

Every write replaces the whole, so code that rewrote a later version would erase the fields that it does not know.
"""

from typing import TypeVar

import msgspec

from webhook_inbox.errors import InboxError

T = TypeVar("T")

# This release reads each kind of thing up to this version.
LATEST = {"item": 3, "spool object": 3, "secret": 1}

UPGRADE = "Install the newer library: `make setup` does, in the project from which it was deployed."


class LaterVersion(InboxError):
    """A newer release stored the item, object or secret, so it is left untouched."""


class _Versioned(msgspec.Struct):
    v: int = 1


def check_version(what: str, version: int) -> None:
    if version > LATEST[what]:
        raise LaterVersion(
            f"A newer Webhook Inbox stored this {what} in format {version}, and this one reads up to {LATEST[what]}. "
            f"It was left untouched. {UPGRADE}"
        )


def decode_json(what: str, data: bytes | str, kind: type[T]) -> T:
    """Decode stored JSON. The version is checked first, since a later one may have any shape."""
    check_version(what, msgspec.json.decode(data, type=_Versioned).v)
    return msgspec.json.decode(data, type=kind)
