"""The handlers that the upgraded project adds to those of `inbox init`. They use only what 0.2.0 documents."""

import hashlib
import json
import os
import time
from functools import cache, partial
from pathlib import Path
from uuid import uuid4

import boto3

import webhook_inbox
from webhook_inbox import App, Event, PermanentError, Retry, secret

SECONDS_BETWEEN_CALLS = 10

client = cache(boto3.client)


@cache
def library(package: Path) -> str:
    """Tells one release from another by the code that a function runs, since a bundle records no version."""
    files = sorted(file for folder in ("aws", "model", "processor") for file in (package / folder).rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def report(event: Event, **more: object) -> None:
    run = {
        "id": event.id,
        "tenant": getattr(event, "tenant", None),  # 0.2.0 has no tenants.
        "handler": event.handler,
        "at": time.time(),
        "attempt": event.attempt,
        "sha256": hashlib.sha256(event.body).hexdigest(),
        "idempotency_key": event.idempotency_key,
        "library": library(Path(webhook_inbox.__file__).parent),
    }
    client("sqs").send_message(QueueUrl=secret("queue"), MessageBody=json.dumps(run | more))


def refuse(event: Event) -> None:
    report(event)
    raise PermanentError("No such customer")


def reserve_then_ship(event: Event) -> None:
    """Fails until the event's file exists. MiniStack runs functions on the host, so a test can create it."""
    report(event, result=event.once("reserve", lambda: uuid4().hex))
    Path(event.data["needs"]).stat()


def issue_licence(event: Event) -> None:
    report(event, result=event.once("licence", lambda: uuid4().hex, key=event.data["invoice"]))


def note(event: Event) -> None:
    client("dynamodb").put_item(TableName=os.environ["NOTES_TABLE"], Item={"id": {"S": event.id}})


def register(app: App) -> None:
    for source in ("billing", "held", "batches", "rekeyed"):
        app.on(source, "*")(report)
    app.on("billing", "refused")(refuse)
    app.on("billing", "shipped", retry=Retry(attempts=100, first="20s", longest="20s"))(reserve_then_ship)
    app.on("billing", "licensed")(issue_licence)
    app.on("billing", "noted")(note)
    app.on("billing", "followed", name="follow-up", delay="1d")(report)
    app.on("billing", "shared", name="mail")(report)
    app.on("billing", "disputed", name="crm")(refuse)
    app.on("billing", "updated", name="mirror", entity="order", debounce="15s")(report)
    app.on("orders", "updated", name="sync", entity="order", debounce="30s")(report)
    # 0.2.0 gives two functions of one name the same debounce window, and later releases give each its own.
    app.on("orders", "deleted", name="sync", entity="order", debounce="30s")(partial(report, deleted=True))
    app.on("orders", "throttled")(report)
    app.on("orders", "called", name="api", rate=f"{60 // SECONDS_BETWEEN_CALLS}/m")(report)
