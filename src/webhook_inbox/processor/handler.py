"""Takes an invocation of the processor: a batch of the table's stream, or a message of the run queue."""

from typing import Any

from webhook_inbox.api.app import App
from webhook_inbox.processor.routing import Router
from webhook_inbox.processor.running import EndProcess, Runner
from webhook_inbox.processor.stream import StreamReader
from webhook_inbox.processor.worker import Worker
from webhook_inbox.processor.writers import Writers
from webhook_inbox.runtime.services import Context, Services


class Processor:
    def __init__(self, services: Services, app: App, end_process: EndProcess | None = None) -> None:
        """Without `end_process`, each lease lasts as long as the invocation can."""
        self._clock = services.clock
        self._writers = writers = Writers(services.telemetry, app.threads)
        self._sentry, on_failure = None, None
        if app.sentry:
            from webhook_inbox.processor.sentry import SentryReporter  # Most projects do not have Sentry's SDK.

            self._sentry = SentryReporter(app.sentry, services.telemetry)
            on_failure = self._sentry.add
        router, runner = Router(services, app, writers), Runner(services, app, writers, end_process, on_failure)
        self._stream = StreamReader(services, app, router, runner, writers)
        self._worker = Worker(services, app, router, runner, writers)

    def __call__(self, event: dict[str, Any], context: Context) -> None:
        ends_at = self._clock() + context.get_remaining_time_in_millis() / 1000
        try:
            self._take(event["Records"], ends_at)
        finally:
            if self._sentry:  # Every outcome has been recorded, and the process is about to be frozen or ended.
                self._sentry.flush()

    def _take(self, records: list[dict[str, Any]], ends_at: float) -> None:
        if records and records[0].get("eventSource") == "aws:sqs":
            for message in records:
                with self._writers.logging_errors():
                    self._worker.take(message["body"], ends_at)
        else:
            self._stream.take(records, ends_at)
