"""Handlers that fail in many ways, each of which would hand the payload to Sentry's SDK."""

import asyncio
import logging
import os
import threading
import time
from contextlib import suppress
from urllib.request import urlopen

import sentry_sdk
from pydantic import BaseModel
from sentry_sdk.integrations.asyncio import enable_asyncio_integration
from sentry_sdk.integrations.aws_lambda import AwsLambdaIntegration
from sentry_sdk.integrations.logging import LoggingIntegration

from webhook_inbox import App, Event, HandlerTimeout, PermanentError, Retry, RetryLater

SETUP = os.environ["SETUP"]


class BrokenTransport(sentry_sdk.Transport):
    def capture_envelope(self, envelope):
        raise OSError

    def flush(self, timeout, callback=None):
        time.sleep(60)


app = App(threads=int(os.environ["THREADS"]))
if SETUP == "as documented":
    sentry_sdk.init()  # It reads SENTRY_DSN and SENTRY_ENVIRONMENT.
    app.report_to_sentry()
elif SETUP == "broken":
    sentry_sdk.init(transport=BrokenTransport)
    app.report_to_sentry()
else:
    sentry_sdk.init(integrations=[AwsLambdaIntegration(), LoggingIntegration(level=None, event_level=logging.ERROR)])
    if SETUP != "the SDK alone":
        app.report_to_sentry(messages=SETUP == "messages")


def case(handler, timeout=10):
    return app.on("quick", handler.__name__, retry=Retry(first="1h"), timeout=timeout)(handler)


def short_case(handler):
    return case(handler, timeout=0.3)


@app.around
def fill_the_scopes(event):
    secret = event.data["secret"]
    for scope in (sentry_sdk.get_global_scope(), sentry_sdk.get_isolation_scope(), sentry_sdk.get_current_scope()):
        scope.set_extra("secret", secret)
        scope.set_user({"email": secret})
        scope.add_attachment(bytes=event.body, filename="body.json")
    logging.getLogger(__name__).info("Handling %s", secret)
    yield


@case
def fine(event):
    pass


@case
def deferred(event):
    raise RetryLater("1h")


@case
def busy_step(event):
    event.once("work", lambda: time.sleep(0.5), key=event.data["secret"])


@case
def plain(event):
    secret = event.data["secret"]
    urlopen(f"{os.environ['COLLECTOR']}/work?id={secret}").close()
    raise ValueError(secret)


@case
def chained(event):
    try:
        {}[event.data["secret"]]
    except KeyError as error:
        error.add_note(f"A note on {event.data['secret']}.")
        raise PermanentError("No such customer.") from error


class Order(BaseModel):
    secret: int


@case
def invalid(event: Event[Order]):
    pass


@case
def validating(event):
    Order.model_validate(event.data)


@case
async def in_tasks(event):
    async def fail(kind):
        raise kind(event.data["secret"])

    enable_asyncio_integration()
    async with asyncio.TaskGroup() as group:
        group.create_task(fail(ValueError))
        group.create_task(fail(TypeError))


@case
async def deferred_in_a_task(event):
    async def defer():
        raise RetryLater("1h")

    enable_asyncio_integration()
    await asyncio.create_task(defer())


@case
def own_thread(event):
    thread = threading.Thread(target=lambda: int(event.data["secret"]))
    thread.start()
    thread.join()


@case
def logged(event):
    try:
        int(event.data["secret"])
    except ValueError:
        logging.getLogger(__name__).exception("Not a number")


@case
def with_a_log_line(event):
    secret = event.data["secret"]
    logging.getLogger("shop").error(f"{secret} is not %s", secret, extra={"customer": secret})


@case
def with_a_message(event):
    secret = event.data["secret"]
    sentry_sdk.add_breadcrumb(message=secret)
    sentry_sdk.capture_message("Low on stock")


@short_case
def slow(event):
    while True:
        time.sleep(0.01)


@short_case
async def slow_async(event):
    await asyncio.sleep(60)


@short_case
def unstoppable(event):
    while True:
        with suppress(HandlerTimeout):
            time.sleep(60)
