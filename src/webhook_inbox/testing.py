"""The pytest plugin that provides the `inbox` fixture.

pytest loads the plugin wherever the package is installed, so most imports here are inside functions.

An AWS client that is made at import keeps the credentials that it found. So the hooks below also hide the real AWS
settings while the handlers, or test files that use the inbox, are imported. Every other test keeps the environment that
pytest was started in.
"""

import ast
import sys
import traceback
import warnings
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache, partial
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pytest

from webhook_inbox.api import handler_secrets
from webhook_inbox.tools import SHORT_KEY_WARNING

if TYPE_CHECKING:
    from webhook_inbox.tools.local.fixture import Inbox
    from webhook_inbox.tools.project import Project


@pytest.fixture
def inbox_project(request: pytest.FixtureRequest) -> "Project":
    """Return the project that contains the test. Override this fixture to test another project."""
    from webhook_inbox.tools.project import Project

    return Project.find(request.path.parent)


@pytest.fixture
def inbox(
    inbox_project: "Project", monkeypatch: pytest.MonkeyPatch, request: pytest.FixtureRequest
) -> Iterator["Inbox"]:
    """An empty inbox with the project's sources and handlers. Handlers' own AWS calls go to its emulator."""
    from webhook_inbox import client
    from webhook_inbox.processor.invoke import user_code
    from webhook_inbox.tools.local import sandbox
    from webhook_inbox.tools.local.fixture import Inbox
    from webhook_inbox.tools.project import own_code

    # pytest restores the warning filters after each test.
    warnings.filterwarnings("ignore", SHORT_KEY_WARNING, module="webhook_inbox")
    sandbox.enter(monkeypatch)
    inbox = Inbox(inbox_project)
    monkeypatch.setattr(client, "clock", inbox.clock)
    sandbox.set_defaults(monkeypatch, inbox.variables)
    user_code.declare({*own_code(inbox_project), request.module.__name__.partition(".")[0]})
    inbox.engine.on_error = partial(_add_to_report, request.node)
    # `cache` keeps the same note from being added to the report twice.
    inbox.on_generic_sample = cache(partial(request.node.add_report_section, "call", "inbox samples"))
    yield inbox
    handler_secrets.provide(None)


def _add_to_report(test: pytest.Item, line: Mapping[str, Any], error: BaseException) -> None:
    """Add an error to the report that pytest shows if the test fails, starting at the user's first frame."""
    from webhook_inbox.processor.invoke import user_code

    first = error.__traceback__
    while first and not user_code.is_users(first.tb_frame):
        first = first.tb_next
    names = " ".join(f"{name}={line[name]!r}" for name in ("source", "id", "handler", "attempt") if name in line)
    lines = traceback.format_exception(type(error), error, first or error.__traceback__)
    # A message may quote half of an emoji from a payload, which pytest-xdist cannot pass between its processes.
    text = f"{line['message']}: {names}\n{''.join(lines)}".encode(errors="backslashreplace").decode()
    test.add_report_section("call", "inbox errors", text)


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Isolate every import of the handlers from now on, since even a conftest.py may import them."""
    finder = _HandlersFinder()
    sys.meta_path.insert(0, finder)
    early_config.add_cleanup(lambda: sys.meta_path.remove(finder))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector: pytest.Collector) -> Generator[None, Any, Any]:
    """Isolate the import of a test file that uses the `inbox` fixture or the handlers."""
    belongs = isinstance(collector, pytest.Module) and _uses(collector.path)
    with _isolated(collector.path) if belongs else nullcontext():
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, Any, Any]:
    """Isolate each test of a file that imports the handlers, since it may call them without the fixture."""
    with _isolated(item.path) if "handlers" in _uses(item.path) else nullcontext():
        return (yield)


class _HandlersFinder:
    """Makes Python's import of a project's src/processor/handlers.py run in isolation, under any module name."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name.rpartition(".")[2] != "handlers":
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or spec.origin is None:
            return None
        file = Path(spec.origin)
        if not (file.match("src/processor/handlers.py") and _is_in_project(file)):
            return None
        spec.loader = _IsolatedLoader(name, spec.origin)
        return spec


class _IsolatedLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        with _isolated(Path(self.path)):
            super().exec_module(module)


def _isolated(file: Path) -> AbstractContextManager[None]:
    """Return a context in which AWS clients get dummy credentials and reach only the emulator."""
    from webhook_inbox.tools.local import sandbox
    from webhook_inbox.tools.project import Project

    return sandbox.of(Project.find(file.parent))


def _is_in_project(file: Path) -> bool:
    return any((folder / "inbox.toml").is_file() for folder in file.resolve().parents)


@cache
def _uses(file: Path) -> set[str]:
    """Return the subset of "inbox", the fixture, and "handlers", the module, that a project's test file uses."""
    used = set()
    with suppress(SyntaxError, ValueError, OSError):  # pytest itself reports a file that cannot be read or parsed.
        if not _is_in_project(file):
            return set()
        for node in ast.walk(ast.parse(file.read_bytes())):
            match node:
                case ast.arg(arg="inbox"):
                    used.add("inbox")
                case ast.ImportFrom(module="handlers", level=0):
                    used.add("handlers")
                case ast.Import(names=names) if any(each.name == "handlers" for each in names):
                    used.add("handlers")
    return used
