"""Requests signed by hand, faults at AWS calls, and a look at what is physically stored."""

import gzip
import hashlib
import hmac
import json
import os
from base64 import b64encode
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import botocore
from botocore.awsrequest import AWSResponse
from botocore.exceptions import ReadTimeoutError

from webhook_inbox.aws.clients import PROCESSOR_DATA
from webhook_inbox.model.event_jobs import EventJobs
from webhook_inbox.senders import Delivery
from webhook_inbox.tools.admin import events

SHOP = '[sources.shop]\nsender = "timestamped"\n'


def signed(inbox, body, source="shop", *, age=0, secret=None):
    """Return a `timestamped` request, signed without the product's signer."""
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    secret = inbox.engine.keys(source)[0].secret if secret is None else secret
    time = str(round(inbox.clock() - age))
    signature = hmac.new(secret.encode(), f"{time}.".encode() + body, hashlib.sha256).hexdigest()
    headers = {"x-signature": signature, "x-timestamp": time, "content-type": "application/json"}
    return Delivery("POST", headers, body, f"http://127.0.0.1/{source}", "")


def deliver(inbox, event_id, source="shop", **fields):
    """Store an event, and run nothing yet."""
    assert inbox.post(signed(inbox, {"id": event_id, **fields}, source)).status == 200


def send(inbox, event_id, source="shop", **fields):
    deliver(inbox, event_id, source, **fields)
    inbox.process()
    return stored(inbox, source, event_id)


class Stored(EventJobs):
    """An event that also has the fields of its record and, if it has only one, of its job."""

    @property
    def job(self):
        [job] = self.jobs.values()
        return job

    def __getattr__(self, name):
        return getattr(self.record if hasattr(self.record, name) else self.job, name)


def stored(inbox, source, event_id):
    """Return the whole event, of which the fixture shows only a part."""
    return Stored(*events.find(inbox.engine.operator, source, event_id))


def as_bundle(project):
    """Add what `sam build` would, so that a function can start from the project's own folder."""
    (project.root / "inbox.json").write_bytes(project.compiled())
    (project.root / PROCESSOR_DATA).symlink_to(Path(botocore.__file__).with_name("data"))


def noise(size):
    """Return text that compresses no further than its base64."""
    return b64encode(os.urandom(size * 3 // 4)).decode()


@contextmanager
def failing(inbox, role, service, operation="*", *, applied=False, when=lambda request: True):
    """Deny a function's calls, with an error that the SDK does not retry. If `applied`, lose only their replies."""

    def hook(request, **_):
        if not when(request):
            return None
        if applied:
            inbox.engine.emulator.answer(request)
            raise ReadTimeoutError(endpoint_url=request.url)
        response = AWSResponse(request.url, 400, {}, None)
        response._content = b"" if service == "s3" else b'{"__type": "Injected", "message": "Injected"}'
        return response

    client = inbox.engine.clients[role](service)
    name = f"before-send.{client.meta.service_model.service_id.hyphenize()}.{operation}"
    with instead_of_emulator(inbox, client, name, hook):
        yield


@contextmanager
def instead_of_emulator(inbox, client, name, hook):
    """Offer each request to `hook` first, and to the emulator only if `hook` gives no reply.

    The emulator's own hook is unregistered meanwhile, since botocore calls every hook that is registered.
    """
    hooks, answer = client.meta.events, inbox.engine.emulator.answer

    def dispatch(request, event_name, **_):
        mine = event_name.startswith(name.removesuffix("*"))
        return (mine and hook(request)) or answer(request)

    hooks.unregister("before-send", answer)
    hooks.register("before-send", dispatch)
    try:
        yield
    finally:
        hooks.unregister("before-send", dispatch)
        hooks.register("before-send", answer)


@contextmanager
def counting(inbox, *roles):
    """Count the calls by operation. The key "items" counts the table and index entries that they read."""
    calls = Counter()

    def hook(model, parsed, **_):
        calls[model.name] += 1
        batches = parsed.get("Responses", {}).values()
        if read := parsed.get("ScannedCount", 0) + ("Item" in parsed) + sum(map(len, batches)):
            calls["items"] += read

    clients = [
        inbox.engine.clients[role](each) for role in roles for each in ("dynamodb", "s3", "secretsmanager", "sqs")
    ]
    for client in clients:
        client.meta.events.register("after-call", hook)
    yield calls
    for client in clients:
        client.meta.events.unregister("after-call", hook)


def items(inbox, kind=None):
    table = inbox.engine.operator.table
    pages = table.client.get_paginator("scan").paginate(TableName=table.name, ConsistentRead=True)
    return [item for page in pages for item in page["Items"] if kind in (None, item["kind"]["S"])]


def rows(inbox):
    """Return the items of all events but the canary's."""
    return [
        item for item in items(inbox, "event") + items(inbox, "event-with-jobs") if item["source"]["S"] != "_canary"
    ]


def objects(inbox, folder):
    return list(inbox.engine.operator.store.bucket.keys(folder))


def everything_stored(inbox):
    """Return every item and object as text, with the bodies decompressed."""
    store = inbox.engine.operator.store
    table = items(inbox)
    spooled = [incoming.record for key in objects(inbox, "spool") for incoming in inbox.engine.operator.spool.get(key)]
    packed = [item["body"]["B"] for item in table if "body" in item]
    packed += [record.body for record in spooled if record.body] + list(map(store.bucket.get, objects(inbox, "bodies")))
    return repr((table, spooled, list(map(gzip.decompress, packed))))


def metric(inbox, name):
    """Return the last value that was logged for a metric."""
    return next(line[name] for line in reversed(inbox.log) if name in line)


def subjects(inbox):
    return [message.subject.removesuffix(" [local]") for message in inbox.messages]


def minutes(inbox, count, *, process=True):
    """Let `count` minutes pass, and run the watchdog in each."""
    for _ in range(count):
        inbox.clock.offset += 60
        inbox.engine.tick()
        if process:
            inbox.process()
