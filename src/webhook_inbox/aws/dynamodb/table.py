"""Reads and writes items by key. Every write to the table is `_put`, `put_together`, `first_id` or `rename_marker`."""

import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from botocore.exceptions import BotoCoreError, ClientError
from msgspec.structs import replace

from webhook_inbox.aws.clients import Clients, error_code
from webhook_inbox.aws.dynamodb import attributes
from webhook_inbox.chunks import chunks
from webhook_inbox.model.event import EventRecord
from webhook_inbox.model.event_jobs import EventJobs
from webhook_inbox.model.item import ONLY_ITEM, Item, random_id
from webhook_inbox.model.job import JobRecord
from webhook_inbox.model.versions import LaterVersion

T = TypeVar("T", bound=Item)

# A write whose reply was lost may have been applied, so the SDK's retry accepts its own revision.
_IS_NEW = "attribute_not_exists(pk) OR rev = :new"
_IS_UNCHANGED = "rev = :old OR rev = :new"
_FIRST_ID_STAYS = "id = if_not_exists(id, :id)"
# DynamoDB refuses a write to an item that is in a transaction, and the SDK does not try it again. These are the longest
# pauses between our own tries. They add up to about four seconds, and a lease keeps fifteen for writing.
_PAUSES = (0.02, 0.04, 0.08, 0.16) + (0.25,) * 15
# A sender is waiting for the receiver's writes, and the spool takes an event that the table does not.
_RECEIVERS_PAUSES = _PAUSES[:2]
# BatchGetItem's limit.
LARGEST_BATCH = 100
# A throttled table leaves keys unread, and AWS asks for exponential back-off. Each reply has at least one item.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0


class TableBusy(BotoCoreError):
    """It is one of `AWS_ERRORS`, so the work is taken up again as it would be after an outage."""

    fmt = "Other writes kept one of the table's items busy. Try again."


class Marker(NamedTuple):
    """The id under which some signed bytes first arrived."""

    source: str
    fingerprint: str
    id: str


class Table:
    def __init__(self, clients: Clients, name: str, sleep: Callable[[float], None] = time.sleep) -> None:
        self._clients, self._sleep = clients, sleep
        self.name = name

    @property
    def client(self) -> Any:
        return self._clients("dynamodb")

    def put(self, item: T) -> T | None:
        """Store the item if the table still has the revision that it came from, or has none and it is new."""
        written = replace(item, rev=random_id())
        return written if self._put(written, item.rev) is None else None

    def insert(self, item: T) -> T | None:
        """Store a new item. If its key is taken, store nothing and return the item that has it."""
        refusal = self._put(replace(item, rev=random_id()), "", _RECEIVERS_PAUSES)
        return None if refusal is None else attributes.decode(type(item), refusal["Item"])

    def _put(self, item: Item, old_rev: str, pauses: Sequence[float] = _PAUSES) -> Mapping[str, Any] | None:
        """DynamoDB's refusal, if the condition did not hold. It has the item that stood in the way, at no charge."""
        request = self._request(item, old_rev)
        try:
            self._write(self.client.put_item, pauses, **request, ReturnValuesOnConditionCheckFailure="ALL_OLD")
        except ClientError as error:
            if error_code(error) != "ConditionalCheckFailedException":
                raise
            return error.response
        return None

    def put_together(self, items: Sequence[Item]) -> list[Any] | None:
        """Store all the items as `put` would, or none of them."""
        if len(items) == 1:
            return [written] if (written := self.put(items[0])) else None
        stored = [replace(item, rev=random_id()) for item in items]
        puts = [{"Put": self._request(new, old.rev)} for new, old in zip(stored, items, strict=True)]
        try:
            self._write(self.client.transact_write_items, _PAUSES, TransactItems=puts)
        except ClientError as error:
            if "ConditionalCheckFailed" not in _reasons(error):
                raise
            return None
        return stored

    def _write(self, operation: Callable[..., Any], pauses: Sequence[float], **request: object) -> Any:
        """Send the request, and send it again for as long as a transaction is all that stands in its way."""
        for _ in self._tries(pauses):
            try:
                return operation(**request)
            except ClientError as error:
                if not _met_a_transaction(error):
                    raise
        raise TableBusy

    def _tries(self, pauses: Sequence[float]) -> Iterator[None]:
        """Yields at once, and after each pause. Pauses vary, so that two writers who have met do not meet again."""
        yield
        for longest in pauses:
            self._sleep(random.uniform(longest / 2, longest))
            yield

    def _request(self, item: Item, old_rev: str) -> dict[str, Any]:
        return {
            "TableName": self.name,
            "Item": attributes.encode(item),
            "ConditionExpression": _IS_UNCHANGED if old_rev else _IS_NEW,
            "ExpressionAttributeValues": {":new": {"S": item.rev}} | ({":old": {"S": old_rev}} if old_rev else {}),
        }

    def change(self, item: T, rule: Callable[[T], T | None]) -> T | None:
        """Store `rule(item)`. If another writer came first, apply the rule to what they left.

        Returns the item as stored, or None if the rule does not apply or the item is gone.
        """
        current: T | None = item
        while current is not None:
            wanted = rule(current)
            if wanted is None or (wanted == current and current.rev):
                return wanted
            written = replace(wanted, rev=random_id())
            if (refusal := self._put(written, wanted.rev)) is None:
                return written
            theirs = refusal.get("Item")
            current = attributes.decode(type(item), theirs) if theirs else self.get(type(item), item.pk, item.sk)
        return None

    def change_event(self, event: EventJobs, rule: Callable[[EventJobs], EventJobs | None]) -> EventJobs | None:
        """As `change`, for an event and its jobs together. Only the items that the rule changes are written."""
        current: EventJobs | None = event
        while current is not None:
            wanted = rule(current)
            if wanted is None or (wanted == current and current.record.rev):
                return wanted
            # The event's own item is always written, so that two changes to its jobs cannot cross.
            changed = [wanted.record, *(job for job in wanted.items if job not in current.items)]
            if written := self.put_together(changed):
                jobs = {job.name: job for job in (*wanted.items, *written[1:])}
                return EventJobs(written[0], tuple(jobs.values()))
            current = self.event(event.record.pk)
        return None

    def first_id(self, source: str, fingerprint: str, event_id: str, expires: int) -> str:
        """The id under which these signed bytes first arrived, which is `event_id` if they are new."""
        reply = self._write(
            self.client.update_item,
            _RECEIVERS_PAUSES,
            TableName=self.name,
            Key=attributes.key(marker_key(source, fingerprint)),
            UpdateExpression=f"SET {_FIRST_ID_STAYS}, kind = :kind, v = :v, expires = :expires",
            ConditionExpression="attribute_not_exists(v) OR v = :v",
            ExpressionAttributeValues={
                ":id": {"S": event_id},
                ":kind": {"S": "marker"},
                ":v": {"N": "1"},
                ":expires": {"N": str(expires)},
            },
            ReturnValues="ALL_NEW",
        )
        return str(reply["Attributes"]["id"]["S"])

    def rename_marker(self, marker: Marker, event_id: str) -> None:
        """Give the marker another id, unless it has gone or changed since it was read."""
        try:
            self._write(
                self.client.update_item,
                _PAUSES,
                TableName=self.name,
                Key=attributes.key(marker_key(marker.source, marker.fingerprint)),
                UpdateExpression="SET id = :new",
                ConditionExpression="id = :old",
                ExpressionAttributeValues={":old": {"S": marker.id}, ":new": {"S": event_id}},
            )
        except ClientError as error:
            if error_code(error) != "ConditionalCheckFailedException":
                raise

    def get(self, kind: type[T], pk: str, sk: str = ONLY_ITEM) -> T | None:
        reply = self.client.get_item(TableName=self.name, Key=attributes.key(pk, sk), ConsistentRead=True)
        return attributes.decode(kind, reply["Item"]) if "Item" in reply else None

    def job(self, key: str) -> EventRecord | JobRecord | None:
        """None also for one of a later version, which must not stop a sweep over many."""
        item = self.client.get_item(TableName=self.name, Key=attributes.key_of_job(key), ConsistentRead=True).get(
            "Item"
        )
        return attributes.decode_job(item) if item and attributes.is_readable(item) else None

    def event(self, pk: str) -> EventJobs | None:
        """An event with its jobs. A query reads one item after another, so the event's list of jobs is checked."""
        for _ in self._tries(_PAUSES):
            found = [attributes.decode_job(item) for item in self._partition(pk)]
            if not found or not isinstance(record := found[0], EventRecord):
                return None
            jobs = {job.name: job for job in found if isinstance(job, JobRecord)}
            if not record.jobs or self.get(EventRecord, pk) == record:
                return EventJobs(record, tuple(jobs[name] for name in record.jobs if name in jobs))
        raise TableBusy

    def with_jobs(self, record: EventRecord) -> EventJobs:
        """An ordinary event costs no call."""
        return (record.jobs and self.event(record.pk)) or EventJobs(record)

    def _partition(self, pk: str) -> Iterator[attributes.Attributes]:
        request = {"KeyConditionExpression": "pk = :pk", "ExpressionAttributeValues": {":pk": {"S": pk}}}
        for page in self.client.get_paginator("query").paginate(TableName=self.name, ConsistentRead=True, **request):
            yield from page["Items"]

    def load(self, blank: T) -> T:
        """The stored item with the key of `blank`, or else `blank` itself."""
        return self.get(type(blank), blank.pk) or blank

    def records(self, pks: Sequence[str]) -> Iterator[EventRecord]:
        return (record for record in self.jobs(pks) if isinstance(record, EventRecord))

    def jobs(self, keys: Sequence[str]) -> Iterator[EventRecord | JobRecord]:
        """Those that still exist and that this release can read, in the order given."""
        for chunk in chunks(keys, LARGEST_BATCH):
            items = self.batch_get([attributes.key_of_job(key) for key in dict.fromkeys(chunk)])
            found = {job.key: job for job in map(attributes.decode_job, filter(attributes.is_readable, items))}
            yield from (found[key] for key in chunk if key in found)

    def batch_get(self, keys: list[attributes.Attributes]) -> Iterator[attributes.Attributes]:
        """The items that exist, in any order."""
        for chunk in chunks(keys, LARGEST_BATCH):
            request = {self.name: {"Keys": chunk, "ConsistentRead": True}}
            pause = _FIRST_PAUSE
            while request:
                reply = self.client.batch_get_item(RequestItems=request)
                yield from reply["Responses"].get(self.name, ())
                if request := reply.get("UnprocessedKeys"):
                    self._sleep(pause)
                    pause = min(pause * 2, _LONGEST_PAUSE)

    def scan(self, *kinds: type[T]) -> Iterator[T | Marker | LaterVersion]:
        """Every item of these kinds and every marker, and an error in place of each item of a later version.

        It reads consistently: it is for an erasure, which a lagging index could cheat.
        """
        by_tag = {kind.__struct_config__.tag: kind for kind in kinds}
        pages = self.client.get_paginator("scan").paginate(TableName=self.name, ConsistentRead=True)
        for item in (item for page in pages for item in page["Items"]):
            if not attributes.is_readable(item):
                yield LaterVersion()
            elif kind := by_tag.get(attributes.kind_of(item)):
                yield attributes.decode(kind, item)
            elif attributes.kind_of(item) == "marker":
                _, source, fingerprint = item["pk"]["S"].split("#", 2)
                yield Marker(source, fingerprint, item["id"]["S"])


def _reasons(error: ClientError) -> set[str]:
    """Why a transaction was cancelled. DynamoDB gives the reason "None" for an item that was no obstacle."""
    return {reason.get("Code", "None") for reason in error.response.get("CancellationReasons", ())} - {"None"}


def _met_a_transaction(error: ClientError) -> bool:
    return error_code(error) == "TransactionConflictException" or _reasons(error) == {"TransactionConflict"}


def marker_key(source: str, fingerprint: str) -> str:
    return f"marker#{source}#{fingerprint}"
