"""The template's alarms, judged against the metrics that the real functions log on the fixture's clock.

No emulator evaluates an alarm, so `states` follows CloudWatch's documented rules. It leaves out the further periods
that CloudWatch looks back over when data is missing, which can delay an alarm by a few minutes.
"""

import ast
import json
import operator
import re

import pytest

from tests.conftest import ROOT
from tests.support import SHOP, deliver, failing, minutes, signed
from webhook_inbox import PermanentError, RetryLater
from webhook_inbox.config import CANARY
from webhook_inbox.tools.project import Project

TOML = SHOP + 'silence = "1h"\n'

RESOURCES = Project(ROOT).template()["Resources"]
ALARMS = {
    each["Properties"]["AlarmName"]["Fn::Sub"].partition(".")[2]: each["Properties"]
    for each in RESOURCES.values()
    if each["Type"] == "AWS::CloudWatch::Alarm"
}
OURS = {name: alarm for name, alarm in ALARMS.items() if alarm.get("Namespace") == "WebhookInbox"}
DASHBOARD = json.loads(RESOURCES["Dashboard"]["Properties"]["DashboardBody"]["Fn::Sub"])
WIDGETS = [each["properties"] for each in DASHBOARD["widgets"]]
STATISTICS = {"Maximum": max, "Sum": sum}
COMPARISONS = {"GreaterThanThreshold": operator.gt, "LessThanThreshold": operator.lt}


def samples(inbox, metric):
    """The time and value of each sample that CloudWatch would take from the log for a metric of the template."""
    resolved = {"AWS::StackName": inbox.engine.stack.name}
    dimensions = {each["Name"]: resolved[each["Value"]["Ref"]] for each in metric["Dimensions"]}
    return [
        (line["_aws"]["Timestamp"] / 1000, line[metric["MetricName"]])
        for line in inbox.log
        for directive in line.get("_aws", {}).get("CloudWatchMetrics", ())
        if directive["Namespace"] == metric["Namespace"]
        and metric["MetricName"] in [each["Name"] for each in directive["Metrics"]]
        and dimensions in [{name: line[name] for name in names} for names in directive["Dimensions"]]
    ]


def states(alarm, points, created_at, now):
    """Whether the alarm is raised, at each minute from the end of its warm-up until now."""
    period, count = alarm["Period"], alarm["EvaluationPeriods"]
    statistic, compare = STATISTICS[alarm["Statistic"]], COMPARISONS[alarm["ComparisonOperator"]]
    missing = {"breaching": True, "notBreaching": False, "ignore": None}[alarm["TreatMissingData"]]
    warm_up = alarm.get("WarmUpConfiguration", {}).get("WarmUpPeriodDurationInMinutes", 0)
    raised = False
    for minute in range(warm_up, int((now - created_at) // 60) + 2):
        ends = [min(now, created_at + minute * 60) - back * period for back in range(count)]
        periods = [[value for time, value in points if end - period < time <= end] for end in ends]
        breaches = [compare(statistic(values), alarm["Threshold"]) if values else missing for values in periods]
        if any(breach is not None for breach in breaches):
            raised = breaches.count(True) >= alarm.get("DatapointsToAlarm", count)
        yield raised


class Alarms:
    def __init__(self, inbox):
        self._inbox, self._created_at = inbox, inbox.clock()

    def raised(self):
        return {name for name in OURS if any(self._states(name)[-1:])}

    def ever_raised(self):
        return {name for name in OURS if any(self._states(name))}

    def _states(self, name):
        return list(states(OURS[name], samples(self._inbox, OURS[name]), self._created_at, self._inbox.clock()))


@pytest.fixture
def alarms(inbox, app):
    """The alarms of a stack that has just been created."""

    @app.on("shop")
    def handle(event):
        if event.id == "bad":
            raise PermanentError

    return Alarms(inbox)


def idle(inbox, count):
    """Minutes in which the watchdog does not run."""
    inbox.clock.offset += count * 60


def test_a_new_stack_and_a_running_watchdog_raise_nothing(inbox, alarms):
    idle(inbox, 3)  # The alarms exist before the schedule first fires.
    deliver(inbox, "good")
    minutes(inbox, 12)
    assert alarms.ever_raised() == set()


def test_a_watchdog_that_never_starts_alarms(inbox, alarms):
    idle(inbox, 11)
    assert alarms.raised() == {"watchdog-stopped"}


def test_a_stopped_watchdog_alarms_until_it_runs_again_but_a_missed_run_does_not(inbox, alarms):
    idle(inbox, 8)
    minutes(inbox, 3)
    idle(inbox, 2)
    minutes(inbox, 1)
    assert alarms.ever_raised() == set()
    idle(inbox, 6)
    assert alarms.raised() == {"watchdog-stopped"}
    minutes(inbox, 1)
    assert alarms.raised() == set()


def test_a_watchdog_that_runs_but_fails_alarms(inbox, alarms):
    idle(inbox, 8)
    minutes(inbox, 1)
    with failing(inbox, "watchdog", "dynamodb"):
        minutes(inbox, 6)
    assert alarms.raised() == {"watchdog-stopped"}


def test_a_silent_source_alarms_until_it_sends(inbox, alarms):
    minutes(inbox, 1)
    inbox.advance("61m")
    assert alarms.raised() == {"silent-source"}
    deliver(inbox, "good")
    minutes(inbox, 2)
    assert alarms.raised() == set()


def test_losing_a_share_of_a_sources_deliveries_alarms_until_it_has_stopped_for_an_hour(inbox, alarms):
    for number in range(3):
        deliver(inbox, f"e{number}")
        inbox.post(signed(inbox, {}, secret="an old key"))
    minutes(inbox, 1)
    assert alarms.raised() == {"deliveries-lost"}
    inbox.clock.offset += 3600
    deliver(inbox, "good")
    minutes(inbox, 1)
    assert alarms.raised() == set()


def test_a_failed_event_alarms_and_a_missed_run_does_not_clear_it(inbox, alarms):
    deliver(inbox, "bad")
    minutes(inbox, 2)
    idle(inbox, 3)
    assert alarms.raised() == {"failed-events"}


def test_an_event_that_waits_for_the_processor_alarms(inbox, alarms):
    deliver(inbox, "good")
    minutes(inbox, 17, process=False)
    assert alarms.raised() == {"backlog"}


def test_a_table_that_keeps_refusing_alarms_but_one_refused_write_does_not(inbox, alarms):
    with failing(inbox, "receiver", "dynamodb"):
        deliver(inbox, "first")
    minutes(inbox, 2)
    assert alarms.ever_raised() == set()
    with failing(inbox, "receiver", "dynamodb"):
        for number in range(3):
            deliver(inbox, f"e{number}")
            minutes(inbox, 1)
    assert alarms.raised() == {"table-refusing"}


def test_a_spool_that_does_not_drain_alarms(inbox, alarms):
    with failing(inbox, "receiver", "dynamodb"), failing(inbox, "watchdog", "dynamodb"):
        deliver(inbox, "good")
        minutes(inbox, 6)
    assert alarms.raised() == {"spool"}


def test_one_delivery_that_is_not_stored_alarms(inbox, alarms):
    with failing(inbox, "receiver", "dynamodb"), failing(inbox, "receiver", "s3"):
        assert inbox.post(signed(inbox, {"id": "good"})).status == 503
    assert alarms.raised() == {"not-stored"}


def test_every_metric_of_an_alarm_or_the_dashboard_is_emitted_with_its_dimensions(inbox, alarms):
    for event_id in ("good", "good", "bad"):
        deliver(inbox, event_id)
    inbox.post(signed(inbox, {}, secret="not the key"))
    with failing(inbox, "receiver", "dynamodb"):
        deliver(inbox, "spooled")
        with failing(inbox, "receiver", "s3"):
            inbox.post(signed(inbox, {"id": "lost"}))
    minutes(inbox, 1)
    inbox.engine.set_keys({"shop": []})
    idle(inbox, 10)  # The receiver's copy of the keys goes stale.
    inbox.post(signed(inbox, {}, secret="no key is set"))

    in_math = [query["MetricStat"]["Metric"] for query in ALARMS["gateway-errors"]["Metrics"] if "MetricStat" in query]
    watched = [each for each in (*ALARMS.values(), *in_math, *drawn()) if each.get("Namespace") == "WebhookInbox"]
    assert [metric["MetricName"] for metric in watched if not samples(inbox, metric)] == []


def test_the_table_of_handlers_asks_for_the_messages_and_fields_that_attempts_log(inbox, app, alarms):
    @app.on("shop", "busy")
    def defer(event):
        raise RetryLater("1m")

    for event_id in ("good", "bad"):
        deliver(inbox, event_id)
    deliver(inbox, "later", type="busy")
    inbox.process()

    [query] = [widget["query"] for widget in WIDGETS if "query" in widget]
    messages, left_out = re.search(r"message in (\[.*\]) and source != '(\w+)'", query).groups()
    attempts = [line for line in inbox.log if "run_ms" in line]
    assert {line["message"] for line in attempts} == set(ast.literal_eval(messages))
    assert left_out == CANARY

    [failure] = [line for line in attempts if line["message"] == "attempt failed"]
    fields = re.findall(r"(?:sum|pct)\((\w+)", query) + re.search(r" by (.*) \|", query)[1].split(", ")
    assert set(fields) == {"AttemptFailed", "wait_ms", "run_ms", "source", "handler"} <= failure.keys()


def gateway_refuses(*quarter_hours):
    """Each is how many requests came, how many got a 4xx, and how many reached the receiver.

    The alarm's expressions are Python's too, given these two functions.
    """
    alarm, breaches = ALARMS["gateway-refusing"], 0
    for requests, refused, received in quarter_hours[-alarm["EvaluationPeriods"] :]:
        values = {"requests": requests, "refused": refused, "received": received}
        functions = {"IF": lambda test, yes, no: yes if test else no, "FILL": lambda value, filler: value or filler}
        for query in reversed([each for each in alarm["Metrics"] if "Expression" in each]):
            values[query["Id"]] = eval(query["Expression"], functions, values)
        breaches += COMPARISONS[alarm["ComparisonOperator"]](values["percent"], alarm["Threshold"])
    return breaches >= alarm["DatapointsToAlarm"]


def test_a_share_that_the_gateway_keeps_turning_away_alarms():
    assert gateway_refuses(*[(1000, 50, 950)] * 3)
    assert gateway_refuses(*[(15, 15, None)] * 3)  # A WAF blocks everything, and only the canary comes.


def test_scanners_raise_no_gateway_alarm():
    idle = (3, 0, 3)
    assert not gateway_refuses(idle, (900, 897, 3), (400, 397, 3), idle)  # A burst
    assert not gateway_refuses(*[(5, 2, 3)] * 4)  # A trickle
    assert not gateway_refuses(*[(500, 497, 500)] * 4)  # Guesses that the receiver answers
    assert not gateway_refuses(*[(100, 0, 95)] * 4)  # Invocations that are counted in the next period


def drawn():
    """The dashboard's metrics, in an alarm's form. In a row, "." repeats the row above."""
    for widget in WIDGETS:
        above = ["."] * 4
        for row in (row for row in widget.get("metrics", ()) if len(row) > 1):
            above = [old if new == "." else new for old, new in zip(above, row[:4], strict=True)]
            namespace, name, dimension, value = above
            dimensions = [{"Name": dimension, "Value": {"Ref": value.strip("${}")}}]
            yield {"Namespace": namespace, "MetricName": name, "Dimensions": dimensions}
