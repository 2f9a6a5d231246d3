"""Each vendor's own SDK reads the stand-in that our client reads, and must ask the same and find the same events."""

from types import SimpleNamespace

import pytest

from tests.catch_up.conftest import ids
from tests.catch_up.stand_ins import KEY, iso, unix

pytestmark = pytest.mark.oracle


def stripe(url, since, until):
    from stripe import StripeClient

    client = StripeClient(KEY, base_addresses={"api": url}).v1
    assert client.webhook_endpoints.retrieve("we_1").status == "enabled"
    events = client.events.list({"created": {"gte": since, "lte": until}, "limit": 100})
    return [event.id for event in events.auto_paging_iter()]


def github(url, since, until):
    """githubkit is not GitHub's own, but is generated from its OpenAPI file, and validates each reply against that."""
    from githubkit import GitHub

    client, hook = GitHub(KEY, base_url=url, http_cache=False), {"owner": "example", "repo": "shop", "hook_id": 1}
    assert client.rest.repos.get_webhook(**hook).parsed_data.active
    rows = list(client.rest.paginate(client.rest.repos.list_webhook_deliveries, **hook, per_page=100))
    deliveries = [client.rest.repos.get_webhook_delivery(**hook, delivery_id=row.id).parsed_data for row in rows]
    assert all(delivery.request.payload.action == "opened" for delivery in deliveries)
    return [delivery.guid for delivery in deliveries]


def paypal(url, since, until):
    """This SDK passes filters through unchecked, and has no pager."""
    from paypalrestsdk import Api, Webhook, WebhookEvent

    client_id, secret = KEY.split(":")
    api = Api(mode="sandbox", client_id=client_id, client_secret=secret, endpoint=url)
    assert api.get(f"{Webhook.path}8PT597110X")["event_types"]  # `Webhook.find` doubles the id since Python 3.7.
    pages = [WebhookEvent.all({"start_time": iso(since), "end_time": iso(until), "page_size": 100}, api=api).to_dict()]
    while pages[-1]["links"]:
        pages.append(api.request(pages[-1]["links"][0]["href"], "GET"))
    return [event["id"] for page in pages for event in page["events"]]


def paddle(url, since, until):
    from paddle_billing import Client, Options
    from paddle_billing.Entities.DateTime import DateTime
    from paddle_billing.Resources.Notifications.Operations import ListNotifications
    from paddle_billing.Resources.Shared.Operations import OrderBy, Pager

    wanted = ListNotifications(
        Pager(order_by=OrderBy.id_ascending()), ["ntfset_1"], start=DateTime(iso(since)), end=DateTime(iso(until))
    )
    client = Client(KEY, Options(SimpleNamespace(base_url=url)))
    assert client.notification_settings.get("ntfset_1").active
    return [notification.payload.event_id for notification in client.notifications.list(wanted)]


def gocardless(url, since, until):
    """This SDK passes filters through unchecked."""
    from gocardless_pro import Client

    wanted = {"created_at[gte]": iso(since), "created_at[lte]": iso(until), "limit": 500}
    return [event.id for event in Client(access_token=KEY, base_url=url).events.all(params=wanted)]


def polar(url, since, until):
    from polar.v2026_10 import Polar

    webhooks = Polar(KEY, base_url=url).webhooks
    assert webhooks.get_webhook_endpoint("1f0e").enabled
    deliveries = webhooks.iter_list_webhook_deliveries(
        endpoint_id="1f0e", start_timestamp=iso(since), end_timestamp=iso(until), limit=100
    )
    return {delivery.webhook_event.id for delivery in deliveries}


def workos(url, since, until):
    """The pages are turned here, since WorkOS refuses `range_start` beside `after`."""
    from workos import WorkOSClient

    client = WorkOSClient(api_key=KEY, base_url=url)
    assert len(client.webhooks.list_webhook_endpoints(limit=100, order=None).data) == 2

    def page(**start):
        return client.events.list_events(events=["user.created"], range_end=iso(until), order="asc", limit=100, **start)

    pages = [page(range_start=iso(since))]
    while after := pages[-1].list_metadata.after:
        pages.append(page(after=after))
    return [event.id for page in pages for event in page.data]


def asked(requests):
    """Each request, without the differences in how a time is written."""

    def plain(query):
        return sorted(
            (name, str(unix(value)) if value.endswith("Z") else value) for name, value in query.items() if value
        )

    return sorted((request.method, request.path.rstrip("/"), plain(request.args)) for request in requests)


@pytest.mark.parametrize("sdk", [stripe, github, paypal, paddle, gocardless, polar, workos])
def test_the_vendors_sdk_makes_our_requests_and_finds_our_events(sdk, connect, ran):
    shop = connect(sdk.__name__)
    missed = shop.happen(7)
    shop.sender.requests.clear()
    scan = shop.later()
    ours, shop.sender.requests = shop.sender.requests, []

    found = sdk(shop.sender.url, scan.since, scan.until)

    assert sorted(found) == ids(ran) == ids(missed)
    assert asked(shop.sender.requests) == asked(ours)
