"""Tells the owner, once, of a `keep` or `mask` path that matches nothing in a source's events.

It reads stored bodies, so the receiver pays nothing. A masked field keeps its name, so it can still be found.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from msgspec.structs import replace

from webhook_inbox import payload
from webhook_inbox.alerts.topic import Message, add_to_digest
from webhook_inbox.config import Source
from webhook_inbox.model.path_checks import PathCheck, Paths
from webhook_inbox.payload.json_text import holds_json, load_json
from webhook_inbox.payload.paths import HERE, descend
from webhook_inbox.runtime import manual
from webhook_inbox.units import DAY, HOUR
from webhook_inbox.watchdog.run import WatchdogRun

_LOOK_EVERY = HOUR
# Each look reads at most this many of a source's latest events.
_SAMPLE = 50
# Enough events that a field which only some types have would probably have come. A quiet source gets a day.
_ENOUGH_EVENTS = 20
_ENOUGH_TIME = DAY
_CONSEQUENCES = {"keep": "the field is not being stored", "mask": "the field is not being blanked"}


def report_unmatched(run: WatchdogRun) -> None:
    for source in run.services.config.sources.values():
        if source.keep or source.mask:
            _check(run, source)


def _check(run: WatchdogRun, source: Source) -> None:
    stored, now = run.table.load(Paths(pk=f"control#paths#{source.name}")), run.clock()
    # Events from before a path was added to `keep` cannot have its field.
    new = PathCheck(read_to=now if stored.rev or run.state.sources[source.name].last_event_at else 0, since=now)
    checks = {name: stored.checks.get(name, new) for name in _names(source)}
    item = replace(stored, checks=checks)
    if (
        now - stored.looked_at >= _LOOK_EVERY
        and not run.used_share(0.7)
        and not all(c.settled for c in checks.values())
    ):
        item = replace(item, checks=_report(run, source, _sampled(run, source, checks)), looked_at=now)
    if item != stored:
        run.table.put(item)


def _names(source: Source) -> Iterator[str]:
    """A path inside another masked one is left out, since it goes with its parent."""
    yield from (f"keep:{path}" for path in source.keep)
    for path in source.mask:
        if not any(path.startswith(f"{other}.") for other in source.mask):
            yield f"mask:{path}"


def _sampled(run: WatchdogRun, source: Source, checks: dict[str, PathCheck]) -> dict[str, PathCheck]:
    since = min(check.read_to for check in checks.values() if not check.settled)
    latest = islice(run.services.indexes(run.state).timeline([source.name], since, expect=_SAMPLE), _SAMPLE)
    checks = dict(checks)
    for record in run.table.records([entry.pk for entry in latest][::-1]):
        unread = [name for name, check in checks.items() if not check.settled and record.received_at > check.read_to]
        with suppress(payload.Unreadable):
            if unread and (body := run.services.store.body(record)):
                data = payload.parse(body, record.content_type)
                attached = payload.files(body, record.content_type)
                files = {file.name: file.body.decode(errors="replace") for file in attached}
                for name in unread:
                    matched = any(_has(each, {name.partition(":")[2]}) for each in (data, files))
                    checks[name] = PathCheck(record.received_at, checks[name].since, checks[name].misses + 1, matched)
    return checks


def _has(data: Any, paths: set[str]) -> bool:
    """Whether a field is at one of the paths, even a blank one."""
    if not paths or HERE in paths:
        return bool(paths)
    if isinstance(data, str) and holds_json(data):
        data = load_json(data)
    if isinstance(data, list):
        return any(_has(item, descend(paths, str(index), in_list=True)) for index, item in enumerate(data))
    return isinstance(data, dict) and any(_has(data[name], descend(paths, name, in_list=False)) for name in data)


def _report(run: WatchdogRun, source: Source, checks: dict[str, PathCheck]) -> dict[str, PathCheck]:
    def is_enough(check: PathCheck) -> bool:
        return check.misses >= (1 if run.clock() - check.since >= _ENOUGH_TIME else _ENOUGH_EVENTS)

    unmatched = {name: check for name, check in checks.items() if not check.settled and is_enough(check)}
    if unmatched:
        advice = (
            "If the field should be there, correct the path in inbox.toml, and deploy. "
            "If only rare events have it, nothing is wrong. Each path is reported once."
        )
        text = "\n".join(_finding(name, check) for name, check in unmatched.items())
        subject = f"Notice: a keep or mask path of {source.name} never matches"
        pointer = manual.pointer("docs/how-to/alarms/path-never-matches.md")
        add_to_digest(run.services, Message(subject, f"{text}\n\n{advice}\n\n{pointer}"))
    return checks | {name: replace(check, settled=True) for name, check in unmatched.items()}


def _finding(name: str, check: PathCheck) -> str:
    setting, _, path = name.partition(":")
    sample = "the one event that was" if check.misses == 1 else f"the {check.misses} events that were"
    return (
        f"The `{setting}` path {json.dumps(path)} matches nothing in {sample} checked. "
        f"If the path is wrong, {_CONSEQUENCES[setting]}."
    )
