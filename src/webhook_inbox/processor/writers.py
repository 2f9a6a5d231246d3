"""Makes the processor's writes side by side, and keeps a fault with one job from failing the others.

The table is the truth: a job that is dropped here is still due there, and the watchdog wakes it again.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from webhook_inbox.model.event import EventRecord
from webhook_inbox.model.job import DEFAULT_HANDLER, Job
from webhook_inbox.runtime.telemetry import Telemetry

T = TypeVar("T")
R = TypeVar("R")

# Writes that need no handler are made this many at a time.
_AT_ONCE = 16


class Writers:
    def __init__(self, telemetry: Telemetry, handler_threads: int) -> None:
        self._telemetry = telemetry
        self._pool = ThreadPoolExecutor(max(handler_threads, _AT_ONCE))

    def each(self, write: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Return the results of the writes that did not fail."""

        def results_of(item: T) -> list[R]:
            with self.logging_errors():
                return [write(item)]
            return []

        return [result for results in self._pool.map(results_of, items) for result in results]

    def start(self, write: Callable[[], None], **names: object) -> Future[None]:
        return self._pool.submit(self.logging_errors(**names)(write))

    @contextmanager
    def logging_errors(self, **names: object) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._telemetry.log("event left for the watchdog", None, error, **names)


def names_of(job: Job, event: EventRecord | None = None) -> dict[str, Any]:
    """Return the fields that name a job in a log line. A job's own item does not have its event's id."""
    names = {"source": job.source}
    if record := event or job.folded_into:
        names["id"] = record.id
    if job.tenant:
        names["tenant"] = job.tenant
    if job.handler != DEFAULT_HANDLER:
        names["handler"] = job.handler
    return names
