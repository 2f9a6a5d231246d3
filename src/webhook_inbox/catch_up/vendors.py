"""The built-in clients, one for each sender whose API lists its past events.

The settings that each needs in inbox.toml are in `config.catch_up.VENDORS`.
"""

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
    calls_a_minute = 600  # Stripe allows 1,500 a minute, which the account's own code shares.

    def endpoints(self) -> list[Endpoint]:
        found = self.get(f"v1/webhook_endpoints/{self.settings.endpoint}").value
        if found.get("application"):  # Stripe lists the platform's own events, which a Connect webhook never gets.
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
        rows = [Listed(each.raw) for each in events]
        if not reply["has_more"].value:
            return Page(rows, None)
        return Page(rows, events[-1]["id"].value)


_NEXT_CURSOR = re.compile(r'[?&]cursor=([^&>]+)[^>]*>;\s*rel="next"')


class GitHub(BuiltInClient):
    """A GitHub webhook's deliveries: https://docs.github.com/rest/repos/webhooks"""

    keeps_for = 3 * DAY
    lists_deliveries = True
    calls_a_minute = 600  # GitHub allows about 900.

    def endpoints(self) -> list[Endpoint]:
        """Return the webhook. A subscription covers all of an event's actions, and every webhook is sent `ping`."""
        found = self.get(self.settings.endpoint).value
        types = [pattern for name in (*found["events"], "ping") for pattern in (name, f"{name}.*")]
        return [Endpoint(found["config"]["url"], found["active"], types)]

    def page(self, since: int, until: int, cursor: str) -> Page:
        """Return a page of deliveries. GitHub has no filter by time and lists the newest first, so stop at `since`."""
        reply, headers = self.request(f"{self.settings.endpoint}/deliveries", per_page=100, cursor=cursor)
        rows = [(datetime.fromisoformat(row["delivered_at"].value).timestamp(), row.value) for row in reply]
        stubs = [Stub(row["guid"], partial(self._fetch, row)) for time, row in rows if since <= time <= until]
        link = _NEXT_CURSOR.search(headers.get("link", ""))
        if link and any(time >= since for time, _ in rows):
            return Page(stubs, unquote(link[1]))
        return Page(stubs, None)

    def _fetch(self, row: dict[str, Any]) -> Listed | None:
        request = self.get(f"{self.settings.endpoint}/deliveries/{int(row['id'])}")["request"]
        headers = {"X-GitHub-Event": row["event"], **(request["headers"].value or {})}
        if not request["payload"].value:
            return None
        return Listed(request["payload"].raw, row["guid"], headers=headers)


class PayPal(BuiltInClient):
    """A PayPal app's events: https://developer.paypal.com/docs/api/webhooks/v1/"""

    keeps_for = 30 * DAY
    calls_a_minute = 300  # PayPal states no limit.
    _token = ""

    def token(self) -> str:
        """Exchange the client ID and secret for an access token, once for each run."""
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
        """Return a page of events. The cursor is the query of PayPal's "next" link, whose host is not used."""
        first = {"start_time": rfc3339(since), "end_time": rfc3339(until), "page_size": "100"}
        reply = self.get("v1/notifications/webhooks-events", **first | dict(parse_qsl(cursor)))
        if reply.value.get("count") == 0:  # PayPal's schema allows such a reply to have no "events".
            return Page([], None)
        links = {link["rel"]: urlsplit(link["href"]).query for link in reply.value.get("links", ())}
        return Page([Listed(each.raw) for each in reply["events"]], links.get("next"))


class Paddle(BuiltInClient):
    """A Paddle destination's notifications: https://developer.paddle.com/api-reference/notifications/list-notifications"""

    keeps_for = 90 * DAY
    lists_deliveries = True
    calls_a_minute = 200  # Paddle allows 240.

    def endpoints(self) -> list[Endpoint]:
        """Return the webhook, if the key may read it.

        Paddle's reply also holds the signing secret, so an owner may choose not to give the key that permission.
        """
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
        notifications = list(reply["data"])
        rows = [Listed(each["payload"].raw) for each in notifications]
        if not reply["meta"]["pagination"]["has_more"].value:
            return Page(rows, None)
        return Page(rows, notifications[-1]["id"].value)


class GoCardless(BuiltInClient):
    """A GoCardless account's events, all of which go to every endpoint: https://developer.gocardless.com/api-reference"""

    keeps_for = 18 * 30 * DAY
    partner_field = "links.organisation"
    calls_a_minute = 500  # GoCardless allows 1,000.
    headers = MappingProxyType({"GoCardless-Version": "2015-07-06"})

    def page(self, since: int, until: int, cursor: str) -> Page:
        window = {"created_at[gte]": rfc3339(since), "created_at[lte]": rfc3339(until)}
        reply = self.get("events", **window, limit=500, after=cursor)
        return Page([Listed(each.raw) for each in reply["events"]], reply["meta"]["cursors"]["after"].value)


class Polar(BuiltInClient):
    """A Polar endpoint's deliveries: https://polar.sh/docs/api-reference"""

    keeps_for = 90 * DAY
    lists_deliveries = True
    calls_a_minute = 90  # Polar's sandbox allows 100.

    def endpoints(self) -> list[Endpoint]:
        """Return the webhook. A wrong id gets a 404 here, whereas its list of deliveries would only be empty."""
        found = self.get(f"v1/webhooks/endpoints/{self.settings.endpoint}").value
        return [Endpoint(found["url"], found["enabled"], found["events"])]

    def page(self, since: int, until: int, cursor: str) -> Page:
        number = int(cursor or 1)
        window = {"start_timestamp": rfc3339(since), "end_timestamp": rfc3339(until)}
        reply = self.get("v1/webhooks/deliveries", endpoint_id=self.settings.endpoint, **window, limit=100, page=number)
        rows = [self._row(each["webhook_event"].value) for each in reply["items"]]
        if number >= reply["pagination"]["max_page"].value:
            return Page(rows, None)
        return Page(rows, str(number + 1))

    def _row(self, event: dict[str, Any]) -> Listed | Stub:
        if not event["payload"]:  # Polar still lists an event whose body it no longer has.
            return Stub(event["id"], lambda: None)
        return Listed(event["payload"], event["id"])


class WorkOS(BuiltInClient):
    """A WorkOS environment's events: https://workos.com/docs/reference/events"""

    keeps_for = 30 * DAY
    calls_a_minute = 600  # WorkOS allows 6,000.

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
        """Return a page of events, oldest first, because later pages have only the cursor to say where they start."""
        # WorkOS refuses a request that has both a cursor and a start.
        start = {"after": cursor} if cursor else {"range_start": rfc3339(since)}
        types = ",".join(self.settings.types)
        reply = self.get("events", events=types, **start, range_end=rfc3339(until), order="asc", limit=100)
        rows = [Listed(each.raw) for each in reply["data"]]
        if not rows:
            return Page(rows, None)
        return Page(rows, reply["list_metadata"].value.get("after"))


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
    """Return a client for one run. `listing`, the source's `@app.catch_up` function, outranks a built-in client."""
    if listing:
        return OwnListing(listing)
    if not settings.secret:
        raise ConfigError(f'Source "{source.name}" has catch_up, and no function with @app.catch_up("{source.name}").')
    return CLIENTS[source.sender.name](settings, clock)
