"""`inbox connect` for a sender whose key comes in an unsigned request."""

import json

import click
import pytest

from tests.senders.endpoint import post
from webhook_inbox.receiver.candidates import Candidates, candidates_key
from webhook_inbox.senders import Key
from webhook_inbox.senders.compose.sign import compose

TOML = "".join(f'[sources.{name}]\nsender = "{name}"\n' for name in ("notion", "asana"))
pytestmark = pytest.mark.usefixtures("terminal", "without_keys")


@pytest.fixture
def without_keys(inbox):
    inbox.engine.set_keys({"notion": [], "asana": []})


def offer(inbox, secret, source="notion"):
    url = inbox.engine.stack.url(source)
    if source == "asana":
        return inbox.post(post("", {"X-Hook-Secret": secret}, url=url))
    return inbox.post(post(json.dumps({"verification_token": secret}), url=url))


def deliver(inbox, secret, source="notion", id="e1"):
    sender, url = inbox.engine.config.source(source).sender, inbox.engine.stack.url(source)
    return inbox.post(compose(sender, Key("", secret), url=url, now=inbox.clock(), id=id)).status


def noted(inbox, source="notion"):
    return inbox.engine.operator.table.load(Candidates(pk=candidates_key(source))).offered


def secrets(inbox, source="notion"):
    return [key.secret for key in inbox.engine.operator.signing_keys().get(source, [])]


@pytest.mark.parametrize("source", ["notion", "asana"])
def test_the_offered_key_is_stored_once_it_is_confirmed(inbox, run, shop, naps, source):
    naps.meanwhile += [lambda: [offer(inbox, "real", source) for _ in range(2)], lambda: None]
    naps.meanwhile += [lambda: deliver(inbox, "real", source)]

    result = run("connect", source, input="\ny\n")

    assert ("real" in result.stderr, "Connected" in result.stdout) == (True, True)
    assert (secrets(inbox, source), noted(inbox, source)) == (["real"], ())
    assert "real" not in json.dumps(inbox.log)


def test_an_offer_is_answered_and_forgotten_while_nobody_waits(inbox, run):
    assert offer(inbox, "early", "asana").headers == {"X-Hook-Secret": "early"}
    assert "No key came in 5s" in run("connect", "asana", "--timeout", "5s", input="\n", code=1).stderr
    assert offer(inbox, "late", "asana").status == 200
    assert (noted(inbox, "asana"), secrets(inbox, "asana")) == ((), [])


def test_a_key_that_the_owner_does_not_confirm_is_dropped(inbox, run, naps):
    naps.meanwhile.append(lambda: offer(inbox, "forged"))
    run("connect", "notion", input="\nn\n", code=1)
    assert (secrets(inbox), noted(inbox)) == ([], ())


def test_two_different_keys_abort(inbox, run, naps):
    naps.meanwhile.append(lambda: [offer(inbox, secret) for secret in ("forged", "real", "third")])
    assert "two different keys" in run("connect", "notion", input="\ny\n", code=1).stderr
    assert (secrets(inbox), noted(inbox)) == ([], ())


@pytest.mark.parametrize(("delay", "message"), [(0, "two different keys"), (3600, "the time to confirm ran out")])
def test_a_second_key_that_comes_while_the_owner_is_asked_aborts(inbox, run, naps, monkeypatch, delay, message):
    def confirm(question, **_):
        if question.startswith("Did the sender"):
            inbox.clock.offset += delay
            offer(inbox, "real")
        return True

    monkeypatch.setattr(click, "confirm", confirm)
    naps.meanwhile.append(lambda: offer(inbox, "forged"))
    assert message in run("connect", "notion", code=1).stderr
    assert secrets(inbox) == []


@pytest.mark.parametrize("secret", ["\x1b[2J", "two words", "x" * 257])
def test_an_offer_that_is_no_key_is_refused(inbox, secret):
    assert offer(inbox, secret).status == 401


def test_a_learned_key_releases_nothing_that_was_quarantined_before_it(inbox, run, shop, naps):
    assert deliver(inbox, "forged", id="planted") == 503
    inbox.clock.offset += 1
    naps.meanwhile += [lambda: offer(inbox, "forged"), lambda: None, lambda: deliver(inbox, "forged", id="later")]
    run("connect", "notion", input="\ny\n")

    inbox.advance("5m")
    run("quarantine", "retry", "notion")

    assert [event.id for event in inbox.events("notion")] == ["later"]
    [planted] = run("quarantine", "list", "notion", "--json").lines
    assert "before its key was taken" in planted["explanation"]
