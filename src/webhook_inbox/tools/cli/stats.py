"""The command `inbox stats`."""

from typing import Any

import click
from msgspec.structs import replace

from webhook_inbox.errors import ConfigError, suggest
from webhook_inbox.tools.admin import stats, unmatched
from webhook_inbox.tools.admin.events import Selection
from webhook_inbox.tools.admin.stats import KEYS, Key, Row
from webhook_inbox.tools.admin.target import Target
from webhook_inbox.tools.cli import options, output
from webhook_inbox.tools.cli.output import plural, when
from webhook_inbox.tools.project import inspection
from webhook_inbox.units import DAY, iso

_PERIOD = 7 * DAY
_HEADINGS = {
    "hour": "Hour (UTC)",
    "day": "Day (UTC)",
    "wait_p50_ms": "Wait p50 (ms)",
    "wait_p95_ms": "Wait p95 (ms)",
    "run_p50_ms": "Run p50 (ms)",
    "run_p95_ms": "Run p95 (ms)",
}


def _keys(text: str) -> list[Key]:
    known: dict[str, Key] = {key: key for key in KEYS}
    words = [word.strip() for word in text.lower().split(",")]
    for word in words:
        if word not in known:
            raise ValueError(f'Cannot count by "{word}".{suggest(word, KEYS)} Choose from {", ".join(KEYS)}.')
    return [known[word] for word in words]


@click.command("stats")
@click.option(
    "--by",
    "lists",
    type=_keys,
    multiple=True,
    default=["day,type"],
    show_default=True,
    metavar="FIELDS",
    help=f"Count by these fields, with commas between them: {', '.join(KEYS)}.",
)
@options.filter_options
@options.window_options
@options.on_stack
def count_events(target: Target, as_json: bool, lists: tuple[list[Key], ...], **filters: Any) -> None:
    """Without --since, it covers seven days. By handler, it counts jobs, and also shows how many have failed, and how
    long their attempts waited and ran.

    It also names each pattern in your handlers that matched no event in the period.
    """
    by = list(dict.fromkeys(key for keys in lists for key in keys))
    selection = _with_period(target, options.selection_of(target, filters))
    with output.progress("Counting") as advance:
        found = stats.count(target.services, selection, by, advance)
    _print(found.rows, as_json)
    total = plural(sum(row["count"] for row in found.rows), "job" if "handler" in by else "event")
    period = output.period(selection.since, selection.until)
    output.note(f"{total}, by arrival {period}.")
    if selection.handler and not found.rows:
        output.note(options.HANDLER_HINT)
    _warn_of_forgotten(target, selection)
    if found.types and not selection.tenant:  # That one tenant lacks a type says nothing about a pattern.
        _warn_of_unmatched(target, found.types, period)


def _with_period(target: Target, selection: Selection) -> Selection:
    until = selection.until or target.services.clock()
    since = selection.since or max(1, until - _PERIOD)
    if since > until:
        raise click.UsageError('--since is in the future. Write "2h" for two hours ago. A date and time is in UTC.')
    return replace(selection, since=since, until=until)


def _print(rows: list[Row], as_json: bool) -> None:
    if as_json:
        for row in rows:
            output.emit(row)
    elif rows:
        headings = [_HEADINGS.get(name, name.title()) for name in rows[0]]
        output.table(headings, [["-" if value is None else str(value) for value in row.values()] for row in rows])


def _warn_of_forgotten(target: Target, selection: Selection) -> None:
    kept_since = stats.forgotten_before(target.services, selection)
    for time in sorted(set(kept_since.values())):
        names = ", ".join(name for name in kept_since if kept_since[name] == time)
        output.note(
            f"The period reaches past what is stored for {names}, so counts before {when(iso(time))} may be too low. "
            "A finished event is forgotten after 30 days, or after its source's retention if that is longer.",
            "yellow",
        )


def _warn_of_unmatched(target: Target, types: dict[str, set[str]], period: str) -> None:
    """A deployed stack does not run the local files, so the counts stand without them."""
    try:
        routes = inspection.routes(target.project, target.services.stack.environment, options.handler_variables(target))
    except ConfigError:
        output.note("The handlers do not load here, so their patterns were not checked. `inbox check` says why.")
        return
    for warning in unmatched.warnings(routes, types, period):
        output.note(warning, "yellow")
