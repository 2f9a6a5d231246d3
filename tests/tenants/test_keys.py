"""Tenants that have their own keys: the client that sets them, and the receiver that uses them."""

import subprocess
import sys

import pytest
from msgspec.structs import replace

from tests.support import counting, failing, minutes, objects, signed, subjects
from tests.tenants.support import TOML, post  # noqa: F401
from webhook_inbox.client import Client, InvalidInput
from webhook_inbox.errors import ConfigError
from webhook_inbox.quarantine import counters
from webhook_inbox.tenants import keys


@pytest.fixture
def stores(inbox):
    """As a deployed application has it: with no inbox.toml, and only what the tenant table says."""
    return Client().tenants("stores")


@pytest.fixture
def ran(app):
    runs = []
    app.on("stores")(lambda event: runs.append((event.tenant, event.id, event.origin)))
    return runs


def refuse(inbox, tenant, times=3):
    for number in range(times):
        assert post(inbox, tenant, {"id": str(number)}, "right-secret") == 401


def test_a_tenant_is_unknown_then_added_rotated_removed_and_added_again(inbox, stores):
    assert post(inbox, "acme", {"id": "1"}, "first") == 404
    stores.add_key("acme", "first")
    assert post(inbox, "acme", {"id": "1"}, "first") == 200
    assert (stores.names(), stores.url("acme")) == (["acme"], "http://127.0.0.1/stores/acme")
    assert post(inbox, "Acme", {"id": "1"}, "first") == 404

    stores.add_key("acme", "second")
    assert [post(inbox, "acme", {"id": "2"}, secret) for secret in ("first", "second")] == [200, 200]
    stores.retire_old_keys("acme")
    inbox.clock.offset += 56
    assert [post(inbox, "acme", {"id": "2"}, secret) for secret in ("first", "second")] == [401, 200]

    stores.remove("acme")
    inbox.clock.offset += 56
    assert post(inbox, "acme", {"id": "3"}, "second") == 410
    assert (stores.names(), len(objects(inbox, "quarantine"))) == ([], 1)
    stores.add_key("acme", "third")
    inbox.clock.offset += 4
    assert post(inbox, "acme", {"id": "3"}, "third") == 200


def test_one_tenants_key_opens_no_other_url(inbox, stores):
    stores.add_key("a", "a-secret")
    stores.add_key("b", "b-secret")

    assert post(inbox, "b", {"id": "1"}, "a-secret") == 401
    assert inbox.post(signed(inbox, {"id": "1"}, "stores", secret="a-secret")).status == 404
    assert post(inbox, "a/b", {"id": "1"}, "a-secret") == 404


def test_a_key_that_is_entered_again_is_the_one_that_retiring_keeps(inbox, stores):
    first = [stores.add_key("acme", secret) for secret in ("right", "mistyped", "right")]
    stores.retire_old_keys("acme")

    assert first[0] == first[2]
    assert [post(inbox, "acme", {"id": "1"}, secret) for secret in ("mistyped", "right")] == [401, 200]


@pytest.mark.parametrize("name", ["", "a b", "a/b", "a#b", "a@b", "..", "é", "a\n", "a" * 129, 7, None])
def test_a_bad_name_is_refused_by_every_method(stores, name):
    for method in (stores.url, stores.remove, stores.erase, stores.is_erased, stores.retire_old_keys):
        with pytest.raises(ValueError, match="1 to 128"):
            method(name)
    with pytest.raises(InvalidInput, match="1 to 128"):
        stores.add_key(name, "secret")


@pytest.mark.parametrize(
    ("secret", "said"), [("", "empty"), ("s3cret\n", "line break"), ("s3cret" * 400, "2,000"), (b"s3cret", "as text")]
)
def test_a_bad_key_is_refused_without_being_quoted(stores, secret, said):
    with pytest.raises(InvalidInput, match=said) as refusal:
        stores.add_key("acme", secret)

    assert "s3cret" not in str(refusal.value)
    assert stores.names() == []


def test_a_sixth_key_is_refused(stores):
    for number in range(5):
        stores.add_key("acme", f"secret-{number}")

    with pytest.raises(InvalidInput, match="Retire the old ones"):
        stores.add_key("acme", "one-more")


def test_the_client_names_a_mistaken_source_and_one_whose_tenants_share_a_key(inbox):
    with pytest.raises(ConfigError, match='Did you mean "stores"'):
        Client().tenants("store").names()
    with pytest.raises(ConfigError, match="own-keys"):
        Client().tenants("shops").remove("acme")


def test_importing_the_client_loads_no_emulator_and_no_command_line():
    script = "import sys, webhook_inbox.client; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()

    assert "webhook_inbox.tenants.registry" in loaded
    assert [name for name in loaded if name.startswith(("moto", "click", "werkzeug", "webhook_inbox.tools"))] == []


def test_with_the_table_down_a_cached_key_still_works_and_any_other_tenant_gets_503(inbox, stores):
    for tenant in "ab":
        stores.add_key(tenant, "secret")
    post(inbox, "a", {"id": "1"}, "secret")
    inbox.clock.offset += 600

    with failing(inbox, "receiver", "dynamodb"):
        assert [post(inbox, tenant, {"id": "2"}, "secret") for tenant in "ab"] == [200, 503]

    minutes(inbox, 1, process=False)
    assert inbox.event("stores", "2", tenant="a").status == "received"


def test_the_cache_is_bounded_and_made_up_names_take_no_room_in_it(inbox, stores, monkeypatch):
    monkeypatch.setattr(keys, "_MOST_CACHED", 2)
    for tenant in "abc":
        stores.add_key(tenant, "secret")
        post(inbox, tenant, {"id": "1"}, "secret")
    assert [post(inbox, tenant, {"id": "1"}, "secret") for tenant in "xyz"] == [404] * 3

    with counting(inbox, "receiver") as calls:
        for tenant in "bc":
            post(inbox, tenant, {"id": "2"}, "secret")
        assert calls["GetItem"] == 0
        post(inbox, "a", {"id": "2"}, "secret")
        assert calls["GetItem"] == 1


def test_refused_deliveries_run_once_the_tenants_key_is_put_right(inbox, stores, ran):
    for tenant in "ab":
        stores.add_key(tenant, "mistyped")
        refuse(inbox, tenant, times=1)
    inbox.clock.offset += 20 * 86400
    minutes(inbox, 1)

    stores.add_key("a", "right-secret")
    minutes(inbox, 1)

    assert ran == [("a", "0", "quarantine")]
    inbox.clock.offset += 11 * 86400
    minutes(inbox, 1)
    assert objects(inbox, "quarantine") == []


def test_a_deploy_that_mends_the_source_recovers_every_tenants_deliveries(inbox, stores, ran):
    for tenant in "ab":
        stores.add_key(tenant, "secret")
        late = signed(inbox, {"id": "1"}, f"stores/{tenant}", age=400, secret="secret")
        assert inbox.post(replace(late, tenant=tenant)).status == 401
    minutes(inbox, 2)
    config, source = inbox.engine.config, inbox.engine.config.sources["stores"]
    wider = replace(source, sender=replace(source.sender, window=600))

    inbox.engine.configure(replace(config, sources=config.sources | {"stores": wider}))
    minutes(inbox, 2)

    assert sorted(ran) == [("a", "1", "quarantine"), ("b", "1", "quarantine")]


def test_a_tenant_that_forges_fills_only_its_own_quarantine_and_raises_no_alarm(inbox, stores, ran, monkeypatch):
    monkeypatch.setattr(counters, "MOST_REQUESTS", 30)
    for tenant in ("rogue", "acme"):
        stores.add_key(tenant, "mistyped")
    post(inbox, "acme", {"id": "first"}, "mistyped")

    refuse(inbox, "rogue", times=10)
    refuse(inbox, "acme", times=1)
    minutes(inbox, 1)

    assert [key.split("/")[1] for key in objects(inbox, "quarantine")] == ["stores@acme", *["stores@rogue"] * 3]
    assert not any(line.get(name) for line in inbox.log for name in ("Unavailable", "LosingSources", "Problems"))
    assert subjects(inbox) == ["Notice: deliveries are refused for 1 tenant of stores"]


def test_one_message_an_hour_names_only_the_tenants_that_none_has_named(inbox, stores, ran):
    names = [f"t{number:02}" for number in range(14)]
    for tenant in names:
        stores.add_key(tenant, "mistyped")
    for tenant in names[:12]:
        refuse(inbox, tenant)
    minutes(inbox, 1)
    for tenant in (names[0], names[12]):
        refuse(inbox, tenant)
    minutes(inbox, 1)
    [first] = inbox.messages
    assert "t00, t01, t02, t03, t04, t05, t06, t07, t08, t09 and 2 more" in first.text

    inbox.clock.offset += 3600
    minutes(inbox, 1)
    assert "are refused for t12: the signature matches none" in inbox.messages[1].text

    stores.add_key("t00", "mistyped-again")
    inbox.clock.offset += 3600
    minutes(inbox, 1)
    for tenant in names[:2]:
        refuse(inbox, tenant)
    minutes(inbox, 1)
    assert len(inbox.messages) == 3
    assert "are refused for t00: " in inbox.messages[2].text


@pytest.mark.toml('[sources.sms]\nsender = "twilio"\ntenants = "own-keys"\nurl = "https://hooks.example.com/sms"')
def test_a_signed_url_includes_the_tenant(inbox, app):
    app.on("sms")(print)
    request = inbox.sign("sms", tenant="a")
    Client().tenants("sms").add_key("b", keys.read(inbox.engine.operator.tenant_table, "sms", "a")[0].secret)

    assert request.url == Client().tenants("sms").url("a") == "https://hooks.example.com/sms/a"
    assert inbox.post(request).status == 200
    assert inbox.post(replace(request, url="https://hooks.example.com/sms/b", tenant="b")).status == 401


@pytest.mark.toml('[sources.tasks]\nsender = "asana"\ntenants = "own-keys"')
def test_a_tenant_cannot_offer_a_key(inbox):
    request = inbox.sign("tasks", tenant="a")

    with counting(inbox, "receiver") as calls:
        reply = inbox.post(replace(request, headers={"x-hook-secret": "offered-by-the-tenant"}, body=b""))

    assert (reply.status // 100, calls["UpdateItem"]) == (2, 0)
