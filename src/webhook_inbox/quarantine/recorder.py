"""Counts refusals and keeps those that may yet be recovered, in a bounded number of calls however many come."""

import math
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from webhook_inbox.config import Source
from webhook_inbox.quarantine import counters, store
from webhook_inbox.quarantine.counters import SMALL_REQUEST, Counted
from webhook_inbox.quarantine.reasons import COUNTED_EXACTLY, REASONS
from webhook_inbox.runtime.services import Services
from webhook_inbox.senders import Delivery, Key, Refused, Sender
from webhook_inbox.senders.extract.content import content_of
from webhook_inbox.senders.extract.fields import FieldReader
from webhook_inbox.senders.verify.verification import signatures_in, signed_readers
from webhook_inbox.units import HOUR, MINUTE

# Past the exact count, a write waits for this share of the hour's refusals, or for a minute to pass.
_UNWRITTEN_SHARE = 0.1
# A full quarantine is not asked again for this long.
_FULL_FOR = 5 * MINUTE
# A quarantine that fails is asked again sooner, since each request that it misses may be a lost event.
_FAILED_FOR = 3


@dataclass
class _Tally:
    """One process's refusals of one source for one reason, so that a flood of one kind hides no other."""

    hour: float = 0
    seen: int = 0
    written_at: float = -math.inf
    unwritten: Counter[Counted] = field(default_factory=Counter)
    waiting: int = 0

    def note(self, now: float, *, is_junk: bool) -> bool:
        """Whether it is time to write."""
        if self.hour != now // HOUR:
            self.hour, self.seen = now // HOUR, 0
        self.seen += 1
        self.waiting += 1
        matters = self.seen <= COUNTED_EXACTLY or self.waiting >= self.seen * _UNWRITTEN_SHARE
        return (matters and not is_junk) or now - self.written_at >= MINUTE


class Recorder:
    """It never raises, since a refusal's reply must not depend on it."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._tallies = defaultdict[tuple[str, str], _Tally](_Tally)
        self._closed_until: dict[tuple[str, bool], float] = {}
        """By source and by whether a request is small, since those have room for longer."""

    def record(self, source: Source, delivery: Delivery | None, reason: str, arrival: float) -> None:
        """`delivery` has the URL that the gateway was called at."""
        if delivery and REASONS[reason].precedes_signature and not _looks_signed(source.sender, delivery):
            reason = "unsigned"
        tally = self._tallies[source.name, reason]
        tally.unwritten[Counted.at("refused", reason, arrival)] += 1
        if (
            delivery
            and source.quarantine
            and REASONS[reason].is_recoverable
            and not self._keep(source, delivery, reason, arrival)
        ):
            tally.unwritten[Counted.at("unkept", reason, arrival)] += 1
        if tally.note(arrival, is_junk=REASONS[reason].is_junk):
            tally.written_at, tally.waiting = arrival, 0
            self._write(source, tally.unwritten)

    def _keep(self, source: Source, delivery: Delivery, reason: str, arrival: float) -> bool:
        room = (source.name, True)
        try:
            data = msgspec.json.encode(store.request_of(source.sender, delivery, reason, arrival))
            room = (source.name, len(data) <= SMALL_REQUEST)
            if arrival < self._closed_until.get(room, 0):
                return False
            if store.Quarantine(self._services, source.name).put(data, arrival):
                return True
            self._closed_until[room] = arrival + _FULL_FOR
        except Exception as error:
            self._closed_until[room] = arrival + _FAILED_FOR
            self._services.telemetry.log("refused request not kept", error=error, source=source.name)
        return False

    def _write(self, source: Source, unwritten: Counter[Counted]) -> None:
        """What cannot be written now goes with the next write."""
        try:
            counters.add(self._services.table, source.name, unwritten)
            unwritten.clear()
        except Exception as error:
            self._services.telemetry.log("refusals not counted", error=error, source=source.name)


def _looks_signed(sender: Sender, delivery: Delivery) -> bool:
    """Whether it has a signature in its sender's form, which a scanner's request does not."""
    for scheme in sender.schemes:
        with suppress(Refused):
            reader = FieldReader(scheme, delivery, Key("", ""), content_of(scheme, delivery))
            return bool(signatures_in(signed_readers(reader)[0]))
    return False
