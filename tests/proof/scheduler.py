"""Tasks that take turns on one thread and one made-up clock, so that a run depends on its seed alone."""

import asyncio
import heapq
import itertools
import math
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from functools import partial
from typing import ClassVar

from greenlet import greenlet

START = 1_800_000_000.0


class Killed(KeyboardInterrupt):
    """The process is gone. This is the one exception that the product never catches."""


class Process:
    """One invocation of a function, or one operator's command. It is Lambda's context too."""

    def __init__(self, scheduler, role, seconds=math.inf):
        self._scheduler, self.role = scheduler, role
        self.deadline = self.dies_at = scheduler.now + seconds
        self.started_at, self.harmed, self.is_worker = scheduler.now, False, False
        self.main, self.globals = None, {}
        """`main` is the task of the main thread. `globals` holds what the product keeps in its modules."""

    @property
    def is_alive(self):
        """Whether others must assume that the process still runs. A frozen one outlives this without their knowing."""
        return self._scheduler.now < min(self.deadline, self.dies_at)

    def get_remaining_time_in_millis(self):
        return int((self.deadline - self._scheduler.now) * 1000)

    def end_in(self, seconds):
        self.deadline = self.dies_at = self._scheduler.now + seconds

    def kill(self):
        self.dies_at, self.harmed = self._scheduler.now, True
        raise Killed

    def freeze(self, seconds):
        """Stall, and go on even past the deadline. Lambda would not, but a slow clock would look like this."""
        self.dies_at, self.harmed = math.inf, True
        self._scheduler.task.overrun_at = math.inf
        self._scheduler.sleep(seconds)


class Task:
    overrun_at = math.inf
    pending_error = running_loop = None

    def __init__(self, scheduler, process, function):
        self._scheduler, self.process, self._function = scheduler, process, function
        self._value = self._error = self.stack = None
        self.at_end, self.locals, self.dead = [], {}, False

    def run(self):
        try:
            self._value = Context().run(self._function)
        except (Exception, Killed) as error:
            if self.process is None:  # The task belongs to the test, so its error fails the test.
                raise
            self._error = error
        finally:
            self.dead = True
        for call in self.at_end:
            call()

    def result(self):
        if not self.dead:
            self._scheduler.wait_for(self)
        if self._error:
            raise self._error
        return self._value


class Stack(greenlet):
    """Runs one task after another, since a new greenlet costs more than most tasks do."""

    idle: ClassVar = []

    def run(self):
        while True:
            self.task.run()
            del self.task
            self.idle.append(self)
            self.parent.switch()


class Scheduler:
    def __init__(self):
        self.now, self._until = START, math.inf
        self.task = self.process = None
        """These are the task and the process that are running, or None while the test itself runs."""
        self._queue, self._order = [], itertools.count()

    def __call__(self):
        return self.now

    def spawn(self, function, process=None, after=0):
        task = Task(self, process, function)
        self.resume(task, after)
        return task

    def resume(self, task, after=0):
        heapq.heappush(self._queue, (self.now + after, next(self._order), task))

    def sleep(self, seconds):
        """Suspend the running task. If the test itself sleeps, run all the tasks that fall due meanwhile."""
        task, queue, until = self.task, self._queue, self.now + seconds
        if task is None:
            self._until = until
            while queue and queue[0][0] <= until:
                self._step()
            self.now, self._until = until, math.inf
            return
        ends_at = task.process.dies_at if task.process else math.inf
        if until < ends_at and until < task.overrun_at:
            if until <= self._until and (not queue or until < queue[0][0]):  # Nothing else happens meanwhile.
                self.now = until
                return
            heapq.heappush(queue, (until, next(self._order), task))
        else:
            self.resume(task, max(0, min(ends_at, task.overrun_at) - self.now))
        self._suspend(task)

    def wait_for(self, other):
        if self.task is None:
            while not other.dead:
                self._step()
        else:
            other.at_end.append(partial(self.resume, self.task))
            self._suspend(self.task)

    def wait_to_be_woken(self, subscribe, seconds=math.inf):
        """Wait until the function given to `subscribe` is called, `seconds` pass, an alarm fires or the task dies."""
        task, is_waiting = self.task, True

        def wake(*_):
            nonlocal is_waiting
            if is_waiting:
                is_waiting = False
                self.resume(task)

        subscribe(wake)
        until = min(self.now + seconds, task.overrun_at, task.process.dies_at)
        if until < math.inf:
            self.spawn(wake, after=max(0, until - self.now))
        self._suspend(task)

    def monotonic(self):
        return self.now

    def _step(self):
        self.now, _, task = heapq.heappop(self._queue)
        if task.stack is None:
            task.stack = Stack.idle.pop() if Stack.idle else Stack()
            task.stack.task = task
        self.task, self.process = task, task.process
        # asyncio notes the running loop for each real thread, and all the tasks share one.
        asyncio._set_running_loop(task.running_loop)
        try:
            task.stack.switch()
        finally:
            task.running_loop = asyncio._get_running_loop()
            asyncio._set_running_loop(None)
            self.task = self.process = None

    def _suspend(self, task):
        task.stack.parent.switch()
        if task.process and self.now >= task.process.dies_at:
            task.process.kill()
        if error := task.pending_error:
            task.pending_error = None
            raise error
        if self.now >= task.overrun_at:
            task.process.harmed = True
            task.overrun_at = self.now + task.insist_every
            task.on_alarm()


class Signals:
    """The `signal` module, with a timer for each task. Like the real one, it can interrupt a call to AWS."""

    SIGALRM = ITIMER_REAL = None

    def __init__(self, scheduler):
        self._scheduler = scheduler

    def signal(self, _, handler):
        self._scheduler.task.on_alarm = handler

    def setitimer(self, _, seconds, interval=math.inf):
        task = self._scheduler.task
        task.overrun_at, task.insist_every = self._scheduler.now + (seconds or math.inf), interval


class Timer:
    """threading.Timer, with a task for its thread."""

    def __init__(self, scheduler, seconds, function):
        self._scheduler, self._seconds, self._function = scheduler, seconds, function
        self._wakers, self._is_cancelled = [], False

    def start(self):
        self._task = self._scheduler.spawn(self._run, self._scheduler.process)

    def _run(self):
        if not self._is_cancelled:
            self._scheduler.wait_to_be_woken(self._wakers.append, self._seconds)
        if not self._is_cancelled:
            self._function()

    def cancel(self):
        self._is_cancelled = True
        for wake in self._wakers:
            wake()

    def join(self):
        self._task.result()


class HandlersPool(ThreadPoolExecutor):
    """A handler's own pool, whose `submit` is the real one. Each call runs as a task of the handler's process."""

    def __init__(self, scheduler):
        super().__init__()
        self._scheduler = scheduler

    def _adjust_thread_count(self):
        self._scheduler.spawn(self._work_queue.get().run, self._scheduler.process)


class Pool:
    """ThreadPoolExecutor, with tasks for threads."""

    def __init__(self, scheduler, size):
        self._scheduler, self._size = scheduler, size
        self._waiting, self._tasks = deque(), []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.shutdown()

    def shutdown(self, **_):
        self._waiting.clear()
        for task in self._tasks:
            if not task.dead:
                self._scheduler.wait_for(task)

    def submit(self, function, *arguments):
        return self._scheduler.spawn(lambda: function(*arguments), self._scheduler.process)

    def map(self, function, items):
        waiting, results = deque(enumerate(items)), {}

        def work():
            while waiting:
                position, item = waiting.popleft()
                results[position] = function(item)

        tasks = [self.submit(work) for _ in range(min(self._size, len(waiting)))]
        self._waiting, self._tasks = waiting, tasks
        for task in tasks:
            task.result()
        return [results[position] for position in sorted(results)]
