"""The command `inbox import`."""

from collections import Counter
from typing import BinaryIO, get_args

import click

from webhook_inbox.model import retention
from webhook_inbox.model.control import Pauses
from webhook_inbox.model.tenants import checked_name
from webhook_inbox.tools.admin import audit, id_import, input_files, tenants
from webhook_inbox.tools.admin.target import Target
from webhook_inbox.tools.cli import options, output
from webhook_inbox.tools.cli.output import plural
from webhook_inbox.units import span

# This size holds millions of ids, so a larger file is probably the wrong one.
_MOST_MEGABYTES = 100
_PREVIEWED = 3


@click.command("import")
@click.argument("source")
@click.argument("file", type=click.File("rb"))
@click.option("--column", metavar="NAME", help="Read the ids from the column with this heading or number.")
@click.option("--tenant", type=checked_name, metavar="NAME", help="The ids are this tenant's, which has its own keys.")
@click.option("--dry-run", is_flag=True, help="Print the ids that were read, and stop.")
@options.yes_option
@options.on_stack
def import_ids(
    target: Target,
    as_json: bool,
    source: str,
    file: BinaryIO,
    column: str | None,
    tenant: str | None,
    dry_run: bool,
    yes: bool,
) -> None:
    """FILE has one id on each line, or is a CSV file. Pause the source first, so that no event runs before its id is
    recorded. It is safe to run the command again.
    """
    settings = target.services.config.source(source)
    tenants.check_named(settings, tenant)
    if tenant and not settings.has_tenant_keys:
        raise click.UsageError(f"Under the shared key of {source}, an imported id counts for all. Leave out --tenant.")
    if tenant:
        tenants.check_known(target.services, source, tenant)
    identity = id_import.identity_of(settings)
    data = input_files.read(file, _MOST_MEGABYTES, "Export only the ids, and only those of the last 30 days.")
    ids = input_files.ids_in(data, column)
    identity.check(ids)
    if dry_run:
        for event_id in ids:
            output.result(as_json, {"id": event_id}, event_id)
        return
    options.begin_change(target)
    output.note(f"Read {plural(len(ids), 'id')}, such as {', '.join(ids[:_PREVIEWED])}.", "")
    output.note(f"They are matched against each event's {identity.description}.", "")
    if source not in target.services.table.load(Pauses()).sources:
        pause = target.command(f"pause {source}")
        output.note(f"{source} is not paused, so new events still run. {pause} stops that.", "yellow")
    output.confirm("Record them as handled? Their events will never run here.", yes)
    _report(_record(target, source, tenant, ids), as_json)


def _record(target: Target, source: str, tenant: str | None, ids: list[str]) -> dict[str, id_import.ImportResult]:
    """Record the ids while showing progress. The audit trail gets the count even if the import is interrupted."""
    so_far = Counter[id_import.ImportResult]()
    try:
        with output.progress("Importing", len(ids)) as advance:

            def count(outcome: id_import.ImportResult) -> None:
                so_far[outcome] += 1
                advance()

            return id_import.record_handled(target.services, source, ids, count, tenant)
    except BaseException:
        output.note(f"It stopped after {plural(so_far.total(), 'id')}. Run the command again to finish.", "yellow")
        raise
    finally:
        if changed := so_far["recorded"] + so_far["closed"]:
            audit.record(target, "import", changed, source=source, tenant=tenant)


def _report(outcomes: dict[str, id_import.ImportResult], as_json: bool) -> None:
    counts = Counter(outcomes.values())
    ran = [event_id for event_id in outcomes if outcomes[event_id] == "ran"]
    if as_json:
        output.emit({name: counts[name] for name in get_args(id_import.ImportResult)} | {"ran_ids": ran})
        return
    output.say(
        f"Recorded {plural(counts['recorded'], 'new id')}, each remembered for {span(retention.REMEMBERED_FOR)}. "
        f"Closed {plural(counts['closed'], 'stored event')} without running. Already known: {counts['known']:,}."
    )
    if ran:
        output.say((f"{plural(len(ran))} had run here already, so check for effects that happened twice:", "yellow"))
        for event_id in ran:
            output.say(event_id)
