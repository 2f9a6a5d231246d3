"""The handlers in the benchmark's processor. Most do nothing, so that what is timed is the inbox."""

import os
import time
from collections.abc import Iterator
from datetime import datetime

from pydantic import BaseModel

from webhook_inbox import App, Event, Listed, Retry

app = App(threads=int(os.environ.get("THREADS", "1")))


class StripeEvent(BaseModel):
    id: str
    created: int
    data: dict[str, dict[str, object]]


@app.on("stripe", "invoice.paid")
@app.on("stripe", "with.name", name="named")
@app.on("stripe", "with.two.names", name="named")
@app.on("stripe", "with.two.names", name="other")
@app.on("stripe", "with.rate", name="rated", rate="1000/s")
@app.on("stripe", "with.concurrency", name="limited", concurrency=2)
@app.on("stripe", "with.long.timeout", timeout=60)
@app.on("masked")
def nothing(event: Event) -> None:
    pass


@app.on("stripe", "with.model")
def with_model(event: Event[StripeEvent]) -> None:
    pass


@app.on("stripe", "with.entity", entity="data.object.id")
def with_entity(event: Event) -> None:
    pass


@app.on("stripe", "with.cancel_on", entity="data.object.id", cancel_on="invoice.voided")
def with_cancel_on(event: Event) -> None:
    pass


@app.on("stripe", "with.once")
def with_once(event: Event) -> None:
    event.once("step", lambda: None)


@app.on("stripe", "with.key")
def with_key(event: Event) -> None:
    event.once("step", lambda: None, key=event.id)


@app.on("stripe", "takes.a.second")
def takes_a_second(event: Event) -> None:
    time.sleep(1)


class FailsOnPurpose(Exception):
    pass


@app.on("stripe", "with.retry", retry=Retry(first=0.01))
def with_retry(event: Event) -> None:
    if event.attempt == 1:
        raise FailsOnPurpose


@app.catch_up("listed")
def listing(since: datetime, until: datetime) -> Iterator[Listed]:
    for event_id in os.environ.get("LISTED", "").split():
        yield Listed(b"{}", id=event_id, type="invoice.paid", occurred_at=until)
