"""The old home of what is now in `invocation`."""

from webhook_inbox.tools.local.invocation import event_for as event_for
