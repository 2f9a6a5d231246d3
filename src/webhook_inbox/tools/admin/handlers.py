"""Loads the project's routes, and checks a handler's name against them."""

from typing import Any

from webhook_inbox.api.app import App, ignored
from webhook_inbox.api.match import Match
from webhook_inbox.errors import ConfigError, InboxError, suggest
from webhook_inbox.model.event_jobs import EventJobs
from webhook_inbox.tools.admin.target import Target
from webhook_inbox.tools.project import inspection


def routes(target: Target, variables: inspection.Variables) -> App:
    return app_of(inspection.routes(target.project, target.services.stack.environment, variables))


def app_of(rows: list[dict[str, Any]]) -> App:
    """Build the project's routes without their functions, which are only ever loaded in another process."""
    app = App()
    for row in rows:
        flows = {"entity": row["entity"], "cancel_on": list(map(_match, row["cancel_on"])), "wait_max": row["wait_max"]}
        flows["wait_for"] = _match(row["wait_for"]) if row["wait_for"] else None
        app.on(row["source"], row["pattern"], name=row["name"], **flows)(ignored if row["ignored"] else id)
    return app


def _match(row: dict[str, Any]) -> Match:
    return Match(row["source"], *row["types"], entity=row["entity"])


def check_name(app: App, handler: str, source: str | None) -> None:
    names = sorted({each.handler for each in app.routes if source in (None, each.source) and not each.is_ignored})
    if handler not in names:
        owner = f'Source "{source}"' if source else "The project"
        known = f"Its handlers are: {', '.join(names)}." if names else "It has none."
        raise ConfigError(f'{owner} has no handler "{handler}".{suggest(handler, names)} {known}')


def check_takes(app: App, handler: str, event: EventJobs) -> None:
    """Refuse an event that no route of the handler matches, since its job would wait and raise an alarm."""
    record = event.record
    check_name(app, handler, record.source)
    if handler not in app.routes_for(record.source, record.type):
        raise InboxError(f'"{record.id}" was not replayed: no pattern of handler {handler} matches "{record.type}".')
