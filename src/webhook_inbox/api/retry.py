"""The schedule on which a failed handler runs again, and the exceptions that end an attempt in a special way."""

import random

from webhook_inbox.units import HOUR, Duration, seconds

# Each wait varies at random by up to this fraction, so that events that failed together do not retry together.
_JITTER = 0.2


class Retry:
    """A handler runs up to `attempts` times in all. The waits between runs double from `first` up to `longest`.

    The defaults span about 77 hours, which outlasts a weekend: a bug shipped on Friday can be fixed on Monday.
    """

    def __init__(self, attempts: int = 25, *, first: Duration = 5, longest: Duration = 6 * HOUR) -> None:
        if attempts < 1:
            raise ValueError("attempts counts the first run too, so it is at least 1.")
        self.attempts = attempts
        self.first = seconds(first)
        self.longest = seconds(longest)

    def wait(self, failures: int) -> float:
        """Return how many seconds to wait after this many failed attempts."""
        doubled = self.first * 2.0 ** min(failures - 1, 64)
        return min(doubled, self.longest) * random.uniform(1 - _JITTER, 1 + _JITTER)


class HandlerTimeout(BaseException):
    """Raised inside a handler whose time is up. As a BaseException, it gets past the handler's `except Exception`."""


class PermanentError(Exception):
    """Raise this from a handler when no retry can help. The event is `failed` at once, and can be replayed."""


class RetryLater(Exception):
    """Raise this from a handler to run again no sooner than `after`, without using up an attempt."""

    def __init__(self, after: Duration) -> None:
        if isinstance(after, str) and after.strip().isdecimal():  # A Retry-After header gives its seconds as text.
            after = float(after)
        if isinstance(after, int | float):
            self.after = max(0.0, after)  # The time until a rate limit's reset is negative if that has just passed.
        else:
            self.after = seconds(after)
        super().__init__(f"asked to run again after {self.after:g}s")
