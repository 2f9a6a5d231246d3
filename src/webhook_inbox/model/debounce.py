"""A debounce: the events of one entity that wait to see which of them is the latest."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from webhook_inbox.model.event import EventRecord
from webhook_inbox.model.item import Format2Item, digest
from webhook_inbox.model.job import JobRecord
from webhook_inbox.model.locks import Lock, is_ahead
from webhook_inbox.units import DAY

# Each event rewrites the item, so a window that has this many closes at once.
MAX_MEMBERS = 200
# Longer than any debounce, and any pause in the middle of one.
_KEPT_FOR = 800 * DAY


class Member(Struct, frozen=True, order=True, array_like=True):
    """The latest is the greatest: by the sender's time, then by arrival."""

    occurred_at: float
    received_at: float
    pk: str


class Window(Format2Item, frozen=True, kw_only=True, tag="debounce"):
    members: tuple[Member, ...] = ()
    """Oldest first."""
    opened_at: float = 0
    joined_at: float = 0

    @property
    def latest(self) -> str | None:
        return self.members[-1].pk if self.members else None

    def has_missed(self, job: JobRecord) -> bool:
        """The job joined another window, since a deploy has changed its handler's function or entity."""
        if self.members:
            return all(member.pk != job.pk for member in self.members)
        return not self.rev or job.window != self.pk

    def closes_at(self, quiet: float, longest: float) -> float:
        return min(self.joined_at + quiet * (len(self.members) < MAX_MEMBERS), self.opened_at + longest)


def for_entity(lock: Lock, registration: Iterable[str]) -> Window:
    """It goes with the handler's lock on the entity. An event replaces only those that its own function would take."""
    return Window(pk=f"debounce#{digest(lock.pk, *registration)}")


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
    """An event that is dated in the future counts from its arrival, unless they all are."""
    ahead = {member for member in members if is_ahead(member.occurred_at, member.received_at)}
    if ahead != members:
        members = members - ahead | {replace(member, occurred_at=member.received_at) for member in ahead}
    return tuple(sorted(members))


def emptied(window: Window, now: float) -> Window:
    return replace(window, members=(), expires=int(now + DAY))
