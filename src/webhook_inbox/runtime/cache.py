"""Keeps a copy of something that is slow to fetch, such as a secret or a certificate."""

import math
from collections.abc import Callable
from typing import Generic, TypeVar

from webhook_inbox.units import HOUR, MINUTE, Clock

T = TypeVar("T")

# A secret is read again after this time, so a retired key stops working within it.
FRESH_FOR = 5 * MINUTE
# While Secrets Manager is down, the last copy is used until it is this old, which outlasts most regional outages.
USABLE_FOR = 12 * HOUR
# While Secrets Manager is down, only one delivery in this many seconds waits for it.
RETRY_EVERY = 30
# A new key works within this many seconds. The limit also bounds the calls that a stranger's forgeries can cause.
EARLY_REFRESH_EVERY = 3


class Cached(Generic[T]):
    """The result of `fetch`, which is called again once the copy is `fresh_for` seconds old.

    If that call raises `outage`, the error goes to `report`, and the old copy is used until it is `usable_for` seconds
    old. During an outage, `fetch` is tried at most once in `retry_every` seconds.
    """

    def __init__(
        self,
        fetch: Callable[[], T],
        clock: Clock,
        *,
        fresh_for: float,
        usable_for: float,
        retry_every: float = 0,
        outage: type[Exception] = Exception,
        report: Callable[[Exception], None] = lambda error: None,
    ) -> None:
        self._fetch = fetch
        self._clock = clock
        self._fresh_for = fresh_for
        self._usable_for = usable_for
        self._retry_every = retry_every
        self._outage = outage
        self._report = report
        self._value: T
        self._failed_at = -math.inf
        self.fetched_at = -math.inf

    def get(self) -> T:
        now = self._clock()
        age = now - self.fetched_at
        if age > self._usable_for:
            self._refresh(now)
        elif age > self._fresh_for and now - self._failed_at >= self._retry_every:
            self._try_refresh(now)
        return self._value

    def _refresh(self, now: float) -> None:
        self._value = self._fetch()
        self.fetched_at = now

    def _try_refresh(self, now: float) -> bool:
        try:
            self._refresh(now)
        except self._outage as error:
            self._failed_at = now
            self._report(error)
            return False
        return True


class CachedSecret(Cached[T]):
    """A function's copy of a secret from Secrets Manager, or of a tenant's keys."""

    def __init__(
        self, fetch: Callable[[], T], clock: Clock, report: Callable[[Exception], None], fresh_for: float = FRESH_FOR
    ) -> None:
        super().__init__(
            fetch, clock, fresh_for=fresh_for, usable_for=USABLE_FOR, retry_every=RETRY_EVERY, report=report
        )
        self._refreshed_early_at = -math.inf

    def get(self) -> T:
        """Return the secret. Raises only if there is no usable copy and two tries to read one fail."""
        try:
            return super().get()
        except Exception as error:
            self._report(error)
        return super().get()

    def refresh_early(self) -> bool:
        """Read the secret now, because the copy lacked something. Returns False if it is too soon, or that fails."""
        now = self._clock()
        if now - self._refreshed_early_at < EARLY_REFRESH_EVERY:
            return False
        self._refreshed_early_at = now
        return self._try_refresh(now)
