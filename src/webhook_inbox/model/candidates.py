"""The keys that unsigned requests have offered for a source, while `inbox connect` waits for one."""

from webhook_inbox.model.item import Format2Item

# Two different keys are enough to show that one of them is a stranger's.
MOST_CANDIDATES = 2


class Candidates(Format2Item, frozen=True, kw_only=True, tag="candidates"):
    waits_until: float = 0
    offered: tuple[str, ...] = ()


def candidates_key(source: str) -> str:
    return f"candidate#{source}"
