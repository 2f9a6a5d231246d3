"""The examples of docs/tenants.md."""

import importlib
import sys

import pytest

TOML = """
[sources.shops]
sender = "shopify"
tenants = "shared-key"

[sources.stores]
sender = "woocommerce"
tenants = "own-keys"
"""
ACME, OTHER = "acme.myshopify.com", "other.myshopify.com"


@pytest.fixture
def shopify_app(inbox, example):
    module = example("shopify_app")
    for shop in (ACME, OTHER):
        inbox.send("shops", "orders/paid", tenant=shop)
    inbox.advance("10s")
    return module


def test_a_shop_is_erased_and_the_others_are_not(inbox, shopify_app):
    inbox.send("shops", "shop/redact", {"shop_id": 1, "shop_domain": ACME}, tenant=ACME)
    inbox.advance("10m")

    assert inbox.client.tenants("shops").is_erased(ACME)
    assert [event.status for event in inbox.events("shops")] == ["erased", "done", "erased"]
    assert list(shopify_app.orders) == [OTHER]


@pytest.mark.parametrize(
    "body",
    [
        {"shop_id": 2, "shop_domain": OTHER},
        {"shop_id": 1, "shop_domain": ACME, "customer": {"id": 7}, "orders_to_redact": []},
    ],
    ids=["another shop's", "another topic's"],
)
def test_a_signed_body_under_changed_headers_erases_nothing(inbox, shopify_app, body):
    assert inbox.send("shops", "shop/redact", body, tenant=ACME).status == "failed"
    inbox.advance("10m")

    assert [event.status for event in inbox.events("shops")] == ["done", "done", "failed"]
    assert len(shopify_app.orders) == 2


def test_a_customer_connects_a_store_and_closes_the_account(inbox, app):
    sys.modules.pop("examples.store_settings", None)
    settings, ran = importlib.import_module("examples.store_settings"), []
    app.on("stores")(lambda event: ran.append(event.tenant))

    assert "space or a line break" in settings.connect("c-17", "their-secret ")
    assert settings.connect("c-17", "their-secret").endswith("http://127.0.0.1/stores/c-17")
    inbox.send("stores", tenant="c-17")
    late = inbox.sign("stores", tenant="c-17")
    settings.close_account("c-17")
    inbox.advance("10m")

    assert ran == ["c-17"]
    assert [event.status for event in inbox.events("stores")] == ["erased"]
    assert inbox.post(late).status == 410
