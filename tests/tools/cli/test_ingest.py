"""ingest, and the files that it reads."""

import json
import re
import tomllib

import pytest

from tests.support import SHOP, everything_stored, rows, send, stored
from webhook_inbox.config import inbox_toml
from webhook_inbox.runtime import ingestion
from webhook_inbox.units import DAY, iso

TOML = (
    SHOP
    + 'occurred_at = "body:at"\n[sources.kept]\nsender = "timestamped"\nkeep = ["total"]\n'
    + "".join(f'[sources.{name}]\nsender = "{name}"\n' for name in ("github", "gocardless", "dropbox", "stripe"))
)


@pytest.fixture
def ingest(run, inbox, app, tmp_path):
    """Runs the command on a file, given as bytes, text or a value for each line, and then the processor."""

    def ingest(content, *options, source="shop", yes=True, include_old=True, **others):
        options = (*options, "--include-old") if include_old else options
        text = "".join(f"{json.dumps(line)}\n" for line in content) if isinstance(content, list) else content
        (file := tmp_path / "export.jsonl").write_bytes(text if isinstance(text, bytes) else text.encode())
        result = run("ingest", source, file, *options, *["--yes"] * yes, **others)
        inbox.process()
        return result

    return ingest


def test_missed_events_run_oldest_first_with_their_own_times_and_a_repeat_runs_none(ingest, inbox, ran):
    now = int(inbox.clock())
    send(inbox, "delivered")
    lines = [{"id": "late", "at": now - 60}, {"id": "delivered"}, {"id": "early", "at": now - DAY}]

    assert ingest([*lines, lines[0]], "--json").lines == [{"new": 2, "known": 2, "old": 0}]
    assert "Added 0 new events. 3 known already" in ingest(lines).stdout

    assert [event.id for event in ran] == ["delivered", "early", "late"]
    assert ran[1].occurred_at.timestamp() == now - DAY
    assert [stored(inbox, "shop", name).origin for name in ("early", "delivered")] == ["ingest", "delivery"]


def test_a_delivery_of_an_ingested_event_is_a_duplicate(ingest, inbox, ran):
    ingest([{"id": "a"}])
    send(inbox, "a")
    assert len(ran) == 1


def test_events_that_the_inbox_may_have_forgotten_are_skipped_unless_asked_for(ingest, inbox, ran):
    lines = [{"id": f"{days}d", "at": iso(inbox.clock() - days * DAY)} for days in (31, 29)]
    result = ingest(lines, "--json", include_old=False)
    assert (result.lines, [event.id for event in ran]) == ([{"new": 1, "known": 0, "old": 1}], ["29d"])
    assert "--include-old" in result.stderr
    for _ in range(2):
        ingest(lines)
    assert [event.id for event in ran] == ["29d", "31d"]


def test_a_dry_run_prints_what_is_new_and_stores_nothing(ingest, inbox):
    result = ingest([{"id": "a", "type": "paid"}], "--dry-run", "--json", yes=False)
    assert result.lines == [{"id": "a", "type": "paid", "occurred_at": None}]
    assert "No time is given for 1 event" in result.stderr
    assert rows(inbox) == []


def test_it_shows_a_preview_as_text_and_asks(ingest, inbox, terminal):
    result = ingest([{"id": "[red]a", "type": "paid\x1b[2J"}], yes=False, input="n\n", code=1)
    assert "[red]a" in result.stderr
    assert "\x1b[2J" not in result.stderr
    assert "Add 1 event to shop, and run the handlers?" in result.stderr
    assert rows(inbox) == []


def test_an_interrupted_run_can_be_repeated(ingest, inbox, ran, monkeypatch):
    lines, admit = [{"id": name} for name in "abc"], ingestion.admit

    def admit_until_b(services, incoming):
        if incoming.record.id == "b":
            raise KeyboardInterrupt
        return admit(services, incoming)

    with monkeypatch.context() as patch:
        patch.setattr(ingestion, "admit", admit_until_b)
        ingest(lines, code=1)
    assert ingest(lines, "--json").lines == [{"new": 2, "known": 1, "old": 0}]
    assert [event.id for event in ran] == ["a", "b", "c"]


def test_keep_applies_before_anything_is_stored(ingest, inbox):
    ingest([{"id": "a", "total": 4217, "email": "ada@example.com"}], source="kept")
    assert "4217" in everything_stored(inbox)
    assert "ada@example.com" not in everything_stored(inbox)


def test_a_batch_is_split_and_its_events_are_known_when_they_come_alone(ingest):
    events = [{"id": f"EV{number}", "resource_type": "payments", "action": "paid"} for number in (1, 2)]
    result = ingest([{"events": events}, events[0]], "--json", source="gocardless")
    assert result.lines == [{"new": 2, "known": 1, "old": 0}]


@pytest.mark.parametrize(
    "envelope",
    [{"id": "guid", "type": "issues.opened"}, {"headers": {"X-GitHub-Delivery": "guid", "x-github-event": "issues"}}],
)
def test_an_envelope_gives_the_identity_that_a_delivery_has_in_its_headers(envelope, ingest, inbox):
    body = {"action": "opened", "installation": {"id": 7}}
    ingest([envelope | {"body": body}], "--envelope", source="github")
    inbox.send("github", "issues.opened", body, headers={"X-GitHub-Delivery": "guid"})
    assert [(event.id, event.type) for event in inbox.events("github")] == [("guid:7", "issues.opened")]


def test_an_envelope_fills_in_only_what_the_body_lacks(ingest, inbox, ran):
    now = int(inbox.clock())
    lines = [{"id": 17, "type": "u", "occurred_at": now, "body": {"id": "a", "type": "t"}}, {"id": 18, "body": "{}"}]
    ingest(lines, "--envelope")
    assert [(event.id, event.type) for event in ran] == [("18", ""), ("a", "t")]
    assert ran[1].occurred_at.timestamp() == now


def test_a_source_that_is_known_by_a_hash_needs_an_id_for_each_event(ingest, inbox):
    body = {"list_folder": {"accounts": ["a"]}}
    assert "add --envelope" in ingest([body], source="dropbox", code=2).stderr
    for new in (1, 0):
        assert ingest([{"id": "a", "body": body}], "--envelope", "--json", source="dropbox").lines[0]["new"] == new


def test_an_envelopes_body_keeps_its_numbers_as_written(ingest, ran):
    ingest('{"body": {"id": "a", "rate": 1.10000000000000000001}}', "--envelope")
    assert ran[0].body == b'{"id": "a", "rate": 1.10000000000000000001}'


@pytest.mark.parametrize(
    "text",
    [
        '{"id": "a"}\n{"id": "b\u2028"}',
        '\ufeff{"id": "a"}\r\n\r\n  {"id": "b\u2028"}\t\r\n',
        '{"id": "a"}\r\ufeff{"id": "b\u2028"}\r',
    ],
)
def test_files_as_people_save_them_give_the_same_events(text, ingest, ran):
    ingest(text)
    assert [event.data for event in ran] == [{"id": "a"}, {"id": "b\u2028"}]


@pytest.mark.parametrize(
    ("line", "options", "said"),
    [
        ('{"id": "b"', (), "not one whole JSON value"),
        ('[{"id": "b"}, "c"]', (), "column 15: it is not a JSON object"),
        ('[{"id": "b"},\n{"id": "c"},\n]', (), "reading stopped at line [45]"),
        ("[" * 2000 + "]" * 2000, (), "nested too deeply"),
        ('{"ID": "b"}', (), "it has no id. shop knows a delivery by body:id"),
        ('{"id": "b", "body": {}}', (), "looks like an envelope"),
        ('{"id": "b", "name": "Ayşe"}'.encode("cp1254"), (), "not UTF-8"),
        ('{"id": "b"}', ("--envelope",), 'needs a "body"'),
        ('{"Body": {}}', ("--envelope",), 'no field "Body". Did you mean "body"'),
        ('{"id": 1.2e17, "body": {}}', ("--envelope",), "got float in id"),
        ('{"id": "b", "body": {}, "occurred_at": "01/02/2027"}', ("--envelope",), "neither a Unix time nor"),
        ('{"id": "b", "body": "{cut"}', ("--envelope",), "not JSON"),
    ],
)
def test_a_bad_line_is_named_before_anything_is_stored(line, options, said, ingest, inbox):
    good = b'{"body": {"id": "a"}}' if options else b'{"id": "a"}'
    result = ingest(good + b"\n\n" + (line if isinstance(line, bytes) else line.encode()), *options, code=2)
    assert re.search(f"Nothing was stored. Line 3.*{said}", result.stderr)
    assert rows(inbox) == []


def stripe_events(inbox):
    data = {"object": {"id": "pm_1", "type": "card"}}
    return [{"id": f"evt_{n}", "type": "invoice.paid", "created": int(inbox.clock()) + n, "data": data} for n in (1, 2)]


def saved_reply(events):
    return {"object": "list", "data": events, "has_more": False, "url": "/v1/events"}


@pytest.mark.parametrize(
    "write",
    [
        json.dumps,
        lambda events: json.dumps(events, indent=2).replace("\n", "\r\n"),
        lambda events: json.dumps(saved_reply(events), indent=2),
        lambda events: "".join(json.dumps(saved_reply(page), indent=2) for page in (events[:1], events[1:], [])),
        lambda events: json.dumps([saved_reply(events[:1]), saved_reply(events[1:])]),
        lambda events: "\n".join(json.dumps(event, indent=2) for event in events),
    ],
)
def test_a_list_and_a_saved_reply_give_the_events_that_their_lines_would(write, ingest, inbox):
    events = stripe_events(inbox)
    ingest(write(events), source="stripe", include_old=False)
    assert sorted((each.id, each.type) for each in inbox.events("stripe")) == [(e["id"], e["type"]) for e in events]


@pytest.mark.parametrize("data", [[{"id": "b"}], {"id": "b", "type": "card"}, "{cut short \ud83d"])
def test_an_event_whose_data_looks_like_a_list_of_events_or_like_one_is_still_one_event(data, ingest, ran):
    ingest([{"id": "a", "type": "paid", "data": data}])
    assert [event.id for event in ran] == ["a"]


@pytest.mark.parametrize(
    ("row", "said"),
    [
        (lambda event: {"id": 1, "payload": event}, "`jq -c '.payload'` takes those out"),
        (lambda event: {"id": 1, "payload": json.dumps(event)}, "`jq -c '.payload | fromjson'`"),
        (lambda event: event | {"id": 1, "raw": event}, "in its field 'raw'"),
        (lambda event: {"payload": event}, "in its field 'payload'"),
        (lambda event: {"id": "cus_1", "created": event["created"]}, "it has no type at body:type"),
        (lambda event: event | {"id": 1, "stripe_id": event["id"]}, 'its id does not start with "evt_"'),
        (lambda event: saved_reply([{"id": "po_1", "type": "bank_account"}]), 'its id does not start with "evt_"'),
    ],
)
def test_a_tables_row_is_not_taken_for_an_event(row, said, ingest, inbox):
    assert said in ingest([row(stripe_events(inbox)[0])], source="stripe", code=2).stderr
    assert rows(inbox) == []


def test_a_new_event_with_no_time_is_refused_unless_asked_for(ingest, inbox, ran):
    lines = [{"id": "dated", "at": int(inbox.clock())}, {"id": "undated"}]
    assert "add --include-old" in ingest(lines, include_old=False, code=2).stderr
    assert rows(inbox) == []
    ingest(lines)
    assert "2 known already" in ingest(lines, include_old=False).stdout
    assert len(ran) == 2


def test_an_event_from_before_the_ids_changed_counts_as_too_old(ingest, inbox, ran):
    line = {"id": "a", "event_id": "e1", "at": int(inbox.clock())}
    ingest([line])
    inbox.engine.tick()
    changed = TOML.replace("occurred_at", 'id = "body:event_id"\noccurred_at')
    inbox.engine.configure(inbox_toml.read(tomllib.loads(changed))["default"])
    result = ingest([line], include_old=False)
    assert ("when its ids changed" in result.stderr, len(ran)) == (True, 1)


def test_a_type_that_only_a_header_would_give_is_required(ingest):
    assert "it has no type" in ingest([{"id": "guid", "body": {}}], "--envelope", source="github", code=2).stderr


def test_an_empty_file_is_refused(ingest):
    assert "holds no events" in ingest("\n", code=2).stderr


def test_events_of_two_types_that_share_an_orders_id_each_run_once(ingest, ran):
    lines = [{"id": "order-1", "type": "paid"}, {"id": "order-1", "type": "refunded"}]
    ingest(lines)
    assert ingest(lines, "--dry-run").stdout == ""
    assert [event.type for event in ran] == ["paid", "refunded"]


def test_a_line_that_keep_would_empty_is_named_before_anything_is_stored(ingest, inbox):
    result = ingest([{"id": "a", "total": 1}, {"id": "b"}], source="kept", code=2)
    assert "Line 2: the payload has none of the fields in `keep`" in result.stderr
    assert rows(inbox) == []


def test_import_and_ingest_each_name_the_other_when_given_its_file(run):
    events, ids = '{"id": "evt_1", "type": "paid"}\n', "evt_1\nevt_2\n"

    assert "`inbox ingest`" in run("import", "shop", "-", "--dry-run", input=events, code=2).stderr
    assert "`inbox import`" in run("ingest", "shop", "-", "--dry-run", input=ids, code=2).stderr
