"""The web console is a page on 127.0.0.1 that acts with the operator's own credentials."""

from webhook_inbox.tools.console.connection import Connection
from webhook_inbox.tools.console.server import Server, serve

__all__ = ["Connection", "Server", "serve"]
