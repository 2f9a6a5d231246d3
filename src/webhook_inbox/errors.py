"""Errors meant for a person: each message names the cause and the fix."""

from collections.abc import Iterable


class ConfigError(Exception):
    """A mistake in inbox.toml, the handlers or a command's use. Commands exit with 2."""


class InvalidInput(ConfigError, ValueError):
    """A tenant's name or key cannot be used. The message quotes no key, so it can be shown to the customer."""


class InboxError(Exception):
    """Something that was asked for could not be done. Commands exit with 1."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return ' Did you mean "x"?' for the choice nearest to `word`, or an empty string if none is near."""
    import difflib  # difflib is imported here, since only a mistake needs it.

    nearest = difflib.get_close_matches(word.lower(), list(choices), n=1)
    return f' Did you mean "{nearest[0]}"?' if nearest else ""
