"""The former home of these names."""

from webhook_inbox.quarantine.counters import (
    MOST_BYTES,
    MOST_REQUESTS,
    REMEMBERED_FOR,
    Counted,
    Losses,
    Occupancy,
    Refusals,
)
from webhook_inbox.quarantine.store import Recheck, RefusedRequest

__all__ = [
    "MOST_BYTES",
    "MOST_REQUESTS",
    "REMEMBERED_FOR",
    "Counted",
    "Losses",
    "Occupancy",
    "Recheck",
    "Refusals",
    "RefusedRequest",
]
