"""An inbox in which every AWS call, of a function or of an operator, is put to the evaluator."""

import dataclasses
import time
from datetime import UTC, datetime
from functools import partial

import pytest
from botocore.awsrequest import AWSResponse
from msgspec.structs import replace

from tests.deploy.mailbox import Mailbox
from tests.policy.deployment import ALERTS_SECRET, DEPLOYMENT
from tests.policy.evaluator import start_evaluator
from tests.policy.permissions import Call
from tests.support import deliver
from tests.tools.cli.conftest import invoke
from webhook_inbox.notifier.handler import Notifier
from webhook_inbox.runtime.services import Services
from webhook_inbox.tools import console
from webhook_inbox.tools.admin import account, target
from webhook_inbox.tools.local import discovery
from webhook_inbox.tools.local.emulator import EmulatorClients
from webhook_inbox.tools.local.resources import ACCOUNT


@pytest.fixture(scope="session")
def evaluator():
    with start_evaluator() as evaluator:
        yield evaluator


class Account:
    """Gives out clients of the emulator that enforce the template's policies, as AWS would."""

    def __init__(self, inbox, evaluator):
        self._inbox, self._evaluator = inbox, evaluator
        self.deployment = DEPLOYMENT
        self.calls, self.denials = [], []
        self.subnets = ""
        self._created_at = datetime.fromtimestamp(inbox.clock(), UTC)

    def clients(self, who):
        return _JudgedClients(self._inbox.engine.emulator, partial(self._answer, who))

    def denials_to_others_than_readers(self):
        """A command may try what a reader cannot do, and go on without it."""
        return [(who, permission) for who, permission in self.denials if who != "ReaderPolicy"]

    def _answer(self, who, call):
        """Return a status and a reply, or None if the call goes on to the emulator."""
        self.calls.append((who, call))
        if denied := self._evaluator.denials(self.deployment, who, call):
            self.denials += [(who, permission) for permission in denied]
            return 403, {"Error": {"Code": "AccessDeniedException"}}
        # The emulator has neither the stack nor its functions.
        match call.operation:
            case "DescribeStacks":
                return 200, {"Stacks": [self._stack()]}
            case "GetEventSourceMapping":
                return 200, {"State": "Enabled"}
            case "GetAccountSettings":
                return 200, {"AccountLimit": {"UnreservedConcurrentExecutions": 1000}}
        return None

    def _stack(self):
        return {
            "StackId": f"arn:aws:cloudformation:us-east-1:{ACCOUNT}:stack/local/id",
            "StackStatus": "CREATE_COMPLETE",
            "CreationTime": self._created_at,
            "Parameters": [{"ParameterKey": "SubnetIds", "ParameterValue": self.subnets}],
            "Outputs": [{"OutputKey": name, "OutputValue": value} for name, value in self._outputs().items()],
        }

    def _outputs(self):
        return self.deployment.outputs() | {"BaseUrl": self._inbox.engine.stack.base_url}


class _JudgedClients(EmulatorClients):
    def __init__(self, emulator, answer):
        super().__init__(emulator)
        self._answer = answer

    def _create(self, service, config):
        def note(params, model, context, **_):
            context["call"] = Call(service, model.name, dict(params))

        def judge(context, **_):
            if answer := self._answer(context["call"]):
                status, reply = answer
                return AWSResponse("", status, {}, None), reply
            return None

        client = super()._create(service, config)
        client.meta.events.register("provide-client-params", note)
        client.meta.events.register("before-call", judge)
        return client


@pytest.fixture
def aws(inbox, evaluator):
    """The inbox's functions run under their roles. `inbox.engine.operator`, which sets scenes, may do anything."""
    aws, engine = Account(inbox, evaluator), inbox.engine
    engine.operator.clients("secretsmanager").create_secret(Name=ALERTS_SECRET)
    engine.clients |= {function.lower(): aws.clients(function) for function in DEPLOYMENT.functions}
    engine.stack = replace(engine.stack, alerts=ALERTS_SECRET)
    engine.configure(engine.config)
    return aws


@pytest.fixture
def sign_in(aws, inbox, monkeypatch):
    """Give a function that signs in with a managed policy. Commands then have no other rights."""
    deployed = target.deployed
    monkeypatch.setattr(target, "Services", partial(Services, clock=inbox.clock, sleep=inbox.clock.sleep))
    monkeypatch.setattr(target, "deployed", lambda *given: dataclasses.replace(deployed(*given), post=inbox.post))
    return lambda policy: monkeypatch.setattr(account, "sign_in", lambda *_: aws.clients(policy))


@pytest.fixture
def run(inbox, aws, scene, inbox_project, monkeypatch):
    """Runs a command on the module's `scene`. While it waits, the stack goes on working."""
    operator, notifier = inbox.engine.operator, Notifier(inbox.engine.services("notifier"))
    mailbox = Mailbox(operator.clients("sqs"))
    mailbox.subscribe(operator.clients("sns"), operator.stack.topic)

    def run(line, code=0):
        def sleep(seconds):
            inbox.clock.offset += seconds
            if line.startswith("tail"):
                raise KeyboardInterrupt
            if line.startswith("connect"):
                deliver(inbox, "first")
            notifier({"Records": [{"Sns": message} for message in mailbox.messages()]})
            inbox.process()

        monkeypatch.setattr(time, "sleep", sleep)
        return invoke(*line.split(), "--stack", "local", input="https://chat.example.com/hook\n", code=code)

    monkeypatch.setattr(console.Server, "serve_forever", lambda server: None)
    monkeypatch.setattr(discovery, "target", lambda project: target.Target(project, operator, None))
    monkeypatch.setattr("webhook_inbox.tools.cli.changes.copy", lambda record, body, local: record)
    return run
