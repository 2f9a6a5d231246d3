"""Read the times that senders write."""

import re
from datetime import UTC, datetime

from webhook_inbox.senders.declare.declaration import TimeFormat

# This number is the year 5138 in seconds, and 1973 in milliseconds, so no real time is mistaken for the other unit.
LARGEST_SECONDS = 1e11
_NUMBER = re.compile(r"[0-9]{1,19}(\.[0-9]+)?")


def signing_time(text: str, form: TimeFormat) -> float | None:
    """Parse the time of a signature strictly, so that no byte can move to it from its neighbour in the message."""
    if form == "iso":
        moment = _iso(text)
        return moment.timestamp() if moment and moment.tzinfo else None
    match = _NUMBER.fullmatch(text)
    if not match or match[1]:
        return None
    return int(text) / 1000 if form == "milliseconds" else float(text)


def occurrence_time(text: str) -> float | None:
    """Parse Unix time in any unit down to nanoseconds, or ISO 8601. A time without a zone is taken as UTC."""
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
