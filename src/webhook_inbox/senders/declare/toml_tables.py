"""Checks a TOML table against a Struct. Every refusal names the key and the fix."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar, get_args, get_type_hints

import msgspec

from webhook_inbox.errors import ConfigError, suggest

S = TypeVar("S", bound=msgspec.Struct)
TomlTable = dict[str, Any]

_FIXES = {"object": " Write a table with its name in the heading, as in [sources.payments].", "str": " Use quotes."}


def convert(table: TomlTable, kind: type[S], known: Sequence[str] = ()) -> S:
    """Convert a table to `kind`. For an unknown key, the error suggests from `known`, or else the Struct's fields."""
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).replace("`", "").partition(" - at $.")
    key = re.split(r"\W", path)[0]
    kinds = get_type_hints(kind)
    if key not in kinds:
        key = problem.partition("unknown field ")[2]
        known = known or list(kinds)
        hint = suggest(key, known) or f" The settings here are: {', '.join(known)}."
        raise ConfigError(f'unknown setting "{key}".{hint}')
    if choices := ", ".join(f'"{choice}"' for choice in dict.fromkeys(_choices(kinds[key]))):
        problem = f"{table[key]!r} is not one of {choices}"
    fix = "".join(fix for expected, fix in _FIXES.items() if problem.startswith(f"Expected {expected}"))
    raise ConfigError(f'"{key}": {problem}.{fix}')


@contextmanager
def within(place: str) -> Iterator[None]:
    """Turn a mistake inside the block into a ConfigError whose message starts with `place`."""
    try:
        yield
    except (ValueError, ConfigError) as error:
        raise ConfigError(f"{place}: {error}") from None


def _choices(kind: Any) -> list[str]:
    """Return the strings that a Literal type allows, however deeply it is nested."""
    if isinstance(kind, str):
        return [kind]
    return [choice for part in get_args(kind) for choice in _choices(part)]
