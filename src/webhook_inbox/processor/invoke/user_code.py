"""Loads the user's handlers, and tells the user's own code apart from libraries."""

import importlib.util
import logging
import sys
from collections.abc import Iterable
from pathlib import Path, PurePath
from traceback import walk_tb
from types import FrameType
from typing import TYPE_CHECKING

from webhook_inbox.api import handler_secrets
from webhook_inbox.api.app import App
from webhook_inbox.errors import ConfigError

if TYPE_CHECKING:  # Every command imports this module, and most need no botocore.
    from webhook_inbox.runtime.services import Services

# The build lists the user's top-level modules in this file of the bundle, where they share a folder with libraries.
OWN_CODE = "own_code.json"

_packages = frozenset({"handlers"})


def load_app(folder: Path) -> App:
    """Import handlers.py from `folder`, and return its `app`.

    If that file is already imported, its module is reused, since a test and the processor must share one.
    """
    path = folder.resolve() / "handlers.py"
    if not path.is_file():
        raise ConfigError(f"{path} is missing. Create it, with `app = App()`.")
    module = sys.modules.get("handlers")
    if module is None or module.__file__ != str(path):
        sys.modules.pop("handlers", None)
        importlib.invalidate_caches()
        spec = importlib.util.find_spec("handlers")
        if spec is None or spec.origin != str(path):
            sys.path.insert(0, str(path.parent))
        module = importlib.import_module("handlers")
    app = getattr(module, "app", None)
    if not isinstance(app, App):
        raise ConfigError(f"{path} has no `app`. Add `app = App()`, and register handlers with `@app.on`.")
    return app


def provide_secrets(services: "Services") -> None:
    """Make `secret()` read a cached copy of the stack's handler secrets. Call this before `load_app`."""
    cache = services.cached(services.handler_secrets)

    def lookup(name: str) -> str | None:
        name = handler_secrets.canonical(name)
        if name not in cache.get():
            cache.refresh_early()
        return cache.get().get(name)

    handler_secrets.provide(lookup, cache.refresh_early)


def declare(packages: Iterable[str]) -> None:
    """Record which top-level packages are the user's, and let their loggers log from INFO up."""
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
    """Return the last line of the user's code that the error passed through, such as "orders/models.py:12"."""
    for frame, line in reversed(list(walk_tb(error.__traceback__))):
        if is_users(frame):
            package = str(frame.f_globals.get("__package__") or "")
            folders = [name for name in package.split(".") if name]
            parts = PurePath(frame.f_code.co_filename).parts[-1 - len(folders) :]
            return f"{'/'.join(parts)}:{line}"
    return None
