"""The console on sources whose tenants use the same ids."""

import json

import pytest
from playwright.sync_api import expect

from tests.tenants.support import BOTH, TOML, post, send, statuses  # noqa: F401
from tests.tools.console.conftest import comes_to_show, confirm, on_both_screens, press, visit
from webhook_inbox import App, PermanentError
from webhook_inbox.tools.admin import audit, quarantine, tenants

pytestmark = pytest.mark.browser


@pytest.fixture
def app(inbox):
    def fail_once(event):
        if event.attempt == 1:
            raise PermanentError("no")

    inbox.use(app := App())
    for source in BOTH:
        app.on(source)(fail_once)
    return app


def twins(inbox, source):
    for tenant in ("acme", "bolt"):
        send(inbox, source, tenant, "1001", owner=f"owner of {tenant}")


def refuse(inbox, *names):
    for tenant in names:
        inbox.client.tenants("stores").add_key(tenant, "the tenant's own key")
        inbox.clock.move_to(inbox.clock() + 6)
        assert post(inbox, tenant, {"id": "1001"}, "another key") == 401


def audited(target):
    return [(each.command, each.count, each.tenant) for each in audit.entries(target)][::-1]


@on_both_screens
@pytest.mark.parametrize("source", BOTH)
def test_a_row_opens_downloads_and_changes_its_own_tenants_event(inbox, target, page, server, source):
    twins(inbox, source)
    page.goto(server.url)
    for tenant, verb in (("bolt", "Discard"), ("acme", "Replay")):
        page.locator("#rows tr", has_text=tenant).click()
        page.reload()
        expect(page.locator("#payload")).to_contain_text(f"owner of {tenant}")
        expect(page.locator(".facts")).to_contain_text(f"Tenant{tenant}")
        expect(page.locator("tr[aria-current] .tenant")).to_have_text([tenant])
        with page.expect_download() as download:
            press(page, "Download")
        assert json.loads(download.value.path().read_bytes())["owner"] == f"owner of {tenant}"
        press(page, verb)
        confirm(page, verb)
        expect(page.locator("#toast")).to_contain_text(f"{verb}ed")
        press(page, "Close")
    inbox.process()

    assert (statuses(inbox, source, "acme"), statuses(inbox, source, "bolt")) == (["done"], ["discarded"])
    assert audited(target) == [("discard", 1, "bolt"), ("replay", 1, "acme")]


@pytest.mark.parametrize("source", BOTH)
def test_each_row_of_a_search_follows_its_own_tenants_event(inbox, page, server, source):
    twins(inbox, source)
    page.clock.install()
    visit(page, server, "type=order")
    expect(page.locator("td.status")).to_have_text(["failed", "failed"])

    inbox.replay(source, "1001", tenant="bolt")

    comes_to_show(page, "#rows", "done")
    expect(page.locator("td.status")).to_have_text(["done", "failed"])


@on_both_screens
def test_a_bulk_replay_keeps_to_the_tenant_and_says_that_it_is_paused(inbox, target, page, server):
    for source in BOTH:
        twins(inbox, source)
    page.goto(server.url)
    page.get_by_label("Tenant", exact=True).fill("bolt")
    page.keyboard.press("Enter")
    page.reload()
    expect(page.locator("td.tenant")).to_have_text(["bolt", "bolt"])
    press(page.get_by_role("article", name="stores"), "Pause")
    confirm(page, "Pause")
    expect(page.locator("#sources")).to_contain_text("1 tenant paused")

    press(page, "Replay all…")
    expect(page.locator("dialog")).to_contain_text("1 job will wait for a paused tenant: bolt.")
    confirm(page, "Replay 2 events")
    expect(page.locator("#toast")).to_contain_text("Replayed 2 events")
    inbox.process()
    found = [statuses(inbox, source, tenant) for source in BOTH for tenant in ("acme", "bolt")]
    assert found == [["failed"], ["waiting"], ["failed"], ["done"]]

    expect(page.get_by_role("article", name="stores").get_by_role("button", name="Show waiting events")).to_be_visible()
    press(page, "Resume tenant bolt")
    confirm(page, "Resume")
    expect(page.locator("#toast")).to_have_text("Resumed tenant bolt of stores.")
    audit.record(target, "erase", 1, tenant="acme")
    press(page, "Audit trail")
    lines = ["resume stores · tenant bolt", "replay 2 events · tenant bolt", "pause stores · tenant bolt"]
    expect(page.locator("#changes li > :first-child")).to_have_text(lines)
    expect(page.locator("#changes-end")).to_contain_text("Changes that named no tenant are left out")


def test_the_replay_of_one_event_says_that_its_tenant_is_paused(inbox, target, page, server):
    twins(inbox, "shops")
    tenants.pause(target.services, "shops", "bolt")
    visit(page, server, "event=shops@bolt/1001")
    press(page, "Replay")
    expect(page.locator("dialog")).to_contain_text("Tenant bolt is paused")
    expect(page.locator("dialog")).not_to_contain_text("run now")


@on_both_screens
def test_the_quarantine_lists_tenants_and_deletes_only_the_chosen_ones_requests(inbox, target, page, server):
    refuse(inbox, "acme", "bolt")
    page.goto(server.url)
    expect(page.locator("#sources")).to_contain_text("2 tenants refused")
    press(page, "Show refusals")
    expect(page.locator("#quarantine li")).to_have_text(["acme1 refused request", "bolt1 refused request"])

    press(page, "bolt")
    expect(page.locator("#quarantine li")).to_contain_text(["no common mistake"])
    press(page, "Delete")
    confirm(page, "Delete")

    expect(page.locator("#toast")).to_have_text("Deleted 1 refused request of tenant bolt of stores.")
    assert [quarantine.waiting(target.services, "stores", tenant) for tenant in ("acme", "bolt")] == [1, 0]
    assert audited(target) == [("quarantine clear", 1, "bolt")]


def test_delete_does_not_reach_past_a_tenant_that_has_just_been_typed(inbox, page, server):
    refuse(inbox, "acme", "bolt")
    visit(page, server, "view=quarantine")
    expect(page.locator("#quarantine li")).to_have_count(2)
    page.get_by_label("Tenant", exact=True).press_sequentially("bolt")

    press(page, "Delete")

    expect(page.locator("#quarantine h3").first).to_have_text("tenant bolt of stores")
    expect(page.locator("dialog")).to_be_hidden()


def test_a_source_that_has_only_refused_its_tenants_is_not_healthy(inbox, page, server):
    refuse(inbox, "acme")
    page.goto(server.url)
    expect(page.locator("#problems")).to_contain_text(
        "has accepted no delivery yet. It has refused deliveries for acme"
    )

    send(inbox, "stores", "bolt", "1001")
    page.reload()
    expect(page.locator("#sources")).to_contain_text("1 tenant refused")
    expect(page.locator("#problems")).not_to_contain_text("refused")


@pytest.mark.toml('[sources.stores]\nsender = "timestamped"\n[sources.shops]\nsender = "timestamped"\n')
def test_an_inbox_without_tenants_shows_nothing_about_them(page, server):
    page.goto(server.url)
    expect(page.locator("#health")).to_have_text("Healthy")
    expect(page.locator("#tenant")).to_be_hidden()
    expect(page.locator("th.tenant")).to_be_hidden()


def test_a_filter_that_can_name_no_tenant_is_explained(page, server):
    for query, words in (("tenant=a+b", "A tenant's name is"), ("tenant=acme&source=shop", '"shop" has no tenants')):
        visit(page, server, query)
        expect(page.locator("#errors")).to_contain_text(words)


def test_polls_make_no_more_calls_for_many_tenants_than_for_a_few(inbox, target, ask):
    calls = []

    def calls_with(*names):
        refuse(inbox, *names)
        for tenant in names:
            tenants.pause(target.services, "stores", tenant)
        calls.clear()
        assert {ask(f"GET /api/{name}").status for name in ("status", "traffic", "events", "quarantine")} == {200}
        return len(calls)

    for service in ("dynamodb", "s3", "secretsmanager"):
        target.services.clients(service).meta.events.register("after-call", lambda **_: calls.append(1))

    # The due index is read a dozen entries at a time, so a longer lane costs one more query, once.
    few = calls_with(*(f"first-{number}" for number in range(12)))
    assert 0 < calls_with(*(f"later-{number}" for number in range(24))) <= few
