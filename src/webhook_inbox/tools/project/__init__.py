"""Reads a project, which is the folder that holds inbox.toml, samconfig.toml, template.yaml and the handlers."""

import re
import tomllib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from webhook_inbox.api.app import App
from webhook_inbox.config import DEFAULT_ENVIRONMENT, Config, compile_environments, inbox_toml
from webhook_inbox.errors import ConfigError, suggest
from webhook_inbox.processor.invoke.user_code import load_app
from webhook_inbox.tools.project import sources


@dataclass
class Project:
    root: Path

    @classmethod
    def find(cls, start: Path | None = None) -> Self:
        """Return the project that contains `start`, or else the working directory."""
        start = (start or Path.cwd()).resolve()
        for folder in (start, *start.parents):
            if (folder / "inbox.toml").is_file():
                return cls(folder)
        raise ConfigError("No inbox.toml here or above. Change to a project, or make one with `inbox init DIR`.")

    @property
    def handlers_folder(self) -> Path:
        return self.root / "src" / "processor"

    @property
    def included(self) -> list[Path]:
        """The packages and modules that `[handlers] include` names. Each goes into the bundle under its own name."""
        return sources.included(self._toml("inbox.toml"), self.root, self.handlers_folder)

    @property
    def local_requirements(self) -> list[Path]:
        """The folders on this machine that the processor's requirements.txt installs from."""
        return list(sources.local_requirements(self.handlers_folder / "requirements.txt", self.root))

    def source_files(self) -> list[Path]:
        """List every Python file of the handlers' own code. Raises ConfigError if `include` is wrong."""
        places = (self.handlers_folder, *self.included, *self.local_requirements)
        return [path for place in places for path in sources.files_in(place) if path.suffix == ".py" and path.exists()]

    def load_app(self) -> App:
        """Import the handlers into this process. They can import the same code of the user's as in a bundle."""
        required = [module for folder in self.local_requirements for module in sources.modules_of(folder)]
        # src/processor is kept off `sys.path`, where its app.py would hide the application's own `app` from its tests.
        sources.make_importable([*required, *self.included, *sources.beside_handlers(self.handlers_folder)])
        return load_app(self.handlers_folder)

    def config(self, environment: str = DEFAULT_ENVIRONMENT) -> Config:
        return self.environments.get(environment, self.environments[DEFAULT_ENVIRONMENT])

    def compiled(self) -> bytes:
        """Return every environment's configuration, checked, as the inbox.json that bundles carry."""
        return compile_environments(self.environments)

    def sam(self, environment: str = DEFAULT_ENVIRONMENT) -> dict[str, Any]:
        """Return the parameters that `sam deploy --config-env` would read from samconfig.toml."""
        environments = self.sam_environments()
        if environment not in environments:
            raise ConfigError(
                f'samconfig.toml has no environment "{environment}".{suggest(environment, environments)} '
                f"It has: {', '.join(environments)}."
            )
        shared, deploy = (environments[environment].get(command, {}) for command in ("global", "deploy"))
        return {**shared.get("parameters", {}), **deploy.get("parameters", {})}

    def stack_names(self) -> dict[str, str]:
        return {environment: self.sam(environment).get("stack_name", "") for environment in self.sam_environments()}

    def template(self) -> dict[str, Any]:
        """Parse template.yaml, with short tags such as `!Ref` turned into their long form."""
        from webhook_inbox.tools.project.cloudformation import parse_template  # Most commands need no YAML parser.

        return parse_template(self.read("template.yaml"))

    def template_version(self) -> str:
        """Return the version of the library that wrote template.yaml."""
        return str(self.template().get("Metadata", {}).get("WebhookInbox", {}).get("Version", "unknown"))

    @cached_property
    def environments(self) -> dict[str, Config]:
        environments = inbox_toml.read(self._toml("inbox.toml"))
        for name in environments.keys() - {DEFAULT_ENVIRONMENT}:
            known = self.sam_environments()
            if name not in known:
                raise ConfigError(
                    f'inbox.toml: env.{name}: samconfig.toml has no environment "{name}".'
                    f"{suggest(name, known)} It has: {', '.join(known)}."
                )
        return environments

    def sam_environments(self) -> dict[str, Any]:
        return {name: table for name, table in self._toml("samconfig.toml").items() if isinstance(table, dict)}

    def _toml(self, name: str) -> dict[str, Any]:
        text = self.read(name)
        try:
            return tomllib.loads(text)
        except tomllib.TOMLDecodeError as error:
            number = re.search(r"line (\d+)", str(error))
            lines = text.split("\n")
            line = lines[int(number[1]) - 1] if number else lines[-1]  # An error at the end of the file names no line.
            raise ConfigError(
                f"{name} is not valid TOML: {error}, in {line!a}. "
                'Write setting = "value", with plain spaces and straight quotes.'
            ) from None

    def read(self, name: str) -> str:
        try:
            return (self.root / name).read_text(encoding="utf-8-sig")
        except FileNotFoundError:
            raise ConfigError(f"{name} is missing from {self.root}. `inbox init DIR` writes one.") from None
        except UnicodeDecodeError:
            raise ConfigError(f"{name} is not UTF-8 text. Save it again as UTF-8.") from None


def own_code(project: Project) -> frozenset[str]:
    """Return the top-level import names of the user's code in src/processor, `include` and local requirements."""
    beside = sources.modules_in(project.handlers_folder)
    names = {path.stem for path in beside if path.name != sources.ENTRY_POINT}
    names.update(path.stem for path in project.included)
    for folder in project.local_requirements:
        names.update(sources.import_names_of(folder))
    return frozenset(names)


def last_saves(files: Iterable[Path]) -> dict[Path, int]:
    """Return when each file was last modified, leaving out those that do not exist."""
    saves = {}
    for file in files:
        with suppress(OSError):  # The file is optional, or an editor has removed it in order to write it again.
            saves[file] = file.stat().st_mtime_ns
    return saves
