"""The former home of `AMAZON_ROOTS`."""

from webhook_inbox.aws.clients import AMAZON_ROOTS

__all__ = ["AMAZON_ROOTS"]
