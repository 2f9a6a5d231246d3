"""The old home of what is now in `environment`."""

from webhook_inbox.tools.local.environment import key_from_environment as key_from_environment
