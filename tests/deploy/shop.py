"""A project and its stacks, driven as their owner would: by files, `sam` and `inbox`."""

import hashlib
import hmac
import itertools
import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from unittest.mock import patch
from uuid import uuid4

import boto3
import requests

from webhook_inbox.client import Client

from .mailbox import Mailbox
from .processes import PATIENCE, eventually

ROOT = Path(__file__).parents[2]
SAM = ROOT / ".tools/sam/bin/sam"
INBOX = Path(sys.executable).with_name("inbox")
STRIPE_KEY = "whsec_" + "k" * 32


def run(*command, cwd=None, env=None, stdin="", status=0):
    # `make deploy-test` and pytest must not leak their settings into a project's own make and pytest.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("MAKE", "PYTEST"))}
    done = subprocess.run(
        command,
        cwd=cwd,
        env=inherited | (env or {}),
        input=stdin.encode(),
        capture_output=True,
        timeout=3 * PATIENCE,
    )
    output = (done.stdout + done.stderr).decode(errors="replace")
    assert status in (None, done.returncode), output
    done.output = output
    return done


def edit(file, old, new):
    text = file.read_text()
    assert old in text
    file.write_text(text.replace(old, new))


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


class Account:
    def __init__(self, endpoint):
        self.endpoint = endpoint
        self.env = {"AWS_ENDPOINT_URL": endpoint}

    def __call__(self, service):
        return boto3.client(service, endpoint_url=self.endpoint)

    def user(self, name, policy):
        """The variables of someone who has only `policy`."""
        iam = self("iam")
        iam.create_user(UserName=name)
        iam.attach_user_policy(UserName=name, PolicyArn=policy)
        key = iam.create_access_key(UserName=name)["AccessKey"]
        return self.env | {"AWS_ACCESS_KEY_ID": key["AccessKeyId"], "AWS_SECRET_ACCESS_KEY": key["SecretAccessKey"]}


class Environment:
    """One environment of a project. Its handlers report each run to a queue that an extra policy opens."""

    def __init__(self, account, project, name, *parameters, program=INBOX):
        self.account, self.project, self.name, self.program = account, project, name, program
        self.runs, self.alarms = Mailbox(account("sqs")), Mailbox(account("sqs"))
        statement = {"Effect": "Allow", "Action": "sqs:SendMessage", "Resource": self.runs.arn}
        document = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
        policy = account("iam").create_policy(PolicyName=f"{project.name}-{name}", PolicyDocument=document)
        self.set_parameters(f"HandlerPolicyArns={policy['Policy']['Arn']}", *parameters)
        self.deploy()
        self.alarms.subscribe(account("sns"), self.outputs["AlarmTopic"])
        self.inbox("handler-secret", "set", "queue", stdin=self.runs.url)

    def set_parameters(self, *parameters):
        own = f'"Environment={self.name}"'
        edit(self.project / "samconfig.toml", own, ", ".join([own, *map(json.dumps, parameters)]))

    def sam(self, *arguments, **options):
        return run(SAM, *arguments, "--config-env", self.name, cwd=self.project, env=self.account.env, **options)

    def deploy(self, **options):
        done = self.sam("deploy", "--no-confirm-changeset", **options)
        self.stack = f"{self.project.name}-inbox" + ("" if self.name == "default" else f"-{self.name}")
        [stack] = self.account("cloudformation").describe_stacks(StackName=self.stack)["Stacks"]
        self.outputs = {output["OutputKey"]: output["OutputValue"] for output in stack["Outputs"]}
        return done

    @cached_property
    def operator(self):
        return self.account.user(f"{self.stack}-operator", self.outputs["OperatorPolicy"])

    @cached_property
    def reader(self):
        return self.account.user(f"{self.stack}-reader", self.outputs["ReaderPolicy"])

    @contextmanager
    def tenants(self, source):
        """Within the block, this process is an application of the owner's that has only TenantPolicy."""
        with patch.dict(os.environ, self.account.user(uuid4().hex, self.outputs["TenantPolicy"])):
            yield Client(self.stack).tenants(source)

    def inbox(self, *arguments, env=None, **options):
        command = (self.program, *arguments, "--config-env", self.name)
        return run(*command, cwd=self.project, env=env or self.operator, **options)

    def events(self, *filters):
        lines = self.inbox("list", "--json", "--limit", "10000", *filters).stdout.splitlines()
        return {event["id"]: event for event in map(json.loads, lines)}

    def wait_for(self, event_id, status):
        """`--status` lists an event if any of its jobs has that status, and the event itself may have another."""
        eventually(lambda: self.events("--status", status).get(event_id, {}).get("status") == status)

    def attempts(self, event_id):
        return sorted(run["attempt"] for run in self.runs.messages() if run["id"] == event_id)

    def physical_id(self, logical_id):
        found = self.account("cloudformation").describe_stack_resource(
            StackName=self.stack, LogicalResourceId=logical_id
        )
        return found["StackResourceDetail"]["PhysicalResourceId"]

    def watch(self):
        """Run the watchdog without waiting for its schedule."""
        return json.load(self.account("lambda").invoke(FunctionName=self.physical_id("Watchdog"))["Payload"])

    def url(self, path):
        host, _, stage = self.outputs["BaseUrl"].removeprefix("https://").partition("/")
        return f"{self.account.endpoint}/_aws/execute-api/{host.partition('.')[0]}/{stage or '$default'}/{path}"

    def post(self, body, path="payments", key=STRIPE_KEY, content_type="application/json"):
        """Deliver as Stripe does, and give the reply's status."""
        now = int(time.time())
        signature = hmac.new(key.encode(), b"%d.%b" % (now, body), hashlib.sha256).hexdigest()
        headers = {"Stripe-Signature": f"t={now},v1={signature}", "Content-Type": content_type}
        return requests.post(self.url(path), body, headers=headers, timeout=PATIENCE).status_code


def event(event_id, kind="invoice.paid", **fields):
    return json.dumps({"id": event_id, "type": kind, **fields}).encode()


@contextmanager
def traffic(environment, path="payments", make_event=lambda number: event(f"evt_{number}")):
    """Deliver from before the block until after it, and collect each event's id with its reply's status."""
    replies, stop = {}, threading.Event()

    def deliver():
        for number in itertools.takewhile(lambda _: not stop.wait(0.2), itertools.count()):
            body = make_event(number)
            replies[json.loads(body)["id"]] = environment.post(body, path)

    def wait_for_a_delivery():
        under_way = len(replies)
        eventually(lambda: 200 in list(replies.values())[under_way + 1 :] or delivering.done())

    with ThreadPoolExecutor() as background:
        delivering = background.submit(deliver)
        try:
            wait_for_a_delivery()
            yield replies
            wait_for_a_delivery()
        finally:
            stop.set()
        delivering.result()


def new_project(folder, sources, more_handlers=""):
    run(INBOX, "init", folder)
    (folder / "inbox.toml").write_text(sources)
    handlers = Path(__file__).with_name("reporting_handlers.py").read_text()
    (folder / "src/processor/handlers.py").write_text(handlers + more_handlers)
    (folder / "src/processor/requirements.txt").write_bytes(b"\xef\xbb\xbfpsycopg[binary]\r\n\r\n")
    run(SAM, "build", cwd=folder)
    return folder
