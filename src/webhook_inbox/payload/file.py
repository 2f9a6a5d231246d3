"""The old home of `as_json_value`."""

from webhook_inbox.payload.forms import as_json_value

__all__ = ["as_json_value"]
