"""Makes each AWS client on first use, with its timeouts and its number of tries stated."""

import os
import threading
import time
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, NamedTuple

from botocore import handlers
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, SSLError
from botocore.loaders import Loader
from botocore.session import Session

AWS_ERRORS = (BotoCoreError, ClientError)
# This file of a bundle holds only Amazon's root certificates. Each new connection parses every root that it is given,
# so the short file saves time.
AMAZON_ROOTS = "amazon-roots.pem"
# This folder of the processor's bundle has botocore's data on only the services that the processor itself calls.
# Handlers' own clients use botocore's full copy, in which it takes time even to find a service.
PROCESSOR_DATA = "aws-data"
PROCESSOR_SERVICES = ("dynamodb", "s3", "secretsmanager", "sqs")


class Timeouts(NamedTuple):
    connect: float
    read: float
    attempts: int


# Some senders, such as Sentry, wait only one second for the receiver. DynamoDB gets one short try, because writing
# the delivery to the spool in S3 is quicker than trying again.
RECEIVER = {
    "dynamodb": Timeouts(0.3, 0.5, 1),
    "s3": Timeouts(0.5, 1.5, 1),
    "secretsmanager": Timeouts(0.5, 1, 1),
}
# The watchdog's next run is its retry, and a service that hangs must leave time for its other tasks.
WATCHDOG = {"s3": Timeouts(1, 2, 2), "secretsmanager": Timeouts(1, 2, 2)}
# The notifier only notes its outcome in the table, and must finish in time while the table hangs.
NOTIFIER = {"dynamodb": Timeouts(1, 2, 2)}
# All other calls wait longer and try more often, because a handler runs again if its outcome cannot be written.
_ORDINARY = Timeouts(2, 5, 4)
# Each of up to 100 handler threads may need two connections, to write one outcome while it claims the next job.
_CONNECTIONS = 200
# Connections are closed after this many idle seconds. Lambda silently drops them after about six minutes, and a call
# on a dropped connection would use up the receiver's only try.
_IDLE_FOR = 120
# Clients are made under this lock, since a botocore session is not safe to share between threads. Its clients are.
_creating = threading.Lock()


class Clients:
    """Call an instance with a service's name, such as "s3", to get that service's client."""

    def __init__(
        self,
        session: Session | None = None,
        timeouts: Mapping[str, Timeouts] | None = None,
        endpoint: str | None = None,
        roots: str | None = None,
    ) -> None:
        """`roots` is a short file of root certificates to try first. It is ignored if AWS_CA_BUNDLE is set."""
        if os.environ.get("AWS_SAM_LOCAL"):  # `inbox dev` answers one call at a time, and more slowly than AWS.
            timeouts = None
        self.session = session or Session()
        self._timeouts = timeouts or {}
        self._endpoint = endpoint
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
        if self._roots:
            return _WithAllRootsInReserve(create(verify=self._roots), create)
        return create()


class _WithAllRootsInReserve:
    """Wraps a client that trusts only a few root certificates.

    If those fail to verify AWS, as may happen in China, it switches to a client that trusts all the usual roots.
    """

    def __init__(self, client: Any, with_all_roots: Callable[[], Any]) -> None:
        self._client = client
        self._with_all_roots = with_all_roots

    def __getattr__(self, operation: str) -> Callable[..., Any]:
        def call(*arguments: Any, **parameters: Any) -> Any:
            try:
                return getattr(self._client, operation)(*arguments, **parameters)
            except SSLError as error:
                # Only a failed verification is safe to repeat, since the request has not been sent by then.
                if "CERTIFICATE_VERIFY_FAILED" not in str(error):
                    raise
            self._client = self._with_all_roots()
            return getattr(self._client, operation)(*arguments, **parameters)

        return call


def lean_session(services: Collection[str], data: str | None = None) -> Session:
    """Return a session with botocore's hooks for only these services, which saves 3% of a cold start.

    The hooks that apply to every service are kept, and all are in their usual order. Those that write docs are left
    out. `data` is a folder to use in place of botocore's own descriptions of the services.
    """
    session = Session(include_builtin_handlers=False)
    if data:
        session.register_component("data_loader", Loader([data], include_default_search_paths=False))
    events = session.get_component("event_emitter")
    in_order = {handlers.REGISTER_FIRST: events.register_first, handlers.REGISTER_LAST: events.register_last}
    for event, hook, *order in handlers.BUILTIN_HANDLERS:
        kind, service, *_ = f"{event}.*".split(".")  # An event that names no service applies to every service.
        if kind != "docs" and service.replace("-", "") in ("*", *services):
            register = in_order[order[0]] if order else events.register
            register(event, hook)
    return session


def error_code(error: BaseException) -> str:
    """Return AWS's code for an error, such as "NoSuchKey", or an empty string if it has none."""
    if not isinstance(error, ClientError):
        return ""
    return error.response.get("Error", {}).get("Code", "")
