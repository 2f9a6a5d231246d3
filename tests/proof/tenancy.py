"""The shop's customers, as tenants of two sources: what each does, and what the shop's application does for it."""

from tests.proof.ledger import Fact
from webhook_inbox.client import Client
from webhook_inbox.tools.admin import tenants

SOURCES = """
sources.stores = {sender = "timestamped", occurred_at = "body:created", tenants = "own-keys"}
sources.shops = {sender = "timestamped", occurred_at = "body:created", tenants = "shared-key", tenant = "body:shop"}
"""
# This tenant sends the others' ids, floods, forges and fails.
ROGUE = "rogue"
TENANTS = ("acme", "Acme", ROGUE)


class Tenancy:
    def __init__(self, shop):
        self._shop, self._world, self._ledger = shop, shop.world, shop.ledger

    def _as_client(self, source, method, *arguments):
        return self._shop.insist(lambda operator: getattr(Client.of(operator).tenants(source), method)(*arguments))

    def change_secret(self, tenant):
        """The customer makes a new secret at the sender, which signs with it from now on."""
        secret = self._shop.secrets["stores", tenant] = f"secret-{self._world.random.getrandbits(64):016x}"
        self._ledger.private.add(secret)

    def enter_secret(self, tenant):
        self._as_client("stores", "add_key", tenant, self._shop.secrets["stores", tenant])
        self._as_client("stores", "retire_old_keys", tenant)

    def add(self, tenant):
        self.change_secret(tenant)
        self.enter_secret(tenant)

    def forge(self, tenant):
        """The rogue signs a request to a tenant's URL with a guess, or to another's with its own key."""
        secret = "a guess" if tenant == ROGUE else self._shop.secrets["stores", ROGUE]
        delivery = self._shop.sign(Fact("stores", {"id": "forged"}, tenant=tenant), secret=secret)
        self._ledger.forged(self._world.post(delivery).status, "stores", tenant)

    def pause(self, source, tenant):
        self._shop.insist(lambda operator: tenants.pause(operator, source, tenant))

    def resume(self, source, tenant):
        self._shop.insist(lambda operator: tenants.resume(operator, source, tenant))

    def remove(self, tenant):
        self._ledger.removed.add(("stores", tenant))
        self._as_client("stores", "remove", tenant)

    def erase(self, source, tenant):
        with self._ledger.erasing_tenant(source, tenant):
            self._as_client(source, "erase", tenant)

    def is_erased(self, source, tenant):
        return self._as_client(source, "is_erased", tenant)
