"""Several handlers for an event, and the controls on when each starts. Times are the fixture's."""

import random
from functools import partial
from itertools import pairwise
from unittest.mock import Mock

import pytest

from tests.support import counting, deliver, everything_stored, items, send, stored, subjects
from webhook_inbox import App, PermanentError, Retry
from webhook_inbox.errors import ConfigError
from webhook_inbox.tools.admin import changes, erasure, privacy

TOML = """
[sources.shop]
sender = "timestamped"
occurred_at = "body:created"
silence = false

[sources.private]
sender = "timestamped"
silence = false
mask = ["card"]
retention = "2d"
"""


def jobs(inbox, event_id, source="shop"):
    return stored(inbox, source, event_id).jobs


def statuses(inbox, event_id, source="shop"):
    return {name: job.status for name, job in jobs(inbox, event_id, source).items()}


def test_each_handler_has_its_own_attempts_steps_and_idempotency_key(inbox, app):
    seen, mail = [], Mock(side_effect=[ConnectionError, None])
    app.on("shop", name="mail")(lambda event: event.once("step", mail))
    for name in ("default", "crm"):
        app.on("shop", name=name)(lambda event: event.once("step", lambda: seen.append(event.idempotency_key)))
    record = send(inbox, "e1")
    assert statuses(inbox, "e1") == {"mail": "retrying", "default": "done", "crm": "done"}
    assert (len(set(seen)), record.idempotency_key in seen) == (2, True)
    inbox.advance("7s")
    assert {name: job.attempts for name, job in jobs(inbox, "e1").items()} == {"mail": 2, "default": 1, "crm": 1}
    assert (stored(inbox, "shop", "e1").status, len(seen)) == ("done", 2)


def test_an_ordinary_event_makes_no_call_to_the_queue(inbox, ran, app):
    app.on("shop", "other", name="crm")(lambda event: None)
    with counting(inbox, "receiver", "processor") as calls:
        send(inbox, "e1")
    assert (calls["PutItem"], calls["SendMessageBatch"], len(items(inbox, "job"))) == (3, 0, 0)


def test_mask_and_retention_wait_for_the_last_job_and_reach_every_one(inbox, app):
    cards = []

    @app.on("private", name="first")
    def first(event):
        event.once("note", lambda: "Zq7result")
        assert event.attempt > 1, "Zq7error"

    app.on("private", name="later", delay="5d")(lambda event: cards.append(event.data["card"]))
    send(inbox, "e1", "private", card="Zq7card")
    inbox.advance("4d")
    assert all(text in everything_stored(inbox) for text in ("Zq7card", "Zq7error", "Zq7result"))
    inbox.advance("25h")
    assert (cards, [text in everything_stored(inbox) for text in ("Zq7card", "Zq7error", "Zq7result")]) == (
        ["Zq7card"],
        [False, False, False],
    )
    inbox.advance("2d")
    assert "Zq7" not in everything_stored(inbox)
    inbox.advance("30d")
    assert items(inbox, "job") == []


def test_an_erasure_stops_every_job(inbox, app):
    app.on("shop", name="later", delay="1h")(later := Mock())
    app.on("shop", name="crm")(lambda event: int(event.data["email"]))
    send(inbox, "e1", email="ada@example.com")
    erasure.erase(inbox.engine.operator, privacy.search(inbox.engine.operator, "ada@example.com"))
    inbox.advance("2h")
    assert (set(statuses(inbox, "e1").values()), later.called, "ada@" in everything_stored(inbox)) == (
        {"erased"},
        False,
        False,
    )


def test_a_replay_runs_the_failed_jobs_and_leaves_a_scheduled_one_unless_it_is_named(inbox, app):
    crm, done, later = Mock(side_effect=[PermanentError, None]), Mock(), Mock()
    app.on("shop", name="crm")(crm)
    app.on("shop")(done)
    app.on("shop", name="later", delay="2d")(later)
    send(inbox, "e1")
    inbox.replay("shop", "e1")
    assert [each.call_count for each in (crm, done, later)] == [2, 1, 0]
    changes.replay(inbox.engine.operator, stored(inbox, "shop", "e1"), handler="later")
    inbox.advance("3d")
    assert [each.call_count for each in (crm, done, later)] == [2, 1, 1]


def test_a_handler_that_was_added_later_runs_over_a_stored_event_alone(inbox, ran):
    send(inbox, "e1")
    inbox.use(app := App())
    app.on("shop")(ran.append)
    app.on("shop", name="crm")(crm := Mock())
    changes.replay(inbox.engine.operator, stored(inbox, "shop", "e1"), handler="crm")
    inbox.process()
    assert (statuses(inbox, "e1"), len(ran), crm.call_count) == ({"default": "done", "crm": "done"}, 1, 1)


def test_a_job_whose_handler_was_renamed_waits_and_the_owner_is_told(inbox, app):
    app.on("shop", name="old", delay="1h")(Mock())
    send(inbox, "e1")
    inbox.use(renamed := App())
    renamed.on("shop", name="new")(new := Mock())
    inbox.advance("2h")
    assert (statuses(inbox, "e1"), new.called) == ({"old": "waiting"}, False)
    assert "Handler old of shop has been failing" in inbox.messages[0].text


@pytest.mark.parametrize(("delay", "seconds"), [("30s", 30), ("2d", 2 * 86400), ("365d", 365 * 86400)])
def test_a_delay_counts_from_arrival_and_raises_nothing(inbox, app, delay, seconds):
    starts = []
    app.on("shop", delay=delay)(lambda event: starts.append((inbox.clock(), event.attempt)))
    record = send(inbox, "e1")
    inbox.advance(seconds - 20)
    assert (starts, statuses(inbox, "e1")) == ([], {"default": "scheduled"})
    inbox.advance(60)
    [(at, attempt)] = starts
    assert (at >= record.received_at + seconds, attempt, subjects(inbox)) == (True, 1, [])


def test_a_rate_counts_every_start_across_routes_and_retries(inbox, app):
    starts = []

    def handle(event):
        starts.append(inbox.clock())
        assert event.attempt > 1 or event.id != "e0"

    app.on("shop", name="crm", rate="1/m", retry=Retry(first=1))(handle)
    app.on("private", name="crm")(handle)
    for number in range(4):
        deliver(inbox, f"e{number}", ("shop", "private")[number % 2])
    inbox.process()
    assert len(starts) == 1
    inbox.advance("5m")
    assert len(starts) == 5
    assert min(later - earlier for earlier, later in pairwise(starts)) >= 60


def test_concurrency_holds_back_a_job_without_using_an_attempt(inbox, app):
    seen = []

    @app.on("shop", name="crm", concurrency=1)
    def handle(event):
        if event.id == "e1":  # Another processor meets a second event meanwhile.
            deliver(inbox, "e2")
            inbox.process()
            seen.append(statuses(inbox, "e2"))

    send(inbox, "e1")
    assert (seen, jobs(inbox, "e2")["crm"].status, jobs(inbox, "e2")["crm"].attempts) == (
        [{"crm": "waiting"}],
        "done",
        1,
    )


@pytest.mark.parametrize("seed", range(2))
def test_a_burst_gives_one_run_with_the_latest_payload_whatever_its_order(inbox, app, seed):
    runs = []
    app.on("shop", name="sync", entity="product", debounce="5m")(
        lambda event: runs.append((event.id, event.superseded))
    )
    for number in random.Random(seed).sample(range(8), 8):
        send(inbox, f"e{number}", product=1, created=1_700_000_000 + number)
    send(inbox, "other", product=2)
    inbox.advance("6m")
    assert sorted(runs) == [("e7", tuple(f"e{number}" for number in range(7))), ("other", ())]
    assert stored(inbox, "shop", "e0").status == "superseded"


def test_a_busy_object_is_still_synced_and_a_discarded_event_replaces_nothing(inbox, app):
    runs = []
    app.on("shop", entity="product", debounce="10m", debounce_max="20m")(lambda event: runs.append(event.id))
    for number in range(4):
        send(inbox, f"e{number}", product=1, created=1_700_000_010 + number)
        inbox.advance("8m")
    assert runs == ["e2"]
    changes.discard(inbox.engine.operator, stored(inbox, "shop", "e3"))
    send(inbox, "older", product=1, created=1_700_000_000)
    inbox.advance("1h")
    assert runs == ["e2", "older"]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"name": "CRM sync"}, "lower-case"),
        ({"name": "a", "rate": "fast"}, '"2/s"'),
        ({"name": "a", "rate": "0/s"}, '"2/s"'),
        ({"name": "a", "concurrency": 0}, "from 1"),
        ({"name": "crm", "rate": "3/s"}, "share one rate"),
        ({"delay": "366d"}, "at most a year"),
        ({"debounce": "30s"}, "Add entity"),
        ({"entity": "id", "debounce_max": "30s"}, "give debounce a time"),
        ({"entity": "id", "debounce": "30s", "debounce_max": "10s"}, "at least debounce"),
    ],
)
def test_a_control_that_cannot_work_is_refused(options, said):
    app = App()
    app.on("shop", "a", name="crm", rate="2/s")(print)
    with pytest.raises(ConfigError, match=said):
        app.on("shop", "b", **options)(print)


def test_an_event_replaces_only_those_of_its_own_function(inbox, app):
    ran = []

    @app.on("shop", "created", name="sync", entity="product", debounce="5m")
    def create(event):
        ran.append(event.id)

    @app.on("shop", "updated", name="sync", entity="product", debounce="5m")
    def update(event):
        ran.append(event.id)

    for name, kind in (("a", "created"), ("b", "updated"), ("c", "updated")):
        send(inbox, name, type=kind, product=1)
        inbox.advance("1s")
    inbox.advance("6m")
    assert ran == ["a", "c"]


def test_a_deploy_that_renames_a_debounced_function_drops_no_burst(inbox, app):
    app.on("shop", name="sync", entity="product", debounce="5m")(lambda event: None)
    send(inbox, "a", product=1)
    renamed, ran = App(), []

    @renamed.on("shop", name="sync", entity="product", debounce="5m")
    def sync(event):
        ran.append((event.handler, event.id))

    inbox.use(renamed)
    inbox.advance("11m")
    assert ran == [("sync", "a")]


@pytest.mark.parametrize("waited", ["1m", "301s"])
def test_erasing_the_latest_of_a_burst_runs_the_one_before(inbox, app, waited):
    ran, operator = [], inbox.engine.operator

    @app.on("shop", name="sync", entity="product", debounce="5m", retry=Retry(attempts=1))
    def sync(event):
        assert event.id != "cy"
        ran.append(event.id)

    for name in ("al", "bo", "cy"):
        inbox.advance("1s")
        send(inbox, name, product=1, email=f"{name}@example.com")
    inbox.advance(waited)
    erasure.erase(operator, privacy.search(operator, "cy@example.com"))
    inbox.advance("6m")
    assert ran == ["bo"]


def test_the_unnamed_handlers_rate_holds_for_its_own_source_and_keeps_its_identity(inbox, app):
    keys, step = [], Mock(return_value=1)

    def handle(event):
        event.once("step", step)
        keys.append(event.idempotency_key)

    app.on("shop")(handle)
    send(inbox, "before")
    inbox.use(limited := App())
    limited.on("shop", rate="1/m")(handle)
    limited.on("private", rate="10/s")(handle)
    assert send(inbox, "after").status == "done"
    assert (inbox.replay("shop", "before").status, send(inbox, "other", "private").status) == ("scheduled", "done")
    inbox.advance("2m")
    assert (inbox.event("shop", "before").status, keys[-1], step.call_count) == ("done", keys[0], 3)


def test_a_job_that_was_already_retrying_keeps_to_the_unnamed_handlers_new_concurrency(inbox, app):
    app.on("shop")(Mock(side_effect=ConnectionError))
    send(inbox, "old")
    inbox.use(limited := App())
    seen = []

    @limited.on("shop", concurrency=1)
    def handle(event):
        if event.id == "new":  # Another processor meets the retry meanwhile.
            inbox.clock.offset += 10
            inbox.process()
            seen.append(statuses(inbox, "old"))

    send(inbox, "new")
    assert (seen, inbox.event("shop", "old").status, inbox.event("shop", "old").attempts) == (
        [{"default": "waiting"}],
        "done",
        2,
    )


def test_a_new_event_takes_its_turn_once_the_jobs_ahead_of_it_are_discarded(inbox, app):
    app.on("shop", name="crm", rate="1/m")(lambda event: None)
    for number in range(12):
        deliver(inbox, f"e{number}")
    inbox.process()
    for number in range(1, 11):
        changes.discard(inbox.engine.operator, stored(inbox, "shop", f"e{number}"))
    send(inbox, "new")
    inbox.advance("70s")
    assert (statuses(inbox, "new"), statuses(inbox, "e11")) == ({"crm": "done"}, {"crm": "scheduled"})


@pytest.mark.parametrize("make", [partial, lambda push, field: lambda e: push(field, e)])
def test_two_registrations_of_one_name_do_not_replace_each_others_events(inbox, app, make):
    pushed = []
    for field in ("price", "stock"):
        handle = make(lambda field, event: pushed.append(field), field)
        app.on("shop", field, name="sync", entity="product", debounce="5m")(handle)
    for field in ("price", "stock"):
        send(inbox, field, type=field, product=1)
    inbox.advance("6m")
    assert pushed == ["price", "stock"]


def test_one_function_under_two_decorators_is_debounced_as_one(inbox, app):
    ran = []

    @app.on("shop", "created", entity="product", debounce="5m")
    @app.on("shop", "updated", entity="product", debounce="5m")
    def sync(event):
        ran.append(event.id)

    for name in ("created", "updated"):
        send(inbox, name, type=name, product=1)
    inbox.advance("6m")
    assert ran == ["updated"]


def test_a_deploy_that_goes_back_to_an_earlier_window_drops_no_burst(inbox):
    ran = []

    def deploy(*patterns):
        inbox.use(app := App())
        app.on("shop", *patterns, entity="product", debounce="5m")(lambda event: ran.append(event.id))

    deploy("a")
    send(inbox, "first", type="a", product=1)
    inbox.advance("6m")
    deploy("a", "b")
    send(inbox, "second", type="a", product=1)
    deploy("a")
    inbox.advance("11m")
    assert ran == ["first", "second"]


@pytest.mark.parametrize(("earlier_by", "tied"), [(0, True), (1, False)])
def test_the_latest_of_a_burst_is_tied_with_an_event_of_the_same_second_that_it_replaced(inbox, app, earlier_by, tied):
    seen, now = [], int(inbox.clock())
    app.on("shop", entity="invoice", debounce="5s")(lambda event: seen.append((event.id, event.tied)))
    send(inbox, "paid", invoice=1, created=now - earlier_by)
    send(inbox, "open", invoice=1, created=now)
    inbox.advance("10s")
    assert seen == [("open", tied)]


@pytest.mark.parametrize("options", [{}, {"debounce": "1m"}])
def test_an_event_that_is_dated_years_ahead_counts_from_its_arrival(inbox, app, options):
    seen = []
    app.on("shop", entity="order", **options)(lambda event: seen.append((event.id, event.stale)))
    send(inbox, "ahead", order=1, created=int(inbox.clock()) + 10 * 365 * 86400)
    inbox.advance("5s")
    send(inbox, "later", order=1, created=int(inbox.clock()))
    inbox.advance("2m")
    assert seen[-1] == ("later", False)


def test_a_replay_skips_the_delay(inbox, app):
    app.on("shop", name="remind", delay="3d")(remind := Mock())
    send(inbox, "e1")
    inbox.replay("shop", "e1", handler="remind")
    assert (remind.call_count, statuses(inbox, "e1")) == (1, {"remind": "done"})


def test_a_waiting_job_keeps_to_a_delay_that_a_deploy_has_lengthened(inbox, app):
    app.on("shop", name="remind", delay="1m")(remind := Mock())
    send(inbox, "e1")
    inbox.use(deployed := App())
    deployed.on("shop", name="remind", delay="10m")(remind)
    inbox.advance("9m")
    assert (remind.call_count, statuses(inbox, "e1")) == (0, {"remind": "scheduled"})
    inbox.advance("2m")
    assert remind.call_count == 1


def test_the_events_that_a_debounce_replaces_take_no_slots_under_the_rate(inbox, app):
    app.on("shop", name="sync", entity="product", debounce="20s", rate="1/m")(sync := Mock())
    for number in range(5):
        deliver(inbox, f"e{number}", product=1, created=1_700_000_000 + number)
    inbox.advance("30s")
    assert [call.args[0].id for call in sync.call_args_list] == ["e4"]


def test_a_job_that_waits_for_its_entity_gives_its_turn_back(inbox, app):
    seen = []

    @app.on("shop", name="crm", concurrency=2, entity="product")
    def handle(event):
        if event.id == "e1":  # Another processor meets two more events meanwhile.
            send(inbox, "e2", product=1)
            send(inbox, "e3", product=2)
            seen.extend(statuses(inbox, each)["crm"] for each in ("e2", "e3"))

    send(inbox, "e1", product=1)
    assert seen == ["waiting", "done"]


def test_a_waiter_that_was_erased_does_not_keep_the_next_one_waiting(inbox, app):
    @app.on("shop", name="crm", entity="product")
    def handle(event):
        if event.id == "e1":  # Another processor meets two more events meanwhile.
            send(inbox, "e2", product=1, created=1_700_000_002, email="leaver@example.com")
            send(inbox, "e3", product=1, created=1_700_000_003)
            erasure.erase(inbox.engine.operator, privacy.search(inbox.engine.operator, "leaver@example.com"))

    send(inbox, "e1", product=1)
    assert [statuses(inbox, each)["crm"] for each in ("e1", "e2", "e3")] == ["done", "erased", "done"]
