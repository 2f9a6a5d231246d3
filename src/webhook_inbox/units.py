"""Durations and sizes, as people write and read them."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from itertools import pairwise

Clock = Callable[[], float]
Duration = str | float | timedelta

MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_SECONDS = {"w": 7 * DAY, "d": DAY, "h": HOUR, "m": MINUTE, "s": 1}
_BYTES = {"b": 1, "kb": 1000, "kib": 1024, "mb": 1000**2, "mib": 1024**2}
_NUMBER = r"([0-9]{1,12}(?:\.[0-9]{1,6})?) *"
# A duration is at most a century, so that a time plus a duration always fits in a date and in an index key.
_LONGEST = 100 * 365 * DAY


def seconds(value: Duration) -> float:
    """Read "90s", "1h30m", a number of seconds or a timedelta."""
    total = -1.0
    if isinstance(value, timedelta):
        total = value.total_seconds()
    elif isinstance(value, str):
        text = value.strip().lower()
        term = _NUMBER + "([wdhms]) *"
        if re.fullmatch(f"(?:{term})+", text):
            total = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(term, text))
    elif isinstance(value, int | float) and not isinstance(value, bool):
        total = value
    if not 0 <= total <= _LONGEST:
        raise ValueError(f'{value!r} is not a duration. Write a number and a unit: "90s", "15m", "6h", "30d".')
    return float(total)


def size(value: str | int) -> int:
    """Read "512KiB", "1MB" or a number of bytes."""
    found = re.fullmatch(_NUMBER + "([km]i?b|b|)", str(value).strip().lower())
    if not found:
        raise ValueError(f'{value!r} is not a size. Write a number and a unit: "512KiB", "1MB".')
    return int(float(found[1]) * _BYTES[found[2] or "b"])


def span(total: float) -> str:
    """Write a duration in its largest unit and the one below, as in "3h 5m"."""
    whole = max(0, round(total))
    for unit, smaller in pairwise("dhms"):
        count, left = divmod(whole, _SECONDS[unit])
        if count:
            rest = left // _SECONDS[smaller]
            return f"{count}{unit} {rest}{smaller}" if rest else f"{count}{unit}"
    return f"{whole}s"


def iso(time: float) -> str:
    """Write a Unix time as ISO 8601 in UTC, to the millisecond."""
    return datetime.fromtimestamp(time, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
