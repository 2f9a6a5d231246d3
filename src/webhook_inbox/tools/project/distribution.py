"""The files that the library hands to projects. They are the repository's own, which the wheel carries."""

import base64
import hashlib
import io
import zipfile
from importlib import metadata
from pathlib import Path

from webhook_inbox.errors import ConfigError

NAME = "webhook-inbox"
PACKAGE = Path(__file__).resolve().parents[2]
PACKAGED = "tools/project/scaffold/project"  # Where the wheel has them. A checkout has them at its root.
ROOT = PACKAGE / PACKAGED if (PACKAGE / PACKAGED).is_dir() else PACKAGE.parents[1]

PINS = "requirements.txt"
LICENSE = "LICENSE"
TEMPLATE = "template.yaml"
# `inbox upgrade` replaces these, and merges the template.
LIBRARY_FILES = (
    TEMPLATE,
    *(
        f"src/{function}/{name}"
        for function in ("receiver", "processor", "watchdog")
        for name in ("app.py", "Makefile")
    ),
)
# These are the user's from the day that they are written.
USER_FILES = (
    "samconfig.toml",
    "src/processor/requirements.txt",
    "tests/test_handlers.py",
    "events/receiver.json",
    "events/processor.json",
    "events/watchdog.json",
)


def version() -> str:
    return metadata.version(NAME)


def read(*names: str) -> dict[str, bytes]:
    return {name: (ROOT / name).read_bytes() for name in names}


def files_in(folder: Path) -> list[Path]:
    """Relative paths, without bytecode or hidden files: a `.env` must not travel."""
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return sorted(path for path in paths if not any(part.startswith((".", "__pycache__")) for part in path.parts))


_WHEEL = b"Wheel-Version: 1.0\nGenerator: webhook-inbox\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def wheel_name() -> str:
    return f"{_stem()}-py3-none-any.whl"


def pack_wheel() -> bytes:
    """The same library gives the same bytes, so that `inbox upgrade` can tell when nothing changed."""
    files = _contents()
    record = f"{_stem()}.dist-info/RECORD"
    lines = [f"{path},sha256={_digest(content)},{len(content)}\n" for path, content in files.items()]
    files[record] = "".join([*lines, f"{record},,\n"]).encode()
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path, content in files.items():
            entry = zipfile.ZipInfo(path)  # Dated 1980
            entry.external_attr = 0o100644 << 16  # An ordinary, readable file
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def template_in(wheel: Path) -> str:
    """The template that a wheel of any release hands out."""
    try:
        with zipfile.ZipFile(wheel) as archive:
            [path] = [path for path in archive.namelist() if path.endswith(f"/project/{TEMPLATE}")]
            return archive.read(path).decode()
    except (zipfile.BadZipFile, ValueError):
        raise ConfigError(f"{wheel} is damaged. Restore it from version control.") from None


def _contents() -> dict[str, bytes]:
    package, info = PACKAGE.name, f"{_stem()}.dist-info"
    files = {f"{package}/{path.as_posix()}": (PACKAGE / path).read_bytes() for path in files_in(PACKAGE)}
    for path, content in read(*LIBRARY_FILES, *USER_FILES, PINS, LICENSE).items():
        files[f"{package}/{PACKAGED}/{path}"] = content
    for path in ("METADATA", "entry_points.txt", "licenses/LICENSE"):
        files[f"{info}/{path}"] = (metadata.distribution(NAME).read_text(path) or "").encode()
    files[f"{info}/WHEEL"] = _WHEEL
    return dict(sorted(files.items(), key=lambda file: (file[0].startswith(info), file[0])))


def _stem() -> str:
    return f"{PACKAGE.name}-{version()}"


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
