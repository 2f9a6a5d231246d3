"""Just enough of AWS to answer the functions cheaply, and to note what each call would be billed.

It judges no expression, so that its own time stays out of the figures. Checking the functions is left to the tests.
"""

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from typing import Any, NamedTuple

from benchmarks import billing
from benchmarks.billing import Index, Item
from webhook_inbox.aws.dynamodb.attributes import job_key
from webhook_inbox.model.item import ONLY_ITEM
from webhook_inbox.model.statuses import TIMED

Json = dict[str, Any]
# DynamoDB ends a page at 1 MB, which is about this many ordinary events.
_SCAN_PAGE = 600
# These statuses pass the stream's filter.
_ON_THE_STREAM = ("received", *TIMED)


class Call(NamedTuple):
    operation: str
    table_writes: int = 0
    index_writes: int = 0
    reads: float = 0
    messages: int = 0


class Refusal(Exception):
    """A refused call. The arguments are AWS's error code and, for a put, the item that stood in its way."""


class Services:
    """Answers each AWS operation with the method of the same name. The name of a table is ignored."""

    def __init__(self, indexes: list[Index], secrets: dict[str, str]) -> None:
        self.indexes, self.secrets = indexes, secrets
        self.items: dict[str, Item] = {}
        self.objects: dict[str, bytes] = {}
        self.calls: list[Call] = []
        self.stream: list[Item] = []
        self.queue: list[str] = []
        self._partitions: defaultdict[tuple[str, str], list[tuple[Any, str]]] = defaultdict(list)

    def store(self, item: Item, operation: str = "PutItem") -> None:
        old, self.items[_key(item)] = self.items.get(_key(item)), item
        for index in self.indexes:
            if old and index.entry(old):
                partition, place = self._locate(index, old)
                del partition[bisect_left(partition, place)]
            if index.entry(item):
                insort(*self._locate(index, item))
        index_writes = sum(index.write_units(old, item) for index in self.indexes)
        self.calls.append(Call(operation, billing.write_units(old, item), index_writes))

    def _locate(self, index: Index, item: Item) -> tuple[list[tuple[Any, str]], tuple[Any, str]]:
        partition, order = (_plain(item[key]) for key in index.keys)
        return self._partitions[index.name, partition], (order, _key(item))

    def PutItem(self, request: Json) -> Json:
        item, values = request["Item"], request.get("ExpressionAttributeValues", {})
        old = self.items.get(_key(item))
        if old and (":old" not in values or old["rev"] != values[":old"]):
            self.calls.append(Call("PutItem", billing.write_units(old)))
            raise Refusal("ConditionalCheckFailedException", old)
        self.store(item)
        if "payload" in item or item.get("status", {}).get("S") in _ON_THE_STREAM:
            self.stream.append(item)
        return {}

    def TransactWriteItems(self, request: Json) -> Json:
        """A transaction doubles the table's write units, and not the indexes'."""
        for each in request["TransactItems"]:
            self.PutItem(each["Put"])
        puts = [self.calls.pop() for _ in request["TransactItems"]]
        table_writes, index_writes = sum(put.table_writes for put in puts), sum(put.index_writes for put in puts)
        self.calls.append(Call("TransactWriteItems", 2 * table_writes, index_writes))
        return {}

    def UpdateItem(self, request: Json) -> Json:
        values = {name.lstrip(":"): value for name, value in request["ExpressionAttributeValues"].items()}
        key: Item = request["Key"]
        if "one" in values:
            return self._reserve(key, values)
        item = values | self.items.get(key["pk"]["S"], key)
        self.store(item, "UpdateItem")
        return {"Attributes": item} if "ReturnValues" in request else {}

    def _reserve(self, key: Item, values: Item) -> Json:
        """Reserve room in a quarantine. Here only the number of requests is limited, and not their size."""
        taken = int(self.items.get(key["pk"]["S"], {}).get("requests", {}).get("N", 0))
        if taken >= int(values["most"]["N"]):
            self.calls.append(Call("UpdateItem", table_writes=1))
            raise Refusal("ConditionalCheckFailedException")
        kept = {name: values[name] for name in ("kind", "v", "rev")}
        self.store(key | kept | {"requests": {"N": str(taken + 1)}}, "UpdateItem")
        return {}

    def GetItem(self, request: Json) -> Json:
        found = self._find([request["Key"]])
        self.calls.append(Call("GetItem", reads=billing.read_units(found, consistent=True)))
        return {"Item": found[0]} if found else {}

    def BatchGetItem(self, request: Json) -> Json:
        [(table, wanted)] = request["RequestItems"].items()
        found = self._find(wanted["Keys"])
        self.calls.append(Call("BatchGetItem", reads=sum(billing.read_units([one], consistent=True) for one in found)))
        if "ProjectionExpression" in wanted:  # A projection is still billed on the whole item.
            found = [{name: item[name] for name in ("pk", "sk", "status")} for item in found]
        return {"Responses": {table: found}}

    def _find(self, keys: list[Item]) -> list[Item]:
        return [self.items[key] for key in map(_key, keys) if key in self.items]

    def Query(self, request: Json) -> Json:
        if "IndexName" in request:
            return self._query_index(request)
        pk = request["ExpressionAttributeValues"][":pk"]["S"]
        found = [self.items[key] for key in sorted(key for key in self.items if key.startswith(pk))]
        self.calls.append(Call("Query", reads=billing.read_units(found, consistent=True)))
        return {"Items": found}

    def _query_index(self, request: Json) -> Json:
        index = next(index for index in self.indexes if index.name == request["IndexName"])
        values = {name: _plain(value) for name, value in request["ExpressionAttributeValues"].items()}
        partition, forwards = self._partitions[index.name, values[":pk"]], request["ScanIndexForward"]
        low, high = bisect_left(partition, (values[":low"], "")), bisect_right(partition, (values[":high"], "~"))
        if start := request.get("ExclusiveStartKey"):
            place = self._locate(index, start)[1]
            low, high = (bisect_right(partition, place), high) if forwards else (low, bisect_left(partition, place))
        places = partition[low:high][:: 1 if forwards else -1][: request["Limit"]]
        page = [index.entry(self.items[pk]) or {} for _, pk in places]
        self.calls.append(Call("Query", reads=billing.read_units(page, consistent=False)))
        return {"Items": page} | ({"LastEvaluatedKey": page[-1]} if len(page) == request["Limit"] else {})

    def Scan(self, request: Json) -> Json:
        start = int(request.get("ExclusiveStartKey", {}).get("position", {}).get("N", 0))
        page = list(self.items.values())[start : start + _SCAN_PAGE]
        self.calls.append(Call("Scan", reads=billing.read_units(page, consistent=True)))
        more = {"LastEvaluatedKey": {"position": {"N": str(start + _SCAN_PAGE)}}}
        return {"Items": page} | (more if len(page) == _SCAN_PAGE else {})

    def GetSecretValue(self, request: Json) -> Json:
        self.calls.append(Call("GetSecretValue"))
        return {"SecretString": self.secrets[request["SecretId"]], "VersionId": "1"}

    def SendMessageBatch(self, request: Json) -> Json:
        self.calls.append(Call("SendMessageBatch", messages=len(request["Entries"])))
        self.queue += (entry["MessageBody"] for entry in request["Entries"])
        return {}

    def GetQueueAttributes(self, request: Json) -> Json:
        self.calls.append(Call("GetQueueAttributes"))
        return {"Attributes": {"ApproximateNumberOfMessages": str(len(self.queue))}}

    def GetMetricStatistics(self, request: Json) -> Json:
        self.calls.append(Call("GetMetricStatistics"))
        return {"Datapoints": []}

    def s3(self, method: str, key: str, query: dict[str, str], body: bytes) -> bytes:
        self.calls.append(Call(f"{method.title()}Object" if key else "ListObjectsV2"))
        if not key:
            keys = sorted(key for key in self.objects if key.startswith(query["prefix"]) and key > query["start-after"])
            listed = "".join(
                f"<Contents><Key>{key}</Key><Size>{len(self.objects[key])}</Size></Contents>"
                for key in keys[: int(query["max-keys"])]
            )
            return f"<ListBucketResult>{listed}</ListBucketResult>".encode()
        if method == "GET":
            return self.objects[key]
        if method == "PUT":
            self.objects[key] = body
        else:
            del self.objects[key]
        return b""


def _key(item: Item) -> str:
    return job_key(item["pk"]["S"], item.get("sk", {}).get("S", ONLY_ITEM))


def _plain(attribute: dict[str, str]) -> Any:
    return float(attribute["N"]) if "N" in attribute else attribute["S"]
