"""Fetches the certificates and key sets of senders that sign with one key for all of their customers.

The engine has already checked that each URL is on a host that the sender's declaration allows.
"""

import time
from collections import defaultdict, deque
from functools import partial
from urllib.parse import urldefrag, urlsplit

from webhook_inbox.runtime import http
from webhook_inbox.runtime.cache import Cached
from webhook_inbox.units import DAY, MINUTE, Clock

# Connecting and reading may each take this long, which leaves the receiver time to store the event.
_TIMEOUT_SECONDS = 2
# A chain of three certificates is about 7 KB.
_MAX_BYTES = 64 * 1024
# Senders publish a new key hours before they use it, and a key that they withdraw should soon stop working here.
_FRESH_FOR = 15 * MINUTE
# While a file's host is down, the last copy is used until it is this old.
_USABLE_FOR = DAY
# Each URL has its own limit. A stranger can make up any number of URLs, and so could use up a shared limit.
_FETCHES_A_MINUTE = 6
# A sender uses one or two URLs at a time, so this many copies are plenty.
_MAX_URLS = 64


def get(url: str) -> bytes:
    """Download a file. Raises LookupError if the host has no such file, and OSError for any other failure."""
    response = http.request("GET", url, {}, None, _TIMEOUT_SECONDS, _MAX_BYTES)
    host = urlsplit(url).netloc
    if response.status == 404:
        raise LookupError(f"{host} has no such file")
    if response.status != 200 or response.is_cut_short:
        raise OSError(f"{host} answered {response.status} without the whole file")
    return response.body


class Fetcher:
    """Downloads files through a cache, and limits how often one process asks for each URL."""

    def __init__(self, clock: Clock = time.time) -> None:
        self._clock = clock
        self._copies: dict[str, Cached[bytes]] = {}
        self._asked: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_FETCHES_A_MINUTE))

    def __call__(self, url: str) -> bytes:
        if not url.startswith(("https://", "http://")):
            raise LookupError("not a web address")
        url = urldefrag(url).url
        copy = self._copies.get(url) or self._new_copy(url)
        content = copy.get()
        # A URL is remembered only once it has given a file, so that made-up URLs cannot push out real ones.
        self._copies[url] = copy
        if len(self._copies) > _MAX_URLS:
            del self._copies[min(self._copies, key=lambda known: self._copies[known].fetched_at)]
        return content

    def _new_copy(self, url: str) -> Cached[bytes]:
        download = partial(self._get_within_limit, url)
        return Cached(download, self._clock, fresh_for=_FRESH_FOR, usable_for=_USABLE_FOR, outage=OSError)

    def _get_within_limit(self, url: str) -> bytes:
        now = self._clock()
        asked = self._asked[url]
        if len(self._asked) > _MAX_URLS:
            del self._asked[next(iter(self._asked))]
        if len(asked) == asked.maxlen and now - asked[0] < MINUTE:
            raise OSError(f"{urlsplit(url).netloc} was asked too often")
        asked.append(now)
        return get(url)


fetch = Fetcher()
