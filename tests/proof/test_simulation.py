import os
import re
import subprocess
import sys

import pytest

from tests.proof import soak
from tests.proof.shop import open_shop
from tests.proof.simulation import simulate
from tests.proof.world import ROOT


@pytest.mark.parametrize("seed", range(4, 8))
def test_every_promise_holds_under_everything_at_once(seed):
    counts = simulate(seed).ledger.counts
    assert counts["duplicates"]
    assert counts["ended done"]
    assert counts["events that stats counted"]


@pytest.mark.soak
def test_a_seed_gives_the_same_run_in_any_process():
    script = "from tests.proof.simulation import simulate; print(simulate(2, events=30).world.log)"

    def log(hash_seed):
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        return subprocess.run(
            [sys.executable, "-c", script], cwd=ROOT, env=environment, capture_output=True, check=True
        )

    assert log("1").stdout == log("2").stdout


def test_the_soak_counts_a_broken_promise_and_names_its_seed(monkeypatch):
    monkeypatch.setattr("webhook_inbox.runtime.spool.Spool.put", lambda *_: None)
    monkeypatch.setattr("webhook_inbox.runtime.store.Store.add", lambda *_: None)
    counts, report = soak.run(8)
    assert re.search(r"\('lost'.*--seed 8` repeats it", report, re.DOTALL)
    assert re.search(r"of which 1 failed: [1-9]\d* lost, 0 stuck", soak.summary(counts))


@pytest.mark.soak
def test_the_soak_runs_every_handler_and_stores_events_by_every_way():
    with open_shop() as shop:
        awaited = {f"runs of {handler}" for handler in (*(route.handler for route in shop.world.app.routes), "added")}
    awaited |= {f"stored by {origin}" for origin in ("delivery", "quarantine", "catch-up")}
    awaited |= {"jobs handed back", "attempts of folded named jobs", "ended cancelled", "runs with an awaited event"}
    awaited |= {"runs of async handlers", "runs off the main thread"}
    awaited |= {
        "runs of meter",
        "runs of pace",
        "writes under a key with its tenant",
        "events erased with their tenant",
    }
    lossy = range(0, 200, soak.LOSSY)  # Only these have catch-up, and only the others may have tenants.
    for seed in (each + step for each in lossy for step in (0, 1)):
        counts, report = soak.run(seed)
        assert not report
        if not (awaited := awaited - counts.keys()):
            break
    assert not awaited


@pytest.mark.soak
def test_the_soak_ends_with_its_totals():
    command = [sys.executable, "-m", "tests.proof.soak", "--first-seed", "1", "--deliveries", "150", "--jobs", "2"]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert "in 2 simulations, of which 0 failed: 0 lost, 0 stuck, 0 runs after done" in printed


@pytest.mark.parametrize("is_raised", [True, False])
@pytest.mark.parametrize(("threads", "plan"), [(1, "thread"), (4, "hang")])
def test_the_ledger_notices_when_work_that_could_not_be_stopped_is_not_reported(monkeypatch, threads, plan, is_raised):
    """The lease would end with the timeout, and the object's next event would run beside the first one's thread."""
    if not is_raised:
        monkeypatch.setattr("webhook_inbox.processor.invoke.timeouts._has_stopped", lambda *_, **__: True)
    with open_shop() as shop:
        shop.deploy(threads)
        for each in ([plan], []):
            shop.deliver(shop.fact(type="order", plan=each))
        assert shop.world.minutes(10, until=shop.ledger.is_settled)
    assert {promise for promise, *_ in shop.ledger.broken} == (set() if is_raised else {"two runs at once"})


@pytest.mark.parametrize("async_sources", [(), ("shop",)], ids=["plain", "async"])
@pytest.mark.parametrize(
    ("threads", "plan", "error"),
    [
        (1, "hang", "HandlerTimeout"),
        (4, "spin", "HandlerTimeout"),
        (4, "swallow", "HandlerTimeout"),
        (4, "hang", "Abandoned"),
    ],
)
def test_a_blocking_call_is_interrupted_only_on_the_main_thread(shop, async_sources, threads, plan, error):
    shop.async_sources = async_sources
    shop.deploy(threads)
    shop.deliver(shop.fact(plan=[plan], order=2))
    shop.world.clock.sleep(33)
    assert [line["error"] for line in shop.world.log if "error" in line] == [error]


def test_the_ledger_notices_when_a_task_that_a_handler_left_is_not_waited_for(monkeypatch):
    monkeypatch.setattr("webhook_inbox.processor.invoke.event_loop._other_tasks", lambda _: [])
    with open_shop() as shop:
        shop.async_sources = ["shop"]
        shop.deploy()
        shop.deliver(shop.fact(order=1))
        shop.world.clock.sleep(5)
    assert {promise for promise, *_ in shop.ledger.broken} == {"lost"}
