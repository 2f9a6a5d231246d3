"""The build ships the very packages that requirements.txt asks for, or refuses."""

import ctypes.util
import hashlib
import json
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from webhook_inbox.tools.local.resources import offline_variables
from webhook_inbox.tools.project import Project, inspection
from webhook_inbox.tools.project.bundle.commands import find_python

from .shop import edit, run, write
from .test_own_code import HANDLERS, PYPROJECT, SOURCE, build, hooks  # noqa: F401

pytestmark = pytest.mark.deploy

# The default index has a package of this name and version too, and Webhook Inbox does not depend on it.
NAME, VERSION = "iniconfig", "2.0.0"
POETRY = """
[tool.poetry]
name = "orders"
version = "1"
description = ""
authors = []

[tool.poetry.dependencies]
iniconfig = {version = "2.0.0", optional = true}

[tool.poetry.extras]
settings = ["iniconfig"]

[build-system]
requires = ["poetry-core"]
build-backend = "poetry.core.masonry.api"
"""


@pytest.fixture
def project(hooks):  # noqa: F811
    write(hooks / "src/processor", {"handlers.py": "from webhook_inbox import App\napp = App()"})
    return hooks


@pytest.fixture
def wheel(tmp_path):
    """A company's own package, in the folder of an index."""
    file = tmp_path / "index" / NAME / f"{NAME}-{VERSION}-py3-none-any.whl"
    file.parent.mkdir(parents=True)
    about = f"{NAME}-{VERSION}.dist-info"
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(f"{NAME}/__init__.py", "OWNER = 'us'")
        archive.writestr(f"{about}/METADATA", f"Metadata-Version: 2.1\nName: {NAME}\nVersion: {VERSION}\n")
        archive.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{about}/RECORD", "")
    return file


@pytest.fixture
def index(wheel):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=wheel.parents[1])) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def require(project, *lines):
    write(project, {"src/processor/requirements.txt": "\n".join(lines)})


@pytest.mark.parametrize("option", ["--extra-index-url {index}", "--find-links {index}/iniconfig/", "-f {folder}"])
def test_a_package_comes_from_the_users_own_index_though_the_default_one_has_its_name(project, wheel, index, option):
    digest = hashlib.sha256(wheel.read_bytes()).hexdigest()
    hashed = f" \\\n    --hash=sha256:{digest}" if "extra" in option else ""
    require(project, option.format(index=index, folder=wheel.parent), f"{NAME}=={VERSION}{hashed}")
    build(project)
    assert (project / "out" / NAME / "__init__.py").read_text() == "OWNER = 'us'"


def test_a_wheel_that_was_replaced_under_its_name_is_shipped_as_it_is_now(project, wheel):
    require(project, f"--find-links {wheel.parent}", f"{NAME}=={VERSION}")
    build(project, "earlier")
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.writestr(f"{NAME}/added.py", "")
    build(project)
    assert (project / "out" / NAME / "added.py").exists()


@pytest.mark.parametrize("requirement", [f"{NAME}=={VERSION}", "xmltodict==1.0.0"])
def test_a_wrong_hash_stops_the_build_even_for_a_library_that_the_inbox_needs_too(project, requirement):
    require(project, f"{requirement} --hash=sha256:{'0' * 64}")
    assert "Hash mismatch" in build(project, status=2)


def test_a_file_that_requires_hashes_of_every_package_is_told_what_to_remove(project):
    require(project, "--require-hashes")
    assert "remove the line --require-hashes" in build(project, status=2)


@pytest.mark.parametrize("line", ["../backend[settings]", "-e ../backend[settings]"])
def test_a_folder_that_poetry_describes_is_built_with_its_extras(project, line):
    private = {"backend/orders/.env": "PASSWORD=1", "backend/orders/settings.py~": ""}
    write(project.parent, private | {"backend/pyproject.toml": POETRY, "hooks/src/processor/handlers.py": HANDLERS})
    require(project, line)
    assert build(project) == ""
    assert (project / "out" / NAME).is_dir()
    assert not any((project / path.replace("backend", "out")).exists() for path in private)


def test_a_folder_brings_the_folders_and_the_index_that_it_names(project, index):
    sources = f"""dependencies = ["stock", "{NAME}=={VERSION}"]
        [tool.uv]
        sources = {{stock = {{path = "../stock", editable = true}}, {NAME} = {{index = "ours"}}}}
        index = [{{name = "ours", url = "{index}", explicit = true}}]
    """
    stock = {"stock/pyproject.toml": PYPROJECT.replace('backend"\nversion', 'stock"\nversion'), "stock/stock.py": ""}
    write(project.parent, stock | {"backend/pyproject.toml": PYPROJECT + sources})
    require(project, "../backend")
    build(project)
    assert (project / "out/stock.py").is_file()
    assert (project / "out" / NAME / "__init__.py").read_text() == "OWNER = 'us'"


def test_psycopg_is_built_only_with_its_own_libpq(project):
    require(project, "psycopg")
    assert "Write psycopg[binary]" in build(project, "first", status=2)
    require(project, "psycopg[binary]")
    edit(project / "src/processor/handlers.py", "app = ", "import psycopg\napp = ")
    assert build(project) == ""


def test_a_shared_library_that_only_this_machine_has_stops_the_build(project):
    library = ctypes.util.find_library("bz2")
    loads = f"import ctypes\nctypes.CDLL('libc.so.6')\nctypes.CDLL({library!r})\napp = "
    edit(project / "src/processor/handlers.py", "app = ", loads)
    assert f"OSError: {library} is not in the bundle" in build(project, status=2)


@pytest.mark.parametrize("way", ["include", "requirement"])
def test_the_application_may_be_a_package_called_app(project, way):
    backend = project.parent / "backend"
    (backend / "orders").rename(backend / "app")
    write(project, {"src/processor/handlers.py": HANDLERS.replace("orders", "app")})
    if way == "include":
        write(project, {"inbox.toml": f'[handlers]\ninclude = ["../backend/app"]\n{SOURCE}'})
    else:
        require(project, "../backend")

    assert build(project) == ""

    owner = Project(project)
    module, _, function = owner.template()["Resources"]["Processor"]["Properties"]["Handler"].rpartition(".")
    start = f"from {module} import {function}; import handlers; print(handlers.app.routes[0].pattern)"
    variables = {name: value or "placeholder" for name, value in offline_variables(owner, "default").items()}
    with inspection.offline({}, variables) as environment:
        started = run(find_python(owner), "-S", "-c", start, cwd=project / "out", env=environment)
    assert started.stdout.split()[-1] == b"old"
    assert json.loads((project / "out/own_code.json").read_text()) == ["app", "handlers"]

    edit(project / "template.yaml", f"Handler: {module}.", "Handler: app.")
    assert f"Add `Handler: {module}.handler`" in build(project, "second", status=2)
