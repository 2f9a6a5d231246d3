"""Sends a span for each attempt to the OpenTelemetry collector at OTEL_EXPORTER_OTLP_ENDPOINT."""

from collections.abc import Iterator

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from webhook_inbox import App, Event, HandlerTimeout, RetryLater

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(timeout=2)))
trace.set_tracer_provider(provider)
tracer = trace.get_tracer(__name__)

app = App()


@app.around
def traced(event: Event) -> Iterator[None]:
    span = tracer.start_span(
        f"process {event.source}",
        kind=trace.SpanKind.CONSUMER,
        attributes={
            "messaging.operation.type": "process",
            "messaging.destination.name": event.source,
            "messaging.message.id": event.id,
            "messaging.consumer.group.name": event.handler,
        },
    )
    try:
        # Either of these two options would send the exception's message, which may quote the payload.
        with trace.use_span(span, record_exception=False, set_status_on_exception=False):
            yield
    except RetryLater:
        raise
    except (Exception, HandlerTimeout, SystemExit) as error:
        span.set_attribute("error.type", type(error).__name__)
        span.set_status(trace.StatusCode.ERROR)
        raise
    finally:
        span.end()
        provider.force_flush()  # Lambda may freeze the process as soon as the attempt has ended.
