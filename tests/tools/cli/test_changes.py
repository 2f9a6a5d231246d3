"""replay, discard, pause, resume, pull, export and erase."""

import base64

import pytest
from msgspec.structs import replace

from tests.payload.test_formats import FORM, JSON, LINES, MULTIPART, XML, multipart
from tests.support import SHOP, deliver, everything_stored, noise, objects, send, signed, stored
from tests.tools.cli.conftest import interrupt
from webhook_inbox import App, PermanentError
from webhook_inbox.runtime.services import Services
from webhook_inbox.tools.admin import target
from webhook_inbox.tools.local import discovery

TOML = SHOP
PERSON = "customer@example.com"


@pytest.fixture
def failed(inbox, shop):
    """Three failed events, whose handler has since been fixed."""
    shop.error = PermanentError()
    for event_id in ("e1", "e2", "e3"):
        send(inbox, event_id)
    shop.error = None
    shop.ran.clear()


def statuses(inbox):
    inbox.process()
    return [event.status for event in inbox.events("shop")]


@pytest.mark.parametrize(
    "command",
    [
        "replay shop e1",
        "discard shop e1",
        "pause shop",
        "resume shop",
        "send shop",
        "secret set shop",
        "secret retire shop --force",
        "handler-secret set name",
        "import shop - --yes",
        "erase --matching nobody",
    ],
)
def test_a_changing_command_first_names_the_account_and_the_stack(run, failed, command):
    result = run(*command.split(), "--json", input="value1")

    assert result.output.startswith("Stack local in account 123456789012, us-east-1\n")
    assert len(result.lines) == 1


@pytest.mark.parametrize("verb", ["replay", "discard"])
def test_a_bulk_change_needs_a_filter_and_a_yes(inbox, run, failed, verb, request):
    assert "SOURCE ID" in run(verb, "--yes", code=2).stderr
    assert "SOURCE ID" in run(verb, "shop", "e1", "--status", "failed", code=2).stderr
    assert "Add --yes" in run(verb, "--status", "failed", input="y\n", code=2).stderr
    assert f"3 events to {verb}: 3 failed of shop" in run(verb, "--status", "failed", "--dry-run", "--yes").stdout
    run(verb, "shop", "e1", "--dry-run")
    request.getfixturevalue("terminal")
    run(verb, "--status", "failed", input="\n", code=1)

    assert statuses(inbox) == ["failed"] * 3


def test_a_bulk_replay_goes_oldest_first_at_the_given_rate(inbox, run, shop, failed, naps, terminal):
    run("replay", "--status", "failed", "--rate", "0.1", input="y\n")

    assert statuses(inbox) == ["done"] * 3
    assert shop.ran == ["e1", "e2", "e3"]
    assert naps == pytest.approx([10, 10], abs=3)


def test_an_interrupted_bulk_replay_is_repeated_without_running_anything_twice(inbox, run, shop, failed, naps):
    naps.meanwhile.append(interrupt)
    assert "Stopped after 1 event" in run("replay", "--source", "shop", "--yes", code=1).stderr
    inbox.process()

    assert run("replay", "--source", "shop", "--yes", "--json").lines == [{"selected": 2, "replayed": 2, "left_out": 1}]
    assert statuses(inbox) == ["done"] * 3
    assert shop.ran == ["e1", "e2", "e3"]


def test_replay_runs_retrying_events_now(inbox, run, shop):
    shop.error = ValueError()
    send(inbox, "e1")
    shop.error = None

    run("replay", "--status", "retrying", "--yes")

    assert statuses(inbox) == ["done"]


def test_only_a_fresh_replay_repeats_a_step(inbox, run):
    app, effects = App(), []
    app.on("shop")(lambda event: event.once("mail", lambda: effects.append(event.id)))
    inbox.use(app)
    send(inbox, "e1")

    for options, expected in (([], 1), (["--fresh"], 2)):
        run("replay", "shop", "e1", *options)
        inbox.process()
        assert len(effects) == expected


def test_discard_leaves_finished_events_and_keeps_to_its_limit(inbox, run, failed):
    send(inbox, "e4")

    result = run("discard", "--source", "shop", "--limit", 3, "--yes")

    assert "Leaving out 1 event because it is done" in result.stderr
    assert statuses(inbox) == ["failed", "discarded", "discarded", "done"]
    assert "neither unfinished nor failed" in run("discard", "shop", "e4", code=1).stderr


@pytest.mark.usefixtures("subscriber")
def test_a_paused_source_stores_and_runs_nothing_until_it_is_resumed(inbox, run, shop):
    run("pause", "shop")
    assert send(inbox, "e1").status == "waiting"
    assert "paused" in run("status").stdout

    run("resume", "shop")

    assert statuses(inbox) == ["done"]


def test_pull_copies_an_event_into_the_local_inbox_and_leaves_the_original(inbox, run, shop, failed, monkeypatch):
    engine, original = inbox.engine, inbox.event("shop", "e1")
    dynamodb = engine.clients["operator"]("dynamodb")
    shape = dynamodb.describe_table(TableName=engine.stack.table)["Table"]
    keys = [each for each in shape["AttributeDefinitions"] if each["AttributeName"] in ("pk", "sk")]
    dynamodb.create_table(
        TableName="second", KeySchema=shape["KeySchema"], AttributeDefinitions=keys, BillingMode="PAY_PER_REQUEST"
    )
    second = Services(engine.config, replace(engine.stack, table="second"), engine.clients["operator"])
    monkeypatch.setattr(discovery, "target", lambda project: target.Target(project, second, None))

    run("pull", "shop", "e1")

    [job] = second.table.scan()
    copy = job.folded_into
    assert (copy.id, job.status, job.attempts, second.store.body(copy)) == ("e1", "received", 0, b'{"id": "e1"}')
    assert inbox.event("shop", "e1") == original
    assert "inbox replay shop e1 --local" in run("pull", "shop", "e1", code=1).stderr


def test_export_gives_one_persons_events_with_their_payloads(inbox, run, shop):
    send(inbox, "theirs", email=PERSON.upper())
    send(inbox, "another", email="other@example.com")

    [event] = run("export", "--matching", PERSON, "--json").lines

    assert event["body"] == f'{{"id": "theirs", "email": "{PERSON.upper()}"}}'


def test_a_number_is_matched_as_an_id_and_not_as_an_amount(inbox, run, shop):
    send(inbox, "theirs", customer={"id": 4200})
    send(inbox, "same order number", order_id=4200)
    send(inbox, "same amount", amount=4200)

    def exported(*options):
        return {line["id"]: line["matched"] for line in run("export", "--matching", "4200", "--json", *options).lines}

    preview = run("erase", "--matching", "4200", "--dry-run").stderr
    assert [line.split("\t")[-1] for line in preview.splitlines() if "\ttheirs\t" in line] == ["customer.id"]
    assert "add --field amount" in preview
    assert exported() == {"theirs": ["customer.id"], "same order number": ["order_id"]}
    assert exported("--field", "amount") == {"same amount": ["amount"]}
    assert '"customer.id"' in run("export", "--matching", "4200", "--field", "$.customer.id", code=2).stderr
    run("erase", "--matching", "4200", "--field", "customer", "--yes")
    assert list(exported()) == ["same order number"]


def test_a_longer_address_is_left_alone_and_the_operator_is_told(inbox, run, shop):
    send(inbox, "e1", email="o'brien@example.com")

    result = run("erase", "--matching", "brien@example.com", "--yes")

    assert "Left out a match in email" in result.stderr
    assert stored(inbox, "shop", "e1").status == "done"


def test_erase_asks_and_then_gives_a_receipt_that_does_not_name_the_person(inbox, run, shop):
    send(inbox, "small", email=PERSON)
    send(inbox, "large", email=PERSON, filler=noise(100_000))
    send(inbox, "another", email="other@example.com")
    deliver(inbox, PERSON)
    run("erase", "--matching", PERSON, code=2)
    assert "Found 3 events and 1 large payload" in run("erase", "--matching", PERSON, "--dry-run").stdout
    assert PERSON in everything_stored(inbox)

    receipt = run("erase", "--matching", PERSON, "--yes").stdout

    assert PERSON not in everything_stored(inbox) + receipt
    assert "other@example.com" in everything_stored(inbox)
    for words in (
        "Erased 3 events",
        "stream keeps",
        "backups keep",
        "under 10 minutes",
        "1 event had not been handled",
    ):
        assert words in receipt
    assert run("erase", "--matching", PERSON, "--json").lines == [{"found": 0, "erased": 0}]


@pytest.mark.parametrize(
    ("body", "content_type", "field", "data"),
    [
        (b"<to>ann&#64;example.com</to>", XML, "to", {"to": "ann@example.com"}),
        (b'{}\n{"to": "ann@example.com"}', LINES, "1.to", [{}, {"to": "ann@example.com"}]),
        (b"to=ann%40example.com+%E9", FORM + "; charset=latin-1", "to", {"to": "ann@example.com é"}),
        ('["ann@example.com"]'.encode("utf-16"), JSON + "; charset=utf-16", "0", ["ann@example.com"]),
        (multipart(("a", "1"), ("scan", ("ann@example.com.pdf", noise(100_000)))), MULTIPART, "scan", {"a": "1"}),
        (b"\xff ann@example.com", "application/pdf", "(body)", None),
    ],
    ids=["XML", "JSON Lines", "form", "UTF-16", "multipart in S3", "unreadable"],
)
def test_each_format_is_exported_whole_and_erased(inbox, run, shop, body, content_type, field, data):
    request = signed(inbox, body)
    for _ in range(2):  # A large one's second copy leaves an object that no row names.
        inbox.post(replace(request, headers=request.headers | {"content-type": content_type}))

    [line] = run("export", "--matching", "ann@example.com", "--json").lines
    run("erase", "--matching", "ann@example.com", "--yes")

    assert (line["matched"], line.get("data")) == ([field], data)
    assert (line["body"].encode() if line["body"] else base64.b64decode(line["body_base64"])) == body
    assert [file["filename"] for file in line.get("files", [])] == ["ann@example.com.pdf"] * (field == "scan")
    assert (stored(inbox, "shop", line["id"]).status, objects(inbox, "bodies")) == ("erased", [])
