"""audit."""

import math
from typing import Any

import click
import msgspec

from webhook_inbox.tools.admin.audit import AuditRow, entries
from webhook_inbox.tools.admin.target import Target
from webhook_inbox.tools.cli import options, output
from webhook_inbox.tools.cli.output import when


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
        output.note("No change is on record for that time.")


def _cells(row: AuditRow) -> list[str]:
    return [when(row.at), row.command, str(row.count), row.source or "-", row.name or "-", row.via, row.actor]
