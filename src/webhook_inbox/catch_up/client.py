"""What a scan needs from a sender, and what the built-in clients share."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

from webhook_inbox.api.handler_secrets import secret
from webhook_inbox.api.listed import Listed
from webhook_inbox.catch_up.sender_api import Headers, Json, Rejected, SenderApi
from webhook_inbox.config import CatchUp
from webhook_inbox.errors import ConfigError
from webhook_inbox.units import Clock, iso


class Endpoint(NamedTuple):
    """What the sender says of the webhook. The defaults are for a sender that is not asked."""

    url: str | None = None
    is_on: bool = True
    types: Sequence[str] | None = None
    """Patterns of the types that it subscribes to."""
    created_at: float = 0
    api_version: str | None = None


class Stub(NamedTuple):
    """A row of a list that has no body in it."""

    id: str
    fetch: Callable[[], Listed | None]
    """Gives None if the sender no longer has the body. Raises as any call to the sender does."""


class Page(NamedTuple):
    rows: Sequence[Listed | Stub]
    cursor: str | None
    """Where the next page starts, if there is one."""


class Client(ABC):
    keeps_for: ClassVar[float] = math.inf
    lists_deliveries: ClassVar[bool] = False
    """Its list is of what was sent to the endpoint, by the time of sending, rather than of the account's events."""
    partner_field: ClassVar[str] = ""
    """Only a partner app's deliveries have it. Their events belong to other accounts, which the list leaves out."""

    def endpoints(self) -> list[Endpoint]:
        """The webhook that the settings name, or else each of the account's."""
        return [Endpoint()]

    @abstractmethod
    def page(self, since: int, until: int, cursor: str) -> Page:
        """Events between two Unix times, in any order. The first page's cursor is empty."""


class BuiltInClient(Client):
    calls_a_minute: ClassVar[int]
    headers: ClassVar[Headers] = {}

    def __init__(self, settings: CatchUp, clock: Clock) -> None:
        self.settings = settings
        self.api = SenderApi(settings.api_url, self.calls_a_minute, clock)

    def key(self) -> str:
        try:
            key = secret(self.settings.secret).strip()
        except ConfigError:
            raise Rejected("key-refused", "the secret is not set") from None
        if not re.fullmatch("[!-~]+", key):  # The error for a bad header would quote it.
            raise Rejected("key-refused", "the secret is not one word of ASCII")
        return key

    def token(self) -> str:
        return self.key()

    def request(self, path: str, **query: object) -> tuple[Json, Headers]:
        """An empty parameter is left out."""
        return self.api.call(path, query, {"Authorization": f"Bearer {self.token()}", **self.headers})

    def get(self, path: str, **query: object) -> Json:
        return self.request(path, **query)[0]


def rfc3339(time: int) -> str:
    return iso(time).replace(".000", "")
