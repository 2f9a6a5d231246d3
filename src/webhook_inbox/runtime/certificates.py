"""Fetch signers' certificates and key sets. The engine has already held each URL to its declaration's hosts."""

import time
from collections import defaultdict, deque
from collections.abc import Callable
from urllib.parse import urldefrag, urlsplit

from webhook_inbox.runtime import http

# For each of connecting and reading, which leaves the receiver time to store the event.
_TIMEOUT_SECONDS = 2
# A chain of three certificates is about 7 KB.
_MAX_BYTES = 64 * 1024
# A key set gains a key hours before it is used, and a key that it loses should soon stop working here.
_FRESH_SECONDS = 15 * 60
# For so long, an old copy serves while its host cannot be asked.
_USABLE_SECONDS = 24 * 3600
# This limit is for each URL. A stranger can make up any number of them, and so could use up a limit that they shared.
_FETCHES_A_MINUTE = 6
# A signer uses one or two URLs at a time.
_MAX_URLS = 64


def get(url: str) -> bytes:
    """Raises LookupError if the host has nothing there, and OSError if it could not say."""
    response, host = http.request("GET", url, {}, None, _TIMEOUT_SECONDS, _MAX_BYTES), urlsplit(url).netloc
    if response.status == 404:
        raise LookupError(f"{host} has no such file")
    if response.status != 200 or response.is_cut_short:
        raise OSError(f"{host} answered {response.status} without the whole file")
    return response.body


class Fetcher:
    """`get`, with a cache, and a limit on how often one process asks for each URL."""

    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        self._copies: dict[str, tuple[float, bytes]] = {}
        self._asked: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_FETCHES_A_MINUTE))

    def __call__(self, url: str) -> bytes:
        if not url.startswith(("https://", "http://")):
            raise LookupError("not a web address")
        url, now = urldefrag(url).url, self._clock()
        fetched_at, copy = self._copies.get(url, (float("-inf"), b""))
        if now - fetched_at < _FRESH_SECONDS:
            return copy
        try:
            return self._fetch(url, now)
        except OSError:
            if now - fetched_at < _USABLE_SECONDS:
                return copy
            raise

    def _fetch(self, url: str, now: float) -> bytes:
        asked = self._asked[url]
        if len(self._asked) > _MAX_URLS:
            del self._asked[next(iter(self._asked))]
        if len(asked) == asked.maxlen and now - asked[0] < 60:
            raise OSError(f"{urlsplit(url).netloc} was asked too often")
        asked.append(now)
        self._copies[url] = (now, content := get(url))
        if len(self._copies) > _MAX_URLS:
            del self._copies[min(self._copies, key=self._copies.__getitem__)]
        return content


fetch = Fetcher()
