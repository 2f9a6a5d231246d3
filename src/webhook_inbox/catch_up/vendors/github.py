"""A GitHub webhook's deliveries: https://docs.github.com/rest/repos/webhooks"""

import re
from datetime import datetime
from functools import partial
from typing import Any
from urllib.parse import unquote

from webhook_inbox.api.listed import Listed
from webhook_inbox.catch_up.client import BuiltInClient, Endpoint, Page, Stub
from webhook_inbox.units import DAY

_NEXT_CURSOR = re.compile(r'[?&]cursor=([^&>]+)[^>]*>;\s*rel="next"')


class GitHub(BuiltInClient):
    keeps_for = 3 * DAY
    lists_deliveries = True
    calls_a_minute = 600  # It allows about 900.

    def endpoints(self) -> list[Endpoint]:
        """A webhook subscribes to an event with all of its actions, and every webhook is sent `ping`."""
        found = self.get(self.settings.endpoint).value
        types = [pattern for name in (*found["events"], "ping") for pattern in (name, f"{name}.*")]
        return [Endpoint(found["config"]["url"], found["active"], types)]

    def page(self, since: int, until: int, cursor: str) -> Page:
        """It has no filter by time, and lists the newest first."""
        reply, headers = self.request(f"{self.settings.endpoint}/deliveries", per_page=100, cursor=cursor)
        rows = [(datetime.fromisoformat(row["delivered_at"].value).timestamp(), row.value) for row in reply]
        stubs = [Stub(row["guid"], partial(self._fetch, row)) for time, row in rows if since <= time <= until]
        link = _NEXT_CURSOR.search(headers.get("link", ""))
        return Page(stubs, unquote(link[1]) if link and any(time >= since for time, _ in rows) else None)

    def _fetch(self, row: dict[str, Any]) -> Listed | None:
        request = self.get(f"{self.settings.endpoint}/deliveries/{int(row['id'])}")["request"]
        headers = {"X-GitHub-Event": row["event"], **(request["headers"].value or {})}
        return Listed(request["payload"].raw, row["guid"], headers=headers) if request["payload"].value else None
