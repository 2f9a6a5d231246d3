"""Verify, store and process webhooks in your own AWS account. These names are all that a handler needs."""

from typing import TYPE_CHECKING

__all__ = ["App", "Event", "HandlerTimeout", "Listed", "Match", "PermanentError", "Retry", "RetryLater", "secret"]

if TYPE_CHECKING:
    from webhook_inbox.api import App, Event, HandlerTimeout, Listed, Match, PermanentError, Retry, RetryLater, secret
else:

    def __getattr__(name: str) -> object:
        """The receiver loads this module too, and must not pay for names that only handlers use."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from webhook_inbox import api

        return getattr(api, name)
