"""The former home of two readers of inbox.toml."""

from webhook_inbox.config.inbox_toml import read_day_off, read_openings

__all__ = ["read_day_off", "read_openings"]
