"""The real receiver, processor and watchdog, run as Lambda would run them, on the model of AWS."""

import functools
import math
import random
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from botocore.exceptions import BotoCoreError, ClientError

from tests.proof import model, threads
from tests.proof.network import HookedClients, Network, QuickClient
from tests.proof.run_queue import Queue
from tests.proof.scheduler import Killed, Pool, Process, Scheduler, Signals, Timer
from tests.proof.stream import Stream
from webhook_inbox.processor.handler import Processor
from webhook_inbox.processor.invoke import timeouts
from webhook_inbox.receiver.handler import Receiver
from webhook_inbox.runtime.services import Services
from webhook_inbox.senders import Reply
from webhook_inbox.tools.local.invocation import event_for
from webhook_inbox.tools.local.resources import local_stack, properties
from webhook_inbox.tools.project import Project
from webhook_inbox.watchdog.handler import Watchdog

ROOT = Path(__file__).parents[2]
TEMPLATE = Project(ROOT).template()
STACK = local_stack("default", "http://127.0.0.1")
# An invocation or a command may end with these errors when AWS misbehaves. Any other error fails the test.
MISHAPS = (Killed, BotoCoreError, ClientError)
# Lambda's overhead for an invocation, and a processor's cold start, are assumed to take this many seconds.
INVOKING, STARTING = 0.02, 1.0
DEFAULT_WORKERS = TEMPLATE["Parameters"]["QueueConcurrency"]["Default"]


def _as_polled(processor, event, process):
    process.is_worker = "eventSource" in event["Records"][0]
    processor(event, process)
    timeouts.exit_if_abandoned()


class World(ExitStack):
    def __init__(self, config, seed=0, *, stream_shards=1, workers=DEFAULT_WORKERS, account_limit=math.inf):
        """`account_limit` is how many invocations, of all the functions together, Lambda runs at once."""
        super().__init__()
        self.config, self.app = config, None
        """The handlers, or None while they fail at import."""
        self.random, self.clock = random.Random(seed), Scheduler()
        self.log, self.observers = [], []
        self.table = model.LaggingTable(properties(TEMPLATE, "Table"), self.clock)
        self.table.listeners.append(self._on_write)
        self.tenant_table = model.LaggingTable(properties(TEMPLATE, "TenantTable"), self.clock)
        self.bucket, self.topic = model.S3(), model.SNS()
        self.queue = Queue(self.clock, properties(TEMPLATE, "RunQueue"), workers, self._process)
        self._account_limit, self._invocations = account_limit, 0
        self.most_at_once = self.throttled_deliveries = 0
        tables = model.DynamoDB({STACK.table: self.table, STACK.tenant_table: self.tenant_table})
        services = {"dynamodb": tables, "sqs": self.queue, "s3": self.bucket, "sns": self.topic}
        self.network = Network(self.clock, self.random, services | {"secretsmanager": model.SecretsManager()})
        self._quick = functools.cache(functools.partial(QuickClient, self.network))
        mapping = properties(TEMPLATE, "ProcessorMapping")
        self.stream = Stream(self.clock, mapping, stream_shards, self._process)
        self.restart()

    def __enter__(self):
        """Replace the product's randomness, threads, signals and real time, and nothing else."""
        for target, stand_in in {
            "webhook_inbox.model.item.os": SimpleNamespace(urandom=self.random.randbytes),
            "webhook_inbox.api.retry.random": self.random,
            "webhook_inbox.aws.dynamodb.table.random": self.random,
            "uuid.uuid4": lambda: uuid.UUID(bytes=self.random.randbytes(16)),
            "webhook_inbox.processor.invoke.timeouts.signal": Signals(self.clock),
            "webhook_inbox.processor.invoke.timeouts.time": self.clock,
            "webhook_inbox.processor.invoke.calling.time": self.clock,
            "webhook_inbox.processor.running.ThreadPoolExecutor": functools.partial(Pool, self.clock),
            "webhook_inbox.processor.running.Timer": functools.partial(Timer, self.clock),
            "webhook_inbox.processor.writers.ThreadPoolExecutor": functools.partial(Pool, self.clock),
            "webhook_inbox.runtime.parallel.ThreadPoolExecutor": functools.partial(Pool, self.clock),
            "botocore.endpoint.time": self.clock,
            **threads.stand_ins(self),
        }.items():
            self.enter_context(patch(target, stand_in))
        return self

    def services(self, role):
        clients = self._hooked.get(role, self._quick)
        return Services(self.config, STACK, clients, self.log.append, self.clock, self.clock.sleep)

    def restart(self, hooked=None):
        """Make the next invocations cold. The `hooked` role uses botocore's own clients from now on."""
        self._hooked = {hooked: HookedClients(self.network, hooked)} if hooked else {}
        self._receivers, self._processors = [], {}

    def post(self, delivery):
        """Deliver a request through the gateway to a free receiver, or to a new one if none is free."""
        if self._invocations >= self._account_limit:
            self.throttled_deliveries += 1
            return Reply(503)
        receiver = self._receivers.pop(0) if self._receivers else Receiver(self.services("receiver"))
        try:
            with self._counted():
                response = self._invoke("Receiver", receiver, event_for(delivery))
        except Killed:
            return Reply(502)
        self._receivers.append(receiver)
        return Reply(response["statusCode"], response["body"])

    def tick(self):
        """Run the watchdog once."""
        self._wait_for_room()
        with suppress(Killed), self._counted():
            return self._invoke("Watchdog", Watchdog(self.services("watchdog"), self.post), {})

    def minutes(self, count, until=lambda: False):
        """Let time pass, with the watchdog on its schedule. Stop early and return True once `until()` holds."""
        for _ in range(count):
            self.clock.spawn(self.tick)
            self.clock.sleep(60)
            if until():
                return True
        return False

    def calm(self):
        """From now on no call fails, and nothing is lost or late."""
        self.network.faults, self.table.lag = lambda call: (), lambda: 0
        self.tenant_table.lag = self.table.lag
        self.stream.delays = self.queue.delays = lambda: (0,)

    def operate(self, command):
        """Run `command(deployment)` as an operator."""
        return self._run("operator", math.inf, lambda _: command(self.services("operator")))

    def metric(self, name):
        """Return the last value that was logged for a metric."""
        return next(line[name] for line in reversed(self.log) if name in line)

    def _wait_for_room(self):
        """Wait while the account is at its limit. Lambda retries a throttled invocation unless the gateway made it."""
        while self._invocations >= self._account_limit:
            self.clock.sleep(1)

    @contextmanager
    def _counted(self):
        self._invocations += 1
        self.most_at_once = max(self.most_at_once, self._invocations)
        try:
            yield
        finally:
            self._invocations -= 1

    def _process(self, poller, event):
        """Invoke the processor, and return whether it succeeded. Each shard and each worker has its own process."""
        self._wait_for_room()
        with self._counted():
            self.clock.sleep(INVOKING if poller in self._processors else STARTING)
            if self.app is None:
                return False
            if poller not in self._processors:
                self._processors[poller] = Processor(self.services("processor"), self.app, self._end_process)
            try:
                self._invoke("Processor", functools.partial(_as_polled, self._processors[poller]), event)
            except MISHAPS as mishap:
                if isinstance(mishap, Killed):
                    self._processors.pop(poller, None)
                return False
        return True

    def _end_process(self, seconds):
        self.clock.process.end_in(seconds)

    def _invoke(self, name, function, event):
        timeout = TEMPLATE["Resources"][name]["Properties"]["Timeout"]
        return self._run(name.lower(), timeout, functools.partial(function, event))

    def _run(self, role, seconds, function):
        process = Process(self.clock, role, seconds)
        process.main = self.clock.spawn(lambda: function(process), process)
        return process.main.result()

    def _on_write(self, changes):
        for _, old, new in changes:
            for observer in self.observers:
                observer(old, new)
            if new:
                self.stream.add(new)
