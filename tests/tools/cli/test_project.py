"""The commands that need no stack."""

import subprocess
import sys

import click
import pytest

from tests.deploy.shop import edit
from tests.tools.cli.conftest import invoke
from webhook_inbox.senders.declare import catalogue
from webhook_inbox.tools.cli import main

AT_IMPORT = """
import os
from webhook_inbox import App, secret

print("Loading")
assert secret("database-url") and os.environ["AWS_ACCESS_KEY_ID"] == "test" and "AWS_PROFILE" not in os.environ
app = App()

@app.on("payments", "invoice.*", entity="data.object.id")
def fulfil(event): ...
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    invoke("init", tmp_path / "shop")
    monkeypatch.chdir(tmp_path / "shop")
    return tmp_path / "shop"


@pytest.mark.parametrize(
    ("name", "effect", "opposite"), [("import", "do NOT run", "ingest"), ("ingest", "DO run", "import")]
)
def test_import_and_ingest_each_say_that_the_other_does_the_opposite(name, effect, opposite):
    summary = " ".join(invoke(name, "--help").stdout.split("\n\n")[1].split())

    assert effect in summary
    assert f"use `inbox {opposite}`" in summary
    assert summary in " ".join(invoke("--help").stdout.split())


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "webhook_inbox", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)

    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"botocore", "rich", "msgspec", "moto", "pydantic"}


def test_every_command_loads_and_takes_json():
    context = click.Context(main)
    for name in main.list_commands(context):
        command = main.get_command(context, name)
        for leaf in getattr(command, "commands", {name: command}).values():
            assert "--json" in leaf.get_help(click.Context(leaf)), name


def test_outside_a_project_a_command_says_how_to_make_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    assert "inbox init DIR" in invoke("status", code=2).stderr


def test_upgrade_shows_the_difference_and_applies_it_only_on_a_yes(project):
    entry_point = project / "src/receiver/app.py"
    ours = entry_point.read_text()
    entry_point.write_text(ours + "# an edit\n")

    assert "-# an edit" in invoke("upgrade", code=2).stdout
    assert invoke("upgrade", "--yes", "--json").lines == [{"changed": ["src/receiver/app.py"]}]
    assert entry_point.read_text() == ours
    assert "up to date" in invoke("upgrade").stdout
    assert "already has" in invoke("init", project, code=2).stderr


def test_check_loads_handlers_with_dummy_keys_and_placeholder_secrets(project, monkeypatch):
    (project / "src/processor/handlers.py").write_text(AT_IMPORT)
    with (project / "inbox.toml").open("a") as sources:
        sources.write('[sources.projects]\nsender = "yapl"\n')
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "the-users-own")
    monkeypatch.setenv("AWS_PROFILE", "production")

    result = invoke("check", "--json")

    assert [(route["pattern"], route["handler"]) for route in result.lines] == [("invoice.*", "fulfil")]
    assert "projects has no handler" in result.stderr


def test_check_gives_handlers_the_templates_variables(project):
    declared = "          INBOX_HANDLER_SECRETS:"
    edit(project / "template.yaml", declared, f"          KIND: paid\n          HOST: !ImportValue db\n{declared}")
    pattern = '"{KIND}.{HOST}.{INBOX_ENVIRONMENT}".format_map(os.environ)'
    (project / "src/processor/handlers.py").write_text(AT_IMPORT.replace('"invoice.*"', pattern))

    [route] = invoke("check", "--json", "--config-env", "staging").lines

    assert route["pattern"] == "paid.placeholder.staging"


@pytest.mark.parametrize(
    ("handlers", "said"),
    [
        (AT_IMPORT.replace('"payments"', '"paymnets"'), 'fulfil: inbox.toml has no source "paymnets"'),
        ("from webhook_inbox import secret\nint(secret('port'))", "set INBOX_HANDLER_SECRET_PORT"),
        ("def broken(:", "SyntaxError"),
        ("raise SystemExit", "ended or hung"),
    ],
)
def test_check_fails_with_the_cause(project, handlers, said):
    (project / "src/processor/handlers.py").write_text(handlers)

    assert said in invoke("check", code=2).stderr


def test_senders_lists_them_all_and_describes_one():
    assert {"stripe", "yapl"} <= {line["name"] for line in invoke("senders", "--json").lines}
    assert "Signing secret" in invoke("senders", "Stripe").stdout
    assert 'Did you mean "stripe"' in invoke("senders", "strpe", code=2).stderr


def test_a_sender_keeps_its_released_fields_in_json_and_in_a_pipe():
    released = ["name", "title", "algorithm", "secret", "steps", "evidence", "retries", "unsigned", "note"]
    [github] = invoke("senders", "github", "--json").lines
    piped = dict(line.split("\t") for line in invoke("senders", "github").stdout.splitlines())

    assert list(github)[: len(released)] == released
    assert (github["catch_up"], github["batch"], github["window"]) == (True, False, "")
    assert github["tenant"] == "`body:installation.id`"
    assert piped == {field: value for field, value in github.items() if value} | {"catch_up": "yes"}


def test_a_terminal_shows_all_that_is_known_of_each_sender_within_its_width(terminal, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")

    for sender in invoke("senders", "--json").lines:
        shown = invoke("senders", sender["name"]).stdout
        words = " ".join(shown.split())

        del sender["steps"]
        for text in (*sender.values(), *catalogue.entry(sender["name"]).steps):
            assert isinstance(text, bool) or " ".join(text.split()) in words
        assert ("A batch becomes separate events." in words) == sender["batch"]
        assert ("Signs the URL Yes." in words) == sender["signs_url"]
        assert ("Catch-up Built in" in words) == sender["catch_up"]
        assert all(len(line) <= 80 or len(line[20:].split()) == 1 for line in shown.splitlines())


def test_a_terminal_labels_a_senders_facts_in_plain_words(terminal):
    words = " ".join(invoke("senders", "stripe").stdout.split())

    for fact in ("Signing key Workbench", "Checked by HMAC-SHA256", "Window 5m", "Tenant field `body:account`"):
        assert fact in words
    assert "Signature in `header:Stripe-Signature`, after `v1=`, in hex" in words
    assert "Not covered" not in words


def test_senders_can_be_searched():
    def found(*words):
        return {line["name"] for line in invoke("senders", *words, "--json").lines}

    assert found("GOOGLE") == {"google-calendar", "google-drive", "google-pubsub"}
    assert found("Mercado", "Pago") == {"mercado-pago"}
    assert found("jwt-es256") == found("apple") == {"app-store"}


def test_package_refuses_before_it_builds(project, monkeypatch):
    monkeypatch.setenv("PATH", "")
    command = ("package", "--s3-bucket", "code", "--out")

    assert "would overwrite" in invoke(*command, "template.yaml", code=2).stderr
    assert "SAM CLI is not on PATH" in invoke(*command, "inbox.json", code=2).stderr
    assert "not a region" in invoke(*command, "inbox.json", "--region", "EU West", code=2).stderr
