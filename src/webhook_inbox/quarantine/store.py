"""Stores refused requests in S3, in case the fault lay in the source's keys or declaration."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, cached_property

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from webhook_inbox.aws import s3
from webhook_inbox.config import DEFAULT_QUARANTINE, Source
from webhook_inbox.model import versions
from webhook_inbox.model.item import Format2Item
from webhook_inbox.quarantine import counters
from webhook_inbox.quarantine.counters import Occupancy, occupancy_key
from webhook_inbox.runtime.services import Services
from webhook_inbox.senders import Delivery, ExtractedEvent, Key, Refused, Sender
from webhook_inbox.senders.extract.content import content_of, inflated
from webhook_inbox.senders.extract.events import extract_events
from webhook_inbox.senders.extract.fields import FieldReader
from webhook_inbox.units import MINUTE

FOLDER = "quarantine"
# A request is in S3 within this long of its arrival, if it gets there at all.
LANDED_AFTER = MINUTE


class RefusedRequest(Struct, frozen=True, kw_only=True):
    """A request in quarantine. Nobody has verified it."""

    v: int = 2
    """The version of the stored format."""
    received_at: float
    reason: str
    method: str
    url: str
    """The URL that the gateway was called at, whatever the source's `url` setting said."""
    query: str
    headers: dict[str, str]
    body: bytes
    path: str = ""

    def __repr__(self) -> str:
        return f"RefusedRequest({self.reason}, {len(self.body)} bytes)"


class Recheck(Format2Item, frozen=True, kw_only=True, tag="recheck"):
    """How far the watchdog has got in verifying a source's quarantine again."""

    basis: str = ""
    """A digest of the source's keys and declaration. When it changes, every request is verified again."""
    checked_to: str = ""
    """The key of the last request that was verified under this `basis`."""
    undecided: bool = False
    """A certificate could not be fetched, so the next pass starts from the beginning."""
    recovered: int = 0
    """How many requests with a new event this pass has readmitted so far. A pass may take several runs."""
    known: int = 0
    """How many requests with no new event this pass has readmitted so far."""
    alerted_at: float = 0
    """The last time at which the source had an alert that a wrong key could explain."""

    @classmethod
    def of(cls, source: str) -> "Recheck":
        return cls(pk=f"control#recheck#{source}")


class Quarantine:
    """One source's stored requests. The source may since have been removed from inbox.toml."""

    def __init__(self, services: Services, name: str) -> None:
        self.name = name
        self._folder = f"{FOLDER}/{name}"
        self._table = services.table
        self._bucket = services.store.bucket
        self._clock = services.clock
        self._span = self._longest_span = DEFAULT_QUARANTINE
        if source := services.config.sources.get(name):
            self._span = source.quarantine or 0
            self._longest_span = source.longest_quarantine or 0

    def put(self, data: bytes, received_at: float) -> bool:
        """Store an encoded request. Return False if there is no room for a request of its size."""
        if not counters.reserve(self._table, self.name, len(data), self._clock()):
            return False
        self._bucket.put(s3.new_key(self._folder, received_at), data)
        return True

    def sizes(self) -> dict[str, int]:
        """Return each object's size by its key, oldest first, including expired objects that are not yet deleted."""
        return dict(self._bucket.sizes(self._folder))

    def expires_at(self, key: str) -> float:
        """Return when a request is deleted.

        While an alert stands that a wrong key could explain, the source's `quarantine` span keeps starting again, up to
        the longest span.
        """
        arrival = s3.written_at(key)
        return min(max(arrival, self._alerted_at) + self._span, arrival + self._longest_span)

    @cached_property
    def _alerted_at(self) -> float:
        return self._table.load(Recheck.of(self.name)).alerted_at

    def is_expired(self, key: str) -> bool:
        return self._clock() >= self.expires_at(key)

    def waiting(self) -> list[str]:
        """Return the keys of the requests that have not expired, oldest first."""
        return [key for key in self.sizes() if not self.is_expired(key)]

    def get(self, key: str) -> RefusedRequest | None:
        data = self._bucket.get(key)
        return versions.decode_json("item", data, RefusedRequest) if data else None

    def delete(self, key: str) -> None:
        self._bucket.delete(key)

    def occupancy(self) -> Occupancy:
        return self._table.load(Occupancy(pk=occupancy_key(self.name)))

    def recount(self, before: Occupancy, sizes: Iterable[int]) -> None:
        """Give back the room of deleted requests. `before` must have been read before `sizes` were listed.

        If a receiver has taken room since then, nothing is written, and the next count gives the room back.
        """
        left = list(sizes)
        requests = len(left)
        if self._clock() - before.reserved_at < LANDED_AFTER:
            # A request may be on its way to S3, and the watchdog never looks in a quarantine whose count is zero.
            requests = max(requests, 1)
        counted = replace(before, requests=requests, size=sum(left))
        if counted != before:
            self._table.put(counted)


def request_of(sender: Sender, delivery: Delivery, reason: str, received_at: float) -> RefusedRequest:
    """Return the request as it will be stored.

    Only the headers and query that the sender's declaration reads are kept, since a proxy may have added credentials of
    its own.
    """
    headers, reads_query = _needs(sender)
    return RefusedRequest(
        received_at=received_at,
        reason=reason,
        method=delivery.method,
        url=delivery.url,
        query=delivery.query if reads_query else "",
        headers={name: value for name, value in delivery.headers.items() if name in headers},
        body=delivery.body,
        path=delivery.path,
    )


@cache
def _needs(sender: Sender) -> tuple[set[str], bool]:
    """Return the headers that the sender's declaration names, and whether the declaration reads the query."""
    declaration = msgspec.json.encode(sender).decode().lower()
    named = re.findall(r"header:\s*([\w.-]+(?: or [\w.-]+)*)", declaration)
    headers = {"content-type", "content-encoding", *(name for names in named for name in names.split(" or "))}
    headers |= {name.lower() for scheme in sender.schemes for name in scheme.headers}
    if sender.signs_url:
        headers |= {"host", "x-forwarded-host"}  # These headers show what the source's `url` should be.
    return headers, sender.signs_url or "query:" in declaration


def delivery_of(request: RefusedRequest, source: Source) -> Delivery:
    """Return the request as the receiver would see it under the source's present `url`."""
    url = request.url
    without_subpath = url.rstrip("/").removesuffix(request.path).rstrip("/")
    if source.url:
        url = source.url_for(without_subpath.rpartition("/")[2], request.path)
    elif request.path:
        url = f"{without_subpath}/{request.path}"
    return Delivery(request.method, request.headers, request.body, url, request.query, path=request.path)


def claimed_events(request: RefusedRequest, source: Source, largest_body: int) -> list[ExtractedEvent]:
    """Return the events with ids that the request would make if it were real. Nothing in them can be trusted."""
    with suppress(Refused):
        delivery = inflated(delivery_of(request, source), largest_body)
        if len(delivery.body) > largest_body:
            return []
        for scheme in source.sender.schemes:
            reader = FieldReader(scheme, delivery, Key("", ""), content_of(scheme, delivery))
            if reader.holds(scheme.when):
                return [event for event in extract_events(reader) if event.id]
    return []
