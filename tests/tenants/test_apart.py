"""Nothing of one tenant counts for another."""

import json
import tomllib

import pytest
from msgspec.structs import replace

from tests.support import failing, minutes
from tests.tenants.support import BOTH, TOML, deliver, send, statuses
from webhook_inbox import App, Match, PermanentError
from webhook_inbox.config import inbox_toml
from webhook_inbox.errors import ConfigError
from webhook_inbox.model import lifecycle
from webhook_inbox.model.item import digest
from webhook_inbox.senders.declare.validation import signs_tenant
from webhook_inbox.tools.admin import events, tenants
from webhook_inbox.tools.project import checks

both = pytest.mark.parametrize("source", BOTH)


def read(toml):
    return inbox_toml.read(tomllib.loads(toml))["default"]


@pytest.fixture
def switch_on(inbox):
    """The source "shops" has no tenants until this is called."""
    inbox.engine.configure(read(TOML.replace('tenants = "shared-key"\ntenant = "body:shop"\n', "")))
    return lambda: inbox.engine.configure(read(TOML))


@both
def test_two_tenants_with_one_id_are_two_events_and_each_ones_copy_is_a_duplicate(inbox, app, source):
    ran = []
    app.on(source)(ran.append)

    for tenant in "abab":
        send(inbox, source, tenant, "1001")

    assert [(event.tenant, event.id) for event in ran] == [("a", "1001"), ("b", "1001")]
    assert ran[0].idempotency_key != ran[1].idempotency_key


@pytest.mark.toml('[sources.projects]\nsender = "yapl"\ntenants = "own-keys"')
def test_the_same_signed_bytes_from_two_tenants_keep_their_own_ids(inbox, app):
    app.on("projects")(print)
    for tenant in "ab":
        inbox.client.tenants("projects").add_key(tenant, "the-same-secret")
    request = inbox.sign("projects", id="first", tenant="a")
    renamed = request.headers | {"x-yapl-delivery-id": "second"}

    inbox.post(request)
    inbox.post(replace(request, headers=renamed))
    inbox.post(replace(request, headers=renamed, url=request.url[:-1] + "b", tenant="b"))

    assert sorted((event.tenant, event.id) for event in inbox.events("projects")) == [("a", "first"), ("b", "second")]


@both
def test_entities_steps_and_debounces_are_each_tenants_own(inbox, app, source):
    seen, keys = [], set()

    @app.on(source, "order", entity="order")
    def order(event):
        label = event.once("ship", lambda idempotency_key: keys.add(idempotency_key) or event.tenant, key=1001)
        seen.append((event.tenant, event.stale, label))

    app.on(source, "update", name="sync", entity="order", debounce="10s")(print)

    for number, (tenant, created) in enumerate((("a", 2000), ("b", 1000), ("a", 1000))):
        send(inbox, source, tenant, f"o{number}", order=1001, created=1_700_000_000 + created)
        send(inbox, source, tenant, f"u{number}", "update", order=1001)
    inbox.advance("1m")

    assert seen == [("a", False, "a"), ("b", False, "b"), ("a", True, "a")]
    assert len(keys) == 2
    assert [event.status for event in inbox.events(source) if event.type == "update"] == ["superseded", "done", "done"]


def test_a_step_across_sources_is_shared_by_the_tenant_of_that_name_and_by_no_source_without_tenants(inbox, app):
    welcomed = []

    def welcome(event):
        event.once("welcome", lambda: welcomed.append((event.source, event.tenant)), key="ada", across_sources=True)

    for source in ("shop", *BOTH):
        app.on(source)(welcome)
    for source, tenant in (("shop", None), ("stores", "a"), ("shops", "a"), ("shops", "b"), ("shops", None)):
        send(inbox, source, tenant, f"{tenant}")

    assert welcomed == [("shop", None), ("stores", "a"), ("shops", "b"), ("shops", None)]


def test_an_event_cancels_and_releases_only_its_own_tenants_jobs(inbox, app):
    app.on("stores", "due", name="remind", entity="order", delay="1h", cancel_on="paid")(print)
    app.on("stores", "parcel", name="ship", entity="order", wait_for=Match("shops", "stock"))(print)
    for tenant in "ab":
        send(inbox, "stores", tenant, "1", "due", order=1001)
        send(inbox, "stores", tenant, "2", "parcel", order=1001)

    send(inbox, "stores", "a", "3", "paid", order=1001)
    send(inbox, "shops", "b", "4", "stock", order=1001)

    assert statuses(inbox, "stores", "a") == ["cancelled", "waiting", "done"]
    assert statuses(inbox, "stores", "b") == ["scheduled", "done"]


def test_switching_tenants_on_repeats_no_event_and_no_step_and_still_cancels_earlier_jobs(inbox, app, switch_on):
    charged = []
    app.on("shops", "order")(lambda event: event.once("charge", lambda: charged.append(event.id), key=event.data["n"]))
    app.on("shops", "due", name="remind", entity="n", delay="1h", cancel_on="paid")(print)
    send(inbox, "shops", None, "1", shop="a", n=1)
    send(inbox, "shops", None, "due", "due", shop="a", n=1)

    switch_on()
    inbox.use(app)
    assert inbox.post(inbox.sign("shops", body={"id": "1", "type": "order", "n": 5}, tenant="a")).status == 200
    send(inbox, "shops", "a", "2", n=1)
    send(inbox, "shops", "a", "3", "paid", n=1)
    send(inbox, "shops", None, "4", n=2)
    send(inbox, "shops", "a", "5", n=2)

    assert charged == ["1", "4", "5"]
    assert inbox.event("shops", "due").status == "cancelled"


def test_the_fixture_gives_the_earlier_event_for_a_duplicate_from_before_tenants(inbox, app, switch_on):
    app.on("shops")(print)
    send(inbox, "shops", None, "1", shop="a")
    switch_on()

    assert send(inbox, "shops", "a", "1").tenant is None


@pytest.mark.parametrize(("value", "name"), [(1001, "1001"), ("a.B_c-1", "a.B_c-1"), (None, None), (" ", None)])
def test_a_tenant_in_a_payload_is_text_or_none(inbox, app, value, name):
    ran = []
    app.on("shops")(ran.append)

    assert send(inbox, "shops", None, "1", shop=value).tenant == ran[0].tenant == name


@pytest.mark.parametrize("value", ["a b", "a#b", "../..", "..", "\x1b[2J", "é", "a" * 129])
def test_any_other_value_is_hashed(inbox, app, value):
    assert len(name := send(inbox, "shops", None, "1", shop=value).tenant) == 64
    assert name.isalnum()


@pytest.mark.parametrize(
    ("sender", "body", "names"),
    [
        ("stripe", {"id": "evt_1", "type": "t", "account": "acct_1"}, ["acct_1"]),
        ("stripe", {"id": "evt_1", "type": "t"}, [None]),
        ("github", {"installation": {"id": 42}}, ["42"]),
        ("slack", {"event_id": "1", "team_id": "T_GUEST", "authorizations": [{"team_id": "T_OURS"}]}, ["T_OURS"]),
        ("slack", {"team": {"id": "T_GUEST"}, "view": {"app_installed_team_id": "T_OURS"}}, ["T_OURS"]),
        ("hubspot", [{"eventId": 1, "portalId": 7}, {"eventId": 1, "portalId": 8}], ["7", "8"]),
        ("xero", {"events": [{"tenantId": "x-1"}, {"tenantId": "x-2"}]}, ["x-1", "x-2"]),
        ("quickbooks", [{"id": "1", "intuitaccountid": "93"}], ["93"]),
        ("square", {"event_id": "1", "merchant_id": "M1"}, ["M1"]),
        ("zoom", {"event": "e", "event_ts": 1, "payload": {"account_id": "Z1"}}, ["Z1"]),
        (
            "meta",
            {"entry": [{"id": "p1", "messaging": [{"n": 1}]}, {"id": "p2", "messaging": [{"n": 1}]}]},
            ["p1", "p2"],
        ),
        ("shopify", {"id": 1}, [None]),
    ],
)
def test_a_built_in_sender_names_the_tenant_of_each_item(inbox, sender, body, names):
    inbox.engine.configure(read(f'[sources.app]\nsender = "{sender}"\ntenants = "shared-key"'))

    assert inbox.post(inbox.sign("app", "t", json.dumps(body).encode())).status == 200
    assert inbox.post(inbox.sign("app", tenant="sampled")).status == 200

    assert sorted((event.tenant for event in inbox.events("app")), key=str) == sorted([*names, "sampled"], key=str)
    assert signs_tenant(inbox.engine.config.sources["app"].sender) == (sender != "shopify")


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ('sender = "stripe"\ntenants = true', 'write "shared-key" if'),
        ('sender = "woocommerce"\ntenants = "shared-key"', "does not declare where"),
        ('sender = "paypal"\ntenants = "own-keys"', "has to fetch"),
        ('sender = "stripe"\ntenant = "body:account"', "read only with"),
        ('sender = "stripe"\ntenants = "shared-key"\ntenant = "secret"', "would store a key"),
        ('sender = "stripe"\ntenants = "shared-key"\ncatch_up = true', "whose events"),
    ],
)
def test_a_source_that_cannot_have_such_tenants_is_refused(lines, said):
    with pytest.raises(ConfigError, match=said):
        read(f"[sources.app]\n{lines}")


@pytest.mark.parametrize(
    ("source", "options", "said"),
    [
        ("shop", {"tenant_rate": "2/s"}, "tenant_rate needs tenants"),
        ("shop", {"entity": "id", "cancel_on": Match("stores", "paid")}, "only one of"),
        ("stores", {"entity": "id", "wait_for": Match("shop", "paid")}, "only one of"),
    ],
)
def test_a_handler_that_does_not_fit_its_sources_tenants_is_refused(source, options, said):
    (app := App()).on(source, **options)(print)

    with pytest.raises(ConfigError, match=said):
        checks.check(app, read(TOML))


def test_a_tenant_rate_spaces_each_tenants_jobs_and_its_item_expires(inbox, app):
    started = {"a": [], "b": []}
    app.on("stores", tenant_rate="1/m", rate="1/s")(lambda event: started[event.tenant].append(inbox.clock()))
    for number, tenant in enumerate("aaab"):
        deliver(inbox, "stores", tenant, str(number))

    inbox.advance("5m")

    assert [round((each - started["a"][0]) / 60) for each in started["a"]] == [0, 1, 2]
    assert 1 <= started["b"][0] - started["a"][0] < 3
    inbox.advance("2d")
    assert [pk for pk, _ in inbox.engine.table.items if pk.startswith("rate#")] == ["rate#default/stores"]


def test_long_names_that_begin_alike_have_different_message_groups(inbox, app, monkeypatch):
    groups, send_batch = set(), inbox.engine.queue.send_message_batch

    def noting(QueueUrl, Entries):
        groups.update(entry["MessageGroupId"] for entry in Entries)
        return send_batch(QueueUrl=QueueUrl, Entries=Entries)

    monkeypatch.setattr(inbox.engine.queue, "send_message_batch", noting)
    app.on("stores", timeout=200)(print)
    for tenant in ("a", "x" * 127 + "1", "x" * 127 + "2"):
        send(inbox, "stores", tenant, "1")

    assert groups == {"stores/default/a", *(digest(f"stores/default/{'x' * 127}{end}") for end in "12")}


def test_an_alert_names_the_tenants_that_fail_and_clears_when_they_are_paused(inbox, app):
    @app.on("shops")
    def fail(event):
        raise PermanentError if event.tenant == "gone" else ConnectionError

    send(inbox, "shops", "broken", "1")
    inbox.advance("20m")
    assert "Their tenants include broken." in inbox.messages[-1].text

    tenants.pause(inbox.engine.operator, "shops", "broken")
    inbox.advance("2h")
    assert inbox.messages[-1].subject.startswith("Cleared")


def test_a_job_that_is_parked_just_after_its_tenant_is_resumed_is_still_woken(inbox, app):
    app.on("shops")(print)
    tenants.pause(inbox.engine.operator, "shops", "a")
    send(inbox, "shops", "a", "1")

    with failing(inbox, "operator", "dynamodb", "Query"), pytest.raises(Exception, match="Injected"):
        tenants.resume(inbox.engine.operator, "shops", "a")
    minutes(inbox, 1)

    assert statuses(inbox, "shops", "a") == ["done"]

    deliver(inbox, "shops", "a", "2")
    inbox.clock.offset += 360
    minutes(inbox, 1, process=False)
    [job] = events.find(inbox.engine.operator, "shops", "2", "a").jobs.values()
    inbox.engine.operator.table.put(lifecycle.park(job, inbox.clock()))  # A slow processor had seen the pause.
    minutes(inbox, 1)
    assert statuses(inbox, "shops", "a") == ["done", "done"]

    inbox.clock.offset += 1200
    minutes(inbox, 1)
    assert not any(queue.lane.startswith("tenant") for queue in inbox.engine.operator.indexes().queues())
