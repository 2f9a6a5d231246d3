"""The console's calls that run catch-up now.

A thread follows each run, so that the audit trail records it even if the page is closed.
"""

import threading

from msgspec import Struct

from webhook_inbox.alerts.checks.catch_up import of_finding
from webhook_inbox.catch_up import schedule
from webhook_inbox.config import Source
from webhook_inbox.errors import InboxError
from webhook_inbox.tools.admin import audit
from webhook_inbox.tools.admin.target import Target
from webhook_inbox.tools.console.queries import Filters, OfSource, Query, Report, noting_errors, read

# Reading a run's progress once a second is often enough for someone who is watching.
_LOOK_EVERY = 1.0


class Wanted(OfSource):
    dry_run: bool = False


class Followed(Struct):
    run: str


class Run(Report, kw_only=True):
    """What the page shows about a run of catch-up."""

    run: str
    is_started: bool = False
    delay: str = ""
    listed: int = 0
    missing: int = 0
    recovered: int = 0
    problems: tuple[str, ...] = ()
    period: str = ""
    """The period that was checked, or an empty string if there was nothing to check."""
    seconds: int = 0
    """The length of that period."""
    left_out: str = ""


class CatchUps:
    """The runs that this console has started."""

    def __init__(self) -> None:
        self._runs: dict[str, Run] = {}
        self._threads: list[threading.Thread] = []
        self._stopping = threading.Event()

    def start(self, target: Target, query: Query) -> Run:
        services = target.services
        wanted = read(query, Wanted)
        source = services.config.source(wanted.source)
        since = read(query, Filters).selection(services).since
        request = schedule.start(services, source, since, dry_run=wanted.dry_run)
        self._runs[request.name] = run = Run(run=request.name)
        thread = threading.Thread(target=_follow, args=(target, source, request, run, self._stopping), daemon=True)
        thread.start()
        self._threads.append(thread)
        return run

    def progress(self, _: Target, query: Query) -> Run:
        if run := self._runs.get(read(query, Followed).run):
            return run
        raise InboxError("This console did not start that catch-up.")

    def stop(self) -> None:
        """Stop following the runs, and return once the audit trail has what they have recovered so far."""
        self._stopping.set()
        for thread in self._threads:
            thread.join()


def _follow(target: Target, source: Source, request: schedule.Request, run: Run, stopping: threading.Event) -> None:
    """Keep `run` up to date, and then add what it recovered to the audit trail, even if it failed half way."""
    services = target.services
    with noting_errors(run):
        while not (found := schedule.progress(services, request)).is_over:
            run.is_started, run.delay, run.listed = found.is_started, found.delay, found.scan.listed
            if stopping.wait(_LOOK_EVERY):
                raise InboxError("The console has stopped. The processor carries on with the catch-up.")
        scan = found.scan
        settings = schedule.settings_of(services, source)
        run.listed, run.missing, run.recovered = scan.listed, scan.missing, scan.recovered
        run.period, run.left_out = schedule.period_of(scan), schedule.left_out_of(scan)
        run.seconds = scan.until - scan.since
        alerts = [of_finding(source, settings, each, services.stack.option) for each in scan.findings]
        run.problems = tuple(f"{alert.summary} {alert.advice}" for alert in alerts)
    with noting_errors(run):
        audit.record_catch_up(target, request, via="console")
    run.is_over = True
