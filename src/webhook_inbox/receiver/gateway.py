"""Converts API Gateway's events to deliveries, and replies to its responses, for REST APIs and HTTP APIs alike."""

import base64
from typing import Any
from urllib.parse import quote, urlencode

from webhook_inbox.config import Source
from webhook_inbox.senders import Delivery, Reply
from webhook_inbox.senders.extract.events import is_tenant_name

GatewayEvent = dict[str, Any]


def path_of(event: GatewayEvent) -> str:
    """Return the segment of the URL's path that names the source."""
    whole = event.get("rawPath") or event.get("path") or ""
    return str((event.get("pathParameters") or {}).get("source") or whole.rstrip("/").rpartition("/")[2])


def rest_of(event: GatewayEvent) -> str:
    """Return the part of the URL's path that follows the source's segment."""
    return str((event.get("pathParameters") or {}).get("rest") or "").strip("/")


def split_rest(source: Source, rest: str) -> tuple[str, str]:
    """Return the tenant and the sub-path. Only a tenant that has its own keys is in the URL."""
    if not source.has_tenant_keys:
        return "", rest
    tenant, _, subpath = rest.partition("/")
    return tenant, subpath


def serves(source: Source, rest: str) -> bool:
    """Return whether this is the source's or a tenant's own URL, or a sub-path of it that the sender declares."""
    tenant, subpath = split_rest(source, rest)
    if source.has_tenant_keys and not is_tenant_name(tenant):
        return False
    return not subpath or source.sender.route_of(subpath) is not None


def arrived_at(event: GatewayEvent) -> float | None:
    context = event.get("requestContext") or {}
    milliseconds = context.get("requestTimeEpoch") or context.get("timeEpoch")
    return milliseconds / 1000 if isinstance(milliseconds, int) else None


def delivery_of(event: GatewayEvent, source: Source) -> Delivery:
    """Return the request, with its body as the bytes that arrived. Raises ValueError if the body cannot be decoded."""
    context = event.get("requestContext") or {}
    headers = _headers(event)
    body = event.get("body") or ""
    tenant, subpath = split_rest(source, rest_of(event))
    return Delivery(
        method=event.get("httpMethod") or (context.get("http") or {}).get("method") or "",
        headers=headers,
        body=base64.b64decode(body, validate=True) if event.get("isBase64Encoded") else body.encode(),
        url=_public_url(event, source, headers.get("x-forwarded-proto", "https")),
        query=_query(event),
        path=subpath,
        tenant=tenant,
    )


def _headers(event: GatewayEvent) -> dict[str, str]:
    """Return the headers, with names in lower case.

    A REST API keeps only the last value of a repeated header in `headers`, so the values are joined as an HTTP API
    joins them.
    """
    listed = event.get("multiValueHeaders") or {}
    repeated = {name: ",".join(values) for name, values in listed.items() if len(values or ()) > 1}
    headers = (event.get("headers") or {}) | repeated
    return {name.lower(): value for name, value in headers.items() if value is not None}


def _public_url(event: GatewayEvent, source: Source, scheme: str) -> str:
    """Return the source's `url`, or else the URL that the gateway was called at. No header can change the host."""
    if source.url:
        return source.url_for(path_of(event), rest_of(event))
    context = event.get("requestContext") or {}
    path = event.get("rawPath") or context.get("path") or event.get("path") or ""
    if scheme != "http":
        scheme = "https"
    return f"{scheme}://{context.get('domainName', '')}{path}"


def _query(event: GatewayEvent) -> str:
    if "rawQueryString" in event:
        return event["rawQueryString"] or ""
    # A REST API decodes the query and may reorder it, so this is a best guess at what was signed.
    values = event.get("multiValueQueryStringParameters") or event.get("queryStringParameters") or {}
    return urlencode(values, doseq=True, quote_via=quote)


def response_of(reply: Reply) -> GatewayEvent:
    return {
        "statusCode": reply.status,
        "headers": reply.headers,
        "body": reply.body,
        "isBase64Encoded": False,
    }
