"""A Paddle destination's notifications: https://developer.paddle.com/api-reference/notifications/list-notifications"""

from webhook_inbox.api.listed import Listed
from webhook_inbox.catch_up.client import BuiltInClient, Endpoint, Page, rfc3339
from webhook_inbox.catch_up.sender_api import Rejected
from webhook_inbox.units import DAY


class Paddle(BuiltInClient):
    keeps_for = 90 * DAY
    lists_deliveries = True
    calls_a_minute = 200  # It allows 240.

    def endpoints(self) -> list[Endpoint]:
        """The reply also holds the signing secret, so an owner may keep that permission from the key."""
        try:
            found = self.get(f"notification-settings/{self.settings.endpoint}")["data"].value
        except Rejected as rejection:
            if rejection.cause != "key-refused":
                raise
            return [Endpoint()]  # If the key itself is wrong, the list is refused next.
        return [Endpoint(found["destination"], found["active"], [each["name"] for each in found["subscribed_events"]])]

    def page(self, since: int, until: int, cursor: str) -> Page:
        wanted = {"notification_setting_id": self.settings.endpoint, "from": rfc3339(since), "to": rfc3339(until)}
        reply = self.get("notifications", **wanted, order_by="id[asc]", per_page=50, after=cursor)
        rows, has_more = list(reply["data"]), reply["meta"]["pagination"]["has_more"].value
        return Page([Listed(row["payload"].raw) for row in rows], rows[-1]["id"].value if has_more else None)
