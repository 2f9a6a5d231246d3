"""What catch-up stores about a source: how far it has checked, what it found wrong, and the scan in progress."""

import math
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from webhook_inbox.model.control import CatchUpCause
from webhook_inbox.model.item import Format2Item
from webhook_inbox.units import DAY, iso

# Findings with these causes report events that were not recovered, so they outlast the scan that made them.
# Any other finding is dropped as soon as a scan no longer makes it.
LOSSES: tuple[CatchUpCause, ...] = ("gap", "other-version", "unusable")
# A week outlasts a weekend with a holiday, and the three days for which Stripe retries by itself.
LOSS_SHOWN_FOR = 7 * DAY
# A week is longer than a job may defer, so a request and its scan do not expire while the job still runs.
REQUEST_KEPT_FOR = 7 * DAY
# A finding names at most this many events, so that one batch read shows which of them have arrived since.
MOST_IDS = 100
# A gap's detail ends with one of these texts if that is its reason. They are not causes of their own, because 0.2.0
# would fail to read a cause that it does not know.
IDS_CHANGED = "when the source's ids changed"
POINTED_HERE = "when the webhook was pointed at the inbox"


class Finding(Struct, frozen=True, omit_defaults=True):
    """A problem that a scan found, and that the owner must put right."""

    cause: CatchUpCause
    seen_at: float
    detail: str = ""
    missing_since: float | None = None
    """Events may be missing from this time on."""
    ids: tuple[str, ...] = ()
    """The ids of the events concerned, as far as they are known."""
    has_more: bool = False
    """Whether the finding also concerns events that `ids` leaves out."""


class Scan(Format2Item, frozen=True, kw_only=True, tag="catch-up-scan"):
    """One reading of the sender's list, from `since` to `until`. It may take several runs."""

    since: int = 0
    until: int = 0
    oldest: int = 0
    """Events from before this time are ignored, in case an `@app.catch_up` function yields more than was asked."""
    settings: str = ""
    """A digest of the settings under which `cursor` is valid."""
    cursor: str = ""
    status: Literal["new", "reading", "finished", "refused"] = "new"
    listed: int = 0
    missing: int = 0
    recovered: int = 0
    findings: tuple[Finding, ...] = ()
    left_out: str = ""
    """Tells an operator why the scan starts later than they would expect."""
    has_unfetched: bool = False
    """The sender failed to give a body, which a later scan may get."""

    @property
    def is_scheduled(self) -> bool:
        return self.pk.endswith("#")

    def has_found(self, cause: CatchUpCause) -> bool:
        return any(finding.cause == cause for finding in self.findings)

    def counting(self, *, listed: int = 0, recovered: int = 0, left_missing: int = 0) -> "Scan":
        missing = self.missing + recovered + left_missing
        return replace(self, listed=self.listed + listed, missing=missing, recovered=self.recovered + recovered)

    def noting(self, *findings: Finding) -> "Scan":
        """Return the scan with these findings merged into its own."""
        return replace(self, findings=_merged((*self.findings, *findings)))


class Elsewhere(Struct, frozen=True):
    """A record that the webhook was last seen to call a URL that is not the source's."""

    endpoint: str
    urls: tuple[str, ...]
    """Digests of the URLs, which are not stored because one may hold a secret."""
    seen_at: float


class CatchUpState(Format2Item, frozen=True, kw_only=True, tag="catch-up"):
    """What catch-up knows about a source, across scans."""

    started_at: float | None = None
    """When catch-up was first scheduled or run, or the source's first delivery if that came later."""
    checked_to: float | None = None
    """The sender's list has been read up to this time."""
    not_before: float = 0
    """When the sender allows the next call."""
    findings: tuple[Finding, ...] = ()
    awaits_delivery: bool = False
    """The source has had no delivery yet, so catch-up has not begun."""
    subscribed: tuple[str, ...] | None = None
    """The patterns of the types that the webhook subscribes to, if the sender has said."""
    subscribed_since: float = 0
    """The value of `checked_to` when the subscriptions last changed."""
    elsewhere: Elsewhere | None = None
    unfetched_since: float | None = None
    """Each scan goes back to this time until the sender has given every body."""

    @property
    def complete_to(self) -> float | None:
        """Return the time up to which the inbox has every event that the sender lists."""
        if self.checked_to is None:
            return None
        return min([self.checked_to, *(each.missing_since for each in self.findings if each.missing_since)])


class IdForm(Struct, frozen=True, omit_defaults=True):
    """The way in which a source's events get their ids, and since when."""

    digest: str
    """A digest of the settings that give an event its id."""
    since: float = 0


class IdForms(Format2Item, frozen=True, kw_only=True, tag="ids"):
    """The `IdForm` of every source."""

    pk: str = "control#ids"
    sources: dict[str, IdForm] = {}


def blank_state(source: str) -> CatchUpState:
    return CatchUpState(pk=f"catch-up#{source}")


def blank_scan(source: str, request: str = "") -> Scan:
    """Return an unsaved scan with the key for this request.

    Scheduled scans share one item. An operator's request has its own, so that neither moves the other's cursor.
    """
    return Scan(pk=f"catch-up-scan#{source}#{request}")


def _merged(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Merge the findings into one for each cause. Merging the same finding twice changes nothing."""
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
    """Return the state with a start time, if it had none."""
    return replace(state, started_at=state.started_at or math.floor(now))


def started_later(state: CatchUpState, time: float) -> CatchUpState:
    """Return the state with its start moved forward to `time`."""
    return replace(state, started_at=max(state.started_at or 0, math.floor(time)))


def pointed_here(state: CatchUpState, time: float, now: float) -> CatchUpState:
    """Start catch-up afresh at `time`, until which the webhook called another URL.

    The unchecked period becomes a gap, since only the owner knows whether its events were handled at that URL.
    """
    if state.checked_to is not None:
        gap = Finding("gap", now, f"{iso(time)}, {POINTED_HERE}", missing_since=state.checked_to)
        state = replace(state, findings=_merged([*state.findings, gap]))
    return replace(started_later(state, time), checked_to=None, elsewhere=None)


def with_subscriptions(state: CatchUpState, types: tuple[str, ...] | None) -> CatchUpState:
    """Return the state with the webhook's subscriptions, noting when they changed."""
    if types == state.subscribed:
        return state
    return replace(state, subscribed=types, subscribed_since=state.checked_to or 0)


def after_scan(state: CatchUpState, scan: Scan, now: float) -> CatchUpState:
    """Return the state once a scan has finished or been refused."""
    standing = [each for each in state.findings if _still_stands(each, scan, now)]
    state = replace(state, findings=_merged([*standing, *scan.findings]))
    if scan.status == "finished" and scan.has_unfetched:
        state = replace(state, unfetched_since=min(scan.since, state.unfetched_since or math.inf))
    elif scan.status == "finished" and scan.is_scheduled:
        state = replace(state, unfetched_since=None)
    checked_to = state.checked_to or state.started_at or now
    leaves_no_hole = scan.since <= checked_to or scan.has_found("gap")
    if scan.status == "finished" and leaves_no_hole and scan.until > checked_to:
        return replace(state, checked_to=scan.until)
    return state


def _still_stands(finding: Finding, scan: Scan, now: float) -> bool:
    if finding.cause not in LOSSES:
        return scan.has_found(finding.cause)
    return now - finding.seen_at < LOSS_SHOWN_FOR and not _is_put_right(finding, scan)


def _is_put_right(finding: Finding, scan: Scan) -> bool:
    """Return whether the finding was about unusable events, and the scan has read them again and could use them all."""
    covers = scan.status == "finished" and scan.since <= (finding.missing_since or 0) < scan.until
    return finding.cause == "unusable" and covers and not scan.has_found("unusable")


def without_arrived(state: CatchUpState, arrived: set[str]) -> CatchUpState:
    """Forget the missing events that have come in some other way, and the findings that were only about them."""
    findings = []
    for finding in state.findings:
        missing = tuple(event_id for event_id in finding.ids if event_id not in arrived)
        if missing or finding.has_more or not finding.ids:
            findings.append(replace(finding, ids=missing))
    return replace(state, findings=tuple(findings))
