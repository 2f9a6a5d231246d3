"""Queries on the two sharded indexes. They lag, so what they say is a hint to check against the item."""

import heapq
import math
from collections import ChainMap
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any, NamedTuple, TypeVar

from webhook_inbox.aws.dynamodb import attributes
from webhook_inbox.aws.dynamodb.attributes import DueQueue
from webhook_inbox.aws.dynamodb.table import Table
from webhook_inbox.runtime.parallel import fan_out

T = TypeVar("T")

# Later than any time, in the digits that a due key has.
_END_OF_TIME = 99_999_999_999.0
# DynamoDB stops a page at 1 MB anyway.
_LARGEST_PAGE = 2000
# This many entries are under 4 KB, so they are billed as one would be.
_SMALLEST_BILLED = 12


class DueEntry(NamedTuple):
    due_at: float
    key: str
    """The job's."""
    since: float


class TimelineEntry(NamedTuple):
    received_at: float
    pk: str
    type: str
    key_id: str


class Indexes:
    def __init__(self, table: Table, shards: int) -> None:
        self._table = table
        self._shards = range(shards)

    def queues(self) -> dict[DueQueue, DueEntry]:
        """Each queue that has events, with its earliest. It reads a few entries, and hops over the rest of a queue."""
        heads: dict[DueQueue, DueEntry] = {}
        for entry in chain.from_iterable(map(self._first_entries, self._shards)):
            queue, due = DueQueue.of(entry["due_sk"]), _due(entry)
            heads[queue] = min(due, heads.get(queue, due))
        return heads

    def _first_entries(self, shard: int) -> list[dict[str, Any]]:
        found, after = list[dict[str, Any]](), "#"
        while True:
            page = list(islice(self._query("due", str(shard), after, "~", _SMALLEST_BILLED), _SMALLEST_BILLED))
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
        """One queue's jobs that are due by `until`. Reading about `expect` of them costs a query a shard."""
        low, high = queue.key(since), queue.key(until)
        page = self._page(expect)
        shards = (self._query("due", str(shard), low, high, page, latest_first) for shard in self._shards)
        return heapq.merge(*(map(_due, entries) for entries in shards), reverse=latest_first)

    def due_of_each(
        self, queues: Iterable[DueQueue], until: float = _END_OF_TIME, *, latest_first: bool = False, expect: int = 100
    ) -> dict[DueQueue, Iterator[DueEntry]]:
        """As `due`, with the first pages of many sources read side by side."""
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
        """The events that arrived between two times, both included."""
        if since > until or not sources:  # DynamoDB refuses such a range.
            return iter(())
        share = math.ceil(expect / len(sources))
        each = self.timeline_of_each(dict.fromkeys(sources, since), until, latest_first=latest_first, expect=share)
        return heapq.merge(*each.values(), reverse=latest_first)

    def timeline_of_each(
        self, since: Mapping[str, float], until: float = _END_OF_TIME, *, latest_first: bool = True, expect: int = 100
    ) -> dict[str, Iterator[TimelineEntry]]:
        """Each source's events since its own time, with the first pages of many sources read side by side."""

        def start(source: str) -> Iterator[TimelineEntry]:
            partitions, page = (f"{source}#{shard}" for shard in self._shards), self._page(expect)
            shards = (self._query("timeline", each, since[source], until, page, latest_first) for each in partitions)
            return _started(heapq.merge(*(map(_arrived, entries) for entries in shards), reverse=latest_first))

        return dict(zip(since, fan_out(start, list(since)), strict=True))

    def last_event_at(self, source: str) -> float | None:
        return next((entry.received_at for entry in self.timeline([source], expect=1)), None)

    def _page(self, expect: int) -> int:
        """Half as much again as an even share, since shards are never quite even."""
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
        """Pages double in size, so a short read is cheap and a long one is quick."""
        tag = "S" if isinstance(low, str) else "N"
        request = {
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
            reply = self._table.client.query(**request, Limit=page)
            yield from map(attributes.plain, reply["Items"])
            if "LastEvaluatedKey" not in reply:
                return
            request["ExclusiveStartKey"], page = reply["LastEvaluatedKey"], min(page * 2, _LARGEST_PAGE)


def _started(entries: Iterator[T]) -> Iterator[T]:
    """The same entries, with the first one read already. A merge reads a page of every shard to find it."""
    return chain(list(islice(entries, 1)), entries)


def _due(entry: dict[str, Any]) -> DueEntry:
    return DueEntry(
        int(entry["due_sk"].rpartition("#")[2]) / 1000, attributes.job_key(entry["pk"], entry["sk"]), entry["since"]
    )


def _arrived(entry: dict[str, Any]) -> TimelineEntry:
    return TimelineEntry(entry["timeline_sk"], entry["pk"], entry.get("type", ""), entry.get("key_id", ""))
