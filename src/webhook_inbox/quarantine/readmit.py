"""The only way out of quarantine and into the inbox: pass the sender's check, as of the request's arrival."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from msgspec.structs import replace

from webhook_inbox import senders
from webhook_inbox.config import Source
from webhook_inbox.model import origin
from webhook_inbox.model.event import IncomingEvent
from webhook_inbox.model.item import digest
from webhook_inbox.model.lifecycle import FIRST_WAKE_DELAY
from webhook_inbox.model.versions import LaterVersion
from webhook_inbox.quarantine import counters, traces
from webhook_inbox.quarantine.counters import Counted
from webhook_inbox.quarantine.store import Quarantine, RefusedRequest, claimed_events, delivery_of
from webhook_inbox.runtime import ingestion
from webhook_inbox.runtime.services import Services
from webhook_inbox.senders import Key, Refused
from webhook_inbox.senders.types import LEARNED, Certificates

Verdict = Literal["recovered", "known", "refused", "undecided", "gone"]
"""A known request is right but holds no new event. An undecided one needs a certificate that could not be fetched."""

# What is left of a batch after this many seconds goes to the spool.
_LONGEST_ADMITTING = 2
# A body that stays refused is parsed only up to this size, so that forgeries cannot use up the watchdog's run.
_LARGEST_TRACED = 256 * 1024


def keys_for(request: RefusedRequest, keys: Sequence[Key]) -> Sequence[Key]:
    """The keys that may release this request. Nothing else decides that.

    A stranger could have supplied a learned key, and that stranger's earlier forgeries must not run.
    """
    return [key for key in keys if not key.id.startswith(LEARNED) or key.added_at <= request.received_at]


class Readmission:
    """Verifies one source's kept requests again. Use it in `with`, whose end takes them off the count of refusals."""

    def __init__(self, services: Services, source: Source, keys: Sequence[Key], certificates: Certificates) -> None:
        self._services, self._source, self._keys, self._certificates = services, source, keys, certificates
        self._quarantine = Quarantine(services, source.name)
        self._passed = Counter[Counted]()

    def __enter__(self) -> "Readmission":
        return self

    def __exit__(self, *_: object) -> None:
        counters.add(self._services.table, self._source.name, self._passed)

    def may_pass(self, key: str) -> bool:
        """It stores no event, so many may be asked at once."""
        try:
            return self._verified(key) is not None
        except Refused as refused:
            return refused.reason == "unavailable"

    def attempt(self, key: str) -> Verdict:
        """The events are stored before the request is deleted, and a repeat finds them to be duplicates."""
        try:
            if (verified := self._verified(key)) is None:
                return "gone"
            request, events = verified
            stored = ingestion.ingest(self._services, events, self._services.clock() + _LONGEST_ADMITTING)
        except Refused as refused:
            return "undecided" if refused.reason == "unavailable" else "refused"
        self._quarantine.delete(key)
        self._passed[Counted.at("recovered", request.reason, request.received_at)] += 1
        return "recovered" if stored.new or stored.spooled else "known"

    def _verified(self, key: str) -> tuple[RefusedRequest, list[IncomingEvent]] | None:
        """Raises Refused. None if the request has gone, or a newer release stored it."""
        try:
            request = self._quarantine.get(key)
        except LaterVersion:
            return None
        if request is None:
            return None
        try:
            return request, self._events(key, request)
        except Refused:
            traces.note_stored(self._services, self._source, claimed_events(request, self._source, _LARGEST_TRACED))
            raise

    def _events(self, key: str, request: RefusedRequest) -> list[IncomingEvent]:
        source, arrival, now = self._source, request.received_at, self._services.clock()
        delivery, keys = delivery_of(request, source), keys_for(request, self._keys)
        verified = senders.receive(source.sender, delivery, keys, arrival, self._certificates, source.max_body)
        # Where the sender has no ids, the object's key gives one that a second attempt will find again.
        named = [replace(each, id=each.id or digest(key, str(place))) for place, each in enumerate(verified.events)]
        events = []
        for extracted in traces.without_traced(self._services, source, named):
            event = ingestion.prepare(self._services, source, extracted, origin.released_by(verified.key_id), arrival)
            # Its time in quarantine is no backlog.
            events.append(replace(event, record=replace(event.record, ready_at=now, due_at=now + FIRST_WAKE_DELAY)))
        return events


Release = Readmission
