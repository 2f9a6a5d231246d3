"""Lines for the outcomes that no function logs, such as a last attempt that crashed, a delay or a discard."""

import time
from collections import deque
from collections.abc import Iterator
from typing import Any

from webhook_inbox.aws.dynamodb import attributes
from webhook_inbox.runtime.telemetry import Line
from webhook_inbox.tools.local.table import Change, Key

_UNLOGGED = ("failed", "discarded", "superseded", "scheduled")


class Outcomes:
    def __init__(self) -> None:
        self._lines: deque[Line] = deque()
        self._started_at, self._told = time.time(), dict[Key, tuple[str, float]]()
        self._ids: dict[str, str] = {}
        """By the key of each event that has job items, since those do not hold its id."""

    def note(self, changes: list[Change]) -> None:
        items = {key: attributes.plain(item) for key, _, item in changes if item}
        self._ids |= {item["pk"]: item.get("id", "") for item in items.values() if item.get("jobs")}
        for name, item in items.items():
            if item.get("status") in _UNLOGGED and not item.get("jobs"):
                self._tell(name, item)

    def _tell(self, name: Key, job: dict[str, Any]) -> None:
        status, at = job["status"], job.get("finished_at") or job.get("ready_at") or 0
        if at > self._started_at and self._told.get(name) != (status, at):
            self._told[name] = status, at
            event_id = job.get("id") or self._ids.get(job["pk"])
            fields = {"source": job["source"], "id": event_id, "handler": job.get("name"), "reason": job.get("reason")}
            self._lines.append({"message": f"event {status}", **{key: fields[key] for key in fields if fields[key]}})

    def take(self) -> Iterator[Line]:
        while self._lines:
            yield self._lines.popleft()
