"""The quarantine: refused requests that wait in S3, in case the fault was in the source's keys or declaration."""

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
# No receiver is still between a request's arrival and its put after this long.
LANDED_AFTER = MINUTE


class RefusedRequest(Struct, frozen=True, kw_only=True):
    """A request in quarantine. Nobody has verified it."""

    v: int = 2
    """It has the version of the items that count it."""
    received_at: float
    reason: str
    method: str
    url: str
    """The one that the gateway was called at, whatever the source's `url` said."""
    query: str
    headers: dict[str, str]
    body: bytes
    path: str = ""

    def __repr__(self) -> str:
        return f"RefusedRequest({self.reason}, {len(self.body)} bytes)"


class Recheck(Format2Item, frozen=True, kw_only=True, tag="recheck"):
    """How far the watchdog has got in verifying a source's quarantine again."""

    basis: str = ""
    """Differs when the source's keys or declaration do."""
    checked_to: str = ""
    undecided: bool = False
    """A certificate could not be fetched, so the next pass starts from the beginning."""
    recovered: int = 0
    known: int = 0
    """With `recovered`, the deliveries that the owner has yet to be told of. These held no new event."""
    warned_at: float = 0
    """When the owner was last told of requests that were soon to be deleted."""
    alerted_at: float = 0
    """When an alert last stood that a wrong key could explain."""

    @classmethod
    def of(cls, source: str) -> "Recheck":
        return cls(pk=f"control#recheck#{source}")


class Quarantine:
    """One source's. The source may have left inbox.toml."""

    def __init__(self, services: Services, name: str) -> None:
        self.name, self._folder = name, f"{FOLDER}/{name}"
        self._table, self._bucket, self._clock = services.table, services.store.bucket, services.clock
        source = services.config.sources.get(name)
        self._span = (source.quarantine or 0) if source else DEFAULT_QUARANTINE
        self._longest_span = (source.longest_quarantine or 0) if source else DEFAULT_QUARANTINE

    def put(self, data: bytes, received_at: float) -> bool:
        """Keep an encoded request. False if there is no room for one of its size."""
        if has_room := counters.reserve(self._table, self.name, len(data), self._clock()):
            self._bucket.put(s3.new_key(self._folder, received_at), data)
        return has_room

    def sizes(self) -> dict[str, int]:
        """Every object by its key, oldest first, with those that have expired and are yet to be deleted."""
        return dict(self._bucket.sizes(self._folder))

    def expires_at(self, key: str) -> float:
        """A request's time starts again for as long as an alert stands, up to the longest span."""
        arrival = s3.written_at(key)
        return min(max(arrival, self._alerted_at) + self._span, arrival + self._longest_span)

    @cached_property
    def _alerted_at(self) -> float:
        return self._table.load(Recheck.of(self.name)).alerted_at

    def is_expired(self, key: str) -> bool:
        return self._clock() >= self.expires_at(key)

    def waiting(self) -> list[str]:
        """Oldest first."""
        return [key for key in self.sizes() if not self.is_expired(key)]

    def get(self, key: str) -> RefusedRequest | None:
        data = self._bucket.get(key)
        return versions.decode_json("item", data, RefusedRequest) if data else None

    def delete(self, key: str) -> None:
        self._bucket.delete(key)

    def occupancy(self) -> Occupancy:
        return self._table.load(Occupancy(pk=occupancy_key(self.name)))

    def recount(self, before: Occupancy, sizes: Iterable[int]) -> None:
        """Give back the room of what has gone. `before` was read before `sizes` were listed.

        If a receiver has taken room since, this does nothing, and the next count gives it back.
        """
        left = list(sizes)
        may_be_landing = self._clock() - before.reserved_at < LANDED_AFTER  # At zero, the watchdog stops looking.
        counted = replace(before, requests=max(len(left), int(may_be_landing)), size=sum(left))
        if counted != before:
            self._table.put(counted)


def request_of(sender: Sender, delivery: Delivery, reason: str, received_at: float) -> RefusedRequest:
    """Only what the declaration reads is kept, since a proxy may have added credentials of its own."""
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
    """The headers that any template or condition names, and whether any reads the query."""
    declaration = msgspec.json.encode(sender).decode().lower()
    named = re.findall(r"header:\s*([\w.-]+(?: or [\w.-]+)*)", declaration)
    headers = {"content-type", "content-encoding", *(name for names in named for name in names.split(" or "))}
    headers |= {name.lower() for scheme in sender.schemes for name in scheme.headers}
    headers |= {"host", "x-forwarded-host"} if sender.signs_url else set()  # They show what `url` should be.
    return headers, sender.signs_url or "query:" in declaration


def delivery_of(request: RefusedRequest, source: Source) -> Delivery:
    """The request as the receiver would see it under the source's present `url`."""
    called = request.url.rstrip("/").removesuffix(request.path).rstrip("/") if request.path else request.url
    if source.url:
        url = source.url_for(called.rstrip("/").rpartition("/")[2], request.path)
    else:
        url = f"{called}/{request.path}" if request.path else called
    return Delivery(request.method, request.headers, request.body, url, request.query, path=request.path)


def claimed_events(request: RefusedRequest, source: Source, largest_body: int) -> list[ExtractedEvent]:
    """The events with an id that the request would make if it were real. Nothing in them can be trusted."""
    with suppress(Refused):
        delivery = inflated(delivery_of(request, source), largest_body)
        if len(delivery.body) > largest_body:
            return []
        for scheme in source.sender.schemes:
            reader = FieldReader(scheme, delivery, Key("", ""), content_of(scheme, delivery))
            if reader.holds(scheme.when):
                return [event for event in extract_events(reader) if event.id]
    return []
