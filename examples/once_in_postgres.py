"""Credits a customer truly once: the idempotency key and the credit are committed together, or neither is."""

import psycopg

from webhook_inbox import App, Event, secret

app = App()

SCHEMA = """
CREATE TABLE handled (key text PRIMARY KEY);
CREATE TABLE balances (customer text PRIMARY KEY, cents bigint NOT NULL);
"""


@app.on("payments", "invoice.paid")
def credit(event: Event) -> None:
    invoice = event.data["data"]["object"]
    with psycopg.connect(secret("database_url"), connect_timeout=5) as transaction:
        marked = transaction.execute("INSERT INTO handled VALUES (%s) ON CONFLICT DO NOTHING", [event.idempotency_key])
        if marked.rowcount == 1:
            transaction.execute(
                "INSERT INTO balances VALUES (%s, %s)"
                " ON CONFLICT (customer) DO UPDATE SET cents = balances.cents + excluded.cents",
                [invoice["customer"], invoice["amount_paid"]],
            )
