"""The console's calls that show, download, replay and discard one event."""

from contextlib import suppress
from typing import Annotated, Any

from msgspec import Meta

from webhook_inbox import payload
from webhook_inbox.errors import InboxError
from webhook_inbox.model.event_jobs import EventJobs
from webhook_inbox.model.item import digest
from webhook_inbox.model.replay import replayable, why_not_replay
from webhook_inbox.payload.json_body import text_of
from webhook_inbox.runtime.scheduler import is_paused
from webhook_inbox.tools.admin import audit, changes, describe, events, tenants
from webhook_inbox.tools.admin.status import load_problem
from webhook_inbox.tools.admin.target import Target
from webhook_inbox.tools.console.connection import Routes
from webhook_inbox.tools.console.queries import Named, Query, read

# A browser colours and lays out this many characters without a pause. The whole payload can be downloaded.
LONGEST_PREVIEW = 64 * 1024


class FileOf(Named):
    number: Annotated[int, Meta(ge=0)]


class Decision(Named):
    seen: str
    """The `state` of the event, or of the handler's job, when the operator decided."""
    handler: str | None = None
    fresh: bool = False


def event(target: Target, query: Query) -> dict[str, Any]:
    found, now = _find(target, read(query, Named)), target.services.clock()
    body, pauses = target.services.store.body(found.record), changes.paused(target.services)
    details, results = describe.details(found, now), describe.step_results(found)
    for name, job in details["jobs"].items():
        job |= _choices(found, now, name) | {"paused": is_paused(pauses, found.record.source, name)}
    return {
        **details,
        **_choices(found, now),
        "key": found.record.pk,
        "tenant_paused": tenants.is_paused(target.services, found.record.source, found.record.tenant),
        "flow_reason": describe.flow_reason(found),
        "handlers_load": load_problem(target) is None,
        # JSON goes to the page as text, since JavaScript would round its numbers.
        "steps": results,
        "preview": None if body is None else preview(body, found.record.content_type),
    }


def preview(body: bytes, content_type: str) -> dict[str, Any]:
    """Describe a payload for a person. `data` is what a handler gets, as text, since JavaScript would round numbers."""
    try:
        payload.parse(body, content_type)
        data, files, why = payload.as_json(body, content_type), payload.files(body, content_type), None
    except payload.Unreadable as error:
        data, files, why = None, [], str(error)
    return {
        "size": len(body),
        "data": data and _excerpt(data),
        "unreadable": why,
        "as_sent": _excerpt(_text(body, content_type)),
        "files": [
            {"name": each.name, "filename": each.filename, "content_type": each.content_type, "size": len(each.body)}
            for each in files
        ],
    }


def _text(body: bytes, content_type: str) -> str:
    with suppress(payload.Unreadable):
        return text_of(body, content_type)
    return body.decode(errors="backslashreplace")


def _excerpt(text: str) -> dict[str, Any]:
    # Half of an emoji has no UTF-8, and is written as JSON would escape it.
    shown = text[:LONGEST_PREVIEW].encode(errors="backslashreplace").decode()
    return {"text": shown, "is_cut": len(text) > LONGEST_PREVIEW}


def _choices(event: EventJobs, now: float, handler: str | None = None) -> dict[str, Any]:
    """Return the handlers whose jobs each of the page's buttons would change."""
    refusal = why_not_replay(event, now, handler)
    discardable = [] if changes.why_not_discard(event, handler) else changes.discardable(event, handler)
    return {
        "state": _state(event, handler),
        "cannot_replay": refusal,
        "replays": [] if refusal else replayable(event, handler),
        "replay_warnings": changes.replay_warnings([event], handler),
        "discards": [job.handler for job in discardable],
    }


def _state(event: EventJobs, handler: str | None) -> str:
    jobs = (job for job in event.jobs.values() if handler in (None, job.handler))
    return digest(*(f"{job.handler} {job.status} {job.attempts} {job.replayed_at}" for job in jobs))


def body(target: Target, query: Query) -> bytes:
    return events.payload_of(target.services, _find(target, read(query, Named)).record)


def file(target: Target, query: Query) -> bytes:
    wanted = read(query, FileOf)
    record = _find(target, wanted).record
    try:
        return payload.files(events.payload_of(target.services, record), record.content_type)[wanted.number].body
    except (IndexError, payload.Unreadable):
        raise InboxError("The payload has no such file. It may have been masked since.") from None


def replay(routes: Routes, target: Target, query: Query) -> None:
    decision = read(query, Decision)
    found = _as_seen(target, decision)
    routes.record_signals(target, decision.handler, [found])
    changes.replay(target.services, found, fresh=decision.fresh, handler=decision.handler)
    _record(target, "replay", found, decision.handler)


def discard(target: Target, query: Query) -> None:
    decision = read(query, Decision)
    found = _as_seen(target, decision)
    changes.discard(target.services, found, handler=decision.handler)
    _record(target, "discard", found, decision.handler)


def _record(target: Target, command: str, event: EventJobs, handler: str | None) -> None:
    record = event.record
    audit.record(target, command, 1, source=record.source, name=handler, tenant=record.tenant or None, via="console")


def _find(target: Target, named: Named) -> EventJobs:
    return events.find(target.services, named.source, named.id, named.tenant)


def _as_seen(target: Target, decision: Decision) -> EventJobs:
    found = _find(target, decision)
    if _state(found, decision.handler) != decision.seen:
        status: str = found.jobs[decision.handler].status if decision.handler in found.jobs else found.status
        if len(found.jobs) > 1 and not decision.handler:
            status = ", ".join(f"{job.status} for {name}" for name, job in found.jobs.items())
        raise InboxError(f"Nothing was done, because it has changed since you looked. It is now {status}.")
    return found
