"""Queries on the table's indexes. An index lags, so an entry is only a hint, to be checked against its item."""

import heapq
import json
import math
from collections import ChainMap
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple, TypeVar

from botocore.exceptions import ClientError

from webhook_inbox.aws.clients import error_code
from webhook_inbox.aws.dynamodb import attributes
from webhook_inbox.aws.dynamodb.table import Table
from webhook_inbox.errors import InboxError
from webhook_inbox.model.codec import DueQueue, unpack_key_id
from webhook_inbox.model.event import Origin
from webhook_inbox.model.item import tenant_partition
from webhook_inbox.model.job import Lane
from webhook_inbox.runtime.parallel import THREADS, fan_out, in_threads

T = TypeVar("T")

# This is later than any time, and still fits the digits of a due key.
_END_OF_TIME = 99_999_999_999.0
# A larger limit would gain nothing, since DynamoDB stops a page at 1 MB.
_LARGEST_PAGE = 2000
# This many entries are under 4 KB, so reading them costs no more than reading one.
_SMALLEST_BILLED = 12


class NoTenantIndex(InboxError):
    """The table cannot be searched by tenant yet."""


class DueEntry(NamedTuple):
    due_at: float
    key: str
    """The job's key, or the event's in the lane `cleanup`."""
    since: float


class TimelineEntry(NamedTuple):
    received_at: float
    pk: str
    type: str
    origin: Origin
    key_id: str

    @property
    def source(self) -> str:
        return self.pk.split("#")[1]


class _Stretch(NamedTuple):
    """The part of an index's partition from `since`, up to and not including `before`."""

    index_name: str
    partition: str
    since: float
    before: float


class Indexes:
    def __init__(self, table: Table, shards: int) -> None:
        self._table = table
        self._shards = range(shards)

    def queues(self) -> dict[DueQueue, DueEntry]:
        """Return each queue that has entries, with its earliest. This reads a few of each queue, and skips the rest."""
        heads: dict[DueQueue, DueEntry] = {}
        for entry in chain.from_iterable(map(self._first_entries, self._shards)):
            queue, due = DueQueue.of(entry["due_sk"]), _due(entry)
            heads[queue] = min(due, heads.get(queue, due))
        return heads

    def _first_entries(self, shard: int) -> list[dict[str, Any]]:
        found, after = list[dict[str, Any]](), "#"
        while True:
            page = list(islice(self._query("due", str(shard), after, "~~", _SMALLEST_BILLED), _SMALLEST_BILLED))
            found += page
            if len(page) < _SMALLEST_BILLED:
                return found
            after = DueQueue.of(page[-1]["due_sk"]).prefix + "~"

    def due(
        self,
        queue: DueQueue,
        until: float = _END_OF_TIME,
        *,
        since: float = 0,
        latest_first: bool = False,
        expect: int = 100,
    ) -> Iterator[DueEntry]:
        """Yield a queue's entries that are due by `until`. The first `expect` or so cost one query for each shard."""
        low, high = queue.key(since), queue.key(until)
        page = self._page(expect)
        shards = (self._query("due", str(shard), low, high, page, latest_first) for shard in self._shards)
        return heapq.merge(*(map(_due, entries) for entries in shards), reverse=latest_first)

    def due_of_each(
        self, queues: Iterable[DueQueue], until: float = _END_OF_TIME, *, latest_first: bool = False, expect: int = 100
    ) -> dict[DueQueue, Iterator[DueEntry]]:
        """Call `due` for each queue, and read the first pages of different sources side by side."""
        found = {queue: self.due(queue, until, latest_first=latest_first, expect=expect) for queue in queues}

        def start(source: str) -> dict[DueQueue, Iterator[DueEntry]]:
            return {queue: _started(entries) for queue, entries in found.items() if queue.source == source}

        return dict(ChainMap(*fan_out(start, sorted({queue.source for queue in found}))))

    def timeline(
        self,
        sources: Collection[str],
        since: float = 0,
        until: float = _END_OF_TIME,
        *,
        latest_first: bool = True,
        expect: int = 100,
    ) -> Iterator[TimelineEntry]:
        """Yield the entries of the events that arrived between two times, both included."""
        if not sources:
            return iter(())
        share = math.ceil(expect / len(sources))
        each = self.timeline_of_each(dict.fromkeys(sources, since), until, latest_first=latest_first, expect=share)
        return heapq.merge(*each.values(), reverse=latest_first)

    def timeline_of_each(
        self, since: Mapping[str, float], until: float = _END_OF_TIME, *, latest_first: bool = True, expect: int = 100
    ) -> dict[str, Iterator[TimelineEntry]]:
        """Return each source's entries since its time in `since`. The sources' first pages are read side by side."""

        def start(source: str) -> Iterator[TimelineEntry]:
            partitions, page = (f"{source}#{shard}" for shard in self._shards), self._page(expect)
            shards = (self._query("timeline", each, since[source], until, page, latest_first) for each in partitions)
            return _started(heapq.merge(*(map(_arrived, entries) for entries in shards), reverse=latest_first))

        return dict(zip(since, fan_out(start, list(since)), strict=True))

    def arrivals(
        self, sources: Iterable[str], since: float, until: float, tenant: str | None = None
    ) -> Iterator[list[TimelineEntry]]:
        """Yield every event that arrived between two times, both included. Each list is of one source.

        All the partitions are read side by side. One that has more than a page is cut into slices of time, and those
        are read side by side too. Raises NoTenantIndex.
        """
        self._table.client.meta.events.register("before-parse.dynamodb.Query", _parse_quickly, unique_id=__name__)
        before = math.nextafter(until, math.inf)
        if tenant:
            whole = [_Stretch("tenant", tenant_partition(name, tenant), since, before) for name in sources]
        else:
            whole = [_Stretch("timeline", f"{s}#{shard}", since, before) for s in sources for shard in self._shards]
        unfinished = list[_Stretch]()
        first_pages = fan_out(lambda stretch: list(islice(self._within(stretch), _LARGEST_PAGE)), whole)
        for stretch, page in zip(whole, first_pages, strict=True):
            if len(page) < _LARGEST_PAGE:
                yield page
                continue
            last = page[-1].received_at  # The page may end among the events of one millisecond, so they are read again.
            unfinished.append(stretch._replace(since=last))
            yield [entry for entry in page if entry.received_at < last]
        slices = [each for stretch in unfinished for each in _sliced(stretch, math.ceil(THREADS / len(unfinished)))]
        yield from in_threads(lambda stretch: list(self._within(stretch)), slices)

    def _within(self, stretch: _Stretch) -> Iterator[TimelineEntry]:
        index, partition, since, before = stretch
        entries = (
            _arrived(each, f"{index}_sk") for each in self._query(index, partition, since, before, _LARGEST_PAGE)
        )
        return (entry for entry in entries if entry.received_at < before)

    def of_tenant(
        self,
        source: str,
        tenant: str,
        since: float = 0,
        until: float = _END_OF_TIME,
        *,
        latest_first: bool = True,
        expect: int = 100,
    ) -> Iterator[TimelineEntry]:
        """Yield the entries of one tenant's events that are not erased. Raises NoTenantIndex."""
        entries = self._query("tenant", tenant_partition(source, tenant), since, until, expect, latest_first)
        return (_arrived(entry, "tenant_sk") for entry in entries)

    def remains_of(self, source: str, tenant: str, until: float = _END_OF_TIME) -> Iterator[str]:
        """Yield the keys of the signals and kept results that the tenant's events had left by that time."""
        partition = tenant_partition(source, tenant, of_remains=True)
        return (entry["pk"] for entry in self._query("tenant", partition, 0, until, _LARGEST_PAGE))

    def parked(self, source: str, tenant: str) -> Iterator[DueEntry]:
        """Yield the entries of the jobs that wait for their tenant to be resumed, oldest first."""
        queue = DueQueue.for_tenants("paused", source)
        return map(
            _due, self._query("due", tenant_partition(source, tenant), queue.key(0), queue.key(_END_OF_TIME), 100)
        )

    def of_tenants(self, lane: Lane, source: str, since: float = 0, until: float = _END_OF_TIME) -> Iterator[DueEntry]:
        """Yield the entries of a lane whose items are each about one tenant, earliest first."""
        queue = DueQueue.for_tenants(lane, source)
        return map(_due, self._query("due", "0", queue.key(since), queue.key(until), _LARGEST_PAGE))

    def last_event_at(self, source: str) -> float | None:
        return next((entry.received_at for entry in self.timeline([source], expect=1)), None)

    def _page(self, expect: int) -> int:
        """Size a shard's page at one and a half times its share of `expect`, since shards are never quite even."""
        return 1 + 3 * expect // (2 * len(self._shards))

    def _query(
        self,
        index: str,
        partition: str,
        low: str | float,
        high: str | float,
        page: int,
        backwards: bool = False,
    ) -> Iterator[dict[str, Any]]:
        """Yield one partition's entries. The pages double in size, so a short read is cheap and a long one is quick."""
        if index != "due" and float(low) > float(high):  # DynamoDB refuses such a range.
            return
        tag = "S" if isinstance(low, str) else "N"
        request: dict[str, Any] = {
            "TableName": self._table.name,
            "IndexName": index,
            "KeyConditionExpression": f"{index}_pk = :pk AND {index}_sk BETWEEN :low AND :high",
            "ExpressionAttributeValues": {
                ":pk": {"S": partition},
                ":low": {tag: str(low)},
                ":high": {tag: str(high)},
            },
            "ScanIndexForward": not backwards,
        }
        while True:
            reply = self._read_page(request | {"Limit": page})
            yield from map(attributes.plain, reply["Items"])
            if "LastEvaluatedKey" not in reply:
                return
            request["ExclusiveStartKey"], page = reply["LastEvaluatedKey"], min(page * 2, _LARGEST_PAGE)

    def _read_page(self, request: dict[str, Any]) -> Any:
        try:
            return self._table.client.query(**request)
        except ClientError as error:
            # DynamoDB gives this code for an index that is missing or unfinished.
            if (request["IndexName"], error_code(error)) != ("tenant", "ValidationException"):
                raise
            raise NoTenantIndex(
                f'The index "tenant" of table {self._table.name} is missing or still filling, so no tenant\'s events '
                "can be found yet. `inbox doctor` says what to run."
            ) from None


def _parse_quickly(response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: object) -> None:
    """Read a page as plain JSON. botocore's parser is far slower, and changes only binary attributes."""
    body = response_dict["body"]
    if response_dict["status_code"] == 200 and body.startswith(b"{") and b'"B"' not in body and b'"BS"' not in body:
        customized_response_dict.update(json.loads(body))
        response_dict["body"] = b"{}"


def _sliced(stretch: _Stretch, number: int) -> list[_Stretch]:
    length = (stretch.before - stretch.since) / number
    edges = [*(stretch.since + length * each for each in range(number)), stretch.before]
    return [stretch._replace(since=since, before=before) for since, before in pairwise(edges)]


def _started(entries: Iterator[T]) -> Iterator[T]:
    """Read the first entry now, which reads a page of every shard, and return an iterator over all the entries."""
    return chain(list(islice(entries, 1)), entries)


def _due(entry: dict[str, Any]) -> DueEntry:
    return DueEntry(
        int(entry["due_sk"].rpartition("#")[2]) / 1000, attributes.job_key(entry["pk"], entry["sk"]), entry["since"]
    )


def _arrived(entry: dict[str, Any], time: str = "timeline_sk") -> TimelineEntry:
    return TimelineEntry(entry[time], entry["pk"], entry.get("type", ""), *unpack_key_id(entry.get("key_id", "")))
