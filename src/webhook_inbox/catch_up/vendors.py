"""The built-in clients: one for each sender whose API lists its past events."""

import re
from base64 import b64encode
from datetime import datetime
from functools import partial
from types import MappingProxyType
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from webhook_inbox.api.listed import Listed, Listing
from webhook_inbox.catch_up.client import BuiltInClient, Client, Endpoint, OwnListing, Page, Rejected, Stub, rfc3339
from webhook_inbox.config import CatchUp, Source
from webhook_inbox.errors import ConfigError
from webhook_inbox.units import DAY, Clock


class Stripe(BuiltInClient):
    """Stripe's snapshot events: https://docs.stripe.com/api/events/list"""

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


_NEXT_CURSOR = re.compile(r'[?&]cursor=([^&>]+)[^>]*>;\s*rel="next"')


class GitHub(BuiltInClient):
    """A GitHub webhook's deliveries: https://docs.github.com/rest/repos/webhooks"""

    keeps_for = 3 * DAY
    lists_deliveries = True
    calls_a_minute = 600  # It allows about 900.

    def endpoints(self) -> list[Endpoint]:
        """A webhook subscribes to an event with all of its actions, and every webhook is sent `ping`."""
        found = self.get(self.settings.endpoint).value
        types = [pattern for name in (*found["events"], "ping") for pattern in (name, f"{name}.*")]
        return [Endpoint(found["config"]["url"], found["active"], types)]

    def page(self, since: int, until: int, cursor: str) -> Page:
        """It has no filter by time, and lists the newest first."""
        reply, headers = self.request(f"{self.settings.endpoint}/deliveries", per_page=100, cursor=cursor)
        rows = [(datetime.fromisoformat(row["delivered_at"].value).timestamp(), row.value) for row in reply]
        stubs = [Stub(row["guid"], partial(self._fetch, row)) for time, row in rows if since <= time <= until]
        link = _NEXT_CURSOR.search(headers.get("link", ""))
        return Page(stubs, unquote(link[1]) if link and any(time >= since for time, _ in rows) else None)

    def _fetch(self, row: dict[str, Any]) -> Listed | None:
        request = self.get(f"{self.settings.endpoint}/deliveries/{int(row['id'])}")["request"]
        headers = {"X-GitHub-Event": row["event"], **(request["headers"].value or {})}
        return Listed(request["payload"].raw, row["guid"], headers=headers) if request["payload"].value else None


class PayPal(BuiltInClient):
    """A PayPal app's events: https://developer.paypal.com/docs/api/webhooks/v1/"""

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


class Paddle(BuiltInClient):
    """A Paddle destination's notifications: https://developer.paddle.com/api-reference/notifications/list-notifications"""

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


class GoCardless(BuiltInClient):
    """A GoCardless account's events, all of which go to every endpoint: https://developer.gocardless.com/api-reference"""

    keeps_for = 18 * 30 * DAY
    partner_field = "links.organisation"
    calls_a_minute = 500  # It allows 1,000.
    headers = MappingProxyType({"GoCardless-Version": "2015-07-06"})

    def page(self, since: int, until: int, cursor: str) -> Page:
        window = {"created_at[gte]": rfc3339(since), "created_at[lte]": rfc3339(until)}
        reply = self.get("events", **window, limit=500, after=cursor)
        return Page([Listed(each.raw) for each in reply["events"]], reply["meta"]["cursors"]["after"].value)


class Polar(BuiltInClient):
    """A Polar endpoint's deliveries: https://polar.sh/docs/api-reference"""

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


class WorkOS(BuiltInClient):
    """A WorkOS environment's events: https://workos.com/docs/reference/events"""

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


CLIENTS: dict[str, type[BuiltInClient]] = {
    "stripe": Stripe,
    "github": GitHub,
    "paypal": PayPal,
    "paddle": Paddle,
    "gocardless": GoCardless,
    "polar": Polar,
    "workos": WorkOS,
}


def client_for(source: Source, settings: CatchUp, listing: Listing | None, clock: Clock) -> Client:
    """A client for one run. `listing` is the source's `@app.catch_up` function, which outranks a built-in client."""
    if listing:
        return OwnListing(listing)
    if not settings.secret:
        raise ConfigError(f'Source "{source.name}" has catch_up, and no function with @app.catch_up("{source.name}").')
    return CLIENTS[source.sender.name](settings, clock)
