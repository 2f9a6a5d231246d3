"""Everything that has no target: each sender, large and odd bodies, batches, handlers' features, the fixture."""

import time
from collections.abc import Callable, Iterable
from functools import partial
from statistics import median

from msgspec.structs import replace

from benchmarks import processor, report, samples
from benchmarks.processor import BATCH
from benchmarks.rig import Function, Invoked, Rig
from webhook_inbox import App
from webhook_inbox.senders import receive
from webhook_inbox.senders.compose.sign import compose
from webhook_inbox.senders.declare import catalogue
from webhook_inbox.senders.verify.keys import local_certificates

# The largest size is just under the default `max_body`.
_SIZES = {"1 KB": 1000, "100 KB": 100_000, "1 MB": 1_000_000, "4 MB": 4_000_000}
_ROUNDS = 3


def _cpu(runs: Iterable[Invoked]) -> float:
    return median(run.cpu for run in runs) * 1000


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def senders(rig: Rig) -> None:
    """Time the receiver with each sender.

    A bundle trusts no generated certificate, so PayPal's check is timed alone, for all senders that need one.
    """
    cold, warm = {}, {}
    for name in (name for name, entry in catalogue.builtin().items() if not entry.sender.signer):
        events = [rig.signed(name) for _ in range(20)]
        with rig.ours("Receiver") as receiver:
            first, *rest = map(receiver.deliver, events)
        cold[name], warm[name] = first.total_cpu * 1000, _cpu(rest)
    slowest = sorted({*sorted(cold, key=cold.__getitem__)[-3:], *sorted(warm, key=warm.__getitem__)[-3:]})
    rows = [
        (f"Median of {len(cold)}", f"{median(cold.values()):.0f}", f"{median(warm.values()):.1f}"),
        *((name, f"{cold[name]:.0f}", f"{warm[name]:.1f}") for name in slowest),
        ("paypal, its check alone", "", f"{_paypal(rig) * 1000:.1f}"),
    ]
    report.table("Senders, and the slowest of them", ("Sender", "Cold, CPU ms", "Warm, CPU ms"), rows)


def _paypal(rig: Rig) -> float:
    sender, keys, now = catalogue.entry("paypal").sender, [rig.keys["paypal"]], time.time()
    delivery = compose(sender, keys[0], url="https://hooks.example.com/paypal", now=now)
    return median(_seconds(partial(receive, sender, delivery, keys, now, local_certificates(keys))) for _ in range(20))


def bodies(rig: Rig) -> None:
    rows = []
    with rig.ours("Receiver") as receiver, rig.ours("Processor") as handler:
        for shape, make in samples.SHAPES.items():
            columns = [_stages(rig, receiver, handler, partial(make, size)) for size in _SIZES.values()]
            rows += [(shape, stage, *(f"{column[stage]:,.0f}" for column in columns)) for stage in columns[0]]
        rows.append(("", "Receiver's peak memory, MB", "", "", "", f"{receiver.peak_megabytes():.0f}"))
    report.table("Bodies", ("Body", "CPU, ms", *_SIZES), rows)


def _stages(rig: Rig, receiver: Function, handler: Function, make: Callable[[], bytes]) -> dict[str, float]:
    def receiving(source: str) -> float:
        return _cpu(receiver.deliver(rig.signed(source, make())) for _ in range(_ROUNDS))

    def processing(source: str) -> float:
        batches = (rig.received(receiver, [make()], source) for _ in range(_ROUNDS))
        return _cpu(processor.finished(handler(batch), batch) for batch in batches)

    rig.endpoint.reset()
    return {
        "Receive": receiving("stripe"),
        "Receive with `keep`": receiving("kept"),
        "Process": processing("stripe"),
        "Process with `mask`": processing("masked"),
    }


def formats(rig: Rig) -> None:
    rows = []
    with rig.ours("Receiver") as receiver:
        for content_type, make in samples.FORMATS.items():
            for stage, source in {"Receive": "timestamped", "Receive with `keep`": "kept-sku"}.items():
                rig.endpoint.reset()
                events = ([rig.signed(source, make(size), content_type)] * _ROUNDS for size in _SIZES.values())
                rows.append((content_type, stage, *(f"{_cpu(map(receiver.deliver, each)):,.0f}" for each in events)))
    report.table("Other formats", ("Body", "CPU, ms", *_SIZES), rows)


def batches(rig: Rig) -> None:
    rows = []
    for size in (10, 100, 200, 2000, 10_000):
        rig.endpoint.reset()
        event = rig.signed("sendgrid", samples.batch(size))
        with rig.ours("Receiver") as receiver:
            run = receiver.deliver(event)
        spooled = "yes" if any(call.operation == "PutObject" for call in run.calls) else "no"
        rows.append((f"{size:,}", f"{run.total_cpu * 1000:,.0f}", f"{run.total_wall * 1000:,.0f}", spooled))
    report.table("A batch on a cold receiver", ("Events", "CPU, ms", "Elapsed, ms", "Spooled"), rows)


def watchdog(rig: Rig) -> None:
    brief = replace(rig.starter.config(), retention=1)
    with rig.ours("Watchdog", rig.starter) as small, rig.ours("Watchdog") as large, rig.ours("Receiver") as receiver:
        rig.endpoint.reset()
        runs = {"Idle": [small({}) for _ in range(2)][-1]}
        receiver.deliver(rig.signed("sendgrid", samples.batch(2000)))
        runs["A spooled batch of 2,000"] = small({})
        rig.endpoint.reset([samples.finished(brief, number) for number in range(1000)])
        runs["1,000 payloads past a short retention"] = small({})
        rig.endpoint.reset()
        runs[f"Idle, with {len(rig.project.config().sources)} sources"] = [large({}) for _ in range(2)][-1]
    rows = ((name, f"{run.wall:.2f}", f"{run.cpu:.2f}", f"{len(run.calls):,}") for name, run in runs.items())
    report.table("One run of the watchdog", ("Work", "Elapsed, s", "CPU, s", "AWS calls"), rows)


def handlers(rig: Rig) -> None:
    kinds = {
        "Nothing": "invoice.paid",
        "A pydantic model": "with.model",
        "`once`": "with.once",
        "`once` with a key": "with.key",
        "`entity`": "with.entity",
        "A `name`": "with.name",
        "`rate`": "with.rate",
        "`concurrency`": "with.concurrency",
        "One retry": "with.retry",
    }
    rows = []
    with rig.ours("Receiver") as receiver, rig.ours("Processor") as handler:
        handler(rig.received(receiver, processor.events(1)))
        for name, kind in kinds.items():
            batch = rig.received(receiver, processor.events(BATCH, kind))
            processor.check_done(runs := rig.processed(handler, batch), len(batch["Records"]))
            calls, seconds = [call for run in runs for call in run.calls], sum(run.wall for run in runs)
            writes = sum(call.table_writes + call.index_writes for call in calls) / BATCH
            rows.append((name, f"{BATCH / seconds:.0f}", f"{len(calls) / BATCH:.1f}", f"{writes:.0f}"))
    report.table("Handlers", ("A handler with", "Events a second", "AWS calls each", "Write units each"), rows)


def fixture(rig: Rig) -> None:
    from webhook_inbox.tools.local.fixture import Inbox  # moto is slow to import.

    app = App()
    app.on("payments")(lambda event: None)
    inbox = Inbox(rig.starter, app)
    steps: dict[str, Callable[[], object]] = {
        "First `send`": lambda: inbox.send("payments"),
        "100 more": lambda: [inbox.send("payments") for _ in range(100)],
        '`advance("1h")` after those': lambda: inbox.advance("1h"),
        "900 more": lambda: [inbox.send("payments") for _ in range(900)],
        '`advance("1h")` after all of them': lambda: inbox.advance("1h"),
        "The next test's fixture, and its first `send`": lambda: Inbox(rig.starter, app).send("payments"),
    }
    report.table("The test fixture", ("Step", "Seconds"), ((name, f"{_seconds(steps[name]):.2f}") for name in steps))
