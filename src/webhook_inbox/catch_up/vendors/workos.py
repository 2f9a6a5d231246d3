"""A WorkOS environment's events: https://workos.com/docs/reference/events"""

from datetime import datetime

from webhook_inbox.api.listed import Listed
from webhook_inbox.catch_up.client import BuiltInClient, Endpoint, Page, rfc3339
from webhook_inbox.units import DAY


class WorkOS(BuiltInClient):
    keeps_for = 30 * DAY
    calls_a_minute = 600  # It allows 6,000.

    def endpoints(self) -> list[Endpoint]:
        return [
            Endpoint(
                url=each["endpoint_url"],
                is_on=each["status"] == "enabled",
                types=each["events"],
                created_at=datetime.fromisoformat(each["created_at"]).timestamp(),
            )
            for each in self.get("webhook_endpoints", limit=100)["data"].value
        ]

    def page(self, since: int, until: int, cursor: str) -> Page:
        """Later pages have no start but the cursor, so they must go forward in time."""
        start = {"after": cursor} if cursor else {"range_start": rfc3339(since)}  # It refuses the two together.
        types = ",".join(self.settings.types)
        reply = self.get("events", events=types, **start, range_end=rfc3339(until), order="asc", limit=100)
        rows = [Listed(each.raw) for each in reply["data"]]
        return Page(rows, reply["list_metadata"].value.get("after") if rows else None)
