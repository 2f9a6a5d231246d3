"""Finds and runs the programs that the build needs, such as uv and the functions' Python."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from uv import find_uv_bin

from webhook_inbox.errors import ConfigError
from webhook_inbox.tools.project import Project


def uv(*arguments: str | Path) -> list[str | Path]:
    """Return the command line that runs the uv installed with this package."""
    return [find_uv_bin(), *arguments]


def run(
    command: Sequence[str | Path],
    *,
    problem: str,
    stdin: str = "",
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
) -> str:
    """Run `command` and return its output. If it fails, raise ConfigError with `problem` and all that it printed."""
    done = subprocess.run(
        command,
        input=stdin,
        cwd=cwd,
        env={**os.environ, **(env or {})},
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode:
        raise ConfigError(f"{problem}\n{done.stdout}{done.stderr}".strip())
    return done.stdout.strip()


def find_python(project: Project) -> str:
    """Return the path of the Python that the template names. Lambda silently ignores any other version's bytecode."""
    version = project.template()["Globals"]["Function"]["Runtime"].removeprefix("python")
    return run(
        uv("python", "find", "--no-project", f"cpython@{version}"),
        env={"PYENV_VERSION": version},  # pyenv hides the versions that are installed but not selected.
        problem=f"The functions run on Python {version}, and building them needs it too. "
        f"Install it, for example with `.venv/bin/uv python install {version}`.",
    )
