"""The interface through which a scan reads a sender's list, and the HTTP calls that the built-in clients share.

Calls go only to the configured URL. No redirect or link is ever followed, so the API key goes nowhere else.
"""

import math
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, ClassVar, NamedTuple
from urllib.parse import urlencode

from msgspec import Raw

from webhook_inbox.api.handler_secrets import secret
from webhook_inbox.api.listed import Listed, Listing
from webhook_inbox.api.retry import RetryLater
from webhook_inbox.config import CatchUp
from webhook_inbox.errors import ConfigError
from webhook_inbox.model.control import CatchUpCause
from webhook_inbox.payload import Unreadable
from webhook_inbox.payload.json_text import children, load_json
from webhook_inbox.runtime import http
from webhook_inbox.units import DAY, HOUR, MINUTE, Clock, iso

Headers = Mapping[str, str]

TIMEOUT = 20
# GitHub's largest payload is 25 MB.
_LONGEST_REPLY = 32 * 1024**2
# Most rate limits are counted by the minute, so we wait that long if the sender names no time.
_USUAL_WAIT = MINUTE
# A sender that asks for a longer wait has probably made a mistake.
_LONGEST_WAIT = DAY
# An `@app.catch_up` function has no cursor, so it is asked for an hour at a time. A long scan can then stop and resume.
_SLICE = HOUR


class Rejected(Exception):
    """The sender will not answer until the owner changes something.

    The message quotes no reply, since a reply may echo the API key.
    """

    def __init__(self, cause: CatchUpCause, detail: str) -> None:
        super().__init__(detail)
        self.cause: CatchUpCause = cause


class Json:
    """A value in a sender's reply. It keeps its text, so that a body's numbers are stored as the sender wrote them."""

    def __init__(self, text: str) -> None:
        self._text = text

    @cached_property
    def value(self) -> Any:
        return load_json(self._text)

    @property
    def raw(self) -> Raw:
        return Raw(self._text.encode())

    def __getitem__(self, name: str) -> "Json":
        """Return a field. A missing one raises KeyError, so a reply of another shape never passes for no events."""
        return dict(self._children("{"))[name]

    def __iter__(self) -> Iterator["Json"]:
        return (child for _, child in self._children("["))

    def _children(self, opening: str) -> Iterator[tuple[str, "Json"]]:
        if not self._text.startswith(opening):
            raise ConnectionError("the sender's reply has an unexpected shape")
        return ((name, Json(self._text[start:end])) for name, start, end in children(self._text))


class SenderApi:
    """A sender's JSON API. Calls are spaced out to stay within its rate limit."""

    def __init__(self, url: str, calls_a_minute: int, clock: Clock) -> None:
        self._url = url
        self._spacing = MINUTE / calls_a_minute
        self._clock = clock
        self._free_at = 0.0

    def call(self, path: str, query: Mapping[str, object], headers: Headers, form: str = "") -> tuple[Json, Headers]:
        """Send a GET, or a POST of `form`, and return the reply's body and headers.

        Empty query parameters are left out. Raises Rejected, RetryLater, or OSError for a fault that may pass.
        """
        time.sleep(max(0, self._free_at - time.monotonic()))
        self._free_at = time.monotonic() + self._spacing
        filled = urlencode({name: value for name, value in query.items() if value != ""})
        url = f"{self._url}/{path}?{filled}"
        method = "POST" if form else "GET"
        sent = {"Accept": "application/json", **headers}
        status, answered, body, _ = http.request(method, url, sent, form.encode() or None, TIMEOUT, _LONGEST_REPLY)
        self._check(status, answered, body, f"it answered {status} to /{path}")
        try:
            text = body.decode().strip()
            load_json(text)
        except (UnicodeDecodeError, Unreadable):
            raise ConnectionError(f"the reply to /{path} is not JSON, or is too large") from None
        return Json(text), answered

    def _check(self, status: int, headers: Headers, body: bytes, detail: str) -> None:
        if status == 200:
            return
        # GitHub answers 403 both when a rate limit is passed and when a permission is missing.
        if status == 429 or (status == 403 and b"rate limit" in body) or (status > 401 and "retry-after" in headers):
            raise RetryLater(self._wait(headers))
        if status in (401, 403):
            raise Rejected("key-refused", detail)
        if 300 <= status < 500 and status != 408:
            raise Rejected("request-refused", detail)
        raise ConnectionError(detail)

    def _wait(self, headers: Headers) -> float:
        """Return the whole seconds for which a rate-limited reply asks us to wait."""
        now = self._clock()
        wait = http.retry_after(headers, now)
        reset_at = headers.get("x-ratelimit-reset", "")
        if wait is None and headers.get("x-ratelimit-remaining") == "0" and reset_at.isdecimal():
            wait = int(reset_at) - now
        if wait is None:
            return _USUAL_WAIT
        return math.ceil(min(max(wait, 1), _LONGEST_WAIT))


class Endpoint(NamedTuple):
    """A webhook, as the sender describes it. The defaults stand for a sender that is not asked."""

    url: str | None = None
    is_on: bool = True
    types: Sequence[str] | None = None
    """Patterns of the event types that the webhook subscribes to."""
    created_at: float = 0
    api_version: str | None = None


class Stub(NamedTuple):
    """A row of a sender's list whose body takes another call to fetch."""

    id: str
    fetch: Callable[[], Listed | None]
    """Returns None if the sender no longer has the body. Raises the same errors as `SenderApi.call`."""


class Page(NamedTuple):
    rows: Sequence[Listed | Stub]
    cursor: str | None
    """Where the next page starts, if there is one."""


class Client(ABC):
    """Reads one source's past events from its sender."""

    keeps_for: ClassVar[float] = math.inf
    """The seconds for which the sender keeps an event in its list."""
    lists_deliveries: ClassVar[bool] = False
    """True if the sender lists what it sent to this webhook, by time of sending. False if it lists all its events."""
    partner_field: ClassVar[str] = ""
    """A field that marks a partner app's deliveries. Their events belong to other accounts, so the list lacks them."""

    def endpoints(self) -> list[Endpoint]:
        """Return the webhook that the settings name, or else all of the account's webhooks."""
        return [Endpoint()]

    @abstractmethod
    def page(self, since: int, until: int, cursor: str) -> Page:
        """Return a page of the events between two Unix times, in any order. The first page's cursor is empty."""


class BuiltInClient(Client):
    """A client that calls a sender's API with the key in a handler secret."""

    calls_a_minute: ClassVar[int]
    headers: ClassVar[Headers] = {}

    def __init__(self, settings: CatchUp, clock: Clock) -> None:
        self.settings = settings
        self.api = SenderApi(settings.api_url, self.calls_a_minute, clock)

    def key(self) -> str:
        try:
            key = secret(self.settings.secret).strip()
        except ConfigError:
            raise Rejected("key-refused", "the secret is not set") from None
        if not re.fullmatch("[!-~]+", key):  # Otherwise http.client would raise an error that quotes the key.
            raise Rejected("key-refused", "the secret is not one word of ASCII")
        return key

    def token(self) -> str:
        """Return the bearer token, which for most senders is the API key itself."""
        return self.key()

    def request(self, path: str, **query: object) -> tuple[Json, Headers]:
        return self.api.call(path, query, {"Authorization": f"Bearer {self.token()}", **self.headers})

    def get(self, path: str, **query: object) -> Json:
        return self.request(path, **query)[0]


def rfc3339(time: int) -> str:
    return iso(time).replace(".000", "")


class OwnListing(Client):
    """A client that calls the user's `@app.catch_up` function."""

    def __init__(self, listing: Listing) -> None:
        self._listing = listing

    def page(self, since: int, until: int, cursor: str) -> Page:
        start = max(since, int(cursor or 0))
        end = min(start + _SLICE, until)
        yielded = self._listing(datetime.fromtimestamp(start, UTC), datetime.fromtimestamp(end, UTC))
        rows = [each if isinstance(each, Listed) else Listed(each) for each in yielded]
        if end >= until:
            return Page(rows, None)
        # Slices overlap by a second, in case the function leaves out both ends of its period.
        return Page(rows, str(end - 1))
