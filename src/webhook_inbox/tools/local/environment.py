"""The environment of `inbox dev` and its handlers: the shell's, over .env, over template.yaml's, and none of AWS."""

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
    """Other threads are running, so the environment is never emptied on the way."""
    wanted = isolated({**template, **dotenv(root / ".env"), **shell}, endpoint)
    for name in os.environ.keys() - wanted.keys():
        del os.environ[name]
    os.environ.update(wanted)


def dotenv(file: Path) -> dict[str, str]:
    """`${NAME}` is not expanded: a key may hold those characters, and it could copy the shell's AWS keys."""
    try:
        values = dotenv_values(file, encoding="utf-8-sig", interpolate=False)
    except UnicodeDecodeError:
        raise ConfigError(".env is not UTF-8 text. Save it again as UTF-8.") from None
    return {name: value for name, value in values.items() if value is not None}


def key_from_environment(source: Source) -> Key | None:
    """`INBOX_SECRET_<SOURCE>`, with `INBOX_SECRET_<SOURCE>_<PART>` for each named part. It is not checked."""
    variable = key_variable(source.name)
    if variable not in os.environ:
        return None
    names = {part: key_variable(f"{source.name}_{part}") for part in source.sender.all_parts}
    parts = {part: os.environ[name] for part, name in names.items() if name in os.environ}
    return Key(id="environment", secret=os.environ[variable], parts=parts)
