"""Each sender's API for past events, over a ledger of what happened, on 127.0.0.1."""

import json
from base64 import b64encode
from contextlib import contextmanager
from datetime import UTC, datetime
from types import SimpleNamespace
from urllib.parse import urlencode

from werkzeug import Request, Response

from webhook_inbox.tools.http_server import serve

KEY = "sk_test_client:0123456789"
SIGNING_SECRET = "whsec_only_the_receiver_may_have_this"


def iso(time):
    return datetime.fromtimestamp(time, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def unix(text):
    return datetime.fromisoformat(text).timestamp()


def reply(value, status=200, **headers):
    return Response(json.dumps(value), status, headers, content_type="application/json")


class StandIn:
    """A subclass gives the `type` of its events, its `settings`, an event's `body`, and the `answer` to a request."""

    token = KEY
    page_size = 3

    def __init__(self, clock):
        self.clock, self.url = clock, ""
        self.ledger, self.requests = [], []
        self.is_on = True
        self.calls, self.created_at, self.subscribed = "http://127.0.0.1/shop", 0, [self.type]
        """The webhook's URL, when it was made, and its types."""
        self.intercept = lambda request: None
        """May give a reply in place of the usual one."""

    def happen(self, type=None, ago=0, **extra):
        number = len(self.ledger) + 1
        event = SimpleNamespace(number=number, id=f"evt_{number}", type=type or self.type, at=self.clock() - ago)
        event.body, event.listed_at = self.body(event) | extra, 0
        self.ledger.append(event)
        return event

    def delivered_body(self, event):
        return event.body

    def between(self, since, until, *, newest_first=True):
        found = [event for event in self.ledger if since <= event.at <= until and event.listed_at <= self.clock()]
        return sorted(found, key=lambda event: event.at, reverse=newest_first)

    def after(self, events, event_id):
        """A page, and whether there is another."""
        start = [event.id for event in events].index(event_id) + 1 if event_id else 0
        return events[start : start + self.page_size], len(events) > start + self.page_size

    def is_authorised(self, request):
        return request.headers.get("Authorization") == f"Bearer {self.token}"

    def __call__(self, request):
        request.get_data()
        self.requests.append(request)
        if intercepted := self.intercept(request):
            return intercepted
        if not self.is_authorised(request):
            return reply({"error": f"Invalid key: {request.headers.get('Authorization')}"}, 401)
        return self.answer(request.path.rstrip("/"), request.args) or reply({"error": "Not found"}, 404)


class Stripe(StandIn):
    type, settings = "invoice.paid", 'endpoint = "we_1"'
    version = "2026-09-30.endive"

    def __init__(self, clock):
        super().__init__(clock)
        self.endpoint = {"api_version": self.version, "application": None}

    def body(self, event):
        data = {"object": {"id": "in_1", "customer_email": "ada@example.com"}}
        fields = {"type": event.type, "created": int(event.at), "api_version": self.version, "data": data}
        return {"id": event.id, "object": "event"} | fields

    def answer(self, path, query):
        if path == "/v1/webhook_endpoints/we_1":
            status = "enabled" if self.is_on else "disabled"
            about = {"url": self.calls, "created": int(self.created_at), "enabled_events": self.subscribed}
            return reply({"id": "we_1", "object": "webhook_endpoint", "status": status} | about | self.endpoint)
        if path == "/v1/events":
            events = self.between(int(query["created[gte]"]), int(query["created[lte]"]) + 0.999)
            page, more = self.after(events, query.get("starting_after"))
            return reply({"object": "list", "url": path, "data": [event.body for event in page], "has_more": more})
        return None


class GitHub(StandIn):
    type, settings = "issues.opened", 'endpoint = "repos/example/shop/hooks/1"'
    hook = "/repos/example/shop/hooks/1"

    def body(self, event):
        return {"action": event.type.partition(".")[2], "issue": {"number": event.number}}

    def is_authorised(self, request):
        return request.headers.get("Authorization") in (f"Bearer {KEY}", f"token {KEY}")

    def row(self, event):
        name, _, action = event.type.partition(".")
        attempt = {"redelivery": False, "duration": 0.1, "status": "Invalid HTTP Response: 401", "status_code": 401}
        about = {"event": name, "action": action, "installation_id": None, "repository_id": 1}
        return {"id": event.number, "guid": event.id, "delivered_at": iso(int(event.at))} | attempt | about

    def answer(self, path, query):
        if path == self.hook:
            urls = dict.fromkeys(("url", "test_url", "ping_url"), self.url + path)
            times = dict.fromkeys(("created_at", "updated_at"), iso(0))
            hook = {"type": "Repository", "id": 1, "name": "web", "active": self.is_on}
            events = [each.partition(".")[0] for each in self.subscribed]
            hook |= {"events": events, "config": {"url": self.calls, "content_type": "json", "secret": "********"}}
            return reply(hook | urls | times | {"last_response": dict.fromkeys(("code", "status", "message"))})
        if path == f"{self.hook}/deliveries":
            page, more = self.after(self.between(0, self.clock()), query.get("cursor", "").removeprefix("v1="))
            link = more and f'<{self.url}{path}?per_page=100&cursor=v1%3D{page[-1].id}>; rel="next"'
            return reply(list(map(self.row, page)), **({"Link": link} if link else {}))
        for event in (event for event in self.ledger if path == f"{self.hook}/deliveries/{event.number}"):
            headers = {"X-GitHub-Delivery": event.id, "X-GitHub-Event": self.row(event)["event"]}
            request = {"headers": headers | {"X-Hub-Signature-256": "sha256=00"}, "payload": event.body}
            return reply(self.row(event) | {"request": request, "response": {"headers": None, "payload": None}})
        return None


class PayPal(StandIn):
    type, settings = "PAYMENT.CAPTURE.COMPLETED", 'endpoint = "8PT597110X"'
    token = "A21AA-access-token"

    def body(self, event):
        return {"id": event.id, "event_type": event.type, "create_time": iso(event.at), "resource": {"id": "1"}}

    def is_authorised(self, request):
        if request.path != "/v1/oauth2/token":
            return super().is_authorised(request)
        is_grant = request.form.get("grant_type") == "client_credentials"
        return is_grant and request.headers.get("Authorization") == f"Basic {b64encode(KEY.encode()).decode()}"

    def answer(self, path, query):
        if path == "/v1/oauth2/token":
            return reply({"access_token": self.token, "token_type": "Bearer", "expires_in": 32400})
        if path == "/v1/notifications/webhooks/8PT597110X":
            return reply({"id": "8PT597110X", "url": self.calls, "event_types": [{"name": n} for n in self.subscribed]})
        if path == "/v1/notifications/webhooks-events":
            events = self.between(unix(query["start_time"]), unix(query["end_time"]))
            page, more = self.after(events, query.get("index_id"))
            following = more and f"{self.url}{path}?{urlencode(query.to_dict() | {'index_id': page[-1].id})}"
            links = [{"rel": "next", "href": following, "method": "GET"}] if more else []
            return reply({"events": [event.body for event in page], "count": len(page), "links": links})
        return None


class Paddle(StandIn):
    type, settings = "transaction.completed", 'endpoint = "ntfset_1"'

    def body(self, event):
        ids = {"event_id": event.id, "notification_id": f"ntf_{event.id}"}
        return ids | {"event_type": event.type, "occurred_at": iso(event.at), "data": {"id": "txn_1"}}

    def row(self, event):
        about = {"id": f"ntf_{event.id}", "type": event.type, "occurred_at": iso(event.at), "payload": event.body}
        return about | {
            "status": "failed",
            "origin": "event",
            "times_attempted": 3,
            "notification_setting_id": "ntfset_1",
        }

    def destination(self):
        types = [{"name": name, "description": "", "group": "", "available_versions": [1]} for name in self.subscribed]
        about = {"id": "ntfset_1", "description": "", "type": "url", "api_version": 1, "traffic_source": "platform"}
        private = {"include_sensitive_fields": False, "endpoint_secret_key": SIGNING_SECRET}
        return about | private | {"destination": self.calls, "active": self.is_on, "subscribed_events": types}

    def answer(self, path, query):
        if path == "/notification-settings/ntfset_1":
            return reply({"data": self.destination()})
        if path != "/notifications" or query["notification_setting_id"] != "ntfset_1":
            return None
        events = self.between(unix(query["from"]), unix(query["to"]), newest_first=query.get("order_by") != "id[asc]")
        page, more = self.after(events, query.get("after", "").removeprefix("ntf_"))
        following = urlencode(query.to_dict() | {"after": f"ntf_{page[-1].id}" if page else ""})
        paging = {"per_page": 3, "next": f"{self.url}{path}?{following}", "has_more": more, "estimated_total": 0}
        return reply({"data": list(map(self.row, page)), "meta": {"pagination": paging}})


class GoCardless(StandIn):
    type, settings = "payments.confirmed", ""

    def body(self, event):
        resource_type, action = event.type.split(".")
        return {"id": event.id, "created_at": iso(event.at), "resource_type": resource_type, "action": action}

    def delivered_body(self, event):
        return {"events": [event.body]}

    def is_authorised(self, request):
        return super().is_authorised(request) and request.headers.get("GoCardless-Version") == "2015-07-06"

    def answer(self, path, query):
        if path != "/events":
            return None
        events = self.between(unix(query["created_at[gte]"]), unix(query["created_at[lte]"]))
        page, more = self.after(events, query.get("after"))
        cursors = {"before": None, "after": page[-1].id if more else None}
        return reply({"events": [event.body for event in page], "meta": {"cursors": cursors, "limit": 3}})


class Polar(StandIn):
    type, settings = "order.paid", 'endpoint = "1f0e"'

    def body(self, event):
        return {"type": event.type, "timestamp": iso(event.at), "data": {"id": f"order_{event.number}"}}

    def row(self, event):
        common = {"created_at": iso(event.at), "modified_at": None}
        text = event.body and json.dumps(event.body)
        about = {"id": event.id, "type": event.type, "payload": text, "is_archived": not text, "skipped": False}
        attempt = {"id": f"attempt_{event.number}", "succeeded": False, "http_code": 401, "response": None}
        return common | attempt | {"webhook_event": common | about | {"api_version": "2026-10"}}

    def answer(self, path, query):
        if path == "/v1/webhooks/endpoints/1f0e":
            about = {"id": "1f0e", "created_at": iso(self.created_at), "modified_at": None, "organization_id": "1"}
            form = {"api_version": "2026-10", "format": "raw", "uses_standard_webhook_signature": True}
            state = {"url": self.calls, "events": self.subscribed, "enabled": self.is_on, "secret": SIGNING_SECRET}
            return reply(about | form | state)
        if path != "/v1/webhooks/deliveries":
            return None
        events = self.between(unix(query["start_timestamp"]), unix(query["end_timestamp"]))
        attempts = [self.row(event) for event in events for _ in range(2) if query["endpoint_id"] == "1f0e"]
        size = self.page_size * 3
        start, paging = (int(query["page"]) - 1) * size, {"total_count": len(attempts)}
        return reply({"items": attempts[start:][:size], "pagination": paging | {"max_page": -(-len(attempts) // size)}})


class WorkOS(StandIn):
    type, settings = "user.created", 'types = ["user.created"]'

    def body(self, event):
        unset = ("first_name", "last_name", "profile_picture_url", "external_id", "last_sign_in_at")
        user = {"id": "user_1", "email": "ada@example.com", "email_verified": True} | dict.fromkeys(unset)
        times = dict.fromkeys(("created_at", "updated_at"), iso(event.at))
        return {"id": event.id, "event": event.type, "created_at": iso(event.at), "data": user | times}

    def endpoint(self, url):
        times = dict.fromkeys(("created_at", "updated_at"), iso(self.created_at))
        state = {"status": "enabled" if self.is_on else "disabled", "events": self.subscribed}
        return {"id": "we_1", "endpoint_url": url, "secret": SIGNING_SECRET} | state | times

    def answer(self, path, query):
        """Its OpenAPI file has the newest first by default, and its SDK the oldest. This takes the harder one."""
        if path == "/webhook_endpoints":
            endpoints = [self.endpoint(url) for url in ("https://crm.example.com/workos", self.calls)]
            return reply({"data": endpoints, "list_metadata": {"after": None}})
        if path != "/events":
            return None
        if "range_start" in query and "after" in query:
            return reply({"message": "range_start and after exclude each other"}, 400)
        since, until = unix(query.get("range_start", iso(0))), unix(query["range_end"])
        events = self.between(since, until, newest_first=query.get("order") != "asc")
        page, more = self.after(
            [each for each in events if each.type in query["events"].split(",")], query.get("after")
        )
        return reply(
            {"data": [event.body for event in page], "list_metadata": {"after": page[-1].id if more else None}}
        )


STAND_INS = {kind.__name__.lower(): kind for kind in StandIn.__subclasses__()}


@contextmanager
def serving(name, clock):
    stand_in = STAND_INS[name](clock)
    server = serve(Request.application(stand_in))
    stand_in.url = f"http://127.0.0.1:{server.port}"
    try:
        yield stand_in
    finally:
        server.shutdown()
