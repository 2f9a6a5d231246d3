"""Read the times that senders write."""

import re
from datetime import UTC, datetime

from webhook_inbox.senders.declare.declaration import TimeFormat

# In seconds this is the year 5138, and in milliseconds 1973, so no real time is mistaken for the other unit.
LARGEST_SECONDS = 1e11
_NUMBER = re.compile(r"[0-9]{1,19}(\.[0-9]+)?")


def signing_time(text: str, form: TimeFormat) -> float | None:
    """Strict, so that no byte can move between a time and its neighbour in the signed message."""
    if form == "iso":
        moment = _iso(text)
        return moment.timestamp() if moment and moment.tzinfo else None
    match = _NUMBER.fullmatch(text)
    if not match or match[1]:
        return None
    return int(text) / (1000 if form == "milliseconds" else 1)


def occurrence_time(text: str) -> float | None:
    """Unix time in any unit down to nanoseconds, or ISO 8601, which without a zone is UTC."""
    if _NUMBER.fullmatch(text):
        seconds = float(text)
        while seconds >= LARGEST_SECONDS:
            seconds /= 1000
        return round(seconds, 6)  # DynamoDB refuses a number below 1e-130.
    moment = _iso(text.removesuffix(" UTC"))
    if moment is None:
        return None
    seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return seconds if 0 <= seconds < LARGEST_SECONDS else None


def _iso(text: str) -> datetime | None:
    try:
        return datetime.fromisoformat(text.upper())
    except ValueError:
        return None
