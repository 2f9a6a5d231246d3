"""The handlers of the projects that these tests deploy."""

import hashlib
import json
import time

import boto3
import psycopg

from webhook_inbox import App, Event, Retry, secret

app = App()


def report(event: Event, **more: object) -> None:
    run = {
        "source": event.source,
        "tenant": event.tenant,
        "id": event.id,
        "attempt": event.attempt,
        "sha256": hashlib.sha256(event.body).hexdigest(),
        "driver": psycopg.pq.__impl__,
        "at": time.time(),
        "data": event.data if b"example.com" in event.body else None,
    }
    boto3.client("sqs").send_message(QueueUrl=secret("queue"), MessageBody=json.dumps(run | more))


for source in ("payments", "orders", "projects", "cards"):
    app.on(source, "*")(report)


@app.on("payments", "flaky", retry=Retry(first="1s"))
def fail_once(event: Event) -> None:
    report(event)
    if event.attempt == 1:
        raise ConnectionError


@app.on("payments", "shared", name="mail", retry=Retry(first="2s"))
def mail_at_the_second_try(event: Event) -> None:
    report(event, handler="mail")
    if event.attempt == 1:
        raise ConnectionError


@app.on("payments", "shared", name="crm", rate="2/s", concurrency=1)
def update_the_crm(event: Event) -> None:
    report(event, handler="crm")


@app.on("payments", "overdue", name="remind", entity="invoice", delay="20s", cancel_on="settled")
def remind(event: Event) -> None:
    report(event, handler="remind")


@app.on("payments", "ordered", entity="order", wait_for="stocked")
def ship(event: Event) -> None:
    report(event, awaited=event.awaited.data["shelf"])


@app.on("payments", "slow", timeout="2m")
def take_a_while(event: Event) -> None:
    started_at = time.time()
    time.sleep(20)
    report(event, started_at=started_at)


@app.on("payments", "read", retry=Retry(attempts=1))
def read_a_secret(event: Event) -> None:
    boto3.client("secretsmanager").get_secret_value(SecretId=event.data["secret"])
