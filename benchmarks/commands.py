"""The `inbox` command and the console, each command in a process of its own, on a small inbox and on a large one."""

import json
import os
import shlex
import subprocess
import sys
import threading
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

from msgspec.structs import replace

from benchmarks import bundles, report, samples
from benchmarks.billing import Item
from benchmarks.report import Target
from benchmarks.rig import Rig
from webhook_inbox.aws.dynamodb import attributes
from webhook_inbox.model.event import new_event
from webhook_inbox.runtime import http
from webhook_inbox.senders.compose.sign import compose
from webhook_inbox.tools.local import discovery
from webhook_inbox.tools.local.disk import Disk, Saved
from webhook_inbox.tools.project import Project

_INBOX = str(Path(sys.executable).with_name("inbox"))
_REPEATS = 3
_IMPORT = "import payments ids.txt --yes"
_SEARCH = "list --matching nobody@example.com"
_ON_MANY_EVENTS = (
    _IMPORT,
    "list --status processing",
    _SEARCH,
    "export --matching person1@example.com",
    "erase --matching person1@example.com --yes",
)
_IN_CONSOLE = ("status", "traffic", "events")
# This handler is slow enough that most of a backlog is still there when the last command has been timed.
_HANDLERS = """
import time

from webhook_inbox import App

app = App()
app.on("payments")(lambda event: time.sleep(0.02))
"""


class Timed(NamedTuple):
    seconds: list[float]
    calls: int

    def __str__(self) -> str:
        return f"{median(self.seconds):.2f} ({self.calls:,})"


def starting(rig: Rig) -> list[Target]:
    helping = [_run(rig, rig.starter, "--help") * 1000 for _ in range(15)]
    serving = [_until_ready(rig, rig.starter) for _ in range(5)]
    return [report.limit("`inbox --help`, ms", helping, 150), report.limit("`inbox dev` ready, s", serving, 2, 2)]


def on_many_events(rig: Rig) -> list[Target]:
    config = rig.starter.config()
    finished = [samples.finished(config, number, failed=number % 100 == 0) for number in range(10_000)]
    return [
        *_by_sources(rig, finished[:100]),
        *_by_events(rig, finished),
        *_counting(rig),
        *_in_local_mode(rig, finished),
    ]


def _counting(rig: Rig) -> list[Target]:
    """Time `inbox stats` on a week of events of ten types."""
    config, week, events = rig.starter.config(), 7 * 24 * 3600 - 3600, 100_000
    sample, now = samples.finished(config, 0), time.time()

    def event(number: int) -> Item:
        record = new_event("payments", f"evt_{number}", now - week * number / events, config.shards)
        own = {"pk": record.pk, "id": record.id, "type": f"type.{number % 10}", "key_id": "0a1b2c3d"}
        place = {"timeline_pk": f"payments#{record.shard}", "timeline_sk": record.received_at}
        return sample | attributes.typed({**own, **place, "received_at": record.received_at})

    rig.endpoint.reset(list(map(event, reversed(range(events)))))
    with _on_the_stand_in(rig, rig.starter):
        by_type = _counted(rig, partial(_run, rig, rig.starter, "stats --local"), _REPEATS)
        by_handler = _counted(rig, partial(_run, rig, rig.starter, "stats --by handler --local"))
    rows = [("`stats --by day,type`", by_type), ("`stats --by handler`", by_handler)]
    report.table("Counting", ("Seconds (AWS calls)", "100,000 events"), rows)
    return [report.limit("`stats` of 100,000 events by day and type, s", by_type.seconds, 5, 2)]


def _by_sources(rig: Rig, stored: list[Item]) -> list[Target]:
    few, many = (_with_sources(rig, project, stored) for project in (rig.starter, _project_of(rig, 64)))
    rows = ((name, few[name], many[name]) for name in few)
    report.table("Commands and the console, by sources", ("Seconds (AWS calls)", "2 sources", "64 sources"), rows)
    names = ("`status`", "`list`")
    return [_growth(f"{name}: 64 sources / 2", many[name].seconds, few[name].seconds, 2) for name in names]


def _project_of(rig: Rig, sources: int) -> Project:
    project, everything = bundles.copy_project(rig.folder / "many-sources"), rig.project.config().sources
    names = ["payments", *(name for name in everything if name != "payments")][:sources]
    tables = (
        f'[sources.{name}]\nsender = "{everything[name].sender.name}"\nurl = "https://hooks.example.com/{name}"\n'
        for name in names
    )
    (project.root / "inbox.toml").write_text("\n".join(tables))
    return project


def _with_sources(rig: Rig, project: Project, stored: list[Item]) -> dict[str, Timed]:
    rig.endpoint.reset(stored)
    with _on_the_stand_in(rig, project), _started(rig, project, "console --local --no-browser") as url:
        runs = {f"`{words}`": partial(_run, rig, project, f"{words} --local") for words in ("status", "list")}
        runs |= {f"Console: {path}": partial(_fetch, url, path) for path in _IN_CONSOLE}
        return {name: _counted(rig, run, _REPEATS) for name, run in runs.items()}


def _by_events(rig: Rig, finished: list[Item]) -> list[Target]:
    few, many = (_with_events(rig, finished[:size]) for size in (100, 10_000))
    rows = ((f"`{words}`", few[words], many[words]) for words in few)
    report.table("Commands, by events or ids", ("Seconds (AWS calls)", "100", "10,000"), rows)
    return [_growth("`import`: 10,000 ids / 100", many[_IMPORT].seconds, few[_IMPORT].seconds, 6)]


def _with_events(rig: Rig, finished: list[Item]) -> dict[str, Timed]:
    """Time the commands on a backlog of these events. `import` is given as many ids as there are events."""
    (rig.starter.root / "ids.txt").write_text("".join(f"old_{number}\n" for number in range(len(finished))))
    backlog, found = list(map(_still_to_run, finished)), {}
    with _on_the_stand_in(rig, rig.starter):
        for words in _ON_MANY_EVENTS:
            rig.endpoint.reset(backlog)
            found[words] = _counted(rig, partial(_run, rig, rig.starter, f"{words} --local"))
    return found


def _still_to_run(finished: Item) -> Item:
    record = new_event("payments", finished["id"]["S"], float(finished["received_at"]["N"]), shards=4)
    return attributes.encode(replace(record, rev="1", due_at=time.time() + 60)) | {"body": finished["body"]}


def _growth(name: str, large: list[float], small: list[float], at_most: float) -> Target:
    return report.limit(name, [seconds / median(small) for seconds in large], at_most, 2)


def _in_local_mode(rig: Rig, finished: list[Item]) -> list[Target]:
    project = bundles.copy_project(rig.folder / "local")
    (project.handlers_folder / "handlers.py").write_text(_HANDLERS)
    sizes = {
        "200 stored": finished[:200],
        "5,000 stored": finished[:5000],
        "5,000, with 2,000 still to run": [*map(_still_to_run, finished[:2000]), *finished[2000:5000]],
    }
    small, large, busy = columns = [_with_dev(rig, project, stored) for stored in sizes.values()]
    rows = ((name, *(f"{median(column[name]):.3f}" for column in columns)) for name in small)
    report.table("Local mode", ("Seconds", *sizes), rows)
    names = ("`status`", "`list`", "Delivery")
    return [
        *(_growth(f"Local mode, {name}: 5,000 stored / 200", large[name], small[name], 2) for name in names),
        report.limit("`inbox dev` ready with 5,000 stored, s", [*large["Ready"], *busy["Ready"]], 2, 2),
    ]


def _with_dev(rig: Rig, project: Project, stored: list[Item]) -> dict[str, list[float]]:
    with discovery.exclusive(project.root), closing(Disk(project.root, fresh=True)) as disk:
        disk.load()
        disk.save(Saved("item", f"{item['pk']['S']} {item['sk']['S']}", json.dumps(item).encode()) for item in stored)
    started = time.perf_counter()
    with _started(rig, project, "dev --port 0") as url:
        found = {"Ready": [time.perf_counter() - started]}
        for words in ("status", "list"):
            found[f"`{words}`"] = [_run(rig, project, f"{words} --local") for _ in range(_REPEATS)]
        found["Delivery"] = [_deliver(rig, project, url) for _ in range(20)]
        return found | {f"`{_SEARCH}`": [_run(rig, project, f"{_SEARCH} --local")]}


def _deliver(rig: Rig, project: Project, url: str) -> float:
    sender = project.config().source("payments").sender
    delivery = compose(sender, rig.keys["payments"], url=f"{url}/payments", now=time.time())
    time.sleep(0.05)  # The pause lets deliveries meet `inbox dev` at different points of its own work.
    started = time.perf_counter()
    if (reply := http.post(delivery)).status != 200:
        raise RuntimeError(f"The delivery got {reply.status}, so its time means nothing.")
    return time.perf_counter() - started


@contextmanager
def _on_the_stand_in(rig: Rig, project: Project) -> Iterator[None]:
    """Make `--local` find the benchmark's endpoint."""
    with discovery.exclusive(project.root):
        discovery.advertise(project.root, rig.stack_of(project), rig.url)
        yield


def _counted(rig: Rig, timed: Callable[[], float], repeats: int = 1) -> Timed:
    rig.endpoint.take_calls()
    return Timed([timed() for _ in range(repeats)], len(rig.endpoint.take_calls()) // repeats)


def _variables(rig: Rig) -> dict[str, str]:
    return rig.variables | {"PATH": os.environ["PATH"], "INBOX_SECRET_PAYMENTS": rig.keys["payments"].secret}


def _run(rig: Rig, project: Project, words: str) -> float:
    started = time.perf_counter()
    done = subprocess.run(
        [_INBOX, *shlex.split(words)], cwd=project.root, env=_variables(rig), capture_output=True, text=True
    )
    if done.returncode and not (words.startswith("status") and done.stdout):  # `status` exits with 1 on failures.
        raise RuntimeError(f"`inbox {words}` failed, so its time means nothing:\n{done.stderr}")
    return time.perf_counter() - started


@contextmanager
def _started(rig: Rig, project: Project, words: str) -> Iterator[str]:
    """Run a command that serves HTTP, and yield its URL."""
    command, pipe = [_INBOX, *shlex.split(words), "--json"], subprocess.PIPE
    with subprocess.Popen(command, cwd=project.root, env=_variables(rig), stdout=pipe, stderr=pipe) as process:
        lines = process.stdout or ()
        draining = threading.Thread(target=list, args=[lines])  # A full pipe would stop the command.
        try:
            if not (url := next((line["url"] for line in map(json.loads, lines) if "url" in line), None)):
                raise RuntimeError(f"`inbox {words}` did not start:\n{process.communicate()[1].decode()}")
            draining.start()
            yield url
        finally:
            process.terminate()
        draining.join()


def _until_ready(rig: Rig, project: Project) -> float:
    started = time.perf_counter()
    with _started(rig, project, "dev --port 0"):
        return time.perf_counter() - started


def _fetch(url: str, path: str) -> float:
    base, _, token = url.partition("#")
    request = urllib.request.Request(f"{base}api/{path}", headers={"Authorization": f"Bearer {token}"})
    started = time.perf_counter()
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        response.read()
    return time.perf_counter() - started
