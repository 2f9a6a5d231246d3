import dataclasses
import threading
from urllib.parse import urlsplit

import pytest
from botocore.exceptions import NoCredentialsError
from msgspec.structs import replace

from tests.deploy.processes import eventually
from tests.model.samples import closed, item_of
from webhook_inbox.aws.dynamodb import attributes
from webhook_inbox.errors import InboxError
from webhook_inbox.model.event import new_event
from webhook_inbox.tools import console
from webhook_inbox.tools.admin import audit, changes, events
from webhook_inbox.tools.console.api import Api
from webhook_inbox.tools.console.detail import LONGEST_PREVIEW

FIRST = {"source": "payments", "id": "evt_1"}


def seen(ask):
    return FIRST | {"seen": ask("GET /api/event", **FIRST).value["state"]}


def test_without_this_runs_token_nothing_is_read_or_changed(inbox, target, app, ask, send):
    send("evt_1", error="no")
    other = console.serve(console.Connection(target, lambda: target), lambda _: app)
    other.shutdown()
    decision, api = seen(ask), Api(lambda _: app)

    for given in ("", "Bearer ", "Bearer \u00e9", f"Bearer {urlsplit(other.url).fragment}"):
        for call in api.reads | api.changes | api.without_target:
            assert ask(call, {"Authorization": given}, **decision).status == 401
    assert ask("GET /api/discard", **decision).status == 404
    assert inbox.event(**FIRST).status == "failed"


def test_a_request_under_another_sites_name_is_refused_even_with_the_token(ask):
    for host in ("example.com", "127.0.0.1.example.com:80", "localhost.example.com"):
        assert [ask(call, {"Host": host}).status for call in ("GET /", "GET /api/status")] == [403, 403]
    assert ask("GET /api/status", {"Host": "localhost:8000"}).status == 200


def test_the_page_holds_no_token_and_may_load_only_its_own_files(server, ask):
    page = ask("GET /", {"Authorization": ""})

    assert b"<title>Webhook Inbox" in page.value
    assert urlsplit(server.url).fragment.encode() not in page.value
    policy = page.headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none'; script-src 'self';")
    assert "unsafe" not in policy
    assert ask("GET /../api.py").status == 404
    assert "Access-Control-Allow-Origin" not in ask("OPTIONS /api/replay", {"Origin": "https://example.com"}).headers


def test_the_list_is_latest_first_and_filters(ask, send):
    send("evt_1", error="no")
    send("evt_2", "charge.refunded", email="customer@example.com")
    send("evt_3")

    def ids(**filters):
        return [each["id"] for each in ask("GET /api/events", **filters).value["events"]]

    assert ids(source="", within="1h") == ["evt_3", "evt_2", "evt_1"]
    assert ids(source="projects") == []
    assert ids(status="failed") == ["evt_1"]
    assert ids(type="charge.*") == ids(text="Customer@example.com") == ["evt_2"]
    assert [ask("GET /api/events", limit=limit).value["more"] for limit in (2, 3)] == [True, False]


def test_a_search_finds_any_part_of_a_value_and_an_id_that_came_in_a_header(inbox, ask, send):
    send("evt_1", email="ann@mail.acme-corp.com", order="SO-1884120")
    inbox.send("projects", body={"note": "none"}, id="only-in-a-header")

    for text, found in (("acme-corp.com", "evt_1"), ("88412", "evt_1"), ("in-a-header", "only-in-a-header")):
        assert [each["id"] for each in ask("GET /api/events", text=text).value["events"]] == [found]


def test_a_bad_question_and_a_lost_sign_in_are_explained(inbox, ask, monkeypatch):
    def signed_out(*_):
        raise NoCredentialsError

    replies = [
        ask("GET /api/events", limit=501),
        ask("GET /api/events", source="paymnts"),
        ask("GET /api/event", **FIRST),
    ]
    monkeypatch.setattr(inbox.engine.operator.table, "get", signed_out)
    replies.append(ask("GET /api/status"))

    assert [reply.status for reply in replies] == [400, 400, 409, 502]
    for reply, words in zip(replies, ("limit", 'mean "payments"', "has no event", "No AWS credentials"), strict=True):
        assert words in reply.value["error"]


def test_a_huge_payload_is_previewed_in_part_and_downloaded_whole(inbox, ask):
    body = b'{"id": "evt_1", "type": "a", "n": 1.10, "pad": "%s"}' % (b"x" * 1_000_000)
    inbox.send("payments", body=body)

    preview = ask("GET /api/event", **FIRST).value["preview"]
    assert (preview["data"]["text"].encode(), preview["size"]) == (body[:LONGEST_PREVIEW], len(body))
    download = ask("GET /api/body", **FIRST)
    assert (download.value, download.headers["Content-Type"]) == (body, "application/octet-stream")


def test_a_payload_past_its_retention_is_not_shown(inbox, ask, send):
    send("evt_1")
    inbox.clock.move_to(inbox.clock() + 31 * 86400)

    event = ask("GET /api/event", **FIRST).value
    assert (event["payload"], event["preview"], event["steps"]) == ("expired", None, {})
    assert ask("GET /api/body", **FIRST).status == 409


def test_a_replay_decided_on_an_old_view_does_not_run_the_event_again(inbox, ask, send):
    send("evt_1", error="no")
    decision = seen(ask)
    assert ask("POST /api/replay", **decision).status == 200
    inbox.process()

    assert ask("POST /api/replay", **decision).status == 409
    assert ask("POST /api/discard", **seen(ask)).status == 409
    assert (inbox.event(**FIRST).status, inbox.event(**FIRST).attempts) == ("done", 2)


def test_the_chart_counts_the_stored_events_of_its_span(inbox, ask, send):
    start = (inbox.clock() // 1800 + 1) * 1800
    for number, minutes in enumerate((1, 11, 61, 89)):
        inbox.clock.move_to(start + minutes * 60)
        send(f"evt_{number}")
    inbox.clock.move_to(start + 86400 + 600)

    traffic = ask("GET /api/traffic").value
    bars = {traffic["start"] + index * 1800 - start: n for index, n in enumerate(traffic["counts"]["payments"]) if n}
    assert bars == {0: 1, 3600: 2}
    assert traffic["counts"]["projects"] == [0] * 49


def test_the_list_reads_about_as_many_items_of_2000_events_as_of_100(inbox, ask):
    operator, read = inbox.engine.operator, []

    def count(parsed, **_):
        batches = parsed.get("Responses", {}).values()
        read.append(len(parsed.get("Items", ())) + sum(map(len, batches)) + ("Item" in parsed))

    def reads_after_storing(numbers):
        for number in numbers:
            now = inbox.clock() - 3000 + number
            record = new_event(("payments", "projects")[number % 2], f"evt_{number}", now, operator.config.shards)
            item = attributes.encode(replace(item_of(closed(record, "done", now, 30 * 86400)), rev="1"))
            operator.table.client.put_item(TableName=operator.table.name, Item=item)
        read.clear()
        replies = {name: ask(f"GET /api/{name}").value for name in ("status", "events")}
        assert replies["events"]["events"][0]["id"] == f"evt_{numbers[-1]}"
        return sum(read)

    operator.table.client.meta.events.register("after-call.dynamodb", count)
    few, many = reads_after_storing(range(100)), reads_after_storing(range(100, 2000))

    assert 50 < few < 200
    assert many <= few * 1.25

    operator.table.client.meta.events.register("before-call.dynamodb.BatchGetItem", lambda **_: pytest.fail("read"))
    assert sum(ask("GET /api/traffic").value["counts"]["payments"]) == 1000  # The charts need only the index.


def test_a_stack_whose_library_is_newer_can_be_read_and_not_changed(inbox, target, app, ask, send):
    send("evt_1", error="no")
    target.described.outputs["LibraryVersion"] = "99.0"
    decision = seen(ask)
    for call in Api(lambda _: app).changes:
        assert "runs Webhook Inbox 99.0" in ask(call, **decision).value["error"]
    assert inbox.event("payments", "evt_1").status == "failed"


def finished(ask):
    return eventually(lambda: (progress := ask("GET /api/bulk").value)["is_over"] and progress, 60)


@pytest.mark.parametrize(("action", "outcome"), [("replay", "received"), ("discard", "discarded")])
def test_a_bulk_change_touches_only_what_was_counted_and_is_still_as_it_was(inbox, target, ask, send, action, outcome):
    first, _ = send("evt_1", error="no"), send("evt_2", error="no")
    plan = ask("POST /api/bulk/count", action=action, status="failed").value
    send("evt_3", error="no")
    inbox.replay("payments", first.id)

    assert ask("POST /api/bulk/start", plan=plan["plan"]).status == 200

    progress = finished(ask)
    assert (plan["count"], progress["changed"], progress["refused"]) == (2, 1, 1)
    assert [inbox.event("payments", f"evt_{n}").status for n in (1, 2, 3)] == ["done", outcome, "failed"]
    assert [(each.command, each.count, each.via) for each in audit.entries(target)] == [(action, 1, "console")]
    assert ask("POST /api/bulk/start", plan=plan["plan"]).status == 409
    assert "Choose the events first" in ask("POST /api/bulk/count", action=action).value["error"]


def test_a_bulk_replay_that_is_stopped_is_audited_and_the_next_does_only_the_rest(
    inbox, target, ask, send, monkeypatch
):
    for number in range(3):
        send(f"evt_{number}")
    stopped, replay = threading.Thread(target=ask, args=["POST /api/bulk/stop"]), changes.replay

    def replay_and_stop(*arguments, **options):
        stopped.start()
        eventually(lambda: ask("GET /api/bulk").value["is_stopping"], 60)
        return replay(*arguments, **options)

    monkeypatch.setattr(changes, "replay", replay_and_stop)
    ask("POST /api/bulk/start", plan=ask("POST /api/bulk/count", action="replay", status="done").value["plan"])
    assert finished(ask)["changed"] == 1
    stopped.join()
    inbox.process()

    assert [each.count for each in audit.entries(target)] == [1]
    assert ask("POST /api/bulk/count", action="replay", status="done").value["count"] == 2


def test_a_bulk_discard_spares_an_event_that_a_colleague_replayed_after_the_count(inbox, target, ask, send):
    send("evt_1", error="no")
    plan = ask("POST /api/bulk/count", action="discard", source="payments").value["plan"]
    changes.replay(target.services, events.find(target.services, "payments", "evt_1"))

    ask("POST /api/bulk/start", plan=plan)

    assert (finished(ask)["refused"], inbox.event(**FIRST).status) == (1, "received")


def test_a_stack_that_nobody_is_subscribed_to_is_not_healthy(ask, monkeypatch):
    monkeypatch.setattr("webhook_inbox.tools.admin.alerts.subscribers", lambda _: (0, 0))
    status = ask("GET /api/status").value
    assert (status["healthy"], [each["summary"] for each in status["problems"]]) == (False, ["Alerts reach nobody."])


def test_a_sign_in_to_another_account_is_not_followed(target):
    elsewhere = dataclasses.replace(target, described=target.described._replace(account="999999999999"))
    connection = console.Connection(target, lambda: elsewhere)
    connection.explain(NoCredentialsError())
    with pytest.raises(InboxError, match="now lead to account 999999999999"):
        connection.target()
