"""The former home of these names."""

from webhook_inbox.catch_up.checks import listing_mistakes as mistakes

__all__ = ["mistakes"]
