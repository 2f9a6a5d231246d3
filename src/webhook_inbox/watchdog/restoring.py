"""Erases again what a restored table has brought back."""

from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from webhook_inbox.aws import s3
from webhook_inbox.aws.dynamodb.table import Marker
from webhook_inbox.model import erasures, leases, retention, signals, versions
from webhook_inbox.model.erasures import Erasure, ErasureProgress
from webhook_inbox.model.event import EventRecord, new_event
from webhook_inbox.model.event_jobs import EventJobs
from webhook_inbox.runtime.parallel import in_threads
from webhook_inbox.runtime.services import Services
from webhook_inbox.watchdog.run import WatchdogRun


def repeat_erasures(run: WatchdogRun) -> bool:
    """Return whether every recorded erasure now holds in this table. If time runs out, the next run goes on."""
    if not run.services.stack.restored:
        return True
    progress, bucket = run.table.load(ErasureProgress()), run.services.store.bucket
    if progress.table != run.table.name:
        progress = ErasureProgress(table=run.table.name, rev=progress.rev)
    if progress.is_done:
        return True
    for key in bucket.keys(erasures.FOLDER, after=progress.applied_to):
        if data := bucket.get(key):
            erasure = versions.decode_json("item", data, Erasure)
            list(in_threads(partial(_erase, run.services, s3.written_at(key)), erasure.keys))
        if run.used_share(0.25):
            run.table.put(replace(progress, applied_to=key))
            return False
    run.table.put(replace(progress, is_done=True))
    return True


def _erase(services: Services, erased_at: float, pk: str) -> None:
    kind, source, hashed = pk.split("#", 2)
    table = services.table
    with suppress(versions.LaterVersion):
        if kind == "event":
            _erase_event(services, erased_at, replace(new_event(source, "", erased_at, services.config.shards), pk=pk))
        elif kind == "marker":
            event_id = table.first_id(Marker(source, hashed, ""), int(erased_at + retention.REMEMBERED_FOR))
            services.store.anonymise(Marker(source, hashed, event_id), services.config.shards)
        elif kind == "signal":
            table.change(table.load(signals.Signal(pk=pk)), partial(signals.erase, until=erased_at))
        elif pk.startswith(erasures.REASON):
            if job := table.job(pk.removeprefix(erasures.REASON)):
                table.change(job, signals.forget_cause)
        elif mark := table.get(leases.StepMark, pk):
            table.change(mark, leases.erase_result)


def _erase_event(services: Services, erased_at: float, blank: EventRecord) -> None:
    """Leave a tombstone even for an event that the backup lacks, since its sender may be asked for it again."""

    def rule(record: EventRecord) -> EventRecord | None:
        if record.received_at > erased_at + retention.REMEMBERED_FOR:
            return None  # This is a new event, which came with the same id after the tombstone had expired.
        return retention.erase(record, erased_at, forget=lambda _: True)

    services.store.change_record(services.table.event(blank.pk) or EventJobs.new(blank), rule)
