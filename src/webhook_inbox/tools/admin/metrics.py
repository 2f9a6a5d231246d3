"""Reads traffic from CloudWatch, since counting the table's items would cost more with every event stored."""

from datetime import UTC, datetime

from webhook_inbox.aws.clients import Clients
from webhook_inbox.runtime.telemetry import NAMESPACE


def accepted(clients: Clients, stack: str, source: str, starts: range) -> list[int]:
    """Count the events that a source accepted in each period. `starts` holds the periods' Unix times."""
    reply = clients("cloudwatch").get_metric_statistics(
        Namespace=NAMESPACE,
        MetricName="Accepted",
        Dimensions=[{"Name": "Stack", "Value": stack}, {"Name": "Source", "Value": source}],
        StartTime=datetime.fromtimestamp(starts.start, UTC),
        EndTime=datetime.fromtimestamp(starts.stop, UTC),
        Period=starts.step,
        Statistics=["Sum"],
    )
    # The emulator's periods begin at its first datum and not at StartTime, so a point is placed, not looked up.
    counts = [0] * len(starts)
    for point in reply["Datapoints"]:
        counts[int(point["Timestamp"].timestamp() - starts.start) // starts.step] += round(point["Sum"])
    return counts
