"""The commands that look at events and their history: `list`, `tail`, `show` and `audit`."""

import json
import math
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import click
import msgspec
from msgspec.structs import replace

from webhook_inbox.model.event_jobs import EventJobs
from webhook_inbox.model.statuses import UNFINISHED
from webhook_inbox.runtime.services import Services
from webhook_inbox.tools.admin import describe, events
from webhook_inbox.tools.admin.audit import AuditRow, entries
from webhook_inbox.tools.admin.events import Selection, matches, read, timeline
from webhook_inbox.tools.admin.target import Target
from webhook_inbox.tools.cli import options, output
from webhook_inbox.tools.cli.output import Cell, when
from webhook_inbox.units import iso

_HEADINGS = ("Received (UTC)", "Source", "Id", "Type", "Status", "Attempts")
# By default, a list fills about one screen.
_LISTED = 50
_TAIL_STARTS_WITH = 10
_LOOK_EVERY = 1
# `tail` looks back this many seconds, since a spooled event is dated by its arrival but reaches the table only at the
# watchdog's next run.
_LATE_BY = 90
# `tail` follows at most this many unfinished events, since it reads them all each second. It drops the oldest.
_MOST_FOLLOWED = 1000


def _status(status: str) -> Cell:
    return status, output.STATUS_STYLES.get(status, "")


def row(event: EventJobs) -> list[Cell]:
    record = event.record
    received = (when(iso(record.received_at)), "dim")
    return [
        received,
        record.source,
        record.id,
        record.type or "-",
        _status(event.status),
        str(describe.attempts(event)),
    ]


def _jobs(event: EventJobs) -> str:
    """List the statuses of the event's jobs, or return nothing if it has only a plain job."""
    if event.is_plain:
        return ""
    return " ".join(f"{job.handler}:{job.status}" for job in event.jobs.values())


def _tenant(event: EventJobs) -> str:
    return event.record.tenant or ""


_EXTRA_COLUMNS = {"Tenant": _tenant, "Jobs": _jobs, "Reason": describe.flow_reason}


def tabulate(found: Sequence[EventJobs], *, err: bool = False) -> None:
    """Print a table of the events. It has columns for tenants, jobs and reasons only if some event has any."""
    extras = {name: cell for name, cell in _EXTRA_COLUMNS.items() if any(map(cell, found))}
    rows = [[*row(event), *(cell(event) or "-" for cell in extras.values())] for event in found]
    output.table((*_HEADINGS, *extras), rows, err=err)


@click.command("list")
@options.filter_options
@options.window_options
@click.option(
    "--limit",
    type=options.COUNT,
    default=_LISTED,
    show_default=True,
    metavar="N",
    help="List at most this many events.",
)
@options.on_stack
def list_events(target: Target, as_json: bool, limit: int, **filters: Any) -> None:
    selection = options.selection_of(target, filters)
    found = list(islice(events.select(target.services, selection, limit + 1), limit + 1))
    if as_json:
        for event in found[:limit]:
            output.emit(describe.summary(event))
    else:
        tabulate(found[:limit])
    if len(found) > limit:
        output.note(f"These are only the latest {limit:,}, and more match. Raise --limit to see them.", "yellow")
    if not found:
        _explain_no_match(selection)
    if selection.text:
        _warn_of_trimmed(target, selection)


def _explain_no_match(selection: Selection) -> None:
    output.note(f"No events match, among arrivals {output.period(selection.since, selection.until)}.")
    if selection.handler:
        output.note(options.HANDLER_HINT)
    if selection.is_whole:
        output.note("--matching finds only a whole word, id or number. --containing finds a part of one.")


def _warn_of_trimmed(target: Target, selection: Selection) -> None:
    sources = target.services.config.sources.values()
    if names := [each.name for each in sources if (each.mask or each.keep) and selection.source in (None, each.name)]:
        output.note(f"Fields that `mask` or `keep` has removed from events of {', '.join(names)} cannot be searched.")


class Tail:
    """Follows events as they arrive and change."""

    def __init__(self, services: Services, selection: Selection) -> None:
        self._services, self._selection = services, selection
        self._started_at = self._looked_at = services.clock()
        self._met: set[str] = set()
        self._unfinished: dict[str, EventJobs | None] = {}

    def follow(self, event: EventJobs) -> None:
        """Report what becomes of an event that has been shown already."""
        self._met.add(event.record.pk)
        if _is_unfinished(event):
            self._unfinished[event.record.pk] = event

    def look(self) -> list[EventJobs]:
        """Return the events that have come since the last look, and those whose jobs' statuses or attempts changed."""
        services, since = self._services, max(self._started_at - 0.001, self._looked_at - _LATE_BY)
        self._looked_at = services.clock()
        recent = [entry.pk for entry in timeline(services, replace(self._selection, since=since))][::-1]
        before = self._unfinished | {pk: None for pk in recent if pk not in self._met}
        events = read(services, before)
        self._met = set(recent)
        self._unfinished = {event.record.pk: event for event in list(filter(_is_unfinished, events))[-_MOST_FOLLOWED:]}
        changed = (event for event in events if _state(event) != _state(before[event.record.pk]))
        return [event for event in changed if matches(services, self._selection, event)]


def _is_unfinished(event: EventJobs) -> bool:
    return any(job.status in UNFINISHED for job in event.jobs.values())


def _state(event: EventJobs | None) -> object:
    return event and {name: (job.status, job.attempts) for name, job in event.jobs.items()}


@click.command()
@options.filter_options
@options.on_stack
def tail(target: Target, as_json: bool, **filters: Any) -> None:
    """It starts with the latest ten events. Then it looks once a second, and prints a line whenever an event arrives or
    changes. Press Ctrl-C to stop it.
    """
    selection = options.selection_of(target, filters)
    following = Tail(target.services, selection)
    latest = events.select(target.services, selection, _TAIL_STARTS_WITH)
    changed = list(islice(latest, _TAIL_STARTS_WITH))[::-1]
    for event in changed:
        following.follow(event)
    with suppress(KeyboardInterrupt):
        while True:
            for event in changed:
                if as_json:
                    output.emit(describe.summary(event))
                else:
                    output.say(*row(event), *filter(None, (cell(event) for cell in _EXTRA_COLUMNS.values())))
            time.sleep(_LOOK_EVERY)
            changed = following.look()


@click.command()
@click.argument("source")
@click.argument("event_id", metavar="ID")
@click.option("--body", is_flag=True, help="Print only the payload. A pipe or a file gets its exact bytes.")
@options.tenant_option
@options.on_stack
def show(target: Target, as_json: bool, source: str, event_id: str, body: bool, tenant: str | None) -> None:
    if body and as_json:
        raise click.UsageError("--body writes the payload as it is stored, so it cannot be used with --json.")
    event = events.find(target.services, source, event_id, tenant)
    details = describe.details(event, target.services.clock())
    if body:
        _write_body(events.payload_of(target.services, event.record))
    elif as_json:
        output.emit(details)
    else:
        _describe(details, by_handler=not event.is_plain)


def _write_body(body: bytes) -> None:
    if output.on_terminal():
        output.block(body.decode(errors="backslashreplace"))
    else:
        sys.stdout.buffer.write(body)
        sys.stdout.buffer.flush()


def _describe(details: dict[str, Any], *, by_handler: bool) -> None:
    history, steps, headers, not_kept, jobs = (
        details.pop(name) for name in ("history", "steps", "headers", "results_not_kept", "jobs")
    )
    if by_handler:  # The table of jobs shows these two for each job.
        del details["idempotency_key"], details["reason"]
    fields = {name.replace("_", " "): value for name, value in details.items() if value not in (None, "")}
    fields |= {f"header {name}": value for name, value in headers.items()}
    fields |= {f"step {name}": json.dumps(value, ensure_ascii=False) for name, value in steps.items()}
    fields |= {f"step {name}": "(its result was not kept)" for name in not_kept}
    styles = {"status": output.STATUS_STYLES.get(details["status"], "")}
    output.table((), [((name, "dim"), (str(fields[name]), styles.get(name, ""))) for name in fields])
    if by_handler:
        output.say("")
        headings = ("Handler", "Status", "Attempts", "Next attempt (UTC)", "Idempotency key", "Reason")
        output.table(headings, [_job_row(name, job) for name, job in jobs.items()])
    if history:
        output.say("")
        _list_attempts(history, by_handler=by_handler)


def _list_attempts(history: list[dict[str, Any]], *, by_handler: bool) -> None:
    headings = ["Attempt", "Started (UTC)", "Took", "Outcome", "Error"]
    rows = list(map(_attempt_row, history))
    if any(each["note"] for each in history):
        headings.append("Note")
        rows = [[*row, each["note"]] for row, each in zip(rows, history, strict=True)]
    if by_handler:
        headings.insert(0, "Handler")
        rows = [[each["handler"], *row] for row, each in zip(rows, history, strict=True)]
    output.table(headings, rows)


def _job_row(name: str, job: dict[str, Any]) -> list[Cell]:
    next_at = when(job["next_attempt_at"], "-")
    return [name, _status(job["status"]), str(job["attempts"]), next_at, job["idempotency_key"], job["reason"] or ""]


def _attempt_row(attempt: dict[str, Any]) -> list[Cell]:
    outcome = (attempt["outcome"], "green" if attempt["outcome"] == "done" else "yellow")
    return [
        str(attempt["number"]),
        when(attempt["started_at"]),
        f"{attempt['seconds']:.2f}s",
        outcome,
        attempt["error"],
    ]


@click.command()
@options.window_options
@options.on_stack
def audit(target: Target, as_json: bool, **window: Any) -> None:
    """Each entry is kept for 400 days."""
    selection = options.selection_of(target, window)
    rows = list(entries(target, selection.since or 0, selection.until or math.inf))
    if as_json:
        for row in rows:
            output.emit(msgspec.to_builtins(row))
    elif rows:
        output.table(("Time (UTC)", "Command", "Count", "Source", "Name", "From", "Who"), list(map(_cells, rows)))
    else:
        output.note(f"No change is on record {output.period(selection.since, selection.until)}.")


def _cells(row: AuditRow) -> list[str]:
    source = "/".join(filter(None, (row.source, row.tenant))) or "-"
    return [when(row.at), row.command, str(row.count), source, row.name or "-", row.via, row.actor]
