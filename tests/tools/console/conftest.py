import json
import shutil
from http.client import HTTPConnection
from types import SimpleNamespace
from urllib.parse import urlencode, urlsplit

import pytest

from tests.deploy.processes import eventually
from webhook_inbox import App, PermanentError
from webhook_inbox.tools import console
from webhook_inbox.tools.admin.account import StackDescription
from webhook_inbox.tools.admin.target import Target

DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 760}


@pytest.fixture
def app(inbox):
    """An event's handler fails for good with the text in its `error` field, until it is replayed."""
    app = App()

    @app.on("payments")
    def handle(event):
        event.once("count", lambda: 2**63 + event.attempt)
        if "error" in event.data and event.attempt == 1:
            raise PermanentError(event.data["error"])

    inbox.use(app)
    return app


@pytest.fixture
def target(inbox, inbox_project, monkeypatch):
    """A deployed stack, with one subscriber to its alarms."""
    monkeypatch.setattr("webhook_inbox.tools.admin.alerts.subscribers", lambda _: (1, 0))
    described = StackDescription("123456789012", "CREATE_COMPLETE", {}, inbox.clock(), inbox.clock())
    return Target(inbox_project, inbox.engine.operator, described)


@pytest.fixture
def server(target, app):
    server = console.serve(console.Connection(target, lambda: target), lambda _: app)
    yield server
    server.shutdown()


@pytest.fixture
def ask(server):
    url = urlsplit(server.url)

    def ask(call, headers=None, **query):
        method, path = call.split()
        connection = HTTPConnection(url.netloc)
        sent = {"Authorization": f"Bearer {url.fragment}"} | (headers or {})
        connection.request(method, f"{path}?{urlencode(query)}", headers=sent)
        with connection.getresponse() as response:
            body = response.read()
        connection.close()
        value = json.loads(body) if response.headers["Content-Type"] == "application/json" else body
        return SimpleNamespace(status=response.status, headers=response.headers, value=value)

    return ask


@pytest.fixture
def send(inbox, app):
    def send(event_id, type="invoice.paid", **fields):
        return inbox.send("payments", body={"id": event_id, "type": type, **fields})

    return send


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)  # Only a failure waits this long.
    chromium = shutil.which("chromium")
    assert chromium, "Install chromium, and put it on PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def screen():
    return DESKTOP


@pytest.fixture
def page(browser, screen):
    """A test fails if its page throws, breaks its own policy or asks any other server."""
    with browser.new_context(viewport=screen, timezone_id="Asia/Tokyo") as context:
        page, faults, servers = context.new_page(), [], set()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: servers.add(request.url.split("/")[2]))
        yield page
    assert (faults, len(servers)) == ([], 1)


on_both_screens = pytest.mark.parametrize("screen", [DESKTOP, PHONE], ids=["desktop", "phone"])


def visit(page, server, query):
    page.goto(server.url.replace("#", f"?{query}#"))


def press(place, name):
    place.get_by_role("button", name=name, exact=True).click()


def comes_to_show(page, selector, text):
    """Hurries the page's clock, which the test has installed, through its polls."""
    eventually(lambda: page.clock.fast_forward("01:01") or text in page.locator(selector).text_content(), 90)


def confirm(page, name):
    press(page.locator("dialog"), name)
