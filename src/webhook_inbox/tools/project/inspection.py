"""Loads the handlers offline, in a process of their own, so that their imports can reach no AWS account."""

import json
import os
import socket
import subprocess
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

from webhook_inbox.api import handler_secrets
from webhook_inbox.api.app import App, Limits, Route
from webhook_inbox.config import Config
from webhook_inbox.errors import ConfigError
from webhook_inbox.tools.project import Project
from webhook_inbox.tools.project.checks import check, likely_mistakes

# Lambda gives a function's start 10 seconds, and a laptop with a cold disk may need several times that.
LOAD_WITHIN = 60
ENDED = "The handlers' process ended or hung while they were being imported. Move such work into a handler."
MISSING_MODULE = (
    "Add it to src/processor/requirements.txt, and run `make setup`. "
    "If it is your own code, add its path to `include` under [handlers] in inbox.toml."
)
PLACEHOLDER = "placeholder"

Variables = Mapping[str, str | None]
"""The handlers' variables in template.yaml. None stands for a value that only a deployed stack has."""


def load_checked(project: Project, config: Config) -> App:
    """Raises only ConfigError, with the frames of the user's own code if that is what failed."""
    try:
        app = project.load_app()
        check(app, config, project.environments.values())
    except ConfigError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = project.source_files()
        theirs = [frame for frame in frames if Path(frame.filename) in own]
        lines = (*traceback.format_list(theirs), *traceback.format_exception_only(error))
        hint = MISSING_MODULE if isinstance(error, ModuleNotFoundError) else ""
        raise ConfigError(f"The handlers do not load:\n{''.join(lines)}{hint}".strip()) from None
    return app


@contextmanager
def offline(inherited: Mapping[str, str], variables: Variables) -> Iterator[dict[str, str]]:
    """The environment of a process that imports the handlers. What it inherits outranks the template."""
    from webhook_inbox.tools.isolation import isolated  # The child does not pay for botocore.

    declared = {name: PLACEHOLDER if value is None else value for name, value in variables.items()}
    with socket.socket() as nowhere:  # Bound and not listening, so a call to AWS is refused at once.
        nowhere.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{nowhere.getsockname()[1]}"
        yield isolated({**declared, **inherited}, endpoint) | {"AWS_MAX_ATTEMPTS": "1"}


class Inspection(NamedTuple):
    routes: list[dict[str, Any]]
    warnings: list[str]


def routes(project: Project, environment: str, variables: Variables | None = None) -> list[dict[str, Any]]:
    return inspect(project, environment, variables).routes


def inspect(project: Project, environment: str, variables: Variables | None = None) -> Inspection:
    """Raises ConfigError if the handlers do not load, or do not fit inbox.toml."""
    with offline(os.environ, variables or {}) as env:
        try:
            child = subprocess.run(
                [sys.executable, "-B", "-P", "-m", __name__, environment],
                cwd=project.root,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                timeout=LOAD_WITHIN,
            )
            answer = json.loads(child.stdout.splitlines()[-1])
        except (subprocess.TimeoutExpired, ValueError, IndexError):
            raise ConfigError(ENDED) from None
    if isinstance(answer, str):
        raise ConfigError(answer)
    return Inspection(*answer)


def _answer(project: Project, environment: str) -> Inspection | str:
    faked = set()

    def lookup(name: str) -> str:
        variable = handler_secrets.variable(name)
        if variable not in os.environ:
            faked.add(variable)
        return os.environ.get(variable, PLACEHOLDER)

    handler_secrets.provide(lookup)
    try:
        with redirect_stdout(sys.stderr):
            app = load_checked(project, project.config(environment))
        described = [_described(route, app.limits_of(route)) for route in app.routes]
        return Inspection(described, likely_mistakes(app, project))
    except ConfigError as error:
        hint = f'\nOffline, secret() gave "{PLACEHOLDER}". For another value, set {", ".join(sorted(faked))}.'
        return f"{error}{hint if faked else ''}"


def _described(route: Route, limits: Limits) -> dict[str, Any]:
    return {
        "source": route.source,
        "pattern": route.pattern,
        "handler": route.label,
        "name": route.handler,
        "attempts": route.retry.attempts,
        "timeout": route.timeout,
        "entity": route.entity.path if route.entity else None,
        "ignored": route.is_ignored,
        "rate": limits.interval and 1 / limits.interval,
        "concurrency": limits.concurrency,
        "delay": route.delay or None,
        "debounce": route.debounce and route.debounce.quiet,
        "debounce_max": route.debounce and route.debounce.longest,
    }


if __name__ == "__main__":
    print("\n" + json.dumps(_answer(Project(Path.cwd()), sys.argv[1])), flush=True)
    os._exit(0)  # A thread that the handlers started must not keep the process alive.
