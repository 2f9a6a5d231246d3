"""The watchdog's work for tenants. Each piece is found through a due index, so a quiet tenant costs no call."""

from collections import Counter
from functools import partial

from msgspec.structs import replace

from webhook_inbox.alerts.catalogue import Alert
from webhook_inbox.alerts.checks.sources import enough_refusals, some_of
from webhook_inbox.config import Source
from webhook_inbox.model import tenants
from webhook_inbox.model.job import Lane
from webhook_inbox.model.tenants import TenantPause, TenantRequest
from webhook_inbox.quarantine import tenant_refusals
from webhook_inbox.quarantine.counters import Occupancy
from webhook_inbox.quarantine.reasons import reason_named
from webhook_inbox.quarantine.store import Quarantine, name_of
from webhook_inbox.quarantine.tenant_refusals import TenantRefusals
from webhook_inbox.runtime import scheduler
from webhook_inbox.runtime.indexes import Indexes
from webhook_inbox.runtime.parallel import in_threads
from webhook_inbox.runtime.services import Services
from webhook_inbox.senders.types import Certificates
from webhook_inbox.tenants.registry import SETTINGS, SourceSettings
from webhook_inbox.tenants.sweeps import Sweep
from webhook_inbox.units import HOUR, MINUTE
from webhook_inbox.watchdog import recheck
from webhook_inbox.watchdog.run import WatchdogRun

# This chore stops when this share of the run has passed. The spool comes first, and the sources' quarantines after.
_SHARE = 0.55

# One source's messages about refused tenants are at least this far apart, however many tenants there are.
_BETWEEN_MESSAGES = HOUR

# A processor that saw a pause may park a job for five minutes after the resume, and nothing else would wake that job.
# The rest is room for the index's lag, and for the clock of the operator's machine.
_PARKED_WITHIN = 20 * MINUTE


def tend(run: WatchdogRun, certificates: Certificates) -> None:
    """An inbox that has never had a source with tenants makes no call here."""
    run.state = replace(run.state, with_tenants=run.services.config.with_tenants(run.state.with_tenants))
    if not run.state.with_tenants:
        return
    with run.task("tenants"):
        _see_to_sources(run)
    with run.task("tenants"):
        wake_resumed(run)
    with run.task("tenants"):
        carry_out_requests(run, certificates)
    for source in _sources_due(run, "tenant-quarantine"):
        for entry in run.indexes.of_tenants("tenant-quarantine", source, until=run.clock()):
            with run.task("tenants"):
                recheck.tend(run, Quarantine(run.services, Occupancy(pk=entry.key).name), certificates)
            if run.used_share(_SHARE):
                return


def _sources_due(run: WatchdogRun, lane: Lane) -> list[str]:
    return [queue.source for queue, head in run.queues.items() if queue.lane == lane and head.due_at <= run.clock()]


# Settings


def publish(services: Services) -> None:
    """Store the settings of each source with tenants, for clients to read. Local mode calls this at each start.

    The digest is left for the watchdog, which acts on a change of it.
    """
    for stored, wanted in _settings(services):
        if wanted != stored:
            services.tenant_table.put(replace(wanted, digest=stored.digest))


def _settings(services: Services) -> list[tuple[SourceSettings, SourceSettings]]:
    """Pair each source's stored settings with its present ones. One that had tenants once can still erase them."""
    stored = {each.name: each for each in services.tenant_table.under(SourceSettings, SETTINGS)}
    wanted = {name: replace(each, has_tenant_keys=False) for name, each in stored.items()}
    for name, source in services.config.sources.items():
        if source.tenants:
            old = stored.setdefault(name, SourceSettings(name=name))
            wanted[name] = replace(SourceSettings.of(services, source), rev=old.rev, told_at=old.told_at)
    return [(stored[name], wanted[name]) for name in stored]


def _see_to_sources(run: WatchdogRun) -> None:
    for stored, wanted in _settings(run.services):
        settings: SourceSettings | None = stored
        if wanted != stored and _bring_quarantines_forward(run, wanted.name):
            settings = run.services.tenant_table.put(wanted)
        if settings and wanted.has_tenant_keys and wanted.name in _sources_due(run, "tenant-refused"):
            _tell_of_refusals(run, run.services.config.sources[wanted.name], settings)


def _bring_quarantines_forward(run: WatchdogRun, source: str) -> bool:
    """Have the tenants' refused requests verified again under new settings. Return False if time ran out."""
    now = run.clock()

    def make_due(pk: str) -> None:
        run.table.change(run.table.load(Occupancy(pk=pk)), lambda item: replace(item, tend_at=item.tend_at and now))

    later = (entry.key for entry in run.indexes.of_tenants("tenant-quarantine", source, since=now + 1))
    list(run.in_parallel("tenants", _SHARE, later, make_due))
    return not run.used_share(_SHARE)


# Refusals


def _tell_of_refusals(run: WatchdogRun, source: Source, settings: SourceSettings) -> None:
    """Name in one message the tenants that no message has named yet, so that those who never mend hide nobody."""
    now = run.clock()
    if now - settings.told_at < _BETWEEN_MESSAGES:
        return
    since = max(0, (run.state.ran_at or 0) - 2 * _BETWEEN_MESSAGES)
    untold = (entry.key for entry in run.indexes.of_tenants("tenant-refused", source.name, since) if not entry.since)
    items = run.table.load_all(TenantRefusals(pk=pk) for pk in untold)
    new = {each.pk: each for each in items if each.refused >= enough_refusals(source, each.reason) and not each.told_at}
    if not new:
        return
    run.announcer.queue(_refused(run.services, source, list(new.values())))
    run.services.tenant_table.put(replace(settings, told_at=now))

    def mark(pk: str) -> None:
        run.table.change(new[pk], lambda item: replace(item, told_at=now) if item.refused else None)

    list(run.in_parallel("tenants", _SHARE, iter(new), mark))


def _refused(services: Services, source: Source, items: list[TenantRefusals]) -> Alert:
    lines = []
    for reason, _ in Counter(each.reason for each in items).most_common():
        names = some_of(sorted(each.tenant for each in items if each.reason == reason))
        lines.append(f"Deliveries to {source.name} are refused for {names}: {reason_named(reason).explanation}.")
    count = "1 tenant" if len(items) == 1 else f"{len(items):,} tenants"
    return Alert.of("tenant-refused", "\n\n".join(lines), services.stack.option, source.name, tenants=count)


# Pauses and requests


def wake_resumed(run: WatchdogRun) -> None:
    for source in _sources_due(run, "tenant-resumed"):
        for entry in run.indexes.of_tenants("tenant-resumed", source):
            pause, began_at = run.table.load(TenantPause(pk=entry.key)), run.clock()
            if pause.resumed_at is None:
                continue
            for _ in scheduler.wake_parked(run.services, run.indexes, source, pause.tenant, in_threads):
                if run.used_share(_SHARE):
                    return
            if began_at > pause.resumed_at + _PARKED_WITHIN:
                run.table.put(replace(pause, resumed_at=None))


def carry_out_requests(run: WatchdogRun, certificates: Certificates) -> None:
    """A request that runs out of time is due again from then, so that all take turns."""
    table = run.services.tenant_table
    indexes, now = Indexes(table, shards=1), run.clock()
    heads = indexes.queues()
    sources = [queue.source for queue in sorted(heads, key=heads.__getitem__) if heads[queue].due_at <= now]
    for entry in (entry for source in sources for entry in indexes.of_tenants("tenant-request", source, until=now)):
        with run.task("tenants"):
            request = table.load(TenantRequest(pk=entry.key))
            if request.due_at is not None and request.due_at <= now:
                _carry_out(run, request, certificates)
        if run.used_share(_SHARE):
            return


def _carry_out(run: WatchdogRun, request: TenantRequest, certificates: Certificates) -> None:
    sweep = Sweep(run.services, request, lambda: not run.used_share(_SHARE))
    match request.action:
        case "erasure":
            sweep.erase()
        case "removal":
            _forget_refusals(run, request)
            sweep.discard()
        case _:
            _forget_refusals(run, request)
            _recheck(run, request, certificates)
    if sweep.changed:
        run.log(f"{request.action} swept", source=request.source, tenant=request.tenant, events=sweep.changed)


def _forget_refusals(run: WatchdogRun, request: TenantRequest) -> None:
    refusals = run.table.load(TenantRefusals.of(request.source, request.tenant))
    run.table.change(refusals, partial(tenant_refusals.forget_before, moment=request.requested_at))


def _recheck(run: WatchdogRun, request: TenantRequest, certificates: Certificates) -> None:
    request = tenants.begin_pass(request, run.clock())
    if recheck.tend(run, Quarantine(run.services, name_of(request.source, request.tenant)), certificates):
        run.services.tenant_table.put(tenants.end_pass(request))
    else:
        run.services.tenant_table.put(tenants.interrupt_pass(request, run.clock(), ""))
