"""Verifies quarantined requests again when their source's keys or declaration change, and deletes expired ones.

Each request is checked once under each set of keys. That includes one that arrives after the change, since the
receiver that refused it may still have had the old ones.
"""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from webhook_inbox.alerts.catalogue import Alert, key_of
from webhook_inbox.aws import s3
from webhook_inbox.chunks import chunks
from webhook_inbox.config import Source
from webhook_inbox.model.item import digest
from webhook_inbox.quarantine import counters
from webhook_inbox.quarantine.readmit import Readmission
from webhook_inbox.quarantine.store import LANDED_AFTER, Quarantine, Recheck
from webhook_inbox.runtime.parallel import THREADS
from webhook_inbox.senders import Key
from webhook_inbox.senders.types import Certificates
from webhook_inbox.tenants import keys as tenant_keys
from webhook_inbox.units import DAY, iso, span
from webhook_inbox.watchdog.run import WatchdogRun

# This chore stops when this share of the run has passed. The spool comes first, since its events were acknowledged.
_SHARE = 0.6
# A wrong key can cause any of these alerts. "quiet" is among them, since the refusals end when the sender gives up.
_KEY_MAY_BE_WRONG = ("refusing", "no-secret", "quiet", "endpoint-off")
# The owner is warned when this share of a request's time in quarantine is left: by default, a day.
_SHARE_LEFT = 1 / 3
# Warnings are at least this far apart, however short the quarantine is, since a stranger's requests can cause them.
_LEAST_BETWEEN_WARNINGS = DAY


def recheck_all(run: WatchdogRun, certificates: Certificates) -> None:
    for name in counters.occupied(run.table, run.state.sources):
        with run.task("quarantine"):
            _extend_while_alerted(run, name)
            tend(run, Quarantine(run.services, name), certificates)


def _extend_while_alerted(run: WatchdogRun, name: str) -> None:
    """Keep the source's requests for as long as an alert stands that a wrong key could explain."""
    if any(told.source == name and told.cause in _KEY_MAY_BE_WRONG for told in run.announcer.record.told.values()):
        run.table.change(run.table.load(Recheck.of(name)), lambda state: replace(state, alerted_at=run.clock()))


def tend(run: WatchdogRun, quarantine: Quarantine, certificates: Certificates) -> bool:
    """Delete the expired requests, and verify the others again if need be. Return False if time ran out."""
    before = quarantine.occupancy()
    if not before.rev:
        return True
    sizes = quarantine.sizes()

    def expire(key: str) -> None:
        quarantine.delete(key)
        del sizes[key]

    list(run.in_parallel("quarantine", _SHARE, filter(quarantine.is_expired, list(sizes)), expire))
    if source := run.services.config.sources.get(quarantine.source):
        waiting = [key for key in sizes if not quarantine.is_expired(key)]
        for key in _recheck(run, source, quarantine, waiting, certificates):
            del sizes[key]
        if not quarantine.tenant:
            run.findings.add(_expiring(run, source, quarantine, [key for key in waiting if key in sizes]))
    is_complete = not run.used_share(_SHARE)
    quarantine.recount(before, sizes, is_complete=is_complete)
    return is_complete


def _recheck(
    run: WatchdogRun, source: Source, quarantine: Quarantine, waiting: list[str], certificates: Certificates
) -> Iterator[str]:
    """Verify the requests that the present keys have not been tried on, and yield the keys of those that pass."""
    keys = tenant_keys.signing(run.services, source, quarantine.tenant)
    state = stored = run.table.load(Recheck.of(quarantine.name))
    if state.basis != (basis := _basis(run, source, keys)):
        state = replace(state, basis=basis, checked_to="", undecided=False)
    unchecked = [key for key in waiting if key > state.checked_to]
    left = len(waiting)
    # A request that came after this time is checked again in the next run, since an older one may yet reach S3.
    landed_before = run.clock() - LANDED_AFTER
    try:
        with Readmission(run.services, source, keys, certificates, quarantine.tenant) as readmission:
            for key, may_pass in _screened(run, readmission, unchecked):
                verdict = readmission.attempt(key) if may_pass else "refused"
                state = _counting(state, verdict)
                if s3.written_at(key) < landed_before:
                    state = replace(state, checked_to=key)
                if verdict in ("recovered", "known"):
                    left -= 1
                    yield key
                if run.used_share(_SHARE) and key != unchecked[-1]:
                    return
        if quarantine.tenant and state.recovered:
            run.log("deliveries recovered", source=source.name, tenant=quarantine.tenant, deliveries=state.recovered)
        elif not quarantine.tenant and (state.recovered or state.known):
            run.announcer.queue(_recovered(source, state, left, run.services.stack.option))
        checked_to = "" if state.undecided else state.checked_to
        state = replace(state, checked_to=checked_to, undecided=False, recovered=0, known=0)
    finally:
        if state != stored:
            run.table.put(state)


def _counting(state: Recheck, verdict: str) -> Recheck:
    match verdict:
        case "undecided":
            return replace(state, undecided=True)
        case "recovered":
            return replace(state, recovered=state.recovered + 1)
        case "known":
            return replace(state, known=state.known + 1)
    return state


def _screened(run: WatchdogRun, readmission: Readmission, keys: list[str]) -> Iterator[tuple[str, bool]]:
    """Yield each key in turn, with whether its request may pass. Forgeries are ruled out many at a time."""

    def if_refused(key: str) -> str | None:
        return None if readmission.may_pass(key) else key

    for chunk in chunks(keys, THREADS):
        refused = set(run.in_parallel("quarantine", 1, iter(chunk), if_refused))
        yield from ((key, key not in refused) for key in chunk)


def _basis(run: WatchdogRun, source: Source, keys: list[Key]) -> str:
    """Return a digest of the source and its keys. It is salted, so a reader of the table cannot test guesses."""
    return digest(run.services.canary_key().secret, msgspec.json.encode((source, keys), order="sorted").decode())


def _recovered(source: Source, state: Recheck, left: int, option: str) -> Alert:
    name, passed = source.name, state.recovered + state.known
    deliveries = f"1 refused delivery to {name} was" if passed == 1 else f"{passed:,} refused deliveries to {name} were"
    lines = [f"{deliveries} recovered from quarantine, and passed the sender's check this time."]
    if state.known:
        lines.append(f"Of those, {state.known:,} held no event that the inbox lacked, so nothing runs twice.")
    if left:
        lines.append(
            f"Still refused: {left:,}. Each is kept for at least {span(source.quarantine or 0)}, "
            f"and `inbox quarantine list {name}{option}` says why it was refused."
        )
    return Alert.of("recovered", "\n\n".join(lines), option, name, deliveries=deliveries)


def _expiring(run: WatchdogRun, source: Source, quarantine: Quarantine, waiting: list[str]) -> Iterator[Alert]:
    """Yield one warning for the whole quarantine, if a request that came after the last warning will soon expire."""
    if not source.quarantine or source.sender.probes:  # A sender with `probes` sends bad signatures on purpose.
        return
    now = run.clock()
    told = run.announcer.record.told.get(key_of("quarantine-expiring", source.name))
    warned_at = told.at if told else 0
    untold = [key for key in waiting if s3.written_at(key) > warned_at]
    if not untold or now - warned_at < _LEAST_BETWEEN_WARNINGS:
        return
    deleted_at = min(map(quarantine.expires_at, untold))
    if deleted_at - now <= source.quarantine * _SHARE_LEFT:
        held = "1 refused request" if len(waiting) == 1 else f"{len(waiting):,} refused requests"
        summary = f"The quarantine of {source.name} holds {held}, which will be deleted from {iso(deleted_at)}."
        alert = Alert.of("quarantine-expiring", summary, run.services.stack.option, source.name)
        yield replace(alert, remembered_until=now + max(source.longest_quarantine or 0, _LEAST_BETWEEN_WARNINGS))
