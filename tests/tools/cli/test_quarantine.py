import gzip
import json

from msgspec.structs import replace

from tests.support import SHOP, failing, minutes, objects, signed

TOML = SHOP + '[sources.other]\nsender = "timestamped"\n'


def refuse(inbox, event_id, secret, source="shop", **fields):
    inbox.clock.offset += 1
    assert inbox.post(signed(inbox, {"id": event_id, **fields}, source, secret=secret)).status == 401


def test_list_explains_each_refusal_as_of_its_arrival_and_shows_nothing_of_the_request(inbox, run):
    refuse(inbox, "e1", inbox.engine.keys("other")[0].secret)
    refuse(inbox, "hunter2", "a guess")
    inbox.post(signed(inbox, {}, age=900))
    inbox.clock.offset += 7200

    rows = run("quarantine", "list", "--json").lines

    assert [row["reason"] for row in rows] == ["stale", "mismatch", "mismatch"]
    for row, words in zip(rows, ("behind the clock", "no common mistake", 'key of source "other"'), strict=True):
        assert words in row["explanation"]
    listed = run("quarantine", "list", "shop", "--limit", 2)
    assert ("hunter2" in listed.output, "latest 2 of 3" in listed.stderr) == (False, True)
    assert 'Did you mean "shop"' in run("quarantine", "list", "shpo", code=2).stderr


def test_secret_set_says_how_many_wait_and_retry_runs_only_the_right_ones(inbox, run, shop):
    refuse(inbox, "e1", "right")
    refuse(inbox, "forged", "a guess")

    assert "2 refused deliveries are waiting" in run("secret", "set", "shop", input="right").stdout
    assert "is right now" in run("quarantine", "list", "shop").stdout
    assert run("quarantine", "retry", "shop").stdout == "shop: 1 recovered, 0 already known, 1 still refused.\n"

    minutes(inbox, 1)
    assert (shop.ran, inbox.messages) == (["e1"], [])


def test_a_key_can_be_set_while_the_bucket_is_down(inbox, run):
    with failing(inbox, "operator", "s3"):
        [result] = run("secret", "set", "shop", "--json", input="right").lines
    assert (result["added"], result["quarantined"]) == (True, None)


def test_clear_asks_and_deletes_only_that_sources_requests(inbox, run):
    for source in ("shop", "other"):
        refuse(inbox, "e1", "a guess", source)

    run("quarantine", "clear", "shop", code=2)
    assert len(objects(inbox, "quarantine")) == 2
    assert run("quarantine", "clear", "shop", "--yes", "--json").lines == [{"source": "shop", "deleted": 1}]
    assert [key.split("/")[1] for key in objects(inbox, "quarantine")] == ["other"]


def test_export_and_erase_reach_the_quarantine_and_an_erased_request_never_runs(inbox, run, shop):
    refuse(inbox, "e1", "right", email="ann@example.com")
    refuse(inbox, "e2", "right", email="joann@example.com")
    plain = signed(inbox, {"id": "e3", "email": "ANN@example.com"}, secret="right")
    inbox.post(replace(plain, body=gzip.compress(plain.body), headers=plain.headers | {"content-encoding": "gzip"}))

    rows = run("export", "--matching", "ann@example.com", "--json").lines
    assert [(row["status"], json.loads(row["body"])["id"], row["matched"]) for row in rows] == [
        ("quarantined", "e1", ["email"]),
        ("quarantined", "e3", ["email"]),
    ]
    assert "2 refused requests" in run("erase", "--matching", "ann@example.com", "--dry-run").stdout
    erased = run("erase", "--matching", "ann@example.com", "--yes", "--json")
    assert erased.lines[0]["requests_deleted"] == 2
    assert "stored if the sender delivers it again" in erased.stderr

    run("secret", "set", "shop", input="right")
    minutes(inbox, 1)
    assert shop.ran == ["e2"]


def test_a_request_that_is_readmitted_while_the_operator_reads_the_preview_is_not_reported_erased(
    inbox, run, shop, monkeypatch
):
    refuse(inbox, "e1", "right", email="ann@example.com")
    run("secret", "set", "shop", input="right")
    monkeypatch.setattr("webhook_inbox.tools.cli.output.confirm", lambda *_: minutes(inbox, 1))

    assert "Run this again" in run("erase", "--matching", "ann@example.com", code=1).stderr


def test_a_retry_says_what_the_watchdog_recovered_first(inbox, run, ran):
    for number in range(2):
        inbox.post(signed(inbox, {"id": f"e{number}"}, secret="new"))
    run("secret", "set", "shop", input="new")
    inbox.advance("2m")

    said = run("quarantine", "retry", "shop").stdout

    assert len(ran) == 2
    assert "nothing is waiting in quarantine. The watchdog or an earlier retry has already recovered 2 events" in said
