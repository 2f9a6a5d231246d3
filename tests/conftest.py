"""No test may reach AWS: every process starts with dummy keys, and an endpoint where nothing listens."""

import gc
import os
import shutil
from pathlib import Path

import pytest

from webhook_inbox import App
from webhook_inbox.tools.isolation import isolated
from webhook_inbox.tools.project import Project

ROOT = Path(__file__).parent.parent

_environment = isolated(os.environ, "http://127.0.0.1:9")
os.environ.clear()
os.environ.update({name: value for name, value in _environment.items() if not name.startswith("INBOX_SECRET_")})
os.environ.update(SAM_CLI_TELEMETRY="0", UV_PYTHON_DOWNLOADS="never")


@pytest.fixture
def inbox_project(request, tmp_path):
    """A project with the test's `@pytest.mark.toml(...)` or its module's `TOML`, else this repository."""
    marker = request.node.get_closest_marker("toml")
    toml = marker.args[0] if marker else getattr(request.module, "TOML", None)
    if toml is None:
        return Project(ROOT)
    for name in ("template.yaml", "samconfig.toml"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "inbox.toml").write_text(toml)
    return Project(tmp_path)


@pytest.fixture
def app(inbox):
    """An empty set of handlers, which the inbox runs."""
    inbox.use(app := App())
    return app


@pytest.fixture
def ran(app):
    """Every event of source "shop" that reaches a handler."""
    events = []
    app.on("shop")(events.append)
    return events


def pytest_configure(config):
    config.addinivalue_line("markers", "toml(text): the inbox.toml of the `inbox` fixture")
    # At the default threshold of 700, scanning moto's and botocore's objects for garbage takes a quarter of the time.
    gc.set_threshold(100_000, 10, 100)


def pytest_collection_finish():
    gc.freeze()
