"""Every sample in the README and the docs is run or loaded. test_docs_commands.py has those for a shell.

A TOML sample is a whole inbox.toml, or a samconfig.toml if its first line says so. A Python sample is an excerpt of
a file that other tests run, or else it is run here, with a sample event for each of its handlers.
"""

import inspect
import json
import shutil
import socket
import sys
import tomllib
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import boto3
import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace

from tests.conftest import ROOT
from webhook_inbox import App, forward, payload
from webhook_inbox.api import handler_secrets
from webhook_inbox.config import inbox_toml
from webhook_inbox.tools.project import Project, checks
from webhook_inbox.units import MINUTE

PAGES = [page for where in ("", "docs/**/", "examples/*/", "src/**/") for page in sorted(ROOT.glob(f"{where}*.md"))]
TESTED = [
    ROOT / "src/processor/handlers.py",
    *ROOT.glob("examples/**/*.py"),
    *ROOT.glob("examples/**/*.yaml"),
    *ROOT.glob("tests/**/*.py"),
]
SHELLS = ("sh", "console")
SAMCONFIG = "# samconfig.toml"


class Sample(NamedTuple):
    page: Path
    line: int
    text: str

    def __str__(self):
        return f"{self.page.relative_to(ROOT)}:{self.line}"


@cache
def fences(page):
    return [token for token in MarkdownIt().parse(page.read_text("utf-8")) if token.type == "fence"]


def samples(*languages, pages=PAGES):
    return [
        Sample(page, fence.map[0] + 1, fence.content)
        for page in pages
        for fence in fences(page)
        if fence.info.lower().strip().partition(" ")[0] in languages
    ]


def lines_of(text):
    return "".join(f"\n{line.strip()}" for line in text.splitlines() if line.strip()) + "\n"


@cache
def code_under_test():
    return "\0".join(lines_of(path.read_text("utf-8")) for path in TESTED)


def is_excerpt(sample):
    return lines_of(sample.text) in code_under_test()


@pytest.mark.parametrize("sample", samples("toml"), ids=str)
def test_a_toml_sample_loads(sample, tmp_path):
    for name in ("inbox.toml", "samconfig.toml"):
        shutil.copy(ROOT / name, tmp_path)
    project = Project(tmp_path)
    if sample.text.startswith(SAMCONFIG):
        (tmp_path / "samconfig.toml").write_text(sample.text)
        assert all(project.sam(name) for name in tomllib.loads(sample.text).keys() - {"version"})
    else:
        (tmp_path / "inbox.toml").write_text(sample.text)
        assert project.config().sources.keys() == tomllib.loads(sample.text).get("sources", {}).keys()


@pytest.fixture
def offline(monkeypatch):
    """A sample names other people's hosts, and must reach none."""
    resolve = socket.getaddrinfo

    def only_this_machine(host, *rest, **options):
        assert host == "127.0.0.1", f"The sample calls {host}. Move it to examples/, and test it against a stand-in."
        return resolve(host, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_this_machine)


def with_sources_of(page, config):
    """The project's own sources, and any others that the page declares."""
    sources = config.sources
    for sample in samples("toml", pages=[page]):
        if not sample.text.startswith(SAMCONFIG):
            sources = inbox_toml.read(tomllib.loads(sample.text))["default"].sources | sources
    return replace(config, sources=sources)


def send_each_handler_an_event(inbox, app):
    checks.check(app, inbox.engine.config)
    inbox.use(app)
    for route in app.routes:
        event_type = None if route.pattern == "*" else route.pattern.replace("*", "sampled")
        sent = inbox.send(route.source, event_type)
        if sent.status == "scheduled":
            inbox.advance(route.delay + MINUTE)
        event = inbox.event(sent.source, sent.id)
        expected = "unhandled" if route.is_ignored else "done"
        assert event.status == expected, f"{route.label}: {event.history or event.status}"


@pytest.mark.parametrize("sample", [each for each in samples("python", "py") if not is_excerpt(each)], ids=str)
def test_a_python_sample_that_is_no_excerpt_of_a_tested_file_runs(sample, inbox, offline, request, monkeypatch):
    inbox.engine.configure(with_sources_of(sample.page, inbox.engine.config))
    handler_secrets.provide(lambda name: inbox.secrets.get(name, "sample"))
    monkeypatch.setitem(sys.modules, "sample", module := ModuleType("sample"))

    exec(compile("\n" * sample.line + sample.text, sample.page, "exec"), vars(module))

    tests = [value for name, value in vars(module).items() if name.startswith("test_")]
    assert tests or hasattr(module, "app"), (
        "Give the sample an `app` or a test, or make it an excerpt of a tested file."
    )
    for test in tests:
        test(*map(request.getfixturevalue, inspect.signature(test).parameters))
    if not tests:
        send_each_handler_an_event(inbox, module.app)


@pytest.mark.parametrize("sample", samples("yaml"), ids=str)
def test_a_yaml_sample_is_an_excerpt_of_a_tested_file(sample):
    assert is_excerpt(sample)


@pytest.mark.parametrize("sample", samples("json"), ids=str)
def test_a_json_sample_is_an_object(sample):
    assert isinstance(json.loads(sample.text), dict)


def test_the_xml_sample_is_read_as_its_page_shows():
    [xml] = samples("xml")
    [shown] = samples("json", pages=[xml.page])

    assert payload.parse(xml.text.encode(), "application/xml") == json.loads(shown.text)


def test_a_forwarded_event_has_the_keys_that_its_page_shows(inbox):
    [shown] = samples("json", pages=[ROOT / "docs/handlers.md"])
    sqs, app = boto3.client("sqs"), App()
    queue = sqs.create_queue(QueueName="forwarded")["QueueUrl"]
    app.on("payments")(forward.to_sqs(queue))
    inbox.use(app)

    inbox.send("payments", "invoice.paid")

    [message] = sqs.receive_message(QueueUrl=queue)["Messages"]
    assert list(json.loads(message["Body"])) == list(json.loads(shown.text))


def test_no_sample_escapes_by_naming_another_language_or_none():
    """`text` is output or a diagram. The tutorial's own test applies each `diff`."""
    known = {"python", "py", "toml", "yaml", "json", "xml", *SHELLS, "text", "diff"}

    assert [(page.name, fence.info) for page in PAGES for fence in fences(page) if fence.info not in known] == []
    assert {sample.page.name for sample in samples("diff")} == {"tutorial.md"}
