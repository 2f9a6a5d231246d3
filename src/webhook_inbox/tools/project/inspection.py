"""Finds out about the handlers in a child process, where their imports can reach no AWS account."""

import json
import os
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from webhook_inbox.api import handler_secrets
from webhook_inbox.api.app import App, Limits, Route
from webhook_inbox.api.match import Cue
from webhook_inbox.config import Config
from webhook_inbox.errors import ConfigError
from webhook_inbox.tools.project import Project, checks, probe

# Lambda gives a function's start 10 seconds, and a laptop with a cold disk may need several times that.
LOAD_WITHIN = 60
ENDED = "The handlers' process ended or hung while they were being imported. Move such work into a handler."

Variables = Mapping[str, str | None]
"""The handlers' variables in template.yaml. None stands for a value that only a deployed stack has."""


class Inspection(NamedTuple):
    routes: list[dict[str, Any]]
    warnings: list[str]


def inspect(project: Project, environment: str, variables: Variables | None = None) -> Inspection:
    """Return the project's routes and warnings. Raises ConfigError if the handlers do not load or fit inbox.toml."""
    with offline(os.environ, variables or {}) as env:
        return Inspection(*run_probe([sys.executable, "-B", "-P", "-m", __name__, environment], project.root, env))


def routes(project: Project, environment: str, variables: Variables | None = None) -> list[dict[str, Any]]:
    """Return one row for each route, as `inbox check --json` prints it."""
    return inspect(project, environment, variables).routes


def with_cues(routes: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Add to the rows one for each type that a `cancel_on` or a `wait_for` names, since those events are needed too."""
    matches = (match for route in routes for match in (*route["cancel_on"], route["wait_for"]) if match)
    cues = [{"source": each["source"], "pattern": type, "ignored": False} for each in matches for type in each["types"]]
    return routes + cues


@contextmanager
def offline(inherited: Mapping[str, str], variables: Variables) -> Iterator[dict[str, str]]:
    """Yield environment variables under which every call to AWS fails. `inherited` outranks `variables`."""
    from webhook_inbox.tools.isolation import isolated  # The child imports this module too, and needs no botocore.

    declared = {name: probe.PLACEHOLDER if value is None else value for name, value in variables.items()}
    with socket.socket() as nowhere:  # The socket is bound and does not listen, so a connection is refused at once.
        nowhere.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{nowhere.getsockname()[1]}"
        yield isolated({**declared, **inherited}, endpoint) | {"AWS_MAX_ATTEMPTS": "1"}


def run_probe(command: Sequence[str], cwd: Path, env: Mapping[str, str]) -> Any:
    """Run a child process that ends in `probe.answer`. Return its result, or raise its ConfigError."""
    try:
        child = subprocess.run(
            command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, timeout=LOAD_WITHIN
        )
        reply = json.loads(child.stdout.splitlines()[-1])
    except (subprocess.TimeoutExpired, ValueError, IndexError):
        raise ConfigError(ENDED) from None
    if "error" in reply:
        raise ConfigError(reply["error"])
    return reply["result"]


def load_checked(project: Project, config: Config) -> App:
    """Import the handlers in this process, and check them against `config`. Every failure is a ConfigError."""
    try:
        app = project.load_app()
        checks.check(app, config, project.environments.values())
    except ConfigError:
        raise
    except Exception as error:
        own_files = project.source_files()
        failure = probe.describe_failure(error, lambda file: file in own_files)
        raise ConfigError(f"The handlers do not load:\n{failure}") from None
    return app


def _inspect_in_child(secrets: list[str]) -> Inspection:
    """Inspect the project in the working directory, for the environment that the process's argument names."""
    project = Project(Path.cwd())
    try:
        app = load_checked(project, project.config(sys.argv[1]))
    except ConfigError as error:
        unset = sorted({handler_secrets.variable(name) for name in secrets} - os.environ.keys())
        if not unset:
            raise
        hint = f'Offline, secret() gave "{probe.PLACEHOLDER}". For another value, set {", ".join(unset)}.'
        raise ConfigError(f"{error}\n{hint}") from None
    described = [_described(route, app.limits_of(route)) for route in app.routes]
    return Inspection(described, checks.likely_mistakes(app, project))


def _described(route: Route, limits: Limits) -> dict[str, Any]:
    quiet, longest = route.debounce or (None, None)
    return {
        "source": route.source,
        "pattern": route.pattern,
        "handler": route.label,
        "name": route.handler,
        "attempts": route.retry.attempts,
        "timeout": route.timeout,
        "entity": route.entity.path if route.entity else None,
        "ignored": route.is_ignored,
        "rate": 1 / limits.interval if limits.interval else None,
        "tenant_rate": 1 / limits.tenant_interval if limits.tenant_interval else None,
        "concurrency": limits.concurrency,
        "delay": route.delay or None,
        "debounce": quiet,
        "debounce_max": longest,
        "cancel_on": _matches(route.cancel_on),
        "wait_for": next(iter(_matches(route.wait_for)), None),
        "wait_max": route.wait_max or None,
    }


def _matches(cues: Sequence[Cue]) -> list[dict[str, Any]]:
    grouped = groupby(cues, key=lambda cue: (cue.source, cue.path))
    return [
        {"source": source, "types": [cue.pattern for cue in its], "entity": path} for (source, path), its in grouped
    ]


if __name__ == "__main__":
    probe.answer(_inspect_in_child)
