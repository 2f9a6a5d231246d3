"""Registers handlers, and decides which of them run for an event."""

import re
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, NamedTuple, TypeVar

from webhook_inbox.api.event import Event
from webhook_inbox.api.listed import Listing
from webhook_inbox.api.match import Cue, Match, cues_of
from webhook_inbox.api.retry import Retry
from webhook_inbox.errors import ConfigError
from webhook_inbox.units import DAY, Duration, seconds

Handler = Callable[[Event[Any]], object]
Around = Callable[[Event[Any]], Iterator[object]]
H = TypeVar("H", bound=Handler)
A = TypeVar("A", bound=Around)
L = TypeVar("L", bound=Listing)

# Thirty seconds are enough for a few calls to other APIs, and a call that hangs does not hold up the stream for long.
DEFAULT_TIMEOUT = 30
# The processor has 300 seconds, and needs some of them to claim the event and record the outcome.
LONGEST_TIMEOUT = 280
# The processor is given at most this many events at once, so more threads would have nothing to do.
MAX_THREADS = 100
# An event and all its jobs are written in one transaction, which DynamoDB limits to 4 MB.
MAX_HANDLERS = 12
# A handler that is given no `name` has this one. model/job.py repeats it, since neither folder may import the other.
DEFAULT_HANDLER = "default"
LONGEST_DELAY = 365 * DAY
# This outlasts a weekend, as the default retries do.
DEFAULT_WAIT = 3 * DAY
# One item lists all of a handler's running jobs, so their number needs a bound. Lambda runs at most this many workers.
MAX_CONCURRENCY = 1000
# Without `debounce_max`, an object that never goes quiet is still handled after this many times `debounce`.
_DEBOUNCES_AT_MOST = 10
_RATE = r"(?P<starts>\d+(?:\.\d+)?) */ *(?P<periods>\d*) *(?P<unit>s|sec|second|m|min|minute|h|hour|d|day)s?"


class Limits(NamedTuple):
    """A handler's rates and concurrency, which all of its routes share across all processors."""

    interval: float | None = None
    """The least time between the starts of two jobs, in seconds."""
    concurrency: int | None = None
    tenant_interval: float | None = None
    """The least time between the starts of two jobs of one tenant."""


class Debounce(NamedTuple):
    """In seconds, how long an object must be quiet before its latest event runs, and the longest wait for that."""

    quiet: float
    longest: float


class SentryOptions(NamedTuple):
    messages: bool


def type_matches(pattern: str, event_type: str) -> bool:
    """Return whether a type fits a pattern, in which "*" stands for any characters and nothing else is special."""
    return fnmatchcase(event_type, pattern.replace("[", "[[]").replace("?", "[?]"))


class Entity(NamedTuple):
    """The path of an object's id in the payload, and the kind of object, which may be empty."""

    kind: str
    path: str


class Route(NamedTuple):
    """One pattern of a source's event types, with the function and the options that `App.on` registered for it."""

    source: str
    pattern: str
    function: Handler
    handler: str
    """The `name` that the function was registered under."""
    retry: Retry
    timeout: float
    entity: Entity | None
    delay: float
    debounce: Debounce | None
    cancel_on: tuple[Cue, ...] = ()
    wait_for: tuple[Cue, ...] = ()
    wait_max: float = 0

    @property
    def label(self) -> str:
        return _label(self.function)

    @property
    def limits_key(self) -> tuple[str, str]:
        """Routes with the same key share limits. Those are a named handler's routes, or one source's unnamed routes."""
        if self.handler == DEFAULT_HANDLER:
            return self.handler, self.source
        return self.handler, ""

    @property
    def is_ignored(self) -> bool:
        return self.function is ignored


def _label(function: Handler) -> str:
    if isinstance(function, partial):
        function = function.func
    return getattr(function, "__name__", type(function).__name__)


def ignored(event: Event[Any]) -> None:
    """Mark a route as coming from `App.ignore`. The route holds this function, which is never called."""


class App:
    """Holds a project's handlers. `handlers.py` must have one, named `app`.

    With `threads` above 1, up to that many events can run side by side in one process. That applies to first attempts,
    unless their handler has a `rate`, a `tenant_rate`, a `concurrency` or a `debounce`.
    """

    def __init__(self, *, threads: int = 1) -> None:
        if not 1 <= threads <= MAX_THREADS:
            raise ConfigError(f"App(threads={threads}): write a number from 1 to {MAX_THREADS}.")
        self.threads = threads
        self.routes: list[Route] = []
        self._limits: dict[tuple[str, str], Limits] = {}
        self._cues: list[tuple[Route, Cue]] = []
        self.arounds: list[Around] = []
        self.sentry: SentryOptions | None = None
        self.listings: dict[str, Listing] = {}
        """Each source's `@app.catch_up` function, by the source's name."""

    def on(
        self,
        source: str,
        *types: str,
        retry: Retry | None = None,
        timeout: Duration = DEFAULT_TIMEOUT,
        entity: str | tuple[str, str] | None = None,
        name: str = DEFAULT_HANDLER,
        rate: str | None = None,
        tenant_rate: str | None = None,
        concurrency: int | None = None,
        delay: Duration | None = None,
        debounce: Duration | None = None,
        debounce_max: Duration | None = None,
        cancel_on: str | Match | Sequence[str | Match] | None = None,
        wait_for: str | Match | None = None,
        wait_max: Duration | None = None,
    ) -> Callable[[H], H]:
        """A decorator that registers a handler for these types of a source's events, or for all if none is given.

        A type is exact, or a prefix such as `"invoice.*"`. Among the routes of one `name`, the most specific one runs.

        - `retry` says how often a failing handler runs again, and `timeout` how long one attempt may take.
        - `entity` is the path of an object's id in the payload. That object's events run one at a time. If two kinds
          of object can have the same id, name the kind too, as in `("order", "id")`.
        - `name` makes this a separate handler, which runs and retries independently of the others.
        - `rate`, such as `"2/s"`, and `concurrency` limit all of that name's routes together. Without a `name`, they
          limit this source's routes that have none.
        - `tenant_rate` is such a rate for each tenant. A job passes it first, and then any `rate`.
        - `delay` starts the first attempt that long after the event arrived.
        - `debounce` needs `entity`. Only the object's latest event runs, once no other has come for that long.
        - `debounce_max` is the longest wait for an object whose events keep coming. It defaults to ten times
          `debounce`.
        - `cancel_on` needs `entity`. It is a type of this source, a `Match`, or a list of them. Such an event of the
          same object ends the job as `cancelled`, if it occurred at or after the job's own event.
        - `wait_for` needs `entity`. It is one type or `Match`. The job starts only once such an event of the same
          object has come, before or after its own, and gets it as `event.awaited`.
        - `wait_max` is how long the job waits before it fails, and how much earlier than its own event the awaited one
          may have arrived. It defaults to three days.
        """
        if not all(isinstance(text, str) for text in (source, *types)):
            raise ConfigError('app.on takes a source and event types as text: @app.on("payments", "invoice.paid").')
        kind_and_path = _read_entity(entity)

        def register(function: H) -> H:
            try:
                route = Route(
                    source=source,
                    pattern="*",
                    function=function,
                    handler=name,
                    retry=retry or Retry(),
                    delay=_read_wait("delay", delay),
                    debounce=_read_debounce(debounce, debounce_max),
                    timeout=seconds(timeout),
                    entity=kind_and_path,
                )
                route = _with_flows(route, () if cancel_on is None else cancel_on, wait_for, wait_max)
                for pattern in types or ("*",):
                    self._add(route._replace(pattern=pattern))
                self._limit(route, _read_limits(rate, concurrency, tenant_rate))
            except ValueError as error:
                raise ConfigError(f"{_label(function)}: {error}") from None
            return function

        return register

    def ignore(self, source: str, *types: str) -> None:
        """Say that these types need no handler, so that their events end as `unhandled` without an alert.

        As with `on`, the most specific pattern wins.
        """
        self.on(source, *types)(ignored)

    def around(self, wrapper: A) -> A:
        """A decorator for a generator that runs around every attempt. It sees the handler's exception at `yield`."""
        import inspect  # inspect is slow to import, and most apps do not use this decorator.

        is_generator: bool = inspect.isgeneratorfunction(wrapper)
        if not is_generator:
            raise ConfigError("@app.around takes a plain generator: `def wrap(event):`, with one `yield` in it.")
        self.arounds.append(wrapper)
        return wrapper

    def report_to_sentry(self, *, messages: bool = False) -> None:
        """Report failed attempts and timeouts to Sentry, without their payloads. Call `sentry_sdk.init()` first.

        A report has the exception's type and frames, and names the event in its tags. With `messages`, it also has
        exceptions' messages, which may quote a payload. Any other exception that the SDK captures in the processor is
        cut down to the same form.
        """
        try:
            import sentry_sdk
        except ModuleNotFoundError:
            raise ConfigError(
                "app.report_to_sentry needs Sentry's SDK. Add sentry-sdk to src/processor/requirements.txt."
            ) from None
        if not sentry_sdk.is_initialized():
            raise ConfigError("Call sentry_sdk.init() before app.report_to_sentry(). With no DSN, it sends nothing.")
        self.sentry = SentryOptions(messages)

    def catch_up(self, source: str) -> Callable[[L], L]:
        """A decorator for a function that takes `since` and `until`, and yields the sender's events between them."""
        import inspect  # inspect is slow to import, and most apps do not use this decorator.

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
        """Return a handler's best route for this type. An exact type beats the longest prefix, which beats "*"."""
        routes = (each for each in self.routes if each.source == source and each.handler == handler)
        matching = (each for each in routes if type_matches(each.pattern, event_type))
        return max(matching, key=lambda each: ("*" not in each.pattern, len(each.pattern)), default=None)

    def routes_for(self, source: str, event_type: str) -> dict[str, Route]:
        """Return the route of each handler that takes such an event, by the handler's name."""
        handlers = dict.fromkeys(route.handler for route in self.routes if route.source == source)
        routes = (self.route(source, event_type, handler) for handler in handlers)
        return {route.handler: route for route in routes if route and not route.is_ignored}

    def cued_by(self, source: str, event_type: str) -> list[tuple[Route, Cue]]:
        """Return each pattern of a `cancel_on` or a `wait_for` that matches such an event, with its route."""
        return [
            (route, cue) for route, cue in self._cues if cue.source == source and type_matches(cue.pattern, event_type)
        ]

    def handlers_of(self, source: str) -> set[str]:
        """Return the names of the handlers that take any of a source's events."""
        return {route.handler for route in self.routes if route.source == source and not route.is_ignored}

    def registration_of(self, route: Route) -> list[str]:
        """Return what identifies the route's function among the functions that are registered under its `name`.

        That is the function's own name, followed by its patterns if another function is called the same.
        """
        name = route.source, route.handler, route.label
        namesakes = [each for each in self.routes if (each.source, each.handler, each.label) == name]
        own = sorted(each.pattern for each in namesakes if each.function == route.function)
        if len(own) == len(namesakes):
            return [route.label]
        return [route.label, *own]

    def limits_of(self, route: Route) -> Limits:
        return self._limits[route.limits_key]

    def _add(self, route: Route) -> None:
        if not (isinstance(route.handler, str) and re.fullmatch("[a-z0-9][a-z0-9_-]{0,63}", route.handler)):
            raise ValueError('a name is up to 64 lower-case letters, digits, "-" and "_", such as "send-receipt".')
        cues = (*route.cancel_on, *route.wait_for)
        for pattern in (route.pattern, *(cue.pattern for cue in cues)):
            if "*" in pattern[:-1]:  # Otherwise two patterns could match a type, with neither more specific.
                raise ValueError(f'"{pattern}" may have "*" only at its end, as in "invoice.*".')
        if not 0 < route.timeout <= LONGEST_TIMEOUT:
            raise ValueError(f"a timeout is above zero and at most {LONGEST_TIMEOUT} seconds.")
        if route.debounce and not route.entity:
            raise ValueError('debounce needs to know which events are about one object. Add entity="PATH.TO.ITS.ID".')
        siblings = [each for each in self.routes if each.source == route.source]
        for other in siblings:
            if (other.handler, other.pattern) == (route.handler, route.pattern):
                raise ValueError(
                    f'"{route.pattern}" of source "{route.source}" already goes to {other.label}. '
                    'For both to run, give this one a name of its own, such as name="crm".'
                )
        if len({each.handler for each in (*siblings, route)}) > MAX_HANDLERS:
            raise ValueError(f"a source has at most {MAX_HANDLERS} handlers. Let some share a name.")
        self.routes.append(route)
        self._cues += ((route, cue) for cue in cues)

    def _limit(self, route: Route, limits: Limits) -> None:
        """Merge `limits` into those that the route shares with others. Raises ValueError if the two disagree."""
        pairs = list(zip(self._limits.get(route.limits_key, limits), limits, strict=True))
        if any(old and new and old != new for old, new in pairs):
            raise ValueError(f'the routes of "{route.handler}" share one rate and one concurrency. State each once.')
        self._limits[route.limits_key] = Limits._make(old or new for old, new in pairs)


def _read_entity(entity: str | tuple[str, str] | None) -> Entity | None:
    if isinstance(entity, str):
        return Entity("", entity)
    return Entity(*entity) if entity else None


def _with_flows(route: Route, cancel_on: object, wait_for: object, wait_max: Duration | None) -> Route:
    """Add the options by which other events cancel the route's jobs or let them start."""
    cancelling = cancel_on if isinstance(cancel_on, list | tuple) else [cancel_on]
    if wait_for is None and wait_max is not None:
        raise ValueError("wait_max is the longest wait for wait_for. Add wait_for, or leave out wait_max.")
    if wait_for is None and not cancelling:
        return route
    if route.entity is None:
        option = "cancel_on" if wait_for is None else "wait_for"
        raise ValueError(f'{option} needs to know which events are about one object. Add entity="PATH.TO.ITS.ID".')
    read = partial(cues_of, source=route.source, path=route.entity.path)
    route = route._replace(cancel_on=tuple(cue for each in cancelling for cue in read("cancel_on", each)))
    if wait_for is None:
        return route
    if isinstance(wait_for, list | tuple):
        raise ValueError('wait_for takes one type or one Match. To wait for either of two: Match("SOURCE", "A", "B").')
    longest = _read_wait("wait_max", DEFAULT_WAIT if wait_max is None else wait_max)
    if not longest:
        raise ValueError('give wait_max a time above zero, such as wait_max="2d".')
    return route._replace(wait_for=read("wait_for", wait_for), wait_max=longest)


def _read_limits(rate: str | None, concurrency: int | None, tenant_rate: str | None) -> Limits:
    if concurrency is not None and not (type(concurrency) is int and 1 <= concurrency <= MAX_CONCURRENCY):
        raise ValueError(f"concurrency is a whole number from 1 to {MAX_CONCURRENCY}.")
    return Limits(_interval("rate", rate), concurrency, _interval("tenant_rate", tenant_rate))


def _interval(option: str, rate: object) -> float | None:
    """Return the seconds between two starts at a rate such as "2/s"."""
    if rate is None:
        return None
    if found := re.fullmatch(_RATE, str(rate).strip().lower()):
        starts = float(found["starts"])
        periods = int(found["periods"] or 1)
        if starts and periods:
            return seconds(f"{periods}{found['unit'][0]}") / starts
    raise ValueError(f'{option}={rate!r} is not a rate. Write starts and a period: "2/s", "100/m" or "40/10s".')


def _read_wait(option: str, value: Duration | None) -> float:
    if value is None:
        return 0
    if seconds(value) > LONGEST_DELAY:
        raise ValueError(f"{option} is at most a year.")
    return seconds(value)


def _read_debounce(debounce: Duration | None, debounce_max: Duration | None) -> Debounce | None:
    if debounce is None and debounce_max is None:
        return None
    quiet = _read_wait("debounce", debounce)
    if not quiet:
        raise ValueError('give debounce a time above zero, such as debounce="30s", or leave out both debounce options.')
    if debounce_max is None:
        return Debounce(quiet, _DEBOUNCES_AT_MOST * quiet)
    longest = _read_wait("debounce_max", debounce_max)
    if longest < quiet:
        raise ValueError("debounce_max is the longest wait, so it is at least debounce.")
    return Debounce(quiet, longest)
