"""The former home of these types."""

from webhook_inbox.api.app import Debounce, Limits

__all__ = ["Debounce", "Limits"]
