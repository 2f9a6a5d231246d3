"""list, tail, show, send and status."""

import json

import pytest

from tests.support import SHOP, deliver, everything_stored, noise, send, signed, stored
from tests.tools.cli.conftest import interrupt
from webhook_inbox import PermanentError
from webhook_inbox.tools.cli.output import safe

TOML = SHOP + 'silence = "1h"\n[sources.other]\nsender = "github"\nsilence = false\n'
HOSTILE = "\x1b]0;owned\x07\x1b[2J\x9b31m\u202e[bold]:smile:[/nothing]\r"


def ids(result):
    return [line["id"] for line in result.lines]


def test_list_filters_by_source_type_status_time_and_text(inbox, run, shop):
    send(inbox, "old", type="order.paid", email="Ayse@example.com")
    inbox.clock.offset += 7200
    shop.error = PermanentError()
    send(inbox, "new", type="order.refunded")
    inbox.send("other", id="elsewhere")

    def listed(*filters):
        return ids(run("list", "--json", *filters))

    assert listed() == ["elsewhere", "new", "old"]
    assert listed("--limit", 1) == ["elsewhere"]
    assert listed("--source", "shop") == listed("--type", "order.*") == ["new", "old"]
    assert listed("--status", "FAILED") == listed("--source", "shop", "--since", "1h") == ["new"]
    assert listed("--until", "1h") == listed("--matching", "ayse@example.com") == ["old"]
    assert listed("--until", "2001-01-01") == listed("--until", "1960-01-01") == []


def test_list_in_a_pipe_is_tab_separated_and_in_json_has_the_promised_fields(inbox, run, shop):
    send(inbox, "e1", type="order.paid")

    assert run("list").stdout.rstrip("\n").split("\t")[1:] == ["shop", "e1", "order.paid", "done", "1"]
    assert list(run("list", "--json").lines[0]) == [
        "source",
        "tenant",
        "id",
        "type",
        "status",
        "attempts",
        "received_at",
        "origin",
        "jobs",
    ]


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        (["list", "--source", "shpo"], 2, 'Did you mean "shop"'),
        (["list", "--since", "yesterday"], 2, '"2h"'),
        (["list", "--since", "1h", "--until", "2h"], 2, "Swap"),
        (["replay", "--source", "", "--yes"], 2, "A filter is empty"),
        (["show", "shop", "nothing"], 1, "inbox list --source shop"),
        (["list", "--local", "--profile", "work"], 2, "leave out --stack, --profile"),
        (["--local", "list"], 2, "after the command"),
        (["lsit"], 2, 'Did you mean "list"'),
    ],
)
def test_a_mistake_gets_its_fix(run, arguments, code, said):
    assert said in run(*arguments, code=code).stderr


@pytest.mark.parametrize("size", [10, 200_000])
def test_show_body_writes_the_exact_bytes_to_a_pipe(inbox, run, size):
    body = b'{"id":"e1", "x":"\xf0\x9f\x98\x80 %s"}\r\n' % noise(size).encode()
    inbox.post(signed(inbox, body))

    assert run("show", "shop", "e1", "--body").stdout_bytes == body


def test_show_gives_the_attempts_and_says_why_a_payload_is_gone(inbox, run, shop):
    shop.error = ValueError("no such customer")
    send(inbox, "e1")
    shop.error = None
    inbox.advance("1m")

    assert "ValueError: no such customer" in run("show", "shop", "e1").stdout
    assert [each["outcome"] for each in run("show", "shop", "e1", "--json").lines[0]["history"]] == ["error", "done"]
    inbox.clock.offset += 31 * 86400
    assert "past its retention" in run("show", "shop", "e1", "--body", code=1).stderr


@pytest.mark.parametrize("on_terminal", [True, False])
def test_a_senders_text_stays_text(inbox, run, shop, request, on_terminal):
    if on_terminal:
        request.getfixturevalue("terminal")
    shop.error = ValueError(HOSTILE)
    send(inbox, "[red]e1[/]", type="[/b]:smile:")
    inbox.post(signed(inbox, '{"id": "e2", "x": "\x9b31m\u202e"}'.encode()))

    shown = [run("list"), run("show", "shop", "[red]e1[/]"), run("show", "shop", "[red]e1[/]", "--json")]
    shown += [run("show", "shop", HOSTILE, code=1), *[run("show", "shop", "e2", "--body")] * on_terminal]

    everything = "".join(result.output for result in shown)
    assert not set("\x1b\x07\x9b\u202e\r") & set(everything)
    assert "[red]e1[/]" in shown[0].output
    assert r"\x1b[2J\x9b31m\u202e[bold]:smile:[/nothing]\r" in shown[1].output


def test_tail_prints_each_arrival_and_each_change_once(inbox, run, shop, naps):
    send(inbox, "before")
    shop.error = ValueError()

    def recover():
        shop.error = None
        inbox.advance("10s")

    naps.meanwhile += [lambda: deliver(inbox, "during"), lambda: None, recover, lambda: None, interrupt]

    lines = run("tail", "--json").lines

    assert [(line["id"], line["status"]) for line in lines] == [
        ("before", "done"),
        ("during", "retrying"),
        ("during", "done"),
    ]


def test_send_delivers_a_body_as_it_is_and_says_that_real_handlers_run(inbox, run, shop):
    body = b'{ "id": "e1" }'

    result = run("send", "shop", "--id", "other", "--body", "-", "--json", input=body)

    assert result.lines[0]["ids"] == ["e1"]
    assert inbox.engine.operator.store.body(stored(inbox, "shop", "e1")) == body
    assert result.stderr.startswith("Stack local in account 123456789012")
    assert "deployed handlers run" in result.stderr
    assert 'Its id is "e1", not "other"' in result.stderr


def test_send_asks_a_person_before_it_reaches_a_deployed_stack(inbox, run, terminal):
    run("send", "shop", input="n\n", code=1)
    assert inbox.events("shop") == []

    run("send", "shop", "order.paid", "--id", "e1", "--local")
    assert inbox.event("shop", "e1").type == "order.paid"


def test_send_fails_if_the_receiver_refuses(inbox, run):
    assert "max_body" in run("send", "shop", "--body", "-", input=b" " * 5_000_000, code=1).stderr


def test_a_printed_event_is_one_that_the_receiver_accepts(inbox, run, monkeypatch):
    monkeypatch.delattr("webhook_inbox.tools.admin.target.deployed")

    event = json.loads(run("send", "shop", "--print-event").stdout)
    inbox.clock.offset += 3600

    assert inbox.events("shop") == []
    assert inbox.engine.receiver(event)["statusCode"] == 200


@pytest.mark.usefixtures("subscriber")
def test_status_exits_with_1_once_a_source_is_silent(inbox, run, shop):
    send(inbox, "e1")
    inbox.advance("1m")
    assert "Healthy" in run("status").stdout

    inbox.advance("2h")

    assert [source["silent"] for source in run("status", "--json", code=1).lines[0]["sources"]] == [True, False]
    assert "shop went quiet" in run("status", code=1).stdout


def test_alarms_that_reach_nobody_are_a_problem_except_locally(run):
    assert "Alerts reach nobody" in run("status", code=1).stdout
    assert "Healthy" in run("status", "--local").stdout


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_a_list_that_is_cut_short_says_so_in_a_pipe_too(inbox, run, options):
    for number in range(3):
        deliver(inbox, f"e{number}")

    cut, whole = (run("list", "--limit", limit, *options) for limit in (2, 3))

    assert (len(cut.stdout.splitlines()), whole.stderr) == (2, "")
    assert "only the latest 2, and more match" in cut.stderr


def test_matching_takes_a_whole_id_or_number_and_field_says_where(inbox, run):
    for event_id, order, total in (("evt_1", 1042, 5), ("evt_10", 7, 10420), ("evt_1_b", 8, 1042)):
        inbox.clock.offset += 1
        deliver(inbox, event_id, order={"number": order}, total=total)

    assert ids(run("list", "--json", "--matching", "1042")) == ["evt_1_b", "evt_1"]
    assert ids(run("list", "--json", "--matching", "1042", "--field", "order")) == ["evt_1"]
    assert ids(run("list", "--json", "--containing", "1042", "--field", "total")) == ["evt_1_b", "evt_10"]
    assert "--containing finds a part" in run("list", "--matching", "104").stderr
    assert "Add --matching" in run("discard", "--field", "total", "--yes", code=2).stderr
    run("discard", "--matching", "evt_1", "--yes")
    assert ids(run("list", "--json", "--status", "discarded")) == ["evt_1"]


def test_a_note_is_shown_exported_and_searched_by_an_erasure(inbox, run, app):
    app.on("shop")(lambda event: event.note("not shipped: ann@example.com is blocked\x1b"))
    send(inbox, "e1")

    assert run("show", "shop", "e1").stdout.endswith("done\t\tnot shipped: ann@example.com is blocked\\x1b\n")
    exported = json.loads(run("export", "--matching", "ann@example.com").stdout)
    assert (exported["matched"], exported["history"][0]["note"][:11]) == (["(notes)"], "not shipped")
    run("erase", "--matching", "ann@example.com", "--yes")
    assert "ann@example.com" not in everything_stored(inbox)


@pytest.mark.parametrize(
    "setting",
    [
        pytest.param(each, marks=pytest.mark.toml(SHOP + each))
        for each in ('mask = ["email"]', 'keep = ["id", "street"]')
    ],
)
def test_a_search_for_a_person_counts_the_events_that_have_lost_fields(inbox, run, ran, setting):
    send(inbox, "e1", email="ann@example.com", street="1 High St")

    for command in (["erase", "--yes"], ["export"]):
        assert "searched in full: 1 event of shop" in run(*command, "--matching", "ann@example.com").stderr
    assert "events of shop cannot be searched" in run("list", "--matching", "ann@example.com").stderr
    assert "searched in full" not in run("export", "--matching", "1 High St").stderr


def test_text_keeps_its_joiners_and_spaces_and_nothing_that_reorders_or_hides():
    persian, family = "\u0645\u06cc\u200c\u0631\u0648\u0645", "\U0001f468\u200d\U0001f469\u200d\U0001f467"
    scotland = "\U0001f3f4\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f"
    for text in (persian, family, scotland, "1\u202f000\xa0\u20ac\u3000"):
        assert safe(text) == text
    for hidden in "\u202e\u2066\u200f\u061c\u200b\u2028\ufeff\x9b\U000e0067":
        assert safe(persian + hidden) == persian + ascii(hidden)[1:-1]
    assert safe("evt\u200d_1") == r"evt\u200d_1"
