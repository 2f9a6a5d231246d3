"""The commands `replay`, `retime`, `discard` and `pull`."""

import json
from collections import Counter
from collections.abc import Iterable
from functools import partial
from typing import Any

import click
from msgspec.structs import replace

from webhook_inbox.api.app import App
from webhook_inbox.errors import ConfigError, InboxError
from webhook_inbox.model.event_jobs import EventJobs
from webhook_inbox.model.job import Job
from webhook_inbox.model.replay import replayable, why_not_replay
from webhook_inbox.tools.admin import audit, bulk, changes, describe, events, handlers, scheduled, stored_signals
from webhook_inbox.tools.admin.bulk import Apply
from webhook_inbox.tools.admin.target import Target
from webhook_inbox.tools.cli import options, output
from webhook_inbox.tools.cli.events import tabulate
from webhook_inbox.tools.cli.output import plural
from webhook_inbox.tools.local import discovery
from webhook_inbox.tools.local.pull import copy

_PREVIEWED = 5

_one_or_many = options.together(
    click.argument("event", nargs=-1, metavar="[SOURCE ID]"),
    options.filter_options,
    options.window_options,
    click.option("--limit", type=options.COUNT, metavar="N", help="Change only the latest N events that match."),
    click.option(
        "--rate",
        type=click.FloatRange(0.001),
        default=bulk.RATE,
        metavar="N",
        show_default=True,
        help="Change at most this many events a second.",
    ),
    options.dry_run_option,
    options.yes_option,
    options.on_stack,
)


def _tally(heading: str, kinds: Iterable[str]) -> str:
    """Return a sentence of the heading, followed by how many there are of each kind."""
    counts = ", ".join(f"{number:,} {kind}" for kind, number in Counter(kinds).items())
    return f"{heading}: {counts}." if counts else f"{heading}."


class _Change:
    """A replay or a discard, of one event or of all that the filters select."""

    def __init__(self, target: Target, verb: str, arguments: dict[str, Any]) -> None:
        self._target, self._verb = target, verb
        self._event, self.limit, self._rate, self.dry_run, self._yes, self._as_json = (
            arguments.pop(name) for name in ("event", "limit", "rate", "dry_run", "yes", "as_json")
        )
        self.is_bulk = not self._event
        filters = {name for name, value in arguments.items() if value not in (None, ())}
        names_one = len(self._event) == 2 and filters <= {"handler", "tenant"}
        if not (names_one or (self.is_bulk and filters)):
            raise click.UsageError("Name one event as SOURCE ID, or choose many with filters such as --status.")
        self.selection = options.selection_of(target, arguments)
        options.begin_change(target)

    def named(self) -> EventJobs:
        return events.find(self._target.services, self._event[0], self._event[1], tenant=self.selection.tenant)

    def warn(self, warnings: list[str]) -> None:
        """Print the warnings. A change of many asks later in any case, and a change of one asks only a person."""
        for warning in warnings:
            output.note(warning, "yellow")
        if warnings and not (self.is_bulk or self.dry_run) and output.can_ask():
            output.confirm(f"{self._verb.title()} it?", self._yes)

    def one(self, event: EventJobs, refusal: str | None, touched: list[str], apply: Apply) -> None:
        record = event.record
        if not self.dry_run:
            event = apply(event)
            name, tenant = self.selection.handler, record.tenant or None
            audit.record(self._target, self._verb, 1, source=record.source, name=name, tenant=tenant)
        elif refusal:
            raise InboxError(f'"{record.id}" would not be {self._verb}ed: {refusal}.')
        done = f"Would {self._verb}" if self.dry_run else f"{self._verb.title()}ed"
        jobs = f" for {', '.join(touched)}" if not event.is_plain or self.selection.handler else ""
        whose = f" of {record.tenant}" if record.tenant else ""
        output.result(self._as_json, describe.summary(event), f"{done} {record.source} {record.id}{whose}{jobs}.")

    def agreed(self, found: list[EventJobs], left_out: list[tuple[EventJobs, str]]) -> bool:
        """Show what would change, and return whether to go on. Raise if the operator says no."""
        for reason, number in Counter(reason for _, reason in left_out).items():
            output.note(f"Leaving out {plural(number)}{', each' if number > 1 else ''} because {reason}.", "yellow")
        tabulate(found[:_PREVIEWED], err=True)
        output.note(f"This covers arrivals {output.period(self.selection.since, self.selection.until)}.")
        if len(found) + len(left_out) == self.limit:
            output.note(f"--limit stopped the search at the latest {plural(self.limit)}, and more may match.")
        summary = _tally(f"{plural(len(found))} to {self._verb}", map(self._kind, found))
        if self.dry_run or not found:
            output.result(self._as_json, self._counts(len(found), 0, len(left_out)), summary)
            return False
        output.note(summary, "")
        output.confirm(f"{self._verb.title()} {plural(len(found))}?", self._yes)
        return True

    def _kind(self, event: EventJobs) -> str:
        if handler := self.selection.handler:
            job = event.jobs.get(handler)
            return f"{job.status if job else 'new'} in handler {handler} of {event.record.source}"
        return f"{self.selection.status or event.status} of {event.record.source}"

    def many(self, found: list[EventJobs], left_out: int, apply: Apply) -> None:
        refusals, selection = list[str](), self.selection
        scope: dict[str, Any] = {"source": selection.source, "name": selection.handler, "tenant": selection.tenant}
        with (
            audit.counting(self._target, self._verb, **scope) as changed,
            output.progress(f"{self._verb.title()}ing", len(found)) as advance,
        ):
            try:
                for refusal in bulk.in_turn(found, apply, self._rate):
                    if refusal:
                        refusals.append(refusal)
                    else:
                        changed()
                    advance()
            except KeyboardInterrupt:
                raise InboxError(f"Stopped after {plural(changed.count)}. The same command does the rest.") from None
        for text in refusals:
            output.note(text, "yellow")
        counts = self._counts(len(found), changed.count, left_out + len(refusals))
        output.result(self._as_json, counts, f"{self._verb.title()}ed {plural(changed.count)}.")

    def _counts(self, selected: int, changed: int, left_out: int) -> dict[str, int]:
        return {"selected": selected, f"{self._verb}ed": changed, "left_out": left_out}


@click.command()
@click.option("--fresh", is_flag=True, help="Also run again the steps that event.once has recorded without a step key.")
@click.option("--step", metavar="NAME", help="Run this finished step of one event again, even if it has a step key.")
@click.option("--key", metavar="KEY", help="The step key, if the event has that step for several.")
@_one_or_many
def replay(target: Target, fresh: bool, step: str | None, key: str | None, **arguments: Any) -> None:
    """Name one event as SOURCE ID, or choose many with filters. For one event, it runs the failed and retrying jobs, or
    all of the jobs if every one has finished. Each job gets a full set of attempts.

    With filters, it shows what it chose and asks you to confirm. If you interrupt it, run the same command within a day
    to replay the rest. With --handler, it takes that handler's finished and scheduled jobs only if --status names them.
    """
    change, services = _Change(target, "replay", arguments), target.services
    handler, status = change.selection.handler, change.selection.status
    if (step is not None and (change.is_bulk or not step)) or (key is not None and not step):
        raise click.UsageError("Run one step again with `inbox replay SOURCE ID --step NAME`, and --key if need be.")
    apply = partial(changes.replay, services, fresh=fresh, handler=handler, status=status, step=step, key=key)
    if not change.is_bulk:
        event = change.named()
        if not why_not_replay(event, services.clock(), handler):
            change.warn(changes.replay_warnings([event], handler))
        if handler:
            handlers.check_takes(app := _routes(target), handler, event)
            if not change.dry_run:
                stored_signals.record(services, app, handler, [event])
        refusal, touched = why_not_replay(event, services.clock(), handler), replayable(event, handler)
        if step:
            refusal, touched = None, changes.find_step(services, event, handler, step, key)[0]
        change.one(event, refusal, touched, apply)
        if fresh:
            _name_keyed_steps(target, [job for name, job in event.jobs.items() if name in touched], step)
        return
    routes = None
    if handler:
        handlers.check_name(routes := _routes(target), handler, change.selection.source)
    plan = bulk.ReplayPlan(services, replace(change.selection, routes=routes), change.limit)
    if fresh:
        jobs = [job for event in plan.events for name, job in event.jobs.items() if handler in (None, name)]
        _name_keyed_steps(target, jobs)
    change.warn(changes.replay_warnings(plan.events, handler, status))
    if change.agreed(plan.events, plan.left_out):
        if not routes and stored_signals.may_get_new_jobs(plan.events):
            routes = _routes_if_they_load(target)
        if routes:
            stored_signals.record(services, routes, handler, plan.events)
        with plan.underway():
            change.many(plan.events, len(plan.left_out), apply)


def _name_keyed_steps(target: Target, jobs: list[Job], but: str | None = None) -> None:
    if names := [json.dumps(name) for name in changes.keyed_step_names(jobs) if name != but]:
        again = target.command("replay SOURCE ID --step NAME")
        output.note(
            f"--fresh skips the steps that have a step key: {', '.join(names)}. {again} runs one again.", "yellow"
        )


@click.command()
@options.handler_option
@options.dry_run_option
@options.yes_option
@options.on_stack
def retime(target: Target, as_json: bool, handler: str | None, dry_run: bool, yes: bool) -> None:
    """Run it after a deploy that raises a rate, or shortens a delay, a debounce or a wait. A job whose new time has
    passed starts at once. Unlike a replay, it skips no wait that still applies.
    """
    options.begin_change(target)
    jobs = scheduled.find(target.services, handler)
    if handler is not None and not jobs:
        handlers.check_name(_routes(target), handler, None)
    summary = _tally(f"{plural(len(jobs), 'scheduled job')} to time again", (f"of {job.handler}" for job in jobs))
    if dry_run or not jobs:
        output.result(as_json, {"selected": len(jobs), "retimed": 0}, summary)
        return
    output.note(summary, "")
    output.confirm("Time them again?", yes)
    with audit.counting(target, "retime", name=handler) as retimed:
        for count in scheduled.retime(target.services, jobs):
            retimed(count)
    text = f"Timed {plural(retimed.count, 'job')} again."
    output.result(as_json, {"selected": len(jobs), "retimed": retimed.count}, text)


@click.command()
@_one_or_many
def discard(target: Target, **arguments: Any) -> None:
    """Name one event as SOURCE ID, or choose many with filters. A discarded job is not retried, and raises no alert.
    With filters, the command shows what it chose and asks you to confirm.

    It cannot stop a handler that is already running. It warns you of those, and records each such attempt as lapsed.
    """
    change = _Change(target, "discard", arguments)
    only: dict[str, Any] = {"handler": change.selection.handler, "status": change.selection.status}
    apply = partial(changes.discard, target.services, **only)
    if not change.is_bulk:
        event = change.named()
        jobs = changes.discardable(event, **only)
        _warn_of_running(jobs)
        change.one(event, changes.why_not_discard(event, **only), [job.handler for job in jobs], apply)
        return
    plan = bulk.DiscardPlan(target.services, change.selection, change.limit)
    _warn_of_running([job for event in plan.events for job in changes.discardable(event, **only)])
    if change.agreed(plan.events, plan.left_out):
        change.many(plan.events, len(plan.left_out), apply)


def _warn_of_running(jobs: list[Job]) -> None:
    if running := sum(job.status == "processing" for job in jobs):
        output.note(
            f"Running now: {plural(running, 'job')}. Discarding cannot stop a handler, so its work may still be done, "
            "and a replay would repeat it. It will not be retried.",
            "yellow",
        )


def _routes(target: Target) -> App:
    return handlers.routes(target, options.handler_variables(target))


def _routes_if_they_load(target: Target) -> App | None:
    """A deployed stack does not run the local files, so a replay goes on without them."""
    try:
        return _routes(target)
    except ConfigError:
        output.note("The handlers do not load here, so events from before a cancel_on may not count for it.", "yellow")
        return None


@click.command()
@click.argument("source")
@click.argument("event_id", metavar="ID")
@options.tenant_option
@options.on_stack
def pull(target: Target, as_json: bool, source: str, event_id: str, tenant: str | None) -> None:
    """It changes nothing in the deployed stack. The copy is never written to disk, so it is gone when `inbox dev`
    stops.
    """
    if target.is_local:
        raise click.UsageError("pull copies from a deployed stack, so it cannot be used with --local.")
    local = discovery.target(target.project)
    options.begin_change(local)
    record = events.find(target.services, source, event_id, tenant).record
    copied = copy(record, events.payload_of(target.services, record), local.services)
    if record.loss:
        output.note(f"Its payload is {record.loss}, so the copy is too.", "yellow")
    output.result(
        as_json,
        describe.summary(EventJobs.new(copied)),
        f"Copied {source} {event_id} into `inbox dev`, which runs it now.",
    )
