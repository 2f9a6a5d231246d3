"""Closes an event that no handler matches, and notes its type for the watchdog to report."""

import math

from webhook_inbox.model import retention, unhandled
from webhook_inbox.model.event import EventRecord
from webhook_inbox.model.event_jobs import EventJobs, JobRule
from webhook_inbox.model.unhandled import Unhandled
from webhook_inbox.runtime.services import Services
from webhook_inbox.units import HOUR

# A type that has been noted costs no call for this long.
_FRESH_FOR = HOUR


class UnhandledTypes:
    def __init__(self, services: Services) -> None:
        self._services, self._table, self._clock = services, services.table, services.clock
        self._item, self._read_at = Unhandled(), -math.inf

    def close(self, event: EventJobs, ignored: bool, guard: JobRule) -> EventJobs | None:
        """End the event as `unhandled`. Return None if its job does not pass `guard`."""
        self._note(event.record, ignored)  # The type is noted first, so that no crash can keep it from the owner.
        config, whole_until = self._services.config, 0.0
        source = config.sources[event.record.source]
        if not ignored and (source.mask or source.retention < retention.WHOLE_FOR):
            whole_until = self._clock() + retention.WHOLE_FOR
        return self._services.store.close(event, "unhandled", config, guard, whole_until=whole_until)

    def _note(self, record: EventRecord, ignored: bool) -> None:
        now = self._clock()

        def rule(item: Unhandled) -> Unhandled | None:
            return unhandled.forget(item, record) if ignored else unhandled.note(item, record, now)

        if now - self._read_at > _FRESH_FOR or rule(self._item):
            item = self._table.load(Unhandled())
            self._item, self._read_at = self._table.change(item, rule) or item, now
