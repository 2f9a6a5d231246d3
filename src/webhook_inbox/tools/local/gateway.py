"""Stands in for API Gateway. It is all that the port of `inbox dev` serves, and so all that a tunnel exposes."""

from werkzeug import Request, Response

from webhook_inbox.senders import Delivery
from webhook_inbox.tools.local.engine import Engine


def answer(engine: Engine, request: Request, base_url: str) -> Response:
    sources = (*engine.config.sources.values(), engine.config.canary)
    segment, _, subpath = request.path.strip("/").partition("/")
    source = next((each for each in sources if segment in each.paths), None)
    if source is None or (subpath and source.sender.route_of(subpath) is None):
        return Response("Not Found", 404)
    headers = {name.lower(): value for name, value in request.headers.items()}
    query = request.query_string.decode("latin-1")
    body = _body(request, source.max_body)
    reply = engine.post(Delivery(request.method, headers, body, base_url + request.path, query, path=subpath))
    return Response(reply.body, reply.status, reply.headers)


def _body(request: Request, limit: int) -> bytes:
    """One byte past the limit is enough for the receiver to refuse it, so blanks stand for one declared larger."""
    if (request.content_length or 0) > limit:
        return bytes(limit + 1)
    request.max_content_length = limit + 1  # A chunked body declares no length.
    return request.get_data()
