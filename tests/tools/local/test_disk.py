"""An engine that is started again on the same disk, with no chance to save anything on the way out."""

import gzip
import json
import shutil
from base64 import b64encode
from pathlib import Path

import pytest
from botocore.exceptions import ClientError
from msgspec.structs import replace

from tests.support import SHOP, deliver, items, noise, send, stored
from webhook_inbox import App
from webhook_inbox.errors import InboxError
from webhook_inbox.tools.admin import erasure, keys, privacy
from webhook_inbox.tools.local import local_keys
from webhook_inbox.tools.local.disk import FILE, Disk
from webhook_inbox.tools.local.engine import Engine
from webhook_inbox.tools.local.pull import copy
from webhook_inbox.tools.project import Project

TOML = SHOP + 'retention = "1d"'
PERSON = "customer@example.com"


@pytest.fixture
def restart(inbox, inbox_project):
    disks = []

    def restart(fresh=False):
        project = Project(inbox_project.root)
        disks.append(Disk(project.root, fresh=fresh))
        inbox.engine = Engine(
            project.config(), project.template(), write=inbox.log.append, clock=inbox.clock, disk=disks[-1]
        )
        local_keys.update_handler_secrets(inbox.engine.operator)
        inbox.use(app := App())
        app.on("shop")(lambda event: event.once("note", lambda: event.data.get("email"), key=event.id))

    (inbox_project.root / FILE).parent.mkdir()
    restart()
    yield restart
    for disk in disks:
        disk.close()


@pytest.fixture
def on_disk(inbox_project):
    return lambda: b"".join(file.read_bytes() for file in (inbox_project.root / FILE).parent.iterdir())


def test_everything_is_as_it_was_and_what_waited_runs(inbox, restart):
    large = send(inbox, "large", filler=noise(100_000))
    deliver(inbox, "waiting")
    keys.set_handler_secret(inbox.engine.operator, "token", "t1")
    before = items(inbox), inbox.engine.keys("shop"), inbox.engine.operator.store.body(large)

    restart()

    assert (items(inbox), inbox.engine.keys("shop"), inbox.engine.operator.store.body(large)) == before
    assert inbox.engine.operator.handler_secrets() == {"token": "t1"}
    inbox.process()
    assert [event.status for event in inbox.events("shop")] == ["done", "done"]
    restart(fresh=True)
    assert (inbox.events("shop"), inbox.engine.operator.handler_secrets()) == ([], {})


def test_any_item_and_object_is_kept_and_a_failed_transaction_leaves_nothing(inbox, restart):
    table = inbox.engine.operator.table

    def put(sort_key):
        item = {"pk": {"S": "new"}, "sk": {"S": sort_key}, "data": {"L": [{"M": {"raw": {"B": b"\xff"}}}]}}
        return {"Put": {"TableName": table.name, "Item": item, "ConditionExpression": "attribute_not_exists(pk)"}}

    def kept():
        query = {"KeyConditionExpression": "pk = :pk", "ExpressionAttributeValues": {":pk": {"S": "new"}}}
        return table.client.query(TableName=table.name, ConsistentRead=True, **query)["Items"]

    table.client.transact_write_items(TransactItems=[put("job#a"), put("job#b")])
    inbox.engine.table.listeners.append((changes := []).extend)
    with pytest.raises(ClientError):
        table.client.transact_write_items(TransactItems=[put("job#c"), put("job#a")])
    inbox.engine.operator.store.bucket.put("other/a", b"kept")
    assert changes == []
    before = kept()

    restart()

    assert kept() == before == [put(name)["Put"]["Item"] for name in ("job#a", "job#b")]
    assert inbox.engine.operator.store.bucket.get("other/a") == b"kept"


@pytest.mark.parametrize("how", ["erase", "retention"])
def test_a_removed_payload_leaves_no_trace_in_the_files(inbox, restart, on_disk, how):
    small, large = send(inbox, "small", email=PERSON), send(inbox, "large", email=PERSON, filler=noise(100_000))
    traces = (PERSON.encode(), b64encode(small.body), inbox.engine.operator.store.bucket.get(large.s3_key)[-40:])
    assert all(trace in on_disk() for trace in traces)

    if how == "erase":
        erasure.erase(inbox.engine.operator, privacy.search(inbox.engine.operator, PERSON))
    else:
        inbox.advance("2d")

    assert not any(trace in on_disk() for trace in traces)


def test_an_expired_event_is_gone_after_a_restart(inbox, restart, on_disk):
    send(inbox, "an-old-event")
    inbox.clock.offset += 40 * 86400
    restart()
    assert b"an-old-event" not in on_disk()


def test_nothing_of_a_pulled_event_reaches_the_disk(inbox, inbox_project, restart, on_disk):
    own = send(inbox, "own")
    body = json.dumps({"email": PERSON, "filler": noise(100_000)}).encode()

    copy(replace(own.record, id="from-production"), body, inbox.engine.operator)
    inbox.process()

    pulled = stored(inbox, "shop", "from-production")
    assert (pulled.status, gzip.decompress(inbox.engine.operator.store.bucket.get(pulled.s3_key))) == ("done", body)
    assert not any(trace.encode() in on_disk() for trace in (PERSON, pulled.id, pulled.idempotency_key))
    with pytest.raises(InboxError, match="copied already"):
        copy(own, body, inbox.engine.operator)
    restart()
    assert [event.id for event in inbox.events("shop")] == ["own"]


def test_keys_and_secrets_follow_the_sender_and_the_environment(inbox, inbox_project, restart, monkeypatch):
    (inbox_project.root / "inbox.toml").write_text('[sources.shop]\nsender = "standard-webhooks"')
    restart()
    assert inbox.engine.keys("shop")[0].secret.startswith("whsec_")

    given = "whsec_" + b64encode(b"k" * 32).decode()
    with monkeypatch.context() as patch:
        patch.setenv("INBOX_SECRET_SHOP", given)
        patch.setenv("INBOX_HANDLER_SECRET_TOKEN", "t1")
        restart()
    assert [key.secret for key in inbox.engine.keys("shop")] == [given]

    restart()
    assert inbox.engine.keys("shop")[0].secret != given
    assert inbox.engine.operator.handler_secrets() == {}


def test_a_file_that_the_release_before_wrote_opens_whole_and_its_open_jobs_run(inbox, inbox_project, restart):
    """`inbox dev` of 0.2.0 (commit 69a816b) wrote the file, and was stopped at the time below."""
    restart(fresh=True)
    shutil.copy(Path(__file__).with_name("dev-0.2.0.sqlite"), inbox_project.root / FILE)
    (inbox_project.root / "inbox.toml").write_text(SHOP)
    inbox.clock.offset += 1798918417 - inbox.clock()

    restart()

    operator = inbox.engine.operator
    statuses = {event.id: event.status for event in inbox.events("shop")}
    assert statuses == {
        "done": "done",
        "large": "done",
        "failed": "failed",
        "fanned": "scheduled",
        "retrying": "retrying",
    }
    large = stored(inbox, "shop", "large")
    assert large.s3_key
    assert json.loads(operator.store.body(large))["id"] == "large"
    assert [key.id for key in inbox.engine.keys("shop")] == ["93f19aab"]
    assert operator.handler_secrets() == {"token": "t1"}
    assert len(items(inbox, "audit")) == 1

    inbox.use(app := App())
    app.on("shop", "flaky")(lambda event: None)
    app.on("shop", "fan", name="later")(lambda event: None)
    inbox.advance("11m")
    assert [inbox.event("shop", name).status for name in ("fanned", "retrying")] == ["done", "done"]


def test_a_damaged_file_is_named_and_left_alone(inbox_project, restart):
    (inbox_project.root / FILE).write_text("something else" * 100)
    with pytest.raises(InboxError, match="--fresh"):
        restart()
    assert (inbox_project.root / FILE).read_text().startswith("something else")
