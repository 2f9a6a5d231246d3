"""The commands `status` and `doctor`."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import click
import msgspec

from webhook_inbox.alerts import catalogue
from webhook_inbox.alerts.checks.sources import some_of
from webhook_inbox.alerts.queue_stats import COUNTED_UP_TO, QueueStats
from webhook_inbox.aws.clients import AWS_ERRORS
from webhook_inbox.model.job import DEFAULT_HANDLER
from webhook_inbox.tools.admin import quarantine
from webhook_inbox.tools.admin import status as statuses
from webhook_inbox.tools.admin.status import HealthReport, SourceReport
from webhook_inbox.tools.admin.target import Target
from webhook_inbox.tools.cli import options, output
from webhook_inbox.tools.cli.keys import in_quarantine
from webhook_inbox.tools.cli.output import Cell, when
from webhook_inbox.units import span

_VERDICT_STYLES = {"ok": "green", "warning": "yellow", "problem": "bold red", "could not check": "dim"}


@click.command()
@options.on_stack
def status(target: Target, as_json: bool) -> None:
    """It shows each source's last event, how many jobs are unfinished or failed, and what is paused. Each problem comes
    with the command to run next. It exits with 1 if there is a problem.
    """
    found = statuses.of_target(target)
    if as_json:
        output.emit(msgspec.to_builtins(found))
    else:
        _print_status(found)
    reported = {problem.source for problem in found.problems if problem.cause == "refusing"}
    # A source may have requests in quarantine and no alert, if it is new or has had only a few refusals.
    others = target.services.config.sources.keys() - reported
    with suppress(*AWS_ERRORS):  # The status stands without these notes if the quarantine cannot be read.
        for name in filter(others.__contains__, quarantine.sources_in_use(target.services)):
            if waiting := quarantine.waiting(target.services, name):
                output.note(in_quarantine(target, name, waiting, key_is_new=False), "yellow")
    if not found.healthy:
        raise click.exceptions.Exit(1)


def _print_status(found: HealthReport) -> None:
    counted = ("Ready", "Retrying", "Paused", "Failed", "Unhandled", "Scheduled")
    rows = [row for source in found.sources for row in (_row(source, found), *_handler_rows(source, found))]
    output.table(("Source", "Sender", "State", "Last event (UTC)", *counted), rows)
    for source in (source for source in found.sources if source.has_catch_up):
        state = f"is complete up to {when(source.complete_to)} UTC" if source.complete_to else "is not checked yet"
        output.say(f"Catch-up: {source.source} {state}.")
    for source in found.sources:
        for name, work in source.work.handlers.items():
            if work.awaiting:
                jobs = (
                    f"{COUNTED_UP_TO}+ jobs" if work.awaiting >= COUNTED_UP_TO else output.plural(work.awaiting, "job")
                )
                output.say(f"Waiting for another event: {jobs} of {source.source}/{name}.")
        if source.paused_tenants:
            paused = f"Paused tenants of {source.source}: {_tenants(source.paused_tenants)}."
            output.say(paused, "The table does not count their jobs, whose status is waiting.")
        if source.refused_tenants:
            output.say(
                (
                    f"Tenants of {source.source} with refusals in the last day: {_tenants(source.refused_tenants)}.",
                    "yellow",
                )
            )
    if found.queued:
        output.note(f"In the run queue: at least {output.plural(found.queued, 'job')}.")
    for problem in found.problems:
        output.say((problem.summary, "bold red"), problem.advice, (catalogue.more_help(problem.cause), "dim"))
    if found.healthy:
        output.say(("Healthy.", "green"))


def _tenants(names: list[str]) -> str:
    return f"{some_of(names)}, at least" if len(names) >= COUNTED_UP_TO else some_of(names)


def _row(source: SourceReport, found: HealthReport) -> list[Cell]:
    causes = [each.cause for each in found.problems if each.source == source.source]
    causes += [each.cause for each in found.problems if (each.source, each.cause) == (None, "stuck")]
    notes = [f"{name} paused" for name in source.paused_handlers]
    if source.paused:
        notes.insert(0, "paused")
    if not (causes or notes) and source.setting_up:
        notes = ["setting up" if source.has_secret else "needs a secret"]
    counts = _counts(source.work, source.unhandled)
    return [source.source, source.sender, _state(causes, notes), when(source.last_event_at), *counts]


def _handler_rows(source: SourceReport, found: HealthReport) -> Iterator[list[Cell]]:
    """Yield a row for each handler that has open work or is paused, unless that is only the default one."""
    names = sorted({*source.work.handlers, *source.paused_handlers})
    if names == [DEFAULT_HANDLER]:
        return
    for name in names:
        work = source.work.handlers.get(name, QueueStats())
        causes = [each.cause for each in found.problems if (each.source, each.handler) == (source.source, name)]
        notes = ["paused"] if source.paused or name in source.paused_handlers else []
        # The default handler's problems are shown in the source's own row.
        state = "-" if name == DEFAULT_HANDLER else _state(causes, notes)
        yield [f"{source.source}/{name}", "-", state, "-", *_counts(work, 0)]


def _state(causes: Sequence[str], notes: list[str]) -> Cell:
    text = ", ".join(dict.fromkeys([*causes, *notes]))
    if causes:
        return text, "bold red"
    if notes:
        return text, "cyan"
    return "ok", "green"


def _counts(work: QueueStats, unhandled: int) -> list[str]:
    counts = (work.ready + work.limited, work.retrying, work.paused, work.failed, unhandled, work.scheduled)
    return [f"{number}+" if number >= COUNTED_UP_TO else str(number) for number in counts]


@click.command()
@options.on_stack
def doctor(target: Target, as_json: bool) -> None:
    """Among its checks, it sends one signed test event, the canary, which runs none of your handlers. It exits with 1
    if it finds a problem, and with 0 if it has only warnings or could not make a check.
    """
    # `doctor` is imported here so that `inbox status`, which is run far more often, starts sooner.
    from webhook_inbox.tools.admin.doctor import examine, mapping_starts_within

    output.note(target.description, "bold")
    if patience := mapping_starts_within(target):
        output.note(f"The stack has just been deployed, so the canary may take up to {span(patience)}.")
    problems = 0
    for finding in examine(target, lambda: options.handler_variables(target)):
        problems += finding.verdict == "problem"
        if as_json:
            output.emit(finding._asdict())
        else:
            verdict = (finding.verdict.ljust(max(map(len, _VERDICT_STYLES))), _VERDICT_STYLES[finding.verdict])
            output.say(verdict, (f"{finding.check}:", "bold"), finding.detail)
    if problems:
        raise click.exceptions.Exit(1)
