"""Handlers inside the `around` function of examples/tracing.py."""

import time

from tracing import app, tracer

from webhook_inbox import RetryLater


@app.on("quick", "fine")
async def fine(event):
    tracer.start_span("inner").end()


@app.on("quick", "failing", name="crm")
def failing(event):
    raise ValueError(event.data["secret"])


@app.on("quick", "deferred")
def deferred(event):
    raise RetryLater("1h")


@app.on("quick", "slow", timeout=0.3)
def slow(event):
    time.sleep(60)
