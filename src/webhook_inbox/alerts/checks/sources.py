"""Checks of whether each source's deliveries get in: its secret, its refusals and its silence."""

from collections import Counter
from collections.abc import Iterator, Sequence

from webhook_inbox.alerts.catalogue import Alert, key_of
from webhook_inbox.alerts.checks import stack
from webhook_inbox.alerts.checks.facts import PERSISTS_FOR, Facts, check
from webhook_inbox.config import Source
from webhook_inbox.model.control import SourceState
from webhook_inbox.quarantine.counters import MOST_BYTES, MOST_REQUESTS, Losses
from webhook_inbox.quarantine.reasons import COUNTED_EXACTLY, reason_named, refusal_advice
from webhook_inbox.units import DAY, iso, span

# A new source gets a working day to be given its key and its first delivery.
SETUP_TIME = DAY
# It takes this many forgeable refusals to raise an alert, since one or two may be someone trying the endpoint out.
_ENOUGH_REFUSALS = 3
# Some senders, such as Xero and Discord, send a few bad signatures on purpose.
_ENOUGH_WITH_PROBES = 10


# A message names this many tenants, which fits a chat's limit even if their names are long.
_TENANTS_NAMED = 10


def silence_seconds(source: Source, known: SourceState, now: float) -> float:
    """Return the time since the source's last event, or since it could have sent its first, within opening hours."""
    since = known.last_event_at or known.keyed_at or known.first_seen_at
    return source.hours.open_seconds(since, now) if source.hours else max(0, now - since)


def is_setting_up(known: SourceState, now: float) -> bool:
    return known.last_event_at is None and now - known.first_seen_at < SETUP_TIME


def is_silent(source: Source, known: SourceState, now: float) -> bool:
    if source.silence is None or (is_setting_up(known, now) and known.keyed_at is None):
        return False
    return silence_seconds(source, known, now) > source.silence


def is_losing(source: Source, losses: Losses) -> bool:
    """Return whether enough of the source's refusals look like real deliveries to raise an alert."""
    real = _real_refusals(losses)
    return any(real.total() >= enough_refusals(source, reason) for reason in real)


def enough_refusals(source: Source, reason: str) -> int:
    """Return how many refusals for this reason show that real deliveries are being lost."""
    row = reason_named(reason)
    if not (row.is_forgeable or row.is_junk):
        return 1
    return _ENOUGH_WITH_PROBES if source.sender.probes else _ENOUGH_REFUSALS


def some_of(tenants: Sequence[str]) -> str:
    """Name the first few tenants, and count the rest."""
    named, more = ", ".join(tenants[:_TENANTS_NAMED]), len(tenants) - _TENANTS_NAMED
    return f"{named} and {more:,} more" if more > 0 else named


def _real_refusals(losses: Losses) -> Counter[str]:
    return Counter({reason: number for reason, number in losses.reasons.items() if reason_named(reason).is_loss})


@check("no-secret", "refusing", "quiet")
def intake(facts: Facts) -> Iterator[Alert]:
    """Yield for each source the best explanation of why its deliveries do not get in."""
    is_cut_off = _is_cut_off(facts)
    for name, source in facts.services.config.sources.items():
        known = facts.state.sources[name]
        losses = facts.losses.get(name, Losses())
        silent = is_silent(source, known, facts.now)
        if is_setting_up(known, facts.now) and not silent:
            continue
        if not known.has_key:
            yield facts.alert("no-secret", f"The key of {name} is missing, so its deliveries get 503.", name)
        elif is_losing(source, losses):
            yield _refusing(facts, source, losses)
        elif silent and (not is_cut_off or key_of("quiet", name) in facts.told):
            yield _quiet(facts, source, known, losses)


def _is_cut_off(facts: Facts) -> bool:
    """Return whether no event can reach the table, in which case a source's silence says nothing about its sender."""
    if stack.is_spool_late(facts):
        return True
    # A WAF may turn the canary away and still let senders in.
    latest = (facts.state.sources[name].last_event_at for name in facts.services.config.sources)
    return stack.is_unreachable(facts) and not any(facts.now - at < PERSISTS_FOR for at in latest if at)


def _quiet(facts: Facts, source: Source, known: SourceState, losses: Losses) -> Alert:
    last = f"Its last event came at {iso(known.last_event_at)}" if known.last_event_at else "It has never sent one"
    summary = f"{source.name} went quiet: it has sent no event for over {span(source.silence or 0)}. {last}."
    refusals = ""
    if losses.reasons:
        [(reason, _)] = Counter(losses.reasons).most_common(1)
        refusals = f" Some requests did come, and were refused: {reason_named(reason).explanation}."
    return facts.alert("quiet", summary, source.name, refusals=refusals)


def _refusing(facts: Facts, source: Source, losses: Losses) -> Alert:
    option = facts.services.stack.option
    reasons = dict(_real_refusals(losses).most_common())
    counts = ", and ".join(_count_with_reason(number, reason) for reason, number in reasons.items())
    steps = list(dict.fromkeys(refusal_advice(source, reason, option) for reason in reasons))
    kept = [reason for reason in reasons if source.quarantine and reason_named(reason).is_recoverable]
    if kept:
        steps.append(_quarantine_advice(source, option))
    if len(kept) < len(reasons):
        steps.append("Requests that are not kept must be sent again, unless a retry or catch-up recovers them.")
    summary = f"The inbox is refusing deliveries to {source.name}. It has refused {counts}."
    return facts.alert("refusing", summary, source.name, steps=" ".join(steps))


def _count_with_reason(number: int, reason: str) -> str:
    text = f"{number:,} because {reason_named(reason).explanation}"
    return f"at least {text}" if number >= COUNTED_EXACTLY else text


def _quarantine_advice(source: Source, option: str) -> str:
    usual, longest = span(source.quarantine or 0), span(source.longest_quarantine or 0)
    advice = (
        f"`inbox quarantine list {source.name}{option}` shows the requests that are kept. "
        f"They run by themselves if you fix the cause within {usual} of their arrival"
    )
    if usual == longest:
        return f"{advice}."
    return f"{advice}, or within {longest} for as long as this alert stands."


@check("quarantine-full")
def unkept_refusals(facts: Facts) -> Iterator[Alert]:
    for name, losses in facts.losses.items():
        if losses.unkept:
            summary = (
                f"Some of the requests to {name} that were refused since {iso(losses.first_at)} were not kept. Either "
                f"its quarantine is full, at {MOST_REQUESTS:,} requests or {MOST_BYTES // 1024**3} GiB (half of that "
                "for large requests), or it could not be written to. "
                "Any real delivery among them must be sent again, unless a retry or catch-up recovers it."
            )
            yield facts.alert("quarantine-full", summary, name)
