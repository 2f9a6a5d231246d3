"""A service is down for twenty minutes. Times come from the model's clock and the clients' own timeouts."""

import pytest

from tests.proof.network import LATENCY, HookedClients
from tests.proof.world import TEMPLATE
from webhook_inbox.aws.clients import RECEIVER
from webhook_inbox.receiver import handler
from webhook_inbox.runtime import cache
from webhook_inbox.senders.declare import catalogue
from webhook_inbox.senders.extract.events import needs_fingerprint
from webhook_inbox.units import MINUTE

SHORTEST_DEADLINE = min(entry.sender.deadline for entry in catalogue.builtin().values())
TROUBLES = ["refuse", "throttle", "hang"]


@pytest.fixture(autouse=True)
def real_clients(shop):
    shop.world.restart(hooked="receiver")


def take_down(shop, trouble, *services):
    shop.world.network.faults = lambda call: [trouble] * 4 if call.service in services else ()


def timed(shop, *facts):
    started = shop.world.clock.now
    return shop.deliver(*facts), shop.world.clock.now - started


def rings(shop, name):
    """Whether the log has enough datapoints over the threshold of one of the template's alarms."""
    alarm = TEMPLATE["Resources"][name]["Properties"]
    lines = [line for line in shop.world.log if line.get(alarm["MetricName"], 0) > alarm["Threshold"]]
    periods = {line["_aws"]["Timestamp"] // 1000 // alarm["Period"] for line in lines}
    recent = [each for each in periods if each >= shop.world.clock.now // alarm["Period"] - alarm["EvaluationPeriods"]]
    return len(recent) >= alarm.get("DatapointsToAlarm", alarm["EvaluationPeriods"])


def longest_call(service):
    return (RECEIVER[service].connect + RECEIVER[service].read) * RECEIVER[service].attempts


@pytest.mark.parametrize("trouble", TROUBLES)
def test_with_the_table_down_deliveries_are_acknowledged_in_time_and_later_handled_once(shop, trouble):
    take_down(shop, trouble, "dynamodb")
    facts = []
    for source in ("shop", "private", "projects", "bulk") * 5:
        facts += (sent := [shop.fact(source) for _ in range(3 if source == "bulk" else 1)])
        for _ in ("first", "duplicate"):
            status, seconds = timed(shop, *sent)
            assert status == 200
            assert seconds < SHORTEST_DEADLINE
        shop.world.minutes(1)
    assert rings(shop, "TableAlarm")
    assert rings(shop, "SpoolAlarm")
    assert not any(line.get("Heartbeat") for line in shop.world.log)
    take_down(shop, trouble)
    assert shop.world.minutes(3, until=shop.ledger.is_settled)
    assert [len(fact.started_at) for fact in facts] == [1] * len(facts)


@pytest.mark.parametrize("service", RECEIVER)
def test_the_model_waits_as_long_as_the_receivers_clients_are_set_to(shop, service):
    config = HookedClients(shop.world.network, "receiver")(service).meta.config
    assert (config.connect_timeout + config.read_timeout) * config.retries["total_max_attempts"] == longest_call(
        service
    )


def test_a_table_that_is_as_slow_as_it_can_be_leaves_every_sender_time_for_the_spool():
    """An event takes one call, or two with a marker. A batch stops after the event that passes its share."""
    for name, entry in catalogue.builtin().items():
        sender = entry.sender
        earlier = min(sender.deadline * handler._DEADLINE_SHARE, handler._LONGEST_ADMITTING) if sender.batch else 0
        table = earlier + (1 + needs_fingerprint(sender)) * longest_call("dynamodb")
        assert table + 1.5 * LATENCY["s3"] < sender.deadline, name


@pytest.mark.parametrize("trouble", TROUBLES)
def test_with_secrets_manager_down_a_warm_receiver_carries_on_and_a_cold_one_gives_503(shop, trouble):
    assert shop.deliver(shop.fact()) == 200
    take_down(shop, trouble, "secretsmanager")
    shop.world.clock.sleep(cache.FRESH_FOR)
    replies = []
    for _ in range(60):
        shop.world.clock.sleep(MINUTE / 4)
        replies.append(timed(shop, shop.fact()))
    assert {status for status, _ in replies} == {200}
    assert max(seconds for _, seconds in replies) < longest_call("secretsmanager") + 0.1
    shop.forge("shop")
    shop.world.tick()
    assert shop.world.metric("Heartbeat") == 0
    shop.world.restart(hooked="receiver")
    assert shop.deliver(shop.fact()) == 503
    assert rings(shop, "NotStoredAlarm")


@pytest.mark.parametrize("warm", [True, False])
@pytest.mark.parametrize("trouble", TROUBLES)
def test_with_everything_down_the_reply_is_a_prompt_503(shop, trouble, warm):
    if warm:
        shop.forge("shop")
    take_down(shop, trouble, *LATENCY)
    status, seconds = timed(shop, shop.fact())
    assert status == 503
    assert seconds < (3.1 if trouble == "hang" else 0.1)
    assert rings(shop, "NotStoredAlarm")


def test_with_everything_hanging_even_the_longest_path_to_a_503_ends_inside_the_receivers_timeout(shop):
    """The keys are due a refresh, and the body is too large for the table."""
    shop.forge("shop")
    shop.world.clock.sleep(cache.FRESH_FOR)
    take_down(shop, "hang", *LATENCY)
    status, seconds = timed(shop, shop.fact(large=True))
    assert status == 503
    assert seconds < 5.6


@pytest.mark.parametrize("service", ["s3", "secretsmanager", "sns"])
def test_a_service_that_hangs_leaves_the_watchdog_time_to_wake_events_and_raise_alarms(shop, service):
    retried, failed = shop.fact(plan=["error"]), shop.fact(plan=["permanent"])
    assert shop.deliver(retried) == shop.deliver(failed) == 200
    shop.world.clock.sleep(MINUTE)
    take_down(shop, "hang", service)
    assert shop.world.tick()["failed_tasks"]
    assert retried.handled_by["default"]
    assert rings(shop, "FailedAlarm")
