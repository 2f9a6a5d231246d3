"""The settings page of a service whose customers connect their own WooCommerce stores."""

from webhook_inbox.client import Client, InvalidInput

stores = Client().tenants("stores")


def connect(customer_id, secret):
    """Save the key that the customer has typed, and return what to show them."""
    try:
        stores.add_key(customer_id, secret)
    except InvalidInput as mistake:
        return str(mistake)
    return f"In WooCommerce, set the delivery URL to {stores.url(customer_id)}"


def close_account(customer_id):
    stores.remove(customer_id)
    stores.erase(customer_id)
