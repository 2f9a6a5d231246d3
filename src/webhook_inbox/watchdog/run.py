"""One run of the watchdog: its lease, its state, and the share of its time that each task gets."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property

from msgspec.structs import replace

from webhook_inbox.alerts import queue_stats
from webhook_inbox.alerts.announce import Announcer, Findings, load_record
from webhook_inbox.chunks import chunks
from webhook_inbox.model.codec import DueQueue
from webhook_inbox.model.control import SourceState, WatchdogState
from webhook_inbox.model.item import random_id
from webhook_inbox.runtime import http
from webhook_inbox.runtime.indexes import DueEntry, Indexes
from webhook_inbox.runtime.parallel import THREADS, in_threads
from webhook_inbox.runtime.services import Services


class WatchdogRun:
    def __init__(self, services: Services, seconds: float, post: http.Post) -> None:
        self.services, self.post = services, post
        self.table, self.clock = services.table, services.clock
        self.log = services.telemetry.log
        self._started_at, self._seconds = self.clock(), seconds
        self._token = random_id()
        new = {name: SourceState(first_seen_at=self._started_at) for name in services.config.sources}
        self.state = WatchdogState(sources=new)
        """The state has every source, even if the stored one cannot be read."""
        self.failed: list[str] = []
        self.findings = Findings()
        self.may_have_spool = True

    @cached_property
    def announcer(self) -> Announcer:
        return Announcer(self.services, load_record(self.services, self.state))

    @property
    def indexes(self) -> Indexes:
        return self.services.indexes(self.state)

    @cached_property
    def queues(self) -> dict[DueQueue, DueEntry]:
        """The due index's queues with their earliest entries, as they stood when this run first looked."""
        return self.indexes.queues()

    @cached_property
    def queue_backlog(self) -> int:
        """Return the run queue's length, or zero if SQS cannot say, since a job that is woken twice still runs once."""
        with self.task("run queue"):
            return self.services.queue.backlog()
        return 0

    def take_lease(self) -> bool:
        """Load the state and lease it, unless another run holds it. The scheduler may start a run twice."""
        now = self.clock()

        def lease(state: WatchdogState) -> WatchdogState | None:
            if state.claim != self._token and state.lease_until > now:
                return None
            return replace(state, claim=self._token, lease_until=self._started_at + self._seconds)

        leased = self.table.change(self.table.load(WatchdogState()), lease)
        if leased:
            shards = max(leased.shards, self.services.config.shards)
            self.state = replace(leased, sources=self.state.sources | leased.sources, shards=shards)
        return leased is not None

    def save_state(self) -> None:
        failed = tuple(dict.fromkeys(self.failed))
        self.table.put(replace(self.state, claim=None, lease_until=0, ran_at=self.clock(), failed_tasks=failed))

    def spool_seconds(self) -> float:
        """Return the oldest spooled event's age. An empty spool is listed only once, since a listing costs the most."""
        seconds = queue_stats.spool_seconds(self.services) if self.may_have_spool else 0
        self.may_have_spool = seconds > 0
        return seconds

    def in_parallel(
        self, task: str, share: float, keys: Iterator[str], work: Callable[[str], str | None]
    ) -> Iterator[str]:
        """Do `work` for each key until the task's share of the run is over. Yield the keys that `work` returns."""

        def attempt(key: str) -> str | None:
            with self.task(task):
                return work(key)
            return None

        for chunk in chunks(keys, THREADS):
            yield from filter(None, list(in_threads(attempt, chunk)))
            if self.used_share(share):
                return

    def used_share(self, share: float) -> bool:
        """Return whether this share of the run's time has passed. A task stops then, to leave time for the others."""
        return self.clock() - self._started_at > share * self._seconds

    @contextmanager
    def task(self, name: str) -> Iterator[None]:
        """Log an error in the block and record the task as failed, so that the run can go on."""
        try:
            yield
        except Exception as error:
            self.failed.append(name)
            self.log("task failed", None, error, task=name)
