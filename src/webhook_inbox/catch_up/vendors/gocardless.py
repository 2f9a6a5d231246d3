"""A GoCardless account's events, all of which go to every endpoint: https://developer.gocardless.com/api-reference"""

from types import MappingProxyType

from webhook_inbox.api.listed import Listed
from webhook_inbox.catch_up.client import BuiltInClient, Page, rfc3339
from webhook_inbox.units import DAY


class GoCardless(BuiltInClient):
    keeps_for = 18 * 30 * DAY
    partner_field = "links.organisation"
    calls_a_minute = 500  # It allows 1,000.
    headers = MappingProxyType({"GoCardless-Version": "2015-07-06"})

    def page(self, since: int, until: int, cursor: str) -> Page:
        window = {"created_at[gte]": rfc3339(since), "created_at[lte]": rfc3339(until)}
        reply = self.get("events", **window, limit=500, after=cursor)
        return Page([Listed(each.raw) for each in reply["events"]], reply["meta"]["cursors"]["after"].value)
