"""The whole stack in one process. `inbox dev` and the test fixture both drive this.

Unlike AWS, the indexes never lag, the stream has one shard, one job runs at a time, and nothing checks IAM.
"""

import json
import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

from webhook_inbox.aws import clients, sqs
from webhook_inbox.aws.dynamodb import attributes
from webhook_inbox.aws.dynamodb.attributes import Attributes
from webhook_inbox.config import DEFAULT_ENVIRONMENT, Config
from webhook_inbox.model.job import Job
from webhook_inbox.receiver.handler import Receiver
from webhook_inbox.runtime.services import Services
from webhook_inbox.runtime.telemetry import Line
from webhook_inbox.senders import Delivery, Key, Reply
from webhook_inbox.senders.verify.keys import local_certificates
from webhook_inbox.tools.local import emulator, local_keys
from webhook_inbox.tools.local.disk import Disk, Persistence
from webhook_inbox.tools.local.invocation import Invocation, event_for
from webhook_inbox.tools.local.resources import properties, provision, shape
from webhook_inbox.tools.local.table import Change, key_of
from webhook_inbox.units import Clock
from webhook_inbox.watchdog import tenants
from webhook_inbox.watchdog.handler import Watchdog

StreamEvent = dict[str, list[dict[str, Any]]]


class Engine:
    """Creating an engine empties the emulator, so a process can use only one at a time."""

    def __init__(
        self,
        config: Config,
        template: dict[str, Any],
        *,
        write: Callable[[Line], None],
        clock: Clock = time.time,
        sleep: Callable[[float], None] = time.sleep,
        environment: str = DEFAULT_ENVIRONMENT,
        base_url: str = "http://127.0.0.1",
        disk: Disk | None = None,
    ) -> None:
        self.clock, self._sleep = clock, sleep
        self._write, self._template = write, template
        self.on_error: Callable[[Line, BaseException], None] = lambda line, error: None
        """This is called with each exception that a function logs. The log line itself leaves out its message."""
        self.emulator = emulator.shared()
        self.emulator.reset()
        roles = {"receiver": clients.RECEIVER, "processor": None, "watchdog": clients.WATCHDOG, "operator": None}
        self.clients = {role: emulator.EmulatorClients(self.emulator, timeouts) for role, timeouts in roles.items()}
        self.stack = provision(emulator.shared_clients(), template, environment, base_url)
        mapping = properties(template, "ProcessorMapping")
        self._passes_filter, self._batch_size = stream_filter(mapping), mapping["BatchSize"]
        self._stream: deque[dict[str, Any]] = deque()
        self.table = self.emulator.tables[self.stack.table]
        self.table.listeners.append(self._add_to_stream)
        self.queue = self.emulator.queues[self.stack.queue] = emulator.EmulatedQueue(clock, self._starts_at)
        if disk:
            self._provide_tenant_table()
            # The stream and the run queue are not saved. Loading the items puts every open job on the stream again.
            Persistence(disk, self.emulator, self.stack).resume(self.clients["operator"])
            self.expire()
        self.configure(config)

    def configure(self, config: Config) -> None:
        """Start new functions on the same events, as a deploy would."""
        self.config = config
        self.operator = self.services("operator")
        local_keys.update_keys(self.operator)
        if config.has_tenants:
            self._provide_tenant_table()
            tenants.publish(self.operator)
        self.receiver = Receiver(self.services("receiver"), self.certificate)
        self.watchdog = Watchdog(self.services("watchdog"), self.post, self.certificate)

    def services(self, role: str) -> Services:
        services = Services(self.config, self.stack, self.clients[role], self._write, self.clock, self._sleep)
        services.telemetry.on_error = lambda line, error: self.on_error(line, error)
        return services

    def timeout(self, function: str) -> float:
        """Return the timeout that the template gives a function, such as "Processor"."""
        return float(properties(self._template, function)["Timeout"])

    def invocation(self, function: str) -> Invocation:
        return Invocation(self.timeout(function), self.clock)

    def keys(self, source: str) -> list[Key]:
        return self.operator.signing_keys().get(source, [])

    def set_keys(self, keys: Mapping[str, list[Key]]) -> None:
        local_keys.set_keys(self.operator, keys)

    def post(self, delivery: Delivery) -> Reply:
        """Pass a request to the receiver as API Gateway would, and return the reply."""
        response = self.receiver(event_for(delivery))
        return Reply(response["statusCode"], response["body"], response["headers"])

    def next_batch(self) -> StreamEvent | None:
        """Take the processor's next input: a batch from the stream, or else one visible message from the run queue."""
        batch = [self._stream.popleft() for _ in range(min(self._batch_size, len(self._stream)))]
        if not batch and (key := self.queue.receive()):
            batch = [{"eventSource": "aws:sqs", "body": key}]
        return {"Records": batch} if batch else None

    def put_back(self, batch: StreamEvent) -> None:
        """Offer a batch again, as Lambda does when its invocation fails."""
        if "body" in (first := batch["Records"][0]):
            self.operator.queue.send([sqs.Message([first["body"]], "again", 0)])
        else:
            self._stream.extendleft(reversed(batch["Records"]))

    def tick(self) -> dict[str, object]:
        """Run the watchdog once."""
        return self.watchdog({}, self.invocation("Watchdog"))

    def expire(self) -> None:
        """Delete the items whose TTL has passed."""
        with self.emulator.lock:
            self.table.expire(self.clock())

    def _provide_tenant_table(self) -> None:
        """Creating a table takes milliseconds, which a test without tenants is spared."""
        if (name := self.stack.tenant_table) not in self.emulator.tables:
            self.clients["operator"]("dynamodb").create_table(
                TableName=name, **shape(properties(self._template, "TenantTable"))
            )

    def _add_to_stream(self, changes: list[Change]) -> None:
        for key, old, new in changes:
            if new and self._passes_filter(new):
                change = {"Keys": attributes.key(*key), "NewImage": new}
                self._stream.append({"eventName": "MODIFY" if old else "INSERT", "dynamodb": change})

    def _starts_at(self, job_key: str) -> float:
        item = self.table.items.get(key_of(attributes.key_of_job(job_key)))
        if item and attributes.is_readable(item) and attributes.holds_a_job(item):
            return attributes.decode(Job, item).starts_at
        return 0

    def certificate(self, url: str) -> bytes:
        """Return a stand-in for a sender's certificate, made from a generated key. Local mode fetches nothing."""
        return local_certificates([key for keys in self.operator.signing_keys().values() for key in keys])(url)


def stream_filter(mapping: dict[str, Any]) -> Callable[[Attributes], bool]:
    """Return a test of whether the stream's mapping in template.yaml passes a written item to the processor."""
    patterns = [json.loads(each["Pattern"]) for each in mapping["FilterCriteria"]["Filters"]]
    return lambda item: any(_matches(pattern, {"dynamodb": {"NewImage": item}}) for pattern in patterns)


def _matches(pattern: Any, value: Any) -> bool:
    """Apply a Lambda event filter. Only nested fields and lists of exact values work, as the template needs no more."""
    if isinstance(pattern, list):
        return value in pattern
    return isinstance(value, dict) and all(_matches(pattern[name], value.get(name)) for name in pattern)
