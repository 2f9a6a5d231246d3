"""The former home of these names."""

from webhook_inbox.catch_up.scan import internal_app

__all__ = ["internal_app"]
