"""Stripe's snapshot events: https://docs.stripe.com/api/events/list"""

from webhook_inbox.api.listed import Listed
from webhook_inbox.catch_up.client import BuiltInClient, Endpoint, Page
from webhook_inbox.catch_up.sender_api import Rejected
from webhook_inbox.units import DAY


class Stripe(BuiltInClient):
    keeps_for = 30 * DAY
    calls_a_minute = 600  # It allows 1,500, which the account's own code shares.

    def endpoints(self) -> list[Endpoint]:
        found = self.get(f"v1/webhook_endpoints/{self.settings.endpoint}").value
        if found.get("application"):  # The list has the platform's own events, which this endpoint is never sent.
            raise Rejected("request-refused", "the endpoint is for Connect, whose accounts' events it does not list")
        endpoint = Endpoint(
            url=found["url"],
            is_on=found["status"] == "enabled",
            types=found["enabled_events"],
            created_at=found["created"],
            api_version=found.get("api_version"),
        )
        return [endpoint]

    def page(self, since: int, until: int, cursor: str) -> Page:
        window = {"created[gte]": since, "created[lte]": until}
        reply = self.get("v1/events", **window, limit=100, starting_after=cursor)
        events = list(reply["data"])
        return Page([Listed(each.raw) for each in events], events[-1]["id"].value if reply["has_more"].value else None)
