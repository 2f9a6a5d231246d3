"""One run of catch-up for a source: check the webhook, read the period's pages, and record how far it got."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from webhook_inbox.api.retry import RetryLater
from webhook_inbox.catch_up import id_changes, listed_events, ownership, period
from webhook_inbox.catch_up import state as rules
from webhook_inbox.catch_up.client import Client, Endpoint, Page
from webhook_inbox.catch_up.intake import Intake, OutOfTime, Tally
from webhook_inbox.catch_up.sender_api import Rejected
from webhook_inbox.catch_up.state import CatchUpState, Elsewhere, Finding, Scan
from webhook_inbox.config import CatchUp, Source
from webhook_inbox.model.item import digest
from webhook_inbox.runtime.services import Services
from webhook_inbox.runtime.stack import Stack
from webhook_inbox.units import MINUTE

# Time for a first delivery to arrive, so that the signed copy wins.
STAY_BEHIND = 5 * MINUTE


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
    """Scan from `since`, or from an hour before the last scan ended. Returns the scan once it is finished or refused.

    `request` names an operator's run, whose counts are then kept under that name. Raises RetryLater at the `deadline`
    and when the sender asks for a pause, and OSError when it is down. A call with the same arguments then resumes.
    Pass a `stack` that has the inbox's URL, if that of `services` lacks it.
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
        now = self.services.clock()
        self._change_state(lambda state: rules.started(state, now))
        settings = digest(type(self.client).__name__, repr(replace(self.settings, every=0, secret="")))
        if self.scan.status != "reading" or self.scan.settings != settings:
            old, until = self.scan, math.floor(now - STAY_BEHIND)
            self.scan = Scan(pk=old.pk, rev=old.rev, expires=old.expires, settings=settings, until=until)
        try:
            self._read(self._our_endpoint(now), asked, now)
            self.scan = replace(self.scan, status="finished", cursor="")
        except Rejected as rejection:
            self.scan = replace(self.scan.noting(Finding(rejection.cause, now, str(rejection))), status="refused")
        except OutOfTime:
            raise
        except RetryLater as pause:  # It binds the source's other runs too.
            table, not_before = self.services.table, self.services.clock() + pause.after
            stored = table.load(rules.blank_state(self.source.name))
            table.change(stored, lambda state: replace(state, not_before=not_before))
            raise
        self._conclude()
        return self.scan

    def _our_endpoint(self, now: float) -> Endpoint:
        """Raises Rejected if the sender's list is not of this source's events."""
        services, source, endpoints = self.services, self.source, self.client.endpoints()
        ours = [each for each in endpoints if each.url is None or ownership.is_ours(each.url, source, self.stack)]
        if not ours:
            urls = [str(each.url) for each in endpoints]
            seen = Elsewhere(self.settings.endpoint, tuple(map(digest, urls)), now)
            self._change_state(lambda state: replace(state, elsewhere=seen))
            raise Rejected("request-refused", ownership.mismatch(urls, source, self.stack))
        if self.client.partner_field and ownership.latest_delivery_has(services, source, self.client.partner_field):
            raise Rejected("request-refused", "the webhook is a partner app's, and it lists no merchant's events")
        endpoint, before = max(ours, key=lambda each: each.is_on), self.state.elsewhere
        # If the owner corrected inbox.toml and left the webhook as it was, its events were ours all along.
        if before and before.endpoint == self.settings.endpoint and digest(str(endpoint.url)) not in before.urls:
            pointed_at = ownership.first_delivery_at(services, source, before.seen_at) or now
            self._change_state(lambda state: rules.pointed_here(state, pointed_at, now))
        types = None if endpoint.types is None else tuple(sorted(endpoint.types))
        self._change_state(lambda state: replace(rules.with_subscriptions(state, types), elsewhere=None))
        return endpoint

    def _read(self, endpoint: Endpoint, asked: float | None, now: float) -> None:
        ids_changed_at = id_changes.changed_at(self.services, self.source)
        if self.state.checked_to is None:
            self._start_at_first_delivery(max(endpoint.created_at, ids_changed_at), now)
        memory = period.of_memory(now, ids_changed_at)
        limit = max(memory, period.of_sender(now, self.client.keeps_for, endpoint.created_at, self.state))
        self.scan = period.planned(self.scan, self.state, asked, limit, now)
        if not endpoint.is_on:
            missing_since = self.scan.since if self.client.lists_deliveries else None
            self.scan = self.scan.noting(Finding("endpoint-off", now, missing_since=missing_since))
        self._read_pages(self._intake(endpoint, memory.time), max(self.scan.since, math.ceil(limit.time)))

    def _start_at_first_delivery(self, earliest: float, now: float) -> None:
        """Until a delivery arrives, the sender may still be pointed at an endpoint that handles every event."""
        first = ownership.first_delivery_at(self.services, self.source)
        start = max(earliest, first or now)
        self._change_state(lambda state: replace(rules.started_later(state, start), awaits_delivery=not first))

    def _intake(self, endpoint: Endpoint, oldest: float) -> Intake:
        filters: list[Sequence[str]] = [self.settings.types or ["*"]]
        if not self.client.lists_deliveries:  # What was sent was meant to run.
            oldest = max(oldest, self.scan.oldest)
            filters.append(["*"] if endpoint.types is None else endpoint.types)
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
        if since >= until:  # There is nothing to read yet, but a wrong key is best told at once.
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
        """Returns the next page's cursor."""
        try:
            intake.take(page.rows)
        except (RetryLater, Rejected, OSError):
            self._add(replace(intake.tally, listed=0, left_missing=0))  # The page will be read again.
            self._save()
            raise
        self._add(intake.tally)
        return page.cursor

    def _add(self, tally: Tally) -> None:
        counted = self.scan.counting(listed=tally.listed, recovered=tally.recovered, left_missing=tally.left_missing)
        self.scan = replace(counted.noting(*tally.findings), has_unfetched=counted.has_unfetched or tally.has_unfetched)

    def _conclude(self) -> None:
        """The state is written first: after a crash between the two writes, the last page is only read again."""
        scan, now = self.scan, self.services.clock()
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
        if self.dry_run:
            self.state = rule(self.state)
        else:
            self.state = self.services.table.change(self.state, rule) or self.state

    def _save(self) -> None:
        saved = self.services.table.put(self.scan)
        if saved is None:  # Another run has moved the cursor, and this one will go on from there.
            raise OutOfTime
        self.scan = saved
