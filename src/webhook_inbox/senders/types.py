"""What goes into the engine, and what comes out."""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct, field

# quarantine/reasons.py says what each means.
Reason = Literal[
    "method",
    "no_key",
    "unsigned",
    "malformed",
    "mismatch",
    "stale",
    "unavailable",
    "too_large",
    "too_many",
    "too_complex",
    "id_reused",
    "unreadable",
    "nothing_kept",
]

# Gives the certificate or key set at a URL. Raises LookupError if there is none, and OSError if it cannot say.
Certificates = Callable[[str], bytes]
# Under this name, which is no web address, a stand-in gives the roots of its generated keys.
LOCAL_ROOTS = "local:roots"


class Delivery(Struct, frozen=True):
    """One HTTP request. Header names are in lower case, and `url` is the public one, without its query."""

    method: str
    headers: dict[str, str]
    body: bytes
    url: str = ""
    query: str = ""
    compressed: bytes | None = None  # the bytes that arrived, where `body` was inflated from them
    path: str = ""  # the end of `url` that follows the source's own segment

    def __repr__(self) -> str:
        return f"Delivery({self.method}, {len(self.body)} bytes)"


# How the id starts of a key that came in an unsigned request. In the id, the mark outlives a rewrite by any release.
LEARNED = "learned-"


class Key(Struct, frozen=True):
    id: str
    secret: str
    parts: dict[str, str] = field(default_factory=dict)
    added_at: float = 0

    def __repr__(self) -> str:
        return f"Key(id={self.id!r})"

    def __rich_repr__(self) -> list[tuple[str, str]]:
        return [("id", self.id)]


class Reply(Struct, frozen=True):
    status: int
    body: str = ""
    headers: dict[str, str] = field(default_factory=dict)


class ExtractedEvent(Struct, frozen=True):
    """One verified event."""

    id: str | None  # None: never a duplicate
    type: str
    occurred_at: float | None
    body: bytes
    content_type: str
    headers: dict[str, str] = field(default_factory=dict)
    unreadable: str | None = None  # why the body cannot be parsed
    fingerprint: str | None = None  # hash of the signed bytes, where they cover a time but not the id


class Verified(Struct, frozen=True):
    key_id: str
    events: list[ExtractedEvent]  # none for a handshake
    reply: Reply
    visit: str | None = None  # a URL to fetch before the reply, which confirms a subscription
    offered_key: str | None = None  # from a request that anyone could have sent


class Refused(Exception):
    def __init__(self, reason: Reason) -> None:
        super().__init__(reason)
        self.reason: Reason = reason
