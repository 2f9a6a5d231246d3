"""Imports the handlers from the bundle in the working directory. It is run as a script, by the functions' Python."""

import os
import re
import sys
import traceback
from pathlib import Path
from typing import Any

FAILED, UNDECIDED = 1, 3
_CALLS_OUT = ("socket.connect", "socket.getaddrinfo")
# Lambda's Python needs these shared libraries itself, so they are sure to be there.
_IN_LAMBDA = re.compile(r"lib(c|m|dl|rt|pthread|resolv|util|gcc_s|stdc\+\+|z|ssl|crypto|sqlite3|python[\d.]+)\.so")


def _probe(bundle: Path, placeholder: str, stand_ins: list[str]) -> int:
    """`stand_ins` gathers what was asked for that only a deployed function has."""
    own_python = [Path(entry) for entry in sys.path]
    sys.path.insert(0, str(bundle))
    sys.addaudithook(lambda event, _: stand_ins.append("the network") if event in _CALLS_OUT else None)
    sys.addaudithook(lambda event, names: _hide_library(names[0], bundle) if event == "ctypes.dlopen" else None)
    from webhook_inbox.api import handler_secrets
    from webhook_inbox.errors import ConfigError

    def secret(name: str) -> str:
        stand_ins.append(f'the secret "{name}"')
        return os.environ.get(handler_secrets.variable(name), placeholder)

    handler_secrets.provide(secret)
    try:
        import webhook_inbox.processor.handler  # noqa: F401  The user's requirements may have changed what it imports.
        from webhook_inbox.processor.invoke.user_code import load_app

        _check_listings(load_app(bundle), bundle)
        _refuse_modules_outside([bundle, *own_python])
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if _is_theirs(frame.filename, bundle)]
        print(*traceback.format_list(frames), *traceback.format_exception_only(error), sep="", end="")
        if stand_ins and not isinstance(error, ImportError | NameError | SyntaxError | FileNotFoundError | ConfigError):
            print(f"The build could not give them {', '.join(dict.fromkeys(stand_ins))}.")
            return UNDECIDED
        return FAILED
    return 0


def _hide_library(name: str | Path | None, bundle: Path) -> None:
    """Make ctypes fail to load a library that only this machine has, as it would in Lambda."""
    if not name:  # The process itself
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
    import msgspec

    from webhook_inbox.catch_up.listings import mistakes
    from webhook_inbox.config import Config
    from webhook_inbox.errors import ConfigError

    configs = msgspec.json.decode((bundle / "inbox.json").read_bytes(), type=dict[str, Config]).values()
    if found := dict.fromkeys(mistake for config in configs for mistake in mistakes(app, config, configs)):
        raise ConfigError("\n".join(found))


def _is_theirs(file: str, bundle: Path) -> bool:
    return Path(file).is_relative_to(bundle) and not Path(file).is_relative_to(bundle / "webhook_inbox")


def _refuse_modules_outside(folders: list[Path]) -> None:
    """Such a module was reached through `sys.path`, and Lambda will not have it."""
    for name, module in list(sys.modules.items()):
        file = Path(os.path.normpath(getattr(module, "__dict__", {}).get("__file__") or ""))
        if file.is_absolute() and file != Path(__file__) and not any(map(file.is_relative_to, folders)):
            raise ModuleNotFoundError(f"{name} was imported from {file}, which is outside the bundle.")


if __name__ == "__main__":
    status = _probe(Path.cwd(), sys.argv[1], [f"the variable {name}" for name in sys.argv[2:]])
    sys.stdout.flush()
    os._exit(status)  # A thread that the handlers started must not keep the process alive.
