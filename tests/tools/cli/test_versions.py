"""What this release does with a newer one's stack, items, spool objects and secrets."""

import json
from importlib import metadata

import pytest

from tests.support import SHOP, deliver, items, minutes, noise, objects, rows, send, signed, stored
from webhook_inbox import PermanentError
from webhook_inbox.aws.secrets_manager import Secret
from webhook_inbox.model.versions import LATEST
from webhook_inbox.tools.admin import changes

TOML = SHOP + '[sources.projects]\nsender = "yapl"\n'
LATER_ITEM = {"v": {"N": str(LATEST["item"] + 1)}, "novel": {"S": "a later field"}}
NOVEL = {"novel": {"M": {"blob": {"B": b"\xe9"}, "list": {"L": [{"N": "1.5"}, {"BOOL": True}]}}}}


def rewrite(inbox, item, attributes):
    table = inbox.engine.operator.table
    table.client.put_item(TableName=table.name, Item=item | attributes)
    return item | attributes


def row(inbox, event_id):
    return next(item for item in rows(inbox) if item["id"] == {"S": event_id})


def test_an_ordinary_event_is_stored_as_version_1_throughout(inbox, run, shop):
    shop.error = ValueError()
    send(inbox, "retrying")
    run("pause", "shop")
    send(inbox, "paused")
    minutes(inbox, 1)
    later_kinds = ("notes", "audit", "ids", "alerts")
    assert {item["v"]["N"] for item in items(inbox) if item["kind"]["S"] not in later_kinds} == {"1"}


def test_an_unknown_attribute_outlasts_an_attempt_and_a_discard_but_not_an_erasure(inbox, run, shop):
    shop.error = PermanentError()
    deliver(inbox, "e1", email="ada@example.com")
    rewrite(inbox, row(inbox, "e1"), NOVEL)
    inbox.process()
    run("discard", "shop", "e1")
    assert (row(inbox, "e1")["status"], row(inbox, "e1")["novel"]) == ({"S": "discarded"}, NOVEL["novel"])
    run("erase", "--matching", "ada@example.com", "--yes")
    assert "novel" not in row(inbox, "e1")


def test_a_later_item_is_left_untouched_and_holds_up_no_other(inbox, run, shop):
    for event_id in ("later", "ordinary"):
        deliver(inbox, event_id, padding=noise(20_000))
    inbox.engine.next_batch()  # The stream loses both, so that they are the watchdog's to wake.
    later = rewrite(inbox, row(inbox, "later"), LATER_ITEM)
    minutes(inbox, 8)
    assert (inbox.engine.tick()["failed_tasks"], shop.ran) == ([], ["ordinary"])
    assert [line["id"] for line in run("list", "--json").lines] == ["ordinary"]
    for command in ("show", "replay", "discard"):
        assert "Install the newer library" in run(command, "shop", "later", code=1).stderr
    assert (row(inbox, "later"), len(objects(inbox, "bodies"))) == (later, 2)


def test_a_later_spool_object_stays_and_an_erasure_says_that_it_is_incomplete(inbox, run, shop):
    bucket, key = inbox.engine.operator.store.bucket, "spool/00000000000001.a"
    bucket.put(key, later := json.dumps({"v": LATEST["spool object"] + 1, "events": "another shape"}).encode())
    for event_id in ("later", "ordinary"):
        send(inbox, event_id, email="ada@example.com")
    rewrite(inbox, row(inbox, "later"), LATER_ITEM | {"kind": {"S": "a later kind"}})
    assert inbox.engine.tick()["failed_tasks"] == ["spool"]
    for command in (["export"], ["erase", "--dry-run"], ["erase", "--yes"]):
        assert "stored 2 of the inbox's records" in run(*command, "--matching", "ada@example.com", code=1).stderr
    assert (inbox.event("shop", "ordinary").status, bucket.get(key)) == ("erased", later)


def test_a_later_marker_is_left_untouched_and_its_delivery_is_spooled(inbox):
    delivery = inbox.sign("projects")
    inbox.post(delivery)
    later = rewrite(inbox, *items(inbox, "marker"), LATER_ITEM)
    assert inbox.post(delivery).status == 200
    assert (items(inbox, "marker"), len(objects(inbox, "spool"))) == ([later], 1)


@pytest.mark.parametrize(
    ("name", "command"), [("keys", ["secret", "set", "shop"]), ("handler_secrets", ["handler-secret", "set", "a"])]
)
def test_a_later_secret_is_neither_used_nor_rewritten(inbox, run, name, command):
    delivery, operator = signed(inbox, {"id": "e1"}), inbox.engine.operator
    secret = Secret(operator.clients, getattr(operator.stack, name))
    later = json.dumps(json.loads(secret.read() or "{}") | {"v": LATEST["secret"] + 1})
    secret.change(lambda _: later)
    assert "Install the newer library" in run(*command, input="another key", code=1).stderr
    assert (secret.read(), inbox.post(delivery).status) == (later, 503 if name == "keys" else 200)


def test_a_paused_event_stays_paused_whatever_its_reason_says(inbox, shop):
    changes.pause(inbox.engine.operator, "shop")
    send(inbox, "e1")
    rewrite(inbox, row(inbox, "e1"), {"reason": {"S": "worded another way"}})
    assert stored(inbox, "shop", "e1").lane == "paused"


@pytest.mark.parametrize(
    "command",
    [
        "replay shop e1",
        "discard --source shop --yes",
        "pause shop",
        "resume shop",
        "erase --matching ada@example.com --yes",
        "import shop - --yes",
        "send shop --yes",
        "connect shop",
        "secret set shop",
        "secret retire shop --force",
        "handler-secret set a",
        "handler-secret remove a",
    ],
)
def test_no_command_changes_a_stack_whose_library_is_newer(inbox, run, shop, outputs, command):
    shop.error = PermanentError()
    send(inbox, "e1", email="ada@example.com")
    outputs["LibraryVersion"], before = "0.100.0", (items(inbox), inbox.engine.keys("shop"))
    refusal = run(*command.split(), input="e1", code=1).stderr
    assert "runs Webhook Inbox 0.100.0" in refusal
    assert "make setup" in refusal
    assert (items(inbox), inbox.engine.keys("shop")) == before
    assert len(run("list", "--json").lines) == 1


@pytest.mark.parametrize("version", ["0.1.9", metadata.version("webhook-inbox")])
def test_a_stack_that_is_no_newer_can_be_changed(run, outputs, version):
    outputs["LibraryVersion"] = version
    assert "Paused shop" in run("pause", "shop").stdout
