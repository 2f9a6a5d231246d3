"""How other commands, and `sam local invoke`, find a running `inbox dev`.

`inbox dev` writes its addresses to a file, and holds a lock while it runs. Without the lock, the file is ignored.
"""

import fcntl
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO
from urllib.parse import urlsplit

from msgspec.structs import replace

from webhook_inbox.aws.clients import Clients
from webhook_inbox.errors import InboxError
from webhook_inbox.runtime.services import Services
from webhook_inbox.runtime.stack import Stack
from webhook_inbox.tools.admin.target import Target
from webhook_inbox.tools.isolation import dummy_session
from webhook_inbox.tools.project import Project

_FUNCTIONS = ("Receiver", "Processor", "Watchdog")
_VARIABLES = Path(".inbox", "env.json")
_LOCK = Path(".inbox", "dev.lock")
_PUBLIC_URL = "INBOX_PUBLIC_URL"
_EMULATOR = "INBOX_EMULATOR"


def prepare(root: Path) -> None:
    """Create the .inbox folder and an empty file of variables, without which `sam local invoke` does not start.

    While the file is empty, a function that is invoked tells the user to start `inbox dev`.
    """
    folder = (root / _VARIABLES).parent
    folder.mkdir(exist_ok=True)
    folder.chmod(0o700)
    (folder / ".gitignore").write_text("*\n")
    if not (root / _VARIABLES).exists():
        _write(root, {})


@contextmanager
def exclusive(root: Path) -> Iterator[None]:
    """Hold the lock that allows a project only one `inbox dev`. On leaving, empty the file of variables."""
    try:
        prepare(root)
        lock = (root / _LOCK).open("a")
    except OSError as error:
        raise InboxError(f"Cannot write {error.filename}: {error.strerror}. Make the project writable.") from None
    with lock:
        if not _take(lock, fcntl.LOCK_EX):
            raise InboxError("`inbox dev` is already running for this project. Stop that one first.")
        _write(root, {})
        try:
            yield
        finally:
            with suppress(FileNotFoundError):  # The folder has been deleted.
                _write(root, {})


def advertise(root: Path, stack: Stack, endpoint: str, public_url: str | None = None, for_containers: str = "") -> None:
    """Write the file of variables, in SAM's `--env-vars` format.

    Commands call the emulator at `endpoint`, and containers call it at `for_containers`.
    """
    variables = stack.variables() | {_EMULATOR: endpoint, "AWS_ENDPOINT_URL": for_containers}
    if public_url:
        variables[_PUBLIC_URL] = public_url
    _write(root, dict.fromkeys(_FUNCTIONS, variables))


def _write(root: Path, variables: dict[str, dict[str, str]]) -> None:
    draft = (root / _VARIABLES).with_suffix(".new")
    draft.write_text(json.dumps(variables, indent=2) + "\n")
    draft.replace(root / _VARIABLES)


def find(root: Path) -> tuple[Stack, str]:
    """Return the local stack and its emulator's endpoint, which is on 127.0.0.1 whatever the file says."""
    try:
        variables = _advertised(root)
        with (root / _LOCK).open() as lock:
            if not _take(lock, fcntl.LOCK_SH):
                port = urlsplit(variables[_EMULATOR]).port
                return Stack.from_variables(variables), f"http://127.0.0.1:{port}"
    except (OSError, ValueError, KeyError):
        pass
    raise InboxError("`inbox dev` is not running for this project. Start it in another terminal.")


def public_url(root: Path) -> str | None:
    """Return the tunnel's address, if `inbox dev` was given one."""
    try:
        return _advertised(root).get(_PUBLIC_URL)
    except (FileNotFoundError, KeyError):
        return None


def target(project: Project) -> Target:
    stack, endpoint = find(project.root)
    config = project.config(stack.environment)
    if tunnel := public_url(project.root):
        sources = {name: replace(each, url=f"{tunnel}/{each.paths[0]}") for name, each in config.sources.items()}
        config = replace(config, sources=sources)
    return Target(project, Services(config, stack, Clients(dummy_session(), endpoint=endpoint)), None)


def _advertised(root: Path) -> dict[str, str]:
    return dict(json.loads((root / _VARIABLES).read_text())["Receiver"])


def _take(lock: IO[str], mode: int) -> bool:
    try:
        fcntl.flock(lock, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
