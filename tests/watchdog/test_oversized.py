"""A delivery that Lambda refuses for its size. No emulator publishes the gateway's metrics, so these tests do."""

from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from tests.support import SHOP, failing
from webhook_inbox.watchdog import oversized
from webhook_inbox.watchdog.run import WatchdogRun

TOML = SHOP + "silence = false\n"

# Whether the gateway passes the request on, whether it ends in a 4xx, and what Lambda counts.
GOOD, TOO_LARGE = (True, False, "Invocations"), (True, True, None)
UNKNOWN_SOURCE, NO_ROUTE, THROTTLED = (True, True, "Invocations"), (False, True, None), (True, False, "Throttles")


class Gateway:
    def __init__(self, inbox, http_api):
        self._inbox, self._start = inbox, inbox.clock() // 60 * 60
        self._api, self._errors = (("ApiId", http_api), "4xx") if http_api else (("ApiName", "local"), "4XXError")
        inbox.engine.stack = replace(inbox.engine.stack, receiver="receiver", http_api=http_api)
        inbox.engine.configure(inbox.engine.config)
        self.after(0)

    def request(self, minute, kind, *, lambda_lags=0):
        is_passed_on, is_refused, counted = kind
        self._put(minute, "ApiGateway", self._api, self._errors, int(is_refused))
        if is_passed_on:
            self._put(minute, "ApiGateway", self._api, "IntegrationLatency", 40)
        if counted:
            self._put(minute + lambda_lags, "Lambda", ("FunctionName", "receiver"), counted, 1)

    def _put(self, minute, service, dimension, name, value):
        at = datetime.fromtimestamp(self._start + minute * 60, UTC)
        datum = {"MetricName": name, "Dimensions": [{"Name": dimension[0], "Value": dimension[1]}], "Timestamp": at}
        cloudwatch = self._inbox.engine.clients["operator"]("cloudwatch")
        cloudwatch.put_metric_data(Namespace=f"AWS/{service}", MetricData=[datum | {"Value": value}])

    def after(self, *waits):
        """The messages so far, once the watchdog has looked after each of these numbers of minutes."""
        for minutes in waits:
            self._inbox.clock.offset += minutes * 60
            run = WatchdogRun(self._inbox.engine.services("watchdog"), 55, post=None)
            oversized.search(run)
            run.announcer.announce(run.findings)
        return self._inbox.messages


@pytest.fixture(params=["", "a1b2c3"], ids=["rest", "http"])
def gateway(inbox, request):
    return Gateway(inbox, request.param)


@pytest.mark.parametrize("minute", [0, 44, 45, 46])
def test_one_delivery_that_is_too_large_gets_one_message(gateway, minute):
    for other in range(0, 60, 5):
        gateway.request(other, GOOD, lambda_lags=other == 40)
    gateway.request(minute, TOO_LARGE)
    [message] = gateway.after(60, 60, 60)
    assert "413" in message.text


def test_junk_gets_none_even_beside_a_throttle_or_a_request_that_is_counted_in_two_minutes(gateway):
    for minute in (10, 11, 44):
        gateway.request(minute, NO_ROUTE)
        gateway.request(minute, UNKNOWN_SOURCE, lambda_lags=1)
    gateway.request(12, THROTTLED)
    assert gateway.after(60, 60) == []


def test_a_message_that_could_not_be_sent_is_sent_by_the_next_run(inbox, gateway):
    gateway.request(10, TOO_LARGE)
    with failing(inbox, "watchdog", "sns"), pytest.raises(Exception, match=r"Publish|Unable to parse"):
        gateway.after(60)
    assert len(gateway.after(1)) == 1


def test_cloudwatch_is_asked_once_an_hour(inbox, gateway):
    calls = []
    inbox.engine.clients["watchdog"]("cloudwatch").meta.events.register("after-call", lambda **_: calls.append(1))
    gateway.after(*[10] * 13)
    assert len(calls) == 2
