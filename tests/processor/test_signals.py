"""`cancel_on` and `wait_for`, as a user sees them. The simulation covers their races."""

import json
from itertools import islice, permutations

import pytest
from msgspec.structs import replace

from tests.support import counting, deliver, send, stored
from webhook_inbox import App, Match, Retry
from webhook_inbox.errors import ConfigError
from webhook_inbox.model.event import new_event
from webhook_inbox.model.signals import Registration
from webhook_inbox.runtime.store import compress
from webhook_inbox.tools.admin import bulk, changes, describe, erasure, events, privacy, scheduled
from webhook_inbox.tools.project import checks

TOML = """
sources.shop = {sender = "timestamped", occurred_at = "body:created"}
sources.warehouse = {sender = "timestamped", mask = ["picker"], retention = "1h"}
sources.thin = {sender = "timestamped", keep = ["sku"]}
"""
STOCK = Match("warehouse", "stock", entity="for.order")


@pytest.fixture
def ran():
    return []


@pytest.fixture
def remind(app, ran):
    def register(**options):
        options = {"name": "remind", "entity": "order", "delay": "3d", "cancel_on": "paid"} | options
        app.on("shop", "unpaid", **options)(lambda event: ran.append(event.id))

    return register


@pytest.fixture
def ship(app, ran):
    def register(**options):
        options = {"name": "ship", "entity": "order", "wait_for": STOCK} | options
        app.on("shop", "order", **options)(lambda event: ran.append((event.id, event.awaited.id)))

    return register


def shop(inbox, event_id, type, order=1, **fields):
    return send(inbox, event_id, type=type, order=order, **fields)


def stock(inbox, event_id, order="1", picker="pat@example.com"):
    return send(inbox, event_id, "warehouse", type="stock", picker=picker, **{"for": {"order": order}})


def job(inbox, event_id, handler=None):
    event = stored(inbox, "shop", event_id)
    return event.jobs[handler] if handler else event.job


def subjects(inbox):
    return [subject for subject, _ in inbox.messages if "silent" not in subject and "quiet" not in subject]


# Cancelling


@pytest.mark.parametrize("arrivals", list(permutations(("unpaid", "paid"))))
@pytest.mark.parametrize(
    ("paid_ago", "status"), [(9, "cancelled"), (10, "cancelled"), (9.5, "cancelled"), (11, "done")]
)
def test_an_event_cancels_a_job_that_occurred_no_later_whichever_arrives_first(
    inbox, remind, arrivals, paid_ago, status
):
    remind()
    created = {"unpaid": int(inbox.clock()) - 9.2, "paid": int(inbox.clock()) - paid_ago}
    for type in arrivals:
        shop(inbox, type, type, created=created[type])
    inbox.advance("4d")
    assert (job(inbox, "unpaid").status, job(inbox, "paid").status) == (status, "done")


@pytest.mark.parametrize(("arrivals", "status"), [(("unpaid", "paid"), "cancelled"), (("paid", "unpaid"), "scheduled")])
def test_without_a_senders_time_arrival_decides(inbox, remind, arrivals, status):
    remind()
    for type in arrivals:
        shop(inbox, type, type)
        inbox.clock.offset += 1
    assert job(inbox, "unpaid").status == status


def test_an_event_that_is_dated_in_the_future_cancels_no_later_job(inbox, remind):
    remind()
    shop(inbox, "paid", "paid", created=inbox.clock() + 10**6)
    inbox.clock.offset += 5
    assert shop(inbox, "unpaid", "unpaid", created=inbox.clock()).status == "scheduled"


@pytest.mark.parametrize(
    "options",
    [{}, {"name": "default"}, {"delay": None, "debounce": "1h"}, {"rate": "1/s"}, {"concurrency": 1}, {"timeout": 60}],
    ids=str,
)
def test_only_the_objects_own_job_is_cancelled_and_at_once(inbox, remind, ran, options):
    remind(**options)
    shop(inbox, "e1", "unpaid", 1)
    shop(inbox, "e2", "unpaid", 2)
    shop(inbox, "p1", "paid", "1")
    assert (job(inbox, "e1").status, job(inbox, "e1").reason) == ("cancelled", 'paid "p1" of shop cancelled it')
    inbox.advance("4d")
    assert (ran, subjects(inbox)) == (["e2"], [])


def test_an_event_cancels_its_predecessors_job_and_never_its_own(inbox, remind, ran):
    remind(cancel_on="unpaid")
    for number in (1, 2, 3):
        shop(inbox, f"e{number}", "unpaid")
        inbox.clock.offset += 1
    inbox.advance("4d")
    assert ran == ["e3"]


def test_cancelling_one_job_leaves_the_events_others_and_a_replay_leaves_it_cancelled(inbox, app, remind, ran):
    remind()
    app.on("shop", "unpaid", "paid")(lambda event: None)
    shop(inbox, "e1", "unpaid")
    shop(inbox, "p1", "paid")
    replayed = inbox.replay("shop", "e1")
    assert {name: (each.status, each.attempts) for name, each in replayed.jobs.items()} == {
        "remind": ("cancelled", 0),
        "default": ("done", 2),
    }


@pytest.mark.parametrize("during_the_attempt", [False, True])
def test_cancelling_stops_retries(inbox, app, during_the_attempt):
    @app.on("shop", "unpaid", entity="order", cancel_on="paid", retry=Retry(first="1h"))
    def failing(event):
        if during_the_attempt:
            shop(inbox, "p1", "paid")
        raise ConnectionError

    shop(inbox, "e1", "unpaid")
    if not during_the_attempt:
        shop(inbox, "p1", "paid")
    assert (job(inbox, "e1").status, job(inbox, "e1").attempts) == ("cancelled", 1)


def test_an_event_of_a_paused_source_still_cancels(inbox, remind, ran):
    remind(delay=None)
    changes.pause(inbox.engine.operator, "shop")
    shop(inbox, "e1", "unpaid")
    shop(inbox, "p1", "paid")
    changes.resume(inbox.engine.operator, "shop")
    inbox.advance("2m")
    assert (job(inbox, "e1").status, job(inbox, "p1").status, ran) == ("cancelled", "done", [])


def test_a_cancelled_job_gives_back_its_slot(inbox, remind):
    remind(delay=None, rate="1/h")
    for order in (1, 2):
        shop(inbox, f"e{order}", "unpaid", order)
    inbox.advance("1m")
    slot = job(inbox, "e2").starts_at
    shop(inbox, "p2", "paid", 2)
    assert shop(inbox, "e3", "unpaid", 3).job.starts_at == pytest.approx(slot)


def test_a_replay_overrides_the_events_that_have_come_and_no_later_one(inbox, app):
    app.on("shop", "unpaid", entity="order", delay="1d", cancel_on="paid", retry=Retry(first="1h"))(lambda _: 1 / 0)
    shop(inbox, "e1", "unpaid")
    shop(inbox, "p1", "paid")
    plan = bulk.ReplayPlan(inbox.engine.operator, events.Selection(type="unpaid"))
    assert (plan.events, "it is cancelled" in plan.left_out[0][1]) == ([], True)
    inbox.clock.offset += 1
    assert inbox.replay("shop", "e1").status == "retrying"
    assert inbox.replay("shop", "p1").status == "done"
    assert job(inbox, "e1").status == "retrying"
    inbox.clock.offset += 1
    shop(inbox, "p2", "paid")
    assert job(inbox, "e1").reason == 'paid "p2" of shop cancelled it'


def test_a_job_that_is_older_than_any_signal_fails_rather_than_runs(inbox, remind, ran):
    remind(delay=None)
    changes.pause(inbox.engine.operator, "shop")
    shop(inbox, "e1", "unpaid")
    inbox.clock.offset += 401 * 86400
    changes.resume(inbox.engine.operator, "shop")
    inbox.process()
    assert (job(inbox, "e1").status, "over 400d old" in job(inbox, "e1").reason, ran) == ("failed", True, [])


def test_a_signal_reads_no_job_that_an_earlier_one_found_ended(inbox, remind):
    remind()
    shop(inbox, "e1", "unpaid")
    signal = job(inbox, "e1").signal
    shop(inbox, "p1", "paid")
    with counting(inbox, "processor") as calls:
        shop(inbox, "p2", "paid")
    assert "BatchGetItem" not in calls
    inbox.advance("1m")
    assert list(inbox.engine.operator.table.under(Registration, signal)) == []


# Waiting


@pytest.mark.parametrize("stock_first", [False, True])
@pytest.mark.parametrize(
    "options",
    [{}, {"name": "default"}, {"delay": "1m"}, {"debounce": "1m"}, {"rate": "1/s"}, {"concurrency": 1}],
    ids=str,
)
def test_a_job_runs_once_its_event_has_come_whichever_arrives_first(inbox, ship, ran, stock_first, options):
    ship(**options)
    shop(inbox, "other", "order", 2)
    steps = [lambda: shop(inbox, "o1", "order"), lambda: stock(inbox, "s1")]
    for step in steps[::-1] if stock_first else steps:
        step()
        inbox.advance("1d")
    assert (ran, job(inbox, "o1").attempts, job(inbox, "other").status) == ([("o1", "s1")], 1, "waiting")
    assert (stored(inbox, "warehouse", "s1").status, subjects(inbox)) == ("done", [])


@pytest.mark.soak
def test_any_number_of_jobs_can_wait_for_one_event(inbox, ship, ran):
    ship()
    for number in range(120):
        deliver(inbox, f"o{number}", type="order", order=1)
    inbox.process()
    stock(inbox, "s1")
    assert len(set(ran)) == len(ran) == 120


def test_a_wait_that_runs_out_fails_with_an_alert_and_a_replay_waits_again(inbox, ship, ran):
    ship(wait_max="2d")
    stock(inbox, "too-early")
    inbox.advance("49h")
    shop(inbox, "o1", "order")
    inbox.advance("47h")
    assert job(inbox, "o1").status == "waiting"
    inbox.advance("2h")
    failed = job(inbox, "o1")
    assert (failed.status, failed.attempts) == ("failed", 0)
    assert failed.reason == "it waited 2d for stock of warehouse, which never came"
    assert ["have failed" in subject for subject in subjects(inbox)] == [True]
    inbox.replay("shop", "o1")
    inbox.advance("47h")
    stock(inbox, "s1")
    assert ran == [("o1", "s1")]


def test_every_retry_gets_the_event_that_the_first_attempt_got(inbox, app, ran):
    @app.on("shop", "order", entity="order", wait_for=STOCK, retry=Retry(first="1h"))
    def ship(event):
        ran.append((event.awaited.id, event.awaited.source, event.awaited.data["picker"], event.awaited.awaited))
        assert event.attempt > 1

    stock(inbox, "s1")
    stock(inbox, "s2")
    shop(inbox, "o1", "order")
    stock(inbox, "s3")
    assert len(ran) == 1
    inbox.advance("3h")
    inbox.replay("shop", "o1")
    assert ran == [(id, "warehouse", "pat@example.com", None) for id in ("s2", "s2", "s3")]


def test_an_awaited_event_outlasts_its_mask_and_retention_and_a_job_that_needs_it_later_fails(inbox, ship):
    ship(wait_max="1d", delay="7d")
    stock(inbox, "s1")
    shop(inbox, "o1", "order")
    inbox.advance("143h")
    assert b"pat@" in inbox.engine.operator.store.body(stored(inbox, "warehouse", "s1").record)
    inbox.advance("2h")
    assert stored(inbox, "warehouse", "s1").body is None
    inbox.advance("1d")
    assert (job(inbox, "o1").status, "no longer kept" in job(inbox, "o1").reason) == ("failed", True)


def test_an_erased_event_never_came(inbox, ship, ran):
    ship()
    stock(inbox, "s1")
    erasure.erase(inbox.engine.operator, privacy.search(inbox.engine.operator, "pat@example.com"))
    assert (shop(inbox, "o1", "order").status, ran) == ("waiting", [])


def test_a_retry_whose_event_was_erased_waits_for_another(inbox, app, ran):
    @app.on("shop", "order", entity="order", wait_for=STOCK, retry=Retry(first="1h"))
    def ship(event):
        ran.append(event.awaited.id)
        assert event.attempt > 1

    stock(inbox, "s1")
    shop(inbox, "o1", "order")
    erasure.erase(inbox.engine.operator, privacy.search(inbox.engine.operator, "pat@example.com"))
    inbox.advance("3h")
    assert job(inbox, "o1").status == "waiting"
    stock(inbox, "s2", picker="sam@example.com")
    assert ran == ["s1", "s2"]


def test_a_replayed_job_that_waits_for_its_own_type_does_not_wake_itself_for_ever(inbox, ship):
    ship(wait_for="order", wait_max="1h")
    shop(inbox, "o1", "order")
    inbox.advance("2h")
    changes.replay(inbox.engine.operator, events.find(inbox.engine.operator, "shop", "o1"))
    for batch in islice(iter(inbox.engine.next_batch, None), 10):
        inbox.processor(batch, inbox.engine.invocation("Processor"))
    assert (job(inbox, "o1").status, inbox.engine.next_batch()) == ("waiting", None)


def test_replayed_jobs_that_wait_for_each_other_in_a_backlog_stop_waking_each_other(inbox, ship):
    ship(wait_for="order", timeout=60)
    changes.pause(inbox.engine.operator, "shop")
    shop(inbox, "o1", "order")
    shop(inbox, "o2", "order")
    changes.resume(inbox.engine.operator, "shop")
    inbox.process()
    inbox.engine.queue.receive = lambda: None
    for event_id in ("o1", "o2"):
        changes.replay(inbox.engine.operator, events.find(inbox.engine.operator, "shop", event_id))
    for batch in islice(iter(inbox.engine.next_batch, None), 20):
        inbox.processor(batch, inbox.engine.invocation("Processor"))
    assert inbox.engine.next_batch() is None


def test_erasing_a_person_whose_event_cancelled_a_job_leaves_no_trace_of_them(inbox, remind):
    remind()
    shop(inbox, "e1", "unpaid", "order-77")
    shop(inbox, "pat@example.com", "paid", "order-77")
    signals = repr([item for (pk, _), item in inbox.engine.table.items.items() if pk.startswith("signal#")])
    assert ("pat@" in signals, "order-77" in signals) == (False, False)
    erasure.erase(inbox.engine.operator, privacy.search(inbox.engine.operator, "pat@example.com"))
    assert "pat@" not in repr(inbox.engine.table.items)
    assert (job(inbox, "e1").status, job(inbox, "e1").reason) == ("cancelled", "an erased event cancelled it")


def test_a_waiting_job_is_listed_and_takes_a_new_wait_max(inbox, ship):
    ship()
    shop(inbox, "o1", "order")
    [found] = events.select(inbox.engine.operator, events.Selection(status="waiting", handler="ship"))
    row = describe.summary(found)["jobs"]["ship"]
    assert row["reason"] == f"it is waiting for stock of warehouse until {row['waits_until']}"
    shorter = App()
    shorter.on("shop", "order", name="ship", entity="order", wait_for=STOCK, wait_max="1h")(print)
    inbox.use(shorter)
    assert sum(scheduled.retime(inbox.engine.operator, scheduled.find(inbox.engine.operator))) == 1
    inbox.advance("2h")
    assert job(inbox, "o1").status == "failed"


# Both


def test_an_event_that_nothing_names_costs_no_more(inbox, app, remind, ship):
    remind()
    ship()
    app.on("shop", "plain")(lambda event: None)
    with counting(inbox, "processor") as calls:
        shop(inbox, "e1", "plain")
    assert (calls["GetItem"], calls["PutItem"], calls["Query"]) == (1, 2, 0)


def test_replaying_a_new_handler_counts_the_events_that_came_before_its_deploy(inbox, remind, ship, ran):
    stock(inbox, "s1")
    for event_id, type, order in [("e1", "unpaid", 1), ("e2", "unpaid", 2), ("p1", "paid", 1), ("o1", "order", 1)]:
        shop(inbox, event_id, type, order)
    remind(delay=None)
    ship()
    assert [inbox.replay("shop", id, handler="remind").status for id in ("e1", "e2")] == ["cancelled", "done"]
    inbox.replay("shop", "o1", handler="ship")
    assert ran == ["e2", ("o1", "s1")]


def test_replaying_an_event_that_came_before_the_deploy_gives_its_signal(inbox, app, ship, ran):
    app.on("warehouse", name="a", retry=Retry(attempts=1))(lambda event: 1 / 0)
    app.on("warehouse", name="b")(lambda event: None)
    stock(inbox, "s1")
    ship()
    assert shop(inbox, "o1", "order").status == "waiting"
    inbox.replay("warehouse", "s1")
    assert ran == [("o1", "s1")]


def test_a_path_that_has_never_yielded_an_id_is_reported_once(inbox, remind):
    remind(cancel_on=[Match("shop", "paid", entity="ordre"), "voided"])
    shop(inbox, "v1", "voided")
    shop(inbox, "v2", "voided", None)
    for event_id in ("p1", "p2"):
        shop(inbox, event_id, "paid")
        inbox.advance("25h")
    [(subject, text)] = [each for each in inbox.messages if "Notice" in each.subject]
    assert "finds no id in events of shop" in subject
    assert 'No event "paid" of shop has had an id at "ordre"' in text


@pytest.mark.parametrize(
    ("body", "content_type"),
    [(b"{half", "application/json"), (b"<broken", "text/xml"), (b"--x\r\nbroken", "multipart/form-data; boundary=x")],
)
def test_a_body_that_cannot_be_read_gives_no_signal_and_is_still_handled(inbox, app, remind, body, content_type):
    remind(cancel_on=Match("warehouse"))
    app.on("warehouse")(lambda event: None)
    sent = inbox.send("warehouse", body=body, headers={"content-type": content_type})
    assert (sent.status, sent.attempts) == ("done", 1)
    assert "signal has no id" in [line["message"] for line in inbox.log]


def test_after_a_deploy_corrects_the_entity_the_old_id_cancels_nothing(inbox, remind, ran):
    remind(entity="customer")
    shop(inbox, "e1", "unpaid", 1, customer=13)
    corrected = App()
    corrected.on("shop", "unpaid", name="remind", entity="order", delay="3d", cancel_on="paid")(lambda event: None)
    inbox.use(corrected)
    shop(inbox, "p13", "paid", 13)
    assert job(inbox, "e1").status == "scheduled"
    shop(inbox, "p1", "paid", 1)
    inbox.advance("4d")
    assert job(inbox, "e1").reason == 'paid "p1" of shop cancelled it'


@pytest.mark.parametrize("origin", ["quarantine", "catch-up", "ingest"])
def test_a_recovered_job_gives_the_event_that_cancels_it_time_to_be_recovered_too(inbox, remind, ran, origin):
    def recover(event_id, type, order, days_ago):
        record = new_event("shop", event_id, inbox.clock() - days_ago * 86400, shards=1)
        body = compress(json.dumps({"order": order}).encode())
        inbox.engine.operator.store.add(replace(record, type=type, origin=origin, body=body), inbox.clock())
        inbox.advance("1m")

    remind()
    recover("e1", "unpaid", 1, days_ago=5)
    recover("e2", "unpaid", 2, days_ago=5)
    recover("p1", "paid", 1, days_ago=4)
    inbox.advance("4m")
    assert (job(inbox, "e1").status, ran) == ("cancelled", ["e2"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cancel_on": "paid", "entity": None}, "cancel_on needs to know .* Add entity="),
        ({"wait_for": "paid", "entity": None}, "wait_for needs to know .* Add entity="),
        ({"wait_for": ["a", "b"]}, "wait_for takes one type or one Match"),
        ({"wait_max": "1d"}, "Add wait_for"),
        ({"wait_for": "a", "wait_max": 0}, "above zero"),
        ({"wait_for": "a", "wait_max": "400d"}, "at most a year"),
        ({"cancel_on": [None]}, "cancel_on takes a type"),
        ({"cancel_on": ""}, "as text"),
        ({"cancel_on": Match("shop", ["a", "b"])}, "as text"),
        ({"cancel_on": "*.paid"}, "only at its end"),
        ({"cancel_on": Match("shpo", "paid")}, 'cancel_on: .*"shpo".*Did you mean "shop"'),
        ({"wait_for": STOCK, "wait_max": "1d", "delay": "8d"}, "stays whole for only 6d"),
        ({"wait_for": Match("thin", "stock")}, 'wait_for: `keep` of source "thin" drops "order"'),
        ({"wait_for": Match("shop", entity="a..b")}, "wait_for: .*a..b"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(inbox, app, options, message):
    def register_and_check():
        app.on("shop", **{"entity": "order"} | options)(lambda event: None)
        checks.check(app, inbox.engine.config)

    with pytest.raises(ConfigError, match=message):
        register_and_check()
