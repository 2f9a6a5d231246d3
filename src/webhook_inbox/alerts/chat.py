"""The chat webhook's secret, and the item that tells operators about it, since only the notifier may read the URL."""

from itertools import takewhile
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from webhook_inbox.model.item import Format2Item

ChatFormat = Literal["slack", "teams", "discord", "json"]

# The outcomes of this many posts are kept, so that `inbox alerts test` finds its own while alarms are arriving.
_REMEMBERED = 10


class Webhook(Struct, frozen=True):
    """What the notifier's secret holds."""

    v: int = 1
    url: str = ""
    format: ChatFormat | None = None


class PostOutcome(Struct, frozen=True):
    message_id: str
    error: str
    """The error is empty if the webhook took the message."""


class ChatState(Format2Item, frozen=True, kw_only=True, tag="chat"):
    pk: str = "control#chat"
    format: ChatFormat | None = None
    """The format is None while there is no webhook."""
    outcomes: tuple[PostOutcome, ...] = field(default=(), name="postings")
    """What became of the last posts, latest first."""

    @property
    def error(self) -> str:
        return self.outcomes[0].error if self.outcomes else ""

    def has_missed_other_than(self, message_id: str) -> bool:
        """Return whether the webhook has failed to take another message since it last took one."""
        return any(each.message_id != message_id for each in takewhile(lambda each: each.error, self.outcomes))

    def after(self, outcome: PostOutcome, format: ChatFormat | None) -> "ChatState":
        return replace(self, format=format, outcomes=(outcome, *self.outcomes)[:_REMEMBERED])
