"""What AWS does and no emulator does: reads that lag, connections that die while idle, and a WAF's rules."""

import socket
import ssl
import struct
import threading
import time
from contextlib import nullcontext
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from botocore.exceptions import SSLError

from benchmarks.tls import self_signed
from tests.proof.model import SecretsManager
from tests.stand_in import stand_in
from webhook_inbox.aws.clients import RECEIVER, Clients, Timeouts
from webhook_inbox.aws.s3 import Bucket
from webhook_inbox.aws.secrets_manager import Secret
from webhook_inbox.runtime import http
from webhook_inbox.senders import Delivery


class LaggingSecretsManager(SecretsManager):
    """While `stale` has replies, reads get those."""

    def __init__(self):
        super().__init__()
        self.stale, self.writes = [], 0

    def lag(self, reads):
        self.stale = [self.get_secret_value("s", "AWSCURRENT")] * reads

    def get_secret_value(self, SecretId, VersionStage):
        return self.stale.pop() if self.stale else super().get_secret_value(SecretId, VersionStage)

    def put_secret_value(self, **request):
        self.writes += 1
        return super().put_secret_value(**request)


@pytest.fixture
def manager(monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    manager = LaggingSecretsManager()
    manager.put_secret_value(SecretId="s", SecretString="a", ClientRequestToken="1", VersionStages=["AWSCURRENT"])
    manager.writes = 0
    return manager


def add(manager, letter):
    Secret(lambda _: manager, "s").change(lambda text: text if letter in text else text + letter)


def test_a_secret_is_written_once_although_reads_lag(manager):
    manager.lag(10)
    add(manager, "b")
    manager.stale.clear()
    assert (manager.writes, Secret(lambda _: manager, "s").read()) == (1, "ab")


def test_a_second_change_waits_until_it_can_read_the_first(manager):
    manager.lag(5)
    add(manager, "b")
    add(manager, "c")
    assert (manager.writes, Secret(lambda _: manager, "s").read()) == (3, "abc")


class S3(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_PUT(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.do_DELETE()

    def do_DELETE(self):
        self.server.stored.append(self.path)
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()


class ForgetfulS3(S3):
    """Keeps a connection open, and resets it at its second request."""

    def handle(self):
        self.handle_one_request()
        self.connection.recv(1)
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def test_the_receivers_one_try_is_not_spent_on_a_connection_that_died_while_idle(inbox, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), ForgetfulS3) as server:
        server.stored = []
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        clients = Clients(timeouts=RECEIVER, endpoint=f"http://127.0.0.1:{server.server_port}")
        Bucket(clients, "bucket").put("first", b"1")
        later = time.time() + 600
        monkeypatch.setattr(time, "time", lambda: later)
        Bucket(clients, "bucket").put("second", b"2")
        clients("s3").close()
        server.shutdown()
    assert server.stored == ["/bucket/first", "/bucket/second"]


@pytest.mark.parametrize(("headers", "sent"), [({}, "webhook-inbox"), ({"User-Agent": "Stripe/1.0"}, "Stripe/1.0")])
def test_every_request_has_one_user_agent(headers, sent):
    with stand_in() as server:
        http.post(Delivery("POST", headers, b"{}", server.url, ""))
    assert server.requests[0].headers["User-Agent"] == sent


@pytest.mark.parametrize(
    ("first", "all_roots", "stored"), [("its", "other", 2), ("other", "its", 2), ("other", "other", 0)]
)
def test_a_root_that_is_not_amazons_still_verifies_and_no_root_is_skipped(
    inbox, tmp_path, monkeypatch, first, all_roots, stored
):
    for name in ("its", "other"):
        (tmp_path / name).write_bytes(b"".join(self_signed()))
    monkeypatch.delenv("AWS_CA_BUNDLE", raising=False)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / all_roots))  # botocore takes it for its own file.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "its")
    with ThreadingHTTPServer(("127.0.0.1", 0), S3) as server:
        server.stored, server.socket = [], context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        clients = Clients(
            endpoint=f"https://127.0.0.1:{server.server_port}",
            roots=str(tmp_path / first),
            timeouts={"s3": Timeouts(5, 5, 1)},
        )
        with nullcontext() if stored else pytest.raises(SSLError):
            for key in "ab":
                Bucket(clients, "bucket").delete(key)
        clients("s3").close()
        server.shutdown()
    assert len(server.stored) == stored
