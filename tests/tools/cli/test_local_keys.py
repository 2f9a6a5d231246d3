"""send --local, once a source has been given the key that its sender's page describes."""

import warnings

import pytest

from tests.tools.cli.conftest import invoke
from webhook_inbox.config.inbox_toml import key_variable

ACCOUNTS = {
    "aws-sns": "arn:aws:sns:us-east-1:123456789012:orders",
    "google-pubsub": "push@example.iam.gserviceaccount.com",
    "app-store": "com.example.app",
    "paypal": "1JE84291NB4519234",
}
TOML = "".join(f'[sources.{name}]\nsender = "{name}"\n' for name in (*ACCOUNTS, "netlify"))


@pytest.mark.parametrize("source", ACCOUNTS)
@pytest.mark.parametrize("given_by", ["variable", "command"])
@pytest.mark.soak
def test_a_key_that_only_names_an_account_can_still_sign_locally(inbox, run, monkeypatch, source, given_by):
    if given_by == "variable":
        monkeypatch.setenv(key_variable(source), ACCOUNTS[source])
        inbox.engine.configure(inbox.engine.config)
    else:
        run("secret", "set", source, "--local", input=ACCOUNTS[source])

    assert run("send", source, "--local", "--json").lines[0]["status"] == 200
    assert inbox.engine.keys(source)[0].secret == ACCOUNTS[source]
    assert "has that key already" in run("secret", "set", source, "--local", input=ACCOUNTS[source]).stdout


def test_a_deployed_stack_gets_no_generated_pair_and_send_says_why(inbox, run, monkeypatch):
    monkeypatch.setattr(type(inbox.engine.stack), "is_local", False)

    run("secret", "set", "aws-sns", input=ACCOUNTS["aws-sns"])

    assert inbox.engine.keys("aws-sns")[0].parts == {}
    assert "add --local" in run("send", "aws-sns", code=2).stderr


def test_a_short_key_gives_no_warning_from_pyjwt_in_a_command(run):
    run("secret", "set", "netlify", "--local", input="short")

    with warnings.catch_warnings(action="error"):
        assert invoke("send", "netlify", "--local", "--json").lines[0]["status"] == 200


@pytest.mark.filterwarnings("error::jwt.InsecureKeyLengthWarning")
def test_a_short_key_gives_no_warning_from_pyjwt_in_a_test(inbox, app, monkeypatch):
    monkeypatch.setenv(key_variable("netlify"), "short")
    inbox.engine.configure(inbox.engine.config)

    assert inbox.send("netlify").status == "unhandled"
