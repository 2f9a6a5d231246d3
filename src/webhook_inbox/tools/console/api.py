"""Lists the calls that the page can make, and answers those about a source's health, traffic and pauses.

Each call takes the target and the page's values. It returns bytes, or a value that is sent as JSON.
"""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct

from webhook_inbox.alerts import queue_stats
from webhook_inbox.api.app import App
from webhook_inbox.aws.clients import Clients
from webhook_inbox.errors import ConfigError
from webhook_inbox.runtime.parallel import fan_out
from webhook_inbox.runtime.telemetry import NAMESPACE
from webhook_inbox.tools.admin import audit, changes, handlers, status, tenants
from webhook_inbox.tools.admin.target import Target
from webhook_inbox.tools.console import detail, listing, refused
from webhook_inbox.tools.console.bulk import BulkChanges
from webhook_inbox.tools.console.catch_up import CatchUps
from webhook_inbox.tools.console.connection import Routes
from webhook_inbox.tools.console.queries import OfSource, Query, Span, read
from webhook_inbox.units import HOUR, MINUTE, seconds

Call = Callable[[Target, Query], object]
# Each span has a period that gives its chart about fifty bars.
_PERIODS: dict[Span, int] = {"1h": MINUTE, "24h": 30 * MINUTE, "7d": 3 * HOUR}


class Api:
    def __init__(self, load_routes: Callable[[Target], App]) -> None:
        routes, catch_ups = Routes(load_routes), CatchUps()
        self.bulk = BulkChanges(routes)
        self.reads: dict[str, Call] = {
            "GET /api/status": partial(_health, routes),
            "GET /api/traffic": _traffic,
            "GET /api/handlers": partial(_handlers_of, routes),
            "GET /api/events": listing.selected,
            "GET /api/count": listing.count,
            "POST /api/rows": listing.rows,
            "GET /api/audit": listing.changes,
            "GET /api/event": partial(detail.event, routes),
            "GET /api/body": detail.body,
            "GET /api/file": detail.file,
            "GET /api/quarantine": refused.listed,
            "POST /api/bulk/count": self.bulk.count,
            "GET /api/catch-up": catch_ups.progress,
        }
        self.changes: dict[str, Call] = {
            "POST /api/replay": detail.replay,
            "POST /api/discard": detail.discard,
            "POST /api/bulk/start": self.bulk.start,
            "POST /api/pause": partial(_pause, routes),
            "POST /api/resume": _resume,
            "POST /api/quarantine/retry": refused.retry,
            "POST /api/quarantine/clear": refused.clear,
            "POST /api/catch-up": catch_ups.start,
        }
        self.without_target: dict[str, Callable[[], object]] = {
            "GET /api/bulk": self.bulk.progress,
            "POST /api/bulk/stop": self.bulk.stop,
        }
        """These calls take no arguments, so they work even while the target cannot be reached."""


class Chart(Struct):
    span: Span = "24h"


def _health(routes: Routes, target: Target, _: Query) -> dict[str, Any]:
    report = status.of_target(target)
    stack = target.services.stack
    problems = list(filter(None, (routes.problem(target), *report.problems)))
    return msgspec.structs.asdict(report) | {
        "healthy": not problems,
        "problems": problems,
        "stack": stack.name,
        "option": stack.option,
        "with_tenants": [name for name, source in target.services.config.sources.items() if source.tenants],
        "counted_up_to": queue_stats.COUNTED_UP_TO,
    }


def _traffic(target: Target, query: Query) -> dict[str, Any]:
    services = target.services
    span = read(query, Chart).span
    period = _PERIODS[span]
    end = (int(services.clock()) // period + 1) * period
    starts = range(end - int(seconds(span)), end, period)
    sources = list(services.config.sources)
    counts = fan_out(lambda source: _accepted(services.clients, services.stack.name, source, starts), sources)
    return {"start": starts.start, "period": period, "counts": dict(zip(sources, counts, strict=True))}


def _accepted(clients: Clients, stack: str, source: str, starts: range) -> list[int]:
    """Count the events that a source accepted in each period. `starts` holds the periods' Unix times.

    The counts come from CloudWatch, since counting the table's items would cost more with every event stored.
    """
    reply = clients("cloudwatch").get_metric_statistics(
        Namespace=NAMESPACE,
        MetricName="Accepted",
        Dimensions=[{"Name": "Stack", "Value": stack}, {"Name": "Source", "Value": source}],
        StartTime=datetime.fromtimestamp(starts.start, UTC),
        EndTime=datetime.fromtimestamp(starts.stop, UTC),
        Period=starts.step,
        Statistics=["Sum"],
    )
    # Each point is added to the period that contains it, because the emulator does not align its points to StartTime.
    counts = [0] * len(starts)
    for point in reply["Datapoints"]:
        counts[int(point["Timestamp"].timestamp() - starts.start) // starts.step] += round(point["Sum"])
    return counts


class Scope(OfSource):
    handler: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.handler and self.tenant:
            raise ConfigError("A tenant is paused for all its handlers. Choose a tenant or a handler, and not both.")


def _handlers_of(routes: Routes, target: Target, query: Query) -> list[str]:
    source = read(query, OfSource).source
    return sorted({each.handler for each in routes.of(target).routes if each.source == source and not each.is_ignored})


def _pause(routes: Routes, target: Target, query: Query) -> None:
    scope = read(query, Scope)
    if scope.handler:
        handlers.check_name(routes.of(target), scope.handler, scope.source)
    if scope.tenant:
        tenants.pause(target.services, scope.source, scope.tenant)
    else:
        changes.pause(target.services, scope.source, scope.handler)
    audit.record(target, "pause", 1, source=scope.source, name=scope.handler, tenant=scope.tenant, via="console")


def _resume(target: Target, query: Query) -> None:
    scope = read(query, Scope)
    if scope.tenant:
        tenants.resume(target.services, scope.source, scope.tenant)
    else:
        changes.resume(target.services, scope.source, scope.handler)
    audit.record(target, "resume", 1, source=scope.source, name=scope.handler, tenant=scope.tenant, via="console")
