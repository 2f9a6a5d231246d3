"""A Shopify app that syncs each shop's orders at that shop's own pace, and erases a shop when Shopify asks."""

from webhook_inbox import App, PermanentError
from webhook_inbox.client import Client

app = App()
shops = Client().tenants("shops")
orders = {}  # This stands for your database.


@app.on("shops", "orders/paid", name="sync", entity="id", tenant_rate="2/s", rate="50/s")
def sync(event):
    orders.setdefault(event.tenant, {})[event.data["id"]] = event.data["total_price"]


@app.on("shops", "shop/redact", name="redact")
def redact(event):
    # Shopify signs only the body. That of customers/redact has a shop_domain too, beside other fields.
    if event.data.keys() != {"shop_id", "shop_domain"} or event.data["shop_domain"] != event.tenant:
        raise PermanentError("The signed body does not ask to erase this shop.")
    orders.pop(event.tenant, None)
    shops.erase(event.tenant)
