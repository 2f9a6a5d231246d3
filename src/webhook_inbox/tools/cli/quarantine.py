"""The commands `inbox quarantine list`, `retry` and `clear`."""

import click
import msgspec

from webhook_inbox.config import Source
from webhook_inbox.tools.admin import audit, tenants
from webhook_inbox.tools.admin import quarantine as admin
from webhook_inbox.tools.admin.target import Target
from webhook_inbox.tools.cli import options, output
from webhook_inbox.tools.cli.output import plural, when
from webhook_inbox.units import span

_scope = options.together(click.argument("source", required=False), options.tenant_option)


@click.group()
def quarantine() -> None:
    """The quarantine keeps requests that were refused, in case the source's key or settings were wrong. A request from
    there runs only once it passes its sender's signature check.
    """


def _sources(target: Target, source: str | None, tenant: str | None) -> list[Source]:
    config = target.services.config
    sources = list(config.sources.values()) if source is None else [config.source(source)]
    wanted = tenants.sources_with(target.services, source) if tenant else config.sources
    return [each for each in sources if each.name in wanted]


@quarantine.command("list")
@_scope
@click.option(
    "--limit",
    type=options.COUNT,
    default=100,
    show_default=True,
    metavar="N",
    help="List at most this many for each source.",
)
@options.on_stack
def list_requests(target: Target, as_json: bool, source: str | None, tenant: str | None, limit: int) -> None:
    """List the requests, latest first, and explain why each is refused."""
    sources = _sources(target, source, tenant)
    in_use = set(admin.sources_in_use(target.services))
    for each in sources:
        entries = (
            admin.entries(target.services, each, limit, tenant) if each.has_tenant_keys or each.name in in_use else []
        )
        if as_json:
            for entry in entries:
                output.emit(msgspec.to_builtins(entry))
        else:
            rows = [
                (
                    when(entry.received_at),
                    "/".join(filter(None, (entry.source, entry.tenant))),
                    f"{entry.size:,}",
                    entry.explanation,
                )
                for entry in entries
            ]
            output.table(("Received (UTC)", "Source", "Bytes", "Why"), rows)
        if tenant:
            note_shared_batches(target, each.name, tenant)
        if not entries:
            is_off = "" if each.quarantine else " Its quarantine is switched off."
            output.note(f"{each.name} has nothing in quarantine{f' for {tenant}' if tenant else ''}.{is_off}")
        elif len(entries) == limit and (waiting := admin.waiting(target.services, each.name, tenant)) > limit:
            output.note(f"These are the latest {limit:,} of {waiting:,} in {each.name}. Raise --limit to see more.")


def note_shared_batches(target: Target, source: str, tenant: str) -> None:
    if count := admin.shared_batches(target.services, source, tenant):
        listing = target.command(f"quarantine list {source}")
        text = f"Left out: {plural(count, 'refused request')} with events of both {tenant} and others. See {listing}."
        output.note(text, "yellow")


@quarantine.command()
@_scope
@options.on_stack
def retry(target: Target, as_json: bool, source: str | None, tenant: str | None) -> None:
    """Verify the requests again now, and run those that pass.

    The watchdog does this by itself when a source's keys or its sender's settings change.
    """
    sources = _sources(target, source, tenant)
    options.begin_change(target)
    for each in sources:
        _retry(target, each, tenant, as_json)


def _retry(target: Target, source: Source, tenant: str | None, as_json: bool) -> None:
    earlier = admin.recovered_earlier(target.services, source, tenant)
    with (
        audit.counting(target, "quarantine retry", source=source.name, tenant=tenant) as passed,
        output.progress(f"Verifying {source.name}") as advance,
    ):
        retried = admin.retry(target.services, source, advance, tenant, passed)
    if not retried.recovered:  # The watchdog may have been at work meanwhile.
        earlier = admin.recovered_earlier(target.services, source, tenant)
    text = f"{retried.recovered:,} recovered, {retried.known:,} already known, {retried.refused:,} still refused."
    if not any(retried):
        text = "nothing is waiting in quarantine."
    if earlier:
        period = span(source.quarantine or 0)
        text += f" The watchdog or an earlier retry has already recovered {plural(earlier)} of the last {period}."
    output.result(as_json, {"source": source.name, **retried._asdict()}, f"{source.name}: {text}")
    if earlier and as_json:
        output.note(f"{source.name}: {text}")


@quarantine.command()
@_scope
@options.yes_option
@options.on_stack
def clear(target: Target, as_json: bool, source: str | None, tenant: str | None, yes: bool) -> None:
    """Delete the requests, after asking you to confirm."""
    names: list[str | None] = [each.name for each in _sources(target, source, tenant)]
    if not (source or tenant):  # The whole folder also has the requests of sources that have left inbox.toml.
        names = [None]
    options.begin_change(target)
    keys = [key for name in names for key in admin.stored(target.services, name, tenant)]
    requests = plural(len(keys), "refused request")
    if keys:
        output.confirm(f"Delete {requests}? Any real delivery among them can then never be recovered.", yes)
    with (
        audit.counting(target, "quarantine clear", source=source, tenant=tenant) as deleted,
        output.progress("Deleting", len(keys)) as advance,
    ):
        admin.remove(target.services, keys, deleted.and_then(advance))
    output.result(as_json, {"source": source, "deleted": len(keys)}, f"Deleted {requests}.")
