"""The environment variables of `inbox dev` and its handlers, and the signing keys that they can hold."""

import os
from collections.abc import Mapping
from pathlib import Path

from dotenv import dotenv_values

from webhook_inbox.config import Source
from webhook_inbox.config.inbox_toml import key_variable
from webhook_inbox.errors import ConfigError
from webhook_inbox.senders import Key
from webhook_inbox.tools.isolation import isolated


def apply(root: Path, shell: Mapping[str, str], template: Mapping[str, str], endpoint: str) -> None:
    """Set this process's environment. The shell overrides .env, which overrides the template. AWS gets dummy settings.

    Other threads are running, so the environment is changed in place and never emptied.
    """
    wanted = isolated({**template, **dotenv(root / ".env"), **shell}, endpoint)
    for name in os.environ.keys() - wanted.keys():
        del os.environ[name]
    os.environ.update(wanted)


def dotenv(file: Path) -> dict[str, str]:
    """Read a .env file. `${NAME}` is not expanded: a key may contain it, and it could copy the shell's AWS keys."""
    try:
        values = dotenv_values(file, encoding="utf-8-sig", interpolate=False)
    except UnicodeDecodeError:
        raise ConfigError(".env is not UTF-8 text. Save it again as UTF-8.") from None
    return {name: value for name, value in values.items() if value is not None}


def key_from_environment(source: Source) -> Key | None:
    """Return the key in `INBOX_SECRET_<SOURCE>`, unchecked, with each named part from `INBOX_SECRET_<SOURCE>_<PART>`.

    These variables stand in for Secrets Manager in local mode and in `inbox verify`.
    """
    variable = key_variable(source.name)
    if variable not in os.environ:
        return None
    names = {part: key_variable(f"{source.name}_{part}") for part in source.sender.all_parts}
    parts = {part: os.environ[name] for part, name in names.items() if name in os.environ}
    return Key(id="environment", secret=os.environ[variable], parts=parts)
