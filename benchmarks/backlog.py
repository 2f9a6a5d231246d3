"""How fast a backlog drains through the run queue, beside the usual processor on its stream, in real time.

The usual processor takes one event at a time whatever the backlog, so its pace is taken from one batch.
"""

import time
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from queue import SimpleQueue
from typing import NamedTuple

from benchmarks import processor, report
from benchmarks.billing import Item
from benchmarks.processor import BATCH
from benchmarks.report import Target, spread
from benchmarks.rig import Function, Invoked, Rig, batch_of, message_of

_SLOW, _QUICK = "takes.a.second", "with.long.timeout"
_ROUNDS = 3
# The stream and the queue are looked at this often, in seconds.
_POLL = 0.02


class _Case(NamedTuple):
    type: str
    events: int
    workers: int
    threads: int
    at_least: float

    def __str__(self) -> str:
        handlers = "handlers of 1 s" if self.type == _SLOW else "quick handlers"
        return f"{self.events:,} {handlers}, {self.workers} workers, `threads={self.threads}`"


def drain(rig: Rig) -> list[Target]:
    default = rig.project.template()["Parameters"]["QueueConcurrency"]["Default"]
    cases = [
        _Case(_QUICK, 3000, default, 1, 2),
        _Case(_SLOW, 100, default, 1, 1.8),
        _Case(_SLOW, 100, 5, 1, 4),
        _Case(_SLOW, 1000, default, 8, 12),
        _Case(_SLOW, 1000, 5, 8, 25),
    ]
    rows, targets, usual = [], [], {_SLOW: _usual_pace(rig, _SLOW)}
    for case in cases:
        flood, seconds, usual_seconds = _flood(rig, case), [], []
        for _ in range(_ROUNDS if case.type == _QUICK else 1):  # Handlers that sleep hardly vary.
            usual_seconds.append(case.events * (usual.get(case.type) or _usual_pace(rig, case.type)))
            seconds.append(_drain(rig, flood, case))
        rows.append((case, spread(seconds), spread(usual_seconds)))
        targets.append(report.ratio(f"A backlog of {case}, times as fast", usual_seconds, seconds, case.at_least))
    report.table("A backlog, in seconds", ("Backlog", "Webhook Inbox", "Usual"), rows)
    return targets


def _usual_pace(rig: Rig, type: str) -> float:
    """Return the seconds that the usual processor takes for each event, once it is warm."""
    with rig.usual("receiver") as receiver, rig.usual("processor") as function:
        function(rig.received(receiver, processor.events(1, type)))
        batch = rig.received(receiver, processor.events(BATCH, type))
        return processor.finished(function(batch), batch).wall / BATCH


def _flood(rig: Rig, case: _Case) -> list[Item]:
    with rig.ours("Receiver") as receiver:
        batch = rig.received(receiver, processor.events(case.events, case.type))
    return [record["dynamodb"]["NewImage"] for record in batch["Records"]]


def _drain(rig: Rig, flood: list[Item], case: _Case) -> float:
    """Time our processor over the flood, with one shard. Its cold starts count, though the usual one's does not."""
    rig.endpoint.reset(flood)
    idle, waiting, running, done = SimpleQueue[Function](), list(flood), set[Future[Invoked]](), 0

    def work(body: str) -> Invoked:
        worker = idle.get()
        try:
            return worker(message_of(body))
        finally:
            idle.put(worker)

    with ExitStack() as stack, ThreadPoolExecutor(case.workers) as pool:
        started = time.perf_counter()
        stream, *workers = (
            stack.enter_context(rig.ours("Processor", THREADS=str(case.threads))) for _ in range(1 + case.workers)
        )
        for worker in workers:
            idle.put(worker)
        while waiting or running:
            batch, waiting = waiting[:BATCH], waiting[BATCH:]
            if batch:
                done += processor.count_done([stream(batch_of(batch))])
            running |= {pool.submit(work, body) for body in rig.endpoint.take_queue()}
            ended, running = wait(running, 0 if waiting else _POLL, FIRST_COMPLETED)
            done += processor.count_done(future.result() for future in ended)
            waiting += rig.endpoint.take_stream()
        seconds = time.perf_counter() - started
    if done != len(flood):
        raise RuntimeError(f"{done} jobs were done, of {len(flood)}.")
    return seconds
