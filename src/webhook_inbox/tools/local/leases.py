"""Ends the leases of a process that is known to be dead. In AWS nobody knows, and they last for minutes."""

from webhook_inbox.aws.dynamodb.attributes import Attributes
from webhook_inbox.model.item import random_id
from webhook_inbox.tools.local.engine import Engine

# The wait doubles with each attempt up to this, so that a handler that always crashes leaves time to fix it.
_LONGEST_WAIT = 60


def lapse(engine: Engine) -> None:
    """No function may be running. It goes by attributes, so it serves every kind of item."""
    now = engine.clock()
    with engine.emulator.lock:
        for key, item in list(engine.table.items.items()):
            if _number(item, "lease_until") > now:
                lapsed = item | {"lease_until": {"N": "0"}, "rev": {"S": random_id()}} | _due_soon(item, now)
                engine.table.write({key: lapsed})


def _due_soon(item: Attributes, now: float) -> Attributes:
    if "due_sk" not in item:
        return {}
    due_at = now + min(2 ** int(_number(item, "spent")), _LONGEST_WAIT)
    queue, _, time = item["due_sk"]["S"].rpartition("#")
    return {"due_at": {"N": repr(due_at)}, "due_sk": {"S": f"{queue}#{int(due_at * 1000):0{len(time)}d}"}}


def _number(item: Attributes, name: str) -> float:
    return float(item.get(name, {}).get("N", 0))
