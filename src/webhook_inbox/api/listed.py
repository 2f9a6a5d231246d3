"""The types of an `@app.catch_up` function and of what it yields."""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Any, NamedTuple


class Listed(NamedTuple):
    """A past event for a catch-up function to yield, if its delivery would have said something outside the body.

    `id`, `type` and `occurred_at` are used only where the source's declaration finds nothing in `body` and `headers`.
    A time that has no offset is in UTC.
    """

    body: Any
    """Bytes or text, as they would have been delivered, or a value for JSON."""
    id: str | int | None = None
    """The sender's id for the event."""
    type: str | None = None
    """The type, as your handlers name it."""
    occurred_at: datetime | float | str | None = None
    """The event's time, as a datetime, Unix time or ISO 8601."""
    headers: Mapping[str, str] | None = None
    """The headers that its delivery would have had."""

    def __repr__(self) -> str:
        """Leave out the payload, so that printing the object leaks nothing."""
        return f"Listed(id={self.id!r}, type={self.type!r})"


Listing = Callable[[datetime, datetime], Iterable[Any]]
"""A function that takes two times in UTC, and yields the body, or a `Listed`, of each event between them."""
