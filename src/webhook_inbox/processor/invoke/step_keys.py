"""The marks that make a step run once for a business key, whichever event asks."""

from collections.abc import Iterable
from datetime import date
from typing import NamedTuple
from uuid import UUID

from webhook_inbox.api.app import App
from webhook_inbox.model import event_jobs, locks
from webhook_inbox.model.event import EventRecord
from webhook_inbox.model.item import digest
from webhook_inbox.model.job import NOT_KEPT, Step
from webhook_inbox.model.locks import Lock
from webhook_inbox.processor.locking import AttemptLocks
from webhook_inbox.runtime.services import Services


class StepBusy(BaseException):
    """Another event is running this step for the same key. It unwinds the handler, which runs again later."""

    def __init__(self, lock: Lock) -> None:
        self.lock = lock


class StepKey(NamedTuple):
    name: str
    key: str
    across_sources: bool
    across_handlers: bool
    keep_result: bool

    @property
    def slot(self) -> str:
        """The step's name on its event. The key is hashed, since it may be personal data."""
        return f"{self.name}#{locks.step_hash(self.name, self.key)}"


def key_flaw(key: object) -> str | None:
    """A key is compared as text, so only values whose text tells them apart, and never varies, will do."""
    if isinstance(key, tuple) and key:
        return next(filter(None, map(key_flaw, key)), None)
    if key is None or isinstance(key, bool) or not str(key).strip():
        return (
            f"is {'None' if key is None else 'empty, or True or False'}, so it names nothing. Check the field that "
            "it comes from, or leave key= out to run the step once for each event."
        )
    if not isinstance(key, str | int | UUID | date):
        return f"is a {type(key).__name__}, whose text may vary or be shared. Give text or a whole number."
    return None


class StepKeys:
    """The keys that one attempt holds."""

    def __init__(
        self, services: Services, app: App, event: EventRecord, handler: str, attempt_locks: AttemptLocks
    ) -> None:
        self._services, self._app, self._locks = services, app, attempt_locks
        self._event, self._handler = event, handler
        self.held: dict[str, tuple[StepKey, Lock]] = {}

    def acquire(self, key: StepKey) -> Lock | None:
        """The mark, if the step has run for this key. Otherwise this attempt now holds the key."""
        if key.slot in self.held:  # The step raised an exception, and the handler is trying it again.
            return None
        first, own = locks.for_step(locks.step_hash(key.name, key.key), self._event.source)
        lock = self._locks.acquire(first)
        if not key.across_sources and locks.source_of(lock) not in ("", self._event.source):
            if self._locks.has(lock):  # It was reopened for another source.
                self._locks.release(lock)
            lock = self._locks.acquire(own)
        if lock.is_done:
            return lock
        if not self._locks.has(lock):
            raise StepBusy(lock)
        self.held[key.slot] = key, lock
        return None

    def is_another_handlers(self, mark: Lock) -> bool:
        """A handler that is no longer registered may have been renamed, and so may be this one."""
        return mark.handler != self._handler and mark.handler in self._app.handlers_of(locks.source_of(mark))

    def reruns(self, slot: str) -> int:
        return self.held[slot][1].reruns if slot in self.held else 0

    def idempotency_key(self, key: StepKey) -> str:
        source = "" if key.across_sources else self._event.source
        return digest(source, key.name, key.key, str(self.reruns(key.slot)))

    def recall(self, key: StepKey, mark: Lock) -> Step | None:
        """None if the result was never kept, or has gone with the payload of the event that ran the step."""
        if mark.result is not None:
            return Step(mark.result, mark.awaited)
        owner = self._services.table.event(mark.done_by or "")
        jobs = event_jobs.as_of(owner, self._services.clock()).jobs.values() if owner else ()
        steps = (job.steps.get(key.slot) for job in jobs if job.reruns.get(key.slot, 0) == mark.reruns)
        step = next((step for step in steps if step and step.result != NOT_KEPT), None)
        if step and key.keep_result:  # The handler has asked for that since the step ran.
            self._services.table.change(mark, lambda mark: locks.keep_result(mark, key.name, step))
        return step

    def mark(self, slot: str, step: Step, *, may_keep: bool = True) -> None:
        """Record that the step has finished, if it has a key."""
        if slot not in self.held:
            return
        key, lock = self.held[slot]

        def note(lock: Lock) -> Lock:
            done = locks.complete(lock, self._event, self._handler, step.awaited)
            return locks.keep_result(done, key.name, step) if key.keep_result and may_keep else done

        self._locks.release(lock, note)
        del self.held[slot]
        if key.keep_result and may_keep:
            self._forget_if_erased(lock)

    def _forget_if_erased(self, lock: Lock) -> None:
        """An erasure that came between the step's record and its mark found no result to remove."""
        table = self._services.table
        if (event := table.event(self._event.pk)) and event.status == "erased":
            table.change(table.load(lock), locks.erase_result)

    def release(self, slots: Iterable[str]) -> None:
        """Let other events run these steps, which did not finish."""
        for slot in slots:
            self._locks.release(self.held.pop(slot)[1])
