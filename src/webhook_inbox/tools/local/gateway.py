"""The old home of what is now in `dev_server`."""

from webhook_inbox.tools.local.dev_server import answer_as_gateway

answer = answer_as_gateway
