"""Tells the owner before quarantined requests are deleted, since too few of them raise no problem."""

import math

from msgspec.structs import replace

from webhook_inbox.alerts.topic import Message, add_to_digest
from webhook_inbox.aws import s3
from webhook_inbox.config import Source
from webhook_inbox.quarantine.items import Recheck
from webhook_inbox.quarantine.store import Quarantine
from webhook_inbox.runtime import manual
from webhook_inbox.runtime.services import Services
from webhook_inbox.units import DAY, iso

# The share of a request's time in quarantine that is left when the notice comes: by default, a day.
_SHARE_LEFT = 1 / 3
# However short the quarantine is, a stranger's requests bring no more notices than this.
_LEAST_BETWEEN = DAY


def send_if_due(services: Services, source: Source, quarantine: Quarantine, waiting: list[str]) -> None:
    """One notice covers all that are waiting. A sender that probes leaves bad signatures there on purpose."""
    if not waiting or not source.quarantine or source.sender.probes:
        return
    state, now = services.table.load(Recheck.of(source.name)), services.clock()
    untold = [key for key in waiting if s3.written_at(key) > state.warned_at]
    deleted_at = min(map(quarantine.expires_at, untold), default=math.inf)
    if deleted_at - now <= source.quarantine * _SHARE_LEFT and now - state.warned_at >= _LEAST_BETWEEN:
        add_to_digest(services, _message(source.name, len(waiting), deleted_at, services.stack.option))
        services.table.put(replace(state, warned_at=now))


def _message(name: str, count: int, deleted_at: float, option: str) -> Message:
    held = "1 refused request" if count == 1 else f"{count:,} refused requests"
    return Message(
        f"Notice: refused deliveries to {name} will soon be deleted",
        f"The quarantine of {name} holds {held}, which will be deleted from {iso(deleted_at)}. "
        f"`inbox quarantine list {name}{option}` says why each was refused. If any is a real delivery, fix the cause "
        "before then, and it will run by itself. Forgeries need nothing from you."
        f"\n\n{manual.pointer('docs/how-to/recover-refused-deliveries.md')}",
    )
