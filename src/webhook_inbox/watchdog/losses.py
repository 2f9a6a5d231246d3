"""Works out from the counters of refusals whether a source is losing deliveries, and says so."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from webhook_inbox.alerts.topic import Message
from webhook_inbox.config import Source
from webhook_inbox.model.control import Problem, WatchdogState
from webhook_inbox.quarantine import counters
from webhook_inbox.quarantine.items import MOST_BYTES, MOST_REQUESTS, REMEMBERED_FOR, Counted, Losses
from webhook_inbox.quarantine.reasons import COUNTED_EXACTLY, JUNK, RECOVERABLE, REFUSAL_REASONS, refusal_advice
from webhook_inbox.runtime import manual
from webhook_inbox.runtime.services import Services
from webhook_inbox.units import HOUR, MINUTE, iso, span
from webhook_inbox.watchdog import source_state

# Refusals count together if they come within this time, whatever succeeds between them.
_WINDOW = HOUR
# One or two may be someone trying the endpoint out. Xero and Discord send a few bad signatures on purpose.
_ENOUGH = 3
_ENOUGH_WITH_PROBES = 10
# A stranger can cause these, the last with a copied request. One refusal for any other reason is enough.
_MAY_BE_FORGED = ("mismatch", "malformed", "unavailable", "stale")
# A missing key is a problem of its own.
_NO_LOSS = (*JUNK, "no_key")


def current(services: Services, state: WatchdogState, before: Mapping[str, Losses]) -> dict[str, Losses]:
    """By source, leaving out those that have none."""
    now, sources = services.clock(), services.config.sources
    windows = {name: _window(state, source, before.get(name, Losses()), now) for name, source in sources.items()}
    counts = counters.read(services.table, {name: window.since for name, window in windows.items()}, now)
    found = {name: _of_source(services, state, name, windows[name], counts[name]) for name in sources}
    return {name: losses for name, losses in found.items() if losses.reasons}


class _Window(NamedTuple):
    since: float
    """The earliest refusal that may still stand."""
    recent: float
    was_losing: bool


def _window(state: WatchdogState, source: Source, before: Losses, now: float) -> _Window:
    """It reaches back from the last run, so that a gap in the runs hides nothing."""
    was_losing = is_losing(source, before)
    recent = (now if was_losing else state.ran_at or now) - _WINDOW
    return _Window(max(now - REMEMBERED_FOR, min(recent, before.first_at or now)), recent, was_losing)


def _of_source(
    services: Services, state: WatchdogState, name: str, window: _Window, counts: Counter[Counted]
) -> Losses:
    """A refusal stands for an hour, and for up to a day if no delivery follows it. A recovery takes it away."""
    _, recent, was_losing = window
    if counts:
        set_up_at = source_state.set_up_at(services, state, name)
        counts = Counter({each: number for each, number in counts.items() if each.minute + MINUTE > set_up_at})
    lost = _unrecovered(counts)
    # While more keep coming, the earlier ones stand too. Otherwise a steady trickle would clear and start by turns.
    goes_on = was_losing and any(each.minute + MINUTE > recent for each in lost if each.reason not in _NO_LOSS)
    last_event_at = state.sources[name].last_event_at or 0
    standing = [each for each in lost if goes_on or each.minute + MINUTE > recent or each.minute >= last_event_at]
    reasons = Counter[str]()
    for each in standing:
        reasons[each.reason] += lost[each]
    minutes = [each.minute for each in standing] or [0]
    unkept = sum(counts[each._replace(fate="unkept")] for each in standing)
    return Losses(dict(reasons), first_at=min(minutes), unkept=unkept)


def _unrecovered(counts: Counter[Counted]) -> Counter[Counted]:
    refused = (each for each in counts if each.fate == "refused")
    return +Counter({each: counts[each] - counts[each._replace(fate="recovered")] for each in refused})


def _real(losses: Losses) -> Counter[str]:
    """Those that look like real deliveries."""
    return Counter({reason: number for reason, number in losses.reasons.items() if reason not in _NO_LOSS})


def is_losing(source: Source, losses: Losses) -> bool:
    real, enough = _real(losses), _ENOUGH_WITH_PROBES if source.sender.probes else _ENOUGH
    return real.total() >= enough or any(reason not in _MAY_BE_FORGED for reason in real)


def problem(source: Source, losses: Losses, option: str) -> Problem:
    """`option` aims the commands in the advice at this stack."""
    reasons = _real(losses).most_common()
    causes = ", and ".join(
        f"{'at least ' * (number >= COUNTED_EXACTLY)}{number:,} because {REFUSAL_REASONS.get(reason, reason)}"
        for reason, number in reasons
    )
    advice = list(dict.fromkeys(refusal_advice(source, reason, option) for reason, _ in reasons))
    kept = [reason in RECOVERABLE and bool(source.quarantine) for reason, _ in reasons]
    if any(kept):
        usual, longest = span(source.quarantine or 0), span(source.longest_quarantine or 0)
        advice.append(
            f"`inbox quarantine list {source.name}{option}` shows the requests that are kept. "
            f"They run by themselves if you fix the cause within {usual} of their arrival"
            + ("." if usual == longest else f", or within {longest} for as long as this problem stands.")
        )
    if not all(kept):
        advice.append("Requests that are not kept must be sent again, unless a retry or catch-up recovers them.")
    summary = f"The inbox is refusing deliveries to {source.name}. It has refused {causes}."
    return Problem("refusing", source.name, summary, " ".join(advice))


def of_unkept(before: Mapping[str, Losses], now: Mapping[str, Losses], option: str) -> list[Message]:
    """One message when a source's quarantine starts to miss requests."""
    return [
        Message(
            f"Notice: some refused deliveries to {name} were not kept",
            f"Some of the requests to {name} that were refused since {iso(losses.first_at)} were not kept. Either "
            f"its quarantine is full, at {MOST_REQUESTS:,} requests or {MOST_BYTES // 1024**3} GiB (half of that for "
            "large requests), or it could not be written to. "
            "Any real delivery among them must be sent again, unless a retry or catch-up recovers it."
            f"\n\n`inbox quarantine list {name}{option}` shows the requests that are kept. "
            f"If they are all forgeries, run `inbox quarantine clear {name}{option}` to make room."
            f"\n\n{manual.pointer('docs/how-to/alarms/quarantine-full.md')}",
        )
        for name, losses in now.items()
        if losses.unkept and not before.get(name, Losses()).unkept
    ]
