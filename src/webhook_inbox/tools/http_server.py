"""Serves a WSGI application from a background thread."""

import socket
import threading
from collections.abc import Callable, Iterable
from typing import Any

from werkzeug.serving import BaseWSGIServer, WSGIRequestHandler, make_server

from webhook_inbox.errors import InboxError

Application = Callable[..., Iterable[bytes]]


class _Quiet(WSGIRequestHandler):
    disable_nagle_algorithm = True

    def log(self, type: str, message: str, *args: Any) -> None:
        """Log nothing, since a request line can hold a token in its query."""


def serve(application: Application, port: int = 0) -> BaseWSGIServer:
    """Listen on 127.0.0.1."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise InboxError(f"Port {port} cannot be used: {error.strerror}. Choose another with --port.") from None
    return serve_on(listener, application)


def serve_on(listener: socket.socket, application: Application) -> BaseWSGIServer:
    with listener:
        host, port = listener.getsockname()
        server = make_server(host, port, application, True, request_handler=_Quiet, fd=listener.fileno())
    threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
    return server
