"""Sends the canary: a signed request to the public URL, which shows that the whole path works when no sender sends."""

from msgspec.structs import replace

from webhook_inbox.config import CANARY
from webhook_inbox.model.control import CanaryState
from webhook_inbox.model.event import EventRecord, event_key
from webhook_inbox.model.item import random_id
from webhook_inbox.runtime.http import Post
from webhook_inbox.runtime.services import Services
from webhook_inbox.senders.compose.sign import compose
from webhook_inbox.units import MINUTE

# A canary is sent on every fifth run, since one each minute would cost more than a small shop's own events.
EVERY = 4.5 * MINUTE


def check(services: Services, canary: CanaryState) -> CanaryState:
    """See whether the last canary has finished."""
    if canary.pending is None:
        return canary
    record = services.table.get(EventRecord, event_key(CANARY, canary.pending))
    canary = replace(canary, checked_at=services.clock())
    if record is None or record.status != "done":
        return canary
    return replace(canary, pending=None, pending_since=None, finished_at=record.finished_at)


def send(services: Services, canary: CanaryState, post: Post) -> CanaryState:
    """Post another canary if it is time, or if the last one did not get through."""
    now, event_id = services.clock(), random_id()
    if now - canary.sent_at < EVERY and not canary.failures:
        return canary
    key = services.canary_key()
    url = services.stack.url(CANARY)
    try:
        status = post(compose(services.config.canary.sender, key, url=url, now=now, id=event_id)).status
        error = "" if status == 200 else f"status {status}"
    except OSError as failure:
        error = f"no reply ({type(failure).__name__})"
    if error:
        return replace(canary, sent_at=now, failures=canary.failures + 1, error=error)
    return replace(
        canary, sent_at=now, failures=0, error="", pending=event_id, pending_since=canary.pending_since or now
    )
