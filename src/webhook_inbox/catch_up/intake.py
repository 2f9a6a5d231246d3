"""Stores the events in a sender's list that the inbox lacks, a page at a time."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from msgspec import Struct

from webhook_inbox import payload
from webhook_inbox.api.app import type_matches
from webhook_inbox.api.listed import Listed
from webhook_inbox.api.retry import RetryLater
from webhook_inbox.catch_up import listed_events
from webhook_inbox.catch_up.client import Rejected, Stub
from webhook_inbox.catch_up.state import MOST_IDS, Finding
from webhook_inbox.config import Source
from webhook_inbox.model.control import CatchUpCause
from webhook_inbox.runtime import ingestion
from webhook_inbox.runtime.services import Services
from webhook_inbox.senders import ExtractedEvent


class OutOfTime(RetryLater):
    """The run has used up its turn. The scan's place is saved, and the next run goes on from there."""

    def __init__(self) -> None:
        super().__init__(1)


class Tally(Struct):
    """The counts and findings of one page."""

    listed: int = 0
    recovered: int = 0
    left_missing: int = 0
    findings: list[Finding] = []
    has_unfetched: bool = False


@dataclass(kw_only=True)
class Intake:
    """Takes in the pages of one run."""

    services: Services
    source: Source
    filters: Sequence[Sequence[str]]
    """Lists of patterns. An event is wanted if its type matches a pattern in every list."""
    api_version: str | None
    given_up: Collection[str]
    """The ids that an earlier run of this scan could not recover. Asking again could use up this run too."""
    since: float
    oldest: float
    deadline: float
    dry_run: bool

    tally: Tally = field(default_factory=Tally)
    """The counts of the latest page, which are right even if `take` raises."""
    _seen: set[str] = field(default_factory=set)
    """The ids met so far. A list of deliveries repeats an event for each attempt to send it."""

    def take(self, rows: Sequence[Listed | Stub]) -> None:
        """Store the page's missing events, and count them in `tally`.

        Raises OutOfTime after the deadline, but only once an event is recovered or given up, so that each run gets
        further.
        """
        self.tally = Tally()
        self._take_bodies(row for row in rows if isinstance(row, Listed))
        self._take_stubs({row.id: row for row in rows if isinstance(row, Stub) and row.id not in self._seen})

    def _take_stubs(self, stubs: dict[str, Stub]) -> None:
        """Fetch and take in the bodies of only those rows that the inbox lacks."""
        self._seen.update(stubs)
        known = listed_events.stored(self.services, self.source.name, stubs)
        self.tally.listed += len(known)
        for stub in stubs.values():
            if stub.id in known:
                continue
            if stub.id in self.given_up:
                self.tally.listed += 1
                self.tally.left_missing += 1
                continue
            self._stop_if_late()
            try:
                self._take_bodies([self._fetch(stub)])
            except listed_events.Unusable as error:
                self.tally.listed += 1
                self._leave("unusable", str(error), stub.id)

    def _fetch(self, stub: Stub) -> Listed:
        """Fetch a row's body. A failure that may concern only this row raises Unusable, so the other rows go on."""
        try:
            listed = stub.fetch()
        except Rejected as rejection:
            if rejection.cause == "key-refused":
                raise
            raise listed_events.Unusable(f"the sender does not give its body: {rejection}") from None
        except OSError as error:
            self.tally.has_unfetched = True
            raise listed_events.Unusable(f"the sender has not given its body so far: {error}") from None
        if listed is None:
            raise listed_events.Unusable("the sender no longer has its body")
        return listed

    def _take_bodies(self, rows: Iterable[Listed]) -> None:
        found = (event for row in rows for event in self._events_of(row))
        events = {ingestion.longer_id(self.source.sender, event): event for event in found}
        wanted = [event for key, event in events.items() if key not in self._seen and self._is_wanted(event)]
        self._seen.update(events)
        self.tally.listed += len(wanted)
        for event in listed_events.missing(self.services, self.source, wanted):
            self._stop_if_late()
            if difference := self._version_difference(event):
                self._leave("other-version", difference, event.id)
            else:
                self._recover(event)

    def _events_of(self, row: Listed) -> list[ExtractedEvent]:
        try:
            return listed_events.events_of(self.source.sender, row)
        except listed_events.Unusable as error:
            self.tally.listed += 1
            self._leave("unusable", str(error), None)
            return []

    def _is_wanted(self, event: ExtractedEvent) -> bool:
        is_subscribed = all(any(type_matches(each, event.type) for each in patterns) for patterns in self.filters)
        return is_subscribed and not listed_events.is_before(event, self.oldest)

    def _version_difference(self, event: ExtractedEvent) -> str | None:
        """Describe the difference, if the listed event is in another API version than the webhook delivers."""
        if not self.api_version:
            return None
        listed = payload.find(payload.parse(event.body, event.content_type), "api_version")
        if listed == self.api_version:
            return None
        return f"it lists them in API version {listed}, and delivers in {self.api_version}"

    def _recover(self, event: ExtractedEvent) -> None:
        try:
            incoming = listed_events.prepare(self.services, self.source, event, "catch-up")
        except listed_events.Unusable as error:
            self._leave("unusable", str(error), event.id)
            return
        if self.dry_run:
            self.tally.left_missing += 1
        elif ingestion.admit(self.services, incoming):
            self.tally.recovered += 1

    def _leave(self, cause: CatchUpCause, detail: str, event_id: str | None) -> None:
        """Count an event as still missing, and note why."""
        ids = (event_id,) if event_id else ()
        self.tally.left_missing += 1
        self.tally.findings.append(Finding(cause, self.services.clock(), detail, self.since, ids, has_more=not ids))

    def _stop_if_late(self) -> None:
        # Giving up on a body is progress only while the scan can remember its id. Past MOST_IDS, the next run would
        # ask for the same bodies again.
        has_progressed = self.tally.recovered or (self.tally.has_unfetched and len(self.given_up) < MOST_IDS)
        if has_progressed and self.services.clock() >= self.deadline:
            raise OutOfTime
