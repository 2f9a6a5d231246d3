"""What an attempt has running besides its handler, as far as the inbox runs it.

A handler's own threads, pools, timers and event loops are not here. They are the handler's to wait for.
"""

import functools
import gc
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from webhook_inbox.processor.invoke.event_loop import UsersTask

T = TypeVar("T")

_NEVER_AWAITED = "coroutine .* was never awaited"

# The thread on which the garbage collector is running, if it is.
_collecting: list[int] = []

current: ContextVar["Background | None"] = ContextVar("background", default=None)


class Background:
    """What an attempt has started or, with a `parent`, what one of its steps has."""

    def __init__(self, parent: "Background | None" = None) -> None:
        self._parent = parent
        self.tasks: list[UsersTask] = []
        """The tasks of the user's code on the inbox's loop. The attempt waits for them."""
        self.calls: list[Future[Any]] = parent.calls if parent else []
        """The calls that may outlast a timeout, since they run on other threads. Only a timeout looks at them."""
        self.errors: list[BaseException] = []
        """An error for each coroutine that was never awaited."""
        self.owner: object = None
        """The task that runs the handler or the step."""
        self.is_cancelled = False
        self.never_ended: list[str] = []
        """The names of the tasks that were all that the handler or a step still waited for when it was cancelled."""

    def add_task(self, task: "UsersTask") -> None:
        self.tasks.append(task)
        if self._parent:
            self._parent.add_task(task)

    def run(self, function: Callable[[], T]) -> T:
        """Call `function`, and count the tasks that it starts."""
        token = current.set(self)
        try:
            return function()
        finally:
            current.reset(token)

    def resolve(self, result: object) -> object:
        """Wait for a pool's future, or a list of them, that a handler or a step has returned."""
        futures: Sequence[Any] = result if isinstance(result, list | tuple) else [result]
        if not (futures and all(isinstance(each, Future) for each in futures)):
            return result
        self.calls.extend(futures)
        wait(futures)
        return result.result() if isinstance(result, Future) else [future.result() for future in futures]

    def running_tasks(self) -> "list[UsersTask]":
        return [task for task in self.tasks if not task.done()]

    def is_running(self) -> bool:
        return bool(self.running_tasks()) or not all(call.done() for call in self.calls)

    def cancel(self) -> None:
        """Any thread may call this."""
        running = self.running_tasks()
        if not self.is_cancelled:
            self.is_cancelled = True
            left = [task for task in running if task.is_left and task.label]
            self.never_ended = [f"{task.label}()" for task in left if not task.is_held_up(self.tasks)]
        for task in running:
            task.get_loop().call_soon_threadsafe(task.cancel)

    def raise_unseen_errors(self) -> None:
        errors = self.errors + [error for task in self.tasks if (error := task.unseen_error())]
        if errors:
            errors[0].add_note("It came from work that the handler started and did not check.")
            raise errors[0] if len(errors) == 1 else BaseExceptionGroup("in the handler's background", errors)


def catch_unawaited_coroutines() -> None:
    """Make Python's warning of a coroutine that was never awaited fail the attempt that dropped it.

    A test runner puts back its own warning filters and hook for each test, so call this for each attempt.
    """
    if not any(action == "error" and text and text.pattern == _NEVER_AWAITED for action, text, *_ in warnings.filters):
        warnings.filterwarnings("error", _NEVER_AWAITED, RuntimeWarning)
    if getattr(sys.unraisablehook, "func", None) is not _note_unawaited:
        sys.unraisablehook = functools.partial(_note_unawaited, sys.unraisablehook)
    if _note_collection not in gc.callbacks:
        gc.callbacks.append(_note_collection)


def _note_collection(phase: str, details: object) -> None:
    _collecting[:] = [threading.get_ident()] if phase == "start" else []


def _note_unawaited(earlier_hook: Callable[[Any], object], report: Any) -> None:
    """What the garbage collector frees may have been dropped by an earlier attempt, so it fails none."""
    background = None if threading.get_ident() in _collecting else current.get()
    if background and isinstance(report.exc_value, RuntimeWarning) and hasattr(report.object, "cr_code"):
        background.errors.append(TypeError(f"{report.object.__qualname__}() was never awaited. Add `await`."))
    else:
        earlier_hook(report)
