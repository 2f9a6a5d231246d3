"""Finds the user's code, which lies beside handlers.py, under `[handlers] include`, and in local requirements."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from urllib.parse import unquote

from msgspec import Struct

from webhook_inbox.senders.declare.toml_tables import TomlTable, convert, within

# Files and folders with these names stay out of a bundle: hidden ones such as `.env`, caches and editors' backups.
NO_SOURCE = re.compile(r"\..*|__pycache__|node_modules|#.*#|.*~")
# This finds the folder in lines such as `../backend[postgres]`, `-e ../backend` and `shop @ file:///srv/backend`.
_LOCAL = re.compile(r"(?:-e\s*|--editable[ =]\s*)?(?:[\w.\[\],-]+\s*@\s*)?(?:file:(?://)?)?(?P<path>[^\[;#]+)")
_NESTED = re.compile(r"(?:-r\s*|--requirement[ =]\s*)(?P<path>[^#]+)")
ENTRY_POINT = "app.py"
# The processor's bundle has its entry point under this name too, which leaves `app` free for the user's own package.
BUNDLED_ENTRY_POINT = "inbox_entry_point"
_RESERVED = {"webhook_inbox", BUNDLED_ENTRY_POINT, *sys.stdlib_module_names}


class _HandlersTable(Struct, forbid_unknown_fields=True):
    include: list[str] | str = []


def included(document: TomlTable, root: Path, handlers_folder: Path) -> list[Path]:
    """Return the paths that `[handlers] include` names in inbox.toml. Raises ConfigError if one cannot be bundled."""
    with within("inbox.toml: handlers"):
        entries = convert(document.get("handlers", {}), _HandlersTable).include
        if isinstance(entries, str):
            entries = [entries]
        paths: dict[str, Path] = {}
        for entry in entries:
            with within(f'include: "{entry}"'):
                path = _module_path(root, entry)
                name = path.stem
                if name in _RESERVED or name in (own.stem for own in beside_handlers(handlers_folder)):
                    raise ValueError(f"the processor already has a module called {name}. Rename one of them.")
                if paths.setdefault(name, path) != path:
                    raise ValueError(f"{paths[name]} would also be imported as {name}. Include only one of them.")
        return list(paths.values())


def beside_handlers(handlers_folder: Path) -> list[Path]:
    """List the user's modules and folders in src/processor."""
    paths = sorted(handlers_folder.glob("*"))
    return [path for path in paths if path.name != ENTRY_POINT and (path.is_dir() or path.suffix == ".py")]


def _module_path(root: Path, entry: str) -> Path:
    path = Path(os.path.normpath(root.resolve() / entry.strip()))  # `resolve` would give a link its target's name.
    if not path.exists():
        raise ValueError(f"{path} does not exist. Write the path from the folder of inbox.toml.")
    if root.resolve().is_relative_to(path.resolve()):
        raise ValueError('that folder holds this project. Name the packages inside it, such as "../backend/orders".')
    expected_suffix = "" if path.is_dir() else ".py"
    if not path.stem.isidentifier() or path.suffix != expected_suffix:
        raise ValueError(f"Python cannot import {path.name}. Name a package's folder or a .py file.")
    if next(files_in(path), None) is None:
        raise ValueError(f"{path} is empty. If it is a git submodule, run `git submodule update --init`.")
    return path


def local_requirements(requirements: Path, root: Path) -> Iterator[Path]:
    """Yield the folders that a requirements file installs from. Their paths start at `root`, where `make` runs pip."""
    if not requirements.is_file():
        return
    lines = requirements.read_text("utf-8-sig", "replace").splitlines()
    for line in map(str.strip, lines):
        if nested := _NESTED.match(line):
            yield from local_requirements(requirements.parent / nested["path"].strip(), root)
        elif folder := local_folder(line, root):
            yield folder


def local_folder(requirement: str, root: Path) -> Path | None:
    """Return the folder that one line of a requirements file installs from, or None if it names no folder."""
    found = _LOCAL.match(requirement)
    if not found or not re.search(r"^\.|/", found["path"]):  # A bare name means a package on an index.
        return None
    folder = root / unquote(found["path"]).strip()
    return folder.resolve() if folder.is_dir() else None


def modules_of(folder: Path) -> list[Path]:
    """Return a local requirement's packages in its source folder. The copy that `make setup` installed may be stale."""
    names = sorted(_installed_from(folder))
    return [path for name in names for path in (folder / name, folder / "src" / name) if path.exists()]


def import_names_of(folder: Path) -> set[str]:
    """Return a local requirement's top-level names. An editable install lists no files, so its folder is read too."""
    paths = [*modules_in(folder), *modules_in(folder / "src"), *map(Path, _installed_from(folder))]
    return {path.stem for path in paths} - _RESERVED - {"src", "build"}


def _installed_from(folder: Path) -> set[str]:
    """Return the top-level packages and Python files that this environment has installed from `folder`."""
    names = set()
    for installed in metadata.distributions():
        url = json.loads(installed.read_text("direct_url.json") or "{}").get("url", "")
        if url.startswith("file:") and local_folder(url, folder) == folder:
            names |= {file.parts[0] for file in installed.files or () if file.suffix == ".py"}
    return names


def modules_in(folder: Path) -> list[Path]:
    """List the Python files at the top of a folder, and the folders there that hold any."""
    importable = [path for path in sorted(folder.glob("*")) if path.name.removesuffix(".py").isidentifier()]
    return [path for path in importable if any(file.suffix == ".py" for file in files_in(path))]


def files_in(folder: Path, _above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield every source file below `folder`, or `folder` itself if it is a file. Virtual environments are skipped.

    Links are followed unless they form a loop. A broken link is yielded, so that the build can report it.
    """
    if not folder.is_dir():
        yield folder
        return
    real = folder.resolve()
    if real not in _above and not (folder / "pyvenv.cfg").exists():
        for path in sorted(folder.iterdir()):
            if not NO_SOURCE.fullmatch(path.name):
                yield from files_in(path, (*_above, real))


def shipped_files(module: Path) -> list[Path]:
    """List the files of `module` that go into a bundle.

    Data that git ignores, such as a developer's database or keys, is left out. Ignored Python files stay, since they
    may be generated code.
    """
    files = list(files_in(module))
    data = "\0".join(os.path.relpath(file, module.parent) for file in files if file.suffix != ".py")
    if not data or not shutil.which("git"):
        return files
    command = ["git", "check-ignore", "-z", "--stdin"]
    listed = subprocess.run(command, input=data, cwd=module.parent, capture_output=True, encoding="utf-8").stdout
    ignored = sorted(filter(None, listed.split("\0")))
    if ignored:
        print(f"Left out, since git ignores them: {', '.join(map(ascii, ignored))}", file=sys.stderr)
    return sorted(set(files) - {module.parent / path for path in ignored})


class _Finder:
    """Imports the named packages from their folders, without making their neighbours importable as `sys.path` would."""

    def __init__(self) -> None:
        self.folders: dict[str, str] = {}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [self.folders[name]]) if name in self.folders else None


_FINDER = _Finder()


def make_importable(modules: Iterable[Path]) -> None:
    """Let this process import each of these packages and modules by its own name, as it could in a bundle."""
    _FINDER.folders = {path.stem: str(path.parent.resolve()) for path in modules}
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
