"""What Lambda passes to a function: its context, and for the receiver the event from API Gateway."""

import base64
import time
from typing import Literal
from urllib.parse import parse_qs, urlsplit

from webhook_inbox.receiver.gateway import GatewayEvent
from webhook_inbox.senders import Delivery
from webhook_inbox.units import Clock


class Invocation:
    """Lambda's context object, on any clock."""

    def __init__(self, seconds: float, clock: Clock = time.time) -> None:
        self._ends_at, self._clock = clock() + seconds, clock

    def get_remaining_time_in_millis(self) -> int:
        return int((self._ends_at - self._clock()) * 1000)


def event_for(delivery: Delivery, gateway: Literal["rest", "http"] = "rest") -> GatewayEvent:
    """Return the event that API Gateway would make of the request."""
    url = urlsplit(delivery.url)
    source = url.path.rstrip("/").removesuffix(delivery.rest).rstrip("/").rpartition("/")[2]
    parameters = {"source": source}
    if delivery.rest:
        parameters["rest"] = delivery.rest
    shared = {
        "headers": {**delivery.headers, "x-forwarded-proto": url.scheme},
        "pathParameters": parameters,
        "body": base64.b64encode(delivery.body).decode(),
        "isBase64Encoded": True,
    }
    if gateway == "http":
        context = {"domainName": url.netloc, "http": {"method": delivery.method}}
        return {
            "version": "2.0",
            "rawPath": url.path,
            "rawQueryString": delivery.query,
            "requestContext": context,
            **shared,
        }
    return {
        "httpMethod": delivery.method,
        "path": url.path,
        "multiValueQueryStringParameters": parse_qs(delivery.query, keep_blank_values=True) or None,
        "requestContext": {"domainName": url.netloc, "path": url.path},
        **shared,
    }
