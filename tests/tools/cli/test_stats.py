"""`inbox stats`, and the counts that the console takes from the same code."""

import pytest
from msgspec.structs import replace

from tests.support import SHOP, counting, deliver, send, stored
from webhook_inbox import PermanentError, Retry
from webhook_inbox.errors import ConfigError
from webhook_inbox.model.event import new_event
from webhook_inbox.model.event_jobs import EventJobs
from webhook_inbox.model.job import AttemptRecord
from webhook_inbox.runtime import indexes
from webhook_inbox.tools.admin import stats
from webhook_inbox.tools.admin.events import Selection
from webhook_inbox.tools.project import inspection
from webhook_inbox.units import DAY, iso

TOML = SHOP + '[sources.crm]\nsender = "timestamped"\nretention = "90d"\n'


@pytest.fixture(autouse=True)
def routes_of_app(app, monkeypatch):
    """The command finds the test's handlers, and starts no process to load them."""

    def routes(*_):
        return [inspection._described(route, app.limits_of(route)) for route in app.routes]

    monkeypatch.setattr(inspection, "routes", routes)


@pytest.fixture
def counts(run):
    def counts(by, *filters):
        lines = run("stats", "--json", "--by", by, *filters).lines
        return [(*(line[key] for key in by.split(",")), line["count"]) for line in lines]

    return counts


def refuse(event):
    raise PermanentError


def test_a_duplicate_a_replay_a_canary_and_an_imported_id_are_not_more_events(inbox, run, ran):
    inbox.clock.move_to((inbox.clock() // DAY + 1) * DAY - 30)
    first_day, second_day = iso(inbox.clock())[:10], iso(inbox.clock() + 60)[:10]
    for event_id in ("e1", "e1", "e2"):
        send(inbox, event_id, type="paid")
    inbox.advance("1m")
    send(inbox, "e3", type="paid")
    send(inbox, "e4")
    inbox.replay("shop", "e1")
    run("import", "shop", "-", "--yes", input="old")

    result = run("stats", "--json")

    assert result.lines == [
        {"day": first_day, "type": "paid", "count": 2},
        {"day": second_day, "type": None, "count": 1},
        {"day": second_day, "type": "paid", "count": 1},
    ]
    assert f"4 events, by arrival from {iso(inbox.clock() - 7 * DAY)[:14]}" in result.stderr
    assert run("stats", "--by", "hour").stdout == f"{first_day}T23:00:00Z\t2\n{second_day}T00:00:00Z\t2\n"
    assert run("stats", "--by", "source", "--until", second_day, "--type", "p*").stdout == "shop\t2\n"


def test_by_handler_counts_jobs_and_any_other_key_counts_events(inbox, app, run, counts):
    app.on("shop", "paid", "sent")(lambda event: None)
    app.on("shop", "paid", name="crm")(refuse)
    send(inbox, "both", type="paid")
    send(inbox, "one", type="sent")
    send(inbox, "none", type="other")
    send(inbox, "gone", type="sent", email="ann@example.com")
    run("erase", "--matching", "ann@example.com", "--yes")

    assert counts("status") == [("done", 1), ("erased", 1), ("failed", 1), ("unhandled", 1)]
    assert counts("handler") == [(None, 1), ("crm", 1), ("default", 3)]
    assert [line["failed"] for line in run("stats", "--by", "handler", "--json").lines] == [0, 1, 0]
    assert counts("status", "--handler", "default") == [("done", 2), ("erased", 1), ("unhandled", 1)]
    assert len(run("list", "--handler", "default", "--json").lines) == 4
    assert run("stats", "--by", "type", "--by", "status").stdout == run("stats", "--by", "type,status").stdout
    assert counts("handler", "--status", "done") == [("default", 2)]
    assert counts("handler", "--status", "failed") == [("crm", 1)]
    assert counts("type", "--status", "done") == counts("type", "--matching", "one") == [("sent", 1)]


def test_the_times_are_those_of_the_attempts(inbox, app, run):
    @app.on("shop", retry=Retry(first="1h"))
    def slow(event):
        inbox.clock.offset += 2
        event.note("out of stock")

    deliver(inbox, "e1")
    inbox.clock.offset += 30
    inbox.process()

    [row] = run("stats", "--by", "handler", "--json").lines
    job = run("list", "--json").lines[0]["jobs"]["default"]
    assert row["wait_p50_ms"] == row["wait_p95_ms"] == job["wait_ms"] == pytest.approx(31_000, abs=1000)
    assert row["run_p50_ms"] == job["run_ms"] == pytest.approx(2500, abs=500)
    assert job["finished_at"] == iso(stored(inbox, "shop", "e1").finished_at)


def test_percentiles_leave_out_an_unrecorded_wait_and_the_length_of_a_lapse(inbox, run, ran):
    histories = [[AttemptRecord(1, 0, n / 10, "done", wait=n) for n in range(start, start + 10)] for start in (1, 11)]
    histories.append([AttemptRecord(1, 0, 900, "lapsed")])
    for number, history in enumerate(histories):
        inbox.engine.operator.table.put(replace(send(inbox, f"e{number}").job, history=tuple(history)))

    times = {"wait_p50_ms": 10_000, "wait_p95_ms": 19_000, "run_p50_ms": 1000, "run_p95_ms": 1900}
    assert run("stats", "--by", "handler", "--json").lines == [{"handler": "default", "count": 3, "failed": 0} | times]


@pytest.mark.toml(SHOP + 'tenants = "own-keys"\n')
def test_both_ways_of_counting_a_tenant_agree(inbox, run, ran, counts):
    for tenant, body in (("acme", {"id": "1"}), ("acme", {"id": "2", "to": "ann@example.com"}), ("bolt", {"id": "1"})):
        inbox.send("shop", body=body, tenant=tenant)
    run("erase", "--matching", "ann@example.com", "--yes")

    assert counts("tenant") == [(None, 1), ("acme", 1), ("bolt", 1)]
    with counting(inbox, "operator") as calls:
        assert counts("source", "--tenant", "acme") == [("shop", 1)]
    assert (calls["Query"], calls["BatchGetItem"]) == (1, 0)


def test_it_says_which_sources_have_forgotten_part_of_the_period(run):
    assert "reaches past" not in run("stats", "--since", "30d").stderr
    assert "reaches past what is stored for shop, so" in run("stats", "--since", "31d", "--json").stderr
    assert "reaches past" not in run("stats", "--since", "31d", "--source", "crm").stderr


@pytest.mark.parametrize(
    ("options", "said"),
    [(["--by", "dya"], 'Did you mean "day"'), (["--by", ""], "Choose from"), (["--since", "2999-01-01"], "future")],
)
def test_a_mistake_gets_its_fix(run, options, said):
    assert said in run("stats", *options, code=2).stderr


def test_a_pattern_that_a_catch_all_hides_is_named_by_stats_and_doctor(inbox, app, run, ran, naps):
    app.on("shop", "invoice.payed", "order.*", "order.paid", "refund.made")(print)
    app.on("shop", "order.paid", name="remind", entity="id", cancel_on="ordr.*")(print)
    app.ignore("shop", "never")
    app.on("crm", "lead.won")(print)
    send(inbox, "e1", type="invoice.paid")
    send(inbox, "e2", type="order.paid")
    naps.meanwhile.append(inbox.process)

    result = run("stats", "--json", "--type", "order.*")
    findings = [each["detail"] for each in run("doctor", "--local", "--json").lines if each["verdict"] == "warning"]

    assert [line["type"] for line in result.lines] == ["order.paid"]
    for typo, rare, cue in (result.stderr.splitlines()[1:], findings):
        assert typo.startswith('"invoice.payed" (handler default) matched no stored event of shop ')
        assert typo.endswith('Did you mean "invoice.paid"? It now goes to the handler of "*".')
        assert rare.startswith('"refund.made"')
        assert "Did you mean" not in rare
        assert cue.startswith('"ordr.*" (cancel_on of handler remind)')
        assert cue.endswith('Did you mean "order.paid"?')


def test_it_counts_even_if_the_handlers_do_not_load(inbox, run, ran, monkeypatch):
    def broken(*_):
        raise ConfigError("No module named stripe")

    monkeypatch.setattr(inspection, "routes", broken)
    send(inbox, "e1")
    result = run("stats", "--by", "source")

    assert result.stdout == "shop\t1\n"
    assert "do not load here" in result.stderr


@pytest.mark.parametrize("page", [1, 3, 2000])
def test_slices_of_time_count_each_event_once_from_the_index_alone(inbox, monkeypatch, page):
    operator, start = inbox.engine.operator, inbox.clock() // 60 * 60 - 600
    times = [start - 0.001, *[start] * 9, *(start + 5 * n for n in range(1, 24)), *[start + 120] * 9, start + 120.001]
    for number, time in enumerate(times):
        operator.table.insert(EventJobs.new(new_event("shop", f"e{number}", time, 4)))
    monkeypatch.setattr(indexes, "_LARGEST_PAGE", page)
    period = Selection(since=start, until=start + 120)

    with counting(inbox, "operator") as calls:
        assert stats.buckets(operator, period, 60) == {"shop": {start: 20, start + 60: 12, start + 120: 9}}
        assert stats.count(operator, period, ["source"]).rows == [{"source": "shop", "count": 41}]

    assert calls.keys() == {"GetItem", "Query", "items"}
    assert stats.count(operator, period, ["status"]).rows == [{"status": "received", "count": 41}]
