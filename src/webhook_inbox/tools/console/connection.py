"""Keeps the console's target and the project's handlers current, because a console may stay open for days."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

from botocore.exceptions import ConnectionError, HTTPClientError

from webhook_inbox.api.app import App
from webhook_inbox.errors import ConfigError, InboxError
from webhook_inbox.model.event_jobs import EventJobs
from webhook_inbox.tools.admin import aws_errors, stored_signals
from webhook_inbox.tools.admin.target import Target
from webhook_inbox.tools.project import last_saves
from webhook_inbox.units import MINUTE

# The target is looked up again this often. A deploy may change its library or table, and no local file shows that.
_TRUSTED_FOR = 5 * MINUTE
_TARGET_SETTINGS = ("inbox.toml", "samconfig.toml")
_HANDLER_SETTINGS = ("inbox.toml", "template.yaml", ".env")


class Connection:
    """Holds the target, and looks it up again whenever it may have changed."""

    def __init__(self, target: Target, find: Callable[[], Target], address: Callable[[], object] = tuple) -> None:
        """`find` looks the target up, and is slow. `address` is quick, and its result changes if the target moves."""
        self._target = target
        self._find = find
        self._address = address
        self._lock = threading.Lock()
        self._found_with: object = self._circumstances()
        self._found_at = target.services.clock()

    def target(self) -> Target:
        """Return the current target. This raises if a new lookup fails, as when `inbox dev` has stopped."""
        with self._lock:
            circumstances = self._circumstances()
            now = self._target.services.clock()
            if circumstances != self._found_with or now - self._found_at > _TRUSTED_FOR:
                found = self._find()
                _check_same_account(self._target, found)
                self._target = found
                self._found_with = circumstances
                self._found_at = now
            return self._target

    def explain(self, error: Exception) -> str:
        """Explain an error from AWS, and make the next call look the target up again, to pick up a new sign-in."""
        self._found_with = None
        if self._target.is_local and isinstance(error, ConnectionError | HTTPClientError):
            return "`inbox dev` does not answer. Look at its terminal, or start it again."
        return aws_errors.explain(error)

    def _circumstances(self) -> object:
        return self._address(), last_saves(self._target.project.root / name for name in _TARGET_SETTINGS)


def _check_same_account(before: Target, now: Target) -> None:
    if before.described and now.described and now.described.account != before.described.account:
        raise InboxError(
            f"Your credentials now lead to account {now.described.account}, and this console is for "
            f"{before.described.account}. Sign in to that one, or run `inbox console` again."
        )


class Routes:
    """Holds the project's routes. Loading them starts a process, so it is repeated only after a file is saved."""

    def __init__(self, load: Callable[[Target], App]) -> None:
        self._load = load
        self._lock = threading.Lock()
        self._saves: object = None
        self._loaded: App | str = App()

    def of(self, target: Target) -> App:
        """Return the routes, or raise ConfigError if the handlers do not load."""
        loaded = self._current(target)
        if isinstance(loaded, str):
            raise ConfigError(loaded)
        return loaded

    def record_signals(self, target: Target, handler: str | None, to_replay: Sequence[EventJobs]) -> None:
        """Before a replay, let the stored events count for a `cancel_on` or a `wait_for` that came after them."""
        if handler or stored_signals.may_get_new_jobs(to_replay):
            with suppress(ConfigError):  # A deployed stack does not run the local files.
                stored_signals.record(target.services, self.of(target), handler, to_replay)

    def _current(self, target: Target) -> App | str:
        """Return the routes, or the message of the error that stops them from loading."""
        files = [target.project.root / name for name in _HANDLER_SETTINGS]
        with suppress(ConfigError):  # Loading the handlers raises the same error below.
            files += target.project.source_files()
        with self._lock:
            if (saves := last_saves(files)) != self._saves:
                try:
                    self._loaded = self._load(target)
                except ConfigError as error:
                    self._loaded = str(error)
                self._saves = saves
            return self._loaded
