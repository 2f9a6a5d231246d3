"""AWS's list prices in us-east-1, before any free tier, and what a function's work comes to at them."""

import math
from collections import Counter
from typing import NamedTuple

from benchmarks.endpoint import CANARY_POST, LATENCY
from benchmarks.rig import Invoked
from benchmarks.services import Call

MILLION = 1_000_000
GB = 1024**3
# Lambda gives a function one whole CPU at this size, and a share of one below it.
ONE_CPU_MB = 1769
# CloudWatch bills this many extra bytes for each line. With our template, Lambda adds no lines unless a call fails.
_LINE_OVERHEAD = 26


class Price(NamedTuple):
    name: str
    dollars: float
    per: int
    unit: str

    def __str__(self) -> str:
        figure = f"{self.dollars:.2f}" if round(self.dollars, 2) == self.dollars else f"{self.dollars:.10f}".rstrip("0")
        return f"${figure} {self.unit}"


REST = Price("REST API requests", 3.50, MILLION, "a million")
HTTP = Price("HTTP API requests", 1.00, MILLION, "a million")
INVOCATIONS = Price("Lambda invocations", 0.20, MILLION, "a million")
DURATION = Price("Lambda GB-seconds", 0.0000166667, 1, "each")
TABLE_WRITES = Price("Write units, table", 0.625, MILLION, "a million")
INDEX_WRITES = TABLE_WRITES._replace(name="Write units, indexes")
READS = Price("Read units", 0.125, MILLION, "a million")
STORAGE = Price("Bytes in the table and indexes", 0.25, GB, "a GB-month")
RECOVERY = Price("Bytes under point-in-time recovery", 0.20, GB, "a GB-month")
LOGS = Price("Bytes of logs written", 0.50, GB, "a GB")
LOGS_KEPT = Price("Bytes of logs kept", 0.03, GB, "a GB-month")
S3_PUTS = Price("S3 puts and lists", 5.00, MILLION, "a million")
S3_GETS = Price("S3 gets", 0.40, MILLION, "a million")
S3_STORAGE = Price("Bytes in S3", 0.023, GB, "a GB-month")
SECRET_READS = Price("Reads of secrets", 5.00, MILLION, "a million")
SQS = Price("SQS requests", 0.50, MILLION, "a million")  # This includes the surcharge for a fair queue.
SECRETS = Price("Secrets", 0.40, 1, "a month")
METRICS = Price("Custom metrics", 0.30, 1, "a month")
ALARMS = Price("Metrics under an alarm", 0.10, 1, "a month")
DASHBOARDS = Price("Dashboards", 3.00, 1, "a month")

_BY_THE_CALL = {
    "PutObject": S3_PUTS,
    "ListObjectsV2": S3_PUTS,
    "GetObject": S3_GETS,
    "GetSecretValue": SECRET_READS,
    "SendMessageBatch": SQS,
    "GetQueueAttributes": SQS,
}

# These calls are assumed to take this many seconds, which is longer than a call to DynamoDB.
_WAITS = {
    **dict.fromkeys(("PutObject", "GetObject", "DeleteObject", "ListObjectsV2", "GetSecretValue", "Publish"), 0.04),
    **dict.fromkeys(("SendMessageBatch", "GetQueueAttributes"), 0.02),
    CANARY_POST: 0.5,  # The post opens a connection, and often meets a cold receiver.
}

Usage = dict[Price, float]


def seconds_of(run: Invoked, megabytes: int) -> float:
    """Estimate a run's duration: its CPU time on its share of a CPU, plus a wait for each call, even parallel ones."""
    return run.cpu / min(1, megabytes / ONE_CPU_MB) + sum(_WAITS.get(call.operation, LATENCY) for call in run.calls)


def usage_of(run: Invoked, megabytes: int) -> Usage:
    logged = len(run.log.encode()) + run.log.count("\n") * _LINE_OVERHEAD
    duration = math.ceil(seconds_of(run, megabytes) * 1000) / 1000 * megabytes / 1024
    return {INVOCATIONS: 1, DURATION: duration, **billed(run.calls), LOGS: logged, LOGS_KEPT: logged}


def billed(calls: list[Call]) -> Usage:
    requests = Counter(_BY_THE_CALL[call.operation] for call in calls if call.operation in _BY_THE_CALL)
    requests[SQS] += 2 * sum(call.messages for call in calls)  # Lambda receives each message, and then deletes it.
    return {
        TABLE_WRITES: sum(call.table_writes for call in calls),
        INDEX_WRITES: sum(call.index_writes for call in calls),
        READS: sum(call.reads for call in calls),
        **requests,
    }


def added(*usages: Usage, times: float = 1) -> Usage:
    prices = dict.fromkeys(price for usage in usages for price in usage)
    return {price: total for price in prices if (total := times * sum(usage.get(price, 0) for usage in usages))}


def dollars(usage: Usage) -> float:
    return sum(price.dollars * amount / price.per for price, amount in usage.items())
