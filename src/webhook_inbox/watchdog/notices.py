"""Messages that never clear, about things that may well be as the owner wants them."""

import json
from functools import partial

from webhook_inbox.alerts.topic import Message
from webhook_inbox.config import Source
from webhook_inbox.model import retention, unhandled
from webhook_inbox.model.event import EventRecord
from webhook_inbox.model.job import UNFINISHED
from webhook_inbox.model.lifecycle import LONGEST_DEFERRAL
from webhook_inbox.model.unhandled import Unhandled
from webhook_inbox.runtime import manual
from webhook_inbox.runtime.services import Services
from webhook_inbox.units import iso, span
from webhook_inbox.watchdog.queue_stats import QueueStats


def of_long_waits(
    services: Services, digest: list[Message], told: dict[str, float], work: dict[str, QueueStats]
) -> dict[str, float]:
    """One message for a source, and no other until that wait is over. Returns what has then been told."""
    now = services.clock()
    for source, stats in work.items():
        if stats.longest_wait > LONGEST_DEFERRAL and told.get(source, 0) < now:
            digest.append(_long_wait(services, source, stats.longest_wait))
            told = told | {source: now + stats.longest_wait}
    return told


def _long_wait(services: Services, source: str, seconds: float) -> Message:
    selection = f"--source {source} --status retrying{services.stack.option}"
    return Message(
        f"Notice: an event of {source} will wait {span(seconds)}",
        f"A handler of {source} raised RetryLater, and its event waits until {iso(services.clock() + seconds)}."
        f"\n\n`inbox list {selection}` shows it. If that is a mistake, run `inbox replay {selection}`."
        f"\n\n{manual.pointer('docs/how-to/alarms/long-wait.md')}",
    )


def of_unhandled_types(services: Services, digest: list[Message]) -> set[str]:
    """For each source, a message of its new types or a reminder of all. Returns the keys for `mark_reported`."""
    item, now, keys = services.table.load(Unhandled()), services.clock(), set[str]()
    for name, source in services.config.sources.items():
        sightings = item.of_source(name)
        is_reminder = any(unhandled.needs_reminder(each, _replayable_for(source), now) for each in sightings.values())
        told_of = {key: each.pk for key, each in sightings.items() if is_reminder or each.told_at is None}
        records = {key: services.table.get(EventRecord, pk) for key, pk in told_of.items()}
        # The processor notes a type just before it closes the event.
        settled = {key: record for key, record in records.items() if not (record and record.status in UNFINISHED)}
        left = [record for record in settled.values() if record and record.status == "unhandled"]
        if left := [record for record in left if not (is_reminder and retention.as_of(record, now).loss)]:
            digest.append(_unhandled(services, source, left, is_reminder))
        keys |= settled.keys()
    return keys


def mark_reported(services: Services, keys: set[str]) -> None:
    if keys:
        rule = partial(unhandled.mark_reported, keys=keys, now=services.clock())
        services.table.change(services.table.load(Unhandled()), rule)


def _replayable_for(source: Source) -> float:
    return retention.WHOLE_FOR if source.mask else max(source.retention, retention.WHOLE_FOR)


def _unhandled(services: Services, source: Source, records: list[EventRecord], is_reminder: bool) -> Message:
    name, types = source.name, sorted(json.dumps(record.type) for record in records)
    selection = f"--source {name} --status unhandled{services.stack.option}"
    subject = (
        "Reminder: events of {} are still unhandled" if is_reminder else "Notice: events of {} are going unhandled"
    )
    return Message(
        subject.format(name),
        f"No handler of {name} matches {', '.join(types)}. "
        f"Each such event can be replayed for {span(_replayable_for(source))} after it arrives.\n\n"
        f"If a handler should match, check its pattern with `inbox check`, deploy, and run `inbox replay {selection}`. "
        f'If none should, add app.ignore("{name}", TYPE), which ends the reminders when the next one comes.'
        f"\n\n{manual.pointer('docs/how-to/alarms/unhandled-events.md')}",
    )
