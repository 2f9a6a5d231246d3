"""Supplies what a project gets from the installed library: its starting files, and a wheel of the library itself.

A project keeps that wheel in vendor/, because the library is on no package index, and a path on this machine would be
of no use to the project's CI.
"""

import base64
import hashlib
import io
import zipfile
from importlib import metadata
from pathlib import Path

from webhook_inbox.errors import ConfigError

NAME = "webhook-inbox"
PACKAGE = Path(__file__).resolve().parents[2]
# A wheel keeps the files for projects in this folder of the package. A checkout has them at the repository's root.
PACKAGED = "tools/project/scaffold/project"
ROOT = PACKAGE / PACKAGED if (PACKAGE / PACKAGED).is_dir() else PACKAGE.parents[1]

PINS = "requirements.txt"
LICENSE = "LICENSE"
TEMPLATE = "template.yaml"
# `inbox upgrade` merges the template, and replaces the rest of these files.
LIBRARY_FILES = (
    TEMPLATE,
    *(
        f"src/{function}/{name}"
        for function in ("receiver", "processor", "watchdog")
        for name in ("app.py", "Makefile")
    ),
)
# `inbox init` writes these files once, and `inbox upgrade` leaves them alone.
USER_FILES = (
    "samconfig.toml",
    "src/processor/requirements.txt",
    "tests/test_handlers.py",
    "events/receiver.json",
    "events/processor.json",
    "events/watchdog.json",
)

_WHEEL = b"Wheel-Version: 1.0\nGenerator: webhook-inbox\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def version() -> str:
    return metadata.version(NAME)


def read(*names: str) -> dict[str, bytes]:
    return {name: (ROOT / name).read_bytes() for name in names}


def files_in(folder: Path) -> list[Path]:
    """List a folder's files by relative path. Bytecode is left out, and so are hidden files such as `.env`."""
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return sorted(path for path in paths if not any(part.startswith((".", "__pycache__")) for part in path.parts))


def wheel_name() -> str:
    return f"{_stem()}-py3-none-any.whl"


def pack_wheel() -> bytes:
    """Pack the installed library as a wheel. The bytes are reproducible, so `inbox upgrade` can tell if it changed."""
    files = _contents()
    record = f"{_stem()}.dist-info/RECORD"
    lines = [f"{path},sha256={_digest(content)},{len(content)}\n" for path, content in files.items()]
    files[record] = "".join([*lines, f"{record},,\n"]).encode()
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path, content in files.items():
            entry = zipfile.ZipInfo(path)  # The default date, in 1980, keeps the bytes the same each time.
            entry.external_attr = 0o100644 << 16  # This mode marks an ordinary file that anyone may read.
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def template_in(wheel: Path) -> str:
    """Return the template.yaml inside a wheel of any release."""
    try:
        with zipfile.ZipFile(wheel) as archive:
            [path] = [path for path in archive.namelist() if path.endswith(f"/project/{TEMPLATE}")]
            return archive.read(path).decode()
    except (zipfile.BadZipFile, ValueError):
        raise ConfigError(f"{wheel} is damaged. Restore it from version control.") from None


def _contents() -> dict[str, bytes]:
    """Return every file of the wheel except RECORD, by its path in the archive."""
    package, info = PACKAGE.name, f"{_stem()}.dist-info"
    files = {f"{package}/{path.as_posix()}": (PACKAGE / path).read_bytes() for path in files_in(PACKAGE)}
    for path, content in read(*LIBRARY_FILES, *USER_FILES, PINS, LICENSE).items():
        files[f"{package}/{PACKAGED}/{path}"] = content
    for path in ("METADATA", "entry_points.txt", "licenses/LICENSE"):
        files[f"{info}/{path}"] = (metadata.distribution(NAME).read_text(path) or "").encode()
    files[f"{info}/WHEEL"] = _WHEEL
    # The wheel format recommends that the .dist-info folder comes last.
    return dict(sorted(files.items(), key=lambda file: (file[0].startswith(info), file[0])))


def _stem() -> str:
    return f"{PACKAGE.name}-{version()}"


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
