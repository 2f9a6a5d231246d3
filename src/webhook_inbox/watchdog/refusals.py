"""Works out from the receiver's counters which refusals still count against each source."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from webhook_inbox.alerts.checks.sources import is_losing
from webhook_inbox.config import Source
from webhook_inbox.model.control import WatchdogState
from webhook_inbox.quarantine import counters
from webhook_inbox.quarantine.counters import REMEMBERED_FOR, Counted, Losses, Refusals
from webhook_inbox.quarantine.reasons import reason_named
from webhook_inbox.runtime.services import Services
from webhook_inbox.units import HOUR, MINUTE
from webhook_inbox.watchdog import source_state
from webhook_inbox.watchdog.run import WatchdogRun

# Refusals count together if they come within this time, whatever succeeds between them.
_WINDOW = HOUR


def update(run: WatchdogRun) -> dict[str, Losses]:
    """Store and return each source's losses. If the counters cannot be read, return those of the last run."""
    stored = run.table.load(Refusals())
    losses = stored.sources
    with run.task("refusals"):
        losses = _current(run.services, run.state, stored.sources)
        if losses != stored.sources:
            run.table.put(replace(stored, sources=losses))
    return losses


def _current(services: Services, state: WatchdogState, before: Mapping[str, Losses]) -> dict[str, Losses]:
    now, sources = services.clock(), services.config.sources
    windows = {name: _window(state, source, before.get(name, Losses()), now) for name, source in sources.items()}
    counts = counters.read(services.table, {name: window.since for name, window in windows.items()}, now)
    found = {name: _of_source(services, state, name, windows[name], counts[name]) for name in sources}
    return {name: losses for name, losses in found.items() if losses.reasons}


class _Window(NamedTuple):
    since: float
    """The time of the earliest refusal that may still count."""
    recent: float
    """A refusal after this time counts even if a good delivery has followed it."""
    was_losing: bool


def _window(state: WatchdogState, source: Source, before: Losses, now: float) -> _Window:
    """Return the period whose counters to read. It reaches back from the last run, so a gap in runs hides nothing."""
    was_losing = is_losing(source, before)
    end = now if was_losing else state.ran_at or now
    recent = end - _WINDOW
    return _Window(max(now - REMEMBERED_FOR, min(recent, before.first_at or now)), recent, was_losing)


def _of_source(
    services: Services, state: WatchdogState, name: str, window: _Window, counts: Counter[Counted]
) -> Losses:
    """Add up the refusals that count: each for an hour, or up to a day if no delivery follows, unless recovered."""
    if counts:
        set_up_at = source_state.set_up_at(services, state, name)
        counts = Counter({each: number for each, number in counts.items() if each.minute + MINUTE > set_up_at})
    lost = _unrecovered(counts)
    recent = {each for each in lost if each.minute + MINUTE > window.recent}
    # While more refusals keep coming, the earlier ones count too. Otherwise a trickle would clear and start by turns.
    goes_on = window.was_losing and any(reason_named(each.reason).is_loss for each in recent)
    last_event_at = state.sources[name].last_event_at or 0
    standing = [each for each in lost if goes_on or each in recent or each.minute >= last_event_at]
    reasons = Counter[str]()
    for each in standing:
        reasons[each.reason] += lost[each]
    first_at = min((each.minute for each in standing), default=0)
    unkept = sum(counts[each._replace(fate="unkept")] for each in standing)
    return Losses(dict(reasons), first_at=first_at, unkept=unkept)


def _unrecovered(counts: Counter[Counted]) -> Counter[Counted]:
    refused = (each for each in counts if each.fate == "refused")
    return +Counter({each: counts[each] - counts[each._replace(fate="recovered")] for each in refused})
