"""The keys that unsigned requests have offered for a source, while `inbox connect` waits for one."""

from webhook_inbox.aws.dynamodb.table import Table
from webhook_inbox.model.item import Format2Item, random_id

# Two different keys are enough to show that one of them is a stranger's.
MOST_CANDIDATES = 2


class Candidates(Format2Item, frozen=True, kw_only=True, tag="candidates"):
    waits_until: float = 0
    offered: tuple[str, ...] = ()


def candidates_key(source: str) -> str:
    return f"candidate#{source}"


def offer(table: Table, source: str, secret: str, now: float) -> None:
    """Add a key to the source's candidates, but only while `inbox connect` is waiting and does not have it yet.

    This is an update in place, because the receiver has no permission to read the table.
    """
    is_wanted = "attribute_not_exists(offered) OR (size(offered) < :most AND NOT contains(offered, :secret))"
    values = {":secret": secret, ":new": [secret], ":none": [], ":most": MOST_CANDIDATES}
    table.update(
        candidates_key(source),
        "SET rev = :rev, offered = list_append(if_not_exists(offered, :none), :new)",
        f"v = :v AND waits_until > :now AND ({is_wanted})",
        values | {":v": 2, ":rev": random_id(), ":now": now},
    )
