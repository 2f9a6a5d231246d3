"""The command `inbox catch-up`."""

import time
from datetime import datetime

import click

from webhook_inbox.alerts.checks.catch_up import of_finding
from webhook_inbox.catch_up import schedule
from webhook_inbox.catch_up.state import Scan
from webhook_inbox.config import Source
from webhook_inbox.config.catch_up import VENDORS
from webhook_inbox.errors import InboxError
from webhook_inbox.senders.extract.listed import plain_ids
from webhook_inbox.tools.admin import audit
from webhook_inbox.tools.admin.target import Target
from webhook_inbox.tools.cli import options, output
from webhook_inbox.units import MINUTE, iso, span

# The pause between two readings of a run's progress doubles from the first of these to the second.
_FIRST_LOOK, _LOOK_EVERY = 0.1, 2.0
# The command waits as long for the processor to start as the watchdog waits for a canary.
_STARTS_WITHIN = 5 * MINUTE


@click.command("catch-up")
@click.argument("source_name", metavar="SOURCE")
@click.option(
    "--since",
    type=options.moment,
    metavar="TIME",
    help='Look back this far, such as "3d", or to a time in UTC. The command asks you to confirm.',
)
@click.option("--dry-run", is_flag=True, help="Only count the events that are missing.")
@options.yes_option
@options.on_stack
def catch_up_now(
    target: Target, as_json: bool, source_name: str, since: float | datetime | None, dry_run: bool, yes: bool
) -> None:
    """The processor does the work, and the command waits for it. It then says how many events the sender listed, how
    many of those were missing, and how many were recovered. It exits with 1 if it finds a problem.

    Catch-up leaves out the last five minutes, whose deliveries may still be on their way. It never looks back more than
    30 days.
    """
    services = target.services
    source = services.config.source(source_name)
    settings = schedule.settings_of(services, source)
    start = options.selection_of(target, {"since": since}).since
    options.begin_change(target)
    if start and not dry_run:
        output.note("An event that another endpoint handled would run again. --dry-run counts them first.", "yellow")
        output.confirm(f"Run every event of {source.name} since {iso(start)} that the inbox lacks?", yes)
    request = schedule.start(services, source, start, dry_run=dry_run)
    try:
        scan = _wait(target, request)
    finally:
        audit.record_catch_up(target, request)
    _report(source, scan, as_json)
    if not start and schedule.period_of(scan):
        further = target.command(f"catch-up {source.name} --since 3d --dry-run")
        output.note(f"That period is {span(scan.until - scan.since)} long. {further} looks further back.")
    for finding in scan.findings:
        alert = of_finding(source, settings, finding, services.stack.option)
        output.note(f"{alert.summary} {alert.advice}", "red")
    if scan.findings:
        raise click.exceptions.Exit(1)


def offer(target: Target, source: Source) -> None:
    """Tell the owner how to switch catch-up on, if the source's sender has it built in."""
    vendor = VENDORS.get(source.sender.name)
    secret = f"{source.sender.name}_api_key"
    if source.catch_up or not vendor or not plain_ids(source.sender):
        return
    output.note(f"Catch-up can recover events that {vendor.title} never delivers. It needs {vendor.permission}.", "")
    output.note(
        f"Store that with {target.command(f'handler-secret set {secret}')}, add this to inbox.toml, and deploy:", ""
    )
    lines = [f"[sources.{source.name}.catch_up]", f'secret = "{secret}"']
    if vendor.endpoint_example:
        lines.append(f'endpoint = "{vendor.endpoint_example}"  # {vendor.title}\'s name for this webhook')
    if vendor.needs_types:
        lines.append('types = ["user.created"]  # Each type that the webhook subscribes to')
    for line in lines:
        output.note(f"  {line}", "cyan")


def _wait(target: Target, request: schedule.Request) -> Scan:
    """Wait for the processor to finish the run, mentioning each delay once, and return the scan."""
    output.note("Waiting for the processor. If you press Ctrl-C, catch-up still continues.")
    clock = target.services.clock
    asked_at = clock()
    pause = _FIRST_LOOK
    told = set()
    while not (found := schedule.progress(target.services, request)).is_over:
        if not found.is_started and clock() - asked_at > _STARTS_WITHIN:
            raise InboxError(
                f"The processor has not started it in {span(_STARTS_WITHIN)}. It will start as soon as it can. "
                f"Run {target.command('status')}."
            )
        if found.delay and found.delay not in told:
            told.add(found.delay)
            output.note(found.delay, "yellow")
        time.sleep(pause)
        pause = min(2 * pause, _LOOK_EVERY)
    return found.scan


def _report(source: Source, scan: Scan, as_json: bool) -> None:
    counts = {"listed": scan.listed, "missing": scan.missing, "recovered": scan.recovered}
    text = f"{source.name}: {', '.join(f'{number:,} {name}' for name, number in counts.items())}"
    checked: dict[str, str | None] = {"since": None, "until": None}
    if period := schedule.period_of(scan):
        checked = {"since": iso(scan.since), "until": iso(scan.until)}
    text += f", {period or 'and no period was checked in full'}"
    if left_out := schedule.left_out_of(scan):
        output.note(left_out, "yellow")
    problems = [finding.cause for finding in scan.findings]
    output.result(as_json, {**counts, **checked, "problems": problems}, f"{text}.")
