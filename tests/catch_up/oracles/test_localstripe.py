"""The Stripe client against localstripe, which makes the events, signs their webhooks, and pages its own list."""

import asyncio
import queue
import socket
import threading

import pytest
from werkzeug import Response

from tests.catch_up.conftest import counts
from tests.catch_up.stand_ins import KEY
from tests.stand_in import stand_in
from webhook_inbox.senders import Delivery

pytestmark = pytest.mark.oracle

# More than a page.
CUSTOMERS = 105


@pytest.fixture
def localstripe(monkeypatch):
    """Its own command listens on every interface, and saves to a fixed path. It has no webhook endpoints."""
    from aiohttp import web
    from localstripe import resources, server

    async def endpoint(request):
        about = {"url": "http://127.0.0.1/shop", "created": 0, "api_version": "2017-08-15"}
        return web.json_response(about | {"status": "enabled", "enabled_events": ["*"]})

    monkeypatch.setattr(resources.Store, "dump_to_disk", lambda self: None)
    server.app.router.add_get("/v1/webhook_endpoints/we_1", endpoint)
    loop, runner, listener = asyncio.new_event_loop(), web.AppRunner(server.app), socket.create_server(("127.0.0.1", 0))
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.SockSite(runner, listener).start())
    threading.Thread(target=loop.run_forever, daemon=True).start()
    yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
    loop.call_soon_threadsafe(loop.stop)


def test_what_localstripe_lists_is_what_it_delivers(localstripe, connect, ran, inbox):
    import requests

    shop, arrivals = connect("stripe", url=localstripe), queue.Queue()
    with stand_in() as endpoint:
        endpoint.replies = [lambda: arrivals.put(True) or Response()] * CUSTOMERS
        secret = inbox.engine.keys("shop")[0].secret
        requests.post(f"{localstripe}/_config/webhooks/1", {"url": endpoint.url, "secret": secret}).raise_for_status()
        for _ in range(CUSTOMERS):
            requests.post(f"{localstripe}/v1/customers", headers={"Authorization": f"Bearer {KEY}"}).raise_for_status()
        for _ in range(CUSTOMERS):
            arrivals.get(timeout=60)
    first = endpoint.requests[0]
    headers = {name.lower(): value for name, value in first.headers}
    assert inbox.post(Delivery("POST", headers, first.data, "http://127.0.0.1/shop")).status == 200

    assert counts(shop.later()) == (CUSTOMERS, CUSTOMERS - 1, CUSTOMERS - 1)

    assert {event.id: event.data for event in ran} == {each.json["id"]: each.json for each in endpoint.requests}
