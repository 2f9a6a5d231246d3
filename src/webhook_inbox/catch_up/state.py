"""What catch-up stores about a source: how far it has checked, what it found wrong, and the scan in progress."""

import math
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from webhook_inbox.model.control import CatchUpCause
from webhook_inbox.model.item import Format2Item
from webhook_inbox.units import DAY, iso

# These tell of events that were not recovered, so they outlast their scan. The rest hold only while seen.
LOSSES: tuple[CatchUpCause, ...] = ("gap", "other-version", "unusable")
# Outlasts a weekend and a holiday, and the three days for which Stripe retries by itself.
LOSS_SHOWN_FOR = 7 * DAY
# Longer than a job may defer, so that a request and its scan outlast the work.
REQUEST_KEPT_FOR = 7 * DAY
# One batch read shows which of this many have arrived since.
MOST_IDS = 100
# One of these ends the detail of a gap that has that reason. 0.2.0 would raise on a new cause.
IDS_CHANGED = "when the source's ids changed"
POINTED_HERE = "when the webhook was pointed at the inbox"


class Finding(Struct, frozen=True, omit_defaults=True):
    """Something that the owner must put right."""

    cause: CatchUpCause
    seen_at: float
    detail: str = ""
    missing_since: float | None = None
    """Events may be missing from this time on."""
    ids: tuple[str, ...] = ()
    """The events that it is about, as far as they are known."""
    has_more: bool = False
    """Whether it is also about events that `ids` leaves out."""


class Scan(Format2Item, frozen=True, kw_only=True, tag="catch-up-scan"):
    """One reading of the sender's list, from `since` to `until`. It may take several runs."""

    since: int = 0
    until: int = 0
    oldest: int = 0
    """How far back it may look, which a listing of the user's own might overstep."""
    settings: str = ""
    """A digest of the settings under which `cursor` is valid."""
    cursor: str = ""
    status: Literal["new", "reading", "finished", "refused"] = "new"
    listed: int = 0
    missing: int = 0
    recovered: int = 0
    findings: tuple[Finding, ...] = ()
    left_out: str = ""
    """Tells an operator why it starts later than they would expect."""
    has_unfetched: bool = False
    """The sender failed to give a body, which a later scan may get."""

    @property
    def is_scheduled(self) -> bool:
        return self.pk.endswith("#")

    def counting(self, *, listed: int = 0, recovered: int = 0, left_missing: int = 0) -> "Scan":
        missing = self.missing + recovered + left_missing
        return replace(self, listed=self.listed + listed, missing=missing, recovered=self.recovered + recovered)

    def noting(self, *findings: Finding) -> "Scan":
        return replace(self, findings=_merged((*self.findings, *findings)))


class Elsewhere(Struct, frozen=True):
    """The webhook was last seen to call a URL that is not the source's."""

    endpoint: str
    urls: tuple[str, ...]
    """Digests, since a URL may hold a secret."""
    seen_at: float


class CatchUpState(Format2Item, frozen=True, kw_only=True, tag="catch-up"):
    started_at: float | None = None
    """When catch-up was first scheduled or run, or the source's first delivery if that came later."""
    checked_to: float | None = None
    not_before: float = 0
    """When the sender allows the next call."""
    findings: tuple[Finding, ...] = ()
    awaits_delivery: bool = False
    subscribed: tuple[str, ...] | None = None
    """The patterns of the types that the webhook subscribes to, if the sender has said."""
    subscribed_since: float = 0
    """How far it had checked when those last changed."""
    elsewhere: Elsewhere | None = None
    unfetched_since: float | None = None
    """Each scan goes back to this time until the sender has given every body."""

    @property
    def complete_to(self) -> float | None:
        """The inbox has every event that the sender lists up to this time."""
        if self.checked_to is None:
            return None
        return min([self.checked_to, *(each.missing_since for each in self.findings if each.missing_since)])


class IdForm(Struct, frozen=True, omit_defaults=True):
    digest: str
    """Of the settings that give an event its id."""
    since: float = 0


class IdForms(Format2Item, frozen=True, kw_only=True, tag="ids"):
    """How each source's events get their ids, and since when."""

    pk: str = "control#ids"
    sources: dict[str, IdForm] = {}


def blank_state(source: str) -> CatchUpState:
    return CatchUpState(pk=f"catch-up#{source}")


def blank_scan(source: str, request: str = "") -> Scan:
    """Scheduled scans share one item. An operator's request has its own, so that neither moves the other's cursor."""
    return Scan(pk=f"catch-up-scan#{source}#{request}")


def _merged(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """One finding for each cause. Merging the same one twice changes nothing."""
    by_cause: dict[CatchUpCause, Finding] = {}
    for new in findings:
        old = by_cause.get(new.cause, new)
        ids = tuple(dict.fromkeys(old.ids + new.ids))
        by_cause[new.cause] = replace(
            new,
            missing_since=min(filter(None, (old.missing_since, new.missing_since)), default=None),
            ids=ids[:MOST_IDS],
            has_more=old.has_more or new.has_more or len(ids) > MOST_IDS,
        )
    return tuple(by_cause.values())


def started(state: CatchUpState, now: float) -> CatchUpState:
    return replace(state, started_at=state.started_at or math.floor(now))


def started_later(state: CatchUpState, time: float) -> CatchUpState:
    return replace(state, started_at=max(state.started_at or 0, math.floor(time)))


def pointed_here(state: CatchUpState, time: float, now: float) -> CatchUpState:
    """The webhook called another URL until this time. Only the owner knows whether the events were handled there."""
    if state.checked_to is not None:
        gap = Finding("gap", now, f"{iso(time)}, {POINTED_HERE}", missing_since=state.checked_to)
        state = replace(state, findings=_merged([*state.findings, gap]))
    return replace(started_later(state, time), checked_to=None, elsewhere=None)


def with_subscriptions(state: CatchUpState, types: tuple[str, ...] | None) -> CatchUpState:
    if types == state.subscribed:
        return state
    return replace(state, subscribed=types, subscribed_since=state.checked_to or 0)


def after_scan(state: CatchUpState, scan: Scan, now: float) -> CatchUpState:
    """The state once a scan has finished or been refused."""
    seen = {each.cause for each in scan.findings}
    standing = [
        each
        for each in state.findings
        if (now - each.seen_at < LOSS_SHOWN_FOR if each.cause in LOSSES else each.cause in seen)
        and not _is_put_right(each, scan)
    ]
    state = replace(state, findings=_merged([*standing, *scan.findings]))
    if scan.status == "finished" and scan.has_unfetched:
        state = replace(state, unfetched_since=min(scan.since, state.unfetched_since or math.inf))
    elif scan.status == "finished" and scan.is_scheduled:
        state = replace(state, unfetched_since=None)
    checked_to = state.checked_to or state.started_at or now
    leaves_no_hole = scan.since <= checked_to or "gap" in seen
    if scan.status == "finished" and leaves_no_hole and scan.until > checked_to:
        return replace(state, checked_to=scan.until)
    return state


def _is_put_right(finding: Finding, scan: Scan) -> bool:
    """The scan read the period of some unusable events again, and could use them all."""
    covers = scan.status == "finished" and scan.since <= (finding.missing_since or 0) < scan.until
    return finding.cause == "unusable" and covers and all(each.cause != "unusable" for each in scan.findings)


def without_arrived(state: CatchUpState, arrived: set[str]) -> CatchUpState:
    """Forget the missing events that have come in some other way, and the findings that were only about them."""
    findings = (
        replace(each, ids=tuple(event_id for event_id in each.ids if event_id not in arrived))
        for each in state.findings
        if each.has_more or not each.ids or not arrived.issuperset(each.ids)
    )
    return replace(state, findings=tuple(findings))
