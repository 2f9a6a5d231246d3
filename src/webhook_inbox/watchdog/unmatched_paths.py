"""Looks for `keep` and `mask` paths that match nothing in a source's events, and so may be misspelt.

The search reads stored bodies, so the receiver pays nothing. A masked field keeps its name, so it can still be found.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from msgspec import Struct, field
from msgspec.structs import replace

from webhook_inbox import payload
from webhook_inbox.alerts.announce import Unchanged
from webhook_inbox.alerts.catalogue import Alert, key_of
from webhook_inbox.config import Source
from webhook_inbox.model.item import Format2Item
from webhook_inbox.units import DAY, HOUR
from webhook_inbox.watchdog.run import WatchdogRun

_LOOK_EVERY = HOUR
# Each look reads at most this many of a source's latest events.
_SAMPLE = 50
# After this many events, a field that only some types have would probably have come. A quiet source gets a day.
_ENOUGH_EVENTS = 20
_ENOUGH_TIME = DAY
_CONSEQUENCES = {"keep": "the field is not being stored", "mask": "the field is not being blanked"}


class PathSearch(Struct, frozen=True, omit_defaults=True):
    read_to: float
    """When the last event arrived that the path was tried on."""
    since: float
    misses: int = 0
    matched: bool = field(default=False, name="settled")
    """Whether the path has matched. 0.2.0 also set this for a path that it had reported."""


class PathSearches(Format2Item, frozen=True, kw_only=True, tag="paths"):
    """How far the search has got for each of one source's paths."""

    searches: dict[str, PathSearch] = field(default={}, name="checks")
    """The keys are "keep:PATH" and "mask:PATH"."""
    looked_at: float = 0

    def never_matches(self, name: str) -> bool:
        """Return whether the path has been tried on enough events, without a match, for the owner to be told."""
        search = self.searches[name]
        enough = 1 if self.looked_at - search.since >= _ENOUGH_TIME else _ENOUGH_EVENTS
        return not search.matched and search.misses >= enough

    def undecided(self) -> list[str]:
        return [name for name, search in self.searches.items() if not search.matched and not self.never_matches(name)]


def search(run: WatchdogRun) -> None:
    for source in run.services.config.sources.values():
        if source.keep or source.mask:
            run.findings.add(_alerts(run, source, _advance(run, source)))
    run.findings.checked.add("unmatched-path")


def _advance(run: WatchdogRun, source: Source) -> PathSearches:
    """Try the source's undecided paths on its latest events if a look is due, and store how far that got."""
    stored, now = run.table.load(PathSearches(pk=f"control#paths#{source.name}")), run.clock()
    # Events from before a path was added to `keep` cannot have its field, so only a new source's are all read.
    is_new_source = not stored.rev and not run.state.sources[source.name].last_event_at
    new = PathSearch(read_to=0 if is_new_source else now, since=now)
    item = replace(stored, searches={name: stored.searches.get(name, new) for name in _names(source)})
    if item.undecided() and now - stored.looked_at >= _LOOK_EVERY and not run.used_share(0.7):
        item = replace(item, searches=item.searches | _sampled(run, source, item), looked_at=now)
    if item != stored:
        run.table.put(item)
    return item


def _names(source: Source) -> Iterator[str]:
    """Yield the name of each path to search for. A path inside a masked field is left out, since that is blank."""
    yield from (f"keep:{path}" for path in source.keep)
    for path in source.mask:
        if not any(path.startswith(f"{other}.") for other in source.mask):
            yield f"mask:{path}"


def _sampled(run: WatchdogRun, source: Source, item: PathSearches) -> dict[str, PathSearch]:
    searches = {name: item.searches[name] for name in item.undecided()}
    since = min(search.read_to for search in searches.values())
    latest = islice(run.indexes.timeline([source.name], since, expect=_SAMPLE), _SAMPLE)
    for record in run.table.records([entry.pk for entry in latest][::-1]):
        untried = [name for name, each in searches.items() if not each.matched and record.received_at > each.read_to]
        paths = {name: name.partition(":")[2] for name in untried}
        with suppress(payload.Unreadable):
            if paths and (body := run.services.store.body(record)):
                matched = payload.matched_paths(body, record.content_type, list(paths.values()))
                for name, path in paths.items():
                    before = searches[name]
                    searches[name] = PathSearch(record.received_at, before.since, before.misses + 1, path in matched)
    return searches


def _alerts(run: WatchdogRun, source: Source, item: PathSearches) -> Iterator[Alert | Unchanged]:
    """Yield one alert for all the unmatched paths of which the owner has not been told."""
    new = []
    for name in filter(item.never_matches, item.searches):
        key = key_of("unmatched-path", source.name, about=name)
        if key in run.announcer.record.told:
            yield Unchanged(key)
        else:
            new.append(name)
    if new:
        summary = "\n".join(_describe(name, item.searches[name]) for name in new)
        yield replace(Alert.of("unmatched-path", summary, run.services.stack.option, source.name), about=tuple(new))


def _describe(name: str, search: PathSearch) -> str:
    setting, _, path = name.partition(":")
    sample = "the one event that was" if search.misses == 1 else f"the {search.misses} events that were"
    return (
        f"The `{setting}` path {json.dumps(path)} matches nothing in {sample} checked. "
        f"If the path is wrong, {_CONSEQUENCES[setting]}."
    )
