"""`event.once`: steps that retries and replays skip."""

import inspect
import json
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from webhook_inbox.api.event import NO_KEY
from webhook_inbox.api.retry import PermanentError
from webhook_inbox.aws.dynamodb.table import Table
from webhook_inbox.model import lifecycle
from webhook_inbox.model.item import digest
from webhook_inbox.model.job import Job, Step
from webhook_inbox.model.leases import StepMark
from webhook_inbox.processor.invoke import results
from webhook_inbox.processor.invoke.background import Background, current
from webhook_inbox.processor.invoke.results import UnkeptResult
from webhook_inbox.processor.invoke.step_keys import StepBusy, StepKey, StepKeys, key_flaw

if TYPE_CHECKING:
    import asyncio

# Steps live on the job's item, and these limits keep that item under DynamoDB's 400 KB.
MAX_STEPS = 200
LONGEST_NAME = 100
RESULTS_LIMIT = 256 * 1024

_AGAIN = "If the step may repeat, `inbox replay SOURCE ID --step NAME` runs it again."
_NO_JSON = f"Return a smaller value that JSON can hold, such as an id. {_AGAIN}"
_GONE = (
    "it went with the payload of the event that ran the step, or had no JSON form. "
    f"Pass keep_result=True to keep it as long as its step key. {_AGAIN}"
)


class ClaimLost(BaseException):
    """The event was erased, discarded or given to another worker. This unwinds the handler."""


@dataclass
class _AsyncStep:
    name: str
    awaitable: Awaitable[object]
    background: Background
    task: "asyncio.Future[Step] | None" = None


class Steps:
    """The steps of one attempt. A handler may run them side by side, on threads or as tasks."""

    def __init__(self, table: Table, job: Job, token: str, keys: StepKeys, background: Background) -> None:
        self.job = job
        """The job, as last written."""
        self.skipped: set[str] = set()
        """The steps with a key that another job had run."""
        self._table, self._token, self._keys, self._background = table, token, keys, background
        self._turns: dict[str, threading.RLock] = {}
        self._writing = threading.Lock()
        self._begun: set[str] = set()
        self._calls: dict[str, Future[None]] = {}
        self._finished: dict[str, Step] = {}
        self._async: dict[str, _AsyncStep] = {}
        self._coroutines: list[Coroutine[Any, Any, Any]] = []
        self._why_not_kept: dict[str, str] = {}
        self._unkept_used = ""
        self._fatal: BaseException | None = None
        """An error that ends the attempt even if the handler catches it, as `gather(return_exceptions=True)` does."""

    def once(
        self,
        name: str,
        fn: Callable[..., Any],
        key: object,
        across_sources: bool,
        across_handlers: bool,
        keep_result: bool,
    ) -> Any:
        if self._fatal:
            raise self._fatal
        self._check_arguments(name, key, has_options=across_sources or across_handlers or keep_result)
        step_key = None if key is NO_KEY else StepKey(name, str(key), across_sources, across_handlers, keep_result)
        slot = step_key.slot if step_key else name
        with self._turns.setdefault(slot, threading.RLock()):
            if not step_key and (slot in self._begun or slot in self._finished):
                self._refuse(f'Step "{name}" came twice, and would be skipped. Give each a name of its own.')
            if slot in self._async:
                return self._coroutine(self._join(slot, self._async[slot]))
            if slot in self._begun and slot not in self._finished:
                self._refuse(f'Step "{name}" calls itself with the same step key, so it could never finish.')
            if step := self._finished.get(slot) or self._earlier(slot, step_key):
                self._finished[slot] = step
                if step.awaited:
                    return self._coroutine(self._later(name, step))
                return self._value(name, step)
            if _wants_idempotency_key(fn):
                fn = partial(fn, idempotency_key=self._idempotency_key(name, step_key))
            return self._run(name, slot, fn)

    def is_running(self) -> bool:
        return self.is_running_on_a_thread() or any(step.task and not step.task.done() for step in self._async.values())

    def is_running_on_a_thread(self) -> bool:
        return not all(call.done() for call in list(self._calls.values()))

    def check(self, error: BaseException | None = None) -> None:
        """Raise if the attempt must not end as the handler ended it: with `error`, or else with success."""
        if self._fatal:
            raise self._fatal
        if self._unkept_used and isinstance(error, Exception) and UnkeptResult.__name__ in str(error):
            # The error names UnkeptResult, so the handler passed one to code that checks types, such as `json.dumps`.
            self._refuse(self._unkept_used)
        if self._async and not error:
            step = next(iter(self._async.values()))
            self._refuse(f'Step "{step.name}" is async, and was never awaited. Write `await event.once(...)`.')

    def close(self) -> None:
        """Refuse any further step, which a thread or a global that has kept the event might start."""
        self._fatal = self._fatal or ClaimLost()
        for coroutine in (*self._coroutines, *(step.awaitable for step in self._async.values())):
            if results.is_unstarted_coroutine(coroutine):
                coroutine.close()

    def release(self) -> None:
        """Record any step whose write was cut short, and give back the keys of those that did not finish."""
        for slot, step in list(self._finished.items()):
            if slot in self._begun or slot in self._keys.held:
                self._record(slot, step)
        # A thread that the handler did not wait for may have just started a step, which keeps its key.
        self._keys.release(self._keys.held.keys() - {slot for slot, call in self._calls.items() if not call.done()})

    def _check_arguments(self, name: str, key: object, has_options: bool) -> None:
        if not (isinstance(name, str) and 0 < len(name) <= LONGEST_NAME):
            self._refuse(f"A step's name has 1 to {LONGEST_NAME} characters.")
        if key is NO_KEY and has_options:
            self._refuse(f'Step "{name}" has no step key, which its other options are about. Add key=.')
        if key is not NO_KEY and (flaw := key_flaw(key)):
            self._refuse(f'The step key of "{name}" {flaw}')

    def _earlier(self, slot: str, key: StepKey | None) -> Step | None:
        """Return the step if an earlier attempt, or another event with the same step key, has finished it."""
        try:
            mark = self._keys.acquire(key) if key else None
        except StepBusy as busy:
            self._fatal = busy
            raise
        if key and mark:
            return self._skip(key, mark)
        step = self.job.steps.get(slot)
        is_asked_again = self.job.reruns.get(slot, 0) < self._keys.reruns(slot)
        if step is None or is_asked_again:
            return None
        self._keys.mark(slot, step)
        return step

    def _skip(self, key: StepKey, mark: StepMark) -> Step:
        if mark.done_by != self.job.pk or key.slot not in self.job.steps:
            if not key.across_handlers and self._keys.is_another_handlers(mark):
                self._refuse(
                    f'Handler "{mark.handler}" has already run step "{key.name}" for this step key. If this is '
                    "different work, rename the step. If it is the same, pass across_handlers=True."
                )
            self.skipped.add(key.slot)
        if step := self._keys.recall(key, mark):
            return step
        self._why_not_kept[key.name] = _GONE
        return Step(None, mark.awaited)

    def _idempotency_key(self, name: str, key: StepKey | None) -> str:
        if key:
            return self._keys.idempotency_key(key)
        return digest(self.job.idempotency_key, name, str(self.job.reruns.get(name, 0)))

    def _run(self, name: str, slot: str, fn: Callable[[], Any]) -> Any:
        if len(self._begun | self.job.steps.keys()) >= MAX_STEPS:
            self._refuse(f"An event has at most {MAX_STEPS} steps. Join some into one.")
        self._begun.add(slot)
        background = Background(current.get() or self._background)
        call = self._calls[slot] = Future[None]()
        background.calls.append(call)
        try:
            result = background.run(fn)
            if inspect.isawaitable(result):
                self._async[slot] = _AsyncStep(name, result, background)
                return self._coroutine(self._join(slot, self._async[slot]))
            result = background.resolve(result)
            if background.running_tasks():
                self._refuse(f'Step "{name}" starts a task, which it cannot wait for. Make it async, and await it.')
            self._check_ended(name, result, background)
            return self._value(name, self._finish(name, slot, result, awaited=False))
        except BaseException:
            if slot not in self._finished:
                self._begun.discard(slot)
            raise
        finally:
            call.set_result(None)

    def _check_ended(self, name: str, result: object, background: Background) -> None:
        """Raise unless the step's work is really over, and that of the tasks that it started."""
        background.raise_unseen_errors()
        if kind := results.unstarted(result):
            self._refuse(f'Step "{name}" gave {kind}, so its work has not run. Do the work in the step.')

    async def _join(self, slot: str, step: _AsyncStep) -> Any:
        """Await an async step. It has a task of its own, so that it runs once and no caller can cancel it half way."""
        import asyncio

        step.task = step.task or asyncio.ensure_future(self._run_async(slot, step))
        return self._value(step.name, await asyncio.shield(step.task))

    async def _run_async(self, slot: str, step: _AsyncStep) -> Step:
        from webhook_inbox.processor.invoke.event_loop import wait_for_tasks

        current.set(step.background)
        step.background.owner = step.task
        try:
            result: object = step.awaitable
            while inspect.isawaitable(result):
                result = await result
            await wait_for_tasks(step.background)
            self._check_ended(step.name, result, step.background)
            return self._finish(step.name, slot, result, awaited=True)
        except BaseException:
            if slot not in self._finished:
                self._begun.discard(slot)
            raise
        finally:
            del self._async[slot]

    async def _later(self, name: str, step: Step) -> Any:
        return self._value(name, step)

    def _coroutine(self, coroutine: Coroutine[Any, Any, Any]) -> Awaitable[Any]:
        self._coroutines.append(coroutine)
        return coroutine

    def _finish(self, name: str, slot: str, result: object, awaited: bool) -> Step:
        with self._writing:
            step = self._finished[slot] = Step(self._encode(name, result), awaited, shared=slot in self._keys.held)
            if not self._record(slot, step):
                self._fatal = ClaimLost()
                raise self._fatal
        return step

    def _record(self, slot: str, step: Step) -> bool:
        def add(job: Job) -> Job | None:
            if job.claim != self._token:
                return None
            return lifecycle.add_step(job, slot, step, self._keys.reruns(slot))

        written = self._table.change(self.job, add)
        self.job = written or self.job
        self._begun.discard(slot)
        # The key is marked even if the claim was lost. The result is not kept then, as the event may have been erased.
        self._keys.mark(slot, step, may_keep=written is not None)
        return written is not None

    def _encode(self, name: str, result: object) -> str | None:
        """Return the result as JSON, or None if it cannot be kept. This never raises, since the step has run."""
        try:
            text = results.to_json(result)
            kept = [step.result for step in self.job.steps.values() if step.result]
            if sum(len(each.encode()) for each in (text, *kept)) <= RESULTS_LIMIT:
                return text
            why = f"an event's results may take {RESULTS_LIMIT // 1024} KB in all"
        except Exception:
            why = f"that {type(result).__module__}.{type(result).__name__} is, or holds, something with no JSON form"
        self._why_not_kept[name] = f"{why}. {_NO_JSON}"
        return None

    def _value(self, name: str, step: Step) -> Any:
        if step.result is not None:
            return json.loads(step.result)
        why = self._why_not_kept.get(name, f"it had no JSON form, or was too large. {_NO_JSON}")
        self._unkept_used = f'The handler used the result of step "{name}", which is not kept: {why}'
        return UnkeptResult(self._unkept_used, self._refuse)

    def _refuse(self, mistake: str) -> NoReturn:
        error = PermanentError(mistake)
        self._fatal = self._fatal or error
        raise error


def _wants_idempotency_key(fn: Callable[..., Any]) -> bool:
    try:
        parameter = inspect.signature(fn).parameters.get("idempotency_key")
    except ValueError:  # Some built-in functions have no signature.
        return False
    return parameter is not None and parameter.default is parameter.empty
