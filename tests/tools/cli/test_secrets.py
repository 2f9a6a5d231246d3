"""secret, handler-secret, connect and verify."""

import json

import pytest

from tests.support import SHOP, deliver, signed
from tests.tools.cli.conftest import invoke
from webhook_inbox.aws.secrets_manager import Secret
from webhook_inbox.runtime import cache
from webhook_inbox.senders.declare.catalogue import entry
from webhook_inbox.senders.verify.keys import generate_key
from webhook_inbox.tools.admin.keys import MAX_KEYS
from webhook_inbox.tools.local.invocation import event_for

TOML = SHOP + "".join(f'[sources.{name}]\nsender = "{name}"\n' for name in ("paytr", "svix", "sendgrid"))


def secrets(inbox, source="shop"):
    return [key.secret for key in inbox.engine.keys(source)]


def status_with(inbox, secret, event_id="e1"):
    return inbox.post(signed(inbox, {"id": event_id}, secret=secret)).status


@pytest.mark.parametrize("piped", ['a"b\\c$HOME=', 'a"b\\c$HOME=\n', '\ufeffa"b\\c$HOME=\r\n'])
def test_a_key_is_stored_exactly_but_for_its_newline(inbox, run, piped):
    result = run("secret", "set", "shop", input=piped)

    assert secrets(inbox)[0] == 'a"b\\c$HOME='
    assert ("Dropped the trailing newline" in result.stderr) == piped.endswith("\n")
    assert "HOME" not in result.output + run("secret", "list").output + run("secret", "list", "--json").output


def test_a_new_key_works_once_the_command_ends_though_a_forgery_has_just_refreshed_the_cache(inbox, run):
    assert status_with(inbox, "forged") == 401

    run("secret", "set", "shop", input="new")

    assert status_with(inbox, "new") == 200


@pytest.mark.parametrize(
    ("source", "piped", "said"),
    [
        ("shop", "", "empty"),
        ("shop", " \n", "empty"),
        ("shop", "hunter2 \n", "space"),
        ("shop", "hunter2\nhunter3\n", "several lines"),
        ("shop", "hunter2".encode("utf-16"), "UTF-8"),
        ("svix", "hunter2!", "Copy all of it"),
        ("paytr", "hunter2", "salt"),
    ],
)
def test_an_ill_formed_key_is_refused_and_not_quoted(inbox, run, source, piped, said):
    before = secrets(inbox, source)

    result = run("secret", "set", source, input=piped, code=2)

    assert said in result.stderr
    assert "hunter2" not in result.output
    assert secrets(inbox, source) == before


@pytest.mark.parametrize(
    "command",
    ["secret set shop hunter2", "connect shop hunter2", "handler-secret set a hunter2", "handler-secret set a=hunter2"],
)
def test_a_secret_as_an_argument_is_refused_and_not_quoted(run, command):
    assert "hunter2" not in run(*command.split(), code=2).output


def test_named_parts_come_from_further_lines_or_further_prompts(inbox, run, request):
    [part] = inbox.engine.config.source("paytr").sender.parts
    run("secret", "set", "paytr", input=f"piped\r\n{part}=c2FsdA==\r\n")
    request.getfixturevalue("terminal")
    result = run("secret", "set", "paytr", input="typed\npepper\n")

    stored = [(key.secret, key.parts[part]) for key in inbox.engine.keys("paytr")[:2]]
    assert stored == [("typed", "pepper"), ("piped", "c2FsdA==")]
    assert "pepper" not in result.output


def test_a_pem_key_may_span_lines(inbox, run):
    text = generate_key(entry("sendgrid").sender).secret
    pem = f"-----BEGIN PUBLIC KEY-----\n{text[:64]}\n{text[64:]}\n-----END PUBLIC KEY-----"

    run("secret", "set", "sendgrid", input=pem.replace("\n", "\r\n") + "\r\n")

    assert secrets(inbox, "sendgrid")[0] == pem
    assert "private half" in run("send", "sendgrid", code=2).stderr


def test_the_same_key_twice_is_one_key_and_their_number_is_bounded(inbox, run):
    for number in range(1, MAX_KEYS):
        run("secret", "set", "shop", input=f"key{number}")

    assert run("secret", "set", "shop", "--json", input="key1").lines[0]["added"] is False
    assert "secret retire shop" in run("secret", "set", "shop", input="one more", code=1).stderr
    assert len(secrets(inbox)) == MAX_KEYS


def test_a_rotation_refuses_no_delivery_and_ends_within_the_stated_time(inbox, run):
    [old] = secrets(inbox)
    run("secret", "set", "shop", input="new")
    assert status_with(inbox, old) == 200
    assert [bool(key["last_used_at"]) for key in run("secret", "list", "shop", "--json").lines] == [False, True]
    assert "may still use it" in run("secret", "retire", "shop", code=2).stderr
    inbox.clock.offset += 1
    assert status_with(inbox, "new", "e2") == 200

    assert "within 5m" in run("secret", "retire", "shop").stdout

    inbox.clock.offset += cache.FRESH_FOR + 1
    assert (status_with(inbox, old), status_with(inbox, "new")) == (401, 200)


def test_a_key_has_been_used_if_it_recovered_a_request_from_before_it_was_set(inbox, run):
    [old] = secrets(inbox)
    assert status_with(inbox, "right", "refused") == 401
    inbox.clock.offset += 5
    assert status_with(inbox, old) == 200
    inbox.clock.offset += 5
    run("secret", "set", "shop", input="right")
    run("quarantine", "retry", "shop")

    assert all(key["last_used_at"] for key in run("secret", "list", "shop", "--json").lines)


def test_the_only_key_that_has_worked_is_retired_only_by_its_id(inbox, run):
    [good] = secrets(inbox)
    assert status_with(inbox, good) == 200
    run("secret", "set", "shop", input="mistyped")
    mistyped_id, good_id = (key["key_id"] for key in run("secret", "list", "shop", "--json").lines)

    assert (
        f"mistyped, run `inbox secret retire shop {mistyped_id}" in run("secret", "retire", "shop", "-y", code=2).stderr
    )
    assert f"Only key {good_id} has verified" in run("secret", "retire", "shop", good_id, code=2).stderr
    assert good in secrets(inbox)
    run("secret", "retire", "shop", good_id, "--yes")
    assert secrets(inbox) == ["mistyped"]


def test_the_last_key_goes_only_by_force(inbox, run):
    assert "last key" in run("secret", "retire", "shop", "--yes", code=1).stderr
    assert "hunter2" not in run("secret", "retire", "shop", "hunter2", code=1).output
    assert secrets(inbox)

    run("secret", "retire", "shop", "--force")

    assert secrets(inbox) == []


def test_handler_secrets_are_set_listed_and_removed_by_their_canonical_name(inbox, run):
    stored = Secret(inbox.engine.clients["operator"], inbox.engine.stack.handler_secrets)
    run("handler-secret", "set", "Database-URL", input="first line\n second \n")
    run("handler-secret", "set", "blank", input="\n", code=2)

    assert json.loads(stored.read())["values"] == {"database_url": "first line\n second "}
    assert run("handler-secret", "list").stdout == "database_url\n"
    assert 'Did you mean "database_url"' in run("handler-secret", "remove", "database-uri", code=1).stderr
    run("handler-secret", "remove", "database-url")
    assert json.loads(stored.read())["values"] == {}


def test_connect_takes_the_key_explains_a_refusal_once_and_ends_with_the_first_event(inbox, run, shop, naps):
    deliver(inbox, "earlier")
    inbox.clock.offset += 1
    naps.meanwhile += [lambda: None, *[lambda: status_with(inbox, "wrong")] * 2, lambda: status_with(inbox, "right")]

    result = run("connect", "shop", input="right\n")

    assert "http://127.0.0.1/shop" in result.stdout
    assert result.stderr.count("matches none of its keys") == 1
    assert "inbox secret set shop" in result.stderr
    assert result.stdout.endswith("Connected: shop received an event e1.\n")


def test_connect_gives_up_in_the_end_and_keeps_the_key_that_there_is(inbox, run):
    before = secrets(inbox)

    assert "No event came in 5s" in run("connect", "shop", "--timeout", "5s", code=1).stderr
    assert secrets(inbox) == before


def test_verify_names_the_mistake(inbox, inbox_project, monkeypatch):
    monkeypatch.chdir(inbox_project.root)
    event = json.dumps(event_for(signed(inbox, {"id": "e1"}, secret="hunter2", age=3600)))
    then = ("--at", int(inbox.clock()) - 3600)

    def verify(*options, code, input=event):
        return invoke("verify", "shop", "--event", "-", *options, input=input, code=code).output

    assert "INBOX_SECRET_SHOP is not set" in verify(code=2)
    monkeypatch.setenv("INBOX_SECRET_SHOP", "hunter2")
    assert "is right" in verify(*then, code=0, input=event.encode("utf-8-sig"))
    assert "Refused" in verify(code=1)
    for junk in ("", "[]", "7", '{"id": "e1"}', '{"headers": {"x-signature": 7}}', '{"body": {}, "headers": 7}'):
        assert "not an API Gateway event" in verify(code=2, input=junk)
    monkeypatch.setenv("INBOX_SECRET_SHOP", "hunter2\n")
    assert "whitespace" in verify(*then, code=1)
