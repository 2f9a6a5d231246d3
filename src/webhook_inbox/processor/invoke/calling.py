"""Calls a handler inside its `around` functions, and sees its steps and tasks to their end."""

import inspect
import time
from collections.abc import Callable, Sequence
from contextlib import contextmanager
from typing import Any

from webhook_inbox.api.app import Around, Handler
from webhook_inbox.api.event import Event
from webhook_inbox.api.retry import PermanentError
from webhook_inbox.processor.invoke import results
from webhook_inbox.processor.invoke.background import Background
from webhook_inbox.processor.invoke.steps import Steps
from webhook_inbox.processor.invoke.timeouts import POLL_EVERY, HandlerTimeout


def call_around(arounds: Sequence[Around], event: Event[Any], inner: Callable[[], None]) -> None:
    """The first is outermost. Each sees the exception at its `yield`, and cannot turn it into success."""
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
        if failure is None or isinstance(failure, Exception):  # It may turn the handler's error into another.
            raise
    if failure:
        raise failure


def call_to_end(handler: Handler, event: Event[Any], steps: Steps, background: Background, *, threaded: bool) -> None:
    """Returns only if the handler, its steps and its tasks ran to their end."""
    try:
        result = background.resolve(handler(event))
        if inspect.isawaitable(result):
            from webhook_inbox.processor.invoke import (
                event_loop,  # asyncio is slow to import, and most handlers lack it.
            )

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
    """A step that ended after its attempt could not be recorded, and so would run again."""
    while steps.is_running_on_a_thread():
        time.sleep(POLL_EVERY)
