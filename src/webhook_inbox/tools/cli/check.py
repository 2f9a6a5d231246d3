"""`inbox check`, which loads the handlers offline, and prints their routes and any likely mistakes."""

from collections.abc import Callable
from typing import Any

import click

from webhook_inbox.config import Config
from webhook_inbox.model import signals
from webhook_inbox.runtime import keyring
from webhook_inbox.senders.declare.validation import signs_tenant
from webhook_inbox.tools.cli import options, output
from webhook_inbox.tools.project import Project, inspection
from webhook_inbox.units import DAY, HOUR, MINUTE, span


@click.command()
@options.environment_option
@options.json_option
def check(environment: str, as_json: bool) -> None:
    """It needs no AWS account. While the handlers are imported, they cannot reach AWS, and secret() returns a
    placeholder unless the secret's variable is set.

    With --json, a rate is in starts a second, and times are in seconds.
    """
    from webhook_inbox.tools.local.resources import offline_variables

    project = Project.find()
    config = options.offline_config(project, environment)
    routes, warnings = inspection.inspect(project, environment, offline_variables(project, environment))
    if as_json:
        for route in routes:
            output.emit(route)
    else:
        columns = ("source", "pattern", "handler", "attempts", "timeout", "entity", "name", "controls")
        shown = (route | {"timeout": f"{route['timeout']:g}s", "controls": _controls(route)} for route in routes)
        output.table(
            [name.title() for name in columns], [[str(each[name] or "-") for name in columns] for each in shown]
        )
    in_use = {route["source"] for route in inspection.with_cues(routes)}
    for name in config.sources:
        if name not in in_use:
            output.note(f"{name} has no handler, so its events are stored and end as unhandled.", "yellow")
    for warning in warnings:
        output.note(warning, "yellow")
    for note in dict.fromkeys(_kept_whole(route, config) for route in routes if route["wait_for"]):
        if note:
            output.note(note, "yellow")
    for name, source in config.sources.items():
        if source.tenants == "shared-key" and not signs_tenant(source.sender):
            output.note(
                f"The field that names a tenant of {name} is not signed, so whoever captures a request can send it "
                "again as another tenant's. Before a handler does anything drastic, check the tenant in the body.",
                "yellow",
            )
    _warn_of_many_keys(config)


def _kept_whole(route: dict[str, Any], config: Config) -> str | None:
    """Say so if the route's `wait_for` outranks a source's `mask` or `retention`."""
    source, seconds = config.source(route["wait_for"]["source"]), signals.whole_for(route["wait_max"])
    if source.whole_for >= seconds:
        return None
    return (
        f"{route['handler']} waits for {_match(route['wait_for'])}, so those events stay whole for {span(seconds)}, "
        "whatever their source's `mask` and `retention`. A shorter wait_max shortens that."
    )


def _warn_of_many_keys(config: Config) -> None:
    """Warn if the sources' keys would fill half of their secret. Keys may be long, and a rotation needs two."""
    from webhook_inbox.aws.secrets_manager import LARGEST_SECRET  # This loads botocore, which is slow.

    size = keyring.likely_size(config.sources.values())
    if size > LARGEST_SECRET / 2:
        output.note(
            f"With one key of the usual length each, these {len(config.sources):,} sources need about "
            f"{size // 1024} KB. All their keys share {LARGEST_SECRET // 1024} KB in Secrets Manager, and "
            "`inbox secret set` refuses a key that does not fit. Divide the sources between several projects.",
            "yellow",
        )


def _controls(route: dict[str, Any]) -> str:
    shown: dict[str, Callable[[Any], str]] = {
        "rate": _rate,
        "tenant_rate": _rate,
        "concurrency": str,
        "delay": span,
        "debounce": span,
        "debounce_max": span,
        "cancel_on": lambda matches: " or ".join(map(_match, matches)),
        "wait_for": _match,
        "wait_max": span,
    }
    return ", ".join(f"{name} {show(route[name])}" for name, show in shown.items() if route[name])


def _match(match: dict[str, Any]) -> str:
    return f"{' or '.join(match['types'])} of {match['source']}"


def _rate(per_second: float) -> str:
    """Format a rate per the shortest unit of time in which at least one job starts, such as "30/m" for 0.5."""
    for unit, length in {"s": 1, "m": MINUTE, "h": HOUR}.items():
        starts = round(per_second * length, 6)
        if starts >= 1:
            return f"{starts:g}/{unit}"
    return f"{round(per_second * DAY, 6):g}/d"
