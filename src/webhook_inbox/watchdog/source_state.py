"""Learns how each source stands: whether it has a key, and when a delivery last got through."""

from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace

from webhook_inbox.alerts.checks.sources import SETUP_TIME
from webhook_inbox.config import Source
from webhook_inbox.errors import InboxError
from webhook_inbox.model.control import SourceState, WatchdogState
from webhook_inbox.model.versions import LaterVersion
from webhook_inbox.quarantine.counters import REMEMBERED_FOR
from webhook_inbox.runtime.indexes import TimelineEntry
from webhook_inbox.runtime.services import Services
from webhook_inbox.senders import Key
from webhook_inbox.senders.verify.keys import check_key

# The search for a delivery passes over at most this many recovered events, which is about a megabyte of the index.
_SEARCHED_EVENTS = 5000


def with_keys(services: Services, state: WatchdogState) -> WatchdogState:
    """Record which sources have a usable key."""
    try:
        keys = services.signing_keys()
    except LaterVersion:
        raise  # A newer release stored the keys, so they must not be reported as missing.
    except InboxError:
        keys = {}
    sources = dict(state.sources)
    for name, source in services.config.sources.items():
        usable = source.has_tenant_keys or any(_is_usable(source, key) for key in keys.get(name, ()))
        sources[name] = replace(sources[name], has_key=usable)
        if usable and not sources[name].keyed_at:
            sources[name] = replace(sources[name], keyed_at=services.clock())
    return replace(state, sources=sources)


def _is_usable(source: Source, key: Key) -> bool:
    try:
        check_key(source.sender, key)
    except ValueError:
        return False
    return True


def with_last_events(services: Services, state: WatchdogState) -> WatchdogState:
    """Update when each source last had a delivery. A recovered event does not count, since it would hide an outage."""
    sources = dict.fromkeys(services.config.sources, SourceState(first_seen_at=services.clock())) | state.sources
    since = {name: sources[name].last_event_at or 0 for name in services.config.sources}
    for name, entries in services.indexes(state).timeline_of_each(since, expect=1).items():
        sources[name] = replace(sources[name], last_event_at=_next_delivery(entries) or sources[name].last_event_at)
    return replace(state, sources=sources)


def set_up_at(services: Services, state: WatchdogState, name: str) -> float:
    """Return when a new source had its first delivery, or else zero. Earlier refusals were part of setting it up."""
    first_seen_at = state.sources[name].first_seen_at
    if services.clock() - first_seen_at > SETUP_TIME + REMEMBERED_FOR:
        return 0
    entries = services.indexes(state).timeline([name], 0, first_seen_at + SETUP_TIME, latest_first=False, expect=1)
    return _next_delivery(entries) or 0


def _next_delivery(entries: Iterator[TimelineEntry]) -> float | None:
    deliveries = (entry for entry in islice(entries, _SEARCHED_EVENTS) if entry.origin == "delivery")
    return next((entry.received_at for entry in deliveries), None)
