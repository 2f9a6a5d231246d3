"""Work that never started or never finished is not success, and none of it reaches another attempt."""

import asyncio
import contextvars
import functools
import gc
import inspect
import sys
import threading
import time
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress

import pytest

from tests.support import SHOP, deliver, send
from webhook_inbox import App

TOML = SHOP
POOL = ThreadPoolExecutor(4)


@pytest.fixture(params=[1, 2], ids=["one thread", "two threads"])
def app(inbox, request):
    inbox.use(app := App(threads=request.param))
    return app


def in_loop(start):
    def leaving(work):
        async def handle(event):
            start(asyncio.get_running_loop(), work)

        return handle

    return leaving


async def soon(work):
    await asyncio.sleep(0.02)
    work()


async def at_once(work):
    work()


LIBRARY = {"__name__": "tenacity", "functools": functools}
exec(
    """
def retried(function):
    @functools.wraps(function)
    async def wrapper(*arguments):
        return await function(*arguments)
    return wrapper
""",
    LIBRARY,
)
LEAVINGS = {
    "task": in_loop(lambda loop, work: loop.create_task(soon(work))),
    "gather": in_loop(lambda loop, work: asyncio.gather(soon(work), soon(list))),
    "gather that fails at once": in_loop(lambda loop, work: asyncio.gather(at_once(work), soon(list))),
    "wait_for": in_loop(lambda loop, work: loop.create_task(asyncio.wait_for(soon(work), 5))),
    "decorated by a library": in_loop(lambda loop, work: loop.create_task(LIBRARY["retried"](soon)(work))),
    "task of a task": in_loop(lambda loop, work: loop.create_task(soon(lambda: loop.create_task(soon(work))))),
}


@pytest.mark.parametrize("leaving", LEAVINGS.values(), ids=LEAVINGS)
def test_an_event_is_done_only_when_the_tasks_that_its_handler_left_are(inbox, app, leaving):
    statuses = []
    app.on("shop")(leaving(lambda: statuses.append(inbox.event("shop", "e1").status)))
    assert (send(inbox, "e1").status, statuses) == ("done", ["processing"])


@pytest.mark.parametrize("leaving", LEAVINGS.values(), ids=LEAVINGS)
def test_a_left_tasks_error_fails_the_attempt(inbox, app, leaving):
    app.on("shop")(leaving(lambda: int("Zq7private")))
    event = send(inbox, "e1")
    assert (event.status, "Zq7private" in event.history[0].error) == ("retrying", True)


def test_a_task_that_failed_unseen_while_the_handler_ran_fails_the_attempt(inbox, app):
    kept = []

    @app.on("shop")
    async def handle(event):
        kept.append(asyncio.create_task(soon(lambda: int("no"))))
        await asyncio.sleep(0.05)

    assert send(inbox, "e1").status == "retrying"


def test_a_step_that_fails_in_a_gather_that_was_never_awaited_fails_the_attempt(inbox, app):
    @app.on("shop")
    async def handle(event):
        asyncio.gather(event.once("charge", lambda: soon(lambda: int("no"))))

    assert send(inbox, "e1").status == "retrying"


def test_a_task_that_is_cancelled_before_it_starts_is_no_mistake(inbox, app):
    @app.on("shop")
    async def handle(event):
        asyncio.create_task(asyncio.wait_for(heartbeat(), 5)).cancel()

    assert send(inbox, "e1").status == "done"


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_coroutine_that_an_earlier_attempt_dropped_fails_no_later_one(inbox, app):
    @app.on("shop", "drops")
    def drops(event):
        cycle = [soon(list)]
        cycle.append(cycle)
        raise ConnectionError

    app.on("shop")(lambda event: gc.collect())
    assert [send(inbox, "e1", type="drops").status, send(inbox, "e2").status] == ["retrying", "done"]


@pytest.mark.parametrize("is_async", [True, False])
def test_a_step_on_a_thread_is_recorded_though_its_handler_fails_meanwhile(inbox, app, is_async):
    started, charges = threading.Event(), []

    def charge():
        started.set()
        charges.append(time.sleep(0.1))

    def handle(event):
        POOL.submit(event.once, "charge", charge)
        started.wait(30)
        assert event.attempt > 1

    app.on("shop")((lambda event: at_once(lambda: handle(event))) if is_async else handle)
    send(inbox, "e1")
    inbox.advance("1m")
    assert (inbox.event("shop", "e1").status, len(charges)) == ("done", 1)


def test_an_error_that_the_handler_saw_is_its_own_business(inbox, app):
    @app.on("shop")
    async def handle(event):
        with suppress(ValueError):
            await asyncio.create_task(soon(lambda: int("no")))
        with suppress(ValueError):
            await asyncio.wait_for(soon(lambda: int("no")), 5)
        with suppress(ExceptionGroup):
            async with asyncio.TaskGroup() as group:
                group.create_task(soon(lambda: int("no")))
        await asyncio.gather(soon(lambda: int("no")), asyncio.to_thread(int, "no"), return_exceptions=True)

    assert send(inbox, "e1").status == "done"


async def heartbeat():
    while True:
        await asyncio.sleep(0.01)


@pytest.mark.parametrize("in_step", [False, True])
@pytest.mark.soak
def test_a_task_that_never_ends_fails_the_job_once_and_is_named(inbox, app, in_step):
    charges = []

    async def charge():
        charges.append(asyncio.create_task(heartbeat()))

    app.on("shop", timeout=0.5)(lambda event: event.once("charge", charge) if in_step else charge())
    send(inbox, "e1")
    inbox.advance("1h")
    event = inbox.event("shop", "e1")
    assert (event.status, len(charges), "task heartbeat()" in event.history[0].error) == ("failed", 1, True)


def test_a_left_task_that_another_handler_held_up_is_an_ordinary_timeout(inbox):
    inbox.use(app := App(threads=2))
    returned = asyncio.Event()

    @app.on("shop", "leaves", timeout=1)
    async def leaves(event):
        returned.set()
        return [asyncio.create_task(heartbeat())]

    @app.on("shop", "blocks")
    async def blocks(event):
        await returned.wait()
        await asyncio.sleep(0.05)
        time.sleep(1.1)

    for name in ("leaves", "blocks"):
        deliver(inbox, name, type=name)
    inbox.process()
    assert [attempt.outcome for attempt in inbox.event("shop", "leaves").history] == ["timeout"]


def start_a_daemon_timer():
    timer = threading.Timer(3600, list)
    timer.daemon = True
    timer.start()


def take_the_first_of_two_futures():
    wait([POOL.submit(list), POOL.submit(lambda: time.sleep(0.02) or int("no"))], return_when=FIRST_COMPLETED)


def leave_a_heartbeat_in_a_loop_of_its_own():
    async def main():
        beating = asyncio.create_task(heartbeat())
        await asyncio.sleep(0.02)
        return beating

    asyncio.run(main())


@pytest.mark.parametrize("in_step", [False, True])
@pytest.mark.parametrize(
    "work", [start_a_daemon_timer, take_the_first_of_two_futures, leave_a_heartbeat_in_a_loop_of_its_own]
)
def test_a_handlers_own_threads_and_loops_never_fail_it(inbox, app, work, in_step):
    app.on("shop", timeout=2)(lambda event: event.once("work", work) if in_step else work())
    event = send(inbox, "e1")
    assert (event.status, event.attempts) == ("done", 1)


def test_the_standard_library_is_left_as_it_is(inbox, app):
    app.on("shop")(LEAVINGS["task"](list))
    assert send(inbox, "e1").status == "done"
    for owner in (threading.Thread, ThreadPoolExecutor, asyncio.BaseEventLoop, asyncio.Runner):
        modules = {function.__code__.co_filename for function in vars(owner).values() if inspect.isfunction(function)}
        assert modules == {inspect.getfile(owner)}


def test_an_overrun_beside_a_thread_that_was_started_at_import_is_an_ordinary_timeout(inbox, app):
    finish = threading.Event()
    threading.Thread(target=lambda: finish.wait(30), daemon=True).start()
    app.on("shop", timeout=0.05)(lambda event: [time.sleep(0.01) for _ in range(500)])
    error = send(inbox, "e1").history[0].error
    finish.set()
    assert error.startswith("<lambda> ran past its timeout of 0.05s.")


def test_async_handlers_share_one_loop_however_many_threads_there_are(inbox):
    inbox.use(app := App(threads=4))
    together, loops = asyncio.Barrier(4), set()  # Like a client, it is bound to the first loop that uses it.

    @app.on("shop", timeout=5)
    async def handle(event):
        loops.add(asyncio.get_running_loop())
        if event.attempt == 1:
            await together.wait()
            raise ConnectionError

    for number in range(4):
        deliver(inbox, f"e{number}")
    inbox.advance("1m")
    assert ([(each.status, each.attempts) for each in inbox.events("shop")], len(loops)) == ([("done", 2)] * 4, 1)


def test_an_async_handler_sees_the_context_that_around_set(inbox, app):
    span, seen = contextvars.ContextVar("span"), []

    @app.around
    def trace(event):
        span.set(event.id)
        yield

    app.on("shop")(lambda event: soon(lambda: seen.append(span.get())))
    send(inbox, "e1")
    assert seen == ["e1"]


def test_a_task_that_exits_fails_only_its_own_attempt(inbox, app):
    app.on("shop", "exit")(LEAVINGS["task"](sys.exit))
    app.on("shop")(LEAVINGS["task"](list))
    assert [send(inbox, "e1", type="exit").status, send(inbox, "e2").status] == ["retrying", "done"]


def test_a_coroutine_that_was_never_awaited_is_not_success(inbox, app):
    @app.on("shop")
    async def handle(event):
        soon(list)

    event = send(inbox, "e1")
    assert (event.status, "soon() was never awaited" in event.history[0].error) == ("retrying", True)


@pytest.mark.parametrize(
    ("handler", "error"),
    [
        (lambda event: map(print, "ab"), "lazy map()"),
        (lambda event: in_loop, "returned a function"),
        (contextmanager(lambda event: (yield)), "returned a generator"),
    ],
)
def test_work_that_was_never_set_going_is_not_success(inbox, app, handler, error):
    app.on("shop")(handler)
    event = send(inbox, "e1")
    assert (event.status, error in event.history[0].error) == ("retrying", True)


async def overrun_in_gather(event):
    async def blocking():
        for _ in range(50):
            time.sleep(0.01)

    await asyncio.gather(blocking(), return_exceptions=True)


def swallow_overrun(event):
    with suppress(BaseException):
        for _ in range(500):
            time.sleep(0.01)


@pytest.mark.parametrize("handler", [overrun_in_gather, swallow_overrun, lambda event: heartbeat()])
def test_an_overrun_is_a_timeout_whatever_the_handler_makes_of_it(inbox, app, handler):
    app.on("shop", timeout=0.1)(handler)
    assert [attempt.outcome for attempt in send(inbox, "e1").history] == ["timeout"]


def test_a_failed_handlers_tasks_do_not_run_in_the_next_attempt(inbox, app):
    effects, tasks = [], []

    @app.on("shop")
    async def handle(event):
        if event.id == "e1":
            tasks.append(asyncio.create_task(soon(lambda: effects.append("task"))))
            raise ConnectionError
        await asyncio.sleep(0.1)

    assert ([send(inbox, each).status for each in ("e1", "e2")], effects) == (["retrying", "done"], [])


def test_a_librarys_own_task_goes_on_from_one_attempt_to_the_next(inbox, app):
    """As a connection pool's does."""
    library, tasks = {"__name__": "psycopg.pool", "asyncio": asyncio}, []
    exec("async def upkeep(): await asyncio.sleep(3600)", library)

    @app.on("shop")
    async def handle(event):
        tasks.append(asyncio.create_task(library["upkeep"]()))
        assert not tasks[0].done()

    assert [send(inbox, each).status for each in ("e1", "e2")] == ["done", "done"]


def test_a_context_variable_does_not_reach_the_next_attempt(inbox, app):
    customer, seen = contextvars.ContextVar("customer", default=None), []
    app.on("shop")(lambda event: (seen.append(customer.get()), customer.set(event.id)))
    send(inbox, "e1")
    send(inbox, "e2")
    assert seen == [None, None]


@pytest.mark.parametrize("patience", [None, 0.01], ids=["overruns", "gives up first"])
@pytest.mark.soak
def test_a_keys_next_event_waits_while_a_thread_is_still_charging(inbox, app, patience):
    finish, charges = threading.Event(), []

    def charge():
        charges.append(1)
        finish.wait(30)

    @app.on("shop", timeout=0.3)
    async def handle(event):
        await asyncio.wait_for(event.once("charge", lambda: asyncio.to_thread(charge), key=7), patience)

    try:
        assert [send(inbox, each).status for each in ("e1", "e2")] == ["retrying", "waiting"]
        inbox.advance("2m")
        assert charges == [1]
    finally:
        finish.set()


def test_no_handler_of_the_batch_starts_beside_work_that_could_not_be_stopped(inbox):
    inbox.use(app := App())
    finish, started = threading.Event(), []
    app.on("shop", timeout=0.05)(lambda event: started.append(event.id) or asyncio.to_thread(finish.wait, 30))
    deliver(inbox, "e1")
    deliver(inbox, "e2")
    inbox.processor(inbox.engine.next_batch(), inbox.engine.invocation("Processor"))
    finish.set()
    assert (started, inbox.event("shop", "e2").attempts) == (["e1"], 0)


@pytest.mark.soak
def test_a_step_that_overruns_on_the_handlers_own_thread_keeps_its_key(inbox, app):
    finish = threading.Event()

    @app.on("shop", "first", timeout=0.5)
    def first(event):
        POOL.submit(event.once, "charge", lambda: finish.wait(30), key=7).result()

    app.on("shop")(lambda event: event.once("charge", list, key=7))
    try:
        send(inbox, "e1", type="first")
        assert send(inbox, "e2").status == "waiting"
    finally:
        finish.set()


def test_the_fixture_works_from_an_async_test(inbox, app):
    @app.on("shop")
    async def handle(event):
        await event.once("mail", lambda: asyncio.sleep(0))

    async def test():
        return inbox.send("shop")

    assert asyncio.run(test()).status == "done"
