"""The real `sam local invoke`, on Podman, in a new project, with the commands as the manual gives them."""

import json
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from webhook_inbox.tools.project import Project
from webhook_inbox.tools.project.bundle.commands import find_python

from . import podman
from .processes import eventually
from .shop import INBOX, SAM, edit, run

pytestmark = pytest.mark.containers

START_IT = "Start `inbox dev` in another terminal"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Only the image differs from a new project's settings."""
    project = tmp_path_factory.mktemp("shop")
    run(INBOX, "init", project)
    section = "[default.local_invoke.parameters]\n"
    edit(project / "samconfig.toml", section, f'{section}invoke_image = ["{podman.IMAGE}"]\nskip_pull_image = true\n')
    run(SAM, "build", cwd=project)
    return project


@pytest.fixture(scope="module")
def machine(project):
    folder = Path(tempfile.mkdtemp(prefix="podman-"))  # Podman refuses a long path.
    try:
        with podman.machine(folder, find_python(Project(project))) as machine:
            yield machine
    finally:
        shutil.rmtree(folder)


@pytest.fixture(scope="module")
def invoke(machine, project):
    def invoke(function):
        command = (SAM, "local", "invoke", function, "-e", f"events/{function.lower()}.json")
        # SAM first asks STS for the account's id, and would keep trying the endpoint where nothing listens.
        done = machine.run(*command, cwd=project, env={"AWS_MAX_ATTEMPTS": "1"})
        print(done.output)
        return json.loads(done.stdout), done.stderr.decode()

    return invoke


@contextmanager
def inbox_dev(machine, project):
    log = project / "dev.log"
    with log.open("w") as output, machine.start(INBOX, "dev", cwd=project, stdout=output, stderr=output):
        eventually(lambda: "Ready at" in log.read_text())
        yield log


def test_before_inbox_dev_has_ever_run_a_function_says_to_start_it(invoke):
    assert START_IT in invoke("Receiver")[0]["errorMessage"]


def test_each_function_runs_beside_inbox_dev_and_none_once_it_is_killed(machine, project, invoke):
    with inbox_dev(machine, project) as log:
        assert invoke("Receiver")[0]["statusCode"] == 200
        eventually(lambda: "event done payments evt_example" in log.read_text())

        for _ in range(2):
            jobs, output = invoke("Processor")
            assert jobs == [{"source": "payments", "id": "evt_example", "handler": "default", "status": "done"}]
            assert "Receipt for 'in_example'" in output

        assert invoke("Watchdog")[0] == {"failed_tasks": [], "problems": []}

    assert log.read_text().count("Receipt for 'in_example'") == 1
    assert "Receiver" in (project / ".inbox/env.json").read_text()
    assert START_IT in invoke("Processor")[0]["errorMessage"]


def test_inbox_dev_listens_on_a_container_bridge_while_it_exists_and_on_no_other_network(machine, project):
    def add(name, address):
        machine.run("ip", "link", "add", name, "up", "type", "bridge")
        machine.run("ip", "address", "add", address, "dev", name)

    def listening():
        rows = machine.run("ss", "--listening", "--tcp", "--numeric", "--no-header").output.splitlines()
        return {row.split()[3].rpartition(":")[0] for row in rows}

    add("office0", "192.0.2.1/24")
    with inbox_dev(machine, project):
        assert listening() == {"127.0.0.1"}
        add("docker0", "172.17.0.1/16")
        eventually(lambda: listening() == {"127.0.0.1", "172.17.0.1%docker0"}, 30)
        machine.run("ip", "link", "delete", "docker0")
        eventually(lambda: listening() == {"127.0.0.1"}, 30)
