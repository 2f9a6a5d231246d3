"""Calls a handler inside its `around` functions, and says what an exception from it means for the job."""

import inspect
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from webhook_inbox import payload
from webhook_inbox.api.app import Around, Handler, Route
from webhook_inbox.api.event import Event
from webhook_inbox.api.retry import HandlerTimeout, PermanentError, RetryLater
from webhook_inbox.model.job import Outcome
from webhook_inbox.model.lifecycle import ERROR_LENGTH
from webhook_inbox.processor.invoke import results, user_code
from webhook_inbox.processor.invoke.background import Background
from webhook_inbox.processor.invoke.steps import Steps
from webhook_inbox.processor.invoke.timeouts import POLL_EVERY, Abandoned
from webhook_inbox.units import DAY

# No rate limit lasts over a year. A longer wait is probably a Unix time that was passed in place of a duration.
LONGEST_RETRY_LATER = 365 * DAY
# The stored error text describes at most this many errors of an exception group.
_MOST_SHOWN = 5


class Failure(NamedTuple):
    """How an attempt failed: its outcome, the error text to store, and the exception that decided the outcome."""

    outcome: Outcome
    text: str
    cause: BaseException
    not_before: float = 0
    """The longest wait that the handler asked for, in seconds."""


def call_around(arounds: Sequence[Around], event: Event[Any], inner: Callable[[], None]) -> None:
    """Call `inner` inside the `around` functions, with the first of them outermost.

    Each function sees the handler's exception at its `yield`. If it swallows the exception, the attempt still fails.
    """
    if not arounds:
        inner()
        return
    failure: BaseException | None = None
    has_yielded = False
    try:
        with contextmanager(arounds[0])(event):
            has_yielded = True
            try:
                call_around(arounds[1:], event, inner)
            except BaseException as error:
                failure = error
                raise
    except Exception as error:
        if not has_yielded and str(error) == "generator didn't yield":
            raise TypeError(f"{arounds[0].__name__} returned before its `yield`, so the handler did not run.") from None
        if isinstance(failure, PermanentError) and error is not failure:
            raise ExceptionGroup("in the handler and in `around`", [failure, error]) from None
        # An `around` function may raise its own error in place of an ordinary one, but not in place of a timeout.
        if failure is None or isinstance(failure, Exception):
            raise
    if failure:
        raise failure


def call_to_end(handler: Handler, event: Event[Any], steps: Steps, background: Background, *, threaded: bool) -> None:
    """Call the handler, and wait for its steps and tasks. Raises unless all of them ran to their end."""
    try:
        result = background.resolve(handler(event))
        if inspect.isawaitable(result):
            # asyncio is slow to import, and most handlers do not use it.
            from webhook_inbox.processor.invoke import event_loop

            result = event_loop.run(result, background, steps.is_running, threaded=threaded)
    except HandlerTimeout:
        raise
    except BaseException as error:
        _wait_for_steps(steps)
        steps.check(error)
        raise
    _wait_for_steps(steps)
    steps.check()
    if kind := results.unstarted(result):
        raise TypeError(f"The handler returned {kind}, whose work has not run. Do the work in the handler.")
    background.raise_unseen_errors()


def _wait_for_steps(steps: Steps) -> None:
    """Wait for steps on other threads. A step that outlived its attempt could not be recorded, and would run again."""
    while steps.is_running_on_a_thread():
        time.sleep(POLL_EVERY)


def classify(error: BaseException, route: Route, never_ended: Sequence[str]) -> Failure:
    """Turn an attempt's exception into a Failure. `never_ended` names the tasks that the handler left running.

    In an exception group, a permanent error outranks an ordinary one, which outranks `RetryLater`.
    """
    if isinstance(error, HandlerTimeout):
        if never_ended:  # The handler's own work was done. A retry would repeat it, and leave the same task running.
            return Failure("permanent", _left_running(route, never_ended), error)
        return Failure("timeout", _located(_overran(error, route), error), error)
    errors = sorted(_leaves(error), key=lambda each: (not _is_permanent(each), isinstance(each, RetryLater)))
    shown = errors[:_MOST_SHOWN]
    text = "; ".join(dict.fromkeys(_described(each, ERROR_LENGTH // len(shown) - 100) for each in shown))
    if len(errors) > len(shown):
        text += f"; and {len(errors) - len(shown)} more"
    wait = max((each.after for each in errors if isinstance(each, RetryLater)), default=0)
    return Failure(_outcome(errors[0]), text, errors[0], wait)


def _outcome(error: BaseException) -> Outcome:
    if _is_permanent(error):
        return "permanent"
    if isinstance(error, RetryLater):
        return "deferred"
    return "error"


def _leaves(error: BaseException) -> Iterator[BaseException]:
    """Yield the single errors inside any exception groups. A `RetryLater` of over a year becomes a PermanentError."""
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from _leaves(inner)
    elif isinstance(error, RetryLater) and error.after > LONGEST_RETRY_LATER:
        yield PermanentError(
            f"RetryLater asked for a wait of {error.after:.0f} seconds, which is over a year. If that is a Unix time, "
            "as in a rate limit's reset header, pass the seconds until then: after=reset - time.time()."
        ).with_traceback(error.__traceback__)
    else:
        yield error


def _is_permanent(error: BaseException) -> bool:
    return isinstance(error, PermanentError | payload.Unreadable)


def _left_running(route: Route, tasks: Sequence[str]) -> str:
    return (
        f"{route.label} left the task {', '.join(dict.fromkeys(tasks))} running, which did not end within the timeout "
        f"of {route.timeout:g}s. The work before it was done. Cancel the task before you return, or run it on a thread."
    )


def _overran(error: HandlerTimeout, route: Route) -> str:
    text = f"{route.label} ran past its timeout of {route.timeout:g}s"
    if isinstance(error, Abandoned):
        return f"{text}, and could not be stopped. Give its calls timeouts of their own."
    return f"{text}."


def message_of(error: BaseException) -> str:
    """Return an exception's message and notes, which may quote a payload."""
    with suppress(Exception):  # An exception's `__str__` is the user's code, and may raise too.
        return " ".join((str(error), *getattr(error, "__notes__", ())))
    return ""


def _described(error: BaseException, length: int) -> str:
    return _located(f"{type(error).__name__}: {message_of(error)}"[:length], error)


def _located(text: str, error: BaseException) -> str:
    place = user_code.location(error)
    if place is None:
        return text
    return f"{text} (at {place})"
