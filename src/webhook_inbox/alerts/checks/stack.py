"""Checks of the inbox as a whole: the watchdog, the endpoint, the table and the processor."""

from collections.abc import Iterator

from webhook_inbox.alerts.announce import Unchanged
from webhook_inbox.alerts.catalogue import Alert, key_of
from webhook_inbox.alerts.checks.facts import PERSISTS_FOR, Facts, check
from webhook_inbox.units import MINUTE, span

# The watchdog runs and drains the spool each minute, and a canary is done in seconds, so each is late after this long.
_LATE_AFTER = 5 * MINUTE
# The endpoint counts as unreachable after this many failed canaries in a row, since one may be a blip.
_UNREACHABLE_AFTER = 2


def is_unreachable(facts: Facts) -> bool:
    return facts.state.canary.failures >= _UNREACHABLE_AFTER


def is_spool_late(facts: Facts) -> bool:
    return (facts.spool_seconds or 0) > _LATE_AFTER


@check("watchdog")
def watchdog(facts: Facts) -> Iterator[Alert]:
    state = facts.state
    idle = facts.now - (state.ran_at or facts.deployed_at)
    if idle > _LATE_AFTER and state.ran_at:
        yield facts.alert("watchdog", f"The watchdog has not run for {span(idle)}.")
    elif idle > _LATE_AFTER:
        yield facts.alert("watchdog", "The watchdog has never run.")
    elif state.failed_tasks:
        yield facts.alert("watchdog", f"These watchdog tasks failed: {', '.join(state.failed_tasks)}.")


@check("unreachable")
def endpoint(facts: Facts) -> Iterator[Alert]:
    if is_unreachable(facts):
        error = facts.state.canary.error
        yield facts.alert("unreachable", f"The endpoint is unreachable: a signed test request got {error}.")


@check("storage")
def spool(facts: Facts) -> Iterator[Alert | Unchanged]:
    if facts.spool_seconds is None:
        yield Unchanged(key_of("storage"))
    elif is_spool_late(facts):
        waited = span(facts.spool_seconds)
        yield facts.alert("storage", f"Events have waited {waited} in S3 to be written to the table.")


@check("backlog", "stuck")
def processing(facts: Facts) -> Iterator[Alert | Unchanged]:
    canary = facts.state.canary
    waits = {name: work.backlog_seconds for name, work in facts.work.items() if work.backlog_seconds > PERSISTS_FOR}
    is_canary_late = canary.pending_since and canary.checked_at - canary.pending_since > _LATE_AFTER
    if not waits and not is_canary_late:
        return
    if is_spool_late(facts):  # A late spool means that the table is failing, which has an alert of its own.
        yield Unchanged(key_of("stuck"))
    elif facts.queued:
        summary = f"Processing is behind: at least {facts.queued:,} jobs are waiting for a worker in the run queue."
        yield facts.alert("backlog", summary)
    elif waits:
        waited = span(max(waits.values()))
        yield facts.alert("stuck", f"Processing is stuck: events of {', '.join(waits)} have waited {waited}.")
    else:
        yield facts.alert("stuck", "Processing is stuck: a test event was stored but never run.")
