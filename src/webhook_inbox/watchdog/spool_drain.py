"""Moves spooled events into the table."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial

from msgspec.structs import replace

from webhook_inbox.chunks import chunks
from webhook_inbox.model.event_jobs import IncomingEvent
from webhook_inbox.runtime import erasing, ingestion
from webhook_inbox.runtime.parallel import THREADS, in_threads
from webhook_inbox.watchdog.run import WatchdogRun


def drain(run: WatchdogRun) -> None:
    keys = run.services.spool.object_keys() if run.may_have_spool else iter(())
    for key in run.in_parallel("spool", 0.5, keys, partial(_admit_single, run)):
        with run.task("spool"):
            _admit_in_turn(run, key)
        if run.used_share(0.5):
            return


def _admit_single(run: WatchdogRun, key: str) -> str | None:
    """Store the object's event, or return its key if it must be drained in order.

    A batch must, since the watchdog remembers its place in only one object. So must an event whose id is not signed,
    since the first id to come with those bytes must win.
    """
    events = run.services.spool.get(key)
    if len(events) > 1 or any(event.fingerprint for event in events):
        return key
    _admit_all(run, events)
    run.services.spool.delete(key)
    return None


def _admit_in_turn(run: WatchdogRun, key: str) -> None:
    """Store an object's events, several at once. If time runs out, the next run goes on from the same place."""
    resumed_key, admitted = run.state.spool_read_to or ("", 0)
    events = run.services.spool.get(key)
    if resumed_key != key:
        admitted = 0
    for chunk in chunks(events[admitted:], THREADS):
        list(in_threads(partial(_admit_all, run), _by_id(chunk)))
        admitted += len(chunk)
        run.state = replace(run.state, spool_read_to=(key, admitted))
        if run.used_share(0.5):
            return
    run.services.spool.delete(key)


def _by_id(events: list[IncomingEvent]) -> Iterable[list[IncomingEvent]]:
    """Group the events by id. Each group is stored in order, so that the first copy is the one that is kept."""
    groups = defaultdict[str, list[IncomingEvent]](list)
    for event in events:
        groups[event.record.id].append(event)
    return groups.values()


def _admit_all(run: WatchdogRun, events: list[IncomingEvent]) -> None:
    for event in erasing.without_erased(run.services, events):
        ingestion.admit(run.services, event)
