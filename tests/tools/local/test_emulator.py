"""The shortcuts that keep local mode quick on a large inbox give the answers that moto would."""

import pytest
from botocore.exceptions import ClientError

from tests.support import SHOP, deliver, send
from webhook_inbox.aws import sqs
from webhook_inbox.model.event import EventRecord, event_key
from webhook_inbox.runtime import statuses
from webhook_inbox.tools.local import emulator, item_copy

TOML = SHOP


@pytest.fixture
def reads(inbox, app, monkeypatch):
    """Every kind of read that the inbox makes, on events that are done, failing and new, in small pages."""
    monkeypatch.setattr(item_copy, "_SCAN_PAGE", 7)
    app.on("shop")(lambda event: event.data["amount"])
    for number in range(30):
        inbox.clock.offset += 0.01
        (send if number < 20 else deliver)(inbox, f"e{number}", **({"amount": 1} if number % 2 else {}))
    table, indexes = inbox.engine.operator.table, inbox.engine.operator.indexes()
    keys = [event_key("shop", f"e{number}") for number in range(35)]
    times = [record.received_at for record in table.records(keys)]

    return lambda: [
        [table.get(EventRecord, key) for key in keys[28:32]],
        list(table.records(keys)),
        statuses.may_have(table, keys, "retrying"),
        list(table.scan(EventRecord)),
        indexes.queues(),
        [list(indexes.due(queue, latest_first=True, expect=1)) for queue in sorted(indexes.queues())],
        list(indexes.timeline(["shop"], expect=1)),
        list(indexes.timeline(["shop"], times[3], times[25], latest_first=False, expect=1)),
    ]


def test_the_inboxs_reads_get_motos_answers_without_reaching_it(inbox, reads, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(inbox.engine.emulator, "_moto", None)
        quick = reads()
    monkeypatch.setattr(emulator, "READS", ())

    assert all(quick)
    assert quick == reads()


def test_a_wrong_read_still_gets_motos_error(inbox):
    table, key = inbox.engine.operator.table, {"pk": {"S": "a"}, "sk": {"S": "b"}}

    with pytest.raises(ClientError, match="duplicates"):
        table.client.batch_get_item(RequestItems={table.name: {"Keys": [key, key]}})
    with pytest.raises(ClientError, match="ValidationException"):
        table.client.get_item(TableName=table.name, Key={"pk": {"S": "a"}}, ConsistentRead=True)


def test_the_run_queue_counts_and_gives_out_jobs_by_the_inboxs_clock(inbox, app):
    app.on("shop")(lambda event: event.data["amount"])
    queue, failing = inbox.engine.operator.queue, send(inbox, "failing")
    deliver(inbox, "new")
    queue.send([sqs.Message(event_key("shop", "new"), "shop", 0)])

    assert (queue.backlog(), inbox.engine.queue.first()) == (1, (0, event_key("shop", "new")))
    inbox.engine.queue.remove(event_key("shop", "new"))
    assert (queue.backlog(), inbox.engine.queue.first()) == (0, (failing.due_at, failing.pk))
    inbox.clock.move_to(failing.due_at + 1)
    assert queue.backlog() == 1
