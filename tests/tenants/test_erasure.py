"""The watchdog's erasure and removal of one tenant."""

import pytest
from msgspec.structs import replace

from tests.support import everything_stored, failing, items, minutes, noise, objects
from tests.tenants.support import BOTH, TOML, deliver, send, statuses
from webhook_inbox import Retry
from webhook_inbox.client import Client
from webhook_inbox.model import lifecycle
from webhook_inbox.model.tenants import TenantRequest
from webhook_inbox.tenants.sweeps import Sweep
from webhook_inbox.tools.admin import erasure, events, privacy
from webhook_inbox.watchdog import restoring
from webhook_inbox.watchdog.run import WatchdogRun

both = pytest.mark.parametrize("source", BOTH)


@pytest.fixture(autouse=True)
def handlers(app):
    for source in BOTH:
        app.on(source, "order")(lambda event: event.once("ship", lambda: event.data["note"], key=1, keep_result=True))
        app.on(source, "due", name="remind", entity="order", delay="1h", cancel_on="paid")(print)


def leave_something_everywhere(inbox, source, tenant):
    note = f"private to {tenant}"
    send(inbox, source, tenant, "done", note=note, padding=noise(20_000))
    send(inbox, source, tenant, "due", "due", note=note, order=1)
    send(inbox, source, tenant, "paid", "paid", note=note, order=2)
    inbox.post(inbox.sign(source, body={"id": "refused", "note": note}, tenant=tenant, spoil="signature"))
    with failing(inbox, "receiver", "dynamodb", "PutItem"):
        deliver(inbox, source, tenant, "spooled", note=note)


def signals(inbox):
    return sorted(item["tenant"]["S"] for item in items(inbox, "signal") if "events" in item)


@both
def test_an_erasure_takes_all_that_had_arrived_and_leaves_the_tenant_active(inbox, source):
    for tenant in "ab":
        leave_something_everywhere(inbox, source, tenant)
    tenants = inbox.client.tenants(source)

    tenants.erase("a")
    minutes(inbox, 1)
    send(inbox, source, "a", "later", "due", order=3)
    assert not tenants.is_erased("a")
    inbox.clock.offset += 360
    minutes(inbox, 1)

    assert (tenants.is_erased("a"), tenants.is_erased("b")) == (True, False)
    assert statuses(inbox, source, "a") == ["erased"] * 4 + ["scheduled"]
    assert statuses(inbox, source, "b") == ["done", "scheduled", "done", "done"]
    assert ["private to a" in everything_stored(inbox), "private to b" in everything_stored(inbox)] == [False, True]
    assert (len(objects(inbox, "quarantine")), len(objects(inbox, "bodies")), signals(inbox)) == (1, 1, ["b"])
    assert send(inbox, source, "a", "done", note="again").status == "erased"


def test_a_kept_result_is_erased_after_its_event_has_been_forgotten(inbox):
    send(inbox, "shops", "a", "1", note="private to a")
    inbox.advance("32d")
    assert inbox.events("shops") == []
    assert "private to a" in everything_stored(inbox)

    inbox.client.tenants("shops").erase("a")
    inbox.advance("6m")

    assert inbox.client.tenants("shops").is_erased("a")
    assert "private to a" not in everything_stored(inbox)


def test_a_tombstone_of_one_tenant_does_not_swallow_anothers_event(inbox):
    send(inbox, "shops", "a", "1", note="a")
    inbox.client.tenants("shops").erase("a")
    inbox.advance("1m")

    assert send(inbox, "shops", "b", "1", note="b").status == "done"


def test_the_job_that_asks_ends_first_even_if_it_needs_retries(inbox, app):
    ended = []

    @app.on("shops", "redact", retry=Retry(3, first="10m"))
    def redact(event):
        event.once("erase", lambda: Client().tenants("shops").erase(event.tenant))
        minutes(inbox, 1, process=False)
        if event.attempt == 1:
            raise ConnectionError
        ended.append(event.data["note"])

    inbox.advance("1d")
    send(inbox, "shops", "a", "1", note="private to a")
    send(inbox, "shops", "a", "2", "redact", note="private to a")
    assert statuses(inbox, "shops", "a") == ["erased", "retrying"]
    inbox.advance("30m")

    assert ended == ["private to a"]
    assert statuses(inbox, "shops", "a") == ["erased", "erased"]
    assert inbox.client.tenants("shops").is_erased("a")


def test_a_job_that_crashed_and_was_discarded_with_its_tenant_holds_up_no_erasure(inbox):
    deliver(inbox, "stores", "a", "1", note="private to a")
    operator, tenants, now = inbox.engine.operator, inbox.client.tenants("stores"), inbox.clock()
    [job] = events.find(operator, "stores", "1", "a").jobs.values()
    operator.table.put(lifecycle.claim(job, "of a worker that died", now, now + 1, allowed=3))
    tenants.remove("a")
    inbox.advance("5s")
    assert statuses(inbox, "stores", "a") == ["discarded"]

    tenants.erase("a")
    inbox.advance("2m")
    inbox.advance("10m")

    assert statuses(inbox, "stores", "a") == ["erased"]
    assert tenants.is_erased("a")


@pytest.mark.toml(TOML.replace('tenant = "body:shop"', 'tenant = "body:shop"\nbatch = "events.*"'))
def test_a_refused_batch_of_two_tenants_is_recovered_without_the_one_that_was_erased(inbox):
    batch = {"events": [{"id": "1", "type": "order", "shop": name, "note": f"private to {name}"} for name in "ab"]}
    request, right = inbox.sign("shops", body=batch), inbox.engine.keys("shops")
    inbox.engine.set_keys({"shops": [replace(right[0], secret="mistyped")]})
    assert inbox.post(request).status == 401
    inbox.client.tenants("shops").erase("a")
    inbox.advance("6m")

    inbox.engine.set_keys({"shops": right})
    minutes(inbox, 1)

    assert (statuses(inbox, "shops", "a"), statuses(inbox, "shops", "b")) == (["erased"], ["done"])
    assert "private to a" not in everything_stored(inbox)


def test_an_erasure_that_runs_out_of_time_goes_on_where_it_stopped(inbox, monkeypatch):
    monkeypatch.setattr("webhook_inbox.tenants.sweeps.LARGEST_BATCH", 2)
    for number in range(3):
        deliver(inbox, "shops", "a", str(number), note="private to a")
        for tenant in "ab":
            inbox.post(inbox.sign("shops", body={"id": "x"}, tenant=tenant, spoil="signature"))
    tenants, operator = inbox.client.tenants("shops"), inbox.engine.operator
    tenants.erase("a")
    inbox.clock.offset += 301

    stretches = 0
    while not tenants.is_erased("a") and (stretches := stretches + 1) < 20:
        Sweep(operator, operator.tenant_table.load(TenantRequest.of("erasure", "shops", "a")), lambda: False).erase()

    assert 3 < stretches < 10
    assert (statuses(inbox, "shops", "a"), len(objects(inbox, "quarantine"))) == (["erased"] * 3, 3)


@both
def test_an_erasure_holds_over_a_restore(inbox, source):
    for tenant in "ab":
        send(inbox, source, tenant, "1", note=f"private to {tenant}")
        send(inbox, source, tenant, "2", "paid", order=1)
    backup = dict(inbox.engine.table.items)
    inbox.client.tenants(source).erase("a")
    inbox.advance("6m")

    inbox.engine.table.write(backup)
    assert "private to a" in everything_stored(inbox)
    services = inbox.engine.services("watchdog")
    services.stack = replace(services.stack, restored=True)
    assert restoring.repeat_erasures(WatchdogRun(services, 55, inbox.post))

    assert ["private to a" in everything_stored(inbox), "private to b" in everything_stored(inbox)] == [False, True]
    assert signals(inbox) == ["b"]


def test_erasing_a_persons_spooled_event_spares_the_other_tenants_that_has_its_id(inbox):
    send(inbox, "shops", "a", "1001", note="someone else", padding=noise(20_000))
    with failing(inbox, "receiver", "dynamodb", "PutItem"):
        deliver(inbox, "shops", "b", "1001", note="ada@example.com")

    erasure.erase(inbox.engine.operator, privacy.search(inbox.engine.operator, "ada@example.com", tenant="b"))
    minutes(inbox, 1)

    assert (statuses(inbox, "shops", "a"), statuses(inbox, "shops", "b")) == (["done"], ["erased"])
    assert "someone else" in everything_stored(inbox)
    assert len(objects(inbox, "bodies")) == 1


def test_a_removed_tenants_waiting_jobs_never_run_and_those_after_its_return_do(inbox):
    for tenant in "ab":
        send(inbox, "stores", tenant, "1", "due", order=1)
    stores = inbox.client.tenants("stores")

    stores.remove("a")
    inbox.clock.offset += 1
    stores.add_key("a", "a-new-secret")
    inbox.clock.offset += 4
    send(inbox, "stores", "a", "2", "due", order=2)
    stores.add_key("a", "a-newer-secret")
    stores.retire_old_keys("a")
    inbox.advance("2h")

    assert (statuses(inbox, "stores", "a"), statuses(inbox, "stores", "b")) == (["discarded", "done"], ["done"])
    assert inbox.event("stores", "1", tenant="a").reason == "its tenant was removed"


def test_the_fixture_says_that_a_removed_tenant_gets_410(inbox):
    send(inbox, "stores", "a", "1", note="")
    inbox.client.tenants("stores").remove("a")
    inbox.advance("1m")

    with pytest.raises(AssertionError, match="answered 410"):
        send(inbox, "stores", "a", "2")
