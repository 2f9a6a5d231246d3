"""A run of catch-up is an internal event, so it has a lease and retries like any job.

It shares the canary's source, which no command shows, and which 0.1.0 closes unread after a rollback.
"""

from functools import partial
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from webhook_inbox.catch_up.state import REQUEST_KEPT_FOR, CatchUpState, Scan, blank_scan, blank_state, started
from webhook_inbox.config import CANARY, CatchUp, Source
from webhook_inbox.errors import ConfigError, InboxError
from webhook_inbox.model.event import EventRecord, event_key, new_event
from webhook_inbox.model.item import random_id
from webhook_inbox.model.job import UNFINISHED
from webhook_inbox.model.origin import CATCH_UP
from webhook_inbox.runtime.services import Services
from webhook_inbox.runtime.store import compress
from webhook_inbox.units import iso

# The watchdog's runs are not exactly a minute apart, and one that is a little early must not skip its turn.
_EARLY = 5


class Request(msgspec.Struct, frozen=True, omit_defaults=True):
    """The internal event's body."""

    source: str
    name: str = ""
    """Empty for a scheduled run."""
    since: float | None = None
    dry_run: bool = False
    base_url: str = ""
    api: str = ""
    """As in `Stack`. The template cannot give them to the processor, since the gateway is made after it."""

    @property
    def event_id(self) -> str:
        return f"catch-up:{self.source}:{self.name}".rstrip(":")


def settings_of(services: Services, source: Source) -> CatchUp:
    """Raises ConfigError if catch-up may not run for this source."""
    if not (settings := source.catch_up):
        raise ConfigError(f'Source "{source.name}" has no catch-up. Add [sources.{source.name}.catch_up], and deploy.')
    if services.stack.is_local and settings.api_url and not settings.is_on_this_machine:
        raise ConfigError(
            f"Local mode does not ask {settings.api_url}, since real events would then run on this machine. "
            f"Set api_url in [sources.{source.name}.catch_up] to a stand-in on 127.0.0.1."
        )
    return settings


def is_scheduled(services: Services, settings: CatchUp) -> bool:
    """Local mode cannot know where a listing of the user's own leads, so it runs one only when asked."""
    return not services.stack.is_local or settings.is_on_this_machine


def schedule(services: Services, source: str, every: float) -> None:
    """Start a run if one is due. A source's scheduled runs take turns in one item, so they cannot pile up."""
    wanted = event_for(services, Request(source))
    last = services.table.get(EventRecord, wanted.pk)
    if last is None:  # So that it comes to be behind even if no run gets as far as the sender.
        services.table.change(services.table.load(blank_state(source)), partial(started, now=services.clock()))
    if last is None or (last.status not in UNFINISHED and wanted.received_at - last.received_at >= every - _EARLY):
        services.table.put(replace(wanted, rev=last.rev if last else ""))


def event_for(services: Services, request: Request) -> EventRecord:
    """It expires even if it fails, since nobody replays or discards it."""
    now = services.clock()
    request = replace(request, base_url=services.stack.base_url, api=services.stack.api)
    return replace(
        new_event(CANARY, request.event_id, now, services.config.shards),
        key_id=CATCH_UP,
        body=compress(msgspec.json.encode(request)),
        expires=int(now + REQUEST_KEPT_FOR),
    )


def states(services: Services) -> dict[str, CatchUpState]:
    """Of the sources that have catch-up."""
    sources = services.config.sources.items()
    return {name: services.table.load(blank_state(name)) for name, source in sources if source.catch_up}


class Progress(NamedTuple):
    scan: Scan
    """Its counts and findings so far."""
    is_started: bool
    delay: str
    """Why it is not reading just now, if that is known."""

    @property
    def is_over(self) -> bool:
        return self.scan.status in ("finished", "refused")


def start(services: Services, source: Source, since: float | None = None, *, dry_run: bool = False) -> Request:
    """Without `since`, it reads what a scheduled run would. Raises ConfigError if it may not run."""
    settings_of(services, source)
    if since is not None and since > services.clock():
        raise ConfigError('That time is in the future. Write "2h" for two hours ago; a date and time is in UTC.')
    request = Request(source.name, random_id(), since, dry_run)
    services.table.insert(event_for(services, request))
    return request


def progress(services: Services, request: Request) -> Progress:
    """Raises InboxError if the processor has given up."""
    # The job is read first: one that has ended has saved its scan.
    job = services.table.get(EventRecord, event_key(CANARY, request.event_id))
    scan = services.table.load(blank_scan(request.source, request.name))
    found = Progress(scan, bool(job and job.attempts), _delay(job, services.clock()) if job else "")
    if found.is_over:
        return found
    if job is None or job.status == "done":
        raise InboxError("The deployed processor has no catch-up. Deploy the project, and run this again.")
    if job.status == "failed":
        raise InboxError(f"Catch-up of {request.source} failed, with {scan.recovered:,} recovered. {_error(job)}")
    return found


def period_of(scan: Scan) -> str:
    """Empty if the scan checked none."""
    if scan.status == "finished" and scan.since < scan.until:
        return f"from {iso(scan.since)} to {iso(scan.until)}"
    return ""


def left_out_of(scan: Scan) -> str:
    """What an operator may have expected the scan to check, and why it did not."""
    if scan.status == "finished" and not period_of(scan) and not scan.left_out:
        return "There is nothing to check yet: catch-up leaves out the last five minutes. Ask for a longer period."
    return scan.left_out


def _delay(job: EventRecord, now: float) -> str:
    if job.status != "retrying":
        return ""
    if error := _error(job):
        return f"An attempt failed, and another follows. {error}"
    return f"The sender has asked for a pause until {iso(job.starts_at)}." if job.starts_at - now > 1 else ""


def _error(job: EventRecord) -> str:
    return job.history[-1].error if job.history else ""
