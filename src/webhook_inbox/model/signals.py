"""Signals, by which one event cancels a job or ends its wait. The rules have the same form as `lifecycle`'s.

A signal is stored, so it does not matter whether the job or the event comes first. It holds times and hashes, and
nothing of a payload.
"""

import math
from collections.abc import Collection, Iterable, Iterator
from heapq import nlargest
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from webhook_inbox.model.event import EventRecord
from webhook_inbox.model.item import Format3Item, digest, tenant_partition, with_tenant
from webhook_inbox.model.job import Job
from webhook_inbox.model.retention import REMEMBERED_FOR
from webhook_inbox.units import DAY

# This outlasts the longest delay, with its retries.
KEPT_FOR = 400 * DAY
# The default retries take just over three days.
_FOR_RETRIES = 4 * DAY


class Occurrence(Struct, frozen=True, array_like=True):
    """An event that has given a signal."""

    cue: str
    """The `tag` of what it matched."""
    pk: str
    received_at: float
    occurred_at: int | None

    @classmethod
    def of(cls, cue: str, record: EventRecord) -> Self:
        """Few senders give fractions of a second, and no event can have occurred after it arrived."""
        occurred_at = None if record.occurred_at is None else math.floor(min(record.occurred_at, record.received_at))
        return cls(cue, record.pk, record.received_at, occurred_at)

    def is_before(self, other: Self) -> bool:
        if self.occurred_at is None or other.occurred_at is None:
            return self.received_at < other.received_at
        return self.occurred_at < other.occurred_at


class Signal(Format3Item, frozen=True, kw_only=True, tag="signal"):
    """The latest events that one handler's `cancel_on` and `wait_for` have matched for one object."""

    events: tuple[Occurrence, ...] = ()
    """Latest arrival first."""
    tenant: str | None = None

    def index_keys(self) -> dict[str, object]:
        if not (self.tenant and self.events):
            return {}
        partition = tenant_partition(self.pk.split("#")[1], self.tenant, of_remains=True)
        return {"tenant_pk": partition, "tenant_sk": self.events[-1].received_at}


class Registration(Format3Item, frozen=True, kw_only=True, tag="registration"):
    """A job that a signal concerns. Each is an item under the signal's `pk`, so that there can be any number."""

    event: str
    """The key of the job's event."""
    path: str = ""
    """The `entity` at which the job found its object's id."""
    since: float = 0
    """When the job registered, or zero once it is known to have ended."""

    @property
    def sk(self) -> str:
        return self.event


def tag(cue: Iterable[str]) -> str:
    return digest(*cue)[:12]


def for_object(source: str, handler: str, identity: str, tenant: str | None = None) -> Signal:
    return Signal(pk=f"signal#{source}#{with_tenant(tenant, handler, identity)}", tenant=tenant)


def whole_for(wait_max: float) -> float:
    """Return how long an awaited event stays whole: `wait_max` on each side of the job's event, and its retries."""
    return 2 * wait_max + _FOR_RETRIES


def note(signal: Signal, new: Iterable[Occurrence], now: float, wait_max: float) -> Signal:
    """Add the events. If that changes nothing, the signal comes back as it was, so `Table.change` makes no write."""
    events = {*signal.events, *new}
    cues = {each.cue for each in events}
    kept = {each for cue in cues for each in _latest([each for each in events if each.cue == cue])}
    if kept == set(signal.events):
        return signal
    expires = max(signal.expires or 0, int(now + max(KEPT_FOR, whole_for(wait_max))))
    return replace(signal, events=tuple(sorted(kept, key=_arrival, reverse=True)), expires=expires)


def _latest(events: list[Occurrence]) -> Iterator[Occurrence]:
    """Yield the latest by each comparison that `is_before` can make. There are two, since one may be the job's own."""
    timed = [each for each in events if each.occurred_at is not None]
    yield from nlargest(2, events, key=_arrival)
    yield from nlargest(2, timed, key=lambda each: (each.occurred_at, _arrival(each)))
    yield from nlargest(2, [each for each in events if each not in timed], key=_arrival)


def _arrival(event: Occurrence) -> tuple[float, str, str]:
    return event.received_at, event.pk, event.cue


def cancelling(signal: Signal, cues: Collection[str], record: EventRecord, job: Job) -> Occurrence | None:
    """Return an event that cancels the job: one that occurred with or after the job's own, and was not overridden."""
    own = Occurrence.of("", record)
    for each in _others(signal, cues, job):
        if not each.is_before(own) and each.received_at > job.overridden_at:
            return each
    return None


def awaited(signal: Signal, cues: Collection[str], job: Job, wait_max: float) -> list[str]:
    """Return the keys of the events that the job could run with, best first."""
    in_time = [each.pk for each in _others(signal, cues, job) if each.received_at >= job.received_at - wait_max]
    return list(dict.fromkeys(filter(None, (job.awaited, *in_time))))


def deadline(job: Job, wait_max: float) -> float:
    return (job.replayed_at or job.received_at) + wait_max


def _others(signal: Signal, cues: Collection[str], job: Job) -> Iterator[Occurrence]:
    return (each for each in signal.events if each.cue in cues and each.pk != job.pk)


def erase(signal: Signal, until: float) -> Signal | None:
    """Forget the events that had arrived by that time."""
    later = tuple(each for each in signal.events if each.received_at > until)
    return replace(signal, events=later) if later != signal.events else None


def forget_cause(job: Job) -> Job | None:
    """Take the id of an erased event out of the reason of a job that it cancelled."""
    return replace(job, reason="an erased event cancelled it") if job.status == "cancelled" else None


def register(registration: Registration, path: str, now: float) -> Registration:
    return replace(registration, path=path, since=now, expires=int(now + KEPT_FOR))


def retire(registration: Registration, now: float) -> Registration:
    return replace(registration, since=0, expires=int(now))


# Paths that never yield an id


class CuePath(Struct, frozen=True, omit_defaults=True):
    source: str
    pattern: str
    path: str
    missed_at: float | None = None
    """When an event last had no id at the path, or None once any event has had one."""


class CuePaths(Format3Item, frozen=True, kw_only=True, tag="signal-paths"):
    pk: str = "signal#paths"
    paths: dict[str, CuePath] = {}
    """By their tags."""

    def never_matched(self, now: float) -> dict[str, CuePath]:
        """A path that no event has missed for a month has probably been corrected."""
        return {tag: each for tag, each in self.paths.items() if now - (each.missed_at or 0) < REMEMBERED_FOR}


def note_path(item: CuePaths, cue: tuple[str, str, str], has_id: bool, now: float) -> CuePaths | None:
    """Note the first id that a path yields. Until then, note its misses, once a day."""
    known = item.paths.get(tag(cue))
    if known and (known.missed_at is None or (not has_id and now - known.missed_at < DAY)):
        return None
    return replace(item, paths=item.paths | {tag(cue): CuePath(*cue, None if has_id else now)})
