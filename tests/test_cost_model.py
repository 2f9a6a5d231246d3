"""The benchmarks' arithmetic, and the write units on which docs/speed-and-cost.md's cost rests."""

import json

import pytest

from benchmarks import billing, cost, prices, samples
from benchmarks.rig import Invoked, indexes_of
from benchmarks.services import Call, Services
from webhook_inbox import App

DUE = billing.Index(
    {
        "IndexName": "due",
        "KeySchema": [{"AttributeName": "due_pk"}, {"AttributeName": "due_sk"}],
        "Projection": {"NonKeyAttributes": ["since"]},
    }
)


def item(**values):
    return {name: {"S": value} for name, value in {"pk": "a", "sk": "-", **values}.items()}


@pytest.mark.parametrize(
    ("value", "size"),
    [
        ({"S": "né"}, 3),
        ({"B": "AAEC"}, 3),
        ({"N": "12345"}, 4),
        ({"N": "1000000"}, 2),
        ({"BOOL": True}, 1),
        ({"L": [{"S": "ab"}, {"NULL": True}]}, 8),
        ({"M": {"key": {"S": "ab"}}}, 9),
    ],
)
def test_an_attribute_counts_its_name_and_its_value(value, size):
    assert billing.size({"name": value}) == 4 + size


def test_a_write_is_billed_on_the_larger_version_rounded_up():
    full, over = {"a": {"S": "x" * 1023}}, {"a": {"S": "x" * 1024}}
    assert (billing.write_units(None, full), billing.write_units(over, full)) == (1, 2)


@pytest.mark.parametrize(
    ("before", "after", "units"),
    [
        (None, item(), 0),
        (None, item(due_pk="0", due_sk="1", body="x" * 5000), 1),
        (item(due_pk="0", due_sk="1"), item(due_pk="0", due_sk="1", status="processing"), 0),
        (item(due_pk="0", due_sk="1"), item(due_pk="0", due_sk="1", since="2"), 1),
        (item(due_pk="0", due_sk="1"), item(due_pk="0", due_sk="2"), 2),
        (item(due_pk="0", due_sk="1"), item(), 1),
    ],
)
def test_an_index_is_billed_only_for_changes_to_its_entry(before, after, units):
    assert DUE.write_units(before, after) == units


def test_an_invocation_is_priced_on_its_share_of_a_cpu_and_its_calls():
    calls = [Call("PutItem", table_writes=2, index_writes=1), Call("PutObject")]
    usage = prices.usage_of(Invoked(None, 9, 0.0512, 9, 9, calls, ""), megabytes=512)
    assert usage[prices.DURATION] == pytest.approx(0.222 / 2)  # 177 ms on 512/1769 of a CPU, 5 ms and 40 ms
    written = {price: usage[price] for price in (prices.TABLE_WRITES, prices.INDEX_WRITES, prices.S3_PUTS)}
    assert prices.dollars(prices.added(written, times=prices.MILLION)) == pytest.approx(3 * 0.625 + 5)


def test_a_queued_job_is_also_billed_for_being_received_and_deleted():
    queue = Services([], {})
    queue.SendMessageBatch({"Entries": [{"MessageBody": "a"}, {"MessageBody": "b"}]})
    assert prices.billed(queue.calls)[prices.SQS] == 1 + 2 + 2


def test_a_metric_is_billed_for_each_source_that_it_names(inbox):
    for source in ("payments", "payments", "projects"):
        inbox.post(inbox.sign(source))
    metrics = cost.metrics_in("\n".join(map(json.dumps, inbox.log)))
    assert sorted(name for name, *_ in metrics) == ["Accepted"] * 3


@pytest.mark.parametrize("name", ["default", "ledger"])
def test_a_handled_event_of_three_kilobytes_takes_nine_write_units(inbox, inbox_project, name):
    table = Services(indexes_of(inbox_project), {})
    for role in ("receiver", "processor"):
        inbox.engine.clients[role]("dynamodb").meta.events.register(
            "before-call.dynamodb.PutItem", lambda params, **_: table.store(json.loads(params["body"])["Item"])
        )
    app = App()
    app.on("payments", name=name)(lambda event: None)
    inbox.use(app)
    assert inbox.send("payments", body=samples.stripe_event()).status == "done"
    assert [(call.table_writes, call.index_writes) for call in table.calls] == [(2, 2), (2, 0), (2, 1)]
