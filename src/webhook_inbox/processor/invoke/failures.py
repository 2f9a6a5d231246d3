"""The former home of these names."""

from webhook_inbox.processor.invoke.calling import Failure, classify

__all__ = ["Failure", "classify"]
