"""The entry points, each in a fresh process as in Lambda, against the emulator's socket."""

import json
import os
import subprocess
import sys

import pytest

from tests.support import SHOP, as_bundle, deliver, signed
from webhook_inbox.errors import ConfigError, InboxError
from webhook_inbox.runtime.stack import Stack
from webhook_inbox.tools.local.invocation import event_for

TOML = SHOP
INVOKE = """
import json, logging, pathlib, sys, types
logging.basicConfig(level=logging.INFO)  # As Lambda does
from webhook_inbox import wiring
handler = getattr(wiring, sys.argv[1])(pathlib.Path.cwd())
reply = handler(json.load(sys.stdin), types.SimpleNamespace(get_remaining_time_in_millis=lambda: 300_000))
print(json.dumps({"reply": reply, "modules": list(sys.modules)}))
"""
HANDLERS = """
import logging
from webhook_inbox import App
app = App()
app.on("shop")(lambda event: logging.getLogger("library").info(event.data["note"]) or int(event.data["note"]))
"""


@pytest.fixture
def invoke(inbox, inbox_project):
    as_bundle(inbox_project)
    (inbox_project.root / "handlers.py").write_text(HANDLERS)
    (inbox_project.root / "own_code.json").write_text('["handlers"]')

    def run(function, event, **variables):
        environment = os.environ | inbox.engine.stack.variables() | variables
        command = [sys.executable, "-c", INVOKE, function]
        return subprocess.run(
            command, input=json.dumps(event), cwd=inbox_project.root, env=environment, capture_output=True, text=True
        )

    return run


def test_the_receiver_imports_little_and_the_logs_are_json_without_the_payload(inbox, invoke):
    received = invoke(
        "receiver", event_for(signed(inbox, {"id": "e1", "note": "Zq7private"})), _X_AMZN_TRACE_ID="Root=1-0"
    )
    *_, line, result = map(json.loads, received.stdout.splitlines())
    assert (result["reply"]["statusCode"], line["Accepted"], line["Source"], line["Stack"]) == (200, 1, "shop", "local")
    assert line["_aws"]["CloudWatchMetrics"] == [
        {"Namespace": "WebhookInbox", "Dimensions": [["Stack"], ["Stack", "Source"]], "Metrics": [{"Name": "Accepted"}]}
    ]
    assert line.keys() == {"level", "message", "source", "id", "Accepted", "Stack", "Source", "_aws"}
    heavy = {"boto3", "pydantic", "handlers", "cryptography", "tomllib", "asyncio", "yaml", "click", "rich"}
    heavy |= {"concurrent.futures.thread", "webhook_inbox.runtime.indexes"}
    assert heavy.isdisjoint(result["modules"])
    assert not any("catch_up" in name or "webhook_inbox.api" in name for name in result["modules"])

    inbox.engine.tick()  # In case a busy machine made the receiver spool it.
    processed = invoke("processor", inbox.engine.next_batch())
    line = json.loads(processed.stdout.splitlines()[0])
    assert (line["error"], line["frames"][-1].endswith("handlers.py:5 in <lambda>")) == ("ValueError", True)
    assert "Zq7private" in inbox.event("shop", "e1").history[0].error
    assert "Zq7private" not in received.stdout + received.stderr + processed.stdout + processed.stderr


STRAY = """
import asyncio, gc, logging, threading
from concurrent.futures import ThreadPoolExecutor
from webhook_inbox import App
app = App()

@app.on("shop")
def handle(event):
    def fail(*_):
        int(event.data["note"])

    async def fail_soon():
        fail()

    async def leave_a_task():
        asyncio.create_task(fail_soon())
        await asyncio.sleep(0)

    (thread := threading.Thread(target=fail)).start()
    thread.join()
    with ThreadPoolExecutor() as pool:
        pool.submit(list).add_done_callback(fail)
    asyncio.run(leave_a_task())
    type("Finalized", (), {"__del__": fail})()
    gc.collect()
    logging.getLogger(__name__).info("from the handler")
    logging.getLogger("library").info("from a library")
"""


def test_the_users_own_records_are_logged_and_the_messages_of_stray_errors_are_not(inbox, inbox_project, invoke):
    (inbox_project.root / "handlers.py").write_text(STRAY)
    deliver(inbox, "e1", note="Zq7private")
    processed = invoke("processor", inbox.engine.next_batch())
    printed = processed.stdout + processed.stderr
    assert (inbox.event("shop", "e1").status, printed.count("error in the background")) == ("done", 4)
    assert [text in printed for text in ("from the handler", "from a library", "Zq7private")] == [True, False, False]


def test_an_exception_that_escapes_loses_its_message(invoke):
    result = invoke("processor", {})
    assert result.stderr.splitlines()[-1] == "RuntimeError: KeyError"
    assert "KeyError: 'Records'" not in result.stderr


def test_with_an_emulator_no_url_leads_outside_it(monkeypatch):
    def url(base):
        return Stack.from_variables({"INBOX_STACK": "shop", "INBOX_BASE_URL": base}).url("payments")

    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:4566")
    assert url("https://a1.execute-api.example/hooks") == "http://127.0.0.1:4566/_aws/execute-api/a1/hooks/payments"
    with pytest.raises(ConfigError, match="names an emulator"):
        url("https://hooks.example.com")
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    assert url("https://hooks.example.com") == "https://hooks.example.com/payments"


def test_a_stack_that_lacks_an_output_is_told_to_upgrade():
    first = ("Environment", "TableName", "BucketName", "KeysSecret", "CanarySecret", "HandlerSecrets", "AlarmTopic")
    outputs = dict.fromkeys((*first, "BaseUrl", "ReceiverLog"), "x")
    with pytest.raises(InboxError, match=r"no output RunQueue or AlertsSecret.*Run `inbox upgrade`"):
        Stack.from_outputs("shop", outputs)
    second = outputs | {"RunQueue": "https://queue", "AlertsSecret": "x"}
    assert Stack.from_outputs("shop", second).queue == "https://queue"
