"""What every function and command is given: one stack, its configuration, and the means to reach it."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol, TypeVar

from webhook_inbox.aws.clients import Clients
from webhook_inbox.aws.dynamodb.table import Table
from webhook_inbox.aws.secrets_manager import Secret
from webhook_inbox.aws.sqs import RunQueue
from webhook_inbox.config import Config
from webhook_inbox.runtime import keyring
from webhook_inbox.runtime.cache import FRESH_FOR, CachedSecret
from webhook_inbox.runtime.spool import Spool
from webhook_inbox.runtime.stack import Stack
from webhook_inbox.runtime.store import Store
from webhook_inbox.runtime.telemetry import Line, Telemetry
from webhook_inbox.senders import Key
from webhook_inbox.units import Clock

if TYPE_CHECKING:
    from webhook_inbox.model.control import WatchdogState
    from webhook_inbox.runtime.indexes import Indexes

T = TypeVar("T")


class Context(Protocol):
    """The part of Lambda's context that the functions use."""

    def get_remaining_time_in_millis(self) -> int: ...


class Services:
    def __init__(
        self,
        config: Config,
        stack: Stack,
        clients: Clients,
        write: Callable[[Line], None] = lambda line: None,
        clock: Clock = time.time,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self.config = config
        self.stack = stack
        self.clients = clients
        self.clock = clock
        self.sleep = sleep
        self.queue = RunQueue(clients, stack.queue)
        self.telemetry = Telemetry(stack.name, clock, write)
        self.store = Store(clients, stack, clock, sleep)
        self.table = self.store.table
        self.tenant_table = Table(clients, stack.tenant_table, sleep)
        self.spool = Spool(self.store.bucket, clock)

    def indexes(self, state: "WatchdogState | None" = None) -> "Indexes":
        """Return a reader of the indexes. Given the watchdog's state, it also reads shards no longer configured."""
        from webhook_inbox.runtime.indexes import Indexes  # The receiver reads no index, and does not import this.

        return Indexes(self.table, max(self.config.shards, state.shards if state else 0))

    def signing_keys(self) -> dict[str, list[Key]]:
        """Read each source's signing keys, newest first."""
        return keyring.decode(keyring.Keyring, Secret(self.clients, self.stack.keys).read()).sources

    def handler_secrets(self) -> dict[str, str]:
        return keyring.decode(keyring.HandlerSecrets, Secret(self.clients, self.stack.handler_secrets).read()).values

    def canary_key(self) -> Key:
        return keyring.canary_key(Secret(self.clients, self.stack.canary_key).read())

    def cached(self, fetch: Callable[[], T], fresh_for: float = FRESH_FOR) -> CachedSecret[T]:
        def report(error: Exception) -> None:
            self.telemetry.log("secret not read", error=error)

        return CachedSecret(fetch, self.clock, report, fresh_for)
