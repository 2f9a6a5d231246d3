import pytest
from msgspec.structs import replace

from tests.model.samples import closed
from tests.support import SHOP, counting, deliver, failing, items, metric, minutes, send, signed, stored, subjects
from webhook_inbox import PermanentError
from webhook_inbox.alerts import checks
from webhook_inbox.alerts.announce import Findings
from webhook_inbox.alerts.checks.facts import Facts
from webhook_inbox.model.control import WatchdogState
from webhook_inbox.model.event import new_event
from webhook_inbox.senders import Reply
from webhook_inbox.tools.admin import changes, events
from webhook_inbox.tools.admin.status import status
from webhook_inbox.units import HOUR
from webhook_inbox.watchdog.handler import Watchdog

TOML = SHOP + 'silence = "1h"\n'


@pytest.fixture
def live(inbox, app):
    """A source that is set up and has had an event."""
    app.on("shop", "good")(lambda event: None)
    app.ignore("shop")
    send(inbox, "first", type="good")
    minutes(inbox, 1)


def forge(inbox, count=3):
    for _ in range(count):
        assert inbox.post(signed(inbox, {}, secret="not the key")).status == 401


def wait(inbox, *spans):
    for span in spans:
        inbox.advance(span)


def test_a_quiet_source_gets_one_message_and_one_more_when_it_sends(inbox, live):
    wait(inbox, "58m")
    assert (subjects(inbox), metric(inbox, "SilentSources"), status(inbox.engine.operator).healthy) == ([], 0, True)
    wait(inbox, "2m", "1h")
    assert (subjects(inbox), metric(inbox, "SilentSources")) == (["Problem: shop went quiet"], 1)
    assert status(inbox.engine.operator).sources[0].silent
    send(inbox, "next")
    wait(inbox, "1m", "1m")
    assert (subjects(inbox)[1:], metric(inbox, "SilentSources")) == (["Cleared: shop is sending again"], 0)


def test_a_source_that_never_sends_is_silent_too(inbox, app):
    wait(inbox, "1m", "61m")
    assert subjects(inbox) == ["Problem: shop went quiet"]
    assert "never sent" in inbox.messages[0].text


def test_refused_deliveries_are_named_with_their_reason_and_do_not_count_as_traffic(inbox, live):
    forge(inbox)
    wait(inbox, "1m")
    forge(inbox)
    wait(inbox, "1m", "1h", "1h")
    assert (subjects(inbox), metric(inbox, "SilentSources")) == (["Problem: deliveries to shop are being refused"], 1)
    assert "matches none of its keys" in inbox.messages[0].text
    assert "`inbox secret set shop --local`" in inbox.messages[0].text
    send(inbox, "next")
    wait(inbox, "1m")
    assert subjects(inbox)[1:] == ["Cleared: deliveries to shop are no longer being refused"]


def test_a_missing_secret_is_named(inbox, live):
    inbox.engine.set_keys({"shop": []})
    wait(inbox, "1m", "2h")
    assert subjects(inbox) == ["Problem: the secret of shop is missing"]


def test_an_unreachable_endpoint_is_named_and_not_blamed_on_the_sender(inbox, live):
    reachable = inbox.engine.watchdog
    inbox.engine.watchdog = Watchdog(inbox.engine.services("watchdog"), lambda delivery: Reply(403))
    wait(inbox, "5m")
    assert subjects(inbox) == []
    wait(inbox, "1m", "2h")
    assert subjects(inbox) == ["Problem: the endpoint is unreachable"]
    assert "status 403" in inbox.messages[0].text
    inbox.engine.watchdog = reachable
    send(inbox, "next")
    wait(inbox, "1m")
    assert subjects(inbox)[1:] == ["Cleared: the endpoint is reachable again"]


def test_a_canary_that_is_turned_away_hides_no_silence_while_deliveries_arrive(inbox, live):
    state = inbox.engine.operator.table.load(WatchdogState())
    now, config = inbox.clock() + 2 * HOUR, inbox.engine.operator.config
    inbox.engine.configure(
        replace(config, sources=config.sources | {"busy": replace(config.sources["shop"], name="busy")})
    )

    def causes(busy_at):
        sources = state.sources | {"busy": replace(state.sources["shop"], last_event_at=busy_at)}
        seen = replace(state, sources=sources, canary=replace(state.canary, failures=2))
        findings = Findings()
        checks.run(Facts(inbox.engine.operator, seen, {}, now, {}, spool_seconds=0, queued=0), ["problem"], findings)
        return [problem.cause for problem in findings.problems]

    assert causes(now - 60) == ["unreachable", "quiet"]
    assert causes(now - 1800) == ["unreachable"]


def test_handlers_failing_for_fifteen_minutes_are_named(inbox, app):
    fixed = []
    app.on("shop")(lambda event: fixed[0])
    send(inbox, "e1")
    wait(inbox, "14m")
    assert subjects(inbox) == []
    wait(inbox, "2m", "10m")
    assert subjects(inbox) == ["Problem: handlers of shop are failing"]
    assert "`inbox replay --source shop --status retrying --local`" in inbox.messages[0].text
    fixed.append(True)
    inbox.replay("shop", "e1")
    wait(inbox, "1m")
    assert subjects(inbox)[1:] == ["Cleared: handlers of shop are no longer failing"]


@pytest.mark.parametrize("traffic", [False, True])
def test_a_stuck_processor_is_named_with_or_without_traffic(inbox, live, traffic):
    if traffic:
        deliver(inbox, "e1")
    minutes(inbox, 17, process=False)
    assert (subjects(inbox), metric(inbox, "BacklogSeconds") > 900) == (["Problem: processing is stuck"], traffic)
    minutes(inbox, 2)
    assert subjects(inbox)[1:] == ["Cleared: processing is no longer stuck"]


def test_a_failed_event_raises_its_alarm_until_it_is_dealt_with_and_never_expires(inbox, app):
    @app.on("shop")
    def handle(event):
        raise PermanentError

    send(inbox, "e1")
    wait(inbox, "1m")
    assert (subjects(inbox), metric(inbox, "FailedEvents")) == (["Problem: events of shop have failed"], 1)
    wait(inbox, "400d")
    assert inbox.engine.operator.store.body(stored(inbox, "shop", "e1")) == b'{"id": "e1"}'
    changes.discard(inbox.engine.operator, stored(inbox, "shop", "e1"))
    wait(inbox, "1m")
    assert (subjects(inbox)[-1], metric(inbox, "FailedEvents")) == ("Cleared: shop has no failed events", 0)


def test_a_strangers_junk_wakes_nobody(inbox, live):
    before = items(inbox)
    inbox.post(replace(signed(inbox, {}), url="http://127.0.0.1/wp-admin"))
    assert items(inbox) == before
    junk = replace(signed(inbox, {}), headers={})
    for _ in range(4):
        for each in (junk, replace(junk, method="GET"), replace(junk, body=b"x" * 4_400_000)):
            assert inbox.post(each).status in (401, 405, 413)
        wait(inbox, "2m")
    assert (subjects(inbox), metric(inbox, "LosingSources")) == ([], 0)
    assert {line["Source"] for line in inbox.log if "Source" in line} == {"shop"}
    wait(inbox, "1h")
    assert "Some requests did come, and were refused: the request has no signature" in inbox.messages[0].text


def test_a_source_being_set_up_raises_nothing_for_a_day(inbox, app):
    inbox.engine.set_keys({"shop": []})
    assert inbox.post(signed(inbox, {}, secret="not set yet")).status == 503
    wait(inbox, "1m", "23h")
    assert (subjects(inbox), metric(inbox, "SilentSources")) == ([], 0)
    wait(inbox, "2h")
    assert subjects(inbox) == ["Problem: the secret of shop is missing"]


@pytest.mark.toml(SHOP + 'silence = "45d"')
def test_a_limit_can_outlast_the_last_events_row(inbox, live):
    wait(inbox, "31d", "13d")
    assert (inbox.events("shop"), subjects(inbox)) == ([], [])
    wait(inbox, "1d")
    assert subjects(inbox) == ["Problem: shop went quiet"]


@pytest.mark.toml(SHOP + 'silence = "2h"\nhours = "mon-fri 09:00-18:00"\ntimezone = "Europe/Berlin"')
def test_a_weekend_is_not_silence(ran, inbox, app):
    inbox.clock.offset += 1806076800 - inbox.clock()  # Friday 26 March 2027, 17:00. Summer time starts on Sunday.
    send(inbox, "e1")
    wait(inbox, "1m", "2d15h57m")  # Monday, 09:58
    assert subjects(inbox) == []
    wait(inbox, "3m")
    assert subjects(inbox) == ["Problem: shop went quiet"]


def test_canaries_finish_and_stay_out_of_lists_and_counts(inbox, app):
    minutes(inbox, 2)
    report = status(inbox.engine.operator)
    assert report.canary_finished_at
    assert (report.sources[0].last_event_at, list(events.select(inbox.engine.operator, events.Selection()))) == (
        None,
        [],
    )
    assert not any("Accepted" in line or "TimeToDoneMs" in line for line in inbox.log)


def test_a_stopped_watchdog_shows_in_status(inbox, live):
    inbox.clock.offset += 600
    assert [problem.cause for problem in status(inbox.engine.operator).problems] == ["watchdog"]


@pytest.mark.parametrize("service", ["s3", "secretsmanager"])
def test_each_task_runs_although_another_fails(inbox, live, service):
    deliver(inbox, "e1", type="good")
    inbox.engine.next_batch()
    inbox.clock.offset += 7200
    with failing(inbox, "watchdog", service):
        minutes(inbox, 1)
    assert (inbox.event("shop", "e1").status, metric(inbox, "Heartbeat")) == ("done", 0)
    assert "Problem: shop went quiet" in subjects(inbox)


def test_with_the_table_down_the_spools_age_is_still_measured(inbox, live):
    with failing(inbox, "receiver", "dynamodb"), failing(inbox, "watchdog", "dynamodb"):
        deliver(inbox, "e1", type="good")
        minutes(inbox, 6)
    assert (metric(inbox, "SpoolSeconds") > 300, metric(inbox, "Heartbeat"), metric(inbox, "Spooled")) == (True, 0, 1)
    minutes(inbox, 1)
    assert (inbox.event("shop", "e1").status, metric(inbox, "Heartbeat")) == ("done", 1)


def test_a_message_that_could_not_be_sent_goes_with_the_next_run(inbox, live):
    with failing(inbox, "watchdog", "sns"):
        wait(inbox, "2h")
    wait(inbox, "1m", "1m")
    assert subjects(inbox) == ["Problem: shop went quiet"]


def test_a_run_that_overlaps_another_stands_back(inbox, live):
    overlapping = []

    def post(delivery):
        overlapping.append(inbox.engine.tick())
        return inbox.post(delivery)

    inbox.clock.offset += 7200
    Watchdog(inbox.engine.services("watchdog"), post)({}, inbox.engine.invocation("Watchdog"))
    assert (overlapping, subjects(inbox)) == ([{"overlapped": True}], ["Problem: shop went quiet"])


def test_lowering_the_shards_strands_no_event(inbox, ran):
    minutes(inbox, 1)
    for number in range(8):
        deliver(inbox, f"e{number}")
    inbox.engine.next_batch()
    inbox.engine.configure(replace(inbox.engine.config, shards=1))
    minutes(inbox, 2)
    assert len(ran) == len(inbox.events("shop")) == 8


@pytest.mark.soak
def test_reads_do_not_grow_with_the_events_stored(inbox, app):
    operator, reads = inbox.engine.operator, []
    for numbers in (range(100), range(100, 2000)):
        for number in numbers:
            record = new_event("shop", f"e{number}", inbox.clock(), 4)
            operator.table.insert(closed(record, "done", inbox.clock(), 30 * 86400))
        inbox.engine.tick()
        inbox.process()
        inbox.engine.tick()
        counts = []
        for action in (
            lambda: [*zip(range(50), events.select(operator, events.Selection(), 50), strict=False)],
            lambda: status(operator),
            inbox.engine.tick,
        ):
            with counting(inbox, "operator", "watchdog") as calls:
                action()
            counts.append(calls["items"])
        reads.append(counts)
    assert all(0 < many <= 1.5 * few for few, many in zip(*reads, strict=True)), reads
