"""The commands `pause` and `resume`."""

import click

from webhook_inbox.alerts.checks.sources import some_of
from webhook_inbox.alerts.queue_stats import COUNTED_UP_TO
from webhook_inbox.runtime.scheduler import pause_name
from webhook_inbox.tools.admin import changes, handlers, pauses, tenants
from webhook_inbox.tools.admin.target import Target
from webhook_inbox.tools.cli import options, output


@click.command()
@click.argument("source")
@options.handler_option
@options.tenant_option
@options.on_stack
def pause(target: Target, as_json: bool, source: str, handler: str | None, tenant: str | None) -> None:
    """Events that the processor has already picked up still run."""
    _refuse_both(handler, tenant)
    options.begin_change(target)
    if tenant:
        _pause_tenant(target, as_json, source, tenant)
        return
    if handler is not None:
        _check_handler(target, source, handler)
    state = f"Nothing to pause: {_title(source, handler)} is paused already."
    if pauses.pause(target, source, handler=handler):
        state = f"Paused {_title(source, handler)}."
    held = "Its jobs wait" if handler else "Its events are stored, and wait"
    text = f"{state} {held} for {_resume_command(target, source, handler)}."
    output.result(as_json, _pause_state(source, handler, paused=True), text)


@click.command()
@click.argument("source")
@options.handler_option
@options.tenant_option
@options.on_stack
def resume(target: Target, as_json: bool, source: str, handler: str | None, tenant: str | None) -> None:
    _refuse_both(handler, tenant)
    options.begin_change(target)
    if tenant:
        _resume_tenant(target, as_json, source, tenant)
        return
    before = changes.paused(target.services)
    if handler is not None and not (handler and pause_name(source, handler) in before):
        _check_handler(target, source, handler)
    was_paused = pauses.resume(target, source, handler=handler)
    if handler and source in before:
        text = f"{source} itself is paused, so the jobs of {handler} still wait for {_resume_command(target, source)}."
    elif not was_paused:
        text = f"Nothing to resume: {_title(source, handler)} is not paused."
    else:
        text = f"Resumed {_title(source, handler)}. The events that were held run now, oldest first."
    output.result(as_json, _pause_state(source, handler, paused=bool(handler) and source in before), text)
    if handler is None:
        for other in changes.paused_handlers(before, source):
            output.note(f"Handler {other} stays paused until {_resume_command(target, source, other)}.", "yellow")
        if on_hold := tenants.paused(target.services, source, COUNTED_UP_TO):
            resume = target.command(f"resume {source} --tenant {on_hold[0]}")
            output.note(f"These tenants stay paused: {some_of(on_hold)}. To end a pause, run {resume}.", "yellow")


def _refuse_both(handler: str | None, tenant: str | None) -> None:
    if handler is not None and tenant:
        raise click.UsageError("A tenant is paused for all its handlers. Give --tenant or --handler, and not both.")


def _pause_tenant(target: Target, as_json: bool, source: str, tenant: str) -> None:
    state = f"Nothing to pause: tenant {tenant} of {source} is paused already."
    if pauses.pause(target, source, tenant=tenant):
        state = f"Paused tenant {tenant} of {source}."
    resume = target.command(f"resume {source} --tenant {tenant}")
    text = f"{state} Its events are stored, and wait for {resume}."
    output.result(as_json, {"source": source, "tenant": tenant, "paused": True}, text)


def _resume_tenant(target: Target, as_json: bool, source: str, tenant: str) -> None:
    text = f"Nothing to resume: tenant {tenant} of {source} is not paused."
    if pauses.resume(target, source, tenant=tenant):
        text = f"Resumed tenant {tenant} of {source}. The events that were held run now, oldest first."
    is_held = source in changes.paused(target.services)
    if is_held:
        text = f"{source} itself is paused, so the events of {tenant} still wait for {_resume_command(target, source)}."
    output.result(as_json, {"source": source, "tenant": tenant, "paused": is_held}, text)


def _check_handler(target: Target, source: str, handler: str) -> None:
    target.services.config.source(source)
    handlers.check_name(handlers.routes(target, options.handler_variables(target)), handler, source)


def _title(source: str, handler: str | None) -> str:
    return f"handler {handler} of {source}" if handler else source


def _resume_command(target: Target, source: str, handler: str | None = None) -> str:
    return target.command(f"resume {source} --handler {handler}" if handler else f"resume {source}")


def _pause_state(source: str, handler: str | None, *, paused: bool) -> dict[str, object]:
    if handler:
        return {"source": source, "handler": handler, "paused": paused}
    return {"source": source, "paused": paused}
