"""The commands that need no stack: init, upgrade, package and senders."""

import shlex
from pathlib import Path

import click

from webhook_inbox import units
from webhook_inbox.config.catch_up import VENDORS
from webhook_inbox.errors import ConfigError, suggest
from webhook_inbox.senders.declare import catalogue, templates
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
_SENDER_LABELS = {
    "name": "Sender",
    "title": "Service",
    "note": "Note",
    "steps": "To set it up",
    "secret": "Signing key",
    "retries": "Retries",
    "catch_up": "Catch-up",
    "batch": "Batches",
    "tenant": "Tenant field",
    "algorithm": "Algorithm",
    "checked_by": "Checked by",
    "signs_url": "Signs the URL",
    "unsigned": "Not covered",
    "window": "Window",
    "identity": "Identity",
    "evidence": "Kinds of evidence",
    "signature_evidence": "Signature evidence",
    "identity_evidence": "Identity evidence",
}
_WHAT_YES_MEANS = {
    "catch_up": "Built in: the inbox can ask this sender for events that never arrived.",
    "batch": "A batch becomes separate events.",
    "signs_url": "Yes. If a proxy is in front of the inbox, set the source's `url` to what the sender calls.",
}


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


@click.command()
@click.argument("words", metavar="[NAME or WORDS]", nargs=-1)
@options.json_option
def senders(words: tuple[str, ...], as_json: bool) -> None:
    """Give a sender's name to see where to find its key, how to set it up, how its deliveries are checked and told
    apart, and the evidence for that. Any other words are a search, such as "google" or "jwt".
    """
    entries = catalogue.builtin()
    wanted = " ".join(words)
    name = "-".join(wanted.lower().split())
    found = [entries[name]] if name in entries else _search(wanted)
    if not found:
        raise ConfigError(f'No built-in sender "{wanted}".{suggest(name, entries)} `inbox senders` lists them all.')
    if as_json:
        for entry in found:
            output.emit(_summary(entry) | _details(entry))
    elif len(found) == 1:
        _show(found[0])
    else:
        columns = ("name", "title", "algorithm", "evidence")
        rows = [[summary[each] for each in columns] for summary in map(_summary, found)]
        output.table([each.title() for each in columns], rows)


def _search(text: str) -> list[catalogue.Entry]:
    """Return the senders whose name or title has every word. If there are none, search their whole summaries."""
    entries = catalogue.builtin().values()
    words = text.casefold().split()

    def has_words(*texts: str) -> bool:
        return all(word in " ".join(texts).casefold() for word in words)

    named = [entry for entry in entries if has_words(entry.sender.name, entry.title)]
    return named or [entry for entry in entries if has_words(*_summary(entry).values())]


def _show(entry: catalogue.Entry) -> None:
    """Print all that is known of a sender: under labels on a terminal, and under the names of --json in a pipe."""
    fields = _summary(entry) | _details(entry)
    texts = {field: "yes" if value is True else value for field, value in fields.items() if value}
    if not output.on_terminal():
        output.table((), list(texts.items()))
        return
    texts |= {field: meaning for field, meaning in _WHAT_YES_MEANS.items() if field in texts}
    texts["steps"] = "\n".join(f"{number}. {step}" for number, step in enumerate(entry.steps, 1))
    output.labelled({label: texts.get(field, "") for field, label in _SENDER_LABELS.items()})


def _summary(entry: catalogue.Entry) -> dict[str, str]:
    return {
        "name": entry.sender.name,
        "title": entry.title,
        "algorithm": entry.sender.algorithm,
        "secret": entry.secret,
        "steps": " ".join(entry.steps),
        "evidence": ", ".join(entry.evidence),
        "retries": entry.retries,
        "unsigned": entry.uncovered,
        "note": entry.note,
    }


def _details(entry: catalogue.Entry) -> dict[str, str | bool]:
    sender = entry.sender
    return {
        "batch": bool(sender.batch),
        "signs_url": sender.signs_url,
        "catch_up": sender.name in VENDORS,
        "checked_by": entry.signed,
        "window": units.span(sender.window) if sender.timestamp and sender.window else "",
        "identity": entry.identity,
        "tenant": ", else ".join(f"`{field}`" for field in templates.each(sender.tenant)),
        "signature_evidence": entry.basis,
        "identity_evidence": f"{entry.id_evidence.capitalize()}. {entry.id_basis}",
    }
