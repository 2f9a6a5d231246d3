"""The `Event` that a handler is called with."""

from collections.abc import Callable, Mapping
from datetime import date, datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, TypeVar
from uuid import UUID

if TYPE_CHECKING:
    import typing_extensions

    from webhook_inbox.payload import File

    Data = typing_extensions.TypeVar("Data", default=Any)
else:
    Data = TypeVar("Data")
Result = TypeVar("Result")

# This marks a step with no key. None cannot, since `key=data.get("id")` gives None by mistake if the id is missing.
NO_KEY: Any = object()


class Event(Generic[Data]):
    """What a handler is called with. Annotate it as `Event[Model]` to have pydantic validate `data` first.

    `body` is normally the bytes that arrived, with any compression undone. For a batch, it is only this event's part.
    It lacks any credential that the sender put there, and any field that the source's `keep` leaves out. If it cannot
    be parsed, using `data` fails the event.

    `attempt` goes on counting after a replay. `stale` and `tied` are always false unless the handler has an `entity`.
    """

    source: str
    """The name of the event's source in inbox.toml."""
    id: str
    """The sender's id for the event, by which duplicates are recognised."""
    type: str
    """The sender's type for the event, such as "invoice.paid"."""
    tenant: str | None = None
    """The name of the customer whose event this is, or None if the source has no tenants or the event names none."""
    origin: str
    """How the event came in: "delivery", "quarantine", "catch-up" or "ingest"."""
    body: bytes
    """The payload as it is stored."""
    content_type: str
    """The content type of `body`."""
    headers: Mapping[str, str]
    """The headers that the sender's declaration keeps, by lower-case name."""
    handler: str
    """The `name` of the handler that is running, or "default"."""
    attempt: int
    """The number of this attempt, starting at 1."""
    is_last_attempt: bool
    """Whether an error or a timeout now makes the job `failed`. `RetryLater` uses no attempt; a replay renews them."""
    received_at: datetime
    """When the event arrived, in UTC."""
    occurred_at: datetime | None
    """When the event happened by the sender's own clock, in UTC, or None if the sender does not say."""
    idempotency_key: str
    """32 hex digits that are the same on every attempt and replay of this handler for this event."""
    superseded: tuple[str, ...]
    """The ids of the events that this one replaced under `debounce`, oldest first."""
    stale: bool
    """Whether an event that occurred later has already been handled for this object."""
    tied: bool
    """Whether another event with exactly the same time has been handled or superseded, and no later one has."""
    awaited: "Event[Any] | None" = None
    """The event that the handler's `wait_for` matched, or None if it has no `wait_for`."""

    # The processor sets these private attributes when it makes the event.
    _replayed_at: float | None = None
    _once: Callable[[str, Callable[..., Any], object, bool, bool, bool], Any]
    _note: Callable[[str], None]
    _parse: Callable[[], Any]
    _files: Callable[[], "list[File]"]

    def __init__(self, **fields: Any) -> None:
        vars(self).update(fields)

    @cached_property
    def data(self) -> Data:
        """The parsed payload, or an instance of your model."""
        data: Data = self._parse()
        return data

    @cached_property
    def files(self) -> "list[File]":
        """A form's files and undecodable fields, each with `name`, `filename`, `content_type` and `body`."""
        return self._files()

    def once(
        self,
        name: str,
        fn: Callable[..., Result],
        *,
        key: str | int | UUID | date | tuple[object, ...] = NO_KEY,
        across_sources: bool = False,
        across_handlers: bool = False,
        keep_result: bool = False,
    ) -> Result:
        """Run `fn` unless this step has finished before, and return its result as it was recorded in JSON.

        Without `key`, the step runs once for this handler and event. `key` is a step key, such as an invoice's id: the
        step runs once for it within this source, or within all sources if `across_sources` is true. A step key can also
        be a UUID, a date, or a tuple of step keys. If another handler has run a step of this name for the same step
        key, the job fails, unless `across_handlers` says that the two are the same work.

        If `fn` has a parameter named `idempotency_key` with no value yet, it is given the step's own idempotency key,
        to pass to an API. Every attempt, replay and event that reaches the step gets the same one.

        The result is kept for as long as this event's payload. With `key` and `keep_result`, it is kept permanently.

        If `fn` returns an awaitable, so does this. If the process crashes after `fn` has acted and before the step is
        recorded, the next attempt runs `fn` again.
        """
        result: Result = self._once(name, fn, key, across_sources, across_handlers, keep_result)
        return result

    def note(self, text: str) -> None:
        """Keep a remark with this attempt, such as "out of stock", for an operator to read.

        Several notes are joined, and the first 1,000 characters are kept. A note is never logged, and is masked and
        erased like the attempt's error. One that is made after the attempt has ended is dropped.
        """
        self._note(str(text))

    def __repr__(self) -> str:
        """Describe the event without its payload, so that printing it leaks nothing."""
        return f"Event(source={self.source!r}, id={self.id!r}, type={self.type!r}, attempt={self.attempt})"
