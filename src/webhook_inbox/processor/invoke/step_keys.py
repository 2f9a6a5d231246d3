"""The marks that make a step run once for a business key, whichever event asks."""

from collections.abc import Iterable
from datetime import date
from typing import NamedTuple
from uuid import UUID

from webhook_inbox.api.app import App
from webhook_inbox.model import event_jobs, leases
from webhook_inbox.model.event import EventRecord
from webhook_inbox.model.item import with_tenant
from webhook_inbox.model.job import Step
from webhook_inbox.model.leases import StepMark
from webhook_inbox.processor.leasing import AttemptLeases
from webhook_inbox.runtime.services import Services


class StepBusy(BaseException):
    """Another event is running this step for the same key. This unwinds the handler, which runs again later."""

    def __init__(self, mark: StepMark) -> None:
        self.mark = mark


class StepKey(NamedTuple):
    name: str
    key: str
    across_sources: bool
    across_handlers: bool
    keep_result: bool

    @property
    def slot(self) -> str:
        """The step's name on its job. The key is hashed, since it may be personal data."""
        return f"{self.name}#{leases.step_hash(self.name, self.key)}"


def key_flaw(key: object) -> str | None:
    """Say what is wrong with a key. Keys are compared as text, so a key's text must tell it apart and never vary."""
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
    """The leases that one attempt holds on steps with a key, so that no other event runs those steps meanwhile."""

    def __init__(
        self, services: Services, app: App, event: EventRecord, handler: str, attempt_leases: AttemptLeases
    ) -> None:
        self._services, self._app, self._leases = services, app, attempt_leases
        self._event, self._handler = event, handler
        self.held: dict[str, tuple[StepKey, StepMark]] = {}

    def acquire(self, key: StepKey) -> StepMark | None:
        """Return the mark if the step has run for this key. Otherwise take the key for this attempt."""
        if key.slot in self.held:  # The step raised an exception, and the handler is trying it again.
            return None
        if self._event.tenant is not None and (earlier := self._from_before_tenants(key)):
            return earlier
        first, own = leases.for_step(leases.step_hash(key.name, key.key), self._event.source, self._event.tenant)
        mark = self._leases.acquire(self._leases.last_seen(first))
        if not key.across_sources and mark.source not in ("", self._event.source):
            if self._leases.has(mark):  # An operator has reopened the mark, but for the other source.
                self._leases.release(mark)
            mark = self._leases.acquire(self._leases.last_seen(own))
        if mark.is_done:
            return mark
        if not self._leases.has(mark):
            raise StepBusy(mark)
        self.held[key.slot] = key, mark
        return None

    def _from_before_tenants(self, key: StepKey) -> StepMark | None:
        """Return the mark if the step ran before its source had tenants, when it counted for them all."""
        services, source = self._services, self._event.source
        sharing = {source}
        if key.across_sources:
            sharing |= {name for name, each in services.config.sources.items() if each.tenants}
        for mark in services.table.load_all(leases.for_step(leases.step_hash(key.name, key.key), source)):
            if mark.is_done and mark.source in sharing:
                return mark
            if leases.live_holders(mark, services.clock()):
                raise StepBusy(mark)
        return None

    def is_another_handlers(self, mark: StepMark) -> bool:
        """Whether another registered handler ran the step. An unregistered one may be this handler's old name."""
        return mark.handler != self._handler and mark.handler in self._app.handlers_of(mark.source)

    def reruns(self, slot: str) -> int:
        return self.held[slot][1].reruns if slot in self.held else 0

    def idempotency_key(self, key: StepKey) -> str:
        source = "" if key.across_sources else self._event.source
        return with_tenant(self._event.tenant, source, key.name, key.key, str(self.reruns(key.slot)))

    def recall(self, key: StepKey, mark: StepMark) -> Step | None:
        """Find a finished step's result. There is none if it was not kept, or has gone with its event's payload."""
        if mark.kept:
            return mark.kept
        step = self._on_its_event(key, mark)
        if step and key.keep_result:  # The handler has started to pass `keep_result` since the step ran.
            self._services.table.change(mark, lambda mark: leases.keep_result(mark, key.name, step))
        return step

    def _on_its_event(self, key: StepKey, mark: StepMark) -> Step | None:
        event = self._services.table.event(mark.done_by or "")
        if event is None:
            return None
        for job in event_jobs.as_of(event, self._services.clock()).jobs.values():
            step = job.steps.get(key.slot)
            if step and step.result is not None and job.reruns.get(key.slot, 0) == mark.reruns:
                return step
        return None

    def mark(self, slot: str, step: Step, *, may_keep: bool = True) -> None:
        """Record that the step has finished, if it has a key."""
        if slot not in self.held:
            return
        key, mark = self.held[slot]
        keeps_result = key.keep_result and may_keep

        def note(mark: StepMark) -> StepMark:
            done = leases.complete(mark, self._event, self._handler, step.awaited)
            return leases.keep_result(done, key.name, step) if keeps_result else done

        self._leases.release(mark, note)
        del self.held[slot]
        if keeps_result:
            self._forget_if_erased(mark)

    def _forget_if_erased(self, mark: StepMark) -> None:
        """Remove the kept result if the event was erased just before the mark was written, which the erasure missed."""
        table = self._services.table
        event = table.event(self._event.pk)
        if event and event.status == "erased":
            table.change(table.load(mark), leases.erase_result)

    def release(self, slots: Iterable[str]) -> None:
        """Let other events run these steps, which did not finish."""
        for slot in slots:
            self._leases.release(self.held.pop(slot)[1])
