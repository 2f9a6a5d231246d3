"""Serves `Services` on 127.0.0.1 from a process of its own, and makes each call wait as a network would."""

import json
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.managers import BaseManager
from socketserver import StreamRequestHandler, ThreadingTCPServer
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from benchmarks.billing import Index, Item
from benchmarks.services import Call, Refusal, Services

# DynamoDB takes about this long over a small write from within its region.
LATENCY = 0.005
GATEWAY = "/hooks"
CANARY_POST = "The canary's POST"
_ONE_SUBSCRIBER = (
    b"<Response><ListSubscriptionsByTopicResult><Subscriptions><member><SubscriptionArn>arn:</SubscriptionArn>"
    b"<Endpoint>someone</Endpoint></member></Subscriptions></ListSubscriptionsByTopicResult></Response>"
)


class Endpoint:
    def __init__(self, indexes: list[Index], secrets: dict[str, str]) -> None:
        self._services = Services(indexes, secrets)
        self._lock = threading.Lock()

    def listen(self, certificate: str | None = None) -> str:
        """Serve on another port, with TLS if given a file with a key and its certificate. Returns the URL."""
        server = _Server(("127.0.0.1", 0), _Connection)
        server.endpoint = self
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return f"{'https' if certificate else 'http'}://127.0.0.1:{server.server_address[1]}"

    def answer(self, method: str, target: str, headers: dict[str, str], body: bytes) -> tuple[int, bytes]:
        url = urlsplit(target)
        with self._lock:
            if operation := headers.get("x-amz-target", "").rpartition(".")[2]:
                try:
                    return 200, json.dumps(getattr(self._services, operation)(json.loads(body))).encode()
                except Refusal as refusal:
                    return 400, json.dumps(dict(zip(("__type", "Item"), refusal.args, strict=False))).encode()
            if url.path.startswith(GATEWAY):  # Only the watchdog's canary comes here.
                self._services.calls.append(Call(CANARY_POST))
                return 200, b""
            if body.startswith(b"Action=Publish"):
                self._services.calls.append(Call("Publish"))
                return 200, b"<PublishResponse><PublishResult/></PublishResponse>"
            if body.startswith(b"Action=ListSubscriptionsByTopic"):
                return 200, _ONE_SUBSCRIBER
            key = unquote(url.path[1:].partition("/")[2])
            return 200, self._services.s3(method, key, dict(parse_qsl(url.query)), body)

    def reset(self, items: list[Item] | None = None) -> None:
        """Forget everything, and then store these items."""
        self._services = Services(self._services.indexes, self._services.secrets)
        for item in items or ():
            self._services.store(item)
        self.take_calls()

    def items_of(self, pk: str) -> list[Item]:
        """Return an event's own item, and then those of its jobs."""
        return [item for item in self._services.items.values() if item["pk"]["S"] == pk]

    def object_size(self, key: str) -> int:
        return len(self._services.objects[key])

    def take_calls(self) -> list[Call]:
        calls, self._services.calls = self._services.calls, []
        return calls

    def take_queue(self) -> list[str]:
        queue, self._services.queue = self._services.queue, []
        return queue

    def take_stream(self) -> list[Item]:
        """Return the items that have gone on the stream since the last call."""
        stream, self._services.stream = self._services.stream, []
        return stream


class _Server(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 256  # Every thread of a processor connects at once.
    endpoint: Endpoint


class _Connection(StreamRequestHandler):
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        with suppress(ConnectionError):
            while line := self.rfile.readline():
                self._exchange(*line.decode().split()[:2])

    def _exchange(self, method: str, target: str) -> None:
        fields = (line.decode().partition(":") for line in iter(lambda: self.rfile.readline().strip(), b""))
        headers = {name.lower(): value.strip() for name, _, value in fields}
        if "expect" in headers:
            self.wfile.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = self.rfile.read(int(headers.get("content-length", 0)))
        status, reply = self.server.endpoint.answer(method, target, headers, body)
        time.sleep(LATENCY)
        self.wfile.write(b"HTTP/1.1 %d -\r\nContent-Length: %d\r\n\r\n%b" % (status, len(reply), reply))


class _Manager(BaseManager):
    Endpoint: Any


_Manager.register("Endpoint", Endpoint)


@contextmanager
def running(indexes: list[Index], secrets: dict[str, str]) -> Iterator[Endpoint]:
    with _Manager() as manager:
        yield manager.Endpoint(indexes, secrets)
