"""The former home of a constant."""

from webhook_inbox.config import DEFAULT_QUARANTINE

DEFAULT_SPAN = DEFAULT_QUARANTINE
