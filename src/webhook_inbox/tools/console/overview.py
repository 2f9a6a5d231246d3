"""The calls behind the top of the page: health, and each source's traffic."""

from typing import Any

import msgspec
from msgspec import Struct

from webhook_inbox.alerts import queue_stats
from webhook_inbox.runtime.parallel import fan_out
from webhook_inbox.tools.admin import metrics, status
from webhook_inbox.tools.admin.target import Target
from webhook_inbox.tools.console.connection import Routes
from webhook_inbox.tools.console.queries import Query, Span, read
from webhook_inbox.units import HOUR, MINUTE, seconds

# Each span has a period that gives its chart about fifty bars.
_PERIODS: dict[Span, int] = {"1h": MINUTE, "24h": 30 * MINUTE, "7d": 3 * HOUR}


class Chart(Struct):
    span: Span = "24h"


def health(routes: Routes, target: Target, _: Query) -> dict[str, Any]:
    report, stack = status.of_target(target), target.services.stack
    problems = list(filter(None, (routes.problem(target), *report.problems)))
    return msgspec.structs.asdict(report) | {
        "healthy": not problems,
        "problems": problems,
        "stack": stack.name,
        "option": stack.option,
        "counted_up_to": queue_stats.COUNTED_UP_TO,
    }


def traffic(target: Target, query: Query) -> dict[str, Any]:
    services, span = target.services, read(query, Chart).span
    period = _PERIODS[span]
    end = (int(services.clock()) // period + 1) * period
    starts = range(end - int(seconds(span)), end, period)
    sources = list(services.config.sources)
    counts = fan_out(lambda source: metrics.accepted(services.clients, services.stack.name, source, starts), sources)
    return {"start": starts.start, "period": period, "counts": dict(zip(sources, counts, strict=True))}
