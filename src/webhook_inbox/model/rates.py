"""A handler's `rate`, as one small item that all processors share.

A job first reserves a slot and waits for it in the run queue, so that a backlog costs no repeated tries. The queue is
only roughly on time, so the job then also takes its exact start, which is what keeps two starts apart.
"""

import math

from msgspec.structs import replace

from webhook_inbox.model.item import Format2Item
from webhook_inbox.model.job import Job
from webhook_inbox.units import DAY, MINUTE

# Starts are this much further apart than the rate asks, since a process wakes a moment after its time.
_START_SPACING = 1.01
# Slots are further apart again, so that jobs that have fallen behind their slots catch up.
_SLOT_SPACING = 1.02
# If no job has used its slot for this long, or for one interval, the waiting jobs have probably been discarded.
_DESERTED_AFTER = MINUTE
# Every start rewrites the item, and this limit on its gaps keeps it under 1 KB.
_MOST_GAPS = 20
# Two slots that touch may differ by this much, since their times are sums of floats.
_ROUNDING = 0.001


class Rate(Format2Item, frozen=True, kw_only=True, tag="rate"):
    interval: float = 0
    """The time between two starts that the rate asked for when the slots were reserved."""
    first_slot: float = 0
    next_slot: float = 0
    last_start: float = 0
    gaps: tuple[tuple[float, float], ...] = ()
    """The start and end of each run of slots that were given back, earliest first."""


def for_handler(limits_name: str) -> Rate:
    return Rate(pk=f"rate#{limits_name}")


def for_tenant(job: Job) -> Rate:
    """Return the item of the job's `tenant_rate`. It has `expires`, since tenants come and go."""
    return Rate(pk=f"rate#{job.limits_name}#{job.tenant}", expires=1)


def line_of(job: Job) -> Rate:
    """Return the item in which the job has its slot."""
    return for_tenant(job) if job.in_tenant_line else for_handler(job.limits_name)


def reserve(rate: Rate, interval: float, now: float, count: int) -> tuple[Rate, list[float]]:
    """Reserve `count` slots: first those that were given back, and then at the end of the line.

    If no job is waiting for a slot, or if the rate has been changed, the next slot is now.
    """
    earliest, spacing = earliest_start(rate, interval), interval * _SLOT_SPACING
    is_deserted = now - max(earliest, rate.first_slot) > max(_DESERTED_AFTER, interval)
    first = max(earliest, now)
    if first > rate.next_slot or is_deserted or rate.interval != interval:
        rate = replace(rate, interval=interval, first_slot=first, next_slot=first, gaps=())
    slots, gaps = list[float](), []
    for start, end in (*rate.gaps, (rate.next_slot, math.inf)):
        start = max(start, first)
        while len(slots) < count and start + spacing <= end + _ROUNDING:
            slots.append(start)
            start += spacing
        if start + spacing <= end + _ROUNDING:
            gaps.append((start, end))
    next_slot, _ = gaps.pop()
    return _kept_past(replace(rate, next_slot=next_slot, gaps=tuple(gaps)), next_slot), slots


def give_back(rate: Rate, slot: float, now: float) -> Rate | None:
    """Let a later job have the slot of one that will not use it."""
    if not now < slot < rate.next_slot:
        return None
    gaps: list[tuple[float, float]] = []
    for start, end in sorted([*rate.gaps, (slot, slot + rate.interval * _SLOT_SPACING)]):
        if gaps and start <= gaps[-1][1] + _ROUNDING:
            gaps[-1] = gaps[-1][0], max(end, gaps[-1][1])
        elif end > now:
            gaps.append((start, end))
    return replace(rate, gaps=tuple(gaps[:_MOST_GAPS]))


def end_line(rate: Rate) -> Rate | None:
    """Forget every slot, since their jobs are about to reserve again."""
    return replace(rate, next_slot=0, gaps=()) if rate.next_slot else None


def earliest_start(rate: Rate, interval: float) -> float:
    return rate.last_start + interval * _START_SPACING


def start(rate: Rate, interval: float, not_before: float, not_after: float) -> Rate | None:
    at = max(earliest_start(rate, interval), not_before)
    return _kept_past(replace(rate, last_start=at), at + interval) if at <= not_after else None


def _kept_past(rate: Rate, moment: float) -> Rate:
    if rate.expires is None:
        return rate
    return replace(rate, expires=max(rate.expires, int(moment + DAY)))
