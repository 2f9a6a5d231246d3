"""Looks for a delivery that was too large for Lambda, which only the gateway's metrics show.

The gateway passes it on, Lambda refuses it without running the receiver, and the sender gets 413. Access logs would
name its path, but a REST API can write them only through a role that is set for the whole account.
"""

from collections import Counter
from datetime import UTC, datetime
from itertools import accumulate
from statistics import quantiles

from msgspec.structs import replace

from webhook_inbox.alerts.catalogue import Alert
from webhook_inbox.model.item import Format2Item
from webhook_inbox.runtime.services import Services
from webhook_inbox.units import HOUR, MINUTE, iso
from webhook_inbox.watchdog.run import WatchdogRun

# CloudWatch bills each look at the metrics. Hourly looks come to a few cents a month.
_EVERY = HOUR
# The counts are compared over this many minutes before and after a 4xx.
_AROUND = 10
# CloudWatch has a minute's figures complete after this long.
_SETTLED_AFTER = 5 * MINUTE
# One call returns at most 1,440 minutes.
_LONGEST_LOOK = 23 * HOUR
_TIMES_NAMED = 10


class OversizedSearch(Format2Item, frozen=True, kw_only=True, tag="oversized"):
    pk: str = "control#oversized"
    until: int = 0
    """The gateway's metrics have been searched up to this time."""


def search(run: WatchdogRun) -> None:
    services = run.services
    if not services.stack.receiver:  # Local mode has no gateway.
        return
    searched = run.table.load(OversizedSearch())
    settled = run.clock() - _SETTLED_AFTER - _AROUND * MINUTE
    until = int(settled // MINUTE * MINUTE)
    since = int(max(searched.until or until - _EVERY, until - _LONGEST_LOOK))
    if until - since >= _EVERY:
        if minutes := _minutes_with_a_loss(services, range(since // 60, until // 60)):
            run.announcer.queue(Alert.of("oversized", _summary(minutes), services.stack.option))
        run.table.put(replace(searched, until=until))


def _minutes_with_a_loss(services: Services, minutes: range) -> list[int]:
    """Return the minutes in which a 4xx went to a request that the gateway passed on and Lambda never counted.

    Junk gets a 4xx too, but either the gateway does not pass it on, or the receiver runs.
    """
    stack, span = services.stack, range(minutes.start - _AROUND, minutes.stop + _AROUND)
    api, errors = (("ApiId", stack.http_api), "4xx") if stack.http_api else (("ApiName", stack.name), "4XXError")
    refused = _counts(services, minutes, "ApiGateway", api, errors)
    if not refused:
        return []
    unseen = _counts(services, span, "ApiGateway", api, "IntegrationLatency", "SampleCount")
    for metric in ("Invocations", "Throttles"):
        unseen.subtract(_counts(services, span, "Lambda", ("FunctionName", stack.receiver), metric))
    totals = list(accumulate(unseen[minute] for minute in span))
    return [minute for minute in sorted(refused) if _rises_for_good(totals, span.index(minute))]


def _rises_for_good(totals: list[int], at: int) -> bool:
    """Return whether the running total of uncounted requests rises at this minute, and stays up.

    The two services may count one request in different minutes. That evens out again, and a loss does not.
    """
    before, after = quantiles(totals[at - _AROUND : at]), quantiles(totals[at : at + _AROUND])
    return after[0] - before[-1] >= 1


def _counts(
    services: Services, minutes: range, service: str, dimension: tuple[str, str], metric: str, statistic: str = "Sum"
) -> Counter[int]:
    """Return a metric's value for each minute in which it is above zero."""
    points = services.clients("cloudwatch").get_metric_statistics(
        Namespace=f"AWS/{service}",
        MetricName=metric,
        Dimensions=[{"Name": dimension[0], "Value": dimension[1]}],
        StartTime=datetime.fromtimestamp(minutes.start * 60, UTC),
        EndTime=datetime.fromtimestamp(minutes.stop * 60, UTC),
        Period=60,
        Statistics=[statistic],
    )["Datapoints"]
    return +Counter({int(point["Timestamp"].timestamp() // 60): round(point[statistic]) for point in points})


def _summary(minutes: list[int]) -> str:
    times = ", ".join(iso(minute * 60) for minute in minutes[:_TIMES_NAMED])
    return (
        f"At about {times}, the gateway passed on a request that Lambda refused. That happens to a body over about "
        "4.5 MB. It was not stored, and the inbox cannot tell which source it was for."
    )
