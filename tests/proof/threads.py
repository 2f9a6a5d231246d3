"""What the processor's timeouts and event loop use of threads, rebuilt from the scheduler's tasks."""

import asyncio
import math
import selectors
from collections import deque
from concurrent import futures
from functools import partial
from types import SimpleNamespace

from tests.proof.scheduler import START, Killed
from webhook_inbox.processor.invoke import event_loop, timeouts

_RealLoop = asyncio.SelectorEventLoop


def stand_ins(world):
    """Each by the name that it replaces."""
    clock = world.clock
    in_timeouts = {
        "threading": SimpleNamespace(current_thread=lambda: clock.task, main_thread=lambda: clock.process.main),
        "_local": _ThreadLocal(clock),
        "_abandoned": _ProcessList(clock),
        "_HandlerThread.start": lambda thread: _start(clock, thread),
        "_HandlerThread.ident": property(lambda thread: thread.task),
        "SimpleQueue": type("Queue", (_Queue,), {"clock": clock}),
        "wait": partial(_wait, clock),
        "ctypes": SimpleNamespace(
            pythonapi=SimpleNamespace(PyThreadState_SetAsyncExc=_raise_in), c_ulong=_same, py_object=_same
        ),
        "os": SimpleNamespace(_exit=lambda _: _exit(world)),
    }
    in_event_loop = {
        "time": clock,
        "_idle": _ProcessList(clock),
        "_of_import": deque(maxlen=0),  # It stays empty, since a real loop would wait in real time.
        "_loop_on_a_thread": partial(_loop_on_a_task, clock),
        "Future": type("Future", (_Future,), {"clock": clock}),
    }
    return {
        **{f"{timeouts.__name__}.{name}": stand_in for name, stand_in in in_timeouts.items()},
        **{f"{event_loop.__name__}.{name}": stand_in for name, stand_in in in_event_loop.items()},
        "asyncio.SelectorEventLoop": partial(_Loop, world),
        "webhook_inbox.processor.invoke.user_code._packages": {"tests"},
    }


def _same(value):
    return value


def _start(clock, thread):
    thread.task = clock.spawn(thread.run, clock.process)


def _raise_in(task, error):
    """As in Python, the call in which the thread is blocked goes on to its end first."""
    task.pending_error, task.process.harmed = error, True


def _exit(world):
    """Other jobs of the invocation could have kept the process alive, so half the time it lives on."""
    if world.random.random() < 0.5:
        world.clock.process.kill()


def _wait(clock, waited_for, seconds):
    [future] = waited_for
    if not future.done():
        clock.wait_to_be_woken(future.add_done_callback, seconds)
    return SimpleNamespace(done={future} if future.done() else set())


class _Future(futures.Future):
    def result(self):
        while not self.done():
            _wait(self.clock, [self], math.inf)
        return super().result()


class _Queue:
    """Its reader gets None once the task that made it has ended, so that an idle thread is not kept for ever."""

    __class_getitem__ = classmethod(lambda cls, _: cls)

    def __init__(self):
        self._items, self._waiting = deque(), []
        self.clock.task.at_end.append(partial(self.put, None))

    def put(self, item):
        self._items.append(item)
        while self._waiting:
            self._waiting.pop()()

    def get(self):
        while not self._items:
            self.clock.wait_to_be_woken(self._waiting.append)
        return self._items.popleft()


class _ThreadLocal:
    __slots__ = ("_clock",)

    def __init__(self, clock):
        object.__setattr__(self, "_clock", clock)

    @property
    def __dict__(self):
        return self._clock.task.locals

    def __setattr__(self, name, value):
        vars(self)[name] = value


class _ProcessList:
    """A module's list, of which each process has its own."""

    def __init__(self, clock):
        self._clock = clock

    def _own(self):
        return self._clock.process.globals.setdefault(self, [])

    def __getattr__(self, name):
        return getattr(self._own(), name)

    def __getitem__(self, position):
        return self._own()[position]

    def __len__(self):
        return len(self._own())


class _Selector(selectors.SelectSelector):
    def __init__(self, clock):
        super().__init__()
        self._clock, self._waiting = clock, []
        clock.process.main.at_end.append(self.wake)

    def wake(self):
        while self._waiting:
            self._waiting.pop()()

    def select(self, timeout=None):
        if timeout is None and self._clock.process.main.dead:
            raise Killed  # The invocation is over and the loop has nothing to do, so its task ends.
        if timeout != 0:
            # The clock cannot move by much less than a microsecond.
            self._clock.wait_to_be_woken(self._waiting.append, math.inf if timeout is None else timeout + 1e-6)
        return []


class _Loop(_RealLoop):
    """asyncio's own loop, on the scheduler's clock."""

    def __init__(self, world):
        self._clock, self._sleeper = world.clock, _Selector(world.clock)
        super().__init__(self._sleeper)
        self.set_exception_handler(lambda *_: None)  # It would log each task that a killed process left.
        world.callback(lambda: self.is_running() or self.close())

    def time(self):
        return self._clock.now - START

    def call_soon_threadsafe(self, *arguments, **options):
        self._sleeper.wake()
        return super().call_soon_threadsafe(*arguments, **options)


def _loop_on_a_task(clock):
    process = clock.process
    if "loop" not in process.globals:
        process.globals["loop"] = loop = event_loop._new_loop()
        clock.spawn(partial(event_loop._run_forever, loop), process)
    return process.globals["loop"]
