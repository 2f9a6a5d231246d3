"""Has the processor run catch-up now, and follows it. The processor has the API key and the network for it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from webhook_inbox.api.app import type_matches
from webhook_inbox.catch_up import schedule
from webhook_inbox.catch_up.schedule import Request
from webhook_inbox.catch_up.state import Scan, blank_scan
from webhook_inbox.config import CANARY, Source
from webhook_inbox.errors import ConfigError, InboxError
from webhook_inbox.model.event import EventRecord, event_key
from webhook_inbox.model.item import random_id
from webhook_inbox.runtime.services import Services
from webhook_inbox.senders.extract.listed import SANDBOX
from webhook_inbox.units import iso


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
    schedule.settings_of(services, source)
    if since is not None and since > services.clock():
        raise ConfigError('That time is in the future. Write "2h" for two hours ago; a date and time is in UTC.')
    request = Request(source.name, random_id(), since, dry_run)
    services.table.insert(schedule.event_for(services, request))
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


def subscriptions(
    services: Services, routes: Sequence[Mapping[str, Any]]
) -> Iterator[tuple[Literal["ok", "warning"], str]]:
    """For `inbox doctor`. It goes by what the last scan saw, since only the processor may read the API key."""
    for name, state in schedule.states(services).items():
        if state.subscribed is None or state.elsewhere:
            continue
        handled = {route["pattern"] for route in routes if route["source"] == name and not route["ignored"]}
        wanted = {pattern.removeprefix(SANDBOX) for pattern in handled}
        unsent = sorted(each for each in wanted if not any(_overlap(each, other) for other in state.subscribed))
        if not unsent:
            yield "ok", f"The webhook of {name} subscribes to every type that has a handler."
            continue
        look_again = f"`inbox catch-up {name}{services.stack.option}`"
        problem = f"The webhook of {name} does not subscribe to {', '.join(unsent)}, so no such event comes"
        yield "warning", f"{problem}. Subscribe at the sender, or correct the handler. {look_again} looks again."


def _overlap(one: str, other: str) -> bool:
    """Whether some type matches both patterns. If each has a star, only their two ends can disagree."""
    if "*" not in one or "*" not in other:
        return type_matches(one, other) or type_matches(other, one)
    start, longer_start = sorted((one.partition("*")[0], other.partition("*")[0]), key=len)
    end, longer_end = sorted((one.rpartition("*")[2], other.rpartition("*")[2]), key=len)
    return longer_start.startswith(start) and longer_end.endswith(end)


def _delay(job: EventRecord, now: float) -> str:
    if job.status != "retrying":
        return ""
    if error := _error(job):
        return f"An attempt failed, and another follows. {error}"
    return f"The sender has asked for a pause until {iso(job.starts_at)}." if job.starts_at - now > 1 else ""


def _error(job: EventRecord) -> str:
    return job.history[-1].error if job.history else ""
