"""What a check is, and what it is given."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from webhook_inbox.alerts import queue_stats
from webhook_inbox.alerts.announce import Told, Unchanged
from webhook_inbox.alerts.catalogue import Alert
from webhook_inbox.catch_up import schedule
from webhook_inbox.catch_up.state import CatchUpState
from webhook_inbox.model.control import WatchdogState
from webhook_inbox.quarantine.counters import Losses
from webhook_inbox.runtime.services import Services
from webhook_inbox.units import MINUTE

# A fault counts as a problem after this long, by when a passing fault or a retry has come and gone.
PERSISTS_FOR = 15 * MINUTE


@dataclass
class Facts:
    """How the inbox stands now. What several checks need is read once, when the first of them asks for it."""

    services: Services
    state: WatchdogState
    told: Mapping[str, Told]
    now: float
    losses: Mapping[str, Losses]
    """The refusals that still count against each source."""
    spool_seconds: float | None
    """The age of the oldest spooled event, or None if the spool could not be listed."""
    queued: int
    """About how many messages are waiting in the run queue. Each has one job or more."""
    deployed_at: float = 0
    """When the stack was created. The watchdog of a new stack is not yet late."""

    @cached_property
    def queues(self) -> queue_stats.Queues:
        return queue_stats.read(self.services.indexes(self.state))

    @cached_property
    def work(self) -> dict[str, queue_stats.QueueStats]:
        return queue_stats.by_source(self.queues, self.now)

    @cached_property
    def catch_up(self) -> dict[str, CatchUpState]:
        return schedule.states(self.services)

    def alert(
        self, cause: str, summary: str, source: str | None = None, handler: str | None = None, **words: str
    ) -> Alert:
        return Alert.of(cause, summary, self.services.stack.option, source, handler, **words)


Check = Callable[[Facts], Iterable[Alert | Unchanged]]

CHECKS: dict[Check, tuple[str, ...]] = {}
"""Every check, with the causes that it looks for."""


def check(*causes: str) -> Callable[[Check], Check]:
    """Register a check. An alert with one of these causes is over when the check no longer yields it."""

    def register(function: Check) -> Check:
        CHECKS[function] = causes
        return function

    return register
