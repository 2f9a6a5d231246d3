"""The former home of `provide_secrets`."""

from webhook_inbox.processor.invoke.user_code import provide_secrets

__all__ = ["provide_secrets"]
