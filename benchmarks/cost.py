"""A model of the bill and of the limits, from the calls, items and log lines of the real functions."""

import json
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from benchmarks import billing, prices, report, samples
from benchmarks.endpoint import CANARY_POST
from benchmarks.prices import MILLION, Usage, added, dollars, usage_of
from benchmarks.report import Target
from benchmarks.rig import Function, Json, Rig, batch_of, indexes_of
from benchmarks.services import Call
from webhook_inbox.aws.clients import Clients
from webhook_inbox.catch_up import schedule
from webhook_inbox.config import CANARY
from webhook_inbox.runtime.services import Services
from webhook_inbox.runtime.store import Store
from webhook_inbox.tools.isolation import dummy_session
from webhook_inbox.units import HOUR, MINUTE

_RUNS_A_MONTH = 730 * 60
_RUNS_A_CANARY = 5
_SAMPLES = 10
# Lambda polls an empty queue on five connections, and each poll lasts 20 seconds.
_IDLE_POLLS = 5 * 3 * _RUNS_A_MONTH
# One DynamoDB partition, and a new on-demand table, can take this many write units a second.
_PARTITION_WRITES, _NEW_TABLE_WRITES = 1000, 4000
# By default, one table may take this many write units a second.
_TABLE_QUOTA = 40_000
_FEATURES = {
    "A named handler, in place of the default one": "with.name",
    "Two named handlers": "with.two.names",
    "A `rate`, apart from the worker's sleep": "with.rate",
    "`concurrency`, while a turn is free": "with.concurrency",
    "One retry": "with.retry",
    "`entity`": "with.entity",
    "`entity` and `cancel_on`": "with.cancel_on",
    "No handler, and a `cancel_on` that matches it": "invoice.voided",
    "A `once` step": "with.once",
    "A `once` step with a key": "with.key",
}
# These features should add at most this many dollars to a million events.
_MOST_FOR = {"with.name": 0.1, "with.two.names": 13, "with.rate": 9, "with.retry": 7.5}
# SQS delays by whole seconds, and a worker sleeps for the rest of the time until a rate's slot. This is the mean.
_SLEEP_BEFORE_A_SLOT = 0.5
# We assume this many events on a page of a sender's list, and that a run waits this many seconds for its API.
_PAGE, _SENDER_API_WAIT = 100, 1


class _Meter:
    """Takes events through both functions, each in an invocation of its own, which is the dearest way."""

    def __init__(self, rig: Rig, receiver: Function, processor: Function) -> None:
        self._rig, self._receiver, self._processor = rig, receiver, processor
        self._indexes, template = indexes_of(rig.project), rig.project.template()
        self.receiver_memory: int = template["Resources"]["Receiver"]["Properties"]["MemorySize"]
        self.processor_memory: int = template["Parameters"]["ProcessorMemory"]["Default"]
        clients = Clients(dummy_session(), endpoint=rig.url)
        expired_at = time.time() + 2 * rig.project.config().retention
        self._later = Store(clients, rig.stack_of(rig.project), lambda: expired_at)
        self.item_bytes = 0

    def mean(self, source: str, body: Callable[[], bytes | None]) -> Usage:
        self._one(source, body())  # The first event is left out, since it also reads a secret.
        return added(*(self._one(source, body()) for _ in range(_SAMPLES)), times=1 / _SAMPLES)

    def _one(self, source: str, body: bytes | None) -> Usage:
        endpoint = self._rig.endpoint
        endpoint.reset()
        received = self._receiver.deliver(self._rig.signed(source, body))
        [arrived] = endpoint.take_stream()
        runs = self._rig.processed(self._processor, batch_of([arrived]))
        item, *_ = items = endpoint.items_of(arrived["pk"]["S"])
        self.item_bytes = billing.size(item)
        kept: Usage = {
            prices.STORAGE: sum(billing.stored_bytes(each, self._indexes) for each in items),
            prices.RECOVERY: sum(map(billing.stored_bytes, items)),
        }
        if "s3_key" in item:
            kept |= {prices.S3_STORAGE: endpoint.object_size(item["s3_key"]["S"]), **self._removal(item["pk"]["S"])}
        processed = (usage_of(run, self.processor_memory) for run in runs)
        return added(usage_of(received, self.receiver_memory), *processed, kept)

    def _removal(self, pk: str) -> Usage:
        """Return the calls with which the watchdog removes a body from S3, once its retention is over."""
        for event in self._later.table.events([pk]):
            self._later.clean(event)
        return prices.billed(self._rig.endpoint.take_calls())


def model(rig: Rig) -> list[Target]:
    with rig.ours("Receiver") as receiver, rig.ours("Processor") as processor:
        meter = _Meter(rig, receiver, processor)
        event = meter.mean("stripe", samples.stripe_event)
        rest, http = _per_million(event)
        _by_size(meter)
        features = _by_feature(meter, event)
        canary = meter.mean(CANARY, lambda: None)
        _catch_up(rig, receiver, meter.processor_memory)
    idle = _idle(rig, canary)
    _limits(rig, event)
    return [
        report.limit("Dollars a million events, REST gateway (modelled)", [rest], 11, digits=2),
        report.limit("Dollars a million events, HTTP gateway (modelled)", [http], 8.5, digits=2),
        report.limit("Dollars an idle month, without the dashboard (modelled)", [idle], 7.5, digits=2),
        *features,
    ]


def _through(gateway: prices.Price, event: Usage) -> float:
    return dollars(added({gateway: 1}, event, times=MILLION))


def _rows(usage: Usage, times: int = 1) -> list[tuple[str, ...]]:
    return [
        (price.name, f"{amount:,.0f}" if amount > 99 else f"{amount:.3g}", str(price), f"{cost:.2f}")
        for price, amount in usage.items()
        for cost in [dollars({price: amount * times})]
    ]


def _per_million(event: Usage) -> tuple[float, float]:
    rows = _rows({prices.REST: 1, prices.HTTP: 1} | event, MILLION)
    report.table("A million events", ("Item", "For one event", "Price", "Dollars a million"), rows)
    return _through(prices.REST, event), _through(prices.HTTP, event)


def _by_size(meter: _Meter) -> None:
    rows = []
    for lines in (8, 40, 64, 160, 1400):
        event = meter.mean("stripe", lambda: samples.stripe_event(lines=lines))  # noqa: B023
        units = event[prices.TABLE_WRITES] + event[prices.INDEX_WRITES]
        size = len(samples.stripe_event(lines=lines)) / 1024
        place = "S3" if prices.S3_PUTS in event else "The item"
        rows.append(
            (f"{size:.0f}", place, f"{meter.item_bytes:,}", f"{units:.0f}", f"{_through(prices.REST, event):.0f}")
        )
    report.table(
        "By size of body", ("Body, KB", "Kept in", "Item, bytes", "Write units", "Dollars a million, REST"), rows
    )


def _by_feature(meter: _Meter, plain: Usage) -> list[Target]:
    rows, targets = [], []
    for name, kind in _FEATURES.items():
        extra = (dollars(meter.mean("stripe", partial(samples.stripe_event, kind))) - dollars(plain)) * MILLION
        rows.append((name, f"{extra:.2f}"))
        if kind in _MOST_FOR:
            targets.append(report.limit(f"Dollars more a million: {name}", [extra], _MOST_FOR[kind], digits=2))
    sleep = dollars({prices.DURATION: _SLEEP_BEFORE_A_SLOT * meter.processor_memory / 1024}) * MILLION
    rows.append(("The worker's sleep before a slot of a `rate`, at most", f"{sleep:.2f}"))
    report.table("What a feature adds", ("Each event has", "Dollars more a million"), rows)
    return targets


def _catch_up(rig: Rig, receiver: Function, megabytes: int) -> None:
    """Report the cost of catch-up runs that list nothing, and of a page of events that were all delivered."""
    config = rig.project.config()
    operator = Services(config, rig.stack_of(rig.project), Clients(dummy_session(), endpoint=rig.url))

    def run(name: str, ids: Sequence[str]) -> Usage:
        with rig.ours("Processor", LISTED=" ".join(ids)) as processor:
            for warmth in ("cold", "warm"):
                request = schedule.Request("listed", f"{name}-{warmth}", since=time.time() - HOUR / 2)
                rig.endpoint.take_calls()
                operator.store.add(schedule.event_for(operator, request))
                asked = prices.billed(rig.endpoint.take_calls())
                runs = rig.processed(processor, batch_of(rig.endpoint.take_stream()))
        if f'"listed":{len(ids)},"missing":0' not in runs[-1].log:
            raise RuntimeError(f"Catch-up did not list the events:\n{runs[-1].log}")
        waiting: Usage = {prices.DURATION: _SENDER_API_WAIT * megabytes / 1024}
        return added(asked, waiting, *(usage_of(each, megabytes) for each in runs))

    bodies = [samples.stripe_event() for _ in range(_PAGE)]
    rig.received(receiver, bodies, "listed")
    empty, page = dollars(run("empty", [])), dollars(run("page", [json.loads(body)["id"] for body in bodies]))
    settings = config.source("listed").catch_up
    runs_a_month = _RUNS_A_MONTH * MINUTE / (settings.every if settings else 0)
    listed = (page - empty + dollars({prices.DURATION: _SENDER_API_WAIT * megabytes / 1024})) / _PAGE
    rows = [
        ("A month of runs, for one source", f"{empty * runs_a_month:.2f}"),
        ("A million events checked", f"{listed * MILLION:.2f}"),
    ]
    report.table("Catch-up", ("Work", "Dollars"), rows)


def _idle(rig: Rig, canary: Usage) -> float:
    """Report the cost of an idle month, and return it in dollars without the dashboard."""
    resources = rig.starter.template()["Resources"]
    rig.endpoint.reset()
    with rig.ours("Watchdog", rig.starter) as watchdog:
        run = [watchdog({}) for _ in range(3)][-1]
    standing: Usage = {
        prices.DASHBOARDS: len(_of_type(resources, "AWS::CloudWatch::Dashboard")),
        prices.SQS: _IDLE_POLLS,
        prices.METRICS: len(metrics_in(run.log)),
        prices.SECRETS: len(_of_type(resources, "AWS::SecretsManager::Secret")),
        prices.ALARMS: sum(map(alarmed_metrics, _of_type(resources, "AWS::CloudWatch::Alarm"))),
    }
    megabytes = resources["Watchdog"]["Properties"]["MemorySize"]
    runs = added(usage_of(run, megabytes), times=_RUNS_A_MONTH)
    # Both the watchdog and the receiver read the canary's key.
    sending = run._replace(cpu=0, log="", calls=[Call(CANARY_POST), Call("GetSecretValue"), Call("GetSecretValue")])
    sent = usage_of(sending, megabytes) | {prices.INVOCATIONS: 0, prices.REST: 1}
    canaries = added(sent, canary, times=_RUNS_A_MONTH / _RUNS_A_CANARY)
    total = dollars(added(standing, runs, canaries))
    rows = [
        *_rows(standing),
        *((f"Watchdog: {name}", *rest) for name, *rest in _rows(runs)),
        ("Canaries, each priced as an event", f"{canaries[prices.REST]:,.0f}", "", f"{dollars(canaries):.2f}"),
        ("**Total**", "", "", f"**{total:.2f}**"),
    ]
    report.table("An idle month", ("Item", "Amount", "Price", "Dollars"), rows)
    print(f"An idle run of the watchdog is modelled at {prices.seconds_of(run, megabytes):.2f} s.", end="\n\n")
    return total - dollars({prices.DASHBOARDS: standing[prices.DASHBOARDS]})


def _of_type(resources: Json, kind: str) -> list[Json]:
    return [resource["Properties"] for resource in resources.values() if resource["Type"] == kind]


def alarmed_metrics(alarm: Json) -> int:
    return sum("MetricStat" in each for each in alarm["Metrics"]) if "Metrics" in alarm else 1


def metrics_in(log: str) -> set[tuple[Any, ...]]:
    """Return the billed metrics in a log. CloudWatch bills each name once for each combination of dimensions."""
    return {
        (metric["Name"], *((name, line[name]) for name in dimensions))
        for line in map(json.loads, log.splitlines())
        for directive in line.get("_aws", {}).get("CloudWatchMetrics", ())
        for metric in directive["Metrics"]
        for dimensions in directive["Dimensions"]
    }


def _limits(rig: Rig, event: Usage) -> None:
    shards, table_writes = rig.project.config().shards, event[prices.TABLE_WRITES]
    rate = rig.project.template()["Parameters"]["RateLimit"]["Default"]
    due_writes = event[prices.INDEX_WRITES] - 1  # The remaining index write goes to the timeline.
    limits = [
        (rate, "The gateway's throttle", "`RateLimit` and `BurstLimit`"),
        (_NEW_TABLE_WRITES / table_writes, "A new table's write units", "Growing gradually, or warm throughput"),
        (_PARTITION_WRITES * shards / due_writes, f"The `due` index's {shards} keys", "`shards`"),
        (_PARTITION_WRITES * shards, f"One source's {shards} keys in the `timeline` index", "`shards`"),
        (_TABLE_QUOTA / table_writes, "The account's write units for one table", "Service Quotas"),
    ]
    rows = ((f"{events:,.0f}", *words) for events, *words in sorted(limits))
    report.table("Limits on intake", ("Events a second", "Limit", "Lifted by"), rows)
