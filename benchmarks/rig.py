"""What every benchmark is given: the bundles, the endpoint, and functions to invoke as Lambda would."""

import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec
from msgspec.structs import replace

from benchmarks import bundles, endpoint
from benchmarks.billing import Index, Item
from benchmarks.services import Call
from webhook_inbox.config import CANARY
from webhook_inbox.runtime import keyring
from webhook_inbox.runtime.stack import Stack
from webhook_inbox.senders import Key
from webhook_inbox.senders.compose.sign import compose
from webhook_inbox.senders.verify.keys import generate_key
from webhook_inbox.tools.isolation import isolated
from webhook_inbox.tools.local.invocation import event_for
from webhook_inbox.tools.project import Project, bundle
from webhook_inbox.tools.project.bundle.commands import find_python
from webhook_inbox.tools.project.cloudformation import properties

Json = dict[str, Any]

# The stack's name is in each line of metrics, so it has the default's length.
_NAMES = {field.name: field.name for field in msgspec.structs.fields(Stack) if field.type is str}
_STACK = msgspec.convert(_NAMES | {"name": "webhook-inbox"}, Stack)
_STARTER_KEYS = "starter-keys"
_USUAL_VARIABLES = {"TABLE": "events", "IDEMPOTENCY_TABLE": "idempotency", "SECRET": "stripe"}
# The benchmark's handlers raise this error to ask for a retry.
_ON_PURPOSE = "FailsOnPurpose"
# Lambda sets this for each invocation, and Powertools and botocore both copy it.
_TRACE = {"_X_AMZN_TRACE_ID": "Root=1-00000000-000000000000000000000000;Parent=0000000000000000;Sampled=0"}


class Invoked(NamedTuple):
    reply: Any
    wall: float
    cpu: float
    total_cpu: float
    """The CPU time used since the process began."""
    total_wall: float
    calls: list[Call]
    log: str


class Function:
    """One execution environment."""

    def __init__(self, rig: "Rig", folder: Path, variables: dict[str, str]) -> None:
        self._endpoint = rig.endpoint
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        reading, writing = os.pipe()
        self._reports = os.fdopen(reading)
        self._started = time.perf_counter()
        self._process = subprocess.Popen(
            # As in Lambda, the function sees none of this machine's packages and cannot write bytecode.
            [rig.python, "-I", "-S", "-B", bundles.HERE / "runtime.py", str(writing)],
            cwd=folder,
            env=rig.variables | variables,
            stdin=subprocess.PIPE,
            stdout=self._log,
            pass_fds=[writing],
        )
        os.close(writing)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()
        self._reports.close()
        self._log.close()

    def __call__(self, event: Json) -> Invoked:
        assert self._process.stdin
        self._endpoint.take_calls()
        position = self._log.tell()
        self._process.stdin.write(json.dumps(event).encode() + b"\n")
        self._process.stdin.flush()
        report, elapsed = self._reports.readline(), time.perf_counter() - self._started
        self._log.seek(position)
        log = self._log.read()
        if not report or any('"error"' in line and _ON_PURPOSE not in line for line in log.splitlines()):
            raise RuntimeError(f"The function failed, so its time means nothing:\n{log}")
        return Invoked(**json.loads(report), total_wall=elapsed, calls=self._endpoint.take_calls(), log=log)

    def deliver(self, event: Json, expect: int = 200) -> Invoked:
        invoked = self(event)
        if invoked.reply["statusCode"] // 100 != expect // 100:
            raise RuntimeError(f"Expected {expect}, and got {invoked.reply}:\n{invoked.log}")
        return invoked

    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024


class Rig:
    def __init__(self, folder: Path, project: Project, keys: dict[str, Key], aws: endpoint.Endpoint) -> None:
        self.folder, self.project, self.keys, self.endpoint = folder, project, keys, aws
        self.starter = bundles.copy_project(folder / "starter")
        self.small = bundles.write_small_project(folder / "small")
        self.python = find_python(project)
        self.url = aws.listen()
        self._stack = replace(_STACK, base_url=self.url + endpoint.GATEWAY)
        self.variables = isolated({}, self.url) | _USUAL_VARIABLES | _TRACE

    def stack_of(self, project: Project) -> Stack:
        return replace(self._stack, keys=_STARTER_KEYS) if project is self.starter else self._stack

    def ours(self, function: str, project: Project | None = None, **variables: str) -> Function:
        project = project or self.project
        if not (out := self.folder / f"{project.root.name}-{function}").exists():
            bundle.build(project.root, function, out)
        return Function(self, out, self.stack_of(project).variables() | variables)

    def usual(self, function: str, *, bytecode: bool = True, **variables: str) -> Function:
        if not (out := self.folder / f"usual-{function}-{bytecode}").exists():
            bundles.build_usual(function, self.python, out, bytecode=bytecode)
        return Function(self, out, variables)

    def signed(self, source: str, body: bytes | None = None, content_type: str | None = None) -> Json:
        """Return the gateway's event for a delivery of `body`, or of the sender's sample."""
        configured = self.project.config()
        config = configured.canary if source == CANARY else configured.source(source)
        url = config.url or f"https://hooks.example.com/{source}"
        headers = {"content-type": content_type} if content_type else {}
        key = self.keys[source]
        return event_for(compose(config.sender, key, url=url, now=time.time(), body=body, headers=headers))

    def received(self, receiver: Function, bodies: list[bytes], source: str = "stripe") -> Json:
        """Deliver the bodies, and return the stream's batch."""
        self.endpoint.take_stream()
        for body in bodies:
            receiver.deliver(self.signed(source, body))
        return batch_of(self.endpoint.take_stream())

    def processed(self, processor: Function, batch: Json) -> list[Invoked]:
        """Run the batch, and then all that it leads to on the stream and in the run queue."""
        runs = []
        while batch["Records"]:
            runs.append(processor(batch))
            runs += (processor(message_of(body)) for body in self.endpoint.take_queue())
            batch = batch_of(self.endpoint.take_stream())
        return runs


def message_of(body: str) -> Json:
    return {"Records": [{"eventSource": "aws:sqs", "body": body}]}


def batch_of(items: list[Item]) -> Json:
    records = ({"NewImage": item, "SequenceNumber": str(number)} for number, item in enumerate(items))
    return {"Records": [{"eventName": "INSERT", "dynamodb": record} for record in records]}


def indexes_of(project: Project) -> list[Index]:
    return [Index(each) for each in properties(project.template(), "AWS::DynamoDB::Table")["GlobalSecondaryIndexes"]]


def _keyring(keys: dict[str, Key]) -> str:
    return keyring.encode(keyring.Keyring(sources={name: [key] for name, key in keys.items()}))


@contextmanager
def set_up() -> Iterator[Rig]:
    with tempfile.TemporaryDirectory() as scratch:
        project = bundles.write_project(Path(scratch, "large"))
        keys = {name: generate_key(source.sender) for name, source in project.config().sources.items()}
        canary = keyring.canary_key(os.urandom(24).hex())
        secrets = {
            _STACK.keys: _keyring(keys),
            _STARTER_KEYS: _keyring({"payments": keys["payments"], "projects": keys["yapl"]}),
            _STACK.canary_key: canary.secret,
            _STACK.handler_secrets: "",
            "stripe": keys["stripe"].secret,
        }
        with endpoint.running(indexes_of(project), secrets) as aws:
            yield Rig(Path(scratch), project, keys | {CANARY: canary}, aws)
