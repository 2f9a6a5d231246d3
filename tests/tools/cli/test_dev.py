"""`inbox dev` as a real process. It takes seconds to start, so one run goes through a developer's whole sitting."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from tests.support import SHOP
from tests.tools.cli.conftest import invoke
from webhook_inbox.client import Client
from webhook_inbox.errors import InboxError
from webhook_inbox.senders.compose.sign import compose
from webhook_inbox.tools.local import discovery

TOML = SHOP
HANDLERS = """
import os
from webhook_inbox import App, PermanentError, secret

app = App()
print("worker", os.getpid())

@app.on("shop")
def handle(event):
    if event.type == "crash" and event.attempt == 1:
        os._exit(1)
    if event.type == "fail":
        raise PermanentError("customer@example.com")
    print("VERSION", event.id, os.environ["AWS_ACCESS_KEY_ID"], os.environ.get("AWS_PROFILE"), secret("token"))
"""
# Only a failing test waits this long.
PATIENCE = 60


@pytest.fixture
def root(inbox_project, monkeypatch):
    inbox_project.handlers_folder.mkdir(parents=True)
    (inbox_project.handlers_folder / "handlers.py").write_text(HANDLERS.replace("VERSION", "first"))
    monkeypatch.chdir(inbox_project.root)
    return inbox_project.root


class Running:
    def __init__(self, root, *options):
        theirs = {"AWS_ACCESS_KEY_ID": "the-users-own", "AWS_PROFILE": "production", "INBOX_HANDLER_SECRET_TOKEN": "t1"}
        self.log, self.read = root / "dev.log", 0
        with self.log.open("w") as log:
            command = [sys.executable, "-m", "webhook_inbox", "dev", "--port", "0", *options]
            self.process = subprocess.Popen(command, env=os.environ | theirs, stdout=log, stderr=log)

    def prints(self, words):
        """Wait until the log has the words, further on than the words of the last call."""
        deadline = time.monotonic() + PATIENCE
        while (found := self.log.read_text().find(words, self.read)) < 0:
            assert time.monotonic() < deadline, self.log.read_text()
            assert self.process.poll() is None, self.log.read_text()
            time.sleep(0.02)
        self.read = found + len(words)

    @property
    def worker(self):
        return int(self.log.read_text().rpartition("worker ")[2].split()[0])


@pytest.fixture
def start(root):
    """Give a function that starts `inbox dev`, after killing the one that it started before."""
    started = []

    def kill():
        for running in started:
            running.process.kill()
            running.process.wait()

    def start(*options):
        kill()
        started.append(Running(root, *options))
        started[-1].prints("Ready at")
        return started[-1]

    yield start
    kill()


@pytest.fixture
def dev(start):
    return start()


def post(root, path, body, headers):
    address = urlsplit(discovery.find(root)[0].base_url).netloc
    with closing(HTTPConnection(address, timeout=PATIENCE)) as connection:
        connection.request("POST", path, body, headers)
        return connection.getresponse().status


def send(*arguments):
    invoke("send", "shop", *arguments, "--local")


def test_a_sitting(root, dev):
    handlers, config = root / "src/processor/handlers.py", root / "inbox.toml"
    assert set(json.loads((root / ".inbox/env.json").read_text())) == {"Receiver", "Processor", "Watchdog"}
    send("--id", "e1")
    dev.prints("first e1 test None t1")

    handlers.write_text("def broken(:")
    dev.prints("SyntaxError")
    send("--id", "e2")
    handlers.write_text(HANDLERS.replace("VERSION", "second"))
    dev.prints("second e2")

    config.write_text(SHOP + "silense = false")
    dev.prints('Did you mean "silence"')
    config.write_text(SHOP + 'silence = "1s"')
    dev.prints("Problem: shop went quiet")

    send("crash", "--id", "e3")
    dev.prints("the processor ended")
    dev.prints("event done shop e3 (attempt 2)")
    send("--id", "e4")
    dev.prints("event done shop e4")
    listed = [(line["id"], line["status"]) for line in invoke("list", "--local", "--json").lines]
    assert listed == [("e4", "done"), ("e3", "done"), ("e2", "done"), ("e1", "done")]

    send("fail", "--id", "e5")
    dev.prints("attempt failed shop e5 - PermanentError at handlers.py:13 in handle - failed")
    dev.prints("event failed shop e5 - no retry could help")
    invoke("discard", "shop", "e5", "--local")
    dev.prints("event discarded shop e5")
    assert post(root, "/shop", None, {"Content-Length": str(10**10)}) == 413  # No byte of it is ever sent.
    assert post(root, "/shop", iter([b" " * 1_000_000] * 5), {}) == 413
    invoke("send", "shop", "--body", "-", "--local", input=b" " * 5_000_000, code=1)
    dev.prints("delivery refused shop - the body is larger than max_body")

    dev.process.send_signal(signal.SIGTERM)
    assert dev.process.wait(PATIENCE) == 0
    assert json.loads((root / ".inbox/env.json").read_text()) == {}
    for noise in ("Traceback", "watchdog ran", "_canary", "customer@example.com"):
        assert noise not in dev.log.read_text()
    with pytest.raises(ProcessLookupError):
        os.kill(dev.worker, 0)


@pytest.mark.soak
def test_a_kill_loses_nothing_and_the_event_that_was_running_runs_again(root, start):
    hangs = 'import time; print("begun"); time.sleep(5)'
    (root / "src/processor/handlers.py").write_text(HANDLERS.replace("os._exit(1)", hangs))
    dev = start()
    send("crash", "--id", "e1")
    dev.prints("begun")
    send("--id", "e2")

    dev = start()

    dev.prints("event done shop e2")
    dev.prints("event done shop e1 (attempt 2)")
    assert [(root / name).stat().st_mode & 0o777 for name in (".inbox", ".inbox/dev.sqlite")] == [0o700, 0o600]
    start("--fresh")
    assert invoke("list", "--local", "--json").lines == []


def test_it_reloads_for_dotenv_and_included_code_beside_an_editors_lock_file(root, start):
    (root / "orders").mkdir()
    code = 'import os\nprint("VERSION", os.environ["STAGE"], os.environ["AWS_ACCESS_KEY_ID"])'
    (root / "orders/__init__.py").write_text(code.replace("VERSION", "first"))
    (root / "inbox.toml").write_text(SHOP + '[handlers]\ninclude = ["orders"]')
    (root / "src/processor/handlers.py").write_text("import orders" + HANDLERS)
    (root / ".env").write_bytes("STAGE=one\r\nAWS_ACCESS_KEY_ID=real\r\n".encode("utf-8-sig"))
    for folder in ("orders", "src/processor"):
        (root / folder / ".#handlers.py").symlink_to("someone@laptop.123")
    dev = start()

    (root / "orders/__init__.py").write_text(code.replace("VERSION", "second"))
    dev.prints("second one test")
    (root / ".env").write_text("STAGE=two")
    dev.prints("second two test")


@pytest.mark.soak
def test_an_applications_client_follows_a_restart_and_a_change_of_settings(root, start):
    stores = Client.local(root).tenants("stores")
    with pytest.raises(InboxError, match="not running"):
        stores.names()
    (root / "inbox.toml").write_text(SHOP + '[sources.stores]\nsender = "timestamped"\ntenants = "own-keys"')
    start()
    stores.add_key("acme", "a-secret")

    start()
    time.sleep(1)
    assert stores.names() == ["acme"]
    assert stores.url("acme") == discovery.find(root)[0].url("stores/acme")


@pytest.mark.toml('[sources.shop]\nsender = "twilio"\nurl = "https://deployed.example.com/shop"')
@pytest.mark.soak
def test_a_request_signed_for_the_tunnel_verifies_and_only_the_receiver_is_served(root, inbox_project, start):
    start("--public-url", "https://tunnel.example.com/")
    services = discovery.target(inbox_project).services
    sender, [key] = services.config.source("shop").sender, services.signing_keys()["shop"]

    for host, status in (("tunnel", 200), ("deployed", 401)):
        delivery = compose(sender, key, url=f"https://{host}.example.com/shop", now=time.time())
        assert post(root, "/shop", delivery.body, delivery.headers) // 100 == status // 100
    send("--header", "X-Trace: 1")
    connect = invoke("connect", "shop", "--local", "--timeout", "1s", "--json", input="\n", code=1)
    assert connect.lines[0]["url"] == "https://tunnel.example.com/shop"
    assert [post(root, path, b"{}", {}) for path in ("/", "/moto-api/reset")] == [404, 404]


def test_a_second_one_is_refused_and_a_killed_one_is_not_found(root, dev, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    assert "already running" in invoke("dev", "--port", 0, code=1).stderr
    invoke("list", "--local")

    dev.process.kill()
    dev.process.wait()

    assert "is not running" in invoke("list", "--local", code=1).stderr


def test_it_does_not_start_on_a_busy_port_or_a_mistake(root, monkeypatch):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Choose another with --port" in invoke("dev", "--port", taken.getsockname()[1], code=1).stderr
    (root / "src/processor/handlers.py").write_text("import nothing_of_that_name")
    assert "requirements.txt" in invoke("dev", "--port", 0, code=2).stderr
    (root / "inbox.toml").write_text('[sources.shop]\nsender = "strpe"')
    assert 'Did you mean "stripe"' in invoke("dev", "--port", 0, code=2).stderr
    assert json.loads((root / ".inbox/env.json").read_text()) == {}
