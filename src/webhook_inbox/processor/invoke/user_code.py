"""Tells the user's own code from libraries. In a bundle both lie in one folder, so the build lists the user's."""

import logging
from collections.abc import Iterable
from pathlib import PurePath
from traceback import walk_tb
from types import FrameType

# In the top folder of the processor's bundle: the names under which the user's own code is imported.
OWN_CODE = "own_code.json"

_packages = frozenset({"handlers"})


def declare(packages: Iterable[str]) -> None:
    """Name the user's packages, whose loggers then log from INFO up. Libraries' loggers stay at WARNING."""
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
    """The last line of the user's code that the error came through, such as "orders/models.py:12"."""
    for frame, line in reversed(list(walk_tb(error.__traceback__))):
        if is_users(frame):
            depth = str(frame.f_globals.get("__package__") or "").split(".")
            parts = PurePath(frame.f_code.co_filename).parts[-1 - len(list(filter(None, depth))) :]
            return f"{'/'.join(parts)}:{line}"
    return None
