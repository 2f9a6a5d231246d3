"""Our processor beside the usual one, with handlers that do nothing: on full batches, and from cold."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial

from benchmarks import report, samples, tls
from benchmarks.report import Target, spread
from benchmarks.rig import Invoked, Json, Rig

BATCH = 100
_ROUNDS = 7
_COLD_ROUNDS = 15
_OURS, _NAMED, _TWO = "Webhook Inbox", "Webhook Inbox, a named handler", "Webhook Inbox, two named handlers"
_THREADED, _USUAL, _USUAL_TWO = "Webhook Inbox, `threads=8`", "Usual", "Usual, two handlers"


def throughput(rig: Rig) -> list[Target]:
    """Each batch is timed by adding up all the invocations that it leads to."""
    rounds = defaultdict[str, list[list[Invoked]]](list)
    with ExitStack() as stack:
        ours = stack.enter_context(rig.ours("Receiver")), stack.enter_context(rig.ours("Processor"))
        threaded = ours[0], stack.enter_context(rig.ours("Processor", THREADS="8"))
        usual = stack.enter_context(rig.usual("receiver")), stack.enter_context(rig.usual("processor"))
        cases = {
            _OURS: (ours, "invoice.paid"),
            _NAMED: (ours, "with.name"),
            _THREADED: (threaded, "invoice.paid"),
            _USUAL: (usual, "invoice.paid"),
            _TWO: (ours, "with.two.names"),
            _USUAL_TWO: (usual, "with.two.names"),
        }
        for size in (BATCH // 10, *[BATCH] * _ROUNDS):
            batches = {name: rig.received(pair[0], events(size, type)) for name, (pair, type) in cases.items()}
            for name, (pair, type) in cases.items():
                rounds[name].append(rig.processed(pair[1], batches[name]))
                check_done(rounds[name][-1], size * (2 if type == "with.two.names" else 1))
        for count in (1, BATCH):  # The first event of a type costs an extra write, to tell the owner.
            unhandled = rig.processed(ours[1], rig.received(ours[0], events(count, "invoice.created")))
        rated = rig.processed(ours[1], rig.received(ours[0], events(BATCH, "with.rate")))
        check_done(rated, BATCH)
    warm = {name: rounds[name][1:] for name in rounds}
    rates = {name: [BATCH / sum(run.wall for run in runs) for runs in warm[name]] for name in warm}
    cpu = {name: [sum(run.cpu for run in runs) for runs in warm[name]] for name in warm}
    rows = (
        (name, spread(rates[name]), spread(cpu[name], 1000 / BATCH, 2), f"{_calls(warm[name][-1]):.1f}")
        for name in warm
    )
    report.table("Processor", ("Processor", "Events a second", "CPU for an event, ms", "Calls for an event"), rows)
    return [
        report.ratio("Processor, times the usual one's events a second", rates[_OURS], rates[_USUAL], 1.5),
        report.ratio("The same with a named handler", rates[_NAMED], rates[_USUAL], 1.5),
        report.ratio("The same with two handlers on both sides", rates[_TWO], rates[_USUAL_TWO], 1.2),
        report.ratio("The same with one handler and `threads=8`", rates[_THREADED], rates[_USUAL], 4),
        report.limit("The processor's writes for a handled event", [_writes(warm[_OURS][-1])], 2),
        report.limit("The same with a named handler", [_writes(warm[_NAMED][-1])], 2),
        report.limit("The same for an unhandled event", [_writes(unhandled)], 1),
        report.limit("The processor's calls for a job behind a `rate`", [_calls(rated)], 9, digits=1),
    ]


def cold(rig: Rig) -> list[Target]:
    """Time each processor from its start to the end of its first event, with bytecode and over TLS."""
    starters = {_OURS: partial(rig.ours, "Processor", rig.small), _USUAL: partial(rig.usual, "processor")}
    for start in starters.values():  # This builds the bundles.
        with start():
            pass
    variables = tls.variables(rig, [rig.folder / "small-Processor", rig.folder / "usual-processor-True"])
    runs = defaultdict(list)
    with rig.ours("Receiver") as ours, rig.usual("receiver") as usual:
        for _ in range(_COLD_ROUNDS):
            for (name, start), receiver in zip(starters.items(), (ours, usual), strict=True):
                batch = rig.received(receiver, events(1))
                with start(**variables) as function:
                    runs[name].append(finished(function(batch), batch))
    cpu = {name: [run.total_cpu for run in runs[name]] for name in runs}
    rows = ((name, spread(cpu[name], 1000), spread((run.total_wall for run in runs[name]), 1000)) for name in runs)
    report.table("The processor's cold start", ("Processor", "CPU, ms", "Elapsed, ms"), rows)
    return [report.ratio("The processor's cold start, times as fast as the usual one's", cpu[_USUAL], cpu[_OURS], 1.3)]


def events(count: int, type: str = "invoice.paid") -> list[bytes]:
    return [samples.stripe_event(type) for _ in range(count)]


def finished(run: Invoked, batch: Json) -> Invoked:
    check_done([run], len(batch["Records"]))
    return run


def count_done(runs: Iterable[Invoked]) -> int:
    """Both processors log a line that ends in "done" for each job that they finish."""
    return sum(run.log.count('done"') for run in runs)


def check_done(runs: list[Invoked], jobs: int) -> None:
    if (done := count_done(runs)) < jobs:
        raise RuntimeError(f"Only {done} of {jobs} jobs were done. Is the machine busy?")


def _writes(runs: list[Invoked]) -> float:
    return sum(bool(call.table_writes) for run in runs for call in run.calls) / BATCH


def _calls(runs: list[Invoked]) -> float:
    return sum(len(run.calls) for run in runs) / BATCH
