"""Starts runs of catch-up, on the watchdog's schedule or at an operator's request, and follows the latter.

A run is an internal event that the processor handles, so it has a lease and retries like any job. Only the processor
may read the sender's API key.
"""

from functools import partial
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from webhook_inbox.catch_up.state import REQUEST_KEPT_FOR, CatchUpState, Scan, blank_scan, blank_state, started
from webhook_inbox.config import CANARY, CatchUp, Source
from webhook_inbox.errors import ConfigError, InboxError
from webhook_inbox.model.event import EventRecord, event_key, new_event
from webhook_inbox.model.event_jobs import EventJobs
from webhook_inbox.model.item import random_id
from webhook_inbox.model.job import Job
from webhook_inbox.model.statuses import UNFINISHED
from webhook_inbox.runtime.services import Services
from webhook_inbox.runtime.store import compress
from webhook_inbox.units import iso

# The watchdog's runs are not exactly a minute apart, and one that is a little early must not skip its turn.
_EARLY = 5


class Request(msgspec.Struct, frozen=True, omit_defaults=True):
    """The body of the internal event that asks for a run."""

    source: str
    name: str = ""
    """A random id for an operator's run. A scheduled run has none."""
    since: float | None = None
    dry_run: bool = False
    base_url: str = ""
    api: str = ""
    """`base_url` and `api` are copied from `Stack`. The processor is created before the gateway, so it lacks them."""

    @property
    def event_id(self) -> str:
        return f"catch-up:{self.source}:{self.name}".rstrip(":")


def settings_of(services: Services, source: Source) -> CatchUp:
    """Return the source's catch-up settings. Raises ConfigError if catch-up may not run for this source."""
    if not (settings := source.catch_up):
        raise ConfigError(f'Source "{source.name}" has no catch-up. Add [sources.{source.name}.catch_up], and deploy.')
    if services.stack.is_local and settings.api_url and not settings.is_on_this_machine:
        raise ConfigError(
            f"Local mode does not ask {settings.api_url}, since real events would then run on this machine. "
            f"Set api_url in [sources.{source.name}.catch_up] to a stand-in on 127.0.0.1."
        )
    return settings


def is_scheduled(services: Services, settings: CatchUp) -> bool:
    """Return whether the watchdog starts runs by itself.

    Local mode schedules only runs that ask a server on this machine. It cannot know what an `@app.catch_up` function
    calls, so such a function runs only on request.
    """
    return not services.stack.is_local or settings.is_on_this_machine


def schedule(services: Services, source: str, every: float) -> None:
    """Start a run if one is due. A source's scheduled runs all reuse one item, so they cannot pile up."""
    wanted = event_for(services, Request(source))
    last = services.table.get(EventRecord, wanted.pk)
    if last is None:  # Note the start now, so that catch-up is reported as behind even if no run reaches the sender.
        services.table.change(services.table.load(blank_state(source)), partial(started, now=services.clock()))
    if last is None or (last.status not in UNFINISHED and wanted.received_at - last.received_at >= every - _EARLY):
        services.table.put_together(EventJobs.new(replace(wanted, rev=last.rev if last else "")).to_items())


def event_for(services: Services, request: Request) -> EventRecord:
    """Make the internal event that asks for a run. It expires even if it fails, since nobody would discard it."""
    now = services.clock()
    request = replace(request, base_url=services.stack.base_url, api=services.stack.api)
    return replace(
        new_event(CANARY, request.event_id, now, services.config.shards),
        is_catch_up_run=True,
        body=compress(msgspec.json.encode(request)),
        expires=int(now + REQUEST_KEPT_FOR),
    )


def states(services: Services) -> dict[str, CatchUpState]:
    """Return the stored state of each source that has catch-up."""
    sources = services.config.sources.items()
    return {name: services.table.load(blank_state(name)) for name, source in sources if source.catch_up}


class Progress(NamedTuple):
    """How far an operator's run has got."""

    scan: Scan
    is_started: bool
    delay: str
    """Why the run is not reading just now, if that is known."""

    @property
    def is_over(self) -> bool:
        return self.scan.status in ("finished", "refused")


def start(services: Services, source: Source, since: float | None = None, *, dry_run: bool = False) -> Request:
    """Start an operator's run. Without `since`, it reads what a scheduled run would.

    Raises ConfigError if catch-up may not run for this source.
    """
    settings_of(services, source)
    if since is not None and since > services.clock():
        raise ConfigError('That time is in the future. Write "2h" for two hours ago; a date and time is in UTC.')
    request = Request(source.name, random_id(), since, dry_run)
    services.store.add(event_for(services, request))
    return request


def progress(services: Services, request: Request) -> Progress:
    """Return how far an operator's run has got. Raises InboxError if the processor has given up."""
    # The job is read before the scan, so if the job has ended, the scan that we read is its final one.
    job = services.table.get(Job, event_key(CANARY, request.event_id))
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
    """Describe the period that the scan checked, or return an empty string if it checked none."""
    if scan.status == "finished" and scan.since < scan.until:
        return f"from {iso(scan.since)} to {iso(scan.until)}"
    return ""


def left_out_of(scan: Scan) -> str:
    """Describe what an operator may have expected the scan to check, and why it did not."""
    if scan.status == "finished" and not period_of(scan) and not scan.left_out:
        return "There is nothing to check yet: catch-up leaves out the last five minutes. Ask for a longer period."
    return scan.left_out


def _delay(job: Job, now: float) -> str:
    """Say why the run is waiting for another attempt, or return an empty string."""
    if job.status != "retrying":
        return ""
    if error := _error(job):
        return f"An attempt failed, and another follows. {error}"
    if job.starts_at - now > 1:
        return f"The sender has asked for a pause until {iso(job.starts_at)}."
    return ""


def _error(job: Job) -> str:
    return job.history[-1].error if job.history else ""
