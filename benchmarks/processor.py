"""Our processor beside the usual one, on full batches, with handlers that do nothing."""

from collections import defaultdict
from contextlib import ExitStack

from benchmarks import report, samples
from benchmarks.report import Target, spread
from benchmarks.rig import Invoked, Json, Rig

BATCH = 100
_ROUNDS = 7
_OURS, _THREADED, _USUAL = "Webhook Inbox", "Webhook Inbox, `threads=8`", "Usual"


def throughput(rig: Rig) -> list[Target]:
    runs = defaultdict(list)
    with ExitStack() as stack:
        ours, usual = stack.enter_context(rig.ours("Receiver")), stack.enter_context(rig.usual("receiver"))
        pairs = {
            _OURS: (ours, stack.enter_context(rig.ours("Processor"))),
            _THREADED: (ours, stack.enter_context(rig.ours("Processor", THREADS="8"))),
            _USUAL: (usual, stack.enter_context(rig.usual("processor"))),
        }
        for size in (BATCH // 10, *[BATCH] * _ROUNDS):
            batches = {name: rig.received(receiver, events(size)) for name, (receiver, _) in pairs.items()}
            for name, (_, processor) in pairs.items():
                runs[name].append(finished(processor(batches[name]), batches[name]))
        for count in (1, BATCH):  # The first event of a type costs an extra write, to tell the owner.
            unhandled = pairs[_OURS][1](rig.received(ours, events(count, "invoice.created")))
    warm = {name: runs[name][1:] for name in runs}
    rates = {name: [BATCH / run.wall for run in warm[name]] for name in warm}
    rows = ((name, spread(rates[name]), spread((run.cpu for run in warm[name]), 1000 / BATCH, 2)) for name in warm)
    report.table("Processor", ("Processor", "Events a second", "CPU for an event, ms"), rows)
    return [
        report.ratio("Processor, times the usual one's events a second", rates[_OURS], rates[_USUAL], 1.5),
        report.ratio("The same with `threads=8`", rates[_THREADED], rates[_USUAL], 4),
        report.limit("Writes for a handled event", [_writes(warm[_OURS][-1])], 2),
        report.limit("Writes for an unhandled one", [_writes(unhandled)], 1),
    ]


def events(count: int, type: str = "invoice.paid") -> list[bytes]:
    return [samples.stripe_event(type) for _ in range(count)]


def finished(run: Invoked, batch: Json) -> Invoked:
    check_done([run], batch)
    return run


def check_done(runs: list[Invoked], batch: Json) -> None:
    """Both processors log a line that ends in "done" for each job that they finish."""
    if (done := sum(run.log.count('done"') for run in runs)) < len(batch["Records"]):
        raise RuntimeError(f"Only {done} of {len(batch['Records'])} events were done. Is the machine busy?")


def _writes(run: Invoked) -> float:
    return sum(bool(call.table_writes) for call in run.calls) / BATCH
