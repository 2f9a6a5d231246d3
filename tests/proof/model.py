"""As much of AWS as the product calls, in memory: far quicker than moto, and with indexes that lag.

moto's own parser judges each condition, and test_model.py compares every kind of answer with moto's.
"""

import functools
import heapq
import io
import itertools
import re
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from operator import itemgetter

from botocore.exceptions import ClientError
from moto.dynamodb.comparisons import get_filter_expression
from moto.dynamodb.models.dynamo_type import Item

from webhook_inbox.alerts import topic
from webhook_inbox.aws.dynamodb.attributes import job_key

_ASSIGNMENT = re.compile(r"(\w+) = (if_not_exists\(\w+, )?(:\w+)")
_FIRST = itemgetter(0)
_SUM = re.compile(r"(#?\w+) (:\w+)")


def refusal(code):
    return ClientError({"Error": {"Code": code}}, "Call")


@functools.lru_cache(maxsize=1024)
def _holds(condition, names, ranks):
    typed = {name: {"S": str(rank)} for name, rank in zip(names, ranks, strict=True)}
    values = {name: typed.pop(name) for name in names if name.startswith(":")}
    return get_filter_expression(condition, {}, values).expr(Item(None, None, typed) if typed else None)


@functools.cache
def _words(condition):
    return tuple(dict.fromkeys(re.findall(r"\w+", condition)))


def holds(condition, values, item):
    """Texts are numbered in their order before moto sees them, so that its verdict can be cached."""
    named = [name for name in _words(condition) if name in item]
    texts = [value["S"] for value in values.values()] + [item[name]["S"] for name in named]
    return _holds(condition, (*values, *named), tuple(map(sorted(texts).index, texts)))


def key_of(item):
    if not item["pk"]["S"]:
        raise refusal("ValidationException")
    return job_key(item["pk"]["S"], item["sk"]["S"])


def _sortable(value):
    return float(value["N"]) if "N" in value else value["S"]


class Index:
    def __init__(self, declaration):
        self._hash, self._range = (key["AttributeName"] for key in declaration["KeySchema"])
        self._keys = ("pk", "sk", self._hash, self._range)
        self._projected = (*self._keys, *declaration["Projection"]["NonKeyAttributes"])
        self._partitions, self._entries = defaultdict(list), {}

    def update(self, key, item):
        if old := self._entries.pop(key, None):
            partition = self._partitions[old[self._hash]["S"]]
            del partition[bisect_left(partition, self._place(old))]
        if item and self._hash in item:
            self._entries[key] = {name: item[name] for name in self._projected if name in item}
            insort(self._partitions[item[self._hash]["S"]], self._place(item))

    def query(self, values, limit, forward, after):
        partition, low, high = (
            self._partitions[values[":pk"]["S"]],
            _sortable(values[":low"]),
            _sortable(values[":high"]),
        )
        if low > high:
            raise refusal("ValidationException")
        start, end = bisect_left(partition, low, key=_FIRST), bisect_right(partition, high, key=_FIRST)
        if after and forward:
            start = bisect_right(partition, self._place(after))
        elif after:
            end = bisect_left(partition, self._place(after))
        positions = range(start, end)[:: 1 if forward else -1][:limit]
        reply = {"Items": [self._entries[partition[position][1]] for position in positions]}
        if len(positions) == limit:  # DynamoDB does not look ahead, so a last page may be empty.
            reply["LastEvaluatedKey"] = {name: reply["Items"][-1][name] for name in self._keys}
        return reply

    def _place(self, item):
        return _sortable(item[self._range]), key_of(item)


class DynamoDB:
    def __init__(self, declaration, clock, on_write):
        self.items, self.lag = {}, lambda: 0
        self._clock, self._on_write, self._partitions = clock, on_write, defaultdict(dict)
        self._indexes = {each["IndexName"]: Index(each) for each in declaration["GlobalSecondaryIndexes"]}
        self._unindexed, self._indexed_at, self._order = [], {}, itertools.count()

    def put_item(self, Item, ConditionExpression, ExpressionAttributeValues, TableName, **options):
        key = key_of(Item)
        if not holds(ConditionExpression, ExpressionAttributeValues, self.items.get(key, {})):
            error = refusal("ConditionalCheckFailedException")
            if options.get("ReturnValuesOnConditionCheckFailure") == "ALL_OLD" and key in self.items:
                error.response["Item"] = self.items[key]
            raise error
        self._write(key, Item)
        return {}

    def transact_write_items(self, TransactItems, ClientRequestToken=None):
        puts = {key_of(each["Put"]["Item"]): each["Put"] for each in TransactItems}
        assert len(puts) == len(TransactItems) <= 100
        held = [
            holds(put["ConditionExpression"], put["ExpressionAttributeValues"], self.items.get(key, {}))
            for key, put in puts.items()
        ]
        if not all(held):
            error = refusal("TransactionCanceledException")
            reasons = [{"Code": "None" if each else "ConditionalCheckFailed"} for each in held]
            error.response["CancellationReasons"] = reasons
            raise error
        for key, put in puts.items():
            self._write(key, put["Item"])
        return {}

    def update_item(self, Key, UpdateExpression, ConditionExpression, ExpressionAttributeValues, **options):
        values, names = ExpressionAttributeValues, options.get("ExpressionAttributeNames", {})
        item = dict(self.items.get(key_of(Key), Key))
        if not get_filter_expression(ConditionExpression, names, values).expr(Item(None, None, item)):
            raise refusal("ConditionalCheckFailedException")
        assignments, _, sums = UpdateExpression.partition(" ADD ")
        for name, if_absent, value in _ASSIGNMENT.findall(assignments):
            if not (if_absent and name in item):
                item[name] = values[value]
        for alias, value in _SUM.findall(sums):
            name = names.get(alias, alias)
            item[name] = {"N": str(int(item.get(name, {"N": 0})["N"]) + int(values[value]["N"]))}
        self._write(key_of(Key), item)
        return {"Attributes": item} if options.get("ReturnValues") == "ALL_NEW" else {}

    def get_item(self, Key, ConsistentRead, TableName):
        assert ConsistentRead
        return {"Item": self.items[key_of(Key)]} if key_of(Key) in self.items else {}

    def batch_get_item(self, RequestItems):
        [(table, request)] = RequestItems.items()
        found = (self.get_item(key, request["ConsistentRead"], table) for key in request["Keys"])
        return {"Responses": {table: [reply["Item"] for reply in found if reply]}}

    def scan(self, ConsistentRead, TableName):
        assert ConsistentRead
        return {"Items": list(self.items.values())}

    def query(self, ExpressionAttributeValues, **request):
        if "IndexName" in request:
            return self._query_index(ExpressionAttributeValues, **request)
        assert request["ConsistentRead"]
        return {"Items": [item for _, item in sorted(self._partitions[ExpressionAttributeValues[":pk"]["S"]].items())]}

    def _query_index(self, values, IndexName, Limit, ScanIndexForward, ExclusiveStartKey=None, **_):
        while self._unindexed and self._unindexed[0][0] <= self._clock():
            *_, key, item = heapq.heappop(self._unindexed)
            for index in self._indexes.values():
                index.update(key, item)
        return self._indexes[IndexName].query(values, Limit, ScanIndexForward, ExclusiveStartKey)

    def expire(self):
        """TTL, at its earliest."""
        for key, item in list(self.items.items()):
            if "expires" in item and int(item["expires"]["N"]) < self._clock():
                self._write(key, None)

    def _write(self, key, item):
        old = self.items.get(key)
        if item == old:
            return
        partition = self._partitions[(item or old)["pk"]["S"]]
        if item:
            self.items[key] = partition[key] = item
        else:
            del self.items[key], partition[key]
        self._indexed_at[key] = max(self._indexed_at.get(key, 0), self._clock() + self.lag())
        heapq.heappush(self._unindexed, (self._indexed_at[key], next(self._order), key, item))
        self._on_write(old, item)


class S3:
    def __init__(self):
        self.objects = {}

    def put_object(self, Bucket, Key, Body):
        self.objects[Key] = Body
        return {}

    def get_object(self, Bucket, Key):
        if Key not in self.objects:
            raise refusal("NoSuchKey")
        return {"Body": io.BytesIO(self.objects[Key])}

    def delete_object(self, Bucket, Key):
        self.objects.pop(Key, None)
        return {}

    def list_objects_v2(self, Bucket, Prefix, StartAfter, MaxKeys, ContinuationToken=None):
        keys = sorted(key for key in self.objects if key.startswith(Prefix) and key > (ContinuationToken or StartAfter))
        more = {"NextContinuationToken": keys[MaxKeys - 1], "IsTruncated": True} if len(keys) > MaxKeys else {}
        return {"Contents": [{"Key": key, "Size": len(self.objects[key])} for key in keys[:MaxKeys]], **more}


class SecretsManager:
    def __init__(self):
        self._texts, self._current = {}, {}

    def get_secret_value(self, SecretId, VersionStage):
        if SecretId not in self._current:
            raise refusal("ResourceNotFoundException")
        return {"SecretString": self._texts[self._current[SecretId]], "VersionId": self._current[SecretId]}

    def put_secret_value(self, SecretId, SecretString, ClientRequestToken, VersionStages):
        if ClientRequestToken not in self._texts:
            self._texts[ClientRequestToken] = SecretString
            if "AWSCURRENT" in VersionStages or SecretId not in self._current:
                self._current[SecretId] = ClientRequestToken
        return {}

    def update_secret_version_stage(self, SecretId, VersionStage, MoveToVersionId, RemoveFromVersionId=None):
        if self._current[SecretId] != RemoveFromVersionId:
            raise refusal("InvalidParameterException")
        self._current[SecretId] = MoveToVersionId
        return {}


class SNS:
    def __init__(self):
        self.messages = []

    def publish(self, TopicArn, Subject, Message, MessageStructure):
        self.messages += topic.unpack(Subject, Message)
        return {}
