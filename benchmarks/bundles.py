"""Builds a project with a source for every sender, its functions, and the usual ones to compare them with."""

import shutil
from pathlib import Path

from webhook_inbox.senders.declare import catalogue
from webhook_inbox.tools.project import Project
from webhook_inbox.tools.project.bundle.commands import run, uv
from webhook_inbox.tools.project.bundle.dependencies import INSTALLING

HERE = Path(__file__).parent
ROOT = HERE.parent
_OTHERS = """
[sources.payments]
sender = "stripe"

[sources.kept]
sender = "stripe"
keep = ["id", "type", "data.object.lines.data.*.amount"]

[sources.kept-sku]
sender = "timestamped"
keep = ["sku", "order.line.sku"]

[sources.listed]
sender = "timestamped"

[sources.listed.catch_up]

[sources.masked]
sender = "stripe"
mask = ["data.object.customer_email", "data.object.lines.data.*.description"]
"""
# This does what the usual processor's handler does, and imports no more.
_ONE_HANDLER = """
from webhook_inbox import App

app = App()


@app.on("stripe")
def handle(event):
    pass
"""


def write_project(root: Path) -> Project:
    """Write a project with a source named after each built-in sender. There are over 50."""
    tables = (
        f'[sources.{name}]\nsender = "{name}"\nurl = "https://hooks.example.com/{name}"\n'
        for name in catalogue.builtin()
    )
    copy_project(root)
    (root / "inbox.toml").write_text("\n".join(tables) + _OTHERS)
    shutil.copy(HERE / "handlers.py", root / "src" / "processor")
    return Project(root)


def write_small_project(root: Path) -> Project:
    copy_project(root)
    (root / "inbox.toml").write_text('[sources.stripe]\nsender = "stripe"\n')
    (root / "src" / "processor" / "handlers.py").write_text(_ONE_HANDLER)
    return Project(root)


def copy_project(root: Path) -> Project:
    """Copy the repository's own project."""
    for function in ("receiver", "processor", "watchdog"):
        shutil.copytree(ROOT / "src" / function, root / "src" / function)
    for name in ("inbox.toml", "samconfig.toml", "template.yaml"):
        shutil.copy(ROOT / name, root)
    return Project(root)


def build_usual(function: str, python: str, out: Path, *, bytecode: bool) -> None:
    """Build a usual function with our versions of the libraries. `sam build` would ship it without bytecode."""
    shutil.copytree(HERE / "usual" / function, out)
    install = uv("pip", "install", "--quiet", "--python", python, "--target", out)
    wanted = ["--constraint", str(ROOT / "requirements.txt"), "aws-lambda-powertools", "boto3"]
    compiling = ["--compile-bytecode"] if bytecode else []
    run([*install, *wanted, *compiling], env=INSTALLING, problem="The usual function could not be built.")
