"""The processor under Lambda's own runtime client, which Sentry's integration with Lambda needs."""

import json
import os
import shutil
import subprocess
import sys
import time
from queue import Empty, SimpleQueue

from werkzeug import Request, Response

from tests.conftest import ROOT
from tests.libraries.conftest import LIBRARIES, TOML
from tests.support import as_bundle, deliver
from webhook_inbox.tools.http_server import serve
from webhook_inbox.tools.isolation import isolated
from webhook_inbox.tools.local.fixture import Inbox
from webhook_inbox.tools.project import Project


class LambdaFunction:
    """It serves Lambda's runtime API on loopback to one process, whose handlers.py is a file of reporting/."""

    def __init__(self, folder, handlers, **variables):
        assert LIBRARIES.is_dir(), "Run `make libraries`, which installs them."
        for name in ("template.yaml", "samconfig.toml", "src/processor/app.py", "examples/tracing.py"):
            shutil.copy(ROOT / name, folder)
        shutil.copy(ROOT / "tests/libraries/reporting" / handlers, folder / "handlers.py")
        (folder / "own_code.json").write_text('["handlers"]')
        (folder / "inbox.toml").write_text(TOML)
        as_bundle(project := Project(folder))
        self.inbox, self._log = Inbox(project), folder / "function.log"
        self._batches, self._replies = SimpleQueue(), SimpleQueue()
        self._server = serve(Request.application(self._answer))
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("SENTRY_", "OTEL_"))}
        environment = isolated(inherited, self.inbox.engine.emulator.endpoint) | {
            **self.inbox.engine.stack.variables(),
            "PYTHONPATH": str(LIBRARIES),
            "AWS_LAMBDA_RUNTIME_API": f"127.0.0.1:{self._server.port}",
            "AWS_LAMBDA_FUNCTION_NAME": "processor",
            **variables,
        }
        with self._log.open("w") as log:
            command = [sys.executable, "-u", "-m", "awslambdaric", "app.handler"]
            self.process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        assert self.invoke({"Records": []}) == "response", self.log

    @property
    def log(self):
        return self._log.read_text()

    def _answer(self, request):
        if request.method == "POST":
            self._replies.put(request.path.rpartition("/")[2])
            return Response(status=202)
        headers = {
            "Lambda-Runtime-Aws-Request-Id": os.urandom(8).hex(),
            "Lambda-Runtime-Deadline-Ms": str(int((time.time() + 300) * 1000)),
            "Lambda-Runtime-Invoked-Function-Arn": "arn:aws:lambda:us-east-1:123456789012:function:processor",
        }
        return Response(json.dumps(self._batches.get()), headers=headers, content_type="application/json")

    def invoke(self, batch):
        """Return "response", "error" or "exit", at the moment when Lambda would freeze the process."""
        self._batches.put(batch)
        until = time.monotonic() + 60
        while self.process.poll() is None:
            assert time.monotonic() < until, self.log
            try:
                return self._replies.get(timeout=0.05)
            except Empty:
                continue
        return "exit"

    def run(self, *types, secret, ending="response"):
        """Give one invocation an event of each type, and return the events as they then stand."""
        while self.inbox.engine.next_batch():  # These are left over from earlier events.
            pass
        ids = [os.urandom(8).hex() for _ in types]
        for event_id, event_type in zip(ids, types, strict=True):
            deliver(self.inbox, event_id, "quick", type=event_type, secret=secret)
        assert self.invoke(self.inbox.engine.next_batch()) == ending, self.log
        return [self.inbox.event("quick", event_id) for event_id in ids]

    def stop(self):
        self.process.kill()
        self.process.wait()
        self._batches.put(None)
        self._server.shutdown()
