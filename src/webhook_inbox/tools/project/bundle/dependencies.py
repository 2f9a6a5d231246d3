"""Puts a function's libraries in its bundle, from wheels for Lambda's platform."""

import gzip
import json
import re
import shutil
import tempfile
import zipfile
from collections.abc import Collection, Iterable, Iterator
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import Any

from webhook_inbox.aws.clients import AMAZON_ROOTS, PROCESSOR_DATA, PROCESSOR_SERVICES
from webhook_inbox.errors import ConfigError
from webhook_inbox.tools.project import distribution, sources
from webhook_inbox.tools.project.bundle.commands import run, uv

# Lambda's Python runtimes run on Amazon Linux 2023, which has this version of glibc.
GLIBC = "2.34"
PLATFORM = f"x86_64-manylinux_{GLIBC.replace('.', '_')}"
INSTALLING = {
    # SAM zips every file with the same date, so bytecode that checked its source's date would be ignored.
    "PYC_INVALIDATION_MODE": "UNCHECKED_HASH",
    # The build rewrites some installed files. If they were links, that would corrupt uv's cache.
    "UV_LINK_MODE": "copy",
}
_MAY_FIND_LINKS = re.compile(r"(?m)^\s*(?:-[fr]|--find-links|--requirement)")
_PINNED = re.compile(r"(?m)^[\w.-]+==\S+")

# The receiver's copy of botocore describes only these operations.
RECEIVER_CALLS = {
    "dynamodb": ("GetItem", "PutItem", "UpdateItem"),
    "s3": ("PutObject",),
    "secretsmanager": ("GetSecretValue",),
}
# This matches Amazon Trust Services' five root certificates, by their labels in botocore's cacert.pem.
_AMAZON_ROOT = re.compile(
    r'# Label: "(?:Amazon Root CA \d|Starfield Services Root Certificate Authority - G2)"\n'
    r".*?(-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----\n)",
    re.DOTALL,
)


def install(libraries: set[str], requirements: Path, root: Path, python: str, out: Path) -> None:
    """Install our `libraries` and the user's `requirements` into `out`.

    Our libraries come at their pinned versions, unless the user's requirements need others. `uv pip install` cannot be
    told to prefer a version, so a first pass only chooses the versions. Both passes read the user's own file, so that
    its indexes and hashes apply.
    """
    ours = [line for line in metadata.requires(distribution.NAME) or [] if re.split(r"[^\w-]", line)[0] in libraries]
    theirs: list[Path] = []
    text = ""
    problem = "The dependencies could not be installed."
    if requirements.exists():
        theirs.append(requirements)
        text = requirements.read_text("utf-8-sig", "replace")
        _refuse_required_hashes(requirements, text)
        problem += f" Each one in {requirements} needs a wheel for Linux on x86_64 that matches its --hash, if any."

    def pip(command: str, *arguments: str | Path) -> None:
        target = ["--quiet", "--python", python, "--python-platform", PLATFORM, "--only-binary", ":all:"]
        run(uv("pip", command, *target, *arguments), stdin="\n".join(ours), env=INSTALLING, cwd=root, problem=problem)

    with tempfile.TemporaryDirectory() as scratch:
        new_wheel = cache(partial(_new_wheel, python, scratch))
        listed = [new_wheel(folder) for folder in sources.local_requirements(requirements, root)]
        # Without --refresh, uv would use its cached copy of a local folder's dependencies, or of a --find-links wheel.
        refresh = ["--refresh"] if listed or _MAY_FIND_LINKS.search(text) else []
        # `uv pip compile` prefers the versions that its output file already has, so that file starts as our pins.
        pins = Path(shutil.copy(distribution.ROOT / distribution.PINS, scratch))
        pip("compile", *refresh, *_allow_building(listed), "--output-file", pins, "-", *theirs)
        wheels = {folder: new_wheel(folder) for folder in sources.local_requirements(pins, root)}
        pins.write_text("\n".join(_PINNED.findall(pins.read_text("utf-8"))), "utf-8")

        into = ["--compile-bytecode", "--target", str(out)]
        wanted = [*refresh, *(f"--requirements={file}" for file in ("-", *theirs))]
        pip("install", *into, *_allow_building(wheels.values()), "--no-editable", "--constraints", pins, *wanted)
        for folder, wheel in wheels.items():
            pip("install", *into, "--no-deps", "--reinstall", wheel)
            _match_source(wheel, folder, out)
    shutil.rmtree(out / "bin", ignore_errors=True)  # These scripts start with the path of this machine's Python.


def _refuse_required_hashes(requirements: Path, text: str) -> None:
    if re.search(r"(?m)^\s*--require-hashes", text):
        raise ConfigError(
            f"{requirements}: remove the line --require-hashes, since the build adds Webhook Inbox's own dependencies, "
            "which have none. Each --hash is checked without it."
        )


def _new_wheel(python: str, scratch: str, folder: Path) -> Path:
    """Build a wheel of a local folder as it is now, since `uv pip install` may take an old one from its cache.

    `uv build` first makes a source distribution, so deleted files do not come back from setuptools' build/ folder.
    """
    built = Path(tempfile.mkdtemp(dir=scratch))
    run(uv("build", "--quiet", "--python", python, "--out-dir", built, folder), problem=f"{folder} does not build.")
    [wheel] = built.glob("*.whl")
    return wheel


def _allow_building(wheels: Iterable[Path]) -> list[str]:
    """Return the uv options that exempt the packages of these wheels from `--only-binary`."""
    return [f"--no-binary={wheel.name.partition('-')[0]}" for wheel in wheels]


def _match_source(wheel: Path, folder: Path, out: Path) -> None:
    """Make the files that a local folder's wheel installed match that folder's source.

    A wheel may leave out templates and data that the tests see, and a wheel that Poetry builds even includes `.env`.
    """
    with zipfile.ZipFile(wheel) as archive:
        packed = set(map(Path, archive.namelist()))
    for path in packed:
        if any(map(sources.NO_SOURCE.fullmatch, path.parts)) and (out / path).is_file():
            (out / path).unlink()
    packages = {path.parts[0] for path in packed if path.suffix == ".py"}
    for package in filter(Path.is_dir, (place / name for name in packages for place in (folder, folder / "src"))):
        for file in sources.shipped_files(package):
            path = file.relative_to(package.parent)
            if path not in packed:
                (out / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, out / path)


def slim_for_receiver(bundle: Path) -> None:
    """Cut the installed libraries down to what the receiver uses, since loading the rest slows its cold start."""
    trim(bundle / "botocore" / "data")
    # dateutil tries to import its module for Windows, which loads ctypes before it fails on Linux.
    (bundle / "dateutil" / "tz" / "win.py").unlink(missing_ok=True)
    (bundle / AMAZON_ROOTS).write_text(amazon_roots(bundle / "botocore"))


def add_for_processor(bundle: Path) -> None:
    """Add short copies of botocore's data and root certificates. The full ones stay, since handlers may need them."""
    full, short = bundle / "botocore" / "data", bundle / PROCESSOR_DATA
    for service in PROCESSOR_SERVICES:
        shutil.copytree(full / service, short / service)
    for file in full.glob("*.json"):
        shutil.copy(file, short)
    _trim_endpoints(short, PROCESSOR_SERVICES)
    (bundle / AMAZON_ROOTS).write_text(amazon_roots(bundle / "botocore"))


def amazon_roots(botocore: Path) -> str:
    """Return Amazon's root certificates in PEM, taken from the botocore package in this folder."""
    return "".join(_AMAZON_ROOT.findall((botocore / "cacert.pem").read_text(encoding="utf-8")))


def trim(data: Path) -> None:
    """Remove from botocore's data folder every service and operation that the receiver does not call."""
    for service in [path for path in data.iterdir() if path.is_dir()]:
        kept = _service_files(service) if service.name in RECEIVER_CALLS else {}
        shutil.rmtree(service)
        for path, content in kept.items():
            _write(path, content)
    _trim_endpoints(data, RECEIVER_CALLS)


def _trim_endpoints(data: Path, kept: Collection[str]) -> None:
    endpoints = json.loads((data / "endpoints.json").read_bytes())
    for partition in endpoints["partitions"]:
        services = partition["services"]
        partition["services"] = {name: services[name] for name in kept if name in services}
    _write(data / "endpoints.json", endpoints)


def _service_files(service: Path) -> dict[Path, Any]:
    """Return a service's model and endpoint rules by path, with only the receiver's operations and their shapes."""
    latest = max(service.iterdir())
    model, rules = (
        json.loads(gzip.decompress((latest / name).read_bytes()), object_hook=_without_documentation)
        for name in ("service-2.json.gz", "endpoint-rule-set-1.json.gz")
    )
    model["operations"] = {name: model["operations"][name] for name in RECEIVER_CALLS[service.name]}
    used: dict[str, Any] = {}
    pending = list(_shape_names(model["operations"]))
    while pending:
        name = pending.pop()
        if name not in used:
            used[name] = model["shapes"][name]
            pending += _shape_names(used[name])
    model["shapes"] = used
    return {latest / "service-2.json": model, latest / "endpoint-rule-set-1.json": rules}


def _without_documentation(node: dict[str, Any]) -> dict[str, Any]:
    if isinstance(node.get("documentation"), str):
        return node | {"documentation": ""}
    return node


def _shape_names(node: Any) -> Iterator[str]:
    """Yield the name of every shape that this part of a service's model refers to."""
    if isinstance(node, dict):
        if isinstance(node.get("shape"), str):
            yield node["shape"]
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from _shape_names(child)


def _write(path: Path, content: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, separators=(",", ":")))
