"""The calls that pause and resume a source, or one of its handlers."""

from webhook_inbox.tools.admin import audit, changes, handlers
from webhook_inbox.tools.admin.target import Target
from webhook_inbox.tools.console.connection import Routes
from webhook_inbox.tools.console.queries import OfSource, Query, read


class Scope(OfSource):
    handler: str | None = None


def handlers_of(routes: Routes, target: Target, query: Query) -> list[str]:
    source = read(query, OfSource).source
    return sorted({each.handler for each in routes.of(target).routes if each.source == source and not each.is_ignored})


def pause(routes: Routes, target: Target, query: Query) -> None:
    scope = read(query, Scope)
    if scope.handler:
        handlers.check_name(routes.of(target), scope.handler, scope.source)
    changes.pause(target.services, scope.source, scope.handler)
    audit.record(target, "pause", 1, source=scope.source, name=scope.handler, via="console")


def resume(target: Target, query: Query) -> None:
    scope = read(query, Scope)
    changes.resume(target.services, scope.source, scope.handler)
    audit.record(target, "resume", 1, source=scope.source, name=scope.handler, via="console")
