"""Builds one function's folder for `sam build`, whose own Python builder strips bytecode."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from packaging.version import Version

from webhook_inbox.api import handler_secrets
from webhook_inbox.aws.clients import AMAZON_ROOTS
from webhook_inbox.errors import ConfigError
from webhook_inbox.processor.invoke.user_code import OWN_CODE
from webhook_inbox.runtime.stack import STACK_NAMES
from webhook_inbox.tools.project import Project, distribution, inspection, own_code, probe, sources
from webhook_inbox.tools.project.bundle import dependencies
from webhook_inbox.tools.project.bundle.commands import find_python, run
from webhook_inbox.tools.project.bundle.dependencies import GLIBC
from webhook_inbox.tools.project.inspection import Variables

_EVERYWHERE = {"aws-lambda-powertools", "botocore", "msgspec", "multipart", "webencodings", "xmltodict"}
LIBRARIES = {
    "Receiver": _EVERYWHERE | {"cryptography", "pyjwt"},
    "Processor": _EVERYWHERE | {"boto3", "pydantic", "tzdata"},
    "Watchdog": _EVERYWHERE | {"cryptography", "pyjwt", "tzdata"},  # It checks that public keys are usable.
}
# The parts of this package that run only on a person's machine.
TOOLS = {"__main__", "bundle", "testing", "tools"}


def build(root: Path, function: str, out: Path, variables: Variables | None = None) -> None:
    """Fill `out` with all that `function`, a logical id of the template, needs in Lambda."""
    project = Project(root.resolve())
    configuration, included = project.compiled(), project.included
    _check_version(project)
    _check_policies(project, function)
    _check_platform(project)
    _check_environments(project)
    python = find_python(project)
    folder = project.root / "src" / function.lower()

    dependencies.install(LIBRARIES[function], folder / "requirements.txt", project.root, python, out)
    if function == "Receiver":
        dependencies.trim(out / "botocore" / "data")
        (out / "dateutil" / "tz" / "win.py").unlink(missing_ok=True)  # It loads ctypes, and then fails on Linux.
        (out / AMAZON_ROOTS).write_text(dependencies.amazon_roots(out / "botocore"))
    files = _own_files(folder, included if function == "Processor" else [])
    if function == "Processor":
        _place_entry_point(project, files, out)
    _copy(files, out)
    (out / "inbox.json").write_bytes(configuration)
    (out / STACK_NAMES).write_text(json.dumps(project.stack_names()))
    run(
        [python, "-m", "compileall", "-q", "-f", "--invalidation-mode", "unchecked-hash", "-i", "-"],
        stdin="\n".join(str(out / path) for path in files),
        problem=f"The code of {function} does not compile.",
    )
    if function == "Processor":
        (out / OWN_CODE).write_text(json.dumps(sorted(own_code(project))))
        prove(project, python, out, variables or {})


def _check_version(project: Project) -> None:
    written_by = project.template_version()
    if written_by != distribution.version():
        raise ConfigError(
            f"template.yaml was written by Webhook Inbox {written_by}, "
            f"but {distribution.version()} is installed. Run `inbox upgrade`, or install the template's version."
        )


def _check_policies(project: Project, function: str) -> None:
    """The deploy would succeed, and the function would lack the permissions."""
    if {"Policies", "Role"} <= project.template()["Resources"].get(function, {}).get("Properties", {}).keys():
        raise ConfigError(
            f"template.yaml: {function}: SAM ignores Policies on a function that has a Role. "
            f"Write them as statements of {function}Role's policy."
        )


def _check_platform(project: Project) -> None:
    """Lambda would take the bundle, and then fail to load its compiled libraries."""
    template = project.template()
    shared = template["Globals"]["Function"]
    settings = {"Globals": shared}
    for function in (*LIBRARIES, "Notifier"):
        settings[function] = template["Resources"].get(function, {}).get("Properties", {})
    for place, properties in settings.items():
        if properties.get("Architectures", ["x86_64"]) != ["x86_64"]:
            raise ConfigError(
                f"template.yaml: {place}: the build makes functions only for x86_64. "
                "Write `Architectures: [x86_64]` under Globals, and nowhere else."
            )
        if properties.get("Runtime", shared["Runtime"]) != shared["Runtime"]:
            raise ConfigError(
                f"template.yaml: {place}: the build makes every function for the Runtime under Globals. "
                "Set it there, and nowhere else."
            )


def _check_environments(project: Project) -> None:
    """A stack cannot be created without its environment, and with another's would take that one's settings."""
    for name in project.sam_environments():
        overrides = str(project.sam(name).get("parameter_overrides", ""))
        told = re.search(r"\bEnvironment(?:,ParameterValue)?\W+([\w-]+)", overrides)
        if not told or told[1] != name:
            raise ConfigError(
                f"samconfig.toml: {name}: its stack would not be told its environment. "
                f'Add "Environment={name}" to parameter_overrides under [{name}.deploy.parameters].'
            )


def _own_files(folder: Path, included: list[Path]) -> dict[Path, Path]:
    """Each file that no requirement brings, by its path in the bundle."""
    files = {file.relative_to(folder): file for file in sources.files_in(folder) if file != folder / "Makefile"}
    for module in included:
        files |= {file.relative_to(module.parent): file for file in sources.shipped_files(module)}
    for path in distribution.files_in(distribution.PACKAGE):
        if Path(path.parts[0]).stem not in TOOLS:
            files[distribution.PACKAGE.name / path] = distribution.PACKAGE / path
    return files


def _place_entry_point(project: Project, files: dict[Path, Path], out: Path) -> None:
    """The entry point gets a name of its own. It also stays app.py, unless other code is imported as `app`."""
    entry_point = project.handlers_folder / sources.ENTRY_POINT
    files[Path(f"{sources.BUNDLED_ENTRY_POINT}.py")] = entry_point
    if "app" not in own_code(project) and "app" not in _installed(out):
        return
    if files.get(Path(sources.ENTRY_POINT)) == entry_point:
        del files[Path(sources.ENTRY_POINT)]
    handler = f"{sources.BUNDLED_ENTRY_POINT}.handler"
    if project.template()["Resources"]["Processor"]["Properties"].get("Handler", "app.handler") == "app.handler":
        raise ConfigError(
            "template.yaml: Processor: Lambda would start from your own module called app. "
            f"Add `Handler: {handler}` to its Properties."
        )


def _installed(out: Path) -> set[str]:
    return {path.name.partition(".")[0] for path in out.iterdir()}


def _copy(files: dict[Path, Path], out: Path) -> None:
    """Refuses to mix the user's module with an installed one of the same name."""
    installed = _installed(out)
    for path, file in files.items():
        name = path.parts[0].removesuffix(".py")
        if name in installed and path.parts[1:] in ((), ("__init__.py",)):
            raise ConfigError(
                f"{file} and an installed package would both be imported as {name}. "
                "Rename yours, or remove one of them from the requirements or from `include`."
            )
        try:
            (out / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, out / path)
        except OSError as error:
            fix = " It is a broken link: fix or remove it." if file.is_symlink() and not file.exists() else ""
            raise ConfigError(f"Cannot copy {file} into the bundle: {error.strerror}.{fix}") from None


def prove(project: Project, python: str, bundle: Path, variables: inspection.Variables) -> None:
    """Raises ConfigError if they do not import. Where that cannot be told here, it says so."""
    if not _has_layers(project):
        _refuse_psycopg_without_libpq(bundle)
    if doubt := _obstacle(project) or _import_handlers(python, bundle, variables):
        print(f"Not checked: whether the handlers import from the bundle. {doubt}", file=sys.stderr)


def _has_layers(project: Project) -> bool:
    template = project.template()
    return "Layers" in template["Globals"]["Function"] | template["Resources"]["Processor"]["Properties"]


def _refuse_psycopg_without_libpq(bundle: Path) -> None:
    """Importing the handlers would not show this where psycopg is imported only for the first connection."""
    if (bundle / "psycopg").is_dir() and not any(bundle.rglob("libpq*.so*")):
        raise ConfigError(
            "psycopg needs the library libpq, which Lambda does not have. "
            "Write psycopg[binary] in src/processor/requirements.txt."
        )


def _obstacle(project: Project) -> str:
    library, version = platform.libc_ver()
    if (platform.machine(), library) != ("x86_64", "glibc") or Version(version) < Version(GLIBC):
        return f"That takes Linux on x86_64, with glibc {GLIBC} or later."
    if _has_layers(project):
        return "They may need the processor's layers, which are only in AWS."
    return ""


def _import_handlers(python: str, bundle: Path, variables: inspection.Variables) -> str:
    unknown = [name for name, value in variables.items() if value is None]
    with inspection.offline(_secrets_in(os.environ), variables) as environment:
        try:
            done = subprocess.run(
                [python, "-I", "-S", "-B", probe.__file__, inspection.PLACEHOLDER, *unknown],  # -S: no site-packages
                cwd=bundle,
                env=environment | {"AWS_LAMBDA_FUNCTION_NAME": "Processor", "LAMBDA_TASK_ROOT": str(bundle)},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
                timeout=inspection.LOAD_WITHIN,
            )
        except subprocess.TimeoutExpired:
            raise ConfigError(inspection.ENDED) from None
    if done.returncode not in (0, probe.UNDECIDED):
        hint = inspection.MISSING_MODULE if "ModuleNotFoundError" in done.stdout else ""
        raise ConfigError(f"The handlers do not import from the bundle:\n{done.stdout}{hint}".strip())
    return f"They stopped at:\n{done.stdout}".strip() if done.returncode else ""


def _secrets_in(environment: Mapping[str, str]) -> dict[str, str]:
    """Lambda will have none of this machine's other variables."""
    return {name: value for name, value in environment.items() if name.startswith(handler_secrets.variable(""))}
