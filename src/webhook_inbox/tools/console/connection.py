"""Keeps the console's target current. A command finds its target once, but a console stays open for days."""

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from botocore.exceptions import ConnectionError, HTTPClientError

from webhook_inbox.api.app import App
from webhook_inbox.errors import ConfigError, InboxError
from webhook_inbox.model.control import Problem
from webhook_inbox.tools.admin import aws_errors
from webhook_inbox.tools.admin.target import Target
from webhook_inbox.units import MINUTE

# A deploy may bring a newer library or another table, and nothing on this machine shows it.
_TRUSTED_FOR = 5 * MINUTE
_TARGET_SETTINGS = ("inbox.toml", "samconfig.toml")
_HANDLER_SETTINGS = ("inbox.toml", "template.yaml", ".env")


class Connection:
    def __init__(self, target: Target, find: Callable[[], Target], address: Callable[[], object] = tuple) -> None:
        """`find` reads the project and the credentials again. `address` is cheap, and changes if the target moves."""
        self._target, self._find, self._address = target, find, address
        self._lock = threading.Lock()
        self._found_with: object = self._circumstances()
        self._found_at = target.services.clock()

    def target(self) -> Target:
        """Raises what finding it raises, such as that inbox.toml is wrong or that `inbox dev` has stopped."""
        with self._lock:
            circumstances, now = self._circumstances(), self._target.services.clock()
            if circumstances != self._found_with or now - self._found_at > _TRUSTED_FOR:
                self._target = self._in_the_same_account(self._find())
                self._found_with, self._found_at = circumstances, now
            return self._target

    def explain(self, error: Exception) -> str:
        """An error from AWS, in words. The next call finds the target again, and so picks up a new sign-in."""
        self._found_with = None
        if self._target.is_local and isinstance(error, ConnectionError | HTTPClientError):
            return "`inbox dev` does not answer. Look at its terminal, or start it again."
        return aws_errors.explain(error)

    def _circumstances(self) -> object:
        return self._address(), _last_saves(self._target.project.root / name for name in _TARGET_SETTINGS)

    def _in_the_same_account(self, found: Target) -> Target:
        before, now = (each.described and each.described.account for each in (self._target, found))
        if now != before:
            raise InboxError(
                f"Your credentials now lead to account {now}, and this console is for {before}. "
                "Sign in to that one, or run `inbox console` again."
            )
        return found


class Routes:
    def __init__(self, load: Callable[[Target], App]) -> None:
        self._load, self._lock = load, threading.Lock()
        self._saves: object = None
        self._loaded: App | str = App()

    def of(self, target: Target) -> App:
        """Raises ConfigError if the handlers do not load."""
        loaded = self._current(target)
        if isinstance(loaded, str):
            raise ConfigError(loaded)
        return loaded

    def problem(self, target: Target) -> Problem | None:
        """Only `inbox dev` runs the files on this machine. A stack runs what was built."""
        loaded = self._current(target) if target.is_local else None
        if not isinstance(loaded, str):
            return None
        return Problem("stuck", None, "No event can run until the handlers are fixed and saved.", loaded)

    def _current(self, target: Target) -> App | str:
        files = [target.project.root / name for name in _HANDLER_SETTINGS]
        with suppress(ConfigError):  # Loading reports it.
            files += target.project.source_files()
        with self._lock:
            if (saves := _last_saves(files)) != self._saves:
                try:
                    self._loaded = self._load(target)
                except ConfigError as error:
                    self._loaded = str(error)
                self._saves = saves
            return self._loaded


def _last_saves(files: Iterable[Path]) -> dict[Path, int]:
    saves = {}
    for file in files:
        with suppress(OSError):  # It is optional, or an editor is between removing it and writing it.
            saves[file] = file.stat().st_mtime_ns
    return saves
