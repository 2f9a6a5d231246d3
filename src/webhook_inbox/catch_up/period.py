"""Chooses where a scan starts, so that it misses nothing and brings back nothing that has already run.

One limit is the time at which the source's events last got ids of another form. An event from before that time would
look missing, and would run again.
"""

import math
from typing import NamedTuple

from msgspec.structs import replace

from webhook_inbox.catch_up.state import IDS_CHANGED, CatchUpState, Finding, IdForm, IdForms, Scan
from webhook_inbox.config import Source
from webhook_inbox.model.item import digest
from webhook_inbox.model.retention import REMEMBERED_FOR
from webhook_inbox.runtime.services import Services
from webhook_inbox.senders import Sender
from webhook_inbox.senders.declare.templates import each
from webhook_inbox.units import HOUR, MINUTE, iso, span

# Each scan reads the last hour again. GitHub and GoCardless say that a row may be listed late, and name no limit.
READ_AGAIN = HOUR
# Periods overlap by at least this much, since an API may leave out both ends of one.
_OVERLAP = 1
# The margin is longer than a run, so that no event's record expires between choosing a period and reading it.
_EXPIRY_MARGIN = 5 * MINUTE
# A deploy replaces the functions one by one, so the receiver may give the old ids for this much longer.
_DEPLOY_TAKES = 5 * MINUTE
# 0.2.0 kept no record of its ids. These built-in senders can have catch-up, and their ids or types have changed since.
_CHANGED_SINCE_0_2 = ("fastspring", "recurly")

_AWAITS_DELIVERY = "No delivery has arrived yet. Catch-up starts at the first, since another endpoint may be in use."


class Limit(NamedTuple):
    """A time before which no scan may start."""

    time: float
    reason: str
    """Tells an operator why earlier events were left out."""
    gap_detail: str
    """Describes the end of the gap, if the limit leaves one."""


def memory_limit(now: float, ids_changed: float) -> Limit:
    """Return the limit before which the inbox cannot tell whether an event has run."""
    forgotten = now - REMEMBERED_FOR + _EXPIRY_MARGIN
    if ids_changed > forgotten:
        reason = "Their ids had another form, so each would look missing and run again."
        return Limit(ids_changed, reason, f"{iso(ids_changed)}, {IDS_CHANGED}")
    return Limit(forgotten, "The inbox no longer remembers which of them have run.", iso(forgotten))


def sender_limit(now: float, keeps_for: float, created_at: float, state: CatchUpState) -> Limit:
    """Return the limit before which the sender has no events for this webhook."""
    # A webhook that was made after catch-up started has replaced another, whose events were ours too.
    created_at = min(created_at, state.started_at or now)
    if created_at >= now - keeps_for:
        return Limit(created_at, "The webhook did not exist yet, so they were never meant for it.", iso(created_at))
    return Limit(now - keeps_for, f"The sender keeps them for only {span(keeps_for)}.", iso(now - keeps_for))


def planned(scan: Scan, state: CatchUpState, asked: float | None, limit: Limit, now: float) -> Scan:
    """Give a new scan its start, and note any gap that the limit leaves. `asked` is an operator's `--since`."""
    started_at = state.started_at or now
    unchecked = max(started_at, (state.checked_to or 0) - _OVERLAP)
    if scan.status == "new":
        wanted = asked
        if wanted is None:
            wanted = max(started_at, _read_again_from(state, unchecked))
        scan = replace(
            scan,
            status="reading",
            since=max(math.ceil(limit.time), math.floor(wanted)),
            oldest=math.floor(min(started_at, wanted)),
        )
        if asked is not None and asked < limit.time:
            scan = replace(scan, left_out=f"Events from before {iso(scan.since)} were left out. {limit.reason}")
        elif asked is None and state.awaits_delivery:
            scan = replace(scan, left_out=_AWAITS_DELIVERY)
    if unchecked < limit.time and (asked is None or asked <= limit.time):
        return scan.noting(Finding("gap", now, limit.gap_detail, missing_since=unchecked))
    return scan


def _read_again_from(state: CatchUpState, unchecked: float) -> float:
    """Return where a scheduled scan starts, which is usually an hour before the first unchecked time.

    The scan does not go back past a change of subscriptions, since earlier events of a new type were not meant for the
    inbox. It does go back to any event whose body the sender has yet to give.
    """
    again = max(unchecked - READ_AGAIN, state.subscribed_since)
    return min(unchecked, again, state.unfetched_since or math.inf)


def note_id_forms(services: Services) -> None:
    """Store the form of every source's ids, even without catch-up, which may be switched on after a change."""
    stored = services.table.load(IdForms())
    forms = {name: _form(services, source, stored) for name, source in services.config.sources.items()}
    sources = stored.sources | forms
    if sources != stored.sources:
        services.table.put(replace(stored, sources=sources))


def ids_changed_at(services: Services, source: Source) -> float:
    """Return the time since which the source's events have had ids of today's form, or 0 if they always have."""
    return _form(services, source, services.table.load(IdForms())).since


def _form(services: Services, source: Source, stored: IdForms) -> IdForm:
    """Return the present form of the source's ids, with the time from which it applies."""
    current = _digest(source.sender)
    noted = stored.sources.get(source.name)
    if noted and noted.digest == current:
        return noted
    if noted or (source.sender.name in _CHANGED_SINCE_0_2 and services.indexes().last_event_at(source.name)):
        return IdForm(current, int(services.clock() + _DEPLOY_TAKES))
    return IdForm(current)


def _digest(sender: Sender) -> str:
    """Return a digest of the settings that decide whether two deliveries are the same event.

    The type counts, and so does the time for a sender whose times are compared, because a known id with another type or
    time is stored as another event.
    """
    forms = set()
    for scheme in sender.schemes:
        time = scheme.occurred_at if scheme.reused_id == "add-time" else ()
        forms.add(repr([scheme.deduplicate, *map(each, (scheme.id, scheme.batch, scheme.type, time))]))
    return digest(*sorted(forms))
