"""Imports the handlers in a child process, and prints what happened as a line of JSON.

`inspection.run_probe` starts that process and reads the line. `inbox check` imports the handlers from the project, and
the build imports them from the processor's bundle. The build runs this file as a script under the functions' Python,
which finds this package only in the bundle. So the package is imported inside functions, and never its `tools`.
"""

import json
import os
import re
import sys
import traceback
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, NoReturn

# This stands in for every secret and variable whose value only a deployed stack has.
PLACEHOLDER = "placeholder"

_MISSING_MODULE = (
    "Add it to src/processor/requirements.txt, and run `make setup`. "
    "If it is your own code, add its path to `include` under [handlers] in inbox.toml."
)
_NETWORK_EVENTS = ("socket.connect", "socket.getaddrinfo")
# Lambda's Python needs these shared libraries itself, so they are sure to be there.
_IN_LAMBDA = re.compile(r"lib(c|m|dl|rt|pthread|resolv|util|gcc_s|stdc\+\+|z|ssl|crypto|sqlite3|python[\d.]+)\.so")


def answer(load: Callable[[list[str]], object]) -> NoReturn:
    """Call `load`, print its result or its ConfigError for the parent process, and exit.

    Meanwhile `secret()` returns the secret's environment variable, or else a placeholder. `load` is given a list that
    collects the names of the secrets that the handlers ask for.
    """
    from webhook_inbox.api import handler_secrets
    from webhook_inbox.errors import ConfigError

    secrets: list[str] = []

    def lookup(name: str) -> str:
        secrets.append(name)
        return os.environ.get(handler_secrets.variable(name), PLACEHOLDER)

    handler_secrets.provide(lookup)
    try:
        with redirect_stdout(sys.stderr):
            reply = {"result": load(secrets)}
    except ConfigError as error:
        reply = {"error": str(error)}
    print("\n" + json.dumps(reply), flush=True)
    os._exit(0)  # A thread that the handlers started must not keep the process alive.


def describe_failure(error: Exception, is_shown: Callable[[Path], bool]) -> str:
    """Format an error of the handlers' import, with only the frames whose file `is_shown` accepts."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_shown(Path(frame.filename))]
    lines = traceback.format_list(frames) + traceback.format_exception_only(error)
    if isinstance(error, ModuleNotFoundError):
        lines.append(_MISSING_MODULE)
    return "".join(lines).strip()


def _import_from_bundle(secrets: list[str]) -> str | None:
    """Import the handlers from the bundle in the working directory. Raises ConfigError if Lambda could not.

    If the import failed after it asked for something that only a deployed function has, it might succeed in Lambda.
    Then return a description of the failure. The script's arguments name the variables that hold a placeholder.
    """
    from webhook_inbox.errors import ConfigError

    bundle = Path.cwd()
    importable = [Path(entry) for entry in sys.path]
    unavailable = [f"the variable {name}" for name in sys.argv[1:]]

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _NETWORK_EVENTS:
            unavailable.append("the network")
        elif event == "ctypes.dlopen":
            _hide_library(arguments[0], bundle)

    def is_shown(file: Path) -> bool:
        return file.is_relative_to(bundle) and not file.is_relative_to(bundle / "webhook_inbox")

    sys.addaudithook(audit)
    try:
        # The user's requirements may have changed the versions of the libraries that the processor itself imports.
        import webhook_inbox.processor.handler  # noqa: F401
        from webhook_inbox.processor.invoke.user_code import load_app

        _check_listings(load_app(bundle), bundle)
        _refuse_modules_outside(importable)
    except Exception as error:
        failure = describe_failure(error, is_shown)
        unavailable += [f'the secret "{name}"' for name in secrets]
        fails_anywhere = isinstance(error, ImportError | NameError | SyntaxError | FileNotFoundError | ConfigError)
        if fails_anywhere or not unavailable:
            raise ConfigError(f"The handlers do not import from the bundle:\n{failure}") from None
        return f"They stopped at:\n{failure}\nThe build could not give them {', '.join(dict.fromkeys(unavailable))}."
    return None


def _hide_library(name: str | Path | None, bundle: Path) -> None:
    """Make ctypes fail to load a library that only this machine has, as it would in Lambda."""
    if not name:  # With no name, ctypes opens the running program itself.
        return
    file = Path(os.fsdecode(name))
    is_bundled = file.is_relative_to(bundle) or any(
        (folder / file.name).exists() for folder in (bundle, bundle / "lib")
    )
    if not is_bundled and not _IN_LAMBDA.match(file.name):
        raise OSError(
            f"{file.name} is not in the bundle, and Lambda may not have it. "
            "Use a package whose wheel holds it, or put a copy that was built for Lambda in src/processor/lib."
        )


def _check_listings(app: Any, bundle: Path) -> None:
    """Raise ConfigError unless the `@app.catch_up` functions match the sources' tables, in every environment."""
    import msgspec

    from webhook_inbox.catch_up.checks import listing_mistakes
    from webhook_inbox.config import Config
    from webhook_inbox.errors import ConfigError

    configs = msgspec.json.decode((bundle / "inbox.json").read_bytes(), type=dict[str, Config]).values()
    mistakes = [mistake for config in configs for mistake in listing_mistakes(app, config, configs)]
    if mistakes:
        raise ConfigError("\n".join(dict.fromkeys(mistakes)))


def _refuse_modules_outside(folders: list[Path]) -> None:
    """Raise if a module was imported from outside `folders`, by a change to `sys.path`. Lambda will not have it."""
    for name, module in list(sys.modules.items()):
        file = Path(os.path.normpath(getattr(module, "__dict__", {}).get("__file__") or ""))
        if file.is_absolute() and file != Path(__file__) and not any(map(file.is_relative_to, folders)):
            raise ModuleNotFoundError(f"{name} was imported from {file}, which is outside the bundle.")


if __name__ == "__main__":
    sys.path.insert(0, str(Path.cwd()))
    answer(_import_from_bundle)
