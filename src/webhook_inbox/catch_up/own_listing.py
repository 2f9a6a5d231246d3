"""A function with `@app.catch_up`, as a client."""

from datetime import UTC, datetime

from webhook_inbox.api.listed import Listed, Listing
from webhook_inbox.catch_up.client import Client, Page
from webhook_inbox.units import HOUR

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
