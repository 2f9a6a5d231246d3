"""Finds the handlers' patterns that match no stored event. A catch-all handler would hide such a typing error."""

from collections.abc import Collection, Iterator, Mapping
from difflib import SequenceMatcher
from itertools import islice
from typing import Any

from webhook_inbox.api.app import App, type_matches
from webhook_inbox.model.control import WatchdogState
from webhook_inbox.runtime.services import Services
from webhook_inbox.tools.admin.handlers import app_of
from webhook_inbox.tools.project import inspection
from webhook_inbox.units import iso

# `doctor` reads at most this many of each source's events, which is about 4 MB of the index.
SEARCHED_EVENTS = 20_000
# A type is suggested if this share of its letters agree. Types of one object, such as "order.paid" and
# "order.refunded", agree less.
_NEAR = 0.8


def warnings(routes: list[dict[str, Any]], types: Mapping[str, Collection[str]], period: str) -> Iterator[str]:
    """Yield a warning for each pattern that matches none of its source's `types`, unless the source has had none."""
    app = app_of(routes)
    needed = ((each["source"], each["pattern"]) for each in inspection.with_cues(routes) if not each["ignored"])
    for source, pattern in dict.fromkeys(needed):
        came = types.get(source, ())
        if came and not any(type_matches(pattern, each) for each in came):
            users = ", ".join(dict.fromkeys(_users(app, source, pattern)))
            suggestion = _suggestion(app, source, pattern, came)
            yield f'"{pattern}" ({users}) matched no stored event of {source} {period}.{suggestion}'


def among_latest(services: Services, routes: list[dict[str, Any]]) -> Iterator[str]:
    """Yield the warnings for each source's latest events."""
    indexes = services.indexes(services.table.load(WatchdogState()))
    everything = dict.fromkeys(services.config.sources, 0.0)
    for source, entries in indexes.timeline_of_each(everything, expect=SEARCHED_EVENTS).items():
        if latest := list(islice(entries, SEARCHED_EVENTS)):
            period = f"since {iso(latest[-1].received_at)[:19]}Z"
            yield from warnings(routes, {source: {each.type for each in latest}}, period)


def _users(app: App, source: str, pattern: str) -> Iterator[str]:
    """Say where the pattern is written."""
    for route in app.routes:
        if (route.source, route.pattern) == (source, pattern) and not route.is_ignored:
            yield f"handler {route.handler}"
        for option, cues in (("cancel_on", route.cancel_on), ("wait_for", route.wait_for)):
            if any((cue.source, cue.pattern) == (source, pattern) for cue in cues):
                yield f"{option} of handler {route.handler}"


def _suggestion(app: App, source: str, pattern: str, came: Collection[str]) -> str:
    nearest = max(sorted(came), key=lambda each: (_likeness(pattern, each), each.islower() == pattern.islower()))
    if _likeness(pattern, nearest) < _NEAR:
        return ""
    question = f' Did you mean "{nearest}"?'
    route = app.route(source, nearest)
    if route and not route.is_ignored and route.pattern != nearest:
        return f'{question} It now goes to the handler of "{route.pattern}".'
    return question


def _likeness(pattern: str, event_type: str) -> float:
    prefix = pattern.removesuffix("*")
    if prefix != pattern:
        event_type = event_type[: len(prefix)]
    return SequenceMatcher(None, prefix.casefold(), event_type.casefold()).ratio()
