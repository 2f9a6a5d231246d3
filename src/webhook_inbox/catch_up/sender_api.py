"""Calls to a sender's JSON API. They go only to the configured URL: no redirect or link is ever followed."""

import math
import time
from collections.abc import Iterator, Mapping
from email.utils import parsedate_to_datetime
from functools import cached_property
from typing import Any
from urllib.parse import urlencode

from msgspec import Raw

from webhook_inbox.api.retry import RetryLater
from webhook_inbox.model.control import CatchUpCause
from webhook_inbox.payload import Unreadable
from webhook_inbox.payload.json_text import children, load_json
from webhook_inbox.runtime import http
from webhook_inbox.units import DAY, MINUTE, Clock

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
        asked = headers.get("retry-after", "").strip()
        try:
            if not asked and headers.get("x-ratelimit-remaining") == "0":
                wait = int(headers.get("x-ratelimit-reset", "")) - self._clock()
            else:
                wait = float(asked) if asked[:1].isdigit() else parsedate_to_datetime(asked).timestamp() - self._clock()
        except ValueError:
            return _USUAL_WAIT
        return math.ceil(min(max(wait, 1), _LONGEST_WAIT))
