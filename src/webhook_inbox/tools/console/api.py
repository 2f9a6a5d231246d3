"""Lists the calls that the page can make, and answers those about a source's health and pauses.

Each call takes the target and the page's values. It returns bytes, or a value that is sent as JSON.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from webhook_inbox.alerts import queue_stats
from webhook_inbox.api.app import App
from webhook_inbox.errors import ConfigError
from webhook_inbox.tools.admin import changes, handlers, pauses, status
from webhook_inbox.tools.admin.target import Target
from webhook_inbox.tools.console import detail, figures, listing, refused
from webhook_inbox.tools.console.bulk import BulkChanges
from webhook_inbox.tools.console.catch_up import CatchUps
from webhook_inbox.tools.console.connection import Routes
from webhook_inbox.tools.console.queries import OfSource, Query, read

Call = Callable[[Target, Query], object]


class Api:
    def __init__(self, load_routes: Callable[[Target], App]) -> None:
        routes = Routes(load_routes)
        self.bulk, self.catch_ups = BulkChanges(routes), CatchUps()
        self.reads: dict[str, Call] = {
            "GET /api/status": _health,
            "GET /api/traffic": figures.traffic,
            "GET /api/timings": figures.timings,
            "GET /api/handlers": partial(_handlers_of, routes),
            "GET /api/events": listing.selected,
            "GET /api/count": listing.count,
            "POST /api/rows": listing.rows,
            "GET /api/audit": listing.changes,
            "GET /api/event": detail.event,
            "GET /api/body": detail.body,
            "GET /api/file": detail.file,
            "GET /api/quarantine": refused.listed,
            "POST /api/bulk/count": self.bulk.count,
            "GET /api/catch-up": self.catch_ups.progress,
        }
        self.changes: dict[str, Call] = {
            "POST /api/replay": partial(detail.replay, routes),
            "POST /api/discard": detail.discard,
            "POST /api/bulk/start": self.bulk.start,
            "POST /api/pause": partial(_pause, routes),
            "POST /api/resume": _resume,
            "POST /api/quarantine/retry": refused.retry,
            "POST /api/quarantine/clear": refused.clear,
            "POST /api/catch-up": self.catch_ups.start,
        }
        self.without_target: dict[str, Callable[[], object]] = {
            "GET /api/bulk": self.bulk.progress,
            "POST /api/bulk/stop": self.bulk.stop,
        }
        """These calls take no arguments, so they work even while the target cannot be reached."""


def _health(target: Target, _: Query) -> dict[str, Any]:
    stack = target.services.stack
    return msgspec.structs.asdict(status.of_target(target)) | {
        "stack": stack.name,
        "option": stack.option,
        "with_tenants": target.services.config.with_tenants(),
        "counted_up_to": queue_stats.COUNTED_UP_TO,
    }


class Scope(OfSource):
    handler: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.handler and self.tenant:
            raise ConfigError("A tenant is paused for all its handlers. Choose a tenant or a handler, and not both.")


def _handlers_of(routes: Routes, target: Target, query: Query) -> list[str]:
    source = read(query, OfSource).source
    return sorted({each.handler for each in routes.of(target).routes if each.source == source and not each.is_ignored})


def _pause(routes: Routes, target: Target, query: Query) -> dict[str, bool]:
    scope = read(query, Scope)
    if scope.handler:
        handlers.check_name(routes.of(target), scope.handler, scope.source)
    changed = pauses.pause(target, scope.source, handler=scope.handler, tenant=scope.tenant, via="console")
    return {"changed": changed}


def _resume(target: Target, query: Query) -> dict[str, bool]:
    scope = read(query, Scope)
    changed = pauses.resume(target, scope.source, handler=scope.handler, tenant=scope.tenant, via="console")
    return {"changed": changed, "source_paused": scope.source in changes.paused(target.services)}
