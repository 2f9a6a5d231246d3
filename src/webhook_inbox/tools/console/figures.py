"""The console's calls for the figures of `inbox stats`: each source's traffic, and each handler's timings."""

from collections import Counter
from typing import Any, Literal

from msgspec import Struct

from webhook_inbox.tools.admin import stats
from webhook_inbox.tools.admin.events import Selection
from webhook_inbox.tools.admin.target import Target
from webhook_inbox.tools.console.queries import OfTenant, Query, Span, read
from webhook_inbox.units import HOUR, MINUTE, iso, seconds

# Each span has a period that gives its chart about fifty bars.
_PERIODS: dict[Span, int] = {"1h": MINUTE, "24h": 30 * MINUTE, "7d": 3 * HOUR}


class Chart(Struct):
    span: Span = "24h"


class Table(OfTenant):
    period: Literal[Span, "30d", "90d"] = "24h"


def traffic(target: Target, query: Query) -> dict[str, Any]:
    """Count each source's events for its chart, from the index. The first and the last bar cover part of a period."""
    services, span = target.services, read(query, Chart).span
    now, period = services.clock(), _PERIODS[span]
    since = now - seconds(span)
    found = stats.buckets(services, Selection(since=since, until=now), period)
    starts = range(int(since // period) * period, int(now) + 1, period)
    counts = {name: [found.get(name, Counter())[start] for start in starts] for name in services.config.sources}
    return {"span": span, "since": since, "start": starts.start, "period": period, "counts": counts}


def timings(target: Target, query: Query) -> dict[str, Any]:
    """Return a row for each handler. This reads every event of the period, so the page does not poll it."""
    services, wanted = target.services, read(query, Table)
    now = services.clock()
    since = now - seconds(wanted.period)
    selection = Selection(tenant=wanted.tenant, since=since)
    return {
        "rows": stats.count(services, selection, ("source", "handler")).rows,
        "tenant": wanted.tenant,
        "since": iso(since),
        "until": iso(now),
        "forgotten_before": {name: iso(time) for name, time in stats.forgotten_before(services, selection).items()},
    }
