"""The console's calls that replay or discard many events. They change only the events that were counted."""

import secrets
import threading
from collections import Counter
from collections.abc import Generator
from contextlib import closing
from functools import partial
from typing import Any, Literal

from msgspec import Struct

from webhook_inbox.errors import ConfigError, InboxError
from webhook_inbox.model.replay import replayable
from webhook_inbox.runtime.scheduler import is_paused
from webhook_inbox.tools.admin import audit, bulk, changes, status, tenants
from webhook_inbox.tools.admin.events import Selection
from webhook_inbox.tools.admin.target import Target
from webhook_inbox.tools.console.connection import Routes
from webhook_inbox.tools.console.queries import Filters, Query, Report, noting_errors, read

Action = Literal["replay", "discard"]


class Proposal(Struct):
    action: Action


class Consent(Struct):
    plan: str
    fresh: bool = False
    covers: str = ""


class Progress(Report):
    action: Action
    total: int
    covers: str
    """The filters in the page's words. The result names them, even if the page shows others by then."""
    changed: int = 0
    refused: int = 0
    """How many events were left alone, because they had changed since they were counted."""
    is_stopping: bool = False


class _Plan:
    def __init__(self, target: Target, routes: Routes, action: Action, selection: Selection) -> None:
        self._routes = routes
        self.id, self.action, self._selection = secrets.token_hex(8), action, selection
        kind = bulk.ReplayPlan if action == "replay" else bulk.DiscardPlan
        self._found = kind(target.services, selection)
        self.events = self._found.events

    def described(self, target: Target) -> dict[str, Any]:
        only: dict[str, Any] = {"handler": self._selection.handler, "status": self._selection.status}
        if self.action == "replay":
            jobs = [each.jobs[name] for each in self.events for name in replayable(each, **only)]
        else:
            jobs = [job for each in self.events for job in changes.discardable(each, **only)]
        pauses = changes.paused(target.services)
        with_tenants = {job.source for job in jobs if job.tenant}
        paused_tenants = {source: set(tenants.paused(target.services, source)) for source in with_tenants}
        return {
            "plan": self.id,
            "count": len(self.events),
            "sources": Counter(each.record.source for each in self.events),
            "statuses": Counter(job.status for job in jobs),
            "paused": sum(is_paused(pauses, job.source, job.handler) for job in jobs),
            "of_paused_tenants": Counter(
                job.tenant for job in jobs if job.tenant in paused_tenants.get(job.source, ())
            ),
            "replay_warnings": changes.replay_warnings(self.events, **only),
            "left_out": Counter(reason for _, reason in self._found.left_out),
        }

    def run(self, target: Target, fresh: bool) -> Generator[str | None, None, None]:
        only: dict[str, Any] = {"handler": self._selection.handler, "status": self._selection.status}
        if isinstance(self._found, bulk.ReplayPlan):
            self._routes.record_signals(target, only["handler"], self.events)
            with self._found.underway():
                yield from bulk.in_turn(self.events, partial(changes.replay, target.services, fresh=fresh, **only))
        else:
            yield from bulk.in_turn(self.events, partial(changes.discard, target.services, **only))

    def record(self, target: Target, count: int) -> None:
        only = self._selection
        audit.record(
            target, self.action, count, source=only.source, name=only.handler, tenant=only.tenant, via="console"
        )


class BulkChanges:
    """Runs one bulk change at a time. It uses a thread, so that closing the page does not leave a change half done."""

    def __init__(self, routes: Routes) -> None:
        self._routes, self._lock = routes, threading.Lock()
        self._plan: _Plan | None = None
        self._progress: Progress | None = None
        self._thread: threading.Thread | None = None

    def count(self, target: Target, query: Query) -> dict[str, Any]:
        selection = read(query, Filters).selection(target.services)
        if selection == Selection():
            raise ConfigError("Choose the events first, with a filter such as their status.")
        self._plan = plan = _Plan(target, self._routes, read(query, Proposal).action, selection)
        return plan.described(target) | {"handlers_load": status.load_problem(target) is None}

    def start(self, target: Target, query: Query) -> Progress:
        consent = read(query, Consent)
        with self._lock:
            plan = self._plan
            if self._progress and not self._progress.is_over:
                raise InboxError("Another change of many events is under way. Let it finish first.")
            if plan is None or plan.id != consent.plan:
                raise InboxError("Nothing was done, because that count is out of date. Count again.")
            self._plan, self._progress = None, Progress(plan.action, len(plan.events), consent.covers)
            self._thread = threading.Thread(target=_run, args=(target, plan, consent.fresh, self._progress))
            self._thread.start()
            return self._progress

    def progress(self) -> Progress | None:
        return self._progress

    def stop(self) -> None:
        """Stop the change that is under way, and return once the audit trail has what was done."""
        with self._lock:
            if self._progress and self._thread:
                self._progress.is_stopping = True
                self._thread.join()


def _run(target: Target, plan: _Plan, fresh: bool, progress: Progress) -> None:
    with noting_errors(progress), closing(plan.run(target, fresh)) as refusals:
        for refusal in refusals:
            if refusal:
                progress.refused += 1
            else:
                progress.changed += 1
            if progress.is_stopping and progress.changed + progress.refused < progress.total:
                break
    with noting_errors(progress):
        if progress.changed:
            plan.record(target, progress.changed)
    progress.is_over = True
