"""The commands that make and build a project: init, upgrade and package."""

import shlex
from pathlib import Path

import click

from webhook_inbox.errors import ConfigError
from webhook_inbox.tools.cli import options, output
from webhook_inbox.tools.cli.output import plural
from webhook_inbox.tools.project import Project, scaffold

_NEXT_STEPS = (
    ("make setup", "install it in .venv"),
    ("make test", "run the example test"),
    (".venv/bin/inbox dev", "serve it on this machine"),
    ("sam build && sam deploy", "put it in your AWS account"),
)
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


@click.command()
@click.argument("directory", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@options.json_option
def init(directory: Path, as_json: bool) -> None:
    """It overwrites no file. If DIR is inside a git repository, the deploy workflow goes in the .github folder at the
    top of that repository.
    """
    files = scaffold.init(directory)
    if as_json:
        output.emit({"directory": str(directory), "files": list(map(str, files))})
        return
    for outside in (file for file in files if file.parts[0] == ".."):
        output.say(f"Wrote the workflow {(directory / outside).resolve()}, where GitHub will find it.")
    output.say(f"Wrote {plural(len(files), 'file')} to {directory}. Next:")
    output.say(f"  cd {shlex.quote(str(directory))}")
    for command, purpose in _NEXT_STEPS:
        output.say(f"  {command:<24}", (f"# {purpose}", "dim"))


@click.command()
@options.yes_option
@options.json_option
def upgrade(yes: bool, as_json: bool) -> None:
    """It shows what would change, and asks you to confirm. Your edits to template.yaml are kept, and your other files
    are left alone.
    """
    root = Project.find().root
    difference = scaffold.difference(root)
    if not difference:
        output.result(as_json, {"changed": []}, "The project is up to date.")
        return
    for line in difference.expandtabs().splitlines():
        output.say((line, _DIFF_STYLES.get(line[:1], "")), err=as_json)
    output.confirm("Apply this?", yes)
    changed = list(map(str, scaffold.upgrade(root)))
    next_steps = "Follow the changelog's upgrade steps, run `make test`, then deploy."
    output.result(as_json, {"changed": changed}, f"Changed {', '.join(changed)}. {next_steps}")


@click.command()
@click.option(
    "--s3-bucket", "bucket", metavar="NAME", required=True, help="Upload to this bucket, in the stack's region."
)
@click.option(
    "--out",
    metavar="FILE",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the template here.",
)
@options.account_options
@options.json_option
def package(bucket: str, out: Path, profile: str | None, region: str | None, as_json: bool) -> None:
    """It builds the functions and uploads them to the bucket. It deploys nothing."""
    from webhook_inbox.tools.admin import account  # This loads botocore, which the other commands here do not need.
    from webhook_inbox.tools.project.package import package

    project = Project.find()
    if out.resolve() == project.root / "template.yaml":
        raise ConfigError("--out would overwrite the project's template.yaml. Name another file, such as inbox.json.")
    settings = project.sam()
    profile = profile or settings.get("profile")
    with options.aws_errors_in_words():
        region = account.region_of(account.sign_in(profile, region or settings.get("region")))
    output.note("Building the functions, and uploading them.", "dim")
    package(project, bucket, out, region=region, profile=profile)
    output.result(as_json, {"template": str(out)}, f"Wrote {out}, for {region}. Its functions' code is in {bucket}.")
