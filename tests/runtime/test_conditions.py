"""What the table refuses and what it passes over, where a write is made in place or a read meets another writer."""

from contextlib import nullcontext

import pytest
from botocore.exceptions import ClientError
from msgspec.structs import replace

from tests.model.samples import NOW, event, folded, item_of, with_handlers
from tests.support import SHOP, counting, failing, items
from webhook_inbox.aws.dynamodb import attributes
from webhook_inbox.aws.dynamodb.table import Marker, Table, TableBusy
from webhook_inbox.aws.secrets_manager import Secret
from webhook_inbox.errors import InboxError
from webhook_inbox.model import event_jobs
from webhook_inbox.model.event_jobs import EventJobs
from webhook_inbox.model.versions import LaterVersion
from webhook_inbox.quarantine import counters
from webhook_inbox.quarantine.counters import MOST_BYTES, Counted
from webhook_inbox.receiver import candidates
from webhook_inbox.receiver.candidates import Candidates, candidates_key
from webhook_inbox.tools.admin.aws_errors import explain

TOML = SHOP
REFUSED = Counted.at("refused", "bad_signature", NOW)
WAITING = Candidates(pk=candidates_key("shop"), waits_until=NOW + 60)


@pytest.fixture
def table(inbox):
    return inbox.engine.operator.table


def as_later_version(inbox, kind):
    [item] = items(inbox, kind)
    table = inbox.engine.operator.table
    table.client.put_item(TableName=table.name, Item=(later := item | {"v": {"N": "99"}}))
    return later


def table_that_notes_its_pauses(inbox):
    operator, pauses = inbox.engine.operator, []
    return Table(operator.clients, operator.table.name, pauses.append), pauses


def stored(table, whole):
    record, *jobs = table.put_together(whole.to_items())
    return EventJobs(record, {job.handler: job for job in jobs})


# Writes in place


@pytest.mark.parametrize(
    ("kind", "write"),
    [
        ("refusals", lambda table: counters.add(table, "shop", {REFUSED: 1})),
        ("marker", lambda table: table.first_id(Marker("shop", "bytes", "e1"), int(NOW))),
    ],
)
def test_a_counter_or_a_marker_of_a_later_version_is_left_untouched(inbox, table, kind, write):
    write(table)
    write(table)
    later = as_later_version(inbox, kind)
    with pytest.raises(ClientError, match="ConditionalCheckFailed") if kind == "marker" else nullcontext():
        write(table)
    assert items(inbox, kind) == [later]


def test_a_quarantine_of_a_later_version_has_no_room(inbox, table):
    counters.reserve(table, "shop", 1, NOW)
    as_later_version(inbox, "occupancy")
    assert not counters.reserve(table, "shop", 1, NOW)


def test_a_quarantine_fills_by_its_bytes(table):
    sizes = (MOST_BYTES - 10, 11, 10, 1)
    assert [counters.reserve(table, "shop", size, NOW) for size in sizes] == [True, False, True, False]


def test_a_quarantine_fills_by_its_requests(table, monkeypatch):
    monkeypatch.setattr(counters, "MOST_REQUESTS", 2)
    assert [counters.reserve(table, "shop", 1, NOW) for _ in range(3)] == [True, True, False]


def test_refusals_are_read_from_the_minute_that_was_asked_for(table):
    later = REFUSED._replace(minute=REFUSED.minute + 60)
    counters.add(table, "shop", {REFUSED: 1, later: 2})
    assert counters.read(table, {"shop": later.minute}, later.minute) == {"shop": {later: 2}}


def test_at_most_two_different_keys_are_noted_and_only_while_someone_waits(table):
    table.put(WAITING)
    for secret, now in (("late", NOW + 60), ("a", NOW), ("a", NOW), ("b", NOW), ("c", NOW)):
        candidates.offer(table, "shop", secret, now)
    assert table.load(WAITING).offered == ("a", "b")


def test_no_key_is_noted_in_an_item_of_a_later_version(inbox, table):
    table.put(WAITING)
    later = as_later_version(inbox, "candidates")
    candidates.offer(table, "shop", "a", NOW)
    assert items(inbox, "candidates") == [later]


def test_a_marker_that_has_changed_or_gone_is_not_renamed(inbox, table):
    table.first_id(Marker("shop", "bytes", "e1"), int(NOW))
    inbox.engine.operator.store.anonymise(Marker("shop", "bytes", "outdated"), 1)
    inbox.engine.operator.store.anonymise(Marker("shop", "gone", "e1"), 1)
    assert [item["id"]["S"] for item in items(inbox, "marker")] == ["e1"]


@pytest.mark.parametrize(
    "write",
    [
        lambda table: counters.reserve(table, "shop", 1, NOW),
        lambda table: candidates.offer(table, "shop", "a", NOW),
        lambda table: table.update("any", "SET id = :new", "id = :old", {":old": "a", ":new": "b"}),
        lambda table: table.put_together([item_of(folded("e1")), item_of(folded("e2"))]),
    ],
    ids=["reserve", "offer", "update", "transaction"],
)
def test_a_fault_is_not_taken_for_a_condition_that_did_not_hold(inbox, table, write):
    with failing(inbox, "operator", "dynamodb"), pytest.raises(ClientError, match="Injected"):
        write(table)


# Changes


def test_a_change_that_changes_nothing_stores_only_what_is_new(inbox, table):
    item = table.change(item_of(folded("e1")), lambda same: same)
    whole = table.change_event(folded("e2"), lambda same: same)
    assert len(items(inbox, "event")) == 2
    assert table.change(item, lambda same: same) == item
    assert table.change_event(whole, lambda same: same) == whole


def test_a_change_that_came_second_needs_no_read(inbox, table):
    seen = table.put(item_of(folded()))
    table.put(replace(seen, wakes=1))
    with counting(inbox, "operator") as calls:
        assert table.change(seen, lambda record: replace(record, wakes=record.wakes + 1)).wakes == 2
    assert (calls["PutItem"], calls["GetItem"]) == (2, 0)


def test_a_change_to_one_job_does_not_rewrite_the_others(table):
    def end_first(event):
        return EventJobs(event.record, event.jobs | {"a": replace(event.jobs["a"], status="done")})

    before = stored(table, with_handlers(a="processing", b="processing"))
    assert table.change_event(before, end_first).jobs["b"] == before.jobs["b"]


def test_an_event_cannot_be_written_without_the_job_that_shares_its_item(table):
    with pytest.raises(TypeError, match="holds its job too"):
        table.put(event())


def test_a_folded_job_is_gone_once_its_event_has_job_items(table):
    seen = table.put(item_of(folded()))
    table.change_event(table.event_of(seen), lambda event: event_jobs.unfold(event, ["crm"], NOW))
    assert [table.change(seen, lambda job: replace(job, wakes=1)), table.job(seen.key)] == [None, None]
    assert list(table.event(seen.pk).jobs) == ["crm"]


# Reads


def test_a_job_that_is_gone_or_of_a_later_version_is_passed_over(inbox, table):
    record = table.put(item_of(folded()))
    as_later_version(inbox, "event")
    assert [table.job(record.pk), table.job(event("gone").pk)] == [None, None]
    assert [type(each) for each in table.scan(type(record))] == [LaterVersion]


def test_items_that_expire_one_by_one_leave_a_readable_event_or_none(table):
    record, jobs = stored(table, with_handlers(a="done", b="done"))
    table.client.delete_item(TableName=table.name, Key=attributes.key(record.pk, jobs["a"].sk))
    assert list(table.event(record.pk).jobs) == ["b"]
    table.client.delete_item(TableName=table.name, Key=attributes.key(record.pk))
    assert [table.event(record.pk), table.event(event("gone").pk)] == [None, None]


def test_keys_that_a_throttled_table_leaves_unread_are_asked_for_again_ever_more_slowly(inbox, monkeypatch):
    table, pauses = table_that_notes_its_pauses(inbox)
    read, pks = table.client.batch_get_item, [table.put(item_of(folded(f"e{number}"))).pk for number in range(3)]

    def one_at_a_time(RequestItems):
        first, *rest = (request := RequestItems[table.name])["Keys"]
        unread = {table.name: request | {"Keys": rest}} if rest else {}
        return read(RequestItems={table.name: request | {"Keys": [first]}}) | {"UnprocessedKeys": unread}

    monkeypatch.setattr(table.client, "batch_get_item", one_at_a_time)
    assert [record.pk for record in table.records(pks)] == pks
    assert pauses == [0.05, 0.1]


def test_an_event_that_changes_during_every_read_is_given_up_after_pauses_that_grow_and_vary(inbox, monkeypatch):
    table, pauses = table_that_notes_its_pauses(inbox)
    record, _ = stored(table, with_handlers(a="processing"))
    read = table.get
    monkeypatch.setattr(table, "get", lambda kind, pk: table.put(read(kind, pk)))
    with pytest.raises(TableBusy) as raised:
        table.event(record.pk)
    assert explain(raised.value) == "Other writes kept one of the table's items busy. Try again."
    assert pauses[:4] == sorted(pauses[:4])
    assert len(set(pauses)) == len(pauses)
    assert 2 < sum(pauses) < 5


def test_an_ordinary_event_is_read_with_one_call(inbox, table):
    record = table.put(item_of(folded()))
    with counting(inbox, "operator") as calls:
        table.event(record.pk)
    assert calls == {"Query": 1, "items": 1}


# Secrets


@pytest.fixture
def secret(inbox):
    return Secret(inbox.engine.operator.clients, inbox.engine.stack.canary_key)


def test_a_secret_that_would_not_change_is_not_written(inbox, secret):
    with counting(inbox, "operator") as calls:
        secret.change(lambda same: same)
    assert calls == {"GetSecretValue": 1}


def test_a_secret_past_its_limit_is_refused_with_the_cause(secret):
    with pytest.raises(InboxError, match="limit of 64 KB"):
        secret.change(lambda _: "é" * 33_000)


def test_a_secret_whose_reads_lag_is_waited_for_and_then_given_up(secret, monkeypatch):
    pauses = []
    monkeypatch.setattr(Secret, "_replace", lambda *_: False)
    monkeypatch.setattr("time.sleep", pauses.append)
    with pytest.raises(InboxError, match="keeps changing"):
        secret.change(lambda _: "new")
    assert sum(pauses) > 5


def test_a_fault_is_not_taken_for_another_operators_change(inbox, secret):
    with failing(inbox, "operator", "secretsmanager", "UpdateSecretVersionStage"), pytest.raises(ClientError):
        secret.change(lambda _: "new")
