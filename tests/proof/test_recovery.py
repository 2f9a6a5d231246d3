"""Backlogs drain with no operator, in proportion to their size, and another source's fresh events get through.

Times are on the model's clock, with its latencies and the stream's polling. `-s` prints the figures.
"""

from collections import Counter

import pytest

from tests.proof.shop import open_shop
from webhook_inbox.model.statuses import UNFINISHED
from webhook_inbox.units import DAY, HOUR, MINUTE

LONGEST_WAIT = 2 * MINUTE
# Three writes store, claim and finish an event. This leaves as many again for each of two wakes.
MOST_WRITES = 9
soak = pytest.mark.soak


class Recovery:
    """The backlog is source "shop"'s. The fresh events are "projects"'."""

    def __init__(self, shop):
        self.shop, self.world, self.clock = shop, shop.world, shop.world.clock
        self.backlog, self.writes = [], Counter()
        self.world.network.faults, self.world.table.lag = self._count, lambda: 1
        self.table_is_down = False

    def _count(self, call):
        """A write that its condition refuses is billed, so it counts."""
        if self.table_is_down and call.service == "dynamodb":
            return ["refuse"] * call.timeouts.attempts
        if call.operation == "put_item" and call.parameters["Item"]["pk"]["S"].startswith("event#shop"):
            self.writes[call.process.role] += 1
        return ()

    def send(self, count, over, **fields):
        for number in range(count):
            self.backlog.append(fact := self.shop.fact(**fields))
            self.clock.spawn(lambda fact=fact: self.shop.deliver(fact), after=over * number / count)

    def drain(self, name, within):
        """Returns the longest that a fresh event waited, from its delivery to the start of its handler."""
        started, fresh, records = self.clock.now, {}, self.shop.ledger.records
        waiting = list(self.backlog)

        def send_fresh():
            while waiting:
                fresh[self.clock.now] = fact = self.shop.fact("projects")
                self.clock.spawn(lambda fact=fact: self.shop.deliver(fact))
                self.clock.sleep(13)

        def drained():
            waiting[:] = [fact for fact in waiting if fact.pk not in records or records[fact.pk].status in UNFINISHED]
            return not waiting

        self.clock.spawn(send_fresh)
        assert self.world.minutes(int(within / MINUTE), until=drained), f"{len(waiting)} events are left"
        minutes, writes = (self.clock.now - started) / MINUTE, self.writes.total() / len(self.backlog)
        self.shop.ledger.settle()
        wait = max(fact.started_at[0] - sent_at for sent_at, fact in fresh.items())
        print(f"\n{name}: {len(self.backlog)} events, {minutes:.0f} min, {writes:.1f} writes each, waited {wait:.0f} s")
        assert writes <= MOST_WRITES
        return wait


@pytest.fixture
def recovery():
    with open_shop() as shop:
        yield Recovery(shop)


@soak
def test_the_stream_is_off_for_two_days(recovery):
    recovery.world.stream.enable(False)
    recovery.send(3000, over=2 * DAY)
    recovery.world.minutes(2 * 24 * 60)
    assert recovery.world.metric("BacklogSeconds") > DAY
    recovery.world.stream.enable(True)
    assert recovery.drain("stream off", within=15 * MINUTE) < LONGEST_WAIT


def test_while_the_stream_is_off_the_watchdog_piles_nothing_up_on_it(recovery):
    """Whatever it woke would stand before the real events when the stream came back."""
    recovery.world.stream.enable(False)
    recovery.send(20, over=HOUR)
    recovery.world.minutes(10)
    woken = []
    recovery.world.observers.append(lambda old, new: old and new and "status" in new and woken.append(new["pk"]["S"]))
    recovery.world.minutes(110)
    assert max(Counter(woken).values()) <= 3
    recovery.world.stream.enable(True)
    assert recovery.drain("stream off", within=MINUTE) < 5


def test_while_sqs_hangs_a_quick_event_still_runs_on_the_stream(recovery):
    recovery.world.network.faults = lambda call: ["hang"] * 4 if call.service == "sqs" else ()
    recovery.world.stream.enable(False)
    for fact in (recovery.shop.fact(type="long"), quick := recovery.shop.fact()):
        recovery.shop.deliver(fact)
    recovery.world.stream.enable(True)
    recovery.clock.sleep(40)
    assert quick.started_at
    recovery.shop.ledger.settle()


@pytest.mark.parametrize("count", [200, pytest.param(3000, marks=soak)])
def test_the_handlers_fail_at_import_for_an_hour(recovery, count):
    recovery.world.app = None
    recovery.send(count, over=HOUR)
    recovery.world.minutes(60)
    assert recovery.world.metric("BacklogSeconds") > HOUR / 2
    recovery.shop.deploy()
    assert recovery.drain("import error", within=15 * MINUTE) < 15
    assert {len(fact.started_at) for fact in recovery.backlog} == {1}


@pytest.mark.parametrize("count", [200, pytest.param(3000, marks=soak)])
def test_a_downstream_outage_leaves_every_event_due_at_once(recovery, count):
    recovery.world.queue.enable(False)
    recovery.send(count, over=5 * MINUTE, plan=["error"])
    recovery.clock.sleep(6 * MINUTE)
    assert {record.status for record in recovery.shop.ledger.records.values()} == {"retrying"}
    recovery.world.queue.enable(True)
    assert recovery.drain("all due", within=10 * MINUTE) < LONGEST_WAIT


@pytest.mark.parametrize(
    ("count", "over", "seconds"),
    [
        (150, 1, 5),
        pytest.param(3000, 10, 1, marks=soak),
        pytest.param(3000, 30 * MINUTE, 2, marks=soak),
        pytest.param(300, 10, 29, marks=soak),
        pytest.param(300, 30 * MINUTE, 29, marks=soak),
    ],
)
def test_one_source_floods_the_stream_with_slow_events(recovery, count, over, seconds):
    recovery.send(count, over, seconds=seconds)
    name = f"flood over {over} s of {seconds} s each"
    assert recovery.drain(name, within=1.25 * count * seconds + 3 * MINUTE) < LONGEST_WAIT


def test_a_flood_of_quick_events_gives_up_the_stream_after_one_batch(recovery):
    recovery.send(800, over=2)
    recovery.clock.sleep(2)
    assert recovery.drain("flood of quick events", within=3 * MINUTE) < 8


@soak
def test_one_source_floods_the_stream_with_events_that_have_no_handler(recovery):
    recovery.send(15_000, over=30, type="unknown")
    assert recovery.drain("flood of unhandled events", within=15 * MINUTE) < LONGEST_WAIT


def test_a_paused_sources_backlog_is_set_aside_at_once_and_runs_on_resuming(recovery):
    recovery.world.app = None
    recovery.send(100, over=1)
    recovery.clock.sleep(2 * MINUTE)
    recovery.shop.pause("shop")
    recovery.shop.deploy()
    recovery.world.minutes(1)
    assert {record.status for record in recovery.shop.ledger.records.values()} == {"waiting"}
    recovery.shop.resume("shop")
    assert recovery.drain("paused", within=MINUTE) < LONGEST_WAIT


@soak
def test_a_flood_of_events_whose_timeout_is_the_longest(recovery):
    """Each fits only into the first ten seconds of an invocation."""
    recovery.send(1000, over=10, type="long", seconds=1)
    assert recovery.drain("longest timeout", within=25 * MINUTE) < LONGEST_WAIT


def test_an_event_with_the_longest_timeout_is_not_passed_over_while_others_keep_coming(recovery):
    recovery.send(60, over=10 * MINUTE, seconds=12)
    recovery.clock.sleep(22)
    recovery.shop.deliver(long := recovery.shop.fact("private", "long"))
    recovery.world.minutes(2)
    assert long.started_at


def test_nor_is_one_whose_source_has_been_slow(recovery):
    recovery.shop.deliver(recovery.shop.fact("private", "long", seconds=100))
    recovery.send(80, over=14 * MINUTE, seconds=12)
    recovery.clock.sleep(22)
    recovery.shop.deliver(long := recovery.shop.fact("private", "long"))
    recovery.world.minutes(6)
    assert long.started_at


@soak
@pytest.mark.parametrize(("seconds", "longest_wait"), [(80, LONGEST_WAIT), (275, 5 * MINUTE)])
def test_a_long_handler_holds_the_stream_for_one_run(recovery, seconds, longest_wait):
    recovery.send(20, over=10 * MINUTE, type="long", seconds=seconds)
    assert recovery.drain(f"{seconds} s each", within=2 * HOUR) < longest_wait


@pytest.mark.parametrize("count", [200, pytest.param(10_000, marks=soak)])
def test_a_long_spool_drains(recovery, count):
    recovery.table_is_down = True
    recovery.send(count, over=20 * MINUTE, seconds=0)
    recovery.world.minutes(20)
    recovery.table_is_down = False
    assert recovery.drain("spool", within=10 * MINUTE) < LONGEST_WAIT
