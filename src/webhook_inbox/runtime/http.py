"""Sends a composed delivery over HTTP, as its sender would."""

from collections.abc import Callable
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from urllib.parse import urlsplit

from webhook_inbox.senders import Delivery, Reply

Post = Callable[[Delivery], Reply]

# No reply to a webhook needs more, and a far end must not be able to fill our memory.
_LONGEST_REPLY = 64 * 1024
# AWS's standard WAF rules block a request that has none, and so does Discord.
_USER_AGENT = "webhook-inbox"


def post(delivery: Delivery, timeout: float = 10) -> Reply:
    """Follows no redirect. Raises OSError if no reply comes."""
    url = urlsplit(delivery.url)
    connection = (HTTPSConnection if url.scheme == "https" else HTTPConnection)(url.netloc, timeout=timeout)
    target = (url.path or "/") + (f"?{delivery.query}" if delivery.query else "")
    sent = {} if "user-agent" in map(str.lower, delivery.headers) else {"user-agent": _USER_AGENT}
    try:
        connection.request(delivery.method, target, delivery.body, {**sent, **delivery.headers})
        response = connection.getresponse()
        headers = {name.lower(): value for name, value in response.getheaders()}
        return Reply(response.status, response.read(_LONGEST_REPLY).decode(errors="replace"), headers)
    except HTTPException as error:
        raise ConnectionError(type(error).__name__) from None
    finally:
        connection.close()
