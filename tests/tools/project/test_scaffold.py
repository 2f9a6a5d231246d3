import io
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import yaml
from uv import find_uv_bin

from tests.deploy.shop import edit, run, write
from webhook_inbox.errors import ConfigError
from webhook_inbox.tools.project import Project, distribution, scaffold

OLD_WHEEL = "vendor/webhook_inbox-0.0.1-py3-none-any.whl"


@pytest.fixture
def shop(tmp_path):
    scaffold.init(tmp_path / "shop")
    return tmp_path / "shop"


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_init_writes_a_project_and_lists_its_files(tmp_path):
    written = scaffold.init(tmp_path)
    assert set(written) == contents(tmp_path).keys()
    assert Project(tmp_path).config().sources
    assert scaffold.difference(tmp_path) == ""


@pytest.mark.parametrize(
    ("folder", "stack"),
    [
        ("shop", "shop-inbox"),
        ("My Shop_2", "my-shop-2-inbox"),
        ("shop-inbox", "shop-inbox"),
        ("2027", "inbox-2027"),
        ("店", "inbox"),
    ],
)
def test_stacks_are_named_after_the_folder(tmp_path, folder, stack):
    scaffold.init(tmp_path / folder)
    project = Project(tmp_path / folder)
    assert project.sam()["stack_name"] == stack
    assert project.sam("staging")["stack_name"] == f"{stack}-staging"


def test_the_starter_has_one_sender_and_passes_its_own_tests(shop):
    assert [source.sender.name for source in Project(shop).config().sources.values()] == ["stripe"]
    (shop / "tests/test_sample.py").write_text(
        'def test_sample(inbox): assert inbox.send("payments", "invoice.paid").status == "done"'
    )
    assert "3 passed" in run(sys.executable, "-m", "pytest", "tests", cwd=shop).output


def test_in_a_repository_the_workflow_goes_to_the_top_beside_the_others(tmp_path):
    repository = tmp_path / "shop"
    write(repository, {".git/HEAD": "", ".github/workflows/deploy.yml": "mine"})

    written = scaffold.init(repository / "our services/hooks")

    assert Path("../../.github/workflows/shop-hooks-inbox.yml") in written
    workflow = yaml.safe_load((repository / ".github/workflows/shop-hooks-inbox.yml").read_text())
    assert workflow["defaults"]["run"]["working-directory"] == "our services/hooks"
    assert Project(repository / "our services/hooks").sam()["stack_name"] == "shop-hooks-inbox"
    assert (repository / ".github/workflows/deploy.yml").read_text() == "mine"
    assert not (repository / "our services/hooks/.github").exists()
    with pytest.raises(ConfigError, match=r"already has .*shop-hooks-inbox\.yml"):
        scaffold.init(repository / "other/hooks")


def test_init_overwrites_nothing(tmp_path):
    (tmp_path / "Makefile").write_text("mine")
    with pytest.raises(ConfigError, match="already has Makefile"):
        scaffold.init(tmp_path)
    assert contents(tmp_path) == {Path("Makefile"): b"mine"}


def test_init_says_when_it_cannot_write(tmp_path):
    (tmp_path / "notes").write_text("")
    with pytest.raises(ConfigError, match="Cannot write"):
        scaffold.init(tmp_path / "notes")


def make_older(shop, old, new):
    """As if a release 0.0.1 had written the project, with `old` in its template where today's has `new`."""
    template = (shop / "template.yaml").read_text().replace(new, old).replace(distribution.version(), "0.0.1")
    (shop / "template.yaml").write_text(template)
    (shop / "vendor" / distribution.wheel_name()).unlink()
    with zipfile.ZipFile(shop / OLD_WHEEL, "w") as archive:
        archive.writestr("webhook_inbox/scaffold/project/template.yaml", template)
    return shop / "template.yaml"


def test_upgrade_shows_and_replaces_our_files_and_leaves_the_users(shop):
    for name in ("inbox.toml", "samconfig.toml", "Makefile", "src/processor/handlers.py"):
        (shop / name).write_text("# mine\n")
    current = contents(shop)
    make_older(shop, "Timeout: 5 ", "Timeout: 55 ")

    difference = scaffold.difference(shop)
    assert "\n-      Timeout: 5 " in difference
    assert "\n+      Timeout: 55 " in difference
    assert "Remove vendor/webhook_inbox-0.0.1" in difference
    assert contents(shop) != current

    assert len(scaffold.upgrade(shop)) == 3
    assert contents(shop) == current
    assert scaffold.upgrade(shop) == []


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_upgrade_keeps_the_users_edits_and_line_ends(shop, line_end):
    mine = "  Mine: {Value: \u00e9}\n"
    expected = ((shop / "template.yaml").read_text() + mine).replace("\n", line_end).encode()
    template = make_older(shop, "Timeout: 5 ", "Timeout: 55 ")
    template.write_text(template.read_text() + mine, encoding="utf-8-sig", newline=line_end)

    scaffold.upgrade(shop)

    assert template.read_bytes() == expected
    assert scaffold.difference(shop) == ""


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda shop: edit(shop / "template.yaml", "Timeout: 5 ", "Timeout: 9 "), "Watchdog.Properties.Timeout"),
        (lambda shop: edit(shop / "template.yaml", "  Bucket:\n", "  Table:\n"), "repeats Table"),
        (lambda shop: (shop / "template.yaml").write_text(""), "has no Resources"),
        (lambda shop: (shop / OLD_WHEEL).unlink(), "no wheel of version 0.0.1"),
        (lambda shop: (shop / OLD_WHEEL).write_text("version https://git-lfs"), "is damaged"),
    ],
)
def test_an_upgrade_that_could_lose_an_edit_changes_nothing(shop, spoil, message):
    make_older(shop, "Timeout: 5 ", "Timeout: 55 ")
    spoil(shop)
    before = contents(shop)
    with pytest.raises(ConfigError, match=message):
        scaffold.upgrade(shop)
    assert contents(shop) == before


def test_a_checkout_with_windows_line_ends_is_up_to_date(shop):
    template = shop / "template.yaml"
    template.write_bytes(b"\xef\xbb\xbf" + template.read_bytes().replace(b"\n", b"\r\n"))
    assert scaffold.difference(shop) == ""


def test_the_librarys_own_checkout_needs_no_upgrade():
    assert scaffold.difference(Path(__file__).parents[3]) == ""


def test_the_vendored_wheel_installs_and_writes_the_same_project(shop, tmp_path):
    site, vendored = tmp_path / "site", shop / "vendor" / distribution.wheel_name()
    install = [
        "pip",
        "install",
        "--offline",
        "--no-deps",
        "--python",
        sys.executable,
        "--target",
        site,
        vendored,
    ]
    subprocess.run([find_uv_bin(), *install], check=True)
    program = "from webhook_inbox.tools.project import scaffold as s"
    program += "; s.init(s.Path('../again/shop')); print(s.distribution.ROOT)"
    used = subprocess.check_output([sys.executable, "-c", program], cwd=site, text=True)
    assert Path(used.strip()).is_relative_to(site)
    assert contents(tmp_path / "again/shop") == contents(shop)


def test_the_vendored_wheel_holds_no_bytecode():
    assert not any(name.endswith(".pyc") for name in zipfile.ZipFile(io.BytesIO(distribution.pack_wheel())).namelist())
