"""The functions as `sam local invoke` starts them, each in a process of its own, against what `inbox dev` serves them.

tests/deploy/test_sam_local.py runs the real command.
"""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import boto3
import pytest
import requests
from msgspec.structs import replace

from tests.support import as_bundle
from webhook_inbox.errors import ConfigError
from webhook_inbox.receiver.handler import Receiver
from webhook_inbox.runtime import sam_local
from webhook_inbox.runtime.services import Services
from webhook_inbox.tools.admin import keys
from webhook_inbox.tools.http_server import serve
from webhook_inbox.tools.local import local_keys
from webhook_inbox.tools.local.containers import Containers
from webhook_inbox.tools.local.resources import TemplateVariables

TOML = '[sources.payments]\nsender = "stripe"'
EVENTS = Path(__file__).parents[3] / "events"
REAL_KEYS = {"AWS_ACCESS_KEY_ID": "real-id", "AWS_SECRET_ACCESS_KEY": "real-secret", "AWS_SESSION_TOKEN": "real-token"}
START_IT = "Start `inbox dev` in another terminal"
INVOKE = """
import json, pathlib, sys, types
from webhook_inbox import wiring
handler = getattr(wiring, sys.argv[1])(pathlib.Path.cwd())
context = types.SimpleNamespace(get_remaining_time_in_millis=lambda: 300_000)
print(json.dumps([handler(event, context) for event in json.load(sys.stdin)]))
"""
HANDLERS = """
import os
from webhook_inbox import App
app = App()
print("keys", [value for value in os.environ.values() if value.startswith("real-")])
app.on("payments")(lambda event: event.once("receipt", lambda: print("receipt"), key="in_example"))
app.on("payments", name="limited", rate="5/s", concurrency=1)(lambda event: print("limited"))
app.on("payments", name="latest", debounce="1h", entity="data.object.id")(lambda event: None)
app.on("payments", name="broken")(lambda event: event.data["nothing"])
"""


def saved(name):
    return json.loads((EVENTS / f"{name}.json").read_text())


@pytest.fixture
def heard():
    """The headers of each request that reached the listener."""
    return []


@pytest.fixture
def variables(inbox, inbox_project):
    return TemplateVariables(inbox_project, "default", inbox.engine.emulator.endpoint)


@pytest.fixture
def containers(inbox, variables):
    return Containers(inbox.engine, lambda: variables, threading.Lock())


@pytest.fixture
def endpoint(containers, heard):
    def application(environ, start_response):
        heard.append({name: value for name, value in environ.items() if name.startswith("HTTP_")})
        return containers.application(environ, start_response)

    server = serve(application)
    yield f"http://127.0.0.1:{server.port}{containers.path}"
    threading.Thread(target=server.shutdown).start()


@pytest.fixture
def invoke(inbox_project, endpoint):
    as_bundle(inbox_project)
    (inbox_project.root / "handlers.py").write_text(HANDLERS)
    (inbox_project.root / "own_code.json").write_text('["handlers"]')

    def run(function, *events):
        environment = os.environ | REAL_KEYS | {"AWS_SAM_LOCAL": "true", "AWS_ENDPOINT_URL": endpoint}
        command = [sys.executable, "-c", INVOKE, function]
        done = subprocess.run(
            command, input=json.dumps(events), cwd=inbox_project.root, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        *printed, replies = done.stdout.splitlines()
        return json.loads(replies), printed

    return run


@pytest.fixture
def start(monkeypatch):
    """Starts a stand-in function in this process."""
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(sam_local, "_PAUSE", 0)

    def start(name, endpoint, function=None):
        os.environ["AWS_ENDPOINT_URL"] = endpoint
        return sam_local.start(name, lambda: function or pytest.fail("The function was built."))

    return start


def test_the_receiver_verifies_and_stores_the_saved_event_without_the_developers_keys(inbox, invoke, heard):
    event = saved("receiver")
    edited = event | {"body": '{"id": "evt_edited"}', "isBase64Encoded": False}
    late = event | {"requestContext": event["requestContext"] | {"requestTimeEpoch": 1767229200000}}

    replies, _ = invoke("receiver", edited, late, event)

    assert [reply["statusCode"] for reply in replies] == [401, 401, 200]
    assert inbox.event("payments", "evt_example").status == "received"
    assert "Credential=test/" in str(heard)
    assert "real-" not in str(heard)


def test_the_processor_runs_every_handler_each_time_and_leaves_the_inbox_alone(inbox, invoke):
    before = dict(inbox.engine.table.items)

    replies, printed = invoke("processor", saved("processor"), saved("processor"))

    assert (printed.count("receipt"), printed.count("limited"), printed[0]) == (2, 2, "keys []")
    for jobs in replies:
        statuses = {job["handler"]: job["status"] for job in jobs}
        assert statuses == {"default": "done", "limited": "done", "latest": "done", "broken": "retrying"}
        assert "KeyError: 'nothing'" in str(jobs)
    assert (inbox.engine.table.items, inbox.engine.next_batch()) == (before, None)
    assert inbox.engine.clients["operator"]("dynamodb").list_tables()["TableNames"] == ["local.events"]


@pytest.mark.parametrize("event", [{}, [], saved("receiver"), {"Records": [{"dynamodb": {"NewImage": {}}}]}])
def test_the_processor_names_the_event_that_it_takes(start, endpoint, event):
    with pytest.raises(ConfigError, match=r"-e events/processor\.json"):
        start("processor", endpoint, print)(event, None)


def test_the_watchdog_of_inbox_dev_rests_while_a_containers_runs(start, endpoint, containers):
    assert start("watchdog", endpoint, lambda *_: containers.has_watchdog)({}, None) is True
    assert not containers.has_watchdog


def test_handlers_get_the_variables_of_inbox_dev_and_none_that_sam_made_up(endpoint, variables, monkeypatch):
    variables.values["ORDERS"], variables.unknown = "local-own-orders", ["DATABASE"]
    monkeypatch.setenv("ORDERS", "local-own-orders")
    asked = {"function": "processor", "container": "c1"}

    given = requests.post(f"{endpoint}/_steps/variables", json=asked).json()

    assert (given["set"]["ORDERS"], "DATABASE" in given["unset"]) == ("local-own-orders", True)
    assert {"DATABASE", "PATH"}.isdisjoint(given["set"])


def test_only_a_containers_receiver_has_the_example_key(inbox, start, endpoint):
    start("receiver", endpoint, print)
    start("watchdog", endpoint, print)

    assert os.environ["INBOX_KEYS"] == inbox.engine.stack.keys
    assert inbox.engine.receiver(saved("receiver"))["statusCode"] == 401


def test_nobody_can_set_the_example_key(inbox, monkeypatch):
    services = inbox.engine.operator
    with pytest.raises(ConfigError, match="is published"):
        keys.add(services, services.config.source("payments"), "whsec_example", {})
    monkeypatch.setenv("INBOX_SECRET_PAYMENTS", "whsec_example")
    with pytest.raises(ConfigError, match="is published"):
        local_keys.update_keys(services)


def test_a_deployed_receiver_goes_by_its_own_clock(inbox):
    engine = inbox.engine
    engine.set_keys({"payments": [keys.EXAMPLE_KEY]})
    deployed = Services(engine.config, replace(engine.stack, name="shop"), engine.clients["receiver"])

    assert Receiver(deployed)(saved("receiver"))["statusCode"] == 401
    assert engine.receiver(saved("receiver"))["statusCode"] == 200


def test_without_inbox_dev_a_function_is_not_built(start, endpoint, heard):
    other_service, another_run = endpoint.partition(sam_local.PATH)[0], endpoint[:-4] + "zzzz"
    for address in ("", other_service, "http://127.0.0.1:9/inbox-dev/stale", another_run):
        with pytest.raises(ConfigError, match=START_IT):
            start("processor", address)
    assert [request.get("HTTP_AUTHORIZATION") for request in heard] == [None]


def test_the_listener_demands_the_token_and_keeps_motos_api_back(inbox, endpoint):
    bare = endpoint.partition(sam_local.PATH)[0]
    refused = [f"{bare}/local-bodies", f"{endpoint[:-1]}/local-bodies", f"{bare}/_steps/variables"]
    refused += [f"{endpoint}/moto-api/data.json", f"{endpoint}//moto-api/", f"{endpoint}/%6Doto-api/data.json"]
    assert {requests.get(url).status_code for url in refused} == {403}

    boto3.client("s3", endpoint_url=endpoint).put_object(Bucket="local-bodies", Key="a b/c", Body=b"kept")
    assert inbox.engine.operator.store.bucket.get("a b/c") == b"kept"
