"""The commands, for one tenant."""

import json
import tomllib

import pytest

from tests.support import everything_stored, minutes, objects
from tests.tenants.support import BOTH, TOML, post, send, statuses
from webhook_inbox import PermanentError
from webhook_inbox.config import inbox_toml


@pytest.fixture
def ran(app):
    """Each run's tenant and id. An event of type "bad" fails."""
    runs = []

    def handle(event):
        runs.append((event.tenant, event.id))
        event.once("ship", lambda: f"label of {event.tenant}", key=event.id, keep_result=True)
        if event.type == "bad":
            raise PermanentError

    for source in BOTH:
        app.on(source)(handle)
    return runs


def test_a_key_adds_a_tenant_and_is_rotated_and_the_tenant_removed(inbox, run, ran):
    added = run("secret", "set", "stores", "--tenant", "acme", "--json", input="first-secret").lines[0]
    assert added["url"] == "http://127.0.0.1/stores/acme"
    assert post(inbox, "acme", {"id": "1"}, "first-secret") == 200
    assert "retire stores --tenant acme" in run("secret", "set", "stores", "--tenant", "acme", input="second").stderr
    assert post(inbox, "acme", {"id": "2"}, "second") == 200
    keys = run("secret", "list", "stores", "--tenant", "acme", "--json").lines
    assert [bool(key["last_used_at"]) for key in keys] == [True, True]

    run("secret", "retire", "stores", "--tenant", "acme")
    inbox.clock.offset += 60
    assert post(inbox, "acme", {"id": "3"}, "first-secret") == 401
    assert "tenants remove stores acme" in run("secret", "retire", "stores", "--tenant", "acme", code=1).stderr
    [row] = run("tenants", "list", "stores", "--refused", "--json").lines
    assert (row["tenant"], row["keys"], row["refused"]) == ("acme", 1, 1)
    assert "refusals in the last day: acme." in run("status", "--local").stdout

    assert run("tenants", "remove", "stores", "acme", "--yes", "--json").lines[0]["discarded"] == 2
    inbox.clock.offset += 60
    assert post(inbox, "acme", {"id": "4"}, "second") == 410
    assert run("tenants", "list", "stores", "--json").lines == []
    assert {row["tenant"] for row in run("audit", "--json").lines} == {"acme"}


@pytest.mark.parametrize("source", BOTH)
def test_each_command_reaches_one_of_two_tenants_with_the_same_id(inbox, run, ran, source):
    for tenant in ("a", "b"):
        send(inbox, source, tenant, "1001", "bad")

    assert [(row["tenant"], row["id"]) for row in run("list", "--tenant", "b", "--json").lines] == [("b", "1001")]
    assert run("show", source, "1001", "--tenant", "b", "--json").lines[0]["tenant"] == "b"
    assert 'of tenant "c"' in run("show", source, "1001", "--tenant", "c", code=1).stderr
    run("replay", source, "1001", "--tenant", "b", "--step", "ship")
    inbox.process()
    run("replay", "--tenant", "a", "--status", "failed", "--yes")
    inbox.process()
    run("discard", "--tenant", "b", "--yes")

    assert [tenant for tenant, _ in ran] == ["a", "b", "b", "a"]
    assert (statuses(inbox, source, "a"), statuses(inbox, source, "b")) == (["failed"], ["discarded"])


@pytest.mark.parametrize("source", BOTH)
def test_a_paused_tenants_jobs_are_listed_and_run_oldest_first_when_it_is_resumed(inbox, run, ran, source):
    send(inbox, source, "a", "0")
    run("pause", source, "--tenant", "a")
    for tenant, event_id in (("a", "1"), ("b", "1"), ("a", "2")):
        send(inbox, source, tenant, event_id)
    minutes(inbox, 2)

    assert ran == [("a", "0"), ("b", "1")]
    assert [row["id"] for row in run("list", "--status", "waiting", "--json").lines] == ["2", "1"]
    assert f"Paused tenants of {source}: a." in run("status", "--local").stdout

    run("resume", source, "--tenant", "a")
    inbox.process()
    assert sorted(ran[2:]) == [("a", "1"), ("a", "2")]
    assert "Nothing to resume" in run("resume", source, "--tenant", "a").stdout
    assert [row["command"] for row in run("audit", "--json").lines] == ["resume", "pause"]


@pytest.mark.parametrize("source", BOTH)
def test_export_and_erase_take_all_of_one_tenant_and_nothing_of_another(inbox, run, ran, source):
    for tenant in ("a", "b"):
        send(inbox, source, tenant, "1001", secret=f"private to {tenant}")
        inbox.post(inbox.sign(source, body={"id": "x"}, tenant=tenant, spoil="signature"))

    exported = run("export", "--tenant", "a", "--json").lines
    assert [line.get("status", "kept") for line in exported] == ["done", "kept", "quarantined"]
    assert "private to a" in json.dumps(exported)
    assert "private to b" not in json.dumps(exported)
    assert "letter case counts" in run("erase", "--tenant", "A", "--dry-run").stderr
    assert run("erase", "--tenant", "a", "--dry-run", "--json").lines[0]["found"] == 1

    assert run("erase", "--tenant", "a", "--yes", "--json").lines[0]["erased"] == 1

    stored = everything_stored(inbox)
    assert [text in stored for text in ("private to a", "label of a", "private to b", "label of b")] == [0, 0, 1, 1]
    assert len(objects(inbox, "quarantine")) == 1


def test_the_receipt_for_a_tenant_lists_the_events_that_will_never_be_handled(inbox, run, ran):
    for event_id, kind in (("1", "order"), ("2", "bad")):
        send(inbox, "shops", "a", event_id, kind)

    said = run("erase", "--tenant", "a", "--yes").stdout

    assert said.endswith("1 event had not been handled, and now never will be:\nshops\t2\tbad\tfailed\n")


@pytest.mark.parametrize("source", BOTH)
def test_a_person_is_erased_within_one_tenant(inbox, run, ran, source):
    for tenant in ("a", "b"):
        send(inbox, source, tenant, "1001", email="ada@example.com")
        inbox.post(inbox.sign(source, body={"id": "x", "email": "ada@example.com"}, tenant=tenant, spoil="signature"))

    receipt = run("erase", "--matching", "ada@example.com", "--tenant", "a", "--yes", "--json").lines[0]

    assert (receipt["erased"], receipt["requests_deleted"], receipt["results_erased"]) == (1, 1, 1)
    assert (statuses(inbox, source, "a"), statuses(inbox, source, "b")) == (["erased"], ["done"])
    assert run("erase", "--matching", "ada@example.com", "--yes", "--json").lines[0]["requests_deleted"] == 1


@pytest.mark.parametrize("source", BOTH)
@pytest.mark.parametrize("later", ["", '[sources.{}]\nsender = "timestamped"'], ids=["removed", "switched off"])
def test_a_tenant_is_still_found_and_erased_in_a_source_that_no_longer_has_tenants(inbox, run, ran, source, later):
    send(inbox, source, "a", "1001", secret="private to a")
    minutes(inbox, 1)
    toml = f'[sources.other]\nsender = "stripe"\ntenants = "shared-key"\n{later.format(source)}'
    inbox.engine.configure(inbox_toml.read(tomllib.loads(toml))["default"])

    assert [row["id"] for row in run("list", "--tenant", "a", "--json").lines] == ["1001"]
    assert "private to a" in run("export", "--tenant", "a").stdout
    assert run("erase", "--tenant", "a", "--yes", "--json").lines[0]["erased"] == 1
    assert "private to a" not in everything_stored(inbox)


@pytest.mark.toml(TOML.replace('tenant = "body:shop"', 'tenant = "body:shop"\nbatch = "events.*"'))
def test_commands_say_that_they_left_out_a_refused_batch_of_several_tenants(inbox, run):
    batch = {"events": [{"id": "1", "type": "order", "shop": name} for name in "ab"]}
    assert inbox.post(inbox.sign("shops", body=batch, spoil="signature")).status == 401

    for command in (["quarantine", "list"], ["export"], ["erase", "--dry-run"]):
        assert "1 refused request with events of both a and others" in run(*command, "--tenant", "a").stderr
        assert "Left out" not in run(*command, "--tenant", "c").stderr


def test_commands_say_when_a_tenant_was_removed_or_stays_paused(inbox, run, ran):
    inbox.client.tenants("stores").add_key("a", "a-secret")
    assert post(inbox, "a", {"id": "1"}, "another-secret") == 401
    run("pause", "stores", "--tenant", "a")
    run("tenants", "remove", "stores", "a", "--yes")

    assert "was removed" in run("ingest", "stores", "-", "--tenant", "a", "--yes", input='{"id": 1}', code=2).stderr
    assert "tenant has been removed" in run("quarantine", "list", "--tenant", "a").stdout
    assert "resume stores --tenant a" in run("resume", "stores").stderr


def test_the_quarantine_is_listed_retried_and_cleared_by_tenant(inbox, run, ran):
    stores = inbox.client.tenants("stores")
    for tenant in ("a", "b", "c"):
        stores.add_key(tenant, "wrong-secret")
        assert post(inbox, tenant, {"id": "1"}, "right-secret") == 401
    assert [row["tenant"] for row in run("quarantine", "list", "stores", "--json").lines] == ["c", "b", "a"]
    stores.add_key("a", "right-secret")
    assert "retry stores --tenant a" in run("quarantine", "list", "--tenant", "a").stdout

    assert run("quarantine", "retry", "stores", "--json").lines == [
        {"source": "stores", "recovered": 1, "known": 0, "refused": 2}
    ]
    run("quarantine", "clear", "stores", "--tenant", "b", "--yes")

    inbox.process()
    assert ran == [("a", "1")]
    assert [row["tenant"] for row in run("quarantine", "list", "--json").lines] == ["c"]


@pytest.mark.parametrize("source", BOTH)
def test_ingest_and_send_give_events_to_the_tenant_that_is_named(inbox, run, ran, source, tmp_path):
    for tenant in ("a", "b"):
        run("send", source, "order", "--id", f"{tenant}1", "--tenant", tenant, "--local")
    file = tmp_path / "events.jsonl"
    file.write_text(
        "\n".join(json.dumps({"id": each, "type": "order", "created": inbox.clock()}) for each in ("a1", "2"))
    )

    new = [run("ingest", source, file, "--tenant", tenant, "--yes", "--json").lines[0]["new"] for tenant in "abb"]

    inbox.process()
    assert new == [1, 2, 0]
    assert sorted(ran) == [("a", "2"), ("a", "a1"), ("b", "2"), ("b", "a1"), ("b", "b1")]


def test_ingest_refuses_an_event_that_names_another_tenant(inbox, run, tmp_path):
    (file := tmp_path / "events.jsonl").write_text('{"id": "1", "shop": "b"}')

    assert 'belongs to tenant "b"' in run("ingest", "shops", file, "--tenant", "a", "--yes", code=2).stderr


def test_imported_ids_count_for_their_own_tenant(inbox, run, ran):
    inbox.client.tenants("stores").add_key("a", "a-secret")

    run("import", "stores", "-", "--tenant", "a", "--yes", input="1001\n")

    assert [send(inbox, "stores", tenant, "1001").attempts for tenant in "ab"] == [0, 1]


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("secret set stores", "--tenant"),
        ("secret set shops --tenant a", "own-keys"),
        ("secret set shop --tenant a", "has no tenants"),
        ("send stores --local", "--tenant"),
        ("show stores 1001", "--tenant"),
        ("import stores -", "--tenant"),
        ("import shops - --tenant a", "Leave out --tenant"),
        ("quarantine list sops --tenant a", "shops"),
        ("connect stores", "secret set stores --tenant"),
        ("list --source shop --tenant a", "has no tenants"),
        ("list --tenant ../a", "1 to 128"),
        ("pause stores --tenant nobody", "has no tenant"),
        ("pause shops --tenant a --handler crm", "not both"),
        ("tenants list shops", "own-keys"),
        ("tenants remove shops a --yes", "own-keys"),
        ("tenants remove stores nobody --yes", "has no tenant"),
        ("erase --yes", "--matching"),
        ("erase --tenant a --source sops --yes", "shops"),
    ],
)
def test_a_command_that_does_not_fit_its_sources_tenants_says_what_to_do(run, command, said):
    assert said in run(*command.split(), input="1001", code=2).stderr


def test_without_the_index_listing_and_erasing_refuse_and_doctor_gives_the_command(inbox, run, ran, monkeypatch):
    send(inbox, "shops", "a", "1")
    monkeypatch.delitem(inbox.engine.table._indexes, "tenant")

    for command in (["list"], ["erase", "--yes"], ["export"]):
        assert "inbox doctor" in run(*command, "--tenant", "a", code=1).stderr
    [finding] = [line for line in run("doctor", "--local", "--json", code=1).lines if line["check"] == "tenant index"]
    assert "aws dynamodb update-table --table-name local.events" in finding["detail"]
