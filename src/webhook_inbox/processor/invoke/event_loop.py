"""Runs async handlers. They all share one event loop, since a client that was made at import is bound to one."""

import asyncio
import inspect
import threading
import time
import warnings
from collections.abc import Awaitable, Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from types import CoroutineType, FunctionType
from typing import Any, TypeVar

from webhook_inbox.api.retry import HandlerTimeout
from webhook_inbox.processor.invoke import user_code
from webhook_inbox.processor.invoke.background import Background, current
from webhook_inbox.processor.invoke.results import is_unstarted_coroutine
from webhook_inbox.processor.invoke.timeouts import GRACE, POLL_EVERY

T = TypeVar("T")

# When handlers are not threaded, this list keeps their event loop from one attempt to the next.
_idle: list[asyncio.AbstractEventLoop] = []
# This list keeps the main thread's loop for the first async handler, since clients made at import may be bound to it.
_of_import: list[asyncio.AbstractEventLoop] = []
_starting = threading.Lock()


class UsersTask(asyncio.Task[Any]):
    """A task that runs the user's code. It notes whether anything has asked for its result or its error."""

    label = ""
    """The name of the task's function. It is empty for a task that the inbox made to run a handler or a step."""
    is_direct = False
    """Whether the handler or a step started this task itself, and not through another task."""
    is_left_behind = False
    """Whether the task was still running when its handler or step returned."""
    _is_seen = False

    def __await__(self) -> Generator[Any, None, Any]:
        self._is_seen = True
        return super().__await__()

    def result(self) -> Any:
        self._is_seen = True
        return super().result()

    def exception(self) -> BaseException | None:
        self._is_seen = True
        return super().exception()

    def is_blocked_by_other_task(self, own: "list[UsersTask]") -> bool:
        """Return whether the loop is busy with a task that is not in `own`, such as another handler that blocks it."""
        return asyncio.current_task(self.get_loop()) not in (None, *own)

    def unseen_error(self) -> BaseException | None:
        """Return the task's error, unless the user's code has had the chance to handle it."""
        if not self.done() or self.cancelled():
            return None
        # A `gather` that the handler never awaited still reads its tasks' errors, so that reading does not count.
        if self._is_seen and not (self.is_direct and self.is_left_behind):
            return None
        return self.exception()


def _create_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
    """Make a task for the loop, and track it if it runs the user's code or the inbox's. A library's is not tracked."""
    background = current.get()
    layers = list(_layers(coroutine))
    label = next((each.__qualname__ for each in layers if user_code.is_own(_package_of(each))), "")
    task: asyncio.Task[Any]
    if background and (label or "webhook_inbox" in map(_package_of, layers)):
        task = UsersTask(coroutine, loop=loop, **options)
        task.label = label
        task.is_direct = asyncio.current_task(loop) is background.owner
        background.add_task(task)
    else:
        task = asyncio.Task(coroutine, loop=loop, **options)
    if len(layers) > 1:
        task.add_done_callback(partial(_close_if_cancelled, layers))
    return task


def _layers(coroutine: Any) -> Iterator[Any]:
    """Yield a coroutine, each coroutine that it was passed, and any function whose name it has taken.

    This finds the user's code inside wrappers. Sentry wraps every task, `wait_for` is passed a coroutine, and a
    decorator such as tenacity's takes the name of the function that it wraps.
    """
    if is_unstarted_coroutine(coroutine):
        yield coroutine
        for value in inspect.getcoroutinelocals(coroutine).values():
            if type(value) is CoroutineType:
                yield from _layers(value)
            elif type(value) is FunctionType and value.__qualname__ == coroutine.__qualname__:
                yield value


def _package_of(layer: Any) -> str:
    module = layer.__module__ if inspect.isfunction(layer) else layer.cr_frame.f_globals.get("__name__")
    return str(module).partition(".")[0]


def _close_if_cancelled(layers: list[Any], task: asyncio.Task[Any]) -> None:
    """Close the inner coroutines of a task that was cancelled before it started, or they would count as unawaited."""
    if not task.cancelled():
        return
    for layer in layers:
        if is_unstarted_coroutine(layer):
            layer.close()


class _Executor(ThreadPoolExecutor):
    """Runs and tracks the calls of `asyncio.to_thread`, which go on running after their task is cancelled."""

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        call = super().submit(fn, *args, **kwargs)
        if background := current.get():
            background.calls.append(call)
        return call


def run(awaitable: object, background: Background, is_in_step: Callable[[], bool], *, threaded: bool) -> object:
    """Await a handler's result, and then its tasks. If the handler raises or times out, its tasks are cancelled.

    If handlers are `threaded`, the loop has a thread of its own. Otherwise it runs on the handler's thread.
    """
    outcome = Future[object]()
    main = _report(_handle(awaitable, background, is_in_step), outcome)
    if threaded:
        background.calls.append(outcome)
        with _starting:
            asyncio.run_coroutine_threadsafe(main, _loop_on_a_thread())
    else:
        _run_here(main, background)
    return outcome.result()


def _run_here(main: Awaitable[None], background: Background) -> None:
    loop = _idle.pop() if _idle and not _idle[-1].is_closed() else _new_loop()
    try:
        loop.run_until_complete(main)
    finally:
        if background.running_tasks():  # A timeout has interrupted the loop.
            background.cancel()
            until = time.monotonic() + GRACE
            stopping = _wait_while(lambda: bool(background.running_tasks()) and time.monotonic() < until)
            loop.run_until_complete(asyncio.Task(stopping, loop=loop))
        if not background.running_tasks():  # A loop with tasks that would not stop is dropped, so they never resume.
            _idle.append(loop)


async def _report(handling: Awaitable[object], outcome: Future[object]) -> None:
    try:
        outcome.set_result(await handling)
    except BaseException as error:
        outcome.set_exception(error)


async def _handle(result: object, background: Background, is_in_step: Callable[[], bool]) -> object:
    if background.is_cancelled:  # Another handler has blocked the loop for the whole of this one's timeout.
        if inspect.iscoroutine(result):
            result.close()
        raise HandlerTimeout
    background.owner = asyncio.current_task()
    try:
        # A handler that returns a coroutine has forgotten an `await`, and means the coroutine to run.
        while inspect.isawaitable(result):
            result = await result
        await wait_for_tasks(background)
    except (HandlerTimeout, GeneratorExit):
        raise
    except BaseException:
        await _wait_while(is_in_step)  # A step that was cancelled half way would run again on the retry.
        for task in _other_tasks(background):
            task.cancel()
        await _wait_while(lambda: bool(_other_tasks(background)))
        raise
    return result


async def wait_for_tasks(background: Background) -> None:
    """Wait for the tasks that a handler or a step has left running, and for any that those start."""

    def any_left() -> bool:
        tasks = _other_tasks(background)
        for task in tasks:
            task.is_left_behind = True
        return bool(tasks)

    any_left()  # Mark the tasks before they get a turn on the loop, since a task may fail in its first turn.
    await _wait_while(any_left)


def _other_tasks(background: Background) -> list[UsersTask]:
    return [task for task in background.running_tasks() if task is not asyncio.current_task()]


async def _wait_while(is_running: Callable[[], bool]) -> None:
    await asyncio.sleep(0)  # This lets callbacks that were scheduled with `call_soon` run.
    while is_running():
        await asyncio.sleep(POLL_EVERY)
    await asyncio.sleep(0)  # This lets the callbacks of the last task run.


@cache
def adopt_loop_of_import() -> None:
    """Have async handlers run on the main thread's event loop. Call this on that thread, after they are imported.

    Some clients, such as asyncpg's pool, bind to the current thread's loop when they are made.
    """
    with warnings.catch_warnings(action="ignore"), suppress(RuntimeError):  # Python warns or raises if no loop is set.
        _of_import.append(asyncio.get_event_loop())


def _new_loop() -> asyncio.AbstractEventLoop:
    loop = _of_import.pop() if _of_import else None
    if loop is None or loop.is_closed() or loop.is_running():
        loop = asyncio.SelectorEventLoop()
    loop.set_task_factory(_create_task)
    loop.set_default_executor(_Executor())
    return loop


@cache
def _loop_on_a_thread() -> asyncio.AbstractEventLoop:
    loop = _new_loop()
    threading.Thread(target=_run_forever, args=[loop], daemon=True).start()
    return loop


def _run_forever(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        with suppress(SystemExit):  # A task that calls `sys.exit` stops the loop, and fails only its own attempt.
            loop.run_forever()
