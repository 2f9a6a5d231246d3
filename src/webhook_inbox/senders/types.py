"""The values that `engine.receive` takes and returns."""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct, field

# These are the reasons for refusing a delivery. quarantine/reasons.py explains each.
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

# A function that fetches the certificate or key set at a URL. It raises LookupError if the host has no such file, and
# OSError for any other failure.
Certificates = Callable[[str], bytes]
# Local mode serves the root certificates of its generated keys under this name. The name is not a web address, so a
# deployed stack can never fetch it.
LOCAL_ROOTS = "local:roots"


class Delivery(Struct, frozen=True):
    """One HTTP request. Header names are in lower case, and `url` is the public one, without its query."""

    method: str
    headers: dict[str, str]
    body: bytes
    url: str = ""
    query: str = ""
    compressed: bytes | None = None
    """The gzipped bytes that arrived, if `body` was inflated from them."""
    path: str = ""
    """The sub-path, which is the part of `url` after the source's own segment and any tenant's."""
    tenant: str = ""
    """The tenant that `url` names, if the source's tenants have their own keys."""

    @property
    def rest(self) -> str:
        """All of `url` after the source's own segment."""
        return "/".join(filter(None, (self.tenant, self.path)))

    def __repr__(self) -> str:
        return f"Delivery({self.method}, {len(self.body)} bytes)"


# A key that arrived in an unsigned handshake has an id with this prefix. The mark is in the id because an older release
# would drop an unknown field when it rewrote the keyring.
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

    id: str | None
    """An event whose id is None is never treated as a duplicate."""
    type: str
    occurred_at: float | None
    body: bytes
    content_type: str
    headers: dict[str, str] = field(default_factory=dict)
    unreadable: str | None = None
    """The reason why the body cannot be parsed, if it cannot."""
    fingerprint: str | None = None
    """A hash of the signed bytes, if they cover a time but not the id. It exposes a request resent under a new id."""
    tenant: str | None = None


class Verified(Struct, frozen=True):
    key_id: str
    events: list[ExtractedEvent]
    """A handshake has no events."""
    reply: Reply
    visit: str | None = None
    """A URL that the receiver fetches before it replies, to confirm a subscription."""
    offered_key: str | None = None
    """A signing key that the handshake handed over. The request was unsigned, so anyone could have sent it."""


class Refused(Exception):
    def __init__(self, reason: Reason) -> None:
        super().__init__(reason)
        self.reason: Reason = reason
