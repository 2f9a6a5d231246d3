"""Reads and writes items by key. Each write is conditional, so that no writer can undo another's change."""

import random
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from botocore.exceptions import BotoCoreError, ClientError
from msgspec.structs import replace

from webhook_inbox.aws.clients import Clients, error_code
from webhook_inbox.aws.dynamodb import attributes
from webhook_inbox.aws.dynamodb.attributes import Attributes
from webhook_inbox.chunks import chunks
from webhook_inbox.model.event import EventRecord
from webhook_inbox.model.event_jobs import EventJobs
from webhook_inbox.model.item import ONLY_ITEM, Item, random_id
from webhook_inbox.model.job import Job, job_sk
from webhook_inbox.model.versions import LaterVersion

T = TypeVar("T", bound=Item)

# A write whose reply was lost may have been applied, so the SDK's retry of it accepts the write's own revision.
_IS_NEW = "attribute_not_exists(pk) OR rev = :new"
_IS_UNCHANGED = "rev = :old OR rev = :new"
# TTL deletes one item at a time. If a forgotten event is sent again, its jobs may meet those of its first arrival.
_IS_NEW_JOB = f"{_IS_NEW} OR received_at < :arrived"
_FIRST_ID_STAYS = "id = if_not_exists(id, :id)"
# DynamoDB refuses a write to an item that is in a transaction, and the SDK does not try it again. These are the longest
# pauses between our own tries. They add up to about four seconds, and a lease keeps fifteen for writing.
_PAUSES = (0.02, 0.04, 0.08, 0.16) + (0.25,) * 15
# The receiver gives up sooner, since a sender is waiting, and the spool takes an event that the table does not.
_RECEIVERS_PAUSES = _PAUSES[:2]
# BatchGetItem takes at most this many keys.
LARGEST_BATCH = 100
# A throttled table leaves some of a batch's keys unread, and AWS asks for exponential back-off between tries.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0


class TableBusy(BotoCoreError):
    """Other writes kept an item busy. This is one of `AWS_ERRORS`, so the work is taken up again as after an outage."""

    fmt = "Other writes kept one of the table's items busy. Try again."


class Marker(NamedTuple):
    """The id under which some signed bytes first arrived."""

    source: str
    fingerprint: str
    id: str

    @property
    def tenant(self) -> str | None:
        """A tenant with its own keys can sign any bytes, so its name ends its fingerprints."""
        return self.fingerprint.partition("#")[2] or None

    @property
    def pk(self) -> str:
        return f"marker#{self.source}#{self.fingerprint}"


class Table:
    def __init__(self, clients: Clients, name: str, sleep: Callable[[float], None] = time.sleep) -> None:
        self._clients, self._sleep = clients, sleep
        self.name = name

    @property
    def client(self) -> Any:
        return self._clients("dynamodb")

    # Writing

    def put(self, item: T) -> T | None:
        """Store the item, unless another writer has changed it since it was read. Return it as stored, or None."""
        written = replace(item, rev=random_id())
        return written if self._put(written, item.rev) is None else None

    def insert(self, event: EventJobs) -> EventRecord | None:
        """Store a new event. If its key is taken, store nothing and return the event that has it."""
        [item] = event.to_items()
        refusal = self._put(replace(item, rev=random_id()), "", _RECEIVERS_PAUSES)
        return None if refusal is None else attributes.decode(EventRecord, refusal["Item"])

    def put_together(self, items: Sequence[Item]) -> list[Any] | None:
        """Store all the items as `put` would, or none of them."""
        if len(items) == 1:
            written = self.put(items[0])
            return [written] if written else None
        stored = [replace(item, rev=random_id()) for item in items]
        puts = [{"Put": self._request(new, old.rev)} for new, old in zip(stored, items, strict=True)]
        try:
            self._write(self.client.transact_write_items, _PAUSES, TransactItems=puts)
        except ClientError as error:
            if "ConditionalCheckFailed" not in _reasons(error):
                raise
            return None
        return stored

    def change(self, item: T, rule: Callable[[T], T | None]) -> T | None:
        """Store `rule(item)`. If another writer came first, apply the rule to what that writer left.

        Returns the item as stored, or None if the rule does not apply or the item is gone.
        """
        current: T | None = item
        while current is not None:
            wanted = rule(current)
            if wanted is None or (wanted == current and current.rev):
                return wanted
            written = replace(wanted, rev=random_id())
            refusal = self._put(written, wanted.rev)
            if refusal is None:
                return written
            current = self.reread(item, refusal.get("Item"))
        return None

    def change_event(self, event: EventJobs | None, rule: Callable[[EventJobs], EventJobs | None]) -> EventJobs | None:
        """Do what `change` does, for an event and its jobs together. Unchanged jobs are not written."""
        while event is not None:
            wanted = rule(event)
            if wanted is None or (wanted == event and event.record.rev):
                return wanted
            # The event's own item is always written, so that two changes to its jobs cannot cross.
            own, *jobs = wanted.to_items()
            if written := self.put_together([own, *(job for job in jobs if job not in event.jobs.values())]):
                if wanted.is_folded:
                    return EventJobs.around(written[0], wanted.record)
                return EventJobs(written[0], wanted.jobs | {job.handler: job for job in written[1:]})
            event = self.event(event.record.pk)
        return None

    def update(
        self, pk: str, change: str, condition: str, values: dict[str, Any], names: dict[str, str] | None = None
    ) -> bool:
        """Change an item in place, without reading it. Return False if the condition does not hold."""
        request = self._update_request(pk, change, condition, values)
        if names:
            request["ExpressionAttributeNames"] = names
        try:
            self._write(self.client.update_item, _PAUSES, **request)
        except ClientError as error:
            if error_code(error) != "ConditionalCheckFailedException":
                raise
            return False
        return True

    def first_id(self, marker: Marker, expires: int) -> str:
        """Return the id under which the marker's signed bytes first arrived. That is its own id if they are new."""
        request = self._update_request(
            marker.pk,
            f"SET {_FIRST_ID_STAYS}, kind = :kind, v = :v, expires = :expires",
            "attribute_not_exists(v) OR v = :v",
            {":id": marker.id, ":kind": "marker", ":v": 1, ":expires": expires},
        )
        reply = self._write(self.client.update_item, _RECEIVERS_PAUSES, **request, ReturnValues="ALL_NEW")
        return str(reply["Attributes"]["id"]["S"])

    def _update_request(self, pk: str, change: str, condition: str, values: dict[str, Any]) -> dict[str, Any]:
        return {
            "TableName": self.name,
            "Key": attributes.key(pk),
            "UpdateExpression": change,
            "ConditionExpression": condition,
            "ExpressionAttributeValues": attributes.typed(values),
        }

    def _put(self, item: Item, old_rev: str, pauses: Sequence[float] = _PAUSES) -> Mapping[str, Any] | None:
        """Return DynamoDB's refusal if the condition does not hold. The refusal has the stored item, at no charge."""
        request = self._request(item, old_rev)
        try:
            self._write(self.client.put_item, pauses, **request, ReturnValuesOnConditionCheckFailure="ALL_OLD")
        except ClientError as error:
            if error_code(error) != "ConditionalCheckFailedException":
                raise
            return error.response
        return None

    def _request(self, item: Item, old_rev: str) -> dict[str, Any]:
        condition, values = _IS_NEW, dict[str, object]({":new": item.rev})
        if old_rev:
            condition, values[":old"] = _IS_UNCHANGED, old_rev
        elif isinstance(item, Job) and not item.folded_into:
            condition, values[":arrived"] = _IS_NEW_JOB, item.received_at
        return {
            "TableName": self.name,
            "Item": attributes.encode(item),
            "ConditionExpression": condition,
            "ExpressionAttributeValues": attributes.typed(values),
        }

    def _write(self, operation: Callable[..., Any], pauses: Sequence[float], **request: object) -> Any:
        """Send the request, and retry if it conflicts with a transaction. Raise TableBusy when `pauses` run out."""
        for _ in self._tries(pauses):
            try:
                return operation(**request)
            except ClientError as error:
                if not _met_a_transaction(error):
                    raise
        raise TableBusy

    def _tries(self, pauses: Sequence[float]) -> Iterator[None]:
        """Yield at once, and after each pause. The pauses vary, so that two writers who have met do not meet again."""
        yield
        for longest in pauses:
            self._sleep(random.uniform(longest / 2, longest))
            yield

    # Reading

    def get(self, kind: type[T], pk: str, sk: str = ONLY_ITEM) -> T | None:
        return _read(kind, self._get(attributes.key(pk, sk)))

    def reread(self, item: T, stored: Attributes | None = None) -> T | None:
        """Return the item as it stands now, or None if it is gone. Given what is `stored`, this makes no call."""
        current = _read(type(item), stored or self._get(attributes.key(item.pk, item.sk)))
        if current is None and isinstance(item, Job) and item.folded_into and not item.is_plain:
            current = self.get(type(item), item.pk, job_sk(item.handler))  # A replay may have unfolded the job.
        return item.refreshed(current) if current else None

    def load(self, blank: T) -> T:
        """Return the stored item that has the key of `blank`, or else `blank` itself."""
        return self.get(type(blank), blank.pk, blank.sk) or blank

    def load_all(self, blanks: Iterable[T]) -> list[T]:
        """Do what `load` does for many items, in few calls. An item that is asked for twice comes once."""
        items = {(blank.pk, blank.sk): blank for blank in blanks}
        for stored in self.batch_get([attributes.key(*key) for key in items]):
            key = stored["pk"]["S"], stored["sk"]["S"]
            items[key] = attributes.decode(type(items[key]), stored)
        return list(items.values())

    def under(self, kind: type[T], pk: str) -> Iterator[T]:
        """Yield the items of one kind that have this `pk`."""
        tag = kind.__struct_config__.tag
        return (attributes.decode(kind, item) for item in self._partition(pk) if attributes.kind_of(item) == tag)

    def job(self, key: str) -> Job | None:
        """Read a job. A job of a later version counts as missing, so that it cannot stop a sweep over many."""
        item = self._get(attributes.key_of_job(key))
        return _read(Job, item) if item and attributes.is_readable(item) else None

    def jobs(self, keys: Iterable[str]) -> Iterator[Job]:
        """Yield the jobs that still exist and that this release can read, in the order of their keys."""
        return (attributes.decode(Job, item) for item in self._in_order(keys) if attributes.holds_a_job(item))

    def records(self, pks: Iterable[str]) -> Iterator[EventRecord]:
        """Yield the events that still exist and that this release can read, in order and without their jobs."""
        return (attributes.decode(EventRecord, item) for item in self._in_order(pks))

    def event(self, pk: str) -> EventJobs | None:
        """Read an event with its jobs.

        A query reads one item after another. So the event's item is read again, to see that no write came between.
        """
        for _ in self._tries(_PAUSES):
            items = list(self._partition(pk))
            if not items or items[0]["sk"]["S"] != ONLY_ITEM:
                return None
            record = attributes.decode(EventRecord, items[0])
            if folded := _read(Job, items[0]):
                return EventJobs(record, {folded.handler: folded})
            jobs = {job.handler: job for job in filter(None, (_read(Job, item) for item in items))}
            if self.get(EventRecord, pk) == record:
                return EventJobs(record, {name: jobs[name] for name in record.job_items if name in jobs})
        raise TableBusy

    def event_of(self, job: Job) -> EventJobs | None:
        """Return the job's event with all its jobs. For a folded job, that costs no call."""
        if job.folded_into:
            return EventJobs.around(job, job.folded_into)
        return self.event(job.pk)

    def events(self, pks: Iterable[str]) -> list[EventJobs]:
        """Do what `event` does for many events, in a few calls. An event that changes meanwhile is read by itself."""
        items = list(self._in_order(pks))
        divided = [attributes.decode(EventRecord, item) for item in items if not attributes.holds_a_job(item)]
        keys = {record.pk: [attributes.job_key(record.pk, job_sk(n)) for n in record.job_items] for record in divided}
        jobs = {job.key: job for job in self.jobs(key for its_keys in keys.values() for key in its_keys)}
        revisions = {record.pk: record.rev for record in self.records(keys)}

        def whole(item: Attributes) -> EventJobs | None:
            if job := _read(Job, item):
                return self.event_of(job)
            record = attributes.decode(EventRecord, item)
            if revisions.get(record.pk) != record.rev or any(key not in jobs for key in keys[record.pk]):
                return self.event(record.pk)
            return EventJobs(record, {jobs[key].handler: jobs[key] for key in keys[record.pk]})

        return list(filter(None, map(whole, items)))

    def batch_get(self, keys: list[Attributes]) -> Iterator[Attributes]:
        """Yield the items that exist, in any order."""
        for chunk in chunks(keys, LARGEST_BATCH):
            request = {self.name: {"Keys": chunk, "ConsistentRead": True}}
            pause = _FIRST_PAUSE
            while request:
                reply = self.client.batch_get_item(RequestItems=request)
                yield from reply["Responses"].get(self.name, ())
                if request := reply.get("UnprocessedKeys"):
                    self._sleep(pause)
                    pause = min(pause * 2, _LONGEST_PAUSE)

    def scan(self, *kinds: type[T]) -> Iterator[T | Job | Marker | LaterVersion]:
        """Yield every job, every marker, every item of these kinds, and an error for each item of a later version.

        An event that has a folded job comes only as that job. The scan is consistent, since an erasure relies on it.
        """
        by_tag = {kind.__struct_config__.tag: kind for kind in kinds}
        pages = self.client.get_paginator("scan").paginate(TableName=self.name, ConsistentRead=True)
        for item in (item for page in pages for item in page["Items"]):
            if not attributes.is_readable(item):
                yield LaterVersion()
            elif job := _read(Job, item):
                yield job
            elif kind := by_tag.get(attributes.kind_of(item)):
                yield attributes.decode(kind, item)
            elif attributes.kind_of(item) == "marker":
                _, source, fingerprint = item["pk"]["S"].split("#", 2)
                yield Marker(source, fingerprint, item["id"]["S"])

    def siblings(self, stack: str) -> list["Table"]:
        """Return the stack's other tables, named STACK.events or STACK.events-SUFFIX, which a restore leaves behind."""
        pages = self.client.get_paginator("list_tables").paginate()
        names = (name for page in pages for name in page["TableNames"] if name != self.name)
        return [Table(self._clients, name) for name in names if name.startswith(f"{stack}.events")]

    def _get(self, key: Attributes) -> Attributes | None:
        item: Attributes | None = self.client.get_item(TableName=self.name, Key=key, ConsistentRead=True).get("Item")
        return item

    def _in_order(self, job_keys: Iterable[str]) -> Iterator[Attributes]:
        for chunk in chunks(job_keys, LARGEST_BATCH):
            items = self.batch_get([attributes.key_of_job(key) for key in dict.fromkeys(chunk)])
            found = {attributes.job_key(item["pk"]["S"], item["sk"]["S"]): item for item in items}
            yield from (found[key] for key in chunk if key in found and attributes.is_readable(found[key]))

    def _partition(self, pk: str) -> Iterator[Attributes]:
        request = {"KeyConditionExpression": "pk = :pk", "ExpressionAttributeValues": {":pk": {"S": pk}}}
        for page in self.client.get_paginator("query").paginate(TableName=self.name, ConsistentRead=True, **request):
            yield from page["Items"]


def _read(kind: type[T], item: Attributes | None) -> T | None:
    """Decode an item, if there is one. Return None for a job that has moved out of its event's item."""
    if item is None or (kind is Job and attributes.is_readable(item) and not attributes.holds_a_job(item)):
        return None
    return attributes.decode(kind, item)


def _reasons(error: ClientError) -> set[str]:
    """Return why a transaction was cancelled. DynamoDB gives the reason "None" for an item that was no obstacle."""
    return {reason.get("Code", "None") for reason in error.response.get("CancellationReasons", ())} - {"None"}


def _met_a_transaction(error: ClientError) -> bool:
    return error_code(error) == "TransactionConflictException" or _reasons(error) == {"TransactionConflict"}
