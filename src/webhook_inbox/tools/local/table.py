"""The inbox's DynamoDB table, in memory. `inbox dev`, the `inbox` fixture and the simulation all run on this one.

Its methods take and return what boto3's do, but only the parameters that the inbox sends. Binary values are kept as
they are given, which is as bytes from the simulation and as base64 text from an HTTP request.
"""

import re
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec

from webhook_inbox.aws.dynamodb.attributes import Attributes
from webhook_inbox.tools.local import expressions
from webhook_inbox.tools.local.expressions import NotEmulated, Value, invalid, refusal, sortable

Json = dict[str, Any]
Key = tuple[str, str]
"""An item's partition key and sort key."""

# These are DynamoDB's limits, in bytes and in items.
_LARGEST_ITEM, _LARGEST_PAGE, _LARGEST_TRANSACTION = 400 * 1024, 1024 * 1024, 4 * 1024 * 1024
_LONGEST_KEYS = {"HASH": 2048, "RANGE": 1024}
_MOST_ITEMS = 100
_NUMBER = re.compile(r"-?\d+(\.\d*)?([eE][-+]?\d+)?")
_KEY_CONDITION = re.compile(r"(\w+) = (:\w+)(?: AND (\w+) BETWEEN (:\w+) AND (:\w+))?")


class Change(NamedTuple):
    key: Key
    old: Attributes | None
    """None if the item is new."""
    new: Attributes | None
    """None if the item was deleted."""


def key_of(item: Attributes) -> Key:
    try:
        key = item["pk"]["S"], item["sk"]["S"]
    except KeyError:
        raise invalid("The provided key element does not match the schema") from None
    if not all(key):
        raise invalid("A key attribute cannot contain an empty string")
    return key


class Index:
    """Keeps each partition's items sorted, so that a query costs only as much as it returns."""

    def __init__(self, schema: list[Json], included: Sequence[str] | None = None) -> None:
        """`included` names the attributes that the index holds besides the keys. None stands for all of them."""
        self.partition_name, self.sort_name = (each["AttributeName"] for each in schema)
        self.key_names = ("pk", "sk", self.partition_name, self.sort_name)
        self._included = included
        self._items: dict[Key, Attributes] = {}
        self._partitions: defaultdict[str, list[tuple[Any, Key]]] = defaultdict(list)

    def update(self, key: Key, item: Attributes | None) -> None:
        if old := self._items.pop(key, None):
            places = self._partitions[old[self.partition_name]["S"]]
            del places[bisect_left(places, self._place(old))]
        if item and self.partition_name in item and self.sort_name in item:
            self._items[key] = item
            insort(self._partitions[item[self.partition_name]["S"]], self._place(item))

    def read(
        self, partition: str, bounds: Sequence[Any], after: Attributes | None, forward: bool
    ) -> Iterator[Attributes]:
        """Yield a partition's items that follow `after` and lie within the bounds, if any, which are inclusive."""
        places = self._partitions.get(partition, [])
        start, stop = 0, len(places)
        if bounds:
            start = bisect_left(places, bounds[0], key=itemgetter(0))
            stop = bisect_right(places, bounds[1], key=itemgetter(0))
        if after and forward:
            start = max(start, bisect_right(places, self._place(after)))
        elif after:
            stop = min(stop, bisect_left(places, self._place(after)))
        positions = range(start, stop)
        for position in positions if forward else reversed(positions):
            item = self._items[places[position][1]]
            yield item if self._included is None else _only((*self.key_names, *self._included), item)

    def _place(self, item: Attributes) -> tuple[Any, Key]:
        return sortable(item[self.sort_name]), key_of(item)


class EmulatedTable:
    """One table with its indexes. It takes no lock, so only one thread at a time may call it."""

    def __init__(self, declaration: Json) -> None:
        """`declaration` is the table's properties in template.yaml, or a CreateTable request."""
        self.items: dict[Key, Attributes] = {}
        self.listeners: list[Callable[[list[Change]], None]] = []
        """Each listener is called with all the changes that one request made, before the request is answered."""
        secondary = declaration.get("GlobalSecondaryIndexes", [])
        self._primary = Index(declaration["KeySchema"])
        self._indexes = {
            each["IndexName"]: Index(each["KeySchema"], each["Projection"]["NonKeyAttributes"]) for each in secondary
        }
        self._key_types = {each["AttributeName"]: each["AttributeType"] for each in declaration["AttributeDefinitions"]}
        keys = [key for each in (declaration, *secondary) for key in each["KeySchema"]]
        self._longest = {key["AttributeName"]: _LONGEST_KEYS[key["KeyType"]] for key in keys}

    def put_item(self, Item: Attributes, **condition: Any) -> Json:
        self._check_item(Item)
        self._require(key_of(Item), **condition)
        self.write({key_of(Item): Item})
        return {}

    def update_item(self, Key: Attributes, UpdateExpression: str, ReturnValues: str = "NONE", **condition: Any) -> Json:
        if ReturnValues not in ("NONE", "ALL_NEW"):
            raise NotEmulated(f"ReturnValues is {ReturnValues}.")
        key = key_of(Key)
        self._require(key, UpdateExpression, **condition)
        names, values = condition.get("ExpressionAttributeNames", {}), condition.get("ExpressionAttributeValues", {})
        item = expressions.updated(UpdateExpression, names, values, self.items.get(key, Key))
        self._check_item(item)
        self.write({key: item})
        return {"Attributes": item} if ReturnValues == "ALL_NEW" else {}

    def delete_item(self, Key: Attributes, TableName: str) -> Json:
        """Delete an item. The inbox leaves that to the TTL, but a test may need to lose one item."""
        self.write({key_of(Key): None})
        return {}

    def transact_write_items(self, TransactItems: list[Json], ClientRequestToken: str = "") -> Json:
        """Apply all the puts or none. The token is ignored: the inbox's conditions accept a repeat by themselves."""
        if any(each.keys() != {"Put"} for each in TransactItems):
            raise NotEmulated("A transaction may hold only puts.")
        puts = [each["Put"] for each in TransactItems]
        keys = _distinct_keys([put["Item"] for put in puts])
        if sum(self._check_item(put["Item"]) for put in puts) > _LARGEST_TRANSACTION:
            raise invalid("Transaction request cannot be larger than 4 MB")
        allowed = [self.allows(**put) for put in puts]
        if not all(allowed):
            reasons = [{"Code": "None" if each else "ConditionalCheckFailed"} for each in allowed]
            raise refusal("TransactionCanceledException", "Transaction cancelled", CancellationReasons=reasons)
        self.write({key: put["Item"] for key, put in zip(keys, puts, strict=True)})
        return {}

    def get_item(self, Key: Attributes, TableName: str, ConsistentRead: bool = False) -> Json:
        _require_consistent(ConsistentRead)
        item = self.items.get(key_of(Key))
        return {"Item": item} if item else {}

    def batch_get_item(self, RequestItems: Json) -> Json:
        [(name, request)] = RequestItems.items()
        return {"Responses": {name: self._get_several(**request)}, "UnprocessedKeys": {}}

    def query(
        self,
        KeyConditionExpression: str,
        ExpressionAttributeValues: Attributes,
        TableName: str,
        IndexName: str | None = None,
        ConsistentRead: bool = False,
        ScanIndexForward: bool = True,
        Limit: int | None = None,
        ExclusiveStartKey: Attributes | None = None,
    ) -> Json:
        if IndexName is None:
            _require_consistent(ConsistentRead)
        elif ConsistentRead or IndexName not in self._indexes:
            raise invalid(f"The table has no index {IndexName}, or it cannot be read consistently")
        if Limit is not None and Limit < 1:
            raise invalid("Limit must be greater than or equal to 1")
        index = self._indexes[IndexName] if IndexName else self._primary
        partition, bounds = self._key_range(index, KeyConditionExpression, ExpressionAttributeValues)
        return _page(index.read(partition, bounds, ExclusiveStartKey, ScanIndexForward), index.key_names, Limit)

    def scan(self, TableName: str, ConsistentRead: bool = False, ExclusiveStartKey: Attributes | None = None) -> Json:
        _require_consistent(ConsistentRead)
        keys = sorted(self.items)
        start = bisect_right(keys, key_of(ExclusiveStartKey)) if ExclusiveStartKey else 0
        return _page((self.items[key] for key in keys[start:]), self._primary.key_names)

    def allows(self, Item: Attributes, **condition: Any) -> bool:
        """Return whether the condition of a put holds, without writing anything."""
        return self._holds(key_of(Item), **condition)

    def expire(self, now: float) -> None:
        """Delete the items whose TTL has passed. DynamoDB may take days longer."""
        expiries = ((key, item["expires"]) for key, item in self.items.items() if "expires" in item)
        self.write({key: None for key, expires in expiries if float(expires.get("N", now)) < now})

    def write(self, items: Mapping[Key, Attributes | None]) -> None:
        """Store the items unchecked, and delete those given as None. As in DynamoDB, an equal item is no change."""
        changes = [Change(key, self.items.get(key), item) for key, item in items.items() if item != self.items.get(key)]
        if not changes:
            return
        for key, _, item in changes:
            if item:
                self.items[key] = item
            else:
                del self.items[key]
            self._primary.update(key, item)
            self.update_indexes(key, item)
        for listener in self.listeners:
            listener(changes)

    def update_indexes(self, key: Key, item: Attributes | None) -> None:
        """Show a write in the secondary indexes. The simulation overrides this to make them lag."""
        for index in self._indexes.values():
            index.update(key, item)

    def _require(
        self, key: Key, update: str = "", /, ReturnValuesOnConditionCheckFailure: str = "NONE", **condition: Any
    ) -> None:
        """Raise DynamoDB's refusal unless the condition holds."""
        if self._holds(key, update, **condition):
            return
        details = {}
        if ReturnValuesOnConditionCheckFailure == "ALL_OLD" and key in self.items:
            details["Item"] = self.items[key]
        raise refusal("ConditionalCheckFailedException", "The conditional request failed", **details)

    def _holds(
        self,
        key: Key,
        update: str = "",
        /,
        *,
        TableName: str,
        ConditionExpression: str = "",
        ExpressionAttributeNames: Mapping[str, str] | None = None,
        ExpressionAttributeValues: Attributes | None = None,
    ) -> bool:
        if {} in (ExpressionAttributeNames, ExpressionAttributeValues):
            raise invalid("ExpressionAttributeNames and ExpressionAttributeValues must not be empty")
        names, values = ExpressionAttributeNames or {}, ExpressionAttributeValues or {}
        expressions.check_placeholders(f"{update} {ConditionExpression}", names, values)
        if not ConditionExpression:
            return True
        return expressions.holds(ConditionExpression, names, values, self.items.get(key, {}))

    def _get_several(
        self,
        Keys: list[Attributes],
        ConsistentRead: bool = False,
        ProjectionExpression: str = "",
        ExpressionAttributeNames: Mapping[str, str] | None = None,
    ) -> list[Attributes]:
        _require_consistent(ConsistentRead)
        expressions.check_placeholders(ProjectionExpression, ExpressionAttributeNames or {}, {})
        found = [self.items[key] for key in _distinct_keys(Keys) if key in self.items]
        if not ProjectionExpression:
            return found
        names = expressions.projected(ProjectionExpression, ExpressionAttributeNames or {})
        return [_only(names, item) for item in found]

    def _key_range(self, index: Index, condition: str, values: Attributes) -> tuple[str, list[Any]]:
        """Return the partition that a key condition names, and its two bounds on the sort key if it has them."""
        if not (form := _KEY_CONDITION.fullmatch(condition)):
            raise NotEmulated(f"The key condition `{condition}` has an unknown form.")
        expressions.check_placeholders(condition, {}, values)
        partition_name, partition, sort_name, low, high = form.groups()
        if partition_name != index.partition_name or sort_name not in (None, index.sort_name):
            raise invalid("Query condition missed key schema element")
        self._check_key(partition_name, values[partition])
        if sort_name is None:
            return values[partition]["S"], []
        for bound in (low, high):
            self._check_key(sort_name, values[bound])
        bounds = [sortable(values[low]), sortable(values[high])]
        if bounds[0] > bounds[1]:
            raise invalid("The BETWEEN operator requires the upper bound to be at least the lower bound")
        return values[partition]["S"], bounds

    def _check_item(self, item: Attributes) -> int:
        """Refuse an item that DynamoDB would not store, and return its size."""
        for name in self._key_types.keys() & item.keys():
            self._check_key(name, item[name])
        if (size := _size(item)) > _LARGEST_ITEM:
            raise invalid("Item size has exceeded the maximum allowed size")
        return size

    def _check_key(self, name: str, value: Value) -> None:
        if self._key_types[name] not in value or not 0 < _size_of_value(value) <= self._longest[name]:
            raise invalid(f"The key attribute {name} is empty, too long or of the wrong type")


def _require_consistent(is_consistent: bool) -> None:
    if not is_consistent:
        raise NotEmulated("The table is only read consistently, since another read could be stale in AWS.")


def _distinct_keys(items: list[Attributes]) -> list[Key]:
    keys = list(map(key_of, items))
    if not 0 < len(keys) == len(set(keys)) <= _MOST_ITEMS:
        raise invalid(f"A request takes from 1 to {_MOST_ITEMS} keys, with no duplicates")
    return keys


def _page(items: Iterable[Attributes], key_names: Sequence[str], limit: int | None = None) -> Json:
    """Take items up to the limit or to 1 MB. Like DynamoDB it does not look ahead, so the last page may be empty."""
    page, more = [], {}
    size = 0
    for item in items:
        page.append(item)
        size += len(msgspec.json.encode(item))  # This overstates the size a little, but is far quicker than `_size`.
        if len(page) == limit or size >= _LARGEST_PAGE:
            more["LastEvaluatedKey"] = _only(key_names, item)
            break
    return {"Items": page, "Count": len(page), "ScannedCount": len(page), **more}


def _only(names: Sequence[str], item: Attributes) -> Attributes:
    return {name: item[name] for name in names if name in item}


def _size(item: Attributes) -> int:
    """Return about how many bytes DynamoDB counts for the item, and refuse a value that it would not take."""
    return sum([len(name.encode()) + _size_of_value(value) for name, value in item.items()])


def _size_of_value(value: Value) -> int:
    [(tag, content)] = value.items()
    match tag:
        case "S":
            return len(content.encode())
        case "N":
            if not _NUMBER.fullmatch(content):
                raise invalid("A value cannot be converted into a number")
            return len(content) // 2 + 1
        case "BOOL" | "NULL":
            return 1
        case "B":
            return len(content) if isinstance(content, bytes) else len(content) * 3 // 4
        case "M":
            return 3 + len(content) + _size(content)
        case "L":
            return 3 + len(content) + sum(map(_size_of_value, content))
    raise NotEmulated(f"A value has the type {tag}.")
