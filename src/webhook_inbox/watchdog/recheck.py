"""Verifies quarantined requests again when their source's keys or declaration change, and deletes expired ones.

Each request is checked once under each set of keys. That includes one that arrives after the change, since the
receiver that refused it may still have had the old ones.
"""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from webhook_inbox.alerts.topic import Message, add_to_digest
from webhook_inbox.aws import s3
from webhook_inbox.chunks import chunks
from webhook_inbox.config import Source
from webhook_inbox.model.control import Notes
from webhook_inbox.model.item import digest
from webhook_inbox.quarantine import counters
from webhook_inbox.quarantine.items import Recheck
from webhook_inbox.quarantine.readmit import Release
from webhook_inbox.quarantine.store import LANDED_AFTER, Quarantine
from webhook_inbox.runtime import manual
from webhook_inbox.runtime.parallel import THREADS
from webhook_inbox.senders import Key
from webhook_inbox.senders.types import Certificates
from webhook_inbox.units import span
from webhook_inbox.watchdog import expiry_notice
from webhook_inbox.watchdog.run import WatchdogRun

# The run's share that may have passed when this stops. It comes after the spool, whose events were acknowledged.
_SHARE = 0.6
# A wrong key shows as one of these. Once a sender stops trying, only the source's silence is left.
_KEY_MAY_BE_WRONG = ("refusing", "no-secret", "quiet", "endpoint-off")


def recheck_all(run: WatchdogRun, certificates: Certificates) -> None:
    for name in counters.occupied(run.table, run.state.sources):
        with run.task("quarantine"):
            _note_alert(run, name)
            _tend(run, Quarantine(run.services, name), certificates)


def _note_alert(run: WatchdogRun, name: str) -> None:
    """While the owner has been told of a problem and has yet to fix it, the source's requests are kept."""
    problems = run.table.load(Notes()).announced.values()
    if any(problem.source == name and problem.cause in _KEY_MAY_BE_WRONG for problem in problems):
        run.table.change(run.table.load(Recheck.of(name)), lambda state: replace(state, alerted_at=run.clock()))


def _tend(run: WatchdogRun, quarantine: Quarantine, certificates: Certificates) -> None:
    before = quarantine.occupancy()
    sizes = quarantine.sizes()

    def expire(key: str) -> None:
        quarantine.delete(key)
        del sizes[key]

    list(run.in_parallel("quarantine", _SHARE, filter(quarantine.is_expired, list(sizes)), expire))
    if source := run.services.config.sources.get(quarantine.name):
        waiting = [key for key in sizes if not quarantine.is_expired(key)]
        for key in _recheck(run, source, waiting, certificates):
            del sizes[key]
        expiry_notice.send_if_due(run.services, source, quarantine, [key for key in waiting if key in sizes])
    quarantine.recount(before, sizes.values())


def _recheck(run: WatchdogRun, source: Source, waiting: list[str], certificates: Certificates) -> Iterator[str]:
    """Yields the keys of the requests that have left."""
    keys = run.services.signing_keys().get(source.name, [])
    state = stored = run.table.load(Recheck.of(source.name))
    if state.basis != (basis := _basis(run, source, keys)):
        state = replace(state, basis=basis, checked_to="", undecided=False)
    unchecked, left = [key for key in waiting if key > state.checked_to], len(waiting)
    # A younger request is checked again next time, since an older one may still land before it.
    landed_before = run.clock() - LANDED_AFTER
    try:
        with Release(run.services, source, keys, certificates) as release:
            for key, may_pass in _screened(run, release, unchecked):
                verdict = release.attempt(key) if may_pass else "refused"
                state = replace(
                    state,
                    checked_to=key if s3.written_at(key) < landed_before else state.checked_to,
                    undecided=state.undecided or verdict == "undecided",
                    recovered=state.recovered + (verdict == "recovered"),
                    known=state.known + (verdict == "known"),
                )
                if verdict in ("recovered", "known"):
                    left -= 1
                    yield key
                if run.used_share(_SHARE) and key != unchecked[-1]:
                    return
        if state.recovered or state.known:
            _tell(run, source, state, left)
        checked_to = "" if state.undecided else state.checked_to
        state = replace(state, checked_to=checked_to, undecided=False, recovered=0, known=0)
    finally:
        if state != stored:
            run.table.put(state)


def _screened(run: WatchdogRun, release: Release, keys: list[str]) -> Iterator[tuple[str, bool]]:
    """Each key in turn, and whether it may pass. Forgeries are ruled out many at a time."""
    for chunk in chunks(keys, THREADS):
        refused = set[str]()
        refused.update(
            run.in_parallel("quarantine", 1, iter(chunk), lambda key: None if release.may_pass(key) else key)
        )
        yield from ((key, key not in refused) for key in chunk)


def _basis(run: WatchdogRun, source: Source, keys: list[Key]) -> str:
    """The canary's key salts it, so that a reader of the table cannot test guesses at a key."""
    return digest(run.services.canary_key().secret, msgspec.json.encode((source, keys), order="sorted").decode())


def _tell(run: WatchdogRun, source: Source, state: Recheck, left: int) -> None:
    name, passed, option = source.name, state.recovered + state.known, run.services.stack.option
    headline = f"1 refused delivery to {name} was" if passed == 1 else f"{passed:,} refused deliveries to {name} were"
    lines = [f"{headline} recovered from quarantine, and passed the sender's check this time."]
    if state.known:
        lines.append(f"Of those, {state.known:,} held no event that the inbox lacked, so nothing runs twice.")
    if left:
        lines.append(
            f"Still refused: {left:,}. Each is kept for at least {span(source.quarantine or 0)}, "
            f"and `inbox quarantine list {name}{option}` says why it was refused."
        )
    lines.append(manual.pointer("docs/how-to/recover-refused-deliveries.md"))
    add_to_digest(run.services, Message(f"Notice: {headline} recovered", "\n\n".join(lines)))
