"""Which handler runs for which event."""

import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, NamedTuple, TypeVar

from webhook_inbox.api.event import Event
from webhook_inbox.api.listed import Listing
from webhook_inbox.api.retry import Retry
from webhook_inbox.errors import ConfigError
from webhook_inbox.units import DAY, Duration, seconds

Handler = Callable[[Event[Any]], object]
Around = Callable[[Event[Any]], Iterator[object]]
H = TypeVar("H", bound=Handler)
A = TypeVar("A", bound=Around)
L = TypeVar("L", bound=Listing)

# Enough for a few calls to other APIs, and short enough that a hung one does not hold up the stream.
DEFAULT_TIMEOUT = 30
# The processor has 300 seconds, and needs some of them to claim the event and record the outcome.
LONGEST_TIMEOUT = 280
# A batch has at most this many events.
MAX_THREADS = 100
# An event and all its jobs are written in one transaction, which DynamoDB limits to 4 MB.
MAX_HANDLERS = 12
DEFAULT_HANDLER = "default"  # As in model/job.py, which this package may not import.
LONGEST_DELAY = 365 * DAY
# Each running job is an entry in one item, and Lambda runs at most this many workers.
MAX_CONCURRENCY = 1000
# Without `debounce_max`, an object that never goes quiet is still handled after this many times `debounce`.
_DEBOUNCES_AT_MOST = 10
_RATE = r"(\d+(?:\.\d+)?) */ *(\d*) *(s|sec|second|m|min|minute|h|hour|d|day)s?"


class Limits(NamedTuple):
    """Shared by all of a handler's routes, across all processors."""

    interval: float | None = None
    """The least time between two starts."""
    concurrency: int | None = None


class Debounce(NamedTuple):
    quiet: float
    longest: float


def type_matches(pattern: str, event_type: str) -> bool:
    """In a pattern, "*" stands for any characters, and every other character for itself."""
    return fnmatchcase(event_type, pattern.replace("[", "[[]").replace("?", "[?]"))


class Entity(NamedTuple):
    kind: str
    path: str


class Route(NamedTuple):
    source: str
    pattern: str
    function: Handler
    handler: str
    """The `name` that it was registered under."""
    retry: Retry
    timeout: float
    entity: Entity | None
    delay: float
    debounce: Debounce | None

    @property
    def label(self) -> str:
        return _label(self.function)

    @property
    def limits_key(self) -> tuple[str, str]:
        """A named handler's routes share their limits across sources. The default handler's do within one source."""
        return self.handler, self.source if self.handler == DEFAULT_HANDLER else ""

    @property
    def is_ignored(self) -> bool:
        return self.function is ignored


def _label(function: Handler) -> str:
    function = function.func if isinstance(function, partial) else function
    return getattr(function, "__name__", type(function).__name__)


def ignored(event: Event[Any]) -> None:
    """Stands in a route for `App.ignore`, and is never called."""


class App:
    """Holds a project's handlers. `handlers.py` must have one, named `app`.

    With `threads` above 1, up to that many events can run side by side in one process. That applies only to the first
    attempts of quick handlers.
    """

    def __init__(self, *, threads: int = 1) -> None:
        if not 1 <= threads <= MAX_THREADS:
            raise ConfigError(f"App(threads={threads}): write a number from 1 to {MAX_THREADS}.")
        self.threads = threads
        self.routes: list[Route] = []
        self._limits: dict[tuple[str, str], Limits] = {}
        self.arounds: list[Around] = []
        self.listings: dict[str, Listing] = {}
        """By source."""

    def on(
        self,
        source: str,
        *types: str,
        retry: Retry | None = None,
        timeout: Duration = DEFAULT_TIMEOUT,
        entity: str | tuple[str, str] | None = None,
        name: str = DEFAULT_HANDLER,
        rate: str | None = None,
        concurrency: int | None = None,
        delay: Duration | None = None,
        debounce: Duration | None = None,
        debounce_max: Duration | None = None,
    ) -> Callable[[H], H]:
        """A decorator that registers a handler for these types of a source's events, or for all if none is given.

        A type is exact, or a prefix such as `"invoice.*"`. Among the routes of one `name`, the most specific one runs.

        - `retry` says how often a failing handler runs again, and `timeout` how long one attempt may take.
        - `entity` is the path of an object's id in the payload. That object's events run one at a time. If two kinds
          of object can have the same id, name the kind too, as in `("order", "id")`.
        - `name` makes this a separate handler, which runs and retries independently of the others.
        - `rate`, such as `"2/s"`, and `concurrency` limit all of that name's routes together. Without a `name`, they
          limit this source's routes that have none.
        - `delay` starts the first attempt that long after the event arrived.
        - `debounce` needs `entity`. Only the object's latest event runs, once no other has come for that long.
        - `debounce_max` is the longest wait for an object whose events keep coming. It defaults to ten times
          `debounce`.
        """
        if not all(isinstance(text, str) for text in (source, *types)):
            raise ConfigError('app.on takes a source and event types as text: @app.on("payments", "invoice.paid").')
        kind_and_path = Entity("", entity) if isinstance(entity, str) else Entity(*entity) if entity else None

        def register(function: H) -> H:
            try:
                waits = read_wait("delay", delay), read_debounce(debounce, debounce_max)
                route = Route(source, "*", function, name, retry or Retry(), seconds(timeout), kind_and_path, *waits)
                for pattern in types or ("*",):
                    self._add(route._replace(pattern=pattern))
                self._limit(route, read_limits(rate, concurrency))
            except ValueError as error:
                raise ConfigError(f"{_label(function)}: {error}") from None
            return function

        return register

    def ignore(self, source: str, *types: str) -> None:
        """Say that these types need no handler, so that their events end as `unhandled` without a message to you.

        As with `on`, the most specific pattern wins.
        """
        self.on(source, *types)(ignored)

    def around(self, wrapper: A) -> A:
        """A decorator for a generator that runs around every attempt. It sees the handler's exception at `yield`."""
        import inspect  # The receiver loads this module too.

        is_generator: bool = inspect.isgeneratorfunction(wrapper)
        if not is_generator:
            raise ConfigError("@app.around takes a plain generator: `def wrap(event):`, with one `yield` in it.")
        self.arounds.append(wrapper)
        return wrapper

    def catch_up(self, source: str) -> Callable[[L], L]:
        """A decorator for a function that takes `since` and `until`, and yields the sender's events between them."""
        import inspect

        if not isinstance(source, str):
            raise ConfigError('app.catch_up takes the name of a source: @app.catch_up("warehouse").')

        def register(listing: L) -> L:
            if inspect.iscoroutinefunction(listing) or inspect.isasyncgenfunction(listing):
                raise ConfigError("@app.catch_up takes a plain function: `def listing(since, until):`, not async.")
            if source in self.listings:
                raise ConfigError(f'Source "{source}" has two functions with @app.catch_up. Join them into one.')
            self.listings[source] = listing
            return listing

        return register

    def route(self, source: str, event_type: str, handler: str = DEFAULT_HANDLER) -> Route | None:
        """An exact type beats the longest prefix, which beats "*"."""
        routes = (each for each in self.routes if each.source == source and each.handler == handler)
        matching = (each for each in routes if type_matches(each.pattern, event_type))
        return max(matching, key=lambda each: ("*" not in each.pattern, len(each.pattern)), default=None)

    def routes_for(self, source: str, event_type: str) -> dict[str, Route]:
        """The route of each handler that takes such an event."""
        handlers = dict.fromkeys(route.handler for route in self.routes if route.source == source)
        routes = (self.route(source, event_type, handler) for handler in handlers)
        return {route.handler: route for route in routes if route and not route.is_ignored}

    def handlers_of(self, source: str) -> set[str]:
        return {route.handler for route in self.routes if route.source == source and not route.is_ignored}

    def registration_of(self, route: Route) -> list[str]:
        """What tells the route's function from its handler's others: its name and, if they share that, its patterns."""
        name = route.source, route.handler, route.label
        namesakes = [each for each in self.routes if (each.source, each.handler, each.label) == name]
        own = sorted(each.pattern for each in namesakes if each.function == route.function)
        return [route.label] if len(own) == len(namesakes) else [route.label, *own]

    def limits_of(self, route: Route) -> Limits:
        return self._limits[route.limits_key]

    def _add(self, route: Route) -> None:
        if not (isinstance(route.handler, str) and re.fullmatch("[a-z0-9][a-z0-9_-]{0,63}", route.handler)):
            raise ValueError('a name is up to 64 lower-case letters, digits, "-" and "_", such as "send-receipt".')
        if "*" in route.pattern[:-1]:  # Or two patterns could match a type with neither the more specific.
            raise ValueError(f'"{route.pattern}" may have "*" only at its end, as in "invoice.*".')
        if not 0 < route.timeout <= LONGEST_TIMEOUT:
            raise ValueError(f"a timeout is above zero and at most {LONGEST_TIMEOUT} seconds.")
        if route.debounce and not route.entity:
            raise ValueError('debounce needs to know which events are about one object. Add entity="PATH.TO.ITS.ID".')
        siblings = [each for each in self.routes if each.source == route.source]
        for other in (each for each in siblings if (each.handler, each.pattern) == (route.handler, route.pattern)):
            raise ValueError(
                f'"{route.pattern}" of source "{route.source}" already goes to {other.label}. '
                'For both to run, give this one a name of its own, such as name="crm".'
            )
        if len({each.handler for each in (*siblings, route)}) > MAX_HANDLERS:
            raise ValueError(f"a source has at most {MAX_HANDLERS} handlers. Let some share a name.")
        self.routes.append(route)

    def _limit(self, route: Route, limits: Limits) -> None:
        pairs = list(zip(self._limits.get(route.limits_key, limits), limits, strict=True))
        if any(old and new and old != new for old, new in pairs):
            raise ValueError(f'the routes of "{route.handler}" share one rate and one concurrency. State each once.')
        self._limits[route.limits_key] = Limits._make(old or new for old, new in pairs)


def read_limits(rate: str | None, concurrency: int | None) -> Limits:
    if concurrency is not None and not (type(concurrency) is int and 1 <= concurrency <= MAX_CONCURRENCY):
        raise ValueError(f"concurrency is a whole number from 1 to {MAX_CONCURRENCY}.")
    return Limits(None if rate is None else _interval(rate), concurrency)


def _interval(rate: object) -> float:
    found = re.fullmatch(_RATE, str(rate).strip().lower())
    if not found or not float(found[1]) or not int(found[2] or 1):
        raise ValueError(f'rate={rate!r} is not a rate. Write starts and a period: "2/s", "100/m" or "40/10s".')
    return seconds(f"{found[2] or 1}{found[3][0]}") / float(found[1])


def read_wait(option: str, value: Duration | None) -> float:
    if value is not None and seconds(value) > LONGEST_DELAY:
        raise ValueError(f"{option} is at most a year.")
    return 0 if value is None else seconds(value)


def read_debounce(debounce: Duration | None, debounce_max: Duration | None) -> Debounce | None:
    quiet = read_wait("debounce", debounce)
    if not quiet and (debounce, debounce_max) != (None, None):
        raise ValueError('give debounce a time above zero, such as debounce="30s", or leave out both debounce options.')
    longest = _DEBOUNCES_AT_MOST * quiet if debounce_max is None else read_wait("debounce_max", debounce_max)
    if longest < quiet:
        raise ValueError("debounce_max is the longest wait, so it is at least debounce.")
    return Debounce(quiet, longest) if quiet else None
