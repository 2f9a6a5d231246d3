"""Writes and reads the audit trail, which tells colleagues who changed what.

The trail is not tamper-proof: anyone who may write to the table can also rewrite it.
"""

import getpass
import math
from collections.abc import Iterator

from msgspec import Struct

from webhook_inbox.aws.clients import AWS_ERRORS
from webhook_inbox.aws.dynamodb import audit_log
from webhook_inbox.errors import InboxError
from webhook_inbox.model.audit import KEPT_FOR, AuditEntry, Via
from webhook_inbox.tools.admin.aws_errors import explain
from webhook_inbox.tools.admin.target import Target
from webhook_inbox.units import DAY, iso


class AuditRow(Struct, frozen=True):
    at: str
    actor: str
    via: Via
    command: str
    count: int
    source: str | None
    name: str | None


def record(
    target: Target, command: str, count: int, *, source: str | None = None, name: str | None = None, via: Via = "cli"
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
            expires=int(now + KEPT_FOR),
        )
        audit_log.append(target.services.table, entry)
    except AWS_ERRORS as error:
        raise InboxError(f"The change was made, but the audit trail does not have it. {explain(error)}") from None


def entries(target: Target, since: float = 0, until: float = math.inf) -> Iterator[AuditRow]:
    """Yield the entries between two Unix times, latest first."""
    now = target.services.clock()
    since = max(since, now - KEPT_FOR)  # DynamoDB takes days to delete expired entries, so they are skipped here.
    until = min(until, now + DAY)  # The extra day includes entries from a colleague whose clock is ahead.
    for each in audit_log.between(target.services.table, since, until):
        yield AuditRow(iso(each.at), each.actor, each.via, each.command, each.count, each.source, each.name)


def _actor(target: Target) -> str:
    if target.is_local:
        return getpass.getuser()
    return str(target.services.clients("sts").get_caller_identity()["Arn"])
