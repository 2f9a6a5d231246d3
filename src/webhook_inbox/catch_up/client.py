"""What a scan needs from a sender, and what the built-in clients share."""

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
# Most limits are counted by the minute. A wait of more than a day is taken for a mistake.
_USUAL_WAIT, _LONGEST_WAIT = MINUTE, DAY


class Rejected(Exception):
    """The sender will not answer until the owner changes something. It quotes no reply, which may echo the key."""

    def __init__(self, cause: CatchUpCause, detail: str) -> None:
        super().__init__(detail)
        self.cause: CatchUpCause = cause


class Json:
    """A value in a reply. It keeps its text, so that a body's numbers are stored as the sender wrote them."""

    def __init__(self, text: str) -> None:
        self._text = text

    @cached_property
    def value(self) -> Any:
        return load_json(self._text)

    @property
    def raw(self) -> Raw:
        return Raw(self._text.encode())

    def __getitem__(self, name: str) -> "Json":
        """Raises KeyError, so that a reply of another shape never passes for an empty list."""
        return dict(self._children("{"))[name]

    def __iter__(self) -> Iterator["Json"]:
        return (child for _, child in self._children("["))

    def _children(self, opening: str) -> Iterator[tuple[str, "Json"]]:
        if not self._text.startswith(opening):
            raise ConnectionError("the sender's reply has an unexpected shape")
        return ((name, Json(self._text[start:end])) for name, start, end in children(self._text))


class SenderApi:
    def __init__(self, url: str, calls_a_minute: int, clock: Clock) -> None:
        self._url, self._spacing, self._clock = url, MINUTE / calls_a_minute, clock
        self._free_at = 0.0

    def call(self, path: str, query: Mapping[str, object], headers: Headers, form: str = "") -> tuple[Json, Headers]:
        """A GET, or a POST of `form`. Raises Rejected, RetryLater, or OSError for a fault that may pass."""
        time.sleep(max(0, self._free_at - time.monotonic()))
        self._free_at = time.monotonic() + self._spacing
        filled = urlencode({name: value for name, value in query.items() if value != ""})
        url, method = f"{self._url}/{path}?{filled}", "POST" if form else "GET"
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
        # GitHub answers 403 both past a limit and for a lack of permission.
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
    """What the sender says of the webhook. The defaults are for a sender that is not asked."""

    url: str | None = None
    is_on: bool = True
    types: Sequence[str] | None = None
    """Patterns of the types that it subscribes to."""
    created_at: float = 0
    api_version: str | None = None


class Stub(NamedTuple):
    """A row of a list that has no body in it."""

    id: str
    fetch: Callable[[], Listed | None]
    """Gives None if the sender no longer has the body. Raises as any call to the sender does."""


class Page(NamedTuple):
    rows: Sequence[Listed | Stub]
    cursor: str | None
    """Where the next page starts, if there is one."""


class Client(ABC):
    keeps_for: ClassVar[float] = math.inf
    lists_deliveries: ClassVar[bool] = False
    """Its list is of what was sent to the endpoint, by the time of sending, rather than of the account's events."""
    partner_field: ClassVar[str] = ""
    """Only a partner app's deliveries have it. Their events belong to other accounts, which the list leaves out."""

    def endpoints(self) -> list[Endpoint]:
        """The webhook that the settings name, or else each of the account's."""
        return [Endpoint()]

    @abstractmethod
    def page(self, since: int, until: int, cursor: str) -> Page:
        """Events between two Unix times, in any order. The first page's cursor is empty."""


class BuiltInClient(Client):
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
        if not re.fullmatch("[!-~]+", key):  # The error for a bad header would quote it.
            raise Rejected("key-refused", "the secret is not one word of ASCII")
        return key

    def token(self) -> str:
        return self.key()

    def request(self, path: str, **query: object) -> tuple[Json, Headers]:
        """An empty parameter is left out."""
        return self.api.call(path, query, {"Authorization": f"Bearer {self.token()}", **self.headers})

    def get(self, path: str, **query: object) -> Json:
        return self.request(path, **query)[0]


def rfc3339(time: int) -> str:
    return iso(time).replace(".000", "")


# A listing has no cursor, so it is asked for this much at a time, and a long scan can stop and resume.
_SLICE = HOUR


class OwnListing(Client):
    def __init__(self, listing: Listing) -> None:
        self._listing = listing

    def page(self, since: int, until: int, cursor: str) -> Page:
        start = max(since, int(cursor or 0))
        end = min(start + _SLICE, until)
        yielded = self._listing(datetime.fromtimestamp(start, UTC), datetime.fromtimestamp(end, UTC))
        rows = [each if isinstance(each, Listed) else Listed(each) for each in yielded]
        return Page(rows, str(end - 1) if end < until else None)  # Slices overlap, in case it leaves out both ends.
