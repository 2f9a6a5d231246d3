"""Counts the receiver's refusals and quarantines the recoverable ones, in few calls to AWS even during a flood."""

import math
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from webhook_inbox.config import Source
from webhook_inbox.quarantine import counters, store, tenant_refusals
from webhook_inbox.quarantine.counters import SMALL_REQUEST, Counted
from webhook_inbox.quarantine.reasons import COUNTED_EXACTLY, REASONS
from webhook_inbox.runtime.services import Services
from webhook_inbox.senders import Delivery, Key, Refused, Sender
from webhook_inbox.senders.extract.content import content_of
from webhook_inbox.senders.extract.fields import FieldReader
from webhook_inbox.senders.verify.verification import signatures_in, signed_readers
from webhook_inbox.units import HOUR, MINUTE

# After COUNTED_EXACTLY refusals, the tally is written only when this share of it is unwritten, or after a minute.
_UNWRITTEN_SHARE = 0.1
# When a quarantine is full, the process does not try it again for this long.
_FULL_FOR = 5 * MINUTE
# After an error, the process tries again within seconds, since each request that is not kept may be a lost event.
_FAILED_FOR = 3


@dataclass
class _Tally:
    """One process's refusals of one source or tenant for one reason. A flood for one reason hides no other."""

    hour: float = 0
    seen: int = 0
    written_at: float = -math.inf
    unwritten: Counter[Counted] = field(default_factory=Counter)
    waiting: int = 0

    def note(self, now: float, *, is_junk: bool) -> bool:
        """Count a refusal, and return whether the tally should now be written to the table."""
        if self.hour != now // HOUR:
            self.hour, self.seen = now // HOUR, 0
        self.seen += 1
        self.waiting += 1
        if now - self.written_at >= MINUTE:
            return True
        if is_junk:
            return False
        return self.seen <= COUNTED_EXACTLY or self.waiting >= self.seen * _UNWRITTEN_SHARE


class Recorder:
    """Records the refusals of one receiver process. It never raises, since the reply must not depend on it."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._tallies = defaultdict[tuple[str, str], _Tally](_Tally)
        self._closed_until: dict[tuple[str, bool], float] = {}
        """When to try a quarantine again, by its name and whether the request is small: small ones fit for longer."""

    def record(self, source: Source, delivery: Delivery | None, reason: str, arrival: float, tenant: str = "") -> None:
        """Count a refusal, and quarantine its request if that may help.

        `delivery` must have the URL that the gateway was called at. It is None if the request could not be decoded.
        The refusals of a `tenant` that has its own keys are kept apart from those of its source.
        """
        if delivery and REASONS[reason].precedes_signature and not _looks_signed(source.sender, delivery):
            reason = "unsigned"
        name = store.name_of(source.name, tenant)
        tally = self._tallies[name, reason]
        tally.unwritten[Counted.at("refused", reason, arrival)] += 1
        if delivery and source.quarantine and REASONS[reason].is_recoverable:
            is_kept = self._keep(source, name, delivery, reason, arrival)
            if not is_kept:
                tally.unwritten[Counted.at("unkept", reason, arrival)] += 1
        if tally.note(arrival, is_junk=REASONS[reason].is_junk):
            tally.written_at = arrival
            tally.waiting = 0
            self._write(source, tenant, reason, tally.unwritten)

    def _keep(self, source: Source, name: str, delivery: Delivery, reason: str, arrival: float) -> bool:
        """Put the request in the quarantine of that name, and return whether that worked."""
        room = (name, True)
        try:
            data = msgspec.json.encode(store.request_of(source.sender, delivery, reason, arrival))
            room = (name, len(data) <= SMALL_REQUEST)
            if arrival < self._closed_until.get(room, 0):
                return False
            if store.Quarantine(self._services, name).put(data, arrival):
                return True
            self._closed_until[room] = arrival + _FULL_FOR
        except Exception as error:
            self._closed_until[room] = arrival + _FAILED_FOR
            self._services.telemetry.log("refused request not kept", error=error, source=source.name)
        return False

    def _write(self, source: Source, tenant: str, reason: str, unwritten: Counter[Counted]) -> None:
        """Add the counts to the table. If that fails, they stay in `unwritten` and go with the next write."""
        try:
            if tenant:
                count = sum(number for each, number in unwritten.items() if each.fate == "refused")
                tenant_refusals.add(self._services.table, source.name, tenant, reason, count, self._services.clock())
            else:
                counters.add(self._services.table, source.name, unwritten)
            unwritten.clear()
        except Exception as error:
            self._services.telemetry.log("refusals not counted", error=error, source=source.name)


def _looks_signed(sender: Sender, delivery: Delivery) -> bool:
    """Return whether the request has a signature in its sender's form, which a scanner's request does not."""
    for scheme in sender.schemes:
        with suppress(Refused):
            reader = FieldReader(scheme, delivery, Key("", ""), content_of(scheme, delivery))
            return bool(signatures_in(signed_readers(reader)[0]))
    return False
