"""Stores refused requests in S3, in case the fault lay in the source's keys or declaration."""

import re
from collections.abc import Mapping, Sequence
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
from webhook_inbox.runtime.parallel import fan_out
from webhook_inbox.runtime.services import Services
from webhook_inbox.senders import Delivery, ExtractedEvent, Key, Refused, Sender
from webhook_inbox.senders.engine import LARGEST_BODY
from webhook_inbox.senders.extract.content import content_of, inflated
from webhook_inbox.senders.extract.events import extract_events
from webhook_inbox.senders.extract.fields import FieldReader
from webhook_inbox.units import HOUR, MINUTE

FOLDER = "quarantine"
# A request is in S3 within this long of its arrival, if it gets there at all.
LANDED_AFTER = MINUTE


# A tenant's expired requests are deleted together this often, however steadily they came.
_BETWEEN_EXPIRIES = HOUR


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
    tenant: str = ""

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


def name_of(source: str, tenant: str = "") -> str:
    """Name a quarantine. That of a tenant with its own keys is not inside its source's, which 0.2.0 empties by age."""
    return f"{source}@{tenant}" if tenant else source


class Quarantine:
    """One source's or one tenant's stored requests. The source may since have been removed from inbox.toml."""

    def __init__(self, services: Services, name: str) -> None:
        self.name = name
        self.source, _, self.tenant = name.partition("@")
        self._settings = services.config.sources.get(self.source)
        self._folder = f"{FOLDER}/{name}"
        self._table = services.table
        self._bucket = services.store.bucket
        self._clock = services.clock
        self._span = self._longest_span = DEFAULT_QUARANTINE
        if self._settings:
            self._span = self._settings.quarantine or 0
            self._longest_span = self._settings.longest_quarantine or 0

    def put(self, data: bytes, received_at: float) -> bool:
        """Store an encoded request. Return False if there is no room for a request of its size."""
        tend_at = received_at + self._longest_span if self.tenant else None
        if not counters.reserve(self._table, self.name, len(data), self._clock(), tend_at):
            return False
        self._bucket.put(s3.new_key(self._folder, received_at), data)
        return True

    def sizes(self) -> dict[str, int]:
        """Return each object's size by its key, oldest first, including expired objects that are not yet deleted."""
        return dict(self._bucket.sizes(self._folder))

    def expires_at(self, key: str) -> float:
        """Return when a request is deleted.

        While an alert stands that a wrong key could explain, the source's `quarantine` span keeps starting again, up to
        the longest span. A tenant's requests always get the longest, since only the customer can supply the key.
        """
        arrival = s3.written_at(key)
        if self.tenant:
            return arrival + self._longest_span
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

    def only_of(self, tenant: str, keys: Sequence[str]) -> list[str]:
        """Return the keys of the requests whose events all claim to be this tenant's, under the source's shared key."""
        return [key for key, named in zip(keys, fan_out(self.tenants_in, keys), strict=True) if named == {tenant}]

    def tenants_in(self, key: str) -> set[str | None]:
        """Return the tenants that a request's events name. Nobody has verified them."""
        with suppress(versions.LaterVersion):
            if self._settings and (request := self.get(key)):
                return {event.tenant for event in _unverified_events(request, self._settings, LARGEST_BODY)}
        return set()

    def delete(self, key: str) -> None:
        self._bucket.delete(key)

    def occupancy(self) -> Occupancy:
        return self._table.load(Occupancy(pk=occupancy_key(self.name)))

    def recount(self, before: Occupancy, sizes: Mapping[str, int], *, is_complete: bool = True) -> None:
        """Give back the room of deleted requests. `before` must have been read before `sizes` were listed.

        If a receiver has taken room since then, nothing is written, and the next count gives the room back.
        A tenant's quarantine is due again when a request expires, or at once unless the work on it `is_complete`.
        """
        now, requests = self._clock(), len(sizes)
        if now - before.reserved_at < LANDED_AFTER:
            # A request may be on its way to S3, and the watchdog never looks in a quarantine whose count is zero.
            requests = max(requests, 1)
        counted = replace(before, requests=requests, size=sum(sizes.values()), tend_at=None)
        if self.tenant and requests:
            expires_at = min(map(self.expires_at, sizes), default=now)
            counted = replace(counted, tend_at=max(expires_at, now + _BETWEEN_EXPIRIES) if is_complete else now)
        if counted != before:
            self._table.put(counted)


def request_of(sender: Sender, delivery: Delivery, reason: str, received_at: float) -> RefusedRequest:
    """Return the request as it will be stored.

    Only the headers and query that the sender's declaration reads are kept, since a proxy may have added credentials of
    its own.
    """
    headers, reads_query = _needs(sender)
    return RefusedRequest(
        v=3 if delivery.tenant else 2,
        received_at=received_at,
        reason=reason,
        method=delivery.method,
        url=delivery.url,
        query=delivery.query if reads_query else "",
        headers={name: value for name, value in delivery.headers.items() if name in headers},
        body=delivery.body,
        path=delivery.path,
        tenant=delivery.tenant,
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
    delivery = Delivery(
        request.method,
        request.headers,
        request.body,
        request.url,
        request.query,
        path=request.path,
        tenant=request.tenant,
    )
    of_source = request.url.rstrip("/").removesuffix(delivery.rest).rstrip("/")
    if source.url:
        return replace(delivery, url=source.url_for(of_source.rpartition("/")[2], delivery.rest))
    if delivery.rest:
        return replace(delivery, url=f"{of_source}/{delivery.rest}")
    return delivery


def claimed_events(request: RefusedRequest, source: Source, largest_body: int) -> list[ExtractedEvent]:
    """Return the events with ids that the request would make if it were real. Nothing in them can be trusted."""
    return [event for event in _unverified_events(request, source, largest_body) if event.id]


def _unverified_events(request: RefusedRequest, source: Source, largest_body: int) -> list[ExtractedEvent]:
    with suppress(Refused):
        delivery = inflated(delivery_of(request, source), largest_body)
        if len(delivery.body) > largest_body:
            return []
        for scheme in source.sender.schemes:
            reader = FieldReader(scheme, delivery, Key("", ""), content_of(scheme, delivery))
            if reader.holds(scheme.when):
                return extract_events(reader)
    return []
