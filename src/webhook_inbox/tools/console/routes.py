"""`Routes` is in `connection`."""

from webhook_inbox.tools.console.connection import Routes

__all__ = ["Routes"]
