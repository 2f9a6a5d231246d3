"""The services of AWS that the simulation needs, in memory. test_model.py compares their answers with moto's."""

import heapq
import io
import itertools

from webhook_inbox.alerts import topic
from webhook_inbox.tools.local.expressions import refusal
from webhook_inbox.tools.local.table import EmulatedTable


class LaggingTable(EmulatedTable):
    """The table of local mode, with indexes that show each write only after `lag()` seconds."""

    def __init__(self, declaration, clock):
        super().__init__(declaration)
        self.lag = lambda: 0
        self._clock = clock
        self._unindexed, self._indexed_at, self._order = [], {}, itertools.count()

    def update_indexes(self, key, item):
        """Put the write off. Writes to one item still reach the indexes in order."""
        self._indexed_at[key] = max(self._indexed_at.get(key, 0), self._clock() + self.lag())
        heapq.heappush(self._unindexed, (self._indexed_at[key], next(self._order), key, item))

    def query(self, **request):
        while self._unindexed and self._unindexed[0][0] <= self._clock():
            *_, key, item = heapq.heappop(self._unindexed)
            super().update_indexes(key, item)
        return super().query(**request)

    def expire(self):
        super().expire(self._clock())


class DynamoDB:
    """Passes each request to the table that it names. Transactions are only ever on the first."""

    def __init__(self, tables):
        self._tables, self._first = tables, next(iter(tables))

    def allows(self, **put):
        return self._tables[self._first].allows(**put)

    def __getattr__(self, operation):
        def call(**request):
            name = request.get("TableName") or next(iter(request.get("RequestItems", [self._first])))
            return getattr(self._tables[name], operation)(**request)

        return call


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
