"""A processor in a process of its own, and the places outside it where its handlers' work can be seen."""

import gzip
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
from werkzeug import Request, Response

from tests.conftest import ROOT
from tests.support import as_bundle
from webhook_inbox.tools.http_server import serve
from webhook_inbox.tools.isolation import isolated
from webhook_inbox.tools.local.fixture import Inbox
from webhook_inbox.tools.project import Project

LIBRARIES = ROOT / ".tools/libraries"
TOML = '[sources.quick]\nsender = "timestamped"\n[sources.slow]\nsender = "timestamped"\n'


class Collector:
    """It is the API that handlers call, Sentry's server and OpenTelemetry's collector."""

    def __init__(self):
        self.requests, self.sentry_messages, self.spans = [], [], bytearray()
        self.server = serve(Request.application(self._answer))

    def _answer(self, request):
        body = request.get_data()
        if request.path == "/work":
            self.requests.append(request.args["id"])
        elif request.path == "/v1/traces":
            self.spans += body
        elif request.path == "/api/1/envelope/":
            items = map(json.loads, gzip.decompress(body).splitlines())
            self.sentry_messages += [item["message"] for item in items if "message" in item]
        return Response()


class Worker:
    def __init__(self, folder, monitor, threads, collector, postgres):
        shutil.copytree(Path(__file__).with_name("bundle"), folder, dirs_exist_ok=True)
        for name in ("template.yaml", "samconfig.toml"):
            shutil.copy(ROOT / name, folder)
        (folder / "inbox.toml").write_text(TOML)
        project = Project(folder)
        as_bundle(project)
        self.folder, self.monitor, self.inbox = folder, monitor, Inbox(project)
        self._environment = isolated(os.environ, self.inbox.engine.emulator.endpoint) | {
            **self.inbox.engine.stack.variables(),
            "PYTHONPATH": str(LIBRARIES),
            "MONITOR": monitor,
            "THREADS": str(threads),
            "COLLECTOR": f"http://127.0.0.1:{collector.server.port}",
            "POSTGRES": postgres,
        }
        self._start()

    def _start(self):
        self._process = subprocess.Popen(
            [sys.executable, "bootstrap.py"],
            cwd=self.folder,
            env=self._environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def invoke(self, batch):
        """Return what has changed in the standard library. If the process ends, the next test gets another."""
        print(json.dumps(batch), file=self._process.stdin, flush=True)
        reply = self._process.stdout.readline()
        if not reply:
            self.stop()
            self._start()
            pytest.fail("The worker's process ended.")
        return json.loads(reply)

    def stop(self):
        self._process.kill()
        self._process.communicate()


@pytest.fixture(scope="module")
def collector():
    collector = Collector()
    yield collector
    collector.server.shutdown()


@pytest.fixture(scope="module")
def postgres():
    """The address of a new schema with one table."""
    server, schema = os.environ["INBOX_TEST_POSTGRES"], f"test_{os.urandom(6).hex()}"
    with psycopg.connect(server, autocommit=True) as database:
        database.execute(f"CREATE SCHEMA {schema}; CREATE TABLE {schema}.work (id text)")
        yield psycopg.conninfo.make_conninfo(server, options=f"-c search_path={schema}")
        database.execute(f"DROP SCHEMA {schema} CASCADE")


@pytest.fixture(
    scope="module",
    params=[(monitor, threads) for monitor in ("alone", "sentry", "opentelemetry") for threads in (1, 4)],
    ids=lambda param: f"{param[0]}-{param[1]}",
)
def worker(request, tmp_path_factory, collector, postgres):
    """One process serves every library, as a warm Lambda function serves every handler."""
    assert LIBRARIES.is_dir(), "Run `make libraries`, which installs them."
    worker = Worker(tmp_path_factory.mktemp("bundle"), *request.param, collector, postgres)
    with closing(sqlite3.connect(worker.folder / "work.sqlite")) as database:
        database.execute("CREATE TABLE work (id text)")
    s3 = worker.inbox.engine.clients["operator"]("s3")
    s3.create_bucket(Bucket="work")
    s3.put_bucket_versioning(Bucket="work", VersioningConfiguration={"Status": "Enabled"})  # A second upload shows.
    yield worker
    worker.stop()


@pytest.fixture
def work_in(worker, collector, postgres):
    """For each place, a function that lists the ids that handlers have left there."""

    def in_postgres():
        with psycopg.connect(postgres) as database:
            return [event_id for (event_id,) in database.execute("SELECT id FROM work")]

    def in_sqlite():
        with closing(sqlite3.connect(worker.folder / "work.sqlite")) as database:
            return [event_id for (event_id,) in database.execute("SELECT id FROM work")]

    def in_s3():
        """The ETag of an object that came in parts ends in a dash and their number."""
        listing = worker.inbox.engine.clients["operator"]("s3").list_object_versions(Bucket="work")
        return [version["Key"] for version in listing.get("Versions", []) if "-" in version["ETag"]]

    return {
        "requests": lambda: collector.requests,
        "postgres": in_postgres,
        "sqlite": in_sqlite,
        "s3": in_s3,
        "log": lambda: (worker.folder / "work.log").read_text().split(),
    }
