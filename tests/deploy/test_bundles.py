"""Each built function under AWS's runtime interface emulator, as in `sam local invoke`, against `inbox dev`."""

import json
import os
import platform

import pytest
import requests
from uv import find_uv_bin

from webhook_inbox.tools.project import Project
from webhook_inbox.tools.project.bundle import TOOLS
from webhook_inbox.tools.project.bundle.commands import find_python

from .processes import PATIENCE, eventually, free_port, server
from .shop import INBOX, ROOT, SAM, edit, run

pytestmark = pytest.mark.deploy

# A public key and a time zone, which need libraries that are imported only then.
LAZY_IMPORTS = """
[sources.chat]
sender = "discord"
timezone = "Europe/Istanbul"
days_off = ["01-01"]
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A new project, built and served."""
    project, port = tmp_path_factory.mktemp("bundles"), free_port()
    run(INBOX, "init", project)
    with (project / "inbox.toml").open("a") as sources:
        sources.write(LAZY_IMPORTS + '[sources.projects]\nsender = "yapl"\n')
    (project / "src/processor/.env").write_text("TOKEN=private")
    run(SAM, "build", cwd=project)
    with server([INBOX, "dev", "--port", str(port)], port, cwd=project):
        eventually(lambda: json.loads((project / ".inbox/env.json").read_text()))
        yield project


@pytest.fixture(scope="module")
def invoke(project, tmp_path_factory):
    python, client = find_python(Project(project)), tmp_path_factory.mktemp("runtime-client")
    run(find_uv_bin(), "pip", "install", "--python", python, "--target", client, "awslambdaric==4.2.3")
    [emulator] = (ROOT / ".tools/sam").glob(f"lib/*/*/samcli/local/rapid/aws-lambda-rie-{platform.machine()}")

    def invoke(function, event):
        port, variables = free_port(), json.loads((project / ".inbox/env.json").read_text())[function]
        endpoint = variables["AWS_ENDPOINT_URL"].replace("host.docker.internal", "127.0.0.1")
        env = os.environ | variables | {"AWS_SAM_LOCAL": "true", "AWS_ENDPOINT_URL": endpoint, "PYTHONPATH": client}
        addresses = ["--runtime-interface-emulator-address", f"127.0.0.1:{port}"]
        addresses += ["--runtime-api-address", f"127.0.0.1:{free_port()}"]
        command = [emulator, *addresses, python, "-S", "-m", "awslambdaric", "app.handler"]  # -S: no site-packages
        with server(command, port, cwd=project / ".aws-sam/build" / function, env=env):
            url = f"http://127.0.0.1:{port}/2015-03-31/functions/function/invocations"
            return requests.post(url, event, timeout=PATIENCE).json()

    return invoke


def saved(project, name):
    return (project / f"events/{name}.json").read_bytes()


def test_the_receiver_accepts_the_saved_event(project, invoke):
    check = ("verify", "payments", "--event", "events/receiver.json", "--at", "1767225600")
    run(INBOX, *check, cwd=project, env={"INBOX_SECRET_PAYMENTS": "whsec_example"})
    assert invoke("Receiver", saved(project, "receiver"))["statusCode"] == 200


@pytest.mark.parametrize(("source", "size"), [("projects", 10), ("payments", 100_000)])
def test_the_receiver_stores_a_fresh_event(project, invoke, tmp_path, source, size):
    """Between them, these make each call that the receiver's botocore was cut down to."""
    body = json.dumps({"id": "evt_fresh", "type": "noted", "note": os.urandom(size).hex()})
    (tmp_path / "body.json").write_text(body)
    fresh = run(INBOX, "send", source, "--body", tmp_path / "body.json", "--local", "--print-event", cwd=project)
    assert invoke("Receiver", fresh.stdout)["statusCode"] == 200
    stored = json.loads(run(INBOX, "list", "--local", "--json", "--source", source, cwd=project).stdout.splitlines()[0])
    assert run(INBOX, "show", source, stored["id"], "--body", "--local", cwd=project).stdout.decode() == body


def test_the_receiver_checks_a_public_key(project, invoke):
    fresh = run(INBOX, "send", "chat", "--print-event", cwd=project)
    assert 200 <= invoke("Receiver", fresh.stdout)["statusCode"] < 300


def test_the_processor_answers_its_event(project, invoke):
    assert [job["status"] for job in invoke("Processor", saved(project, "processor"))] == ["done"]


def test_the_watchdog_answers_its_event(project, invoke):
    assert invoke("Watchdog", saved(project, "watchdog"))["failed_tasks"] == []


@pytest.mark.parametrize("function", ["Receiver", "Processor", "Watchdog"])
def test_a_bundle_has_bytecode_that_lambda_will_use_and_none_of_the_tools(project, function):
    bundle = project / ".aws-sam/build" / function
    for source in bundle.rglob("*.py"):
        compiled = source.parent / "__pycache__" / f"{source.stem}.cpython-313.pyc"
        assert compiled.read_bytes()[4] == 1, source  # The flag of unchecked-hash bytecode
    assert not TOOLS & {path.stem for path in (bundle / "webhook_inbox").iterdir()}
    assert not (bundle / ".env").exists()
    assert {(bundle / name).exists() for name in ("boto3", "pydantic", "handlers.py")} == {function == "Processor"}


def test_a_dependency_that_cannot_be_met_stops_the_build(tmp_path):
    run(INBOX, "init", tmp_path)
    edit(tmp_path / "src/processor/requirements.txt", "always there.", "always there.\npydantic<2")
    command = (INBOX.with_name("python"), "-m", "webhook_inbox.bundle", "Processor", "out")
    refusal = run(*command, cwd=tmp_path, status=2).output
    assert "src/processor/requirements.txt" in refusal
    assert "pydantic<2" in refusal
    assert "Traceback" not in refusal
