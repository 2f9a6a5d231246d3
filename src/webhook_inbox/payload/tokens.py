"""The old home of `may_hold`."""

from webhook_inbox.payload.search import may_hold

__all__ = ["may_hold"]
