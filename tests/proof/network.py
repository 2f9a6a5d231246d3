"""What lies between a function and AWS: latency, faults, and the SDK's retries."""

import functools
import io
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from types import SimpleNamespace

from botocore import xform_name
from botocore.awsrequest import AWSResponse
from botocore.exceptions import ClientError, EndpointConnectionError, ReadTimeoutError
from botocore.hooks import HierarchicalEmitter
from urllib3 import HTTPResponse

from tests.proof.scheduler import Process
from tests.proof.transactions import HOLDS, Transactions
from webhook_inbox.aws import clients
from webhook_inbox.config import CANARY
from webhook_inbox.tools.isolation import dummy_session
from webhook_inbox.tools.local.expressions import refusal

# These round trips, in seconds, are assumed. Each call takes from half to one and a half times as long.
LATENCY = {"dynamodb": 0.01, "sqs": 0.02, "s3": 0.04, "secretsmanager": 0.04, "sns": 0.04}
# A freeze outlasts a lease, but ends before a body with no item is old enough to be deleted as an orphan.
FREEZE = 345
NOWHERE = "http://127.0.0.1:9"
# For S3 and for DynamoDB: the field of a reply that says where the next page starts, and the parameter that takes it.
_POSITIONS = {"NextContinuationToken": "ContinuationToken", "LastEvaluatedKey": "ExclusiveStartKey"}


def patience_of(role):
    return {"receiver": clients.RECEIVER, "watchdog": clients.WATCHDOG}.get(role, {})


def _is_upkeep(item):
    """Return whether the item is one that the watchdog writes whatever the traffic."""
    return item["pk"]["S"].startswith(("control#", f"event#{CANARY}#"))


@dataclass(slots=True)
class Call:
    process: Process
    service: str
    operation: str
    parameters: dict
    faults: list
    """What befalls each try in turn: refuse, throttle, hang, lose, delay, kill, freeze, conflict or blockade."""

    @property
    def timeouts(self):
        return patience_of(self.process.role).get(self.service, clients._ORDINARY)


class Network:
    def __init__(self, scheduler, random, services):
        self._scheduler, self._random, self._services = scheduler, random, services
        self.faults = lambda call: ()
        self.transactions = Transactions(scheduler, services["dynamodb"])
        self.calls, self.injected = Counter(), Counter()
        self.caller, self.items_written = None, 0

    def begin(self, service, operation, parameters):
        call = Call(self._scheduler.process, service, operation, parameters, [])
        call.faults = list(self.faults(call))
        self.calls["worker" if call.process.is_worker else call.process.role, operation] += 1
        if "Item" in parameters:
            self.items_written += not _is_upkeep(parameters["Item"])
        for each in parameters.get("TransactItems", ()):
            self.items_written += not _is_upkeep(each["Put"]["Item"])
        return call

    def attempt(self, call):
        sleep, fault = self._scheduler.sleep, call.faults.pop(0) if call.faults else None
        if fault:
            self.injected[fault] += 1
            call.process.harmed |= fault not in HOLDS
        sleep(LATENCY[call.service] * (0.25 + self._random.random() / 2))
        if fault == "refuse":
            raise EndpointConnectionError(endpoint_url=NOWHERE)
        if fault == "throttle":
            raise refusal("ThrottlingException")
        if fault in HOLDS:
            self.transactions.strike(call, fault)
        if fault in ("hang", "lose", "delay"):
            self._time_out(call, fault)
        try:
            return self.apply(call)
        finally:
            if fault == "kill":
                call.process.kill()
            if fault == "freeze":
                call.process.freeze(FREEZE)
            sleep(self.transactions.reply_waits(call) + LATENCY[call.service] * (0.25 + self._random.random() / 2))

    def apply(self, call):
        self.caller = call.process
        self.transactions.admit(call)
        return getattr(self._services[call.service], call.operation)(**call.parameters)

    def _time_out(self, call, fault):
        """Make the caller wait until it times out. The request is applied never (hang), now (lose) or later (delay)."""

        def land():
            with suppress(ClientError):
                self.apply(call)

        if fault != "hang":
            self._scheduler.spawn(land, after=self._random.uniform(0, 20) if fault == "delay" else 0)
        self._scheduler.sleep(call.timeouts.connect + call.timeouts.read)
        raise ReadTimeoutError(endpoint_url=NOWHERE)

    def call(self, service, operation, **parameters):
        """Make a call with botocore's standard retries, but without the cost of botocore."""
        call = self.begin(service, operation, parameters)
        for tried in range(call.timeouts.attempts - 1 if call.faults else 0):
            throttled = call.faults[:1] == ["throttle"]
            try:
                return self.attempt(call)
            except (EndpointConnectionError, ReadTimeoutError, ClientError) as error:
                if isinstance(error, ClientError) and not throttled:
                    raise
            self._scheduler.sleep(self._random.random() * (1 if throttled else 0.05) * 2**tried)
        return self.attempt(call)


class QuickClient:
    meta = SimpleNamespace(events=HierarchicalEmitter())  # The client parses no reply, so it calls no hook.

    def __init__(self, network, service):
        self._call = functools.partial(network.call, service)

    def __getattr__(self, operation):
        setattr(self, operation, call := functools.partial(self._call, operation))
        return call

    def get_paginator(self, operation):
        return _Paginator(getattr(self, operation))


class _Paginator:
    def __init__(self, call):
        self._call = call

    def paginate(self, **parameters):
        position = {}
        while True:
            yield (page := self._call(**parameters, **position))
            position = {_POSITIONS[name]: page[name] for name in _POSITIONS if name in page}
            if not position:
                return


_session = functools.cache(dummy_session)


class HookedClients(clients.Clients):
    """The product's own botocore clients, with their own retries. Event hooks stand in for the socket."""

    def __init__(self, network, role):
        super().__init__(_session(), patience_of(role), NOWHERE)
        self._network, self._reply = network, {}

    def _create(self, service, config):
        def begin(params, model, context, **_):
            context["call"] = self._network.begin(service, xform_name(model.name), dict(params))

        client = super()._create(service, config)
        client.meta.events.register("provide-client-params", begin)
        client.meta.events.register("before-send", self._send)
        client.meta.events.register("before-parse", self._parse)
        return client

    def _send(self, request, **_):
        call = request.context["call"]
        try:
            status, self._reply = 200, self._network.attempt(call)
        except ClientError as error:
            status, self._reply = 400, error.response
        empty = b"<Reply><PublishResult/></Reply>" if call.service in ("s3", "sns") else b"{}"
        return AWSResponse(request.url, status, {}, HTTPResponse(io.BytesIO(empty), preload_content=False))

    def _parse(self, customized_response_dict, **_):
        customized_response_dict.update(self._reply)
