"""Ready-made handlers that pass events on: `app.on("payments")(forward.to_sqs(url))`.

All three send the same JSON envelope, with the payload under `data`.
"""

import base64
import functools
import json
import re
import time
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

from webhook_inbox import payload
from webhook_inbox.api import handler_secrets
from webhook_inbox.api.app import Handler
from webhook_inbox.api.event import Event
from webhook_inbox.api.retry import PermanentError, RetryLater
from webhook_inbox.aws.clients import Clients
from webhook_inbox.config import is_private_url
from webhook_inbox.errors import ConfigError
from webhook_inbox.model.item import digest, with_tenant
from webhook_inbox.payload.formats import is_xml
from webhook_inbox.payload.forms import as_json_value
from webhook_inbox.runtime import http
from webhook_inbox.senders import Key, Reply, Sender
from webhook_inbox.senders.compose.sign import compose
from webhook_inbox.senders.declare import catalogue
from webhook_inbox.senders.verify.keys import check_key
from webhook_inbox.units import DAY, Duration, iso, seconds

# Retry-After is obeyed only up to this limit. Waiting raises no alarm, so a mistaken header could park an event unseen.
_LONGEST_WAIT = DAY
# A retry cannot succeed after these statuses.
_PERMANENT = {410: "the endpoint is gone", 413: "the event is too large for it"}
# An error quotes this many characters of a refusal, which is enough for a reason and too few for a web page.
_LONGEST_REASON = 300
# A piece of a URL's path or query that is this long may be a token, so no error repeats it.
_SHORTEST_TOKEN = 12
# AWS limits a message and an entry to these many bytes, and a detail type to this many characters.
_SQS_LIMIT = 1024 * 1024
_EVENTBRIDGE_LIMIT = 1_000_000
_LONGEST_DETAIL_TYPE = 128
# These EventBridge errors blame the entry itself, so a retry cannot help. Any other error may be temporary, or be fixed
# in a policy while the event retries.
_BAD_ENTRY = ("InvalidArgument", "MalformedDetail")
# SQS refuses these two characters, which JSON allows in a string, so they are sent as JSON escapes.
_SQS_ESCAPES = {0xFFFE: r"\ufffe", 0xFFFF: r"\uffff"}


def to_http(url: str, *, secret: str, timeout: Duration = 10, allow_http: bool = False) -> Handler:
    """POST each event, signed as Standard Webhooks with the `whsec_` key in the handler secret of that name.

    `allow_http` permits an unencrypted `http://` URL, for a host on a private network such as your VPC.
    """
    target = _checked(url, allow_http)
    reply_timeout = seconds(timeout)
    sender = catalogue.entry("standard-webhooks").sender

    def forward_to_http(event: Event[Any]) -> None:
        body = _envelope(event).encode()
        signed = compose(sender, _key(sender, secret), url=url, now=time.time(), id=event.idempotency_key, body=body)
        _raise_for_status(http.post(signed, reply_timeout), target)

    return forward_to_http


def to_sqs(queue_url: str, *, group: str | None = None) -> Handler:
    """Send each event as a message.

    Events with the same value at the payload's path `group` share a message group. Without it, a FIFO queue has one
    group for each source.
    """
    clients = functools.cache(Clients)
    is_fifo = queue_url.endswith(".fifo")
    try:
        payload.check_path(group or "id")
    except ValueError as error:
        raise ConfigError(f"to_sqs: group: {error}") from None

    def forward_to_sqs(event: Event[Any]) -> None:
        message = {"QueueUrl": queue_url, "MessageBody": _envelope(event)}
        _check_size("SQS", _SQS_LIMIT, message["MessageBody"])
        if is_fifo:
            message["MessageDeduplicationId"] = _deduplication_id(event)
        if group:
            message["MessageGroupId"] = _group(event, group)
        elif is_fifo:
            message["MessageGroupId"] = digest(event.source, event.tenant) if event.tenant else event.source
        clients()("sqs").send_message(**message)

    return forward_to_sqs


def to_eventbridge(bus: str = "default") -> Handler:
    """Put each event on a bus, with the source "webhook-inbox.<source>" and its type as the detail type."""

    @functools.cache
    def client() -> Any:
        events = Clients()("events")
        events.describe_event_bus(Name=bus)  # PutEvents would accept, and drop, an event for a misspelt bus.
        return events

    def forward_to_eventbridge(event: Event[Any]) -> None:
        entry = {
            "Source": f"webhook-inbox.{event.source}",
            "DetailType": event.type[:_LONGEST_DETAIL_TYPE] or "event",
            "Detail": _envelope(event),
        }
        _check_size("EventBridge", _EVENTBRIDGE_LIMIT, "".join(entry.values()))
        reply = client().put_events(Entries=[{**entry, "EventBusName": bus}])
        if reply["FailedEntryCount"]:
            code = reply["Entries"][0]["ErrorCode"]
            problem = f"EventBridge refused the event: {code}."
            if code in _BAD_ENTRY:
                raise PermanentError(problem)
            raise ConnectionError(problem)

    return forward_to_eventbridge


def _envelope(event: Event[Any]) -> str:
    about = {
        "type": event.type,
        "timestamp": iso((event.occurred_at or event.received_at).timestamp()),
        "source": event.source,
        "id": event.id,
        "idempotency_key": event.idempotency_key,
        "headers": dict(event.headers),
    }
    if event.tenant:
        about["tenant"] = event.tenant
    data, beside = _contents(event.body, event.content_type)
    # `data` is already JSON, and is spliced in as text so that its numbers stay as the sender wrote them.
    return f'{json.dumps(about | beside)[:-1]}, "data": {data}}}'.translate(_SQS_ESCAPES)


def _contents(body: bytes, content_type: str) -> tuple[str, dict[str, Any]]:
    """Return the JSON of the envelope's `data`, and extra members for what JSON cannot hold, such as files."""

    def whole() -> dict[str, Any]:
        return {"content_type": content_type, "body_base64": base64.b64encode(body).decode()}

    try:
        data, files = payload.as_json(body, content_type), payload.files(body, content_type)
    except payload.Unreadable:
        return "null", whole()
    if is_xml(body, content_type):
        # The raw body is sent too, since JSON loses the order of XML's elements and the text between them.
        return data, whole()
    if files:
        return data, {"files": list(map(as_json_value, files))}
    return data, {}


def _checked(url: str, allow_http: bool) -> SplitResult:
    target = urlsplit(url)
    if target.username is not None:
        raise ConfigError("to_http: take the user and password out of the URL. The signature shows who is calling.")
    try:
        _ = target.port
    except ValueError:
        raise ConfigError("to_http: write the URL's port as a number up to 65535.") from None
    if target.scheme not in ("http", "https") or not target.hostname:
        raise ConfigError('to_http: write a URL that starts with "https://" and a host.')
    if not (allow_http or is_private_url(target)):
        raise ConfigError(
            'to_http: plain http sends payloads unencrypted. Write a URL that starts with "https://", '
            "or add allow_http=True if the host is on a private network."
        )
    return target


def _key(sender: Sender, name: str) -> Key:
    key = Key(name, handler_secrets.secret(name))
    try:
        check_key(sender, key)
    except ValueError as error:
        raise ConfigError(f'The secret "{name}" is not a Standard Webhooks key: {error}') from None
    return key


def _raise_for_status(reply: Reply, target: SplitResult) -> None:
    """Raise unless the reply is a success. Errors name only the host, since the rest of a URL can hold a token."""
    answer = f"{target.netloc} answered {reply.status}"
    if 200 <= reply.status < 300:
        return
    if 300 <= reply.status < 400:
        raise ConnectionError(f"{answer}, and a redirect is never followed. Give to_http the final URL.")
    if reply.status in _PERMANENT:
        raise PermanentError(f"{answer}: {_PERMANENT[reply.status]}.{_reason(reply, target)}")
    wait = http.retry_after(reply.headers, time.time())
    if wait is not None and wait > 0:
        raise RetryLater(min(wait, _LONGEST_WAIT))
    raise ConnectionError(f"{answer}.{_reason(reply, target)}")


def _reason(reply: Reply, target: SplitResult) -> str:
    """Quote the start of the reply's body on one line, without what it repeats of the URL's path and query."""
    pieces = [piece for piece in re.split("[/&=]", f"{target.path}/{target.query}") if len(piece) >= _SHORTEST_TOKEN]
    text = reply.body
    for hidden in filter(None, (target.query, target.path.rstrip("/"), *pieces)):
        text = text.replace(hidden, "...").replace(unquote(hidden), "...")
    text = " ".join(text.split())
    if len(text) > _LONGEST_REASON:
        text = text[:_LONGEST_REASON].rsplit(" ", 1)[0] + " ..."
    return f" It said: {text}" if text else ""


def _deduplication_id(event: Event[Any]) -> str:
    """Return an id that stays the same on a retry, which SQS should drop, and changes on a replay."""
    return f"{event.idempotency_key}:{event._replayed_at}" if event._replayed_at else event.idempotency_key


def _group(event: Event[Any], path: str) -> str:
    """Return the message group for the value at `path`. It is hashed, since SQS allows only 128 ASCII characters."""
    data = payload.parse(event.body, event.content_type)
    value = payload.find_id(data, path, payload.syntax_of(event.body, event.content_type))
    if not isinstance(value, str | int):
        raise PermanentError(f'The payload has no id at "{path}", which to_sqs names as its group.')
    return with_tenant(event.tenant, event.source, str(value))


def _check_size(service: str, limit: int, text: str) -> None:
    if (size := len(text.encode())) > limit:
        raise PermanentError(
            f"The event is {size:,} bytes, and {service} takes {limit:,}. "
            "Cut its source's payloads with `keep`, or forward it with to_http."
        )
