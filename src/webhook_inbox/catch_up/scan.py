"""One run of catch-up for a source: check the webhook, read the period's pages, and record how far it got."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urlsplit

import msgspec
from msgspec.structs import replace

from webhook_inbox import payload
from webhook_inbox.api import handler_secrets
from webhook_inbox.api.app import App
from webhook_inbox.api.event import Event
from webhook_inbox.api.retry import PermanentError, Retry, RetryLater
from webhook_inbox.aws.clients import AWS_ERRORS
from webhook_inbox.catch_up import listed_events, period, schedule
from webhook_inbox.catch_up import state as rules
from webhook_inbox.catch_up.client import Client, Endpoint, Page, Rejected
from webhook_inbox.catch_up.intake import Intake, OutOfTime, Tally
from webhook_inbox.catch_up.state import CatchUpState, Elsewhere, Finding, Scan
from webhook_inbox.catch_up.vendors import client_for
from webhook_inbox.config import CANARY, CatchUp, Source, is_loopback
from webhook_inbox.errors import ConfigError
from webhook_inbox.model.event import EventRecord
from webhook_inbox.model.item import digest
from webhook_inbox.runtime.indexes import TimelineEntry
from webhook_inbox.runtime.services import Services
from webhook_inbox.runtime.stack import Stack
from webhook_inbox.units import MINUTE

# A run occupies one of the queue's few workers, so after this many seconds it saves its place and lets other jobs in.
_TURN = 20
# The timeout leaves time for the last page, which may be a slow call to the user's `@app.catch_up` function.
_TIMEOUT = 4 * MINUTE
# Five attempts take about a minute, which an operator can wait. After that, the next scheduled run tries again.
_RETRY = Retry(attempts=5)
# A scan leaves out the latest events. Their deliveries may be on the way, and we prefer a signed copy to a listed one.
STAY_BEHIND = 5 * MINUTE
_HOSTS_SHOWN = 3


def internal_app(services: Services, users: App) -> App:
    """Return the app that runs catch-up. It is apart from the user's, whose `around` functions must not see it."""
    app = App()

    @app.on(CANARY, retry=_RETRY, timeout=_TIMEOUT)
    def catch_up(event: Event[Any]) -> None:
        request = msgspec.json.decode(event.body, type=schedule.Request)
        try:
            _run_request(services, users, request)
        except RetryLater:
            raise
        except Exception as error:
            services.telemetry.log("catch-up failed", None, error, source=request.source)
            raise

    return app


def _run_request(services: Services, users: App, request: schedule.Request) -> None:
    if not request.base_url:  # 0.2.0 scheduled this request during a deploy. The next run covers its period.
        return
    try:
        source = services.config.source(request.source)
        settings = schedule.settings_of(services, source)
        client = client_for(source, settings, users.listings.get(source.name), services.clock)
    except ConfigError as error:
        raise PermanentError(str(error)) from None
    if request.name:  # An operator who has replaced the API key runs catch-up to check it.
        handler_secrets.refresh()
    deadline = services.clock() + _TURN
    stack = replace(services.stack, base_url=request.base_url, api=request.api)
    since, dry_run = request.since, request.dry_run
    catch_up(services, source, settings, client, since, dry_run, deadline=deadline, request=request.name, stack=stack)


def catch_up(
    services: Services,
    source: Source,
    settings: CatchUp,
    client: Client,
    since: float | None = None,
    dry_run: bool = False,
    *,
    deadline: float,
    request: str = "",
    stack: Stack | None = None,
) -> Scan:
    """Scan from `since`, or from an hour before the last scan ended. Return the scan once it is finished or refused.

    Raises RetryLater at the `deadline` or if the sender asks for a pause, and OSError if the sender is down. Another
    call with the same arguments then resumes the scan. `request` names an operator's run, whose counts are stored under
    that name. Pass `stack` if `services.stack` lacks the inbox's URL.
    """
    if (since is not None or dry_run) and not request:
        raise ValueError("A run with `since` or `dry_run` needs a `request`, or it would move the scheduled cursor.")
    scan = services.table.load(rules.blank_scan(source.name, request))
    if request and scan.status in ("finished", "refused"):
        return scan
    state = services.table.load(rules.blank_state(source.name))
    if (wait := state.not_before - services.clock()) > 0:
        raise RetryLater(wait)
    if request:
        scan = replace(scan, expires=int(services.clock() + rules.REQUEST_KEPT_FOR))
    run = _Run(services, stack or services.stack, source, settings, client, dry_run, deadline, state, scan)
    return run.run(since)


@dataclass
class _Run:
    """One attempt at a scan, which lasts until the scan ends, the deadline passes or the sender fails."""

    services: Services
    stack: Stack
    source: Source
    settings: CatchUp
    client: Client
    dry_run: bool
    deadline: float
    state: CatchUpState
    scan: Scan

    def run(self, asked: float | None) -> Scan:
        """Start a scan, or resume the stored one if the settings are the same. `asked` is an operator's `--since`."""
        now = self.services.clock()
        self._change_state(lambda state: rules.started(state, now))
        settings = digest(type(self.client).__name__, repr(replace(self.settings, every=0, secret="")))
        if self.scan.status != "reading" or self.scan.settings != settings:
            old = self.scan
            until = math.floor(now - STAY_BEHIND)
            self.scan = Scan(pk=old.pk, rev=old.rev, expires=old.expires, settings=settings, until=until)
        try:
            self._read(self._our_endpoint(now), asked, now)
            self.scan = replace(self.scan, status="finished", cursor="")
        except Rejected as rejection:
            self.scan = replace(self.scan.noting(Finding(rejection.cause, now, str(rejection))), status="refused")
        except OutOfTime:
            raise
        except RetryLater as pause:
            self._pause_all_runs(pause.after)
            raise
        self._conclude()
        return self.scan

    def _pause_all_runs(self, seconds: float) -> None:
        """Store the pause that the sender asked for, even in a dry run, so that the source's other runs obey it too."""
        not_before = self.services.clock() + seconds
        stored = self.services.table.load(rules.blank_state(self.source.name))
        self.services.table.change(stored, lambda state: replace(state, not_before=not_before))

    def _our_endpoint(self, now: float) -> Endpoint:
        """Return the sender's webhook that calls this source, and note its subscriptions.

        Raises Rejected if there is none, because the inbox must not run events that were meant for another endpoint.
        """
        services, source = self.services, self.source
        endpoints = self.client.endpoints()
        ours = [each for each in endpoints if each.url is None or _calls_source(each.url, source, self.stack)]
        if not ours:
            urls = [str(each.url) for each in endpoints]
            seen = Elsewhere(self.settings.endpoint, tuple(map(digest, urls)), now)
            self._change_state(lambda state: replace(state, elsewhere=seen))
            raise Rejected("request-refused", _describe_mismatch(urls, source, self.stack))
        if self.client.partner_field and _latest_delivery_has(services, source, self.client.partner_field):
            raise Rejected("request-refused", "the webhook is a partner app's, and it lists no merchant's events")
        endpoint = max(ours, key=lambda each: each.is_on)
        before = self.state.elsewhere
        # A webhook that called another URL was pointed here only if that URL has changed. If the owner corrected
        # inbox.toml instead, the webhook's events were ours all along.
        if before and before.endpoint == self.settings.endpoint and digest(str(endpoint.url)) not in before.urls:
            pointed_at = _first_delivery_at(services, source, before.seen_at) or now
            self._change_state(lambda state: rules.pointed_here(state, pointed_at, now))
        types = None if endpoint.types is None else tuple(sorted(endpoint.types))
        self._change_state(lambda state: replace(rules.with_subscriptions(state, types), elsewhere=None))
        return endpoint

    def _read(self, endpoint: Endpoint, asked: float | None, now: float) -> None:
        """Choose the scan's period, and take in the events that the sender lists for it."""
        ids_changed_at = period.ids_changed_at(self.services, self.source)
        if self.state.checked_to is None:
            self._start_at_first_delivery(max(endpoint.created_at, ids_changed_at), now)
        memory = period.memory_limit(now, ids_changed_at)
        limit = max(memory, period.sender_limit(now, self.client.keeps_for, endpoint.created_at, self.state))
        self.scan = period.planned(self.scan, self.state, asked, limit, now)
        if not endpoint.is_on:
            missing_since = self.scan.since if self.client.lists_deliveries else None
            self.scan = self.scan.noting(Finding("endpoint-off", now, missing_since=missing_since))
        self._read_pages(self._intake(endpoint, memory.time), max(self.scan.since, math.ceil(limit.time)))

    def _start_at_first_delivery(self, earliest: float, now: float) -> None:
        """Start catch-up no earlier than the source's first delivery.

        Until a delivery arrives, the sender may still be pointed at an older endpoint that handles every event.
        """
        first = _first_delivery_at(self.services, self.source)
        start = max(earliest, first or now)
        self._change_state(lambda state: replace(rules.started_later(state, start), awaits_delivery=not first))

    def _intake(self, endpoint: Endpoint, oldest: float) -> Intake:
        filters: list[Sequence[str]] = [self.settings.types or ["*"]]
        # A list of deliveries holds only what was sent to this webhook. A list of the account's events holds more.
        if not self.client.lists_deliveries:
            oldest = max(oldest, self.scan.oldest)
            if endpoint.types is not None:
                filters.append(endpoint.types)
        return Intake(
            services=self.services,
            source=self.source,
            filters=filters,
            api_version=endpoint.api_version,
            given_up={event_id for finding in self.scan.findings for event_id in finding.ids},
            since=self.scan.since,
            oldest=oldest,
            deadline=self.deadline,
            dry_run=self.dry_run,
        )

    def _read_pages(self, intake: Intake, since: int) -> None:
        until = self.scan.until
        if since >= until:  # There is nothing to read yet, but one call shows at once whether the API key works.
            self.client.page(until - 1, until, "")
            return
        while cursor := self._take(intake, self.client.page(since, until, self.scan.cursor)):
            if cursor == self.scan.cursor:
                raise Rejected("request-refused", "it gave the same page again")
            self.scan = replace(self.scan, cursor=cursor)
            self._save()
            if self.services.clock() >= self.deadline:
                raise OutOfTime

    def _take(self, intake: Intake, page: Page) -> str | None:
        """Take in a page, add its counts to the scan, and return the next page's cursor."""
        try:
            intake.take(page.rows)
        except (RetryLater, Rejected, OSError, *AWS_ERRORS):
            self._add(replace(intake.tally, listed=0, left_missing=0))  # The page will be read again.
            self._save()
            raise
        self._add(intake.tally)
        return page.cursor

    def _add(self, tally: Tally) -> None:
        counted = self.scan.counting(listed=tally.listed, recovered=tally.recovered, left_missing=tally.left_missing)
        self.scan = replace(counted.noting(*tally.findings), has_unfetched=counted.has_unfetched or tally.has_unfetched)

    def _conclude(self) -> None:
        """Store the outcome of a finished or refused scan.

        The state is written before the scan, so a crash between the two writes only has the last page read again.
        """
        scan = self.scan
        now = self.services.clock()
        awaited = [event_id for finding in self.state.findings for event_id in finding.ids]
        arrived = set(listed_events.stored(self.services, self.source.name, awaited))
        self._change_state(lambda state: rules.without_arrived(rules.after_scan(state, scan, now), arrived))
        self._save()
        self.services.telemetry.log(
            f"catch-up {scan.status}",
            source=self.source.name,
            listed=scan.listed,
            missing=scan.missing,
            recovered=scan.recovered,
        )

    def _change_state(self, rule: Callable[[CatchUpState], CatchUpState]) -> None:
        """Apply a rule to the source's state. A dry run applies it only in memory."""
        if self.dry_run:
            self.state = rule(self.state)
        else:
            self.state = self.services.table.change(self.state, rule) or self.state

    def _save(self) -> None:
        saved = self.services.table.put(self.scan)
        if saved is None:  # Another run has moved the cursor, and this one will go on from there.
            raise OutOfTime
        self.scan = saved


def _calls_source(url: str, source: Source, stack: Stack) -> bool:
    """Return whether a webhook's URL leads to one of the source's paths, under the stack's URL or the source's own."""
    host, path = _host_and_path(url)
    ours = [f"{stack.base_url.rstrip('/')}/{each}" for each in source.paths]
    if source.url:
        ours += [source.url_for(each, "") for each in source.paths]
    # API Gateway's own host name still reaches the inbox when the stack has a custom domain.
    is_at_gateway = host.startswith(f"{stack.api}.execute-api.") and path.rpartition("/")[2] in source.paths
    return is_at_gateway or (host, path) in map(_host_and_path, ours)


def _host_and_path(url: str) -> tuple[str, str]:
    """Return the parts of a URL that are compared. The port is left out, since `inbox dev` may listen on any."""
    parts = urlsplit(url.strip())
    host = "localhost" if is_loopback(parts.hostname) else parts.hostname
    return host or "", unquote(parts.path).rstrip("/")


def _describe_mismatch(urls: Sequence[str], source: Source, stack: Stack) -> str:
    """Say where the webhooks point instead. Only hosts are quoted, since another URL's path may hold a secret."""
    hosts = sorted({urlsplit(url.strip()).hostname or "no host" for url in urls})
    ours = urlsplit(source.url or f"{stack.base_url.rstrip('/')}/{source.paths[0]}")
    theirs = "it has no webhook"
    if urls:
        theirs = f"the webhook calls another URL, on {' or '.join(hosts[:_HOSTS_SHOWN])}"
    return f"{theirs}, and this source is at {ours.hostname}{ours.path}"


def _first_delivery_at(services: Services, source: Source, since: float = 0) -> float | None:
    return next((entry.received_at for entry in _deliveries(services, source, since, latest_first=False)), None)


def _latest_delivery_has(services: Services, source: Source, field: str) -> bool:
    """Return whether the payload of the source's latest delivery is still kept and has this field."""
    latest = next(_deliveries(services, source, 0, latest_first=True), None)
    if latest is None:
        return False
    record = services.table.get(EventRecord, latest.pk)
    if record is None or not (body := services.store.body(record)):
        return False
    try:
        return payload.find(payload.parse(body, record.content_type), field) is not None
    except payload.Unreadable:
        return False


def _deliveries(services: Services, source: Source, since: float, *, latest_first: bool) -> Iterator[TimelineEntry]:
    """Yield the source's events that the sender delivered, leaving out those from catch-up or a file."""
    entries = services.indexes().timeline([source.name], since, latest_first=latest_first, expect=1)
    return (entry for entry in entries if entry.origin in ("delivery", "quarantine"))
