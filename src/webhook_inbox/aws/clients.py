"""AWS clients, each made on first use, with every timeout and retry count stated."""

import os
import threading
import time
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, NamedTuple

from botocore import handlers
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, SSLError
from botocore.session import Session

AWS_ERRORS = (BotoCoreError, ClientError)


class Timeouts(NamedTuple):
    connect: float
    read: float
    attempts: int


# Sentry waits one second. DynamoDB gets one short try, since the spool is a quicker second one than a retry.
RECEIVER = {
    "dynamodb": Timeouts(0.3, 0.5, 1),
    "s3": Timeouts(0.5, 1.5, 1),
    "secretsmanager": Timeouts(0.5, 1, 1),
}
# The watchdog's next run is its retry, and a service that hangs must leave time for its other tasks.
WATCHDOG = {"s3": Timeouts(1, 2, 2), "secretsmanager": Timeouts(1, 2, 2)}
# The notifier only notes its outcome in the table, and must finish in time while the table hangs.
NOTIFIER = {"dynamodb": Timeouts(1, 2, 2)}
# An outcome that cannot be written means a handler run again, so everything else tries harder.
_ORDINARY = Timeouts(2, 5, 4)
# Room for each handler thread and the write that overlaps its next claim.
_CONNECTIONS = 200
# Lambda drops an idle connection without a word, after about six minutes. A call on it would use up its only try.
_IDLE_FOR = 120
# A session is not safe to share between threads; its clients are.
_creating = threading.Lock()


class Clients:
    def __init__(
        self,
        session: Session | None = None,
        timeouts: Mapping[str, Timeouts] | None = None,
        endpoint: str | None = None,
        roots: str | None = None,
    ) -> None:
        """`roots` is a short file of root certificates to try first, unless the owner has named a file."""
        if os.environ.get("AWS_SAM_LOCAL"):  # `inbox dev` answers one call at a time, and more slowly than AWS.
            timeouts = None
        self.session = session or Session()
        self._timeouts, self._endpoint = timeouts or {}, endpoint
        self._roots = None if os.environ.get("AWS_CA_BUNDLE") else roots
        self._clients: dict[str, Any] = {}
        self._used_at: dict[str, float] = {}

    def __call__(self, service: str) -> Any:
        with _creating:
            if service not in self._clients:
                timeouts = self._timeouts.get(service, _ORDINARY)
                config = Config(
                    connect_timeout=timeouts.connect,
                    read_timeout=timeouts.read,
                    retries={"mode": "standard", "total_max_attempts": timeouts.attempts},
                    max_pool_connections=_CONNECTIONS,
                    parameter_validation=False,  # AWS validates too, and botocore's messages quote values.
                    tcp_keepalive=True,
                )
                self._clients[service] = self._create(service, config)
            self._drop_idle_connections(service)
            return self._clients[service]

    def _drop_idle_connections(self, service: str) -> None:
        now = time.time()  # The monotonic clock may stand still while a function is frozen.
        if now - self._used_at.get(service, now) > _IDLE_FOR:
            self._clients[service].close()
        self._used_at[service] = now

    def _create(self, service: str, config: Config) -> Any:
        create = partial(self.session.create_client, service, config=config, endpoint_url=self._endpoint)
        return WithAllRootsInReserve(create(verify=self._roots), create) if self._roots else create()


# In the top folder of the receiver's bundle.
AMAZON_ROOTS = "amazon-roots.pem"


class WithAllRootsInReserve:
    """A client that gives way to one with every root if its own do not verify AWS, as may be so in China."""

    def __init__(self, client: Any, with_all_roots: Callable[[], Any]) -> None:
        self._client, self._with_all_roots = client, with_all_roots

    def __getattr__(self, operation: str) -> Callable[..., Any]:
        def call(**parameters: Any) -> Any:
            try:
                return getattr(self._client, operation)(**parameters)
            except SSLError as error:
                if "CERTIFICATE_VERIFY_FAILED" not in str(error):  # After that error, nothing has been sent.
                    raise
            self._client = self._with_all_roots()
            return getattr(self._client, operation)(**parameters)

        return call


def lean_session(services: Collection[str]) -> Session:
    """It has botocore's hooks for these services and for all, in their usual order, and none that write docs."""
    session = Session(include_builtin_handlers=False)
    events = session.get_component("event_emitter")
    in_order = {handlers.REGISTER_FIRST: events.register_first, handlers.REGISTER_LAST: events.register_last}
    for event, hook, *order in handlers.BUILTIN_HANDLERS:
        kind, service, *_ = f"{event}.*".split(".")  # An event that names no service is for all.
        if kind != "docs" and service.replace("-", "") in ("*", *services):
            (in_order[order[0]] if order else events.register)(event, hook)
    return session


def error_code(error: BaseException) -> str:
    return error.response.get("Error", {}).get("Code", "") if isinstance(error, ClientError) else ""
