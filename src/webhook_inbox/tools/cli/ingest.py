"""The command `inbox ingest`."""

from typing import BinaryIO

import click

from webhook_inbox.config import Source
from webhook_inbox.errors import ConfigError
from webhook_inbox.model.control import Pauses
from webhook_inbox.model.retention import REMEMBERED_FOR
from webhook_inbox.model.tenants import checked_name
from webhook_inbox.senders import ExtractedEvent
from webhook_inbox.senders.extract.listed import plain_ids
from webhook_inbox.tools.admin import audit, ingest, input_files, tenants
from webhook_inbox.tools.admin.target import Target
from webhook_inbox.tools.cli import options, output
from webhook_inbox.tools.cli.output import plural
from webhook_inbox.units import DAY, iso

# All of a file's events are held in memory, so that a bad line is found before any event is stored.
_MOST_MEGABYTES = 200
_PREVIEWED = 5
_REMEMBERED = f"{REMEMBERED_FOR // DAY} days"


@click.command("ingest")
@click.argument("source_name", metavar="SOURCE")
@click.argument("file", type=click.File("rb"))
@click.option(
    "--envelope",
    is_flag=True,
    help="Read each line as an object with the field body, and optionally id, type, occurred_at and headers.",
)
@click.option(
    "--include-old",
    is_flag=True,
    help=f"Also add events that are over {_REMEMBERED} old or have no time. They may have run before.",
)
@click.option("--tenant", type=checked_name, metavar="NAME", help="Add the events as this tenant's.")
@click.option("--dry-run", is_flag=True, help="Print the events that would be added, and stop.")
@options.yes_option
@options.on_stack
def ingest_file(
    target: Target,
    as_json: bool,
    source_name: str,
    file: BinaryIO,
    envelope: bool,
    include_old: bool,
    tenant: str | None,
    dry_run: bool,
    yes: bool,
) -> None:
    """FILE holds the bodies of webhooks: one on each line, a JSON list of them, or saved replies of the sender's API.
    Events that the inbox already has are skipped, so it is safe to run the command again.
    """
    services = target.services
    source = services.config.source(source_name)
    tenants.check_named(source, tenant)
    if tenant:
        tenants.check_known(services, source.name, tenant)
    data = input_files.read(file, _MOST_MEGABYTES, "Write one event on each line, and cut it with `split -C 200m`.")
    events = ingest.read(services, source, data, envelope=envelope, tenant=tenant)
    plan = ingest.plan(services, source, events, include_old=include_old)
    if not dry_run:
        options.begin_change(target)
    _summarise(target, source, plan)
    if dry_run:
        _show(plan.new, as_json)
        return
    if plan.undated and not include_old:
        raise ConfigError(
            "Nothing was stored, since an event with no time may have run or been erased. Give each an occurred_at "
            "with --envelope; or, if you know that none has, add --include-old."
        )
    if plan.new:
        output.table(("ID", "TYPE", "OCCURRED"), list(map(_cells, plan.new[:_PREVIEWED])), err=True)
        output.confirm(f"Add {plural(len(plan.new))} to {source.name}, and run the handlers?", yes)
    with (
        audit.counting(target, "ingest", source=source.name, tenant=tenant) as added,
        output.progress("Ingesting", len(plan.new)) as advance,
    ):
        new = ingest.store(services, source, plan.new, advance, added)
    known = plan.known + len(plan.new) - new
    text = f"Added {plural(new, 'new event')}. {known:,} known already, and {plan.old:,} skipped as too old."
    output.result(as_json, {"new": new, "known": known, "old": plan.old}, text)


def _summarise(target: Target, source: Source, plan: ingest.Plan) -> None:
    """Say what the file holds, and warn of anything that could run twice or would not run yet."""
    total = len(plan.new) + plan.known + plan.old
    output.note(f"Read {plural(total)}: {len(plan.new):,} new, {plan.known:,} known and {plan.old:,} too old.", "")
    forgets = f"The inbox forgets an event after {_REMEMBERED}"
    if plan.ids_changed_at:
        forgets = f"The inbox cannot recognise an event from before {iso(plan.ids_changed_at)}, when its ids changed"
    if plan.old:
        output.note(f"{forgets}, so older ones may have run. --include-old adds them too.", "yellow")
    if plan.undated:
        undated = plural(plan.undated)
        output.note(f"No time is given for {undated}. {forgets}, so an older one would run again.", "yellow")
    if plan.new and not plain_ids(source.sender):
        output.note(f"Deliveries of {source.name} have no id, so one that is also in the file runs again.", "yellow")
    if plan.new and source.name in target.services.table.load(Pauses()).sources:
        output.note(f"{source.name} is paused, so they wait for {target.command(f'resume {source.name}')}.", "yellow")


def _show(events: list[ExtractedEvent], as_json: bool) -> None:
    if not as_json:
        output.table(("ID", "TYPE", "OCCURRED"), list(map(_cells, events)))
        return
    for event_id, event_type, occurred_at in map(_cells, events):
        output.emit({"id": event_id, "type": event_type, "occurred_at": occurred_at or None})


def _cells(event: ExtractedEvent) -> tuple[str, str, str]:
    return str(event.id), event.type, iso(event.occurred_at) if event.occurred_at else ""
