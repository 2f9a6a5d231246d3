"""What is kept of an erasure outside the table, so that restoring the table does not undo it."""

from collections.abc import Iterator, Sequence

from msgspec import Struct, json

from webhook_inbox.chunks import chunks
from webhook_inbox.model.item import Format2Item

FOLDER = "erasures"
# This goes before the key of a job whose reason named an erased event.
REASON = "reason#"
# The watchdog applies a record whole, and this many keys take it a few seconds.
KEYS_IN_A_RECORD = 100


class Erasure(Struct, frozen=True, kw_only=True):
    v: int = 2
    keys: Sequence[str]
    """The `pk` of each event, lock and marker. It holds a source's name and a hash, and nothing of the person."""


class ErasureProgress(Format2Item, frozen=True, kw_only=True, tag="erasures"):
    """How far the watchdog has got in applying the records to a restored table."""

    pk: str = "control#erasures"
    table: str = ""
    """The table that this progress is about. A restored copy has another name, so the watchdog starts again there."""
    applied_to: str = ""
    is_done: bool = False


def records(keys: Sequence[str]) -> Iterator[bytes]:
    for chunk in chunks(keys, KEYS_IN_A_RECORD):
        yield json.encode(Erasure(keys=chunk))
