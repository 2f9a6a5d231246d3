"""What a discard of many events would do, and the pace at which many are changed."""

import time
from collections.abc import Callable, Iterator
from itertools import islice

from webhook_inbox.errors import InboxError
from webhook_inbox.model.event_jobs import EventJobs
from webhook_inbox.runtime.services import Services
from webhook_inbox.tools.admin.changes import why_not_discard
from webhook_inbox.tools.admin.events import Selection, select

# Under the limits of the APIs that handlers tend to call, and a thousand events still take only a minute.
RATE = 20

Apply = Callable[[EventJobs], EventJobs]


class DiscardPlan:
    """Making one changes nothing."""

    def __init__(self, services: Services, selection: Selection, limit: int | None = None) -> None:
        self.events: list[EventJobs] = []
        self.left_out: list[tuple[EventJobs, str]] = []
        """Each with its reason."""
        for event in islice(select(services, selection), limit):
            if refusal := why_not_discard(event, selection.handler, selection.status):
                self.left_out.append((event, refusal))
            else:
                self.events.append(event)


def in_turn(found: list[EventJobs], apply: Apply, rate: float = RATE) -> Iterator[str | None]:
    """Change each event, oldest first, and yield None or why it was refused. Stopping leaves none half changed."""
    for number, event in enumerate(sorted(found, key=lambda event: event.record.received_at), 1):
        next_at, refusal = time.monotonic() + 1 / rate, None
        try:
            apply(event)
        except InboxError as error:
            refusal = str(error)
        yield refusal
        if number < len(found):
            time.sleep(max(0, next_at - time.monotonic()))
