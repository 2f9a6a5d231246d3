"""Orders of events too rare for the simulation to be relied on, each staged by itself."""

from functools import partial

import pytest

from tests.model import samples
from webhook_inbox import Match
from webhook_inbox.api.app import DEFAULT_TIMEOUT
from webhook_inbox.errors import InboxError
from webhook_inbox.model import leases, lifecycle, retention
from webhook_inbox.model.event import EventRecord, new_event
from webhook_inbox.processor.leasing import AttemptLeases
from webhook_inbox.tools.admin import changes, events, keys
from webhook_inbox.units import DAY


def strike_once(shop, faults, when):
    def strike(call):
        if not when(call):
            return ()
        shop.world.network.faults = lambda call: ()
        return faults

    shop.world.network.faults = strike


def writes(name, value=None):
    """A write of an item that has this attribute."""

    def when(call):
        attribute = call.parameters.get("Item", {}).get(name)
        return attribute and value in (None, attribute.get("S"))

    return when


def test_a_worker_whose_claim_came_back_late_does_not_start_its_handler(shop):
    strike_once(shop, ["freeze"], writes("status", "processing"))
    shop.deliver(fact := shop.fact())
    shop.world.clock.sleep(10)
    shop.world.minutes(10)
    assert len(fact.started_at) == 1


@pytest.mark.parametrize("threads", [1, 4])
def test_a_job_that_was_to_end_alone_closes_its_event_if_the_others_are_discarded_meanwhile(shop, threads):
    shop.deploy(threads)
    shop.deliver(fact := shop.fact("private", "shared", seconds=0.5))
    while not fact.started_at:
        shop.world.clock.sleep(0.05)
    assert all(job.ends_alone for job in shop.ledger.jobs[fact.pk].values())
    shop.discard(fact, "mail")
    shop.discard(fact, "crm")
    shop.world.clock.sleep(5)
    assert shop.ledger.status(fact) == {"default": "done", "mail": "discarded", "crm": "discarded"}
    assert shop.ledger.records[fact.pk].loss == "masked"


def test_jobs_whose_creator_crashed_run_when_the_stream_repeats_its_batch(shop):
    strike_once(shop, ["kill"], lambda call: call.operation == "transact_write_items")
    shop.deliver(fact := shop.fact(type="shared"))
    shop.world.clock.sleep(10)
    assert shop.world.network.injected["kill"]
    assert set(shop.ledger.status(fact).values()) == {"done"}


def test_a_named_handler_takes_its_job_though_the_streams_copy_is_out_of_date(shop):
    shop.world.stream.delays = lambda: (90,)
    shop.deliver(fact := shop.fact(type="named"))
    shop.world.stream.delays = lambda: ()
    shop.world.clock.sleep(70)
    shop.world.tick()
    assert shop.ledger.jobs[fact.pk]["default"].wakes == 1
    shop.world.clock.sleep(30)
    assert shop.ledger.status(fact) == {"mail": "done"}


def test_a_job_that_is_cancelled_while_it_sleeps_for_its_rate_does_not_start(shop):
    """Both jobs reach a worker late for their slots, so one sleeps for three seconds after its claim."""
    shop.on("shop", "rare-nag", name="nag", entity="order", rate="21/m", cancel_on="paid")
    facts = [shop.fact(type="rare-nag", order=order) for order in (1, 2)]
    shop.world.observers.append(lambda _, new: "has_slot" in new and shop.world.queue.enable(False))
    for fact in facts:
        shop.deliver(fact)
    shop.world.clock.sleep(10)
    shop.world.observers.pop()
    shop.world.queue.enable(True)
    shop.world.clock.sleep(1.5)
    [sleeping] = [fact for fact in facts if not fact.started_at]
    assert shop.ledger.status(sleeping) == {"nag": "processing"}
    shop.deliver(shop.fact(type="paid", order=sleeping.payload["order"]))
    shop.world.clock.sleep(10)
    assert (shop.ledger.status(sleeping), sleeping.started_at) == ({"nag": "cancelled"}, [])


def test_a_job_whose_event_comes_just_before_it_is_set_aside_does_not_wait(shop):
    def is_setting_aside(call):
        if "awaits" in call.parameters.get("Item", {}) and not stock.copies:
            shop.world.clock.spawn(partial(shop.deliver, stock))
            shop.world.clock.sleep(4)

    stock = shop.fact("private", "stock")
    shop.on("shop", "long-parcel", entity="order", timeout=60, wait_for=Match("private", "stock"))
    strike_once(shop, (), is_setting_aside)
    shop.deliver(fact := shop.fact(type="long-parcel"))
    shop.world.clock.sleep(15)
    assert stock.acknowledged
    assert shop.ledger.status(fact) == {"default": "done"}


def test_a_late_copy_of_a_jobs_arrival_does_not_change_the_event_that_it_has_waited_for(shop):
    shop.deliver(first := shop.fact("private", "stock"))
    shop.world.clock.sleep(5)
    shop.world.queue.enable(False)
    shop.world.stream.delays = lambda: (0, 50)
    shop.deliver(fact := shop.fact(type="parcel", plan=["error"]))
    shop.world.stream.delays = lambda: (0,)
    shop.world.clock.sleep(5)
    shop.deliver(shop.fact("private", "stock"))
    shop.world.clock.sleep(60)
    shop.world.queue.enable(True)
    shop.world.clock.sleep(5)
    job = shop.ledger.jobs[fact.pk]["default"]
    assert (job.status, job.attempts, job.awaited) == ("done", 2, first.pk)


def test_of_two_workers_that_get_one_job_at_once_only_one_runs_it(shop):
    shop.world.queue.delays = lambda: (0, 0)
    shop.deliver(fact := shop.fact(type="long", seconds=1))
    shop.world.clock.sleep(10)
    assert len(fact.started_at) == 1


@pytest.mark.parametrize(("type", "at_once"), [("order", 1), ("limited", 2)])
def test_a_job_that_finds_its_lock_taken_waits_and_is_woken(shop, type, at_once):
    shop.deploy(threads=4)
    facts = [shop.fact(type=type, seconds=2) for _ in range(3)]
    for fact in facts:
        shop.deliver(fact)
    shop.world.clock.sleep(15)
    starts = sorted(moment for fact in facts for moment in fact.started_at)
    assert len(starts) == 3
    assert starts[at_once] - starts[0] >= 2


def test_a_body_that_cannot_be_fetched_costs_no_attempt(shop):
    shop.deploy(attempts=1)
    strike_once(shop, ["refuse"] * 4, lambda call: call.operation == "get_object")
    shop.deliver(fact := shop.fact(large=True))
    shop.world.minutes(3)
    assert shop.ledger.records[fact.pk].status == "done"


def test_a_keyed_step_is_marked_done_although_the_first_write_of_its_mark_fails(shop):
    strike_once(shop, ["refuse"] * 4, writes("done_by"))
    shop.deliver(shop.fact(type="receipt"))
    shop.world.clock.sleep(5)
    shop.deliver(second := shop.fact(type="receipt"))
    shop.world.clock.sleep(5)
    assert shop.ledger.records[second.pk].status == "done"
    assert list(shop.ledger.jobs[second.pk]["default"].steps) == ["note"]


def test_a_waiter_that_is_already_listed_notices_that_the_holder_has_gone(shop):
    shop.world.stream.enable(False)
    first, second = shop.fact(), shop.fact()
    assert shop.deliver(first) == shop.deliver(second) == 200

    def race(operator):
        table, now, blank = operator.table, operator.clock(), leases.for_entity("shop", "", "1")
        records = [table.get(EventRecord, each.pk) for each in (first, second)]
        holder, waiter = (
            AttemptLeases(operator, record, table.job(record.pk), record.id, now + 300, {}) for record in records
        )
        held = holder.acquire(blank)
        seen = table.change(held, lambda lock: leases.join(lock, leases.Waiter(records[1].occurred_at, second.pk), now))
        holder.release(held)
        waiter.queue_behind(seen, table.change(table.job(second.pk), lambda it: lifecycle.wait(it, now, "")))

    shop.world.operate(race)
    assert shop.ledger.records[second.pk].status == "received"
    shop.world.stream.enable(True)


@pytest.mark.parametrize("existing", [[], ["old"]])
def test_two_operators_who_change_a_secret_at_once_both_get_their_change(shop, existing):
    def set_secret(name):
        shop.insist(partial(keys.set_handler_secret, name=name, value="value"))

    for name in existing:
        set_secret(name)
    strike_once(shop, ["freeze"], lambda call: call.operation == "get_secret_value")
    slow = shop.world.clock.spawn(partial(set_secret, "slow"))
    shop.world.clock.sleep(1)
    set_secret("quick")
    slow.result()
    assert shop.world.operate(keys.handler_secret_names) == [*existing, "quick", "slow"]


def test_a_window_that_ends_before_it_starts_is_empty(shop):
    """DynamoDB refuses a BETWEEN whose bounds are the wrong way round."""
    shop.deliver(shop.fact())
    selection = events.Selection(since=shop.world.clock.now + DAY, until=shop.world.clock.now)
    assert shop.world.operate(lambda operator: list(events.select(operator, selection))) == []


@pytest.mark.parametrize(
    ("rule", "plan", "status"),
    [
        (partial(lifecycle.rescue, patience=0), ["permanent"], "failed"),
        (lifecycle.wake_if_waiting, ["error"], "retrying"),
        (lifecycle.queue_early, ["error"], "retrying"),
        (lambda job, now: retention.clean(job.folded_into, now), ["error"], "retrying"),
    ],
)
def test_an_event_that_has_moved_on_is_left_alone_by_whoever_read_of_it_earlier(shop, rule, plan, status):
    shop.deliver(fact := shop.fact(plan=list(plan)))
    shop.world.clock.sleep(5)
    job = shop.ledger.jobs[fact.pk]["default"]
    assert job.status == status
    assert shop.world.operate(lambda it: it.table.change(job, lambda job: rule(job, it.clock()))) is None


def test_an_event_that_is_discarded_and_replayed_while_it_runs_does_not_run_beside_itself(shop):
    shop.world.clock.spawn(partial(shop.deliver, fact := shop.fact(seconds=20)))
    shop.world.clock.sleep(5)
    shop.discard(fact)
    shop.replay(fact)
    shop.world.minutes(8)
    first, second = fact.started_at
    assert second - first > DEFAULT_TIMEOUT


@pytest.mark.parametrize("meanwhile", ["replay", "erase"])
def test_a_replay_is_refused_if_the_event_changed_since_the_operator_saw_it(shop, meanwhile):
    shop.deliver(fact := shop.fact())
    shop.world.clock.sleep(5)
    seen = shop.world.operate(lambda operator: operator.table.event(fact.pk))
    shop.replay(fact) if meanwhile == "replay" else shop.erase(fact.payload["customer"])
    shop.world.clock.sleep(5)
    assert isinstance(shop.insist(partial(changes.replay, event=seen)), InboxError)


def test_a_write_whose_reply_was_lost_is_recognised_when_the_sdk_retries_it(shop):
    def write_twice(operator):
        return operator.table.put(operator.table.put(leases.for_entity("shop", "", "1")))

    shop.world.restart(hooked="operator")
    shop.world.network.faults = lambda call: ["lose"]
    assert shop.world.operate(write_twice)


def test_a_keyed_step_stays_done_for_ever(shop):
    for _ in range(2):
        shop.deliver(shop.fact(type="receipt"))
        shop.world.clock.sleep(5)
    assert "expires" not in shop.world.table.items[leases.for_step(leases.step_hash("receipt", "1"), "shop")[0].pk, "-"]


def test_a_late_worker_cannot_release_its_successors_lock(shop):
    def race(operator):
        now, blank, event = operator.clock(), leases.for_entity("shop", "", "1"), new_event("shop", "e", 0, 1)
        late, successor = (
            AttemptLeases(operator, event, samples.job(), "late", now, {}),
            AttemptLeases(operator, event, samples.job(), "successor", now + 300, {}),
        )
        lapsed = late.acquire(blank)
        successor.acquire(blank)
        late.release(lapsed)
        return successor.has(operator.table.load(blank))

    assert shop.world.operate(race)


def test_an_event_with_no_time_does_not_make_its_object_forget_what_is_stale(shop):
    """The ledger checks `stale`."""
    now = int(shop.world.clock.now)
    facts = [shop.fact(type="order", created=created) for created in (now, None, now - 60)]
    for fact in facts:
        shop.deliver(fact)
        shop.world.clock.sleep(5)
    assert all(fact.handled_by["default"] for fact in facts)
    assert not shop.ledger.broken


def test_a_watchdog_that_cannot_read_its_state_still_does_its_upkeep(shop):
    strike_once(shop, ["refuse"] * 4, lambda call: "control#watch" in str(call.parameters.get("Key")))
    assert shop.world.tick()["failed_tasks"] == ["state"]
