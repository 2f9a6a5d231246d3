"""Lets a quarantined request into the inbox once it passes its sender's check, as of the time of its arrival."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from msgspec.structs import replace

from webhook_inbox import senders
from webhook_inbox.config import Source
from webhook_inbox.model.event_jobs import IncomingEvent
from webhook_inbox.model.item import digest
from webhook_inbox.model.versions import LaterVersion
from webhook_inbox.quarantine import counters, traces
from webhook_inbox.quarantine.counters import Counted
from webhook_inbox.quarantine.store import Quarantine, RefusedRequest, claimed_events, delivery_of, name_of
from webhook_inbox.runtime import erasing, ingestion
from webhook_inbox.runtime.services import Services
from webhook_inbox.senders import Key, Refused
from webhook_inbox.senders.types import LEARNED, Certificates

Verdict = Literal["recovered", "known", "refused", "undecided", "gone"]
"""A "known" request passes but has no new event. An "undecided" one needs a certificate that could not be fetched."""

# A batch's events are stored one by one for this many seconds, and the rest go to the spool.
_LONGEST_ADMITTING = 2
# A body that stays refused is parsed only up to this size, so that forgeries cannot use up the watchdog's run.
_LARGEST_TRACED = 256 * 1024


def keys_for(request: RefusedRequest, keys: Sequence[Key]) -> Sequence[Key]:
    """Return the keys that may readmit this request.

    A key that was learned from a handshake counts only for requests that came after it. A stranger could have supplied
    that key, and that stranger's earlier forgeries must not run.
    """
    return [key for key in keys if not key.id.startswith(LEARNED) or key.added_at <= request.received_at]


class Readmission:
    """Verifies one source's quarantined requests again, and stores the events of those that pass.

    On leaving the `with` block, readmitted requests are subtracted from the count of refusals.
    """

    def __init__(
        self, services: Services, source: Source, keys: Sequence[Key], certificates: Certificates, tenant: str = ""
    ) -> None:
        """A `tenant` that has its own keys has its own quarantine too."""
        self._services = services
        self._source = source
        self._keys = keys
        self._certificates = certificates
        self._quarantine = Quarantine(services, name_of(source.name, tenant))
        self._passed = Counter[Counted]()

    def __enter__(self) -> "Readmission":
        return self

    def __exit__(self, *_: object) -> None:
        if not self._quarantine.tenant:
            counters.add(self._services.table, self._source.name, self._passed)

    def may_pass(self, key: str) -> bool:
        """Return whether the request is worth an `attempt`. This stores no event, so it is safe to call in parallel."""
        try:
            return self._verified(key) is not None
        except Refused as refused:
            return refused.reason == "unavailable"

    def attempt(self, key: str) -> Verdict:
        """Verify a request, and if it passes, store its events and delete it.

        The events are stored first. After a crash between the two steps, the next attempt finds them to be duplicates.
        """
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
        """Return the request and its events, or None if it has gone or a later release stored it. Raises Refused."""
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
        source = self._source
        arrival, now = request.received_at, self._services.clock()
        delivery = delivery_of(request, source)
        keys = keys_for(request, self._keys)
        verified = senders.receive(source.sender, delivery, keys, arrival, self._certificates, source.max_body)
        # An event with no id gets one from the object's key, so that a second attempt finds it to be a duplicate.
        named = [replace(each, id=each.id or digest(key, str(place))) for place, each in enumerate(verified.events)]
        events = []
        for extracted in traces.without_traced(self._services, source, named):
            event = ingestion.prepare(self._services, source, extracted, arrival, "quarantine", verified.key_id)
            events.append(replace(event, ready_at=now))
        return erasing.without_erased(self._services, events)
