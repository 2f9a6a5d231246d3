"""The `handler-secret` commands are in `keys`."""

from webhook_inbox.tools.cli.keys import handler_secret

__all__ = ["handler_secret"]
