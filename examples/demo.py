"""`make demo`: the whole job over real HTTP, against `inbox dev` on a temporary project.

It signs its requests itself, as a sender would, and exits with 1 at the first thing that is not so.
"""

import hashlib
import hmac
import json
import os
import secrets
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

INBOX = (sys.executable, "-m", "webhook_inbox")
KEY, API_KEY = secrets.token_hex(), secrets.token_hex()
# Each step takes a second or two. This allows for a very busy machine.
PATIENCE = 60

CONFIG = """
[sources.shop]
sender = "timestamped"
silence = "4s"

[sources.payments]
sender = "stripe"
catch_up = { secret = "stripe_api_key", endpoint = "we_1", api_url = "STAND_IN" }
"""

HANDLERS = """
from webhook_inbox import App, Event, Retry

app = App()

@app.on("shop", "order.paid")
@app.on("payments", "invoice.paid")
def ship(event: Event) -> None:
    with open("shipped.txt", "a") as shipped:
        print(event.id, file=shipped)

@app.on("shop", "order.refunded", retry=Retry(first="1s"))
def refund(event: Event) -> None:
    if event.attempt == 1:
        raise ConnectionError("the bank is down")
"""


class StandInStripe(BaseHTTPRequestHandler):
    """As much of Stripe's API as catch-up reads. Ten minutes ago, it had an event that it never delivered."""

    created = int(time.time()) - 600

    def do_GET(self) -> None:
        webhook = {"url": "http://127.0.0.1/payments", "created": self.created - 86400}
        answer: dict[str, Any] = webhook | {"status": "enabled", "enabled_events": ["invoice.paid"]}
        if self.path.startswith("/v1/events"):
            answer = {"data": [{"id": "evt_lost", "type": "invoice.paid", "created": self.created}], "has_more": False}
        self.send_response(200 if self.headers["Authorization"] == f"Bearer {API_KEY}" else 401)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_: Any) -> None:
        pass


class Demo:
    def __init__(self, project: Path) -> None:
        self.project = project

    def logged(self, message: str) -> list[dict[str, Any]]:
        """The lines of `inbox dev` that start with these words."""
        lines = (self.project / "dev.log").read_text().split("\n")[:-1]
        return [line for line in map(json.loads, lines) if line["message"].startswith(message)]

    def inbox(self, *arguments: str, piped: str = "") -> list[Any]:
        command = [*INBOX, *arguments, "--local", "--json"]
        done = subprocess.run(command, cwd=self.project, input=piped.encode(), stdout=subprocess.PIPE, check=False)
        return [json.loads(line) for line in done.stdout.splitlines()]

    def post(self, event_id: str, event_type: str = "order.paid", *, key: str = KEY, age: int = 0) -> int:
        body, sent_at = json.dumps({"id": event_id, "type": event_type}), str(int(time.time()) - age)
        signature = hmac.new(key.encode(), f"{sent_at}.{body}".encode(), hashlib.sha256).hexdigest()
        headers = {"X-Timestamp": sent_at, "X-Signature": signature, "Content-Type": "application/json"}
        with closing(HTTPConnection(self.logged("ready")[0]["url"].removeprefix("http://"))) as connection:
            connection.request("POST", "/shop", body, headers)
            return connection.getresponse().status

    def shipped(self) -> list[str]:
        return (self.project / "shipped.txt").read_text().split()


def expect(claim: str, got: object, wanted: object) -> None:
    if got != wanted:
        sys.exit(f"   UNTRUE: {claim}. Wanted {wanted!r}, and got {got!r}.")
    print(f"   ok  {claim}", flush=True)


def wait_until(what: str, happened: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not happened():
        if time.monotonic() > deadline:
            sys.exit(f"   UNTRUE: {what} within {PATIENCE} seconds.")
        time.sleep(0.05)


@contextmanager
def serving(project: Path) -> Iterator[Demo]:
    subprocess.run([*INBOX, "init", project], stdout=subprocess.DEVNULL, check=True)
    stripe = HTTPServer(("127.0.0.1", 0), StandInStripe)
    threading.Thread(target=stripe.serve_forever, daemon=True).start()
    (project / "inbox.toml").write_text(CONFIG.replace("STAND_IN", f"http://127.0.0.1:{stripe.server_port}"))
    (project / "src/processor/handlers.py").write_text(HANDLERS)
    command = [*INBOX, "dev", "--port", "0", "--json"]
    variables = os.environ | {"INBOX_SECRET_SHOP": KEY, "INBOX_HANDLER_SECRET_STRIPE_API_KEY": API_KEY}
    demo = Demo(project)
    with (
        (project / "dev.log").open("w") as log,
        subprocess.Popen(command, cwd=project, env=variables, stdout=log) as dev,
    ):
        try:
            wait_until("`inbox dev` starts", lambda: demo.logged("ready") or dev.poll() is not None)
            expect("`inbox dev` is serving a new project, with no AWS account", dev.poll(), None)
            yield demo
        finally:
            dev.terminate()


def accepted(demo: Demo) -> None:
    """A signed event arrives."""
    expect("it is answered with 200", demo.post("evt_1"), 200)
    wait_until("its handler runs", lambda: demo.logged("event done"))
    expect("its handler ships the order", demo.shipped(), ["evt_1"])


def duplicate(demo: Demo) -> None:
    """The sender delivers it again, and then another."""
    expect("the copy is answered with 200 too", demo.post("evt_1"), 200)
    demo.post("evt_2")
    wait_until("the next event is handled", lambda: len(demo.logged("event done")) > 1)
    expect("only the new order is shipped", demo.shipped(), ["evt_1", "evt_2"])


def refused(demo: Demo) -> None:
    """A forged request arrives, and one that was signed ten minutes ago."""
    expect("the forged one gets 401", demo.post("evt_forged", key="a guess"), 401)
    expect("the stale one gets 401", demo.post("evt_stale", age=600), 401)
    expect("neither is stored", [event["id"] for event in demo.inbox("list")], ["evt_2", "evt_1"])


def retried(demo: Demo) -> None:
    """A handler fails."""
    expect("the sender still gets 200", demo.post("evt_3", "order.refunded"), 200)
    wait_until("it is retried", lambda: len(demo.logged("event done")) > 2)
    [event] = demo.inbox("show", "shop", "evt_3")
    attempts = [(attempt["error"] or attempt["outcome"]).partition(" (at ")[0] for attempt in event["history"]]
    expect("it is retried, and succeeds", attempts, ["ConnectionError: the bank is down", "done"])


def silent(demo: Demo) -> None:
    """The sender goes quiet, past this source's limit of four seconds."""
    wait_until(
        "the alert is raised", lambda: len(demo.logged("Problem: shop went quiet")) > len(demo.logged("Cleared"))
    )
    [status] = demo.inbox("status")
    expect("the watchdog raises the alert, and `inbox status` shows it", status["sources"][0]["silent"], True)
    print(f"       {status['problems'][0]['summary']}")


def wrong_secret(demo: Demo) -> None:
    """The sender starts to sign with a new key, which nobody has given to the inbox. It never retries."""
    new_key, missed = secrets.token_hex(), ["evt_4", "evt_5", "evt_6"]
    expect("three real deliveries get 401", [demo.post(each, key=new_key) for each in missed], [401] * 3)
    wait_until("the owner is told", lambda: demo.logged("Problem: deliveries to shop are being refused"))
    [added] = demo.inbox("secret", "set", "shop", piped=new_key)
    expect("the owner is told, and sets the key while five requests wait in quarantine", added["quarantined"], 5)
    wait_until("they are handled", lambda: len(demo.logged("event done")) > 5 and demo.logged("Notice: 3 refused"))
    expect("the three orders ship by themselves, once each", sorted(demo.shipped()), ["evt_1", "evt_2", *missed])
    left = demo.inbox("quarantine", "list")
    expect("the stale request and the forged one never run", [each["reason"] for each in left], ["stale", "mismatch"])
    print(f"       {demo.logged('Notice: 3 refused')[0]['message']}")


def never_delivered(demo: Demo) -> None:
    """A stand-in for Stripe had an event, and never delivered it. Catch-up asks every 15 minutes; here it asks now."""
    catch_up = ("catch-up", "payments", "--since", "1h", "--yes")
    [found] = demo.inbox(*catch_up)
    expect("the sender's list has one event that the inbox lacks", (found["missing"], found["recovered"]), (1, 1))
    wait_until("it is handled", lambda: "evt_lost" in demo.shipped())
    [event] = demo.inbox("list", "--source", "payments")
    expect("it is recovered, and its order ships", (event["id"], event["origin"]), ("evt_lost", "catch-up"))
    [again] = demo.inbox(*catch_up)
    expect("asking again runs nothing twice", (again["missing"], demo.shipped().count("evt_lost")), (0, 1))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, serving(Path(folder, "shop")) as demo:
        steps = (accepted, duplicate, refused, retried, silent, wrong_secret, never_delivered)
        for number, step in enumerate(steps, 1):
            print(f"\n{number}. {step.__doc__}")
            step(demo)
    print("\nAll of that held. To start your own: .venv/bin/inbox init ../my-inbox")


if __name__ == "__main__":
    main()
