"""The names that a handler's author uses. They are also exported from `webhook_inbox` itself."""

from webhook_inbox.api.app import App
from webhook_inbox.api.event import Event
from webhook_inbox.api.handler_secrets import secret
from webhook_inbox.api.listed import Listed
from webhook_inbox.api.match import Match
from webhook_inbox.api.retry import HandlerTimeout, PermanentError, Retry, RetryLater

__all__ = ["App", "Event", "HandlerTimeout", "Listed", "Match", "PermanentError", "Retry", "RetryLater", "secret"]
