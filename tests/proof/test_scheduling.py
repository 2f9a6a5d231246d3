"""When jobs start, and what that costs. Times are on the model's clock, with one stream shard. `-s` prints them."""

import itertools
from contextlib import contextmanager
from functools import partial

import pytest
from msgspec.structs import replace

from tests.proof.shop import ATTEMPTS, open_shop
from tests.proof.world import DEFAULT_WORKERS
from webhook_inbox import Match
from webhook_inbox.aws.dynamodb import attributes
from webhook_inbox.units import HOUR, MINUTE

soak = pytest.mark.soak


@contextmanager
def shop_with(workers=5, **options):
    with open_shop(workers=workers, **options) as shop:
        shop.world.table.lag = lambda: 1
        yield shop
        shop.ledger.settle()


def send(shop, count, over=1, **fields):
    facts = [shop.fact(**fields) for _ in range(count)]
    for number, fact in enumerate(facts):
        shop.world.clock.spawn(partial(shop.deliver, fact), after=over * number / count)
    return facts


def drain(shop, facts, minutes=60):
    """Returns the seconds from the first arrival to the end of the last job."""
    assert shop.world.minutes(minutes, until=shop.ledger.is_settled)
    records = [shop.ledger.records[fact.pk] for fact in facts]
    return max(record.finished_at for record in records) - min(record.received_at for record in records)


def writes_each(shop, facts):
    """Events, jobs, locks and rates. A refused write is billed, so it counts."""
    return shop.world.network.items_written / len(facts)


def assert_nobody_was_told(shop):
    assert shop.world.topic.messages == []
    assert max(line.get("BacklogSeconds", 0) for line in shop.world.log) < 2 * MINUTE
    assert not any(line.get("Problems") for line in shop.world.log)


def test_an_ordinary_event_takes_three_writes_and_no_call_to_sqs():
    with shop_with() as shop:
        facts = send(shop, 10, over=10)
        shop.world.clock.sleep(MINUTE)
        assert {shop.ledger.status(fact) for fact in facts} == {"done"}
        assert writes_each(shop, facts) == 3
        assert not any(operation == "send_message_batch" for _, operation in shop.world.network.calls)


def test_an_event_with_one_named_handler_takes_three_writes_too():
    with shop_with() as shop:
        facts = send(shop, 10, over=10, type="named")
        shop.world.clock.sleep(MINUTE)
        assert [shop.ledger.status(fact) for fact in facts] == [{"mail": "done"}] * 10
        assert writes_each(shop, facts) == 3
        assert not any(operation == "send_message_batch" for _, operation in shop.world.network.calls)


def test_the_jobs_of_an_event_run_where_they_are_created_and_are_never_read():
    with shop_with() as shop:
        shop.on("shop", "named", name="crm")
        shop.world.restart()
        [fact] = send(shop, 1, type="named")
        shop.world.clock.sleep(5)
        assert shop.ledger.status(fact) == {"mail": "done", "crm": "done"}
        assert shop.ledger.records[fact.pk].status == "done"
        calls = {
            operation: count for (role, operation), count in shop.world.network.calls.items() if role == "processor"
        }
        assert calls == {"get_item": 1, "transact_write_items": 2, "put_item": 3}  # The one read is of the pauses.


def longest_wait(shop, facts):
    return max(fact.started_at[0] - shop.ledger.records[fact.pk].received_at for fact in facts)


@pytest.mark.parametrize(("type", "threads"), [("plain", 1), ("named", 8)])
def test_a_fresh_event_starts_within_two_seconds_behind_another_sources_flood(type, threads):
    with shop_with(DEFAULT_WORKERS) as shop:
        shop.deploy(threads)
        flood = send(shop, 200, over=4, type=type, seconds=1)
        shop.world.clock.sleep(3)  # The first of the flood show that their handler is slow.
        fresh = send(shop, 20, over=10, source="projects")
        drain(shop, flood + fresh)
        print(f"\nA fresh event waited {longest_wait(shop, fresh):.1f} s")
        assert longest_wait(shop, fresh) < 2


def test_a_job_does_not_wait_for_a_slow_one_that_shares_its_message():
    with shop_with() as shop:
        facts = [shop.fact("bulk", "long", seconds=200 if number == 0 else 0.05) for number in range(20)]
        shop.deliver(*facts)
        drain(shop, facts)
        assert shop.ledger.counts["jobs handed back"]
        assert longest_wait(shop, facts) < 8


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("type", ["plain", "long", "named-long"])
def test_a_job_that_keeps_crashing_costs_at_most_a_threads_worth_of_others_one_attempt_each(type, threads):
    with shop_with() as shop:
        shop.deploy(threads)
        facts = [shop.fact("bulk", type, seconds=0.1 + number % 3 / 10) for number in range(40)]
        crasher = facts.pop(6)
        crasher.plan = ["crash"] * ATTEMPTS
        shop.deliver(*facts[:6], crasher, *facts[6:])
        assert shop.world.minutes(60, until=shop.ledger.is_settled)
        others = [job for fact in facts for job in shop.ledger.jobs[fact.pk].values()]
        assert len(crasher.started_at) == ATTEMPTS
        assert {job.status for job in others} == {"done"}
        assert max(job.attempts for job in others) <= 2
        assert sum(job.attempts - 1 for job in others) < threads


@pytest.mark.parametrize(("count", "seconds"), [(300, 8), pytest.param(3000, 45, marks=soak)])
def test_quick_jobs_in_the_run_queue_share_their_messages(count, seconds):
    with shop_with(DEFAULT_WORKERS) as shop:
        took = drain(shop, facts := send(shop, count, over=count / 300, type="long", seconds=0))
        print(f"\n{count} quick jobs: {took:.0f} s, {writes_each(shop, facts):.1f} writes each")
        assert took < seconds
        assert writes_each(shop, facts) == 3


def test_a_fresh_event_starts_at_once_while_twenty_long_handlers_are_due():
    with shop_with() as shop:
        long = send(shop, 20, type="long", seconds=275)
        fresh = send(shop, 40, over=15 * MINUTE, source="projects")
        drain(shop, long + fresh)
        print(f"\nA fresh event waited {longest_wait(shop, fresh):.1f} s")
        assert longest_wait(shop, fresh) < 2


@pytest.mark.parametrize(
    ("count", "workers", "threads", "minutes"),
    [
        (200, 5, 1, 0.9),
        (200, 2, 8, 0.4),
        pytest.param(3000, 5, 1, 12, marks=soak),
        pytest.param(3000, 50, 1, 2, marks=soak),
        pytest.param(3000, 5, 8, 2, marks=soak),
    ],
)
def test_a_flood_drains_as_fast_as_the_workers_have_threads(count, workers, threads, minutes):
    with shop_with(workers) as shop:
        shop.deploy(threads)
        seconds = drain(shop, facts := send(shop, count, over=10, seconds=1))
        print(f"\n{count} events, {workers} workers: {seconds / MINUTE:.1f} min, {writes_each(shop, facts):.1f} writes")
        assert seconds < minutes * MINUTE


@pytest.mark.parametrize(
    ("count", "workers", "is_throttled"),
    [(100, DEFAULT_WORKERS, False), (100, 50, True), pytest.param(3000, DEFAULT_WORKERS, False, marks=soak)],
)
def test_only_the_default_workers_leave_a_new_account_room_for_deliveries(count, workers, is_throttled):
    with shop_with(workers, account_limit=10) as shop:
        send(shop, count, over=count / 50, seconds=1)
        send(shop, count // 10, over=count / 2, source="projects")
        assert shop.world.minutes(60, until=shop.ledger.is_settled)
        print(f"\n{count} events, {workers} workers: at most {shop.world.most_at_once} invocations at once")
        assert bool(shop.world.throttled_deliveries) == is_throttled


def test_a_retry_starts_within_two_seconds_of_its_time():
    """The waits run from 20 seconds to over an hour, so they take both ways to the queue."""
    with shop_with() as shop:
        shop.deploy(attempts=10)
        due = []
        shop.world.observers.append(lambda _, new: new and new.get("status") == {"S": "retrying"} and due.append(new))
        drain(shop, facts := send(shop, 1, plan=["error"] * 9), minutes=240)
        times = sorted({float(item["due_at"]["N"]) for item in due})
        late = [started_at - due_at for due_at, started_at in zip(times, facts[0].started_at[1:], strict=True)]
        print(f"\nRetries were at most {max(late):.2f} s late")
        assert 0 <= min(late) <= max(late) < 2


def test_a_delayed_job_starts_on_time_and_its_wait_is_no_problem():
    with shop_with() as shop:
        shop.on("shop", "later", name="reminder", delay="1h")
        shop.world.restart()
        [fact] = send(shop, 1, type="later")
        drain(shop, [fact], minutes=62)
        assert 0 <= fact.started_at[0] - shop.ledger.records[fact.pk].received_at - HOUR < 2
        assert_nobody_was_told(shop)


@pytest.mark.parametrize("second", [0, 20, 40, 59])
def test_a_crash_in_a_short_handler_blocks_its_event_and_its_object_for_about_two_minutes(second):
    """`second` is how long before the watchdog's run it comes."""
    with shop_with() as shop:
        [crashed] = send(shop, 1, type="order", plan=["crash"])
        shop.world.clock.spawn(partial(shop.deliver, behind := shop.fact(type="order")), after=5)
        shop.world.clock.sleep(second)
        drain(shop, [crashed, behind])
        blocked = max(crashed.started_at[1], behind.started_at[0]) - crashed.started_at[0]
        print(f"\nBlocked for {blocked:.0f} s")
        assert blocked < 130


def test_a_job_starts_within_two_seconds_of_the_event_that_it_waits_for_and_its_wait_is_no_problem():
    with shop_with() as shop:
        shop.on("shop", "slow-parcel", entity="order", wait_for=Match("private", "stock"))
        shop.world.restart()
        [fact] = send(shop, 1, type="slow-parcel")
        shop.world.minutes(20)
        [stock] = send(shop, 1, source="private", type="stock")
        drain(shop, [fact, stock])
        assert 0 < fact.started_at[0] - shop.ledger.records[stock.pk].received_at < 2
        assert_nobody_was_told(shop)


def idle_calls(waiting):
    """Returns the watchdog's calls in one idle run. All but one of the jobs are copies of that one."""
    with open_shop() as shop:
        shop.on("shop", "slow-parcel", entity="order", wait_for="stock")
        [fact] = send(shop, 1, type="slow-parcel")
        shop.world.minutes(2)
        table, job = shop.world.table, shop.ledger.jobs[fact.pk]["default"]
        shop.world.observers.clear()
        for number in range(1, waiting):
            copy = replace(job, pk=f"{job.pk}{number}", shard=number % 2, due_at=job.due_at + number / 100)
            table.write({(copy.pk, "-"): attributes.encode(copy)})
        shop.world.network.calls.clear()
        assert shop.world.tick() == {"failed_tasks": [], "problems": []}
        return sum(count for (role, _), count in shop.world.network.calls.items() if role == "watchdog")


@soak
def test_an_idle_run_of_the_watchdog_does_not_grow_with_the_jobs_that_wait_for_events():
    many, few = idle_calls(100_000), idle_calls(100)
    print(f"\n{many} calls with 100,000 jobs waiting, and {few} with 100")
    assert many <= few


def rated(count):
    """Returns the writes for each job."""
    with shop_with() as shop:
        seconds = drain(shop, facts := send(shop, count, over=count / 100, type="rated", seconds=0))
        starts = sorted(itertools.chain.from_iterable(fact.started_at for fact in facts))
        gap, writes = min(b - a for a, b in itertools.pairwise(starts)), writes_each(shop, facts)
        print(f"\n{count} jobs at 2/s: {seconds:.0f} s, starts at least {gap:.3f} s apart, {writes:.2f} writes each")
        assert len(starts) == count
        assert gap >= 0.5  # So no T seconds hold more than 2T + 1.
        assert seconds < 1.05 * count / 2 + (3 if count < 1000 else 0)  # A cold start shows in a short run.
        assert_nobody_was_told(shop)
        return writes


@pytest.mark.parametrize("count", [200, pytest.param(5000, marks=soak)])
def test_a_backlog_keeps_to_its_rate_and_costs_little_more_than_a_few_jobs(count):
    assert rated(count) <= rated(50) + 1


def test_jobs_that_always_reach_a_worker_late_for_their_slots_still_run():
    """Other work keeps both workers busy for 40 seconds at a time. If each reserved again, none would ever start."""
    with shop_with(workers=2) as shop:
        send(shop, 40, type="long", seconds=40)
        shop.world.clock.sleep(3)
        facts = send(shop, 3, type="rated", seconds=0)
        shop.world.minutes(3)
        assert all(fact.started_at for fact in facts)


@soak
def test_a_rate_that_the_workers_cannot_reach_drains_at_their_pace():
    with shop_with(workers=2) as shop:
        shop.on("shop", "quick", name="quick", rate="100/s")
        facts = send(shop, 2000, over=10, type="quick", seconds=0.2)
        assert drain(shop, facts, minutes=10) < 8 * MINUTE
        assert writes_each(shop, facts) < 10


@pytest.mark.parametrize("workers", [2, 20])
def test_a_backlog_under_a_rate_does_not_burst_after_a_stall(workers):
    """The ledger checks the time between starts."""
    with shop_with(workers) as shop:
        shop.world.queue.enable(False)
        facts = send(shop, 40, type="rated", seconds=0)
        shop.world.clock.sleep(5 * MINUTE)
        shop.world.queue.enable(True)
        assert drain(shop, facts) < 5 * MINUTE + 30


def test_the_slots_of_a_discarded_backlog_do_not_keep_later_jobs_waiting():
    with shop_with() as shop:
        shop.on("shop", "rare", name="rare", rate="1/m")
        backlog = send(shop, 30, type="rare")
        shop.world.clock.sleep(5)
        for fact in backlog:
            shop.discard(fact)
        shop.world.minutes(3)
        assert drain(shop, send(shop, 1, type="rare")) < 2


def limited(count, seconds):
    """Returns the writes for each job."""
    with shop_with() as shop:
        took = drain(shop, facts := send(shop, count, over=count / 100, type="limited", seconds=seconds), minutes=120)
        writes = writes_each(shop, facts)
        print(f"\n{count} jobs of {seconds} s, two at a time: {took / MINUTE:.1f} min, {writes:.2f} writes each")
        assert took < count / 2 * (seconds + 0.6) + 5  # Handing on a turn takes the stream and the queue.
        assert_nobody_was_told(shop)
        return writes


@pytest.mark.parametrize(("count", "seconds"), [(150, 15), pytest.param(2000, 2, marks=soak)])
def test_a_backlog_under_a_concurrency_limit_costs_no_more_for_each_job_and_raises_no_alarm(count, seconds):
    assert limited(count, seconds) <= limited(50, seconds) + 0.5


@pytest.mark.parametrize("order", ["oldest first", "latest first", "shuffled"])
def test_a_burst_of_updates_gives_one_run_with_the_latest(order):
    with shop_with() as shop:
        facts = [shop.fact(type="update", created=int(shop.world.clock.now) - 20 + number) for number in range(20)]
        arrivals = {"oldest first": facts, "latest first": facts[::-1], "shuffled": shop.world.random.sample(facts, 20)}
        for number, fact in enumerate(arrivals[order]):
            shop.world.clock.spawn(partial(shop.deliver, fact), after=number / 10)
        drain(shop, facts)
        assert [len(fact.started_at) for fact in facts] == [0] * 19 + [1]
        assert shop.ledger.jobs[facts[-1].pk]["sync"].superseded == tuple(fact.pk for fact in facts[:-1])


def test_an_object_that_never_goes_quiet_is_still_handled_at_the_longest_wait():
    with shop_with() as shop:
        facts = send(shop, 70, over=700, type="update", created=None)
        shop.world.minutes(12)
        drain(shop, facts)
        runs = [started_at - shop.ledger.records[facts[0].pk].received_at for f in facts for started_at in f.started_at]
        assert len(runs) == 3
        assert 300 <= runs[0] < 305
        assert facts[-1].started_at
