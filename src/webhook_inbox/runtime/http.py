"""The HTTP client for everything but AWS. It checks TLS certificates and follows no redirect."""

import re
from collections.abc import Callable, Mapping
from email.utils import mktime_tz, parsedate_tz
from http import client
from typing import NamedTuple
from urllib.parse import urlsplit

from webhook_inbox.senders import Delivery, Reply

Post = Callable[[Delivery], Reply]

# Replies to webhooks are shorter than this, and the other server must not be able to fill our memory.
_LONGEST_REPLY = 64 * 1024
# AWS's standard WAF rules block a request that has no user agent, and so does Discord.
_USER_AGENT = "webhook-inbox"


class Response(NamedTuple):
    status: int
    headers: dict[str, str]
    """The names of the headers are in lower case."""
    body: bytes
    is_cut_short: bool
    """Whether the body is shorter than its Content-Length."""


def request(
    method: str, url: str, headers: Mapping[str, str], body: bytes | None, timeout: float, limit: int = _LONGEST_REPLY
) -> Response:
    """Send a request, and read at most `limit` bytes of the reply. Raises OSError if no reply comes."""
    parts = urlsplit(url)
    target = parts.path or "/"
    if parts.query:
        target += f"?{parts.query}"
    connect = client.HTTPSConnection if parts.scheme == "https" else client.HTTPConnection
    connection = connect(parts.netloc, timeout=timeout)
    if "user-agent" not in map(str.lower, headers):
        headers = {"user-agent": _USER_AGENT, **headers}
    try:
        connection.request(method, target, body, headers)
        reply = connection.getresponse()
        content = reply.read(limit)
    except client.HTTPException as error:
        raise ConnectionError(type(error).__name__) from None
    finally:
        connection.close()
    answered = {name.lower(): value for name, value in reply.getheaders()}
    return Response(reply.status, answered, content, is_cut_short=bool(reply.length))


def post(delivery: Delivery, timeout: float = 10) -> Reply:
    """Send a composed delivery as its sender would."""
    url = urlsplit(delivery.url)._replace(query=delivery.query).geturl()
    response = request(delivery.method, url, delivery.headers, delivery.body, timeout)
    return Reply(response.status, response.body.decode(errors="replace"), response.headers)


def retry_after(headers: Mapping[str, str], now: float) -> float | None:
    """Return the seconds that a reply's Retry-After asks us to wait, or None if it holds neither seconds nor a date."""
    asked = headers.get("retry-after", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", asked):
        return float(asked)
    date = parsedate_tz(asked)
    if date is None:
        return None
    try:
        return mktime_tz(date) - now
    except (ValueError, OverflowError):  # The year is out of range.
        return None
