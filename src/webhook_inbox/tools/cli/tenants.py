"""The commands `inbox tenants list` and `remove`."""

import click

from webhook_inbox.model.tenants import checked_name
from webhook_inbox.tenants.registry import Tenants
from webhook_inbox.tools.admin import audit
from webhook_inbox.tools.admin import tenants as admin
from webhook_inbox.tools.admin.target import Target
from webhook_inbox.tools.cli import options, output
from webhook_inbox.tools.cli.output import plural, when


@click.group()
def tenants() -> None:
    """To add a tenant, give it a key with `inbox secret set SOURCE --tenant NAME`, or from your application with
    webhook_inbox.client.
    """


@tenants.command("list")
@click.argument("source")
@click.argument("name", required=False, type=checked_name)
@click.option("--refused", is_flag=True, help="List only those refused in the last day, and not given a key since.")
@options.on_stack
def list_tenants(target: Target, as_json: bool, source: str, name: str | None, refused: bool) -> None:
    """List a source's tenants, or only NAME, with their URLs."""
    rows = [row for row in admin.rows(target.services, source) if name in (None, row["tenant"])]
    if refused:
        rows = [row for row in rows if row["refused"]]
    if as_json:
        for row in rows:
            output.emit(row)
        return
    cells = [
        (
            row["tenant"],
            str(row["keys"]),
            "paused" if row["paused"] else "active",
            when(row["last_refused_at"], "-"),
            row["url"],
        )
        for row in rows
    ]
    output.table(("Tenant", "Keys", "State", "Last refused (UTC)", "URL"), cells)
    if not rows:
        output.note("No tenant matches.")


@tenants.command()
@click.argument("source")
@click.argument("name", type=checked_name)
@options.yes_option
@options.on_stack
def remove(target: Target, as_json: bool, source: str, name: str, yes: bool) -> None:
    """Delete a tenant's keys, and discard its unfinished and failed jobs.

    Its URL answers 410 within a minute. Its events stay until their retention ends, unless you erase them.
    """
    services = target.services
    registry = Tenants.of(services, source)
    registry.check_own_keys()
    admin.check_known(services, source, name, even_removed=True)
    options.begin_change(target)
    output.confirm(f"Delete the keys of {name}, and discard its unfinished jobs?", yes)
    registry.remove(name)
    audit.record(target, "tenants remove", 1, source=source, tenant=name)
    discarded = admin.first_pass(services, "removal", source, name).changed
    text = f"Removed {name} from {source}, and discarded {plural(discarded)}. Its URL answers 410 within a minute."
    output.result(as_json, {"source": source, "tenant": name, "discarded": discarded}, text)
