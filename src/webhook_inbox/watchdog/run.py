"""One run of the watchdog: its lease, its state, and the share of its time that each task gets."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property

from msgspec.structs import replace

from webhook_inbox.chunks import chunks
from webhook_inbox.model.control import SourceState, WatchdogState
from webhook_inbox.model.item import random_id
from webhook_inbox.runtime import http
from webhook_inbox.runtime.parallel import THREADS, in_threads
from webhook_inbox.runtime.services import Services
from webhook_inbox.watchdog import queue_stats


class WatchdogRun:
    def __init__(self, services: Services, seconds: float, post: http.Post) -> None:
        self.services, self.post = services, post
        self.table, self.clock = services.table, services.clock
        self.log = services.telemetry.log
        self._started_at, self._seconds = self.clock(), seconds
        self._token = random_id()
        new = {name: SourceState(first_seen_at=self._started_at) for name in services.config.sources}
        self.state = WatchdogState(sources=new)
        """It has every source, even if the stored state cannot be read."""
        self.failed: list[str] = []
        self.problems: list[str] = []
        self.may_have_spool = True

    @cached_property
    def queue_backlog(self) -> int:
        """If SQS cannot say, it counts as empty: a job that is woken twice still runs once."""
        with self.task("run queue"):
            return self.services.queue.backlog()
        return 0

    def take_lease(self) -> bool:
        """The scheduler may start a run twice, and both would send the same message."""
        now = self.clock()
        until = self._started_at + self._seconds
        leased = self.table.change(
            self.table.load(WatchdogState()),
            lambda state: (
                None
                if state.claim != self._token and state.lease_until > now
                else replace(state, claim=self._token, lease_until=until)
            ),
        )
        if leased:
            config, sources = self.services.config, self.state.sources | leased.sources
            shards = max(leased.shards, config.shards)
            self.state = replace(leased, sources=sources, shards=shards, config_digest=config.digest())
        return leased is not None

    def save_state(self) -> None:
        failed = tuple(dict.fromkeys(self.failed))
        self.table.put(replace(self.state, claim=None, lease_until=0, ran_at=self.clock(), failed_tasks=failed))

    def spool_seconds(self) -> float:
        """A listing is the dearest call of an idle run, so an empty spool is listed once."""
        seconds = queue_stats.spool_seconds(self.services) if self.may_have_spool else 0
        self.may_have_spool = seconds > 0
        return seconds

    def in_parallel(
        self, task: str, share: float, keys: Iterator[str], work: Callable[[str], str | None]
    ) -> Iterator[str]:
        """Do `work` for each key until the task's share of the run is over. Yields the keys that it hands back."""

        def attempt(key: str) -> str | None:
            with self.task(task):
                return work(key)
            return None

        for chunk in chunks(keys, THREADS):
            yield from filter(None, list(in_threads(attempt, chunk)))
            if self.used_share(share):
                return

    def used_share(self, share: float) -> bool:
        """Each task stops at its share of the run, which leaves time for those after it."""
        return self.clock() - self._started_at > share * self._seconds

    @contextmanager
    def task(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.failed.append(name)
            self.log("task failed", None, error, task=name)
