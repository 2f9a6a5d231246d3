"""Lists the calls that the page can make.

Each call takes the target and the page's values. It returns bytes, or a value that is sent as JSON.
"""

from collections.abc import Callable
from functools import partial

from webhook_inbox.api.app import App
from webhook_inbox.tools.admin.target import Target
from webhook_inbox.tools.console import detail, listing, overview, pauses, refused
from webhook_inbox.tools.console.bulk import BulkChanges
from webhook_inbox.tools.console.catch_up import CatchUps
from webhook_inbox.tools.console.connection import Routes
from webhook_inbox.tools.console.queries import Query

Call = Callable[[Target, Query], object]


class Api:
    def __init__(self, load_routes: Callable[[Target], App]) -> None:
        routes, catch_ups = Routes(load_routes), CatchUps()
        self.bulk = BulkChanges(routes)
        self.reads: dict[str, Call] = {
            "GET /api/status": partial(overview.health, routes),
            "GET /api/traffic": overview.traffic,
            "GET /api/handlers": partial(pauses.handlers_of, routes),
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
            "POST /api/pause": partial(pauses.pause, routes),
            "POST /api/resume": pauses.resume,
            "POST /api/quarantine/retry": refused.retry,
            "POST /api/quarantine/clear": refused.clear,
            "POST /api/catch-up": catch_ups.start,
        }
        self.without_target: dict[str, Callable[[], object]] = {
            "GET /api/bulk": self.bulk.progress,
            "POST /api/bulk/stop": self.bulk.stop,
        }
        """These calls take no arguments, so they work even while the target cannot be reached."""
