"""Tracks the tasks and calls that the inbox runs for an attempt, so that it can wait for them or cancel them.

Threads, pools, timers and event loops that a handler makes itself are not tracked. The handler must wait for those.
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

# While the garbage collector runs, this list holds the id of the thread that it runs on.
_collecting: list[int] = []

# This holds the Background of the attempt or step whose code is running.
current: ContextVar["Background | None"] = ContextVar("background", default=None)


class Background:
    """The work that an attempt has started or, if there is a `parent`, the work that one of its steps has started."""

    def __init__(self, parent: "Background | None" = None) -> None:
        self._parent = parent
        self.tasks: list[UsersTask] = []
        """The tasks of the user's code on the inbox's loop. The attempt waits for them."""
        self.calls: list[Future[Any]] = parent.calls if parent else []
        """The calls on other threads. After a timeout, they show whether the handler's work is still running."""
        self.errors: list[BaseException] = []
        """An error for each coroutine that was never awaited."""
        self.owner: object = None
        """The task that runs the handler or the step."""
        self.is_cancelled = False
        self.never_ended: list[str] = []
        """The names of the tasks that a handler or step had left behind, and that were still running at the timeout."""

    def add_task(self, task: "UsersTask") -> None:
        self.tasks.append(task)
        if self._parent:
            self._parent.add_task(task)

    def run(self, function: Callable[[], T]) -> T:
        """Call `function`, and track the tasks that it starts."""
        token = current.set(self)
        try:
            return function()
        finally:
            current.reset(token)

    def resolve(self, result: object) -> object:
        """If a handler or a step returned a pool's future, or a list of them, wait and return the results instead."""
        futures: Sequence[Any] = result if isinstance(result, list | tuple) else [result]
        if not (futures and all(isinstance(each, Future) for each in futures)):
            return result
        self.calls.extend(futures)
        wait(futures)
        if isinstance(result, Future):
            return result.result()
        return [future.result() for future in futures]

    def running_tasks(self) -> "list[UsersTask]":
        return [task for task in self.tasks if not task.done()]

    def is_running(self) -> bool:
        return bool(self.running_tasks()) or not all(call.done() for call in self.calls)

    def cancel(self) -> None:
        """Cancel every running task, and note which ones kept the attempt from ending. Any thread may call this."""
        running = self.running_tasks()
        if not self.is_cancelled:
            self.is_cancelled = True
            left = [task for task in running if task.is_left_behind and task.label]
            self.never_ended = [f"{task.label}()" for task in left if not task.is_blocked_by_other_task(self.tasks)]
        for task in running:
            task.get_loop().call_soon_threadsafe(task.cancel)

    def raise_unseen_errors(self) -> None:
        """Raise the errors of tasks that nothing checked, and of coroutines that were never awaited."""
        errors = list(self.errors)
        for task in self.tasks:
            if error := task.unseen_error():
                errors.append(error)
        if not errors:
            return
        errors[0].add_note("It came from work that the handler started and did not check.")
        if len(errors) == 1:
            raise errors[0]
        raise BaseExceptionGroup("in the handler's background", errors)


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
    _collecting.clear()
    if phase == "start":
        _collecting.append(threading.get_ident())


def _note_unawaited(earlier_hook: Callable[[Any], object], report: Any) -> None:
    """Record a coroutine that was never awaited as an error of the current attempt. Pass other reports on.

    A coroutine that the garbage collector frees fails no attempt, since an earlier attempt may have dropped it.
    """
    background = current.get()
    is_unawaited = isinstance(report.exc_value, RuntimeWarning) and hasattr(report.object, "cr_code")
    if background and is_unawaited and threading.get_ident() not in _collecting:
        background.errors.append(TypeError(f"{report.object.__qualname__}() was never awaited. Add `await`."))
    else:
        earlier_hook(report)
