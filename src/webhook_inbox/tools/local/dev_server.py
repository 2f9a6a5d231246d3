"""`inbox dev`: the local engine behind HTTP, with the watchdog ticking and the handlers reloaded on save."""

import gc
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

from msgspec.structs import replace
from werkzeug import Request, Response

from webhook_inbox.aws.dynamodb import attributes
from webhook_inbox.aws.dynamodb.attributes import Attributes
from webhook_inbox.config import DEFAULT_ENVIRONMENT, Config
from webhook_inbox.errors import ConfigError
from webhook_inbox.model.event import EventRecord
from webhook_inbox.model.item import random_id
from webhook_inbox.model.job import Job
from webhook_inbox.receiver import gateway
from webhook_inbox.runtime import sam_local
from webhook_inbox.runtime.telemetry import Line
from webhook_inbox.senders import Delivery
from webhook_inbox.tools.admin.status import LOAD_ERROR
from webhook_inbox.tools.http_server import serve
from webhook_inbox.tools.local import containers, discovery, emulator, environment, local_keys
from webhook_inbox.tools.local.disk import Disk
from webhook_inbox.tools.local.engine import Engine, StreamEvent
from webhook_inbox.tools.local.resources import TemplateVariables, create_stand_ins
from webhook_inbox.tools.local.table import Change
from webhook_inbox.tools.local.worker import Worker
from webhook_inbox.tools.project import Project, inspection, last_saves

_POLL_EVERY = 0.05
_TICK_EVERY = 1.0
# The project is checked for saved files only this often, since a check is slow if the handlers include thousands of
# files. It is also checked before each batch, so that no batch runs on old code.
_LOOK_FOR_SAVES_EVERY = 0.5
_SETTINGS = ("inbox.toml", "template.yaml", "samconfig.toml", ".env")
_AFTER_A_CRASH = "That counts as a failed attempt. The event runs again in a few seconds, if it has attempts left."
# After a crash, a job's wait doubles with each attempt up to this many seconds. That leaves time to fix the handler.
_LONGEST_WAIT = 60
_UNLOGGED = ("failed", "discarded", "superseded", "scheduled")


class DevServer:
    """Entering the `with` block starts the servers. `run` then processes events until it is interrupted."""

    def __init__(
        self,
        root: Path,
        port: int,
        write: Callable[[Line], None],
        environment: str = DEFAULT_ENVIRONMENT,
        *,
        fresh: bool = False,
        public_url: str | None = None,
    ) -> None:
        self._root, self._port, self._write, self._environment = root, port, write, environment
        self._fresh, self.public_url = fresh, public_url
        self._shell = dict(os.environ)
        self._outcomes = Outcomes()
        self._worker: Worker | None = None
        self._started, self._stopping = threading.Event(), threading.Event()
        self._ticking = threading.Lock()

    def __enter__(self) -> "DevServer":
        self._saved, self._looked_at = self._last_saves(), time.monotonic()
        with ExitStack() as stack:
            stack.enter_context(discovery.exclusive(self._root))
            stack.enter_context(patch.dict(os.environ))
            config = self._read_project()
            server = serve(self._gateway, self._port)
            stack.callback(server.shutdown)
            self.url = f"http://127.0.0.1:{server.port}"
            self._worker = Worker(self._root, self._write)  # The worker does its imports while the engine starts.
            stack.callback(self._stop_worker)
            gc.disable()  # Loading the saved events makes many small objects, and none of them is garbage.
            try:
                self._start_engine(config, stack)
                gc.freeze()
            finally:
                gc.enable()
            self._load_handlers()
            for_containers = self._serve_containers(stack)
            self._start_watching(stack)
            endpoint = self.engine.emulator.endpoint
            discovery.advertise(self._root, self.engine.stack, endpoint, self.public_url, for_containers)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def run(self) -> None:
        """Process events and reload on each save. While the handlers fail to load, events wait on the stream."""
        while True:
            batch = self.engine.next_batch() if self._worker else None
            if batch or time.monotonic() - self._looked_at > _LOOK_FOR_SAVES_EVERY:
                self._reload_if_saved()
            if batch:
                self._process(batch)
            else:
                time.sleep(_POLL_EVERY)
            for line in self._outcomes.take():
                self._write(line)

    def _read_project(self) -> Config:
        """Read the project's settings, and set this process's environment from them. The worker inherits it.

        The user's AWS settings are removed, since moto makes sessions of its own that would read them.
        """
        project, endpoint = Project(self._root), emulator.shared().endpoint
        config = project.config(self._environment)
        self.variables = TemplateVariables(project, self._environment, endpoint)
        environment.apply(self._root, self._shell, self.variables.values, endpoint)
        if self.public_url:  # Senders sign the tunnel's address, and not the deployed one.
            return replace(config, sources={name: replace(each, url=None) for name, each in config.sources.items()})
        return config

    def _start_engine(self, config: Config, stack: ExitStack) -> None:
        disk = stack.enter_context(closing(Disk(self._root, fresh=self._fresh)))
        stack.callback(emulator.shared().reset)  # This stops the saving before the disk is closed.
        template = self.variables.template
        self.engine = Engine(
            config, template, write=self._write, environment=self._environment, base_url=self.url, disk=disk
        )
        self.engine.table.listeners.append(self._outcomes.note)
        _end_leases(self.engine)

    def _serve_containers(self, stack: ExitStack) -> str:
        """Start serving the containers of `sam local invoke`, and return the URL that they call."""
        self._containers = containers.Containers(self.engine, lambda: self.variables, self._ticking)
        server = serve(self._containers.application)
        stack.callback(server.shutdown)
        stack.enter_context(containers.serving_on_bridges(self._containers.application, server.port, self._write))
        return f"http://{sam_local.HOST}:{server.port}{self._containers.path}"

    def _process(self, batch: StreamEvent) -> None:
        if not self._worker:
            self.engine.put_back(batch)
            return
        try:
            self._worker.call(batch, self.engine.timeout("Processor"))
        except ChildProcessError:
            self._stop_worker()
            self._write({"message": "the processor ended", "mistake": _AFTER_A_CRASH})
            with self._ticking:
                _end_leases(self.engine)
            self._reload()
            self.engine.put_back(batch)

    def _gateway(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        self._started.wait()
        return answer_as_gateway(self.engine, Request(environ), self.public_url or self.url)(environ, start_response)

    def _start_watching(self, stack: ExitStack) -> None:
        watching = threading.Thread(target=self._watch, daemon=True)
        self._started.set()
        watching.start()
        stack.callback(watching.join)
        stack.callback(self._stopping.set)

    def _watch(self) -> None:
        while not self._stopping.is_set():
            with self._ticking:
                if not self._containers.has_watchdog:
                    self.engine.tick()
            self.engine.expire()
            self.engine.emulator.free_memory()
            self._stopping.wait(_TICK_EVERY)

    def _last_saves(self) -> dict[Path, int]:
        files = [self._root / name for name in _SETTINGS]
        with suppress(ConfigError):  # The reload reports the mistake.
            files += Project(self._root).source_files()
        return last_saves(files)

    def _reload_if_saved(self) -> None:
        saved, self._looked_at = self._last_saves(), time.monotonic()
        if saved != self._saved:
            self._saved = saved
            self._reload()

    def _reload(self) -> None:
        self._stop_worker()
        try:
            self.engine.configure(self._read_project())
            self._load_handlers()
        except ConfigError as error:
            self._stop_worker()
            with suppress(OSError):  # The folder has been deleted.
                (self._root / LOAD_ERROR).write_text(str(error), "utf-8", "backslashreplace")
            self._write({"message": "not reloaded", "mistake": str(error)})
        else:
            self._write({"message": "reloaded"})

    def _load_handlers(self) -> None:
        local_keys.update_handler_secrets(self.engine.operator)
        create_stand_ins(self.engine.clients["operator"], self.variables.template, self.variables.stand_ins)
        self._worker = self._worker or Worker(self._root, self._write)
        setup = (self.engine.config, self.engine.stack, self.engine.timeout("Processor"))
        try:
            self._worker.call(setup, inspection.LOAD_WITHIN)
        except ChildProcessError:
            raise ConfigError(inspection.ENDED) from None
        (self._root / LOAD_ERROR).unlink(missing_ok=True)

    def _stop_worker(self) -> None:
        if self._worker:
            self._worker.stop()
            self._worker = None


def answer_as_gateway(engine: Engine, request: Request, base_url: str) -> Response:
    """Stand in for API Gateway. The port of `inbox dev` serves only this, so a tunnel exposes nothing else."""
    sources = (*engine.config.sources.values(), engine.config.canary)
    segment, _, rest = request.path.strip("/").partition("/")
    source = next((each for each in sources if segment in each.paths), None)
    if source is None or not gateway.serves(source, rest):
        return Response("Not Found", 404)
    headers = {name.lower(): value for name, value in request.headers.items()}
    query = request.query_string.decode("latin-1")
    body = _body(request, source.max_body)
    tenant, subpath = gateway.split_rest(source, rest)
    url = base_url + request.path
    reply = engine.post(Delivery(request.method, headers, body, url, query, path=subpath, tenant=tenant))
    return Response(reply.body, reply.status, reply.headers)


def _body(request: Request, limit: int) -> bytes:
    """Read the body. If it is declared too large, return only enough zeros for the receiver to refuse it."""
    if (request.content_length or 0) > limit:
        return bytes(limit + 1)
    request.max_content_length = limit + 1  # A chunked body declares no length.
    return request.get_data()


def _end_leases(engine: Engine) -> None:
    """End the leases on all jobs and locks. Call this only while no function is running.

    Here we know that the processor has died. In AWS nobody knows, so its leases last for minutes.
    """
    now = engine.clock()
    with engine.emulator.lock:
        for key, item in list(engine.table.items.items()):
            if float(item.get("lease_until", {}).get("N", 0)) > now and attributes.is_readable(item):
                engine.table.write({key: _lapsed(item, now) | {"rev": {"S": random_id()}}})


def _lapsed(item: Attributes, now: float) -> Attributes:
    """Return the item without its lease. A job that is in the due index becomes due after a short wait."""
    if not attributes.holds_a_job(item):
        return item | {"lease_until": {"N": "0"}}
    job = replace(attributes.decode(Job, item), lease_until=0)
    if job.due_at:
        job = replace(job, due_at=now + min(2**job.spent, _LONGEST_WAIT))
    return attributes.encode(job)


class Outcomes:
    """Makes log lines for the outcomes that no function logs, such as a last attempt that crashed, or a discard."""

    def __init__(self) -> None:
        self._lines: deque[Line] = deque()
        self._started_at = time.time()
        self._reported: dict[str, tuple[str, float]] = {}
        self._ids: dict[str, str] = {}
        """The id of each event that has job items, by the event's key. A job's own item does not hold the id."""

    def note(self, changes: list[Change]) -> None:
        of_events = (item for (pk, _), _, item in changes if item and pk.startswith("event#"))
        items = list(filter(attributes.is_readable, of_events))
        for item in items:
            if not attributes.holds_a_job(item):
                self._ids[item["pk"]["S"]] = attributes.decode(EventRecord, item).id
        for item in filter(attributes.holds_a_job, items):
            if (job := attributes.decode(Job, item)).status in _UNLOGGED:
                self._report(job)

    def take(self) -> Iterator[Line]:
        while self._lines:
            yield self._lines.popleft()

    def _report(self, job: Job) -> None:
        at = job.finished_at or job.ready_at or 0
        if at <= self._started_at or self._reported.get(job.key) == (job.status, at):
            return
        self._reported[job.key] = job.status, at
        fields = {"source": job.source, "id": self._ids.get(job.pk), "handler": job.handler, "reason": job.reason}
        fields["tenant"] = job.tenant
        if job.folded_into:
            fields["id"] = job.folded_into.id
        if job.is_plain:
            del fields["handler"]
        self._lines.append({"message": f"event {job.status}", **{name: text for name, text in fields.items() if text}})
