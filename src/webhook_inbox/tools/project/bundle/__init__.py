"""Builds one function's folder, its bundle, for `sam build`. SAM's own Python builder would strip the bytecode."""

import json
import os
import platform
import re
import shutil
import sys
from pathlib import Path

from packaging.version import Version

from webhook_inbox.api import handler_secrets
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
    # The watchdog needs cryptography and PyJWT to check that the sources' public keys are usable.
    "Watchdog": _EVERYWHERE | {"cryptography", "pyjwt", "tzdata"},
}
# These parts of the package run only on a person's machine, so no bundle has them.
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
    files = _files_to_copy(folder)
    if function == "Receiver":
        dependencies.slim_for_receiver(out)
    elif function == "Processor":
        dependencies.add_for_processor(out)
        for module in included:
            files |= {file.relative_to(module.parent): file for file in sources.shipped_files(module)}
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
        _check_imports(project, python, out, variables or {})


def _check_version(project: Project) -> None:
    written_by = project.template_version()
    if written_by != distribution.version():
        raise ConfigError(
            f"template.yaml was written by Webhook Inbox {written_by}, "
            f"but {distribution.version()} is installed. Run `inbox upgrade`, or install the template's version."
        )


def _check_policies(project: Project, function: str) -> None:
    """Refuse `Policies` beside a `Role`. The deploy would succeed, and the function would lack the permissions."""
    if {"Policies", "Role"} <= project.template()["Resources"].get(function, {}).get("Properties", {}).keys():
        raise ConfigError(
            f"template.yaml: {function}: SAM ignores Policies on a function that has a Role. "
            f"Write them as statements of {function}Role's policy."
        )


def _check_platform(project: Project) -> None:
    """Refuse another architecture or runtime. Lambda would take the bundle, and fail to load its compiled libraries."""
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
    """Require each environment in samconfig.toml to pass its own name as the stack's `Environment` parameter.

    Without the parameter the stack cannot be created. With another name, it would use another environment's settings.
    """
    for name in project.sam_environments():
        overrides = str(project.sam(name).get("parameter_overrides", ""))
        told = re.search(r"\bEnvironment(?:,ParameterValue)?\W+([\w-]+)", overrides)
        if not told or told[1] != name:
            raise ConfigError(
                f"samconfig.toml: {name}: its stack would not be told its environment. "
                f'Add "Environment={name}" to parameter_overrides under [{name}.deploy.parameters].'
            )


def _files_to_copy(folder: Path) -> dict[Path, Path]:
    """Return the files of a function's folder and of this package, each keyed by its path in the bundle."""
    files = {file.relative_to(folder): file for file in sources.files_in(folder) if file != folder / "Makefile"}
    for path in distribution.files_in(distribution.PACKAGE):
        if Path(path.parts[0]).stem not in TOOLS:
            files[distribution.PACKAGE.name / path] = distribution.PACKAGE / path
    return files


def _place_entry_point(project: Project, files: dict[Path, Path], out: Path) -> None:
    """Add the processor's entry point as inbox_entry_point.py. Keep it as app.py too, unless that name is taken."""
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
    """Return the top-level import names that the bundle has so far."""
    return {path.name.partition(".")[0] for path in out.iterdir()}


def _copy(files: dict[Path, Path], out: Path) -> None:
    """Copy `files` into the bundle. Raises ConfigError if a user's module has the name of an installed one."""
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


def _check_imports(project: Project, python: str, bundle: Path, variables: Variables) -> None:
    """Raise ConfigError unless the handlers import from the bundle alone. Warn if this machine cannot tell."""
    if not _has_layers(project):
        _refuse_psycopg_without_libpq(bundle)
    doubt = _why_not_importable_here(project) or _import_handlers(python, bundle, variables)
    if doubt:
        print(f"Not checked: whether the handlers import from the bundle. {doubt}", file=sys.stderr)


def _has_layers(project: Project) -> bool:
    template = project.template()
    return "Layers" in template["Globals"]["Function"] | template["Resources"]["Processor"]["Properties"]


def _refuse_psycopg_without_libpq(bundle: Path) -> None:
    """Look for libpq directly, since an application may import psycopg only when it first connects."""
    if (bundle / "psycopg").is_dir() and not any(bundle.rglob("libpq*.so*")):
        raise ConfigError(
            "psycopg needs the library libpq, which Lambda does not have. "
            "Write psycopg[binary] in src/processor/requirements.txt."
        )


def _why_not_importable_here(project: Project) -> str | None:
    library, version = platform.libc_ver()
    if (platform.machine(), library) != ("x86_64", "glibc") or Version(version) < Version(GLIBC):
        return f"That takes Linux on x86_64, with glibc {GLIBC} or later."
    if _has_layers(project):
        return "They may need the processor's layers, which are only in AWS."
    return None


def _import_handlers(python: str, bundle: Path, variables: Variables) -> str | None:
    """Run probe.py on the bundle. If the import failed in a way that it might not in Lambda, return what happened."""
    # Lambda will have none of this machine's variables, so the probe inherits only those that stand in for secrets.
    secrets = {name: value for name, value in os.environ.items() if name.startswith(handler_secrets.variable(""))}
    unknown = [name for name, value in variables.items() if value is None]
    command = [python, "-I", "-S", "-B", probe.__file__, *unknown]  # -I and -S hide this machine's packages.
    with inspection.offline(secrets, variables) as env:
        env |= {"AWS_LAMBDA_FUNCTION_NAME": "Processor", "LAMBDA_TASK_ROOT": str(bundle)}
        doubt: str | None = inspection.run_probe(command, bundle, env)
    return doubt
