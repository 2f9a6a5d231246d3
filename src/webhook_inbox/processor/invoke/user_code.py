"""Tells the user's own code from libraries. In a bundle both lie in one folder, so the build lists the user's."""

import importlib.util
import logging
import sys
from collections.abc import Iterable
from pathlib import Path, PurePath
from traceback import walk_tb
from types import FrameType

from webhook_inbox.api.app import App
from webhook_inbox.errors import ConfigError

# In the top folder of the processor's bundle: the names under which the user's own code is imported.
OWN_CODE = "own_code.json"

_packages = frozenset({"handlers"})


def load_app(folder: Path) -> App:
    """Import `handlers` from `folder`, unless it has been: a test and the processor must share one module."""
    path = folder.resolve() / "handlers.py"
    if not path.is_file():
        raise ConfigError(f"{path} is missing. Create it, with `app = App()`.")
    module = sys.modules.get("handlers")
    if module is None or module.__file__ != str(path):
        sys.modules.pop("handlers", None)
        importlib.invalidate_caches()
        if getattr(importlib.util.find_spec("handlers"), "origin", None) != str(path):
            sys.path.insert(0, str(path.parent))
        module = importlib.import_module("handlers")
    app = getattr(module, "app", None)
    if not isinstance(app, App):
        raise ConfigError(f"{path} has no `app`. Add `app = App()`, and register handlers with `@app.on`.")
    return app


def declare(packages: Iterable[str]) -> None:
    """Name the user's packages, whose loggers then log from INFO up. Libraries' loggers stay at WARNING."""
    global _packages
    _packages = frozenset(packages)
    for logger in map(logging.getLogger, _packages):
        if not logger.level:
            logger.setLevel(logging.INFO)


def is_own(module: str) -> bool:
    return module.partition(".")[0] in _packages


def is_users(frame: FrameType) -> bool:
    return is_own(str(frame.f_globals.get("__name__")))


def location(error: BaseException) -> str | None:
    """The last line of the user's code that the error came through, such as "orders/models.py:12"."""
    for frame, line in reversed(list(walk_tb(error.__traceback__))):
        if is_users(frame):
            depth = str(frame.f_globals.get("__package__") or "").split(".")
            parts = PurePath(frame.f_code.co_filename).parts[-1 - len(list(filter(None, depth))) :]
            return f"{'/'.join(parts)}:{line}"
    return None
