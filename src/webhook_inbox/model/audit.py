"""One change that an operator made. It names no event, and holds no payload, search text or secret."""

from typing import Literal

from webhook_inbox.model.item import Format2Item
from webhook_inbox.units import DAY

# Long enough for a yearly review to see the whole year.
KEPT_FOR = 400 * DAY

PARTITION = "audit#"

Via = Literal["cli", "console"]


class AuditEntry(Format2Item, frozen=True, kw_only=True, tag="audit"):
    pk: str = PARTITION
    at: float
    actor: str
    via: Via
    command: str
    count: int
    source: str | None = None
    name: str | None = None
    """Of the handler, key or secret that the command was about."""
