"""A PayPal app's events: https://developer.paypal.com/docs/api/webhooks/v1/"""

from base64 import b64encode
from urllib.parse import parse_qsl, urlsplit

from webhook_inbox.api.listed import Listed
from webhook_inbox.catch_up.client import BuiltInClient, Endpoint, Page, rfc3339
from webhook_inbox.units import DAY


class PayPal(BuiltInClient):
    keeps_for = 30 * DAY
    calls_a_minute = 300  # It states no limit.
    _token = ""

    def token(self) -> str:
        if not self._token:
            basic = f"Basic {b64encode(self.key().encode()).decode()}"
            headers = {"Authorization": basic, "Content-Type": "application/x-www-form-urlencoded"}
            reply, _ = self.api.call("v1/oauth2/token", {}, headers, form="grant_type=client_credentials")
            self._token = reply["access_token"].value
        return self._token

    def endpoints(self) -> list[Endpoint]:
        found = self.get(f"v1/notifications/webhooks/{self.settings.endpoint}")
        return [Endpoint(found["url"].value, types=[each["name"].value for each in found["event_types"]])]

    def page(self, since: int, until: int, cursor: str) -> Page:
        """The cursor is the query of the "next" link, whose host is not used."""
        first = {"start_time": rfc3339(since), "end_time": rfc3339(until), "page_size": "100"}
        reply = self.get("v1/notifications/webhooks-events", **first | dict(parse_qsl(cursor)))
        if reply.value.get("count") == 0:  # Its schema then lets it leave out the list.
            return Page([], None)
        links = {link["rel"]: urlsplit(link["href"]).query for link in reply.value.get("links", ())}
        return Page([Listed(each.raw) for each in reply["events"]], links.get("next"))
