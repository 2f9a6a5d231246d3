"""Records the ids that another endpoint has handled, so that the inbox takes them for duplicates."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple

from botocore.exceptions import ClientError

from webhook_inbox.aws.clients import error_code
from webhook_inbox.chunks import chunks
from webhook_inbox.config import Source
from webhook_inbox.errors import ConfigError
from webhook_inbox.model import event_jobs, lifecycle
from webhook_inbox.model.event import event_key
from webhook_inbox.model.event_jobs import IMPORTED
from webhook_inbox.model.item import Item
from webhook_inbox.model.job import Job
from webhook_inbox.runtime.parallel import in_threads
from webhook_inbox.runtime.services import Services
from webhook_inbox.senders.declare.templates import Field, each, parse_templates
from webhook_inbox.tools.admin.describe import attempts

ImportResult = Literal["recorded", "closed", "ran", "known"]
"""What became of an imported id.

- "recorded": the id was new.
- "closed": its event was stored but had not run, and now never will.
- "ran": its event had already run here.
- "known": its event had already finished without running.
"""


# DynamoDB allows this many items in a transaction.
_BATCH = 100
# A new table takes 4,000 writes a second, and an id in a transaction counts as two. Three threads leave room for
# deliveries.
_BATCH_THREADS = 3
# A single write takes 10 to 30 ms, so these threads make about 1,000 writes a second.
_THREADS = 24
_WITHOUT_IMPORT = "Keep it paused while you switch, then `inbox discard` the events that the old endpoint handled."


class Identity(NamedTuple):
    """How a source's events are told apart, which is the form that imported ids must have."""

    description: str
    form: re.Pattern[str]

    def check(self, ids: Sequence[str]) -> None:
        for event_id in ids:
            if not self.form.fullmatch(event_id):
                raise ConfigError(
                    f'"{event_id}" would match no event, since each is known by {self.description}. '
                    "Write the ids in that form."
                )


def identity_of(source: Source) -> Identity:
    """Return the form of the source's ids. Raises ConfigError if no list of ids could match its events."""
    sender = source.sender
    if not sender.deduplicate:
        raise ConfigError(f"{sender.name} gives its events no id, so there is none to import. {_WITHOUT_IMPORT}")
    template = next(iter(parse_templates(sender.id)), ())
    fields = [piece for piece in template if isinstance(piece, Field)]
    if not fields or any(field.filters for field in fields):
        raise ConfigError(
            f"Events of {sender.name} are told apart by a hash, which no id in your records would match. "
            f"{_WITHOUT_IMPORT}"
        )
    form = "".join(".+" if isinstance(piece, Field) else re.escape(piece) for piece in template)
    first, *others = each(sender.id)
    conditional = [text for text in others if " if " in text]
    return Identity(", or ".join([first, *conditional]), re.compile(form))


def record_handled(
    services: Services,
    source: str,
    ids: Sequence[str],
    progress: Callable[[ImportResult], object] = lambda _: None,
    tenant: str | None = None,
) -> dict[str, ImportResult]:
    """Record the ids as handled, and return what became of each. It is safe to interrupt and repeat.

    New ids are written in batches, and the others one by one. A `tenant` with its own keys has its own ids.
    """
    ids = list(dict.fromkeys(ids))
    outcomes: dict[str, ImportResult] = {}
    for settled in in_threads(partial(_record_batch, services, source, tenant), chunks(ids, _BATCH), _BATCH_THREADS):
        outcomes |= settled
        for outcome in settled.values():
            progress(outcome)
    left = [event_id for event_id in ids if event_id not in outcomes]
    for event_id, outcome in zip(
        left, in_threads(partial(_record, services, source, tenant), left, _THREADS), strict=True
    ):
        outcomes[event_id] = outcome
        progress(outcome)
    return {event_id: outcomes[event_id] for event_id in ids}


def _record_batch(services: Services, source: str, tenant: str | None, ids: Sequence[str]) -> dict[str, ImportResult]:
    """Return the outcomes of the ids that are new, or whose events have finished. The rest are left to `_record`.

    Each write requires that its id is new, so an event that arrives meanwhile cancels the whole transaction.
    """
    keys = {event_key(source, event_id, tenant): event_id for event_id in ids}
    stored = {keys[event.record.pk]: event for event in services.table.events(keys)}
    settled: dict[str, ImportResult] = {
        event_id: "ran" if attempts(event) else "known"
        for event_id, event in stored.items()
        if not any(map(_if_unfinished_here, event.jobs.values()))
    }
    new = [event_id for event_id in ids if event_id not in stored]
    tombstones = [_tombstone(services, source, tenant, event_id) for event_id in new]
    try:
        if tombstones and services.table.put_together(tombstones):
            settled |= dict.fromkeys(new, "recorded")
    except ClientError as error:
        # The table is throttling. The SDK retries a single write but not a transaction, so these ids go one by one.
        if error_code(error) != "TransactionCanceledException":
            raise
    return settled


def _tombstone(services: Services, source: str, tenant: str | None, event_id: str) -> Item:
    [item] = event_jobs.imported(source, event_id, services.clock(), services.config.shards, tenant).to_items()
    return item


def _if_unfinished_here(job: Job) -> Job | None:
    """Return the job if a retry, or a replay of the failed or unhandled events, could still run it."""
    return job if job.status == "unhandled" else lifecycle.if_open(job)


def _record(services: Services, source: str, tenant: str | None, event_id: str) -> ImportResult:
    """Record one id. If its event is already stored, close the event so that it never runs here."""
    table, config = services.table, services.config
    stored = None
    while stored is None:  # The event's item may expire between the two calls.
        if table.put(_tombstone(services, source, tenant, event_id)):
            return "recorded"
        stored = table.event(event_key(source, event_id, tenant))
    closed = services.store.close(stored, "done", config, _if_unfinished_here, IMPORTED)
    current = closed or table.event(stored.record.pk) or stored
    if attempts(current):
        return "ran"
    return "closed" if closed else "known"
