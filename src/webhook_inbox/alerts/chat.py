"""The chat webhook, and what is known of it by those who may not read its URL."""

from itertools import takewhile
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from webhook_inbox.model.item import Format2Item

ChatFormat = Literal["slack", "teams", "discord", "json"]

# `inbox alerts test` looks for its own message among these, while alarms may be arriving.
_REMEMBERED = 10


class Webhook(Struct, frozen=True):
    """What the notifier's secret holds."""

    v: int = 1
    url: str = ""
    format: ChatFormat | None = None


class Posting(Struct, frozen=True):
    message_id: str
    error: str
    """Empty if the webhook took the message."""


class ChatState(Format2Item, frozen=True, kw_only=True, tag="chat"):
    pk: str = "control#chat"
    format: ChatFormat | None = None
    """None while there is no webhook."""
    postings: tuple[Posting, ...] = ()
    """Latest first."""

    @property
    def error(self) -> str:
        return self.postings[0].error if self.postings else ""

    def has_missed_other_than(self, message_id: str) -> bool:
        """Since the webhook last took a message."""
        return any(each.message_id != message_id for each in takewhile(lambda each: each.error, self.postings))

    def after(self, posting: Posting, format: ChatFormat | None) -> "ChatState":
        return replace(self, format=format, postings=(posting, *self.postings)[:_REMEMBERED])
