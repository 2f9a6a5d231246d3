"""The table's stream and Lambda's mapping, as template.yaml sets it."""

import zlib
from base64 import b64encode
from collections import deque

from webhook_inbox.tools.local.engine import stream_filter
from webhook_inbox.units import DAY

# Lambda polls four times a second. The model waits this long before every batch, even when it is behind.
POLL = 0.25
RETENTION = DAY


class Stream:
    def __init__(self, scheduler, mapping, shards, invoke):
        """`invoke(shard, event)` says whether the invocation succeeded."""
        self._scheduler, self._mapping, self._invoke = scheduler, mapping, invoke
        self._passes_filter = stream_filter(mapping)
        self._shards, self._polling = [deque() for _ in range(shards)], set()
        self._enabled = True
        self.delays = lambda: (0,)
        """This returns a delay for each copy of a new record. No copies means that the record is lost."""

    @property
    def idle(self):
        return not self._polling

    def enable(self, enabled):
        self._enabled = enabled
        for shard in range(len(self._shards)):
            self._start(shard)

    def add(self, item):
        if self._passes_filter(item):
            image = dict(item)
            if "body" in item:
                image["body"] = {"B": b64encode(item["body"]["B"]).decode()}
            record = {"dynamodb": {"NewImage": image}}
            shard = zlib.crc32(item["pk"]["S"].encode()) % len(self._shards)
            for delay in self.delays():
                self._scheduler.spawn(lambda: self._append(shard, record), after=delay)

    def _append(self, shard, record):
        self._shards[shard].append((self._scheduler.now, record))
        self._start(shard)

    def _start(self, shard):
        if self._enabled and shard not in self._polling:
            self._polling.add(shard)
            self._scheduler.spawn(lambda: self._poll(shard))

    def _poll(self, shard):
        records = self._shards[shard]
        while records and self._enabled:
            self._scheduler.sleep(POLL)
            while records and records[0][0] < self._scheduler.now - RETENTION:
                records.popleft()
            batch = [records.popleft()[1] for _ in range(min(self._mapping["BatchSize"], len(records)))]
            for _ in range(1 + self._mapping["MaximumRetryAttempts"]):
                if not batch or self._invoke(shard, {"Records": batch}):
                    break
                self._scheduler.sleep(POLL)
        self._polling.remove(shard)
