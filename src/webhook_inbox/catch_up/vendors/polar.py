"""A Polar endpoint's deliveries: https://polar.sh/docs/api-reference"""

from typing import Any

from webhook_inbox.api.listed import Listed
from webhook_inbox.catch_up.client import BuiltInClient, Endpoint, Page, Stub, rfc3339
from webhook_inbox.units import DAY


class Polar(BuiltInClient):
    keeps_for = 90 * DAY
    lists_deliveries = True
    calls_a_minute = 90  # Its sandbox allows 100.

    def endpoints(self) -> list[Endpoint]:
        """This call answers 404 for an unknown endpoint, whose deliveries would only be an empty list."""
        found = self.get(f"v1/webhooks/endpoints/{self.settings.endpoint}").value
        return [Endpoint(found["url"], found["enabled"], found["events"])]

    def page(self, since: int, until: int, cursor: str) -> Page:
        number, window = int(cursor or 1), {"start_timestamp": rfc3339(since), "end_timestamp": rfc3339(until)}
        reply = self.get("v1/webhooks/deliveries", endpoint_id=self.settings.endpoint, **window, limit=100, page=number)
        rows = [_row(each["webhook_event"].value) for each in reply["items"]]
        return Page(rows, str(number + 1) if number < reply["pagination"]["max_page"].value else None)


def _row(event: dict[str, Any]) -> Listed | Stub:
    return Listed(event["payload"], event["id"]) if event["payload"] else Stub(event["id"], lambda: None)
