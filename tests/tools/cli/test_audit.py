import getpass

import pytest

from tests.support import SHOP, counting, everything_stored, failing, items, send
from webhook_inbox.tools.admin import audit, target
from webhook_inbox.units import DAY

TOML = SHOP


@pytest.fixture
def stack(run, inbox_project):
    return target.deployed(inbox_project)


def test_a_change_is_listed_with_who_made_it_and_without_its_secret(inbox, run):
    run("handler-secret", "set", "api-key", input="Zq7private")
    run("handler-secret", "remove", "api-key", "--local")
    removed, added = run("audit", "--json").lines
    assert (added["command"], added["count"], added["name"]) == ("handler-secret set", 1, "api_key")
    assert added["actor"].startswith("arn:aws:")
    assert (removed["command"], removed["actor"]) == ("handler-secret remove", getpass.getuser())
    assert "Zq7private" not in everything_stored(inbox)


def test_every_repair_is_listed_without_an_id_or_the_person(inbox, app, run):
    app.on("shop")(lambda event: None)
    send(inbox, "e1", email="ada@example.com")
    run("pause", "shop")
    send(inbox, "e2")
    run("discard", "shop", "e2")
    run("resume", "shop")
    run("replay", "--source", "shop", "--yes", "--dry-run")
    run("replay", "--source", "shop", "--yes")
    run("import", "shop", "-", "--yes", input="e1\ne7\ne8\n")
    run("secret", "set", "shop", input="another key that is long enough")
    run("secret", "retire", "shop", "--force")
    run("erase", "--matching", "ada@example.com", "--yes")

    listed = run("audit", "--json")
    commands = ["pause", "discard", "resume", "replay", "import", "secret set", "secret retire", "erase"]
    assert [row["command"] for row in reversed(listed.lines)] == commands
    assert [row["count"] for row in reversed(listed.lines)] == [1, 1, 1, 2, 2, 1, 1, 1]
    assert "ada@" not in listed.stdout


def test_a_change_that_was_refused_is_not_listed(run):
    run("handler-secret", "remove", "nothing", code=1)
    assert "No change is on record" in run("audit").stderr


def test_a_span_of_time_is_read_without_the_rest(inbox, run, stack):
    for count in range(5):
        audit.record(stack, "replay", count, source="shop", via="console")
        inbox.clock.offset += DAY
    with counting(inbox, "operator") as calls:
        rows = run("audit", "--since", "84h", "--until", "36h").stdout.splitlines()
    assert [row.split("\t")[1:6] for row in rows] == [["replay", count, "shop", "-", "console"] for count in "32"]
    assert (calls["Query"], calls["Scan"]) == (1, 0)


def test_entries_of_one_instant_are_all_kept(inbox, stack, monkeypatch):
    now = inbox.clock()
    monkeypatch.setattr(stack.services, "clock", lambda: now)
    for _ in range(3):
        audit.record(stack, "pause", 1)
    assert len(list(audit.entries(stack, now, now))) == 3


def test_an_entry_expires_after_400_days(inbox, stack):
    audit.record(stack, "erase", 2)
    [item] = items(inbox, "audit")
    assert int(item["expires"]["N"]) == int(float(item["at"]["N"]) + 400 * DAY)
    inbox.clock.offset += 401 * DAY
    assert list(audit.entries(stack)) == []


def test_a_change_that_cannot_be_recorded_says_that_it_was_made(inbox, run):
    with failing(inbox, "operator", "dynamodb", "PutItem"):
        assert "The change was made" in run("handler-secret", "set", "a", input="b", code=1).stderr
    assert inbox.engine.operator.handler_secrets()["a"] == "b"


def test_a_command_that_changes_nothing_leaves_no_entry(run):
    run("resume", "shop")
    run("alerts", "remove", "--local")
    for command in ("pause", "pause", "resume", "resume"):
        said = run(command, "shop").stdout
    for _ in range(2):
        run("import", "shop", "-", "--yes", input="old")

    assert "Nothing to resume" in said
    assert [line["command"] for line in run("audit", "--json").lines] == ["import", "resume", "pause"]


def test_a_command_that_fails_half_way_is_recorded_with_what_it_did(inbox, run):
    def is_third(request):
        return b'"e3"' in request.body

    with failing(inbox, "operator", "dynamodb", "PutItem", when=is_third):
        run("ingest", "shop", "-", "--yes", "--include-old", input='{"id":"e1"}\n{"id":"e2"}\n{"id":"e3"}', code=1)

    assert [(line["command"], line["count"]) for line in run("audit", "--json").lines] == [("ingest", 2)]
