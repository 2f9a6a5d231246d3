"""The commands `inbox quarantine list`, `retry` and `clear`."""

import click
import msgspec

from webhook_inbox.config import Source
from webhook_inbox.tools.admin import audit
from webhook_inbox.tools.admin import quarantine as admin
from webhook_inbox.tools.admin.target import Target
from webhook_inbox.tools.cli import options, output
from webhook_inbox.tools.cli.output import plural, when

_source_argument = click.argument("source", required=False)


@click.group()
def quarantine() -> None:
    """The quarantine keeps requests that were refused, in case the source's key or settings were wrong. A request from
    there runs only once it passes its sender's signature check.
    """


def _sources(target: Target, source: str | None) -> list[Source]:
    config = target.services.config
    return list(config.sources.values()) if source is None else [config.source(source)]


@quarantine.command("list")
@_source_argument
@click.option(
    "--limit",
    type=options.COUNT,
    default=100,
    show_default=True,
    metavar="N",
    help="List at most this many for each source.",
)
@options.on_stack
def list_requests(target: Target, as_json: bool, source: str | None, limit: int) -> None:
    """List the requests, latest first, and explain why each is refused."""
    sources = _sources(target, source)
    in_use = set(admin.sources_in_use(target.services))
    for each in sources:
        entries = admin.entries(target.services, each, limit) if each.name in in_use else []
        if as_json:
            for entry in entries:
                output.emit(msgspec.to_builtins(entry))
        else:
            rows = [(when(entry.received_at), entry.source, f"{entry.size:,}", entry.explanation) for entry in entries]
            output.table(("Received (UTC)", "Source", "Bytes", "Why"), rows)
        if not entries:
            is_off = "" if each.quarantine else " Its quarantine is switched off."
            output.note(f"{each.name} has nothing in quarantine.{is_off}")
        elif len(entries) == limit and (waiting := admin.waiting(target.services, each.name)) > limit:
            output.note(f"These are the latest {limit:,} of {waiting:,} in {each.name}. Raise --limit to see more.")


@quarantine.command()
@_source_argument
@options.on_stack
def retry(target: Target, as_json: bool, source: str | None) -> None:
    """Verify the requests again now, and run those that pass.

    The watchdog does this by itself when a source's keys or its sender's settings change.
    """
    sources = _sources(target, source)
    options.begin_change(target)
    for each in sources:
        with output.progress(f"Verifying {each.name}") as advance:
            retried = admin.retry(target.services, each, advance)
        counts = f"{retried.recovered:,} recovered, {retried.known:,} already known, {retried.refused:,} still refused"
        output.result(as_json, {"source": each.name, **retried._asdict()}, f"{each.name}: {counts}.")
        if retried.passed:
            audit.record(target, "quarantine retry", retried.passed, source=each.name)


@quarantine.command()
@_source_argument
@options.yes_option
@options.on_stack
def clear(target: Target, as_json: bool, source: str | None, yes: bool) -> None:
    """Delete the requests, after asking you to confirm."""
    _sources(target, source)  # This raises an error for an unknown source.
    options.begin_change(target)
    keys = admin.stored(target.services, source)
    requests = plural(len(keys), "refused request")
    if keys:
        output.confirm(f"Delete {requests}? Any real delivery among them can then never be recovered.", yes)
    with output.progress("Deleting", len(keys)) as advance:
        admin.remove(target.services, keys, advance)
    output.result(as_json, {"source": source, "deleted": len(keys)}, f"Deleted {requests}.")
    if keys:
        audit.record(target, "quarantine clear", len(keys), source=source)
