"""Plans a replay or a discard of many events, and carries it out at a limited rate."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice

from msgspec.structs import replace

from webhook_inbox.errors import InboxError
from webhook_inbox.model.control import BulkReplay
from webhook_inbox.model.event_jobs import EventJobs
from webhook_inbox.model.item import with_tenant
from webhook_inbox.model.replay import why_not_replay
from webhook_inbox.runtime.services import Services
from webhook_inbox.tools.admin.changes import why_not_discard
from webhook_inbox.tools.admin.events import Selection, select
from webhook_inbox.units import DAY

# This many events a second suits the APIs that handlers tend to call, and a thousand events still take under a minute.
RATE = 20
# After this long, the same bulk replay is a new decision and not the repeat of an interrupted one.
_RESUMABLE_FOR = DAY

Apply = Callable[[EventJobs], EventJobs]


class ReplayPlan:
    """What a bulk replay would do. Making one changes nothing."""

    def __init__(self, services: Services, selection: Selection, limit: int | None = None) -> None:
        self._table, self._now = services.table, services.clock()
        # Times are left out of the key: "since 1h" means another time when it is repeated.
        filters = (selection.source, selection.type, selection.status, selection.text, selection.handler)
        name = with_tenant(selection.tenant, *(each or "" for each in filters), *selection.fields)
        self._journal = self._table.load(BulkReplay(pk=f"control#replay#{name}"))
        resumed = None
        if self._now < (self._journal.expires or 0):
            resumed = self._journal.started_at
        self._started_at = resumed or self._now
        self.events: list[EventJobs] = []
        self.left_out: list[tuple[EventJobs, str]] = []
        """The selected events that will not be changed, each with the reason."""
        for event in islice(select(services, selection), limit):
            if resumed and _has_run_since(event, selection, resumed):
                self.left_out.append((event, "the same command replayed it before it was interrupted"))
            elif refusal := _why_left_out(event, selection, self._now):
                self.left_out.append((event, refusal))
            else:
                self.events.append(event)

    @contextmanager
    def underway(self) -> Iterator[None]:
        """Replay `events` inside this block. If it is interrupted, the next plan leaves out the events that ran."""
        expires = int(self._now + _RESUMABLE_FOR)
        journal = self._table.change(
            self._journal, lambda old: replace(old, started_at=self._started_at, expires=expires)
        )
        yield
        if journal:
            self._table.change(journal, lambda old: replace(old, started_at=None))


def _why_left_out(event: EventJobs, selection: Selection, now: float) -> str | None:
    """Say why the event is skipped. A bulk replay of a handler skips its finished and scheduled jobs.

    No bulk replay overrides a cancellation unless it asks for that status.
    """
    job = event.jobs.get(selection.handler or "")
    if job and not selection.status and job.status in ("done", "discarded", "superseded", "cancelled", "scheduled"):
        return f"its job is {job.status}, which a replay of many takes only if you filter by that status"
    if not (selection.status or selection.handler) and all(job.status == "cancelled" for job in event.jobs.values()):
        return "it is cancelled, which a replay of many takes only if you filter by that status"
    return why_not_replay(event, now, selection.handler, selection.status)


def _has_run_since(event: EventJobs, selection: Selection, moment: float) -> bool:
    selected = selection.handlers(event)
    replayed = [job for job in event.jobs.values() if job.handler in selected and (job.replayed_at or 0) >= moment]
    return bool(replayed) and all(job.status == "done" for job in replayed)


class DiscardPlan:
    """What a bulk discard would do. Making one changes nothing."""

    def __init__(self, services: Services, selection: Selection, limit: int | None = None) -> None:
        self.events: list[EventJobs] = []
        self.left_out: list[tuple[EventJobs, str]] = []
        """The selected events that will not be changed, each with the reason."""
        for event in islice(select(services, selection), limit):
            if refusal := why_not_discard(event, selection.handler, selection.status):
                self.left_out.append((event, refusal))
            else:
                self.events.append(event)


def in_turn(found: list[EventJobs], apply: Apply, rate: float = RATE) -> Iterator[str | None]:
    """Change the events, oldest first, yielding None or a refusal for each. Stopping leaves no event half changed."""
    for number, event in enumerate(sorted(found, key=lambda event: event.record.received_at), 1):
        next_at, refusal = time.monotonic() + 1 / rate, None
        try:
            apply(event)
        except InboxError as error:
            refusal = str(error)
        yield refusal
        if number < len(found):
            time.sleep(max(0, next_at - time.monotonic()))
