"""Serves the page and its API, and keeps other sites and other users of the machine out."""

import hmac
import secrets
import threading
from collections.abc import Callable, Iterable
from importlib.resources import files
from typing import Any

import msgspec
from werkzeug import Request, Response

from webhook_inbox.api.app import App
from webhook_inbox.aws.clients import AWS_ERRORS
from webhook_inbox.errors import ConfigError, InboxError
from webhook_inbox.tools import http_server
from webhook_inbox.tools.admin.target import Target
from webhook_inbox.tools.console.api import Api
from webhook_inbox.tools.console.connection import Connection
from webhook_inbox.tools.console.queries import Query

# A request for any other host comes from a site that has pointed its own DNS at this machine, and is refused.
# The port is not checked, because a tunnel may change it.
_OWN_HOSTS = ("127.0.0.1", "localhost")
_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    # Trusted types make the browser refuse to parse any string as markup.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Server:
    """The console's HTTP server, which starts listening as soon as it is constructed."""

    def __init__(self, connection: Connection, api: Api, port: int) -> None:
        self._connection = connection
        self._api = api
        self._files = {f"/{file.name}": file for file in (files(__package__) / "static").iterdir()}
        self._token = secrets.token_urlsafe(32)
        self._stopped = threading.Event()
        self._http = http_server.serve(self._application, port)
        self.url = f"http://127.0.0.1:{self._http.port}/#{self._token}"
        """The link to open. The token is in the fragment, because a browser never sends that part in a request."""

    def serve_forever(self) -> None:
        """Block until `shutdown` or an interrupt."""
        self._stopped.wait()

    def shutdown(self) -> None:
        self._http.shutdown()
        self._api.bulk.stop()
        self._api.catch_ups.stop()
        self._stopped.set()

    def _application(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        response = self._respond(Request(environ))
        response.headers.update(_HEADERS)
        return response(environ, start_response)

    def _respond(self, request: Request) -> Response:
        if request.headers.get("Host", "").partition(":")[0] not in _OWN_HOSTS:
            return _error(403, "The console answers only at 127.0.0.1.")
        if file := self._files.get("/index.html" if request.path == "/" else request.path):
            return Response(file.read_bytes(), mimetype=_MEDIA_TYPES.get(file.name.rpartition(".")[2]))
        # The token comes in a header. A browser would send a cookie to every port of this host, on behalf of any site.
        given = request.headers.get("Authorization", "")
        if not hmac.compare_digest(given.encode(), f"Bearer {self._token}".encode()):
            return _error(401, "Open the whole link that `inbox console` printed. Each run makes a new one.")
        return self._answer(request)

    def _answer(self, request: Request) -> Response:
        name = f"{request.method} {request.path}"
        if name not in self._api.reads | self._api.changes | self._api.without_target:
            return _error(404, "The console has no such call.")
        try:
            result = self._call(name, request.args.to_dict() | msgspec.json.decode(request.data or b"{}", type=Query))
        except (ConfigError, msgspec.DecodeError) as error:
            return _error(400, str(error))
        except InboxError as error:
            return _error(409, str(error))
        except AWS_ERRORS as error:
            return _error(502, self._connection.explain(error))
        if isinstance(result, bytes):
            return Response(result, mimetype="application/octet-stream")
        return _json(200, result)

    def _call(self, name: str, query: Query) -> object:
        if name in self._api.without_target:
            return self._api.without_target[name]()
        target = self._connection.target()
        if name in self._api.reads:
            return self._api.reads[name](target, query)
        target.check_changeable()
        return self._api.changes[name](target, query)


def serve(connection: Connection, load_routes: Callable[[Target], App], port: int = 0) -> Server:
    return Server(connection, Api(load_routes), port)


def _json(status: int, value: object) -> Response:
    return Response(msgspec.json.encode(value), status, mimetype="application/json")


def _error(status: int, message: str) -> Response:
    return _json(status, {"error": message})
