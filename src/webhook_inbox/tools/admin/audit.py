"""Writes and reads the audit trail, which tells colleagues who changed what.

The trail is not tamper-proof: anyone who may write to the table can also rewrite it.
"""

import getpass
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

from msgspec import Struct

from webhook_inbox.aws.clients import AWS_ERRORS
from webhook_inbox.aws.dynamodb import attributes
from webhook_inbox.aws.dynamodb.table import Table
from webhook_inbox.catch_up import schedule
from webhook_inbox.catch_up.state import blank_scan
from webhook_inbox.errors import InboxError
from webhook_inbox.model.item import Format2Item, random_id
from webhook_inbox.tools.admin.aws_errors import explain
from webhook_inbox.tools.admin.target import Target
from webhook_inbox.units import DAY, iso

# A yearly review can see the whole year.
KEPT_FOR = 400 * DAY
# Only people write to the trail, so one partition is enough. Its sort key is the time.
PARTITION = "audit#"

Via = Literal["cli", "console"]


class AuditEntry(Format2Item, frozen=True, kw_only=True, tag="audit"):
    """One change that an operator made. It names no event, and holds no payload, search text or secret."""

    pk: str = PARTITION
    at: float
    actor: str
    via: Via
    command: str
    count: int
    source: str | None = None
    name: str | None = None
    """The name of the handler, key or secret that the command was about."""
    tenant: str | None = None


class AuditRow(Struct, frozen=True):
    at: str
    actor: str
    via: Via
    command: str
    count: int
    source: str | None
    name: str | None
    tenant: str | None


def record(
    target: Target,
    command: str,
    count: int,
    *,
    source: str | None = None,
    name: str | None = None,
    tenant: str | None = None,
    via: Via = "cli",
) -> None:
    """Add an entry for a change that has just been made.

    `name` names a handler, a key or a secret. Never pass an event's id or a search text, which may be personal data.
    """
    now = target.services.clock()
    try:
        entry = AuditEntry(
            at=now,
            actor=_actor(target),
            via=via,
            command=command,
            count=count,
            source=source,
            name=name,
            tenant=tenant,
            expires=int(now + KEPT_FOR),
        )
        append(target.services.table, entry)
    except AWS_ERRORS as error:
        raise InboxError(f"The change was made, but the audit trail does not have it. {explain(error)}") from None


def record_catch_up(target: Target, request: schedule.Request, via: Via = "cli") -> None:
    """Add what the run has recovered to the audit trail. A run that goes on without us may recover more."""
    try:
        goes_on = not (request.dry_run or schedule.progress(target.services, request).is_over)
    except InboxError:  # The processor has given up.
        goes_on = False
    recovered = target.services.table.load(blank_scan(request.source, request.name)).recovered
    if goes_on or recovered:
        record(target, "catch-up started" if goes_on else "catch-up", recovered, source=request.source, via=via)


class Tally:
    """Calling a tally adds to its count."""

    def __init__(self) -> None:
        self.count = 0

    def __call__(self, changed: int = 1) -> None:
        self.count += changed

    def and_then(self, progress: Callable[[], object]) -> Callable[[], None]:
        """Return a function that counts one change, and then calls `progress`."""

        def count() -> None:
            self()
            progress()

        return count


@contextmanager
def counting(
    target: Target,
    command: str,
    *,
    source: str | None = None,
    name: str | None = None,
    tenant: str | None = None,
    via: Via = "cli",
    even_none: bool = False,
) -> Iterator[Tally]:
    """Yield a tally of changes, and record it on leaving the block, even after an error or Ctrl-C.

    A tally of zero leaves no entry, unless the command also changes what it does not count, and sets `even_none`.
    """
    tally = Tally()
    try:
        yield tally
    finally:
        if tally.count or even_none:
            record(target, command, tally.count, source=source, name=name, tenant=tenant, via=via)


def entries(target: Target, since: float = 0, until: float = math.inf) -> Iterator[AuditRow]:
    """Yield the entries between two Unix times, latest first."""
    now = target.services.clock()
    since = max(since, now - KEPT_FOR)  # DynamoDB takes days to delete expired entries, so they are skipped here.
    until = min(until, now + DAY)  # The extra day includes entries from a colleague whose clock is ahead.
    for each in between(target.services.table, since, until):
        yield AuditRow(
            iso(each.at), each.actor, each.via, each.command, each.count, each.source, each.name, each.tenant
        )


def _actor(target: Target) -> str:
    if target.is_local:
        return getpass.getuser()
    return str(target.services.clients("sts").get_caller_identity()["Arn"])


def append(table: Table, entry: AuditEntry) -> None:
    sort_key = f"{_sortable(entry.at)}#{random_id()}"
    table.client.put_item(TableName=table.name, Item=attributes.encode(entry) | {"sk": {"S": sort_key}})


def between(table: Table, since: float, until: float) -> Iterator[AuditEntry]:
    """Yield the entries between two times inclusive, latest first. Entries of a later format are left out."""
    if since > until:  # DynamoDB refuses such a range.
        return
    bounds = {":pk": PARTITION, ":since": _sortable(since), ":until": f"{_sortable(until)}~"}
    pages = table.client.get_paginator("query").paginate(
        TableName=table.name,
        KeyConditionExpression="pk = :pk AND sk BETWEEN :since AND :until",
        ExpressionAttributeValues={name: {"S": value} for name, value in bounds.items()},
        ScanIndexForward=False,
        ConsistentRead=True,
    )
    for item in (item for page in pages for item in page["Items"]):
        if attributes.is_readable(item):
            yield attributes.decode(AuditEntry, item)


def _sortable(time: float) -> str:
    return f"{time:019.6f}"
