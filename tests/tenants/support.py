"""Two sources with tenants, and requests for them that are signed by hand."""

from msgspec.structs import replace

from tests.support import signed

TOML = """
[sources.stores]
sender = "timestamped"
tenants = "own-keys"
occurred_at = "body:created"

[sources.shops]
sender = "timestamped"
tenants = "shared-key"
tenant = "body:shop"
occurred_at = "body:created"

[sources.shop]
sender = "timestamped"
"""
BOTH = ["stores", "shops"]


def post(inbox, tenant, body, secret):
    """Deliver to a tenant's own URL, and return the reply's status."""
    request = signed(inbox, body, f"stores/{tenant}", secret=secret)
    return inbox.post(replace(request, tenant=tenant)).status


def send(inbox, source, tenant, event_id, type="order", **fields):
    return inbox.send(source, body={"id": event_id, "type": type, **fields}, tenant=tenant)


def deliver(inbox, source, tenant, event_id, type="order", **fields):
    """Store an event, and run nothing yet."""
    assert inbox.post(inbox.sign(source, body={"id": event_id, "type": type, **fields}, tenant=tenant)).status == 200


def statuses(inbox, source, tenant):
    return [event.status for event in inbox.events(source) if event.tenant == tenant]
