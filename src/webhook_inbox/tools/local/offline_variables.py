"""The old home of what is now in `resources`."""

from webhook_inbox.tools.local.resources import offline_variables as offline_variables
