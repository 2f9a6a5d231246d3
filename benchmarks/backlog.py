"""How long a flood of one-second handlers takes to drain, on our processor and on the usual one, in real time."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from queue import SimpleQueue

from benchmarks import processor, report
from benchmarks.report import Target
from benchmarks.rig import Function, Invoked, Json, Rig, message_of

_FLOOD = processor.BATCH
_WORKERS = 5


def drain(rig: Rig) -> list[Target]:
    """Time each processor with one shard and one thread. They mostly sleep, so they can run at the same time."""
    default = rig.project.template()["Parameters"]["QueueConcurrency"]["Default"]
    with rig.ours("Receiver") as ours, rig.usual("receiver") as usual, ThreadPoolExecutor(1) as aside:
        floods = [rig.received(each, processor.events(_FLOOD, "takes.a.second")) for each in (usual, ours, ours)]
        with rig.usual("processor") as function:
            baseline = aside.submit(function, floods[0])
            seconds = {_WORKERS: _drain(rig, floods[1], _WORKERS), default: _drain(rig, floods[2], default)}
            slowest = processor.finished(baseline.result(), floods[0]).wall
    rows = [(f"Webhook Inbox, with {workers} workers", f"{each:.0f}") for workers, each in seconds.items()]
    report.table(f"A flood of {_FLOOD} handlers of 1 s", ("Processor", "Seconds"), [*rows, ("Usual", f"{slowest:.0f}")])
    name = f"A flood drained with {_WORKERS} workers, times as fast as by the usual processor"
    return [report.ratio(name, [slowest], [seconds[_WORKERS]], 4)]


def _drain(rig: Rig, flood: Json, workers: int) -> float:
    """Time our processor over the flood. Its cold starts are included, though the usual processor's is not."""
    idle = SimpleQueue[Function]()

    def work(key: str) -> Invoked:
        worker = idle.get()
        try:
            return worker(message_of(key))
        finally:
            idle.put(worker)

    with ExitStack() as stack, ThreadPoolExecutor(workers) as pool:
        stream = stack.enter_context(rig.ours("Processor"))
        started = time.perf_counter()
        runs = [stream(flood)]
        for _ in range(workers):
            idle.put(stack.enter_context(rig.ours("Processor")))
        runs += pool.map(work, rig.endpoint.take_queue())
        seconds = time.perf_counter() - started
    processor.check_done(runs, flood)
    return seconds
