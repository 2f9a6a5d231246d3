"""AWS on this machine, reachable in this process and on 127.0.0.1.

The inbox's own tables and its run queue are served here. Everything else, the user's own tables included, is served
by an unmodified moto.
"""

import functools
import heapq
import io
import itertools
import json
import math
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import msgspec
from botocore import xform_name
from botocore.awsrequest import AWSResponse
from botocore.config import Config
from botocore.exceptions import ClientError
from moto.backends import get_backend
from moto.core.base_backend import BackendDict
from moto.core.model_instances import reset_model_data
from moto.core.models import DEFAULT_ACCOUNT_ID
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from moto.secretsmanager.exceptions import SecretsManagerClientError
from urllib3 import HTTPResponse
from werkzeug import Request, Response
from werkzeug.test import EnvironBuilder, run_wsgi_app

from webhook_inbox.aws import sqs
from webhook_inbox.aws.clients import Clients, Timeouts
from webhook_inbox.tools.http_server import serve
from webhook_inbox.tools.isolation import REGION, dummy_session
from webhook_inbox.tools.local.expressions import NotEmulated, refusal
from webhook_inbox.tools.local.resources import OWN_TABLES
from webhook_inbox.tools.local.table import EmulatedTable, Json
from webhook_inbox.units import Clock

_OWN_HOSTS = ("127.0.0.1", "localhost")
# moto's own API is no service of AWS. It can dump or reset everything, and can be told to pass requests on.
_MOTO_API = "moto-api"
_JSON = "application/x-amz-json-1.0"
_DYNAMODB, _SQS = "DynamoDB_20120810", "AmazonSQS"
_TABLE_OPERATIONS = (
    *("PutItem", "UpdateItem", "DeleteItem", "TransactWriteItems"),
    *("GetItem", "BatchGetItem", "Query", "Scan"),
)
_QUEUE_OPERATIONS = ("SendMessageBatch", "GetQueueAttributes")
# moto has an empty twin of each of the inbox's tables, so that it can list and describe them beside the user's.
_LEFT_TO_MOTO = ("CreateTable", "DescribeTable", "DeleteTable")
# SQS allows a delay of this many seconds, and this many messages in a batch.
_LONGEST_DELAY, _LARGEST_BATCH = 900, 10


class Emulator:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        """This is held during each request, which makes conditional writes atomic. Hold it to use a table directly."""
        self.tables: dict[str, EmulatedTable] = {}
        self.queues: dict[str, EmulatedQueue] = {}
        """The keys are queue URLs."""
        self.listeners: list[Callable[[Request], None]] = []
        """Each listener is called with every request that moto has carried out, before the reply leaves."""
        self._moto = _Moto()
        self.session = dummy_session()
        self.endpoint = f"http://127.0.0.1:{serve(self.application).port}"

    def application(self, environ: dict[str, Any], start_response: Callable[..., Any]) -> Iterable[bytes]:
        """Serve one HTTP request. No signature is checked, so a request that a web page could have made is refused."""
        is_foreign = "HTTP_ORIGIN" in environ or environ.get("HTTP_HOST", "").rpartition(":")[0] not in _OWN_HOSTS
        if is_foreign or environ["PATH_INFO"].lstrip("/").startswith(_MOTO_API):
            return Response(status=403)(environ, start_response)
        target, body = environ.get("HTTP_X_AMZ_TARGET", ""), b""
        if target.startswith((_DYNAMODB, _SQS)):
            body = Request(environ).get_data()
            environ["wsgi.input"] = io.BytesIO(body)  # moto reads the body again.
        if own := self._serve_own(target, body):
            return Response(own[1], own[0], content_type=_JSON)(environ, start_response)
        with self.lock:
            chunks, status, headers = run_wsgi_app(self._moto, environ, buffered=True)
            if status.startswith("2"):
                self._follow_tables(target, body)
                for listener in self.listeners:
                    listener(Request(environ))
        start_response(status, headers.to_wsgi_list())
        return chunks

    def answer(self, request: Any, **_: object) -> AWSResponse:
        """Answer a botocore request without a socket. Register this as a `before-send` hook."""
        headers = {name: _text(value) for name, value in request.headers.items()}
        body = request.body.read() if isinstance(request.body, io.IOBase) else request.body
        if own := self._serve_own(headers.get("X-Amz-Target", ""), body):
            return _response(request.url, own[0], {}, own[1])
        url = urlsplit(request.url)
        builder = EnvironBuilder(url.path, self.endpoint, url.query, request.method, headers=headers, data=body)
        chunks, status, reply_headers = run_wsgi_app(self.application, builder.get_environ(), buffered=True)
        return _response(request.url, int(status[:3]), dict(reply_headers), b"".join(chunks))

    def reset(self) -> None:
        with self.lock:
            self.tables, self.queues, self.listeners = {}, {}, []
            BackendDict.reset()
            reset_model_data()

    def free_memory(self) -> None:
        """Drop moto's list of every object that it ever made, which would keep deleted ones alive."""
        with self.lock:
            reset_model_data()

    def published(self, topic: str) -> list[tuple[str, str]]:
        """Return the subject and text of each message that was sent to an SNS topic."""
        with self.lock:
            return [(subject, text) for _, text, subject, *_ in _backend("sns").topics[topic].sent_notifications]

    # The next three methods call moto's backends, since a client takes milliseconds for each object or secret.

    def get_object(self, bucket: str, key: str) -> bytes | None:
        found = _backend("s3", "aws").get_object(bucket, key)
        return found.value if found else None

    def put_object(self, bucket: str, key: str, data: bytes) -> None:
        _backend("s3", "aws").put_object(bucket, key, data)

    def secrets(self) -> dict[str, str]:
        """Return the current text of each secret that has one."""
        backend, texts = _backend("secretsmanager"), {}
        for name in backend.secrets:
            with suppress(SecretsManagerClientError, KeyError):
                texts[name] = backend.get_secret_value(name, None, "AWSCURRENT")["SecretString"]
        return texts

    def _serve_own(self, target: str, body: bytes) -> tuple[int, bytes] | None:
        """Return the status and body of the reply, or None unless the request is for the inbox's table or queue."""
        service, _, operation = target.partition(".")
        if service not in (_DYNAMODB, _SQS) or operation in _LEFT_TO_MOTO:
            return None
        try:
            request = json.loads(body)
            names = _names_in(request)
        except (ValueError, TypeError, AttributeError):  # moto says what is wrong with a malformed request.
            return None
        served, operations = (self.queues, _QUEUE_OPERATIONS) if service == _SQS else (self.tables, _TABLE_OPERATIONS)
        with self.lock:
            if names.isdisjoint(served):
                return None
            try:
                if operation not in operations or len(names) > 1:
                    raise NotEmulated("The operation is unknown, or it also names another table.")
                method = getattr(served[names.pop()], xform_name(operation))
                return 200, msgspec.json.encode(method(**request))
            except ClientError as error:
                return 400, _error_body(error)
            except (NotEmulated, TypeError, UnicodeError) as error:  # An unknown parameter gives a TypeError.
                message = f"Local mode serves only the requests that the inbox itself makes. {operation}: {error}"
                return 400, _error_body(refusal("NotEmulated", message))

    def _follow_tables(self, target: str, body: bytes) -> None:
        """Start or stop serving one of the inbox's tables, once moto has created or deleted its twin."""
        if target == f"{_DYNAMODB}.CreateTable":
            request = json.loads(body)
            if request["TableName"].startswith(OWN_TABLES):
                self.tables[request["TableName"]] = EmulatedTable(request)
        elif target == f"{_DYNAMODB}.DeleteTable":
            self.tables.pop(json.loads(body)["TableName"], None)


class EmulatedQueue:
    """The run queue. Each job of a message comes out by itself, when the delay has passed on the inbox's clock."""

    def __init__(self, clock: Clock, starts_at: Callable[[str], float]) -> None:
        """`starts_at` returns the time of the job that a message names."""
        self._clock, self._starts_at = clock, starts_at
        self._messages: list[tuple[float, int, str]] = []
        self._order = itertools.count()
        self._lock = threading.Lock()

    def send_message_batch(self, QueueUrl: str, Entries: list[Json]) -> Json:
        check_messages(Entries)
        for entry in Entries:
            for key in sqs.keys_in(entry["MessageBody"]):
                self._add(key, self._clock() + entry["DelaySeconds"])
        return {"Successful": [{"Id": entry["Id"]} for entry in Entries]}

    def _add(self, key: str, visible_at: float) -> None:
        """Undo the rounding of a delay to whole seconds, so that a job starts at its exact time on a test's clock."""
        if abs((starts_at := self._starts_at(key)) - visible_at) < 1:
            visible_at = max(starts_at, self._clock())
        with self._lock:
            heapq.heappush(self._messages, (visible_at, next(self._order), key))

    def get_queue_attributes(self, QueueUrl: str, AttributeNames: list[str]) -> Json:
        if AttributeNames != ["ApproximateNumberOfMessages"]:
            raise NotEmulated("The queue reports only its number of messages.")
        now = self._clock()
        with self._lock:
            visible = [key for visible_at, _, key in self._messages if visible_at <= now]
        return {"Attributes": {"ApproximateNumberOfMessages": str(len(visible))}}

    def next_at(self) -> float:
        """Return when the first message becomes visible, or infinity if the queue is empty."""
        with self._lock:
            return self._messages[0][0] if self._messages else math.inf

    def receive(self) -> str | None:
        """Remove the first visible message, and return its body."""
        with self._lock:
            if self._messages and self._messages[0][0] <= self._clock():
                return heapq.heappop(self._messages)[2]
            return None


def check_messages(entries: list[Json]) -> None:
    """Refuse a batch of messages that is outside SQS's limits."""
    has_valid_delays = all(0 <= entry["DelaySeconds"] <= _LONGEST_DELAY for entry in entries)
    if not (0 < len(entries) <= _LARGEST_BATCH and has_valid_delays):
        raise refusal("InvalidParameterValue", "The batch is empty or too large, or a delay is out of range.")


class _Moto(DomainDispatcherApplication):
    """moto's server, with one lookup cached. Without the cache, moto lists its own folders for every request."""

    def __init__(self) -> None:
        super().__init__(create_backend_app)
        self._backend_names = functools.cache(super().get_backend_for_host)

    def get_backend_for_host(self, host: str | None) -> Any:
        return self._backend_names(host)


def _names_in(request: Json) -> set[str]:
    """Return the names of the tables, or the URL of the queue, that a request is for."""
    parts = [request, *(part for each in request.get("TransactItems", ()) for part in each.values())]
    names = {part[field] for part in parts for field in ("TableName", "QueueUrl") if field in part}
    return names | set(request.get("RequestItems", ()))


def _error_body(error: ClientError) -> bytes:
    details: Json = dict(error.response)
    cause = details.pop("Error")
    return msgspec.json.encode({"__type": cause["Code"], "message": cause["Message"], **details})


def _text(header: str | bytes) -> str:
    return header.decode() if isinstance(header, bytes) else header


def _response(url: str, status: int, headers: Any, body: bytes) -> AWSResponse:
    return AWSResponse(url, status, headers, HTTPResponse(io.BytesIO(body), preload_content=False))


def _backend(service: Any, region: str = REGION) -> Any:
    return get_backend(service)[DEFAULT_ACCOUNT_ID][region]


@functools.cache
def shared() -> Emulator:
    """Return the process's one emulator. There cannot be two, since moto's state is global."""
    return Emulator()


class EmulatorClients(Clients):
    """Clients whose requests go straight to the emulator, without a socket."""

    def __init__(self, emulator: Emulator, timeouts: Mapping[str, Timeouts] | None = None) -> None:
        super().__init__(emulator.session, timeouts, emulator.endpoint)
        self._emulator = emulator

    def _create(self, service: str, config: Config) -> Any:
        client = super()._create(service, config)
        client.meta.events.register("before-send", self._emulator.answer)
        return client


@functools.cache
def shared_clients() -> EmulatorClients:
    """Return the clients that set up every inbox of this process, since making a client is slow."""
    return EmulatorClients(shared())
