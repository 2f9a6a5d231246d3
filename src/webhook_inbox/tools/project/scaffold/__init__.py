"""Writes a new project, and brings an older one up to the installed library."""

import difflib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

from webhook_inbox.errors import ConfigError
from webhook_inbox.tools.project import Project, distribution
from webhook_inbox.tools.project.scaffold.merge import merge

# These files of a new project come from the folder `files`. Each key is a path in the project.
_STARTERS = {
    "Makefile": "Makefile",
    "README.md": "README.md",
    ".gitignore": "gitignore",
    "inbox.toml": "inbox.toml",
    "src/processor/handlers.py": "handlers.py",
}
_FILES = Path(__file__).with_name("files")
# A role's or a function's name has at most 64 characters, so a stack's name must leave room for suffixes.
_NAME_LENGTH = 30


def init(directory: Path) -> list[Path]:
    """Write a deployable project, and return its files. Nothing that exists is overwritten."""
    folder = directory.resolve()
    repository = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder)
    stack = _stack_name(repository, folder)
    files = _library_files() | distribution.read(*distribution.USER_FILES) | _workflow(repository, folder, stack)
    files |= {path: (_FILES / name).read_bytes() for path, name in _STARTERS.items()}
    files["samconfig.toml"] = re.sub(rb'(?<=stack_name = ")webhook-inbox', stack.encode(), files["samconfig.toml"])
    if taken := [path for path in files if (folder / path).resolve().exists()]:
        raise ConfigError(
            f"{directory} already has {', '.join(taken[:3])}. Name a new folder, "
            "or run `inbox upgrade` in a project that exists."
        )
    return _write(directory, files)


def difference(root: Path) -> str:
    """Return what `upgrade` would change, as a unified diff. The diff is empty if the project is up to date."""
    return "".join(_diff(root / path, path, new) for path, new in _changes(root).items())


def upgrade(root: Path) -> list[Path]:
    """Replace the files that the library owns, merge the template, and return the files that changed."""
    return _write(root, _changes(root))


def _library_files() -> dict[str, bytes]:
    vendored = {
        f"vendor/{distribution.wheel_name()}": distribution.pack_wheel(),
        "vendor/pins.txt": (distribution.ROOT / distribution.PINS).read_bytes(),
    }
    return distribution.read(*distribution.LIBRARY_FILES) | vendored


def _changes(root: Path) -> dict[str, bytes | None]:
    """Return the new content of each file that an upgrade changes. None means that the file is removed."""
    if root.resolve() == distribution.ROOT:  # The library's own checkout is always up to date.
        return {}
    old_wheels = sorted(root.glob("vendor/webhook_inbox-*.whl"))
    wanted: dict[str, bytes | None] = {**_library_files()}
    wanted[distribution.TEMPLATE] = _merged_template(root, old_wheels)
    # Old wheels are removed last. If this run fails before the template is written, the next one merges from them.
    for old in old_wheels:
        wanted.setdefault(old.relative_to(root).as_posix(), None)
    return {path: new for path, new in wanted.items() if _diff(root / path, path, new)}


def _merged_template(root: Path, old_wheels: list[Path]) -> bytes:
    """Return the new template with the user's edits, which are found by comparing with the old wheel's template."""
    file = root / distribution.TEMPLATE
    new = (distribution.ROOT / distribution.TEMPLATE).read_text("utf-8")
    if not file.exists():
        return new.encode()
    project = Project(root)
    version = project.template_version()
    bases = [distribution.template_in(old) for old in old_wheels if old.name.split("-")[1] == version]
    if not bases and version != distribution.version():
        raise ConfigError(
            f"Nothing was changed: vendor/ has no wheel of version {version}, which wrote template.yaml, so your edits "
            "cannot be told from the rest. Restore that wheel from version control, "
            "or move template.yaml away to get a new one."
        )
    merged = merge(bases[0] if bases else new, project.read(distribution.TEMPLATE), new)
    if b"\r\n" in file.read_bytes():
        merged = merged.replace("\n", "\r\n")
    return merged.encode()


def _diff(file: Path, path: str, new: bytes | None) -> str:
    old = file.read_bytes() if file.exists() else None
    if file.suffix == ".whl":
        return _wheel_change(path, old, new)
    before, after = ((content or b"").decode("utf-8-sig", "replace").splitlines() for content in (old, new))
    return "".join(f"{line}\n" for line in difflib.unified_diff(before, after, path, path, lineterm=""))


def _wheel_change(path: str, old: bytes | None, new: bytes | None) -> str:
    if old == new:
        return ""
    if new is None:
        return f"Remove {path}\n"
    if old is None:
        return f"Add {path}\n"
    return f"Replace {path}\n"


def _workflow(repository: Path, folder: Path, stack: str) -> dict[str, bytes]:
    """Return the deploy workflow by its path, which is at the top of the repository since GitHub looks only there.

    If the project is a subfolder, the file is named after the stack, so as not to clash with the application's own.
    """
    name = "deploy.yml" if folder == repository else f"{stack}.yml"
    file = repository / ".github/workflows" / name
    text = (_FILES / "deploy.yml").read_text("utf-8").replace("webhook-inbox", stack)
    where = json.dumps(folder.relative_to(repository).as_posix(), ensure_ascii=False)
    return {os.path.relpath(file, folder): text.replace("working-directory: .", f"working-directory: {where}").encode()}


def _stack_name(repository: Path, folder: Path) -> str:
    """Name the stack after the repository and the folder, so that a second project does not deploy over the first."""
    name = folder.name
    if folder != repository:
        name = f"{repository.name[: _NAME_LENGTH // 2]} {name}"
    words = "-".join(re.findall(r"[a-z0-9]+", name.lower()))[:_NAME_LENGTH].strip("-")
    if not words[:1].isalpha():  # A stack's name must start with a letter.
        return f"inbox-{words}".strip("-")
    return f"{words.removesuffix('-inbox')}-inbox"


def _write(root: Path, files: Mapping[str, bytes | None]) -> list[Path]:
    try:
        for path, content in files.items():
            if content is None:
                (root / path).unlink()
            else:
                (root / path).parent.mkdir(parents=True, exist_ok=True)
                (root / path).write_bytes(content)
    except OSError as error:
        raise ConfigError(f"Cannot write {error.filename}: {error.strerror}. Name a writable folder.") from None
    return sorted(map(Path, files))
