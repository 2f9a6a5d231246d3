"""Runs a handler, and stops it when its time is up.

On the main thread a signal interrupts even a blocking call. No other thread can be interrupted that way,
so there the handler runs on a thread of its own, which is told to stop and then left behind.
"""

import contextvars
import ctypes
import faulthandler
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from queue import SimpleQueue

from webhook_inbox.api.retry import HandlerTimeout
from webhook_inbox.processor.invoke.background import Background, catch_unawaited_coroutines

# A handler that catches its HandlerTimeout and carries on is interrupted again after this many seconds.
_INSIST_EVERY = 1.0
# Cancelled work gets this many seconds to run its `finally` blocks, which is less than `_INSIST_EVERY`.
GRACE = 0.8
# Work that a handler left running is checked this often, in seconds. A handler that leaves none never waits.
POLL_EVERY = 0.01

_local = threading.local()
_abandoned: list[Background] = []


class Abandoned(HandlerTimeout):
    """Some of the handler's work could not be stopped, and may still be running."""


def run(handler: Callable[[], None], seconds: float, background: Background) -> None:
    """Call `handler`. After `seconds`, raise HandlerTimeout, or Abandoned if some of its work cannot be stopped.

    The handler gets a copy of the context variables, so that what it sets does not reach a later handler.
    """
    catch_unawaited_coroutines()
    call = partial(contextvars.copy_context().run, background.run, handler)
    try:
        if threading.current_thread() is threading.main_thread() and not _is_in_event_loop():
            _run_here(call, seconds)
        else:
            _run_on_thread(call, seconds, background)
    except HandlerTimeout as timeout:
        if not _has_stopped(background):
            _abandoned.append(background)
            raise Abandoned().with_traceback(timeout.__traceback__) from None
        raise


def exit_if_abandoned() -> None:
    """End the process if abandoned work still runs. Lambda would freeze it and resume it beside a later attempt."""
    if any(background.is_running() for background in _abandoned):
        os._exit(1)
    _abandoned.clear()


def end_process_in(seconds: float) -> None:
    """Start a timer that prints each thread's stack and ends the process. The stacks hold no values or messages.

    The timer is a thread of C code, so it fires even if a handler never releases the interpreter's lock.
    """
    faulthandler.dump_traceback_later(seconds, exit=True, file=2)


def _is_in_event_loop() -> bool:
    """Return whether this thread is running an event loop, as in an async test, and so cannot run a second one."""
    try:
        sys.modules["asyncio"].get_running_loop()
    except (KeyError, RuntimeError):
        return False
    return True


def _has_stopped(background: Background) -> bool:
    """Cancel the attempt's tasks, and return whether all of its work ends within `GRACE` seconds."""
    background.cancel()
    until = time.monotonic() + GRACE
    while background.is_running():
        if time.monotonic() >= until:
            return False
        time.sleep(POLL_EVERY)
    return True


def _run_here(handler: Callable[[], None], seconds: float) -> None:
    interruptions: list[HandlerTimeout] = []

    def interrupt(*_: object) -> None:
        interruptions.append(HandlerTimeout())
        raise interruptions[-1]

    previous = signal.signal(signal.SIGALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds, _INSIST_EVERY)
        handler()
    except BaseException as error:
        if not interruptions or isinstance(error, KeyboardInterrupt):
            raise
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    if interruptions:  # Even if the handler caught the timeout, some of its work was cut short.
        raise interruptions[0]


def _run_on_thread(handler: Callable[[], None], seconds: float, background: Background) -> None:
    thread: _HandlerThread = vars(_local).pop("thread", None) or _HandlerThread()
    result: Future[None] = Future()
    thread.calls.put((handler, result))
    if wait([result], seconds).done:
        _local.thread = thread
        return result.result()
    thread.interrupt()
    background.calls.append(result)
    raise HandlerTimeout


class _HandlerThread(threading.Thread):
    """A thread that is reused for handlers, so that they keep the connections that they hold in `threading.local`."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.calls = SimpleQueue[tuple[Callable[[], None], Future[None]] | None]()
        self.start()

    def run(self) -> None:
        try:
            for handler, result in iter(self.calls.get, None):
                try:
                    result.set_result(handler())
                except BaseException as error:
                    result.set_exception(error)
        except HandlerTimeout:  # The interruption arrived just after the handler had ended.
            return

    def interrupt(self) -> None:
        """Raise `HandlerTimeout` in the thread at its next line of Python, and have it end."""
        self.calls.put(None)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self.ident or 0), ctypes.py_object(HandlerTimeout))
