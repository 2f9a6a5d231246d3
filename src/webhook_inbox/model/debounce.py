"""A debounce window: the events of one object that wait to see which of them is the latest."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from webhook_inbox.model.event import EventRecord
from webhook_inbox.model.item import Format2Item, digest
from webhook_inbox.model.job import Job
from webhook_inbox.model.leases import EntityLease, is_ahead
from webhook_inbox.units import DAY

# Each event that joins rewrites the window's item, so a window that has this many closes at once.
MAX_MEMBERS = 200
# A window's item must outlast any debounce, and any pause in the middle of one.
_KEPT_FOR = 800 * DAY


class Member(Struct, frozen=True, order=True, array_like=True):
    """An event in a window. Members sort by the sender's time, and then by arrival."""

    occurred_at: float
    received_at: float
    pk: str


class Window(Format2Item, frozen=True, kw_only=True, tag="debounce"):
    members: tuple[Member, ...] = ()
    """The events that have joined, oldest first."""
    opened_at: float = 0
    joined_at: float = 0

    @property
    def latest(self) -> str | None:
        return self.members[-1].pk if self.members else None

    def has_missed(self, job: Job) -> bool:
        """Whether the job joined another window, because a deploy has since changed its function or its entity."""
        if self.members:
            return all(member.pk != job.pk for member in self.members)
        return not self.rev or job.window != self.pk

    def closes_at(self, quiet: float, longest: float) -> float:
        if len(self.members) >= MAX_MEMBERS:
            quiet = 0
        return min(self.joined_at + quiet, self.opened_at + longest)


def for_entity(lease: EntityLease, registration: Iterable[str]) -> Window:
    """Return an object's window. Each `@app.on` has its own, so an event replaces only those of the same function."""
    return Window(pk=f"debounce#{digest(lease.pk, *registration)}")


def join(window: Window, event: EventRecord, now: float) -> Window:
    member = Member(event.occurred_at or event.received_at, event.received_at, event.pk)
    others = {other for other in window.members if other.pk != event.pk}
    return replace(
        window,
        members=_in_order({*others, member}),
        opened_at=window.opened_at if window.members else now,
        joined_at=now,
        expires=int(now + _KEPT_FOR),
    )


def _in_order(members: set[Member]) -> tuple[Member, ...]:
    """Sort the members. An event that is dated in the future counts from its arrival, unless they all are."""
    ahead = {member for member in members if is_ahead(member.occurred_at, member.received_at)}
    if ahead != members:
        members = members - ahead | {replace(member, occurred_at=member.received_at) for member in ahead}
    return tuple(sorted(members))


def emptied(window: Window, now: float) -> Window:
    return replace(window, members=(), expires=int(now + DAY))
