import json

import pytest
from msgspec.structs import replace

from tests.support import SHOP, deliver, everything_stored, failing, noise, objects, rows, send, signed, stored
from webhook_inbox import PermanentError, Retry, RetryLater
from webhook_inbox.errors import ConfigError, InboxError
from webhook_inbox.senders import Key
from webhook_inbox.tools.admin import changes, describe, erasure, events, privacy

TOML = SHOP
EMAIL = "customer@example.com"
SIZES = pytest.mark.parametrize("size", [10, 100_000], ids=["inline", "in S3"])


def erase(inbox, text=EMAIL):
    return erasure.erase(inbox.engine.operator, privacy.search(inbox.engine.operator, text))


def exported(inbox, text=EMAIL):
    operator = inbox.engine.operator
    return [record.id for record, _ in privacy.export(operator, privacy.search(operator, text))]


def body_of(inbox, event_id):
    return inbox.engine.operator.store.body(stored(inbox, "shop", event_id))


@pytest.fixture
def quoting(app):
    """A handler that copies the address into a step's result and, the first time, into an error."""

    @app.on("shop")
    def handle(event):
        event.once("mail", lambda: f"sent to {EMAIL}")
        if event.attempt == 1:
            raise ValueError(f"No account for {EMAIL}")


@pytest.mark.toml(SHOP + 'keep = ["total", "lines.sku"]')
@pytest.mark.parametrize("spooled", [False, True])
def test_keep_filters_before_anything_is_written(inbox, ran, spooled):
    body = b'{"id":"e1","type":"paid","total":1.10,"email":"%s","lines":[{"sku":1,"for":"%s"}]}' % (
        (EMAIL.encode(),) * 2
    )
    with failing(inbox, "receiver", "dynamodb", when=lambda _: spooled):
        inbox.post(signed(inbox, body))
    assert EMAIL not in everything_stored(inbox)
    inbox.advance("1m")
    assert [(each.id, each.type, each.body) for each in ran] == [("e1", "paid", b'{"total":1.10,"lines":[{"sku":1}]}')]


@pytest.mark.toml(SHOP + 'mask = ["email"]')
@SIZES
def test_mask_blanks_fields_once_the_event_is_finished(inbox, app, size):
    seen = []

    @app.on("shop")
    def handle(event):
        seen.append(event.data["email"])
        if event.attempt == 1:
            raise PermanentError(event.data["email"])

    blob = noise(size)
    assert send(inbox, "e1", email=EMAIL, blob=blob).status == "failed"
    assert (inbox.replay("shop", "e1").status, seen) == ("done", [EMAIL, EMAIL])
    assert json.loads(body_of(inbox, "e1")) == {"id": "e1", "email": None, "blob": blob}
    inbox.advance("1m")
    assert EMAIL not in everything_stored(inbox)
    with pytest.raises(InboxError, match="masked"):
        inbox.replay("shop", "e1")


@SIZES
@pytest.mark.parametrize(
    "days", [pytest.param(days, marks=pytest.mark.toml(f'retention = "{days}d"\n{SHOP}')) for days in (0, 7, 30, 90)]
)
def test_past_retention_the_data_is_unreadable_at_once_and_then_gone(inbox, quoting, size, days):
    send(inbox, "e1", email=EMAIL, blob=noise(size))
    inbox.advance("10s")
    if days:
        inbox.advance(days * 86400 - 60)
        assert EMAIL.encode() in body_of(inbox, "e1")
        inbox.clock.offset += 120
    assert (body_of(inbox, "e1"), exported(inbox)) == (None, [])
    assert EMAIL not in str(describe.details(events.find(inbox.engine.operator, "shop", "e1"), inbox.clock()))
    with pytest.raises(InboxError, match="past its retention"):
        inbox.replay("shop", "e1")
    inbox.advance("1m")
    assert (EMAIL in everything_stored(inbox), objects(inbox, "bodies")) == (False, [])
    assert len(rows(inbox)) == (days < 30)
    inbox.advance("30d")
    assert rows(inbox) == []


def test_a_row_outlives_its_body_when_the_bucket_will_not_delete(inbox, ran):
    send(inbox, "e1", blob=noise(100_000))
    with failing(inbox, "watchdog", "s3", "DeleteObject"):
        inbox.advance("60d")
    assert len(rows(inbox)) == len(objects(inbox, "bodies")) == 1
    inbox.advance("1m")
    assert rows(inbox) == objects(inbox, "bodies") == []


@pytest.mark.toml('retention = "1d"\n' + SHOP)
def test_a_replay_stops_the_retention_clock(inbox, app):
    app.on("shop", retry=Retry(attempts=1))(lambda event: 1 / (2 - event.attempt))
    send(inbox, "e1", blob=noise(100_000))
    assert inbox.replay("shop", "e1").status == "failed"
    inbox.advance("60d")
    assert body_of(inbox, "e1")


def test_erasure_finds_a_person_everywhere_and_nothing_brings_them_back(inbox, app):
    runs = []
    app.on("shop")(runs.append)
    send(inbox, "done", email=EMAIL.upper())
    send(inbox, "other", email="another-" + EMAIL.replace("customer", "client"))
    inbox.post(signed(inbox, b'{"id": "escaped", "email": "customer\\u0040example.com"}'))
    for _ in range(2):  # The second copy leaves an object that no row names.
        deliver(inbox, "large", email=EMAIL, blob=noise(100_000))
    with failing(inbox, "receiver", "dynamodb"):
        deliver(inbox, "spooled", email=EMAIL)
        deliver(inbox, "spooled other")
    assert exported(inbox) == ["done", "escaped", "large", "spooled"]

    assert {record.id for record in erase(inbox)} == {"escaped", "large", "spooled"}
    assert "customer" not in everything_stored(inbox).lower()

    deliver(inbox, "done", email=EMAIL)
    deliver(inbox, "large", email=EMAIL, blob=noise(100_000))
    inbox.advance("7m")
    assert "customer" not in everything_stored(inbox).lower()
    assert [event.id for event in runs] == ["done", "other", "spooled other"]
    assert (exported(inbox), erase(inbox), stored(inbox, "shop", "spooled").status) == ([], [], "erased")
    with pytest.raises(InboxError, match="erased"):
        inbox.replay("shop", "done")


def test_erasure_finds_a_person_in_an_error_a_result_or_an_id(inbox, quoting):
    send(inbox, "e1")
    deliver(inbox, EMAIL)
    assert len(erase(inbox)) == 2
    assert EMAIL not in everything_stored(inbox)
    deliver(inbox, EMAIL)
    assert [record.status for record in inbox.events("shop")] == ["erased", "erased"]


@pytest.mark.parametrize("ending", [lambda event: event.once("mail", lambda: EMAIL), lambda event: {}[EMAIL], id])
def test_a_running_handler_cannot_bring_erased_data_back(inbox, app, ending):
    @app.on("shop")
    def handle(event):
        erase(inbox)
        ending(event)

    assert send(inbox, "e1", email=EMAIL).status == "erased"
    assert EMAIL not in everything_stored(inbox)


@pytest.mark.toml(SHOP + 'mask = ["name"]')
def test_a_large_body_that_is_masked_during_the_search_is_still_found(inbox, ran):
    deliver(inbox, "e1", name="A Customer", email=EMAIL, blob=noise(100_000))
    erasure.erase(inbox.engine.operator, privacy.search(inbox.engine.operator, EMAIL, progress=inbox.process))
    assert (len(ran), EMAIL in everything_stored(inbox)) == (1, False)


@pytest.mark.toml(SHOP + 'mask = ["absent"]')
def test_mask_blanks_error_texts_even_if_it_changes_no_byte(inbox, app):
    @app.on("shop")
    def handle(event):
        if event.attempt == 1:
            raise ValueError(EMAIL)

    send(inbox, "e1")
    assert EMAIL in everything_stored(inbox)
    inbox.advance("10s")
    assert EMAIL not in everything_stored(inbox)
    assert inbox.replay("shop", "e1").status == "done"


def test_erasure_leaves_nothing_in_a_type(inbox, ran):
    send(inbox, "named", type=f"message from {EMAIL}")
    send(inbox, "joined", type=f"x.{EMAIL}.y", email=EMAIL)
    send(inbox, "plain", type="paid", email=EMAIL)
    erase(inbox)
    assert EMAIL not in everything_stored(inbox)
    assert [stored(inbox, "shop", each).type for each in ("named", "joined", "plain")] == ["", "", "paid"]


@pytest.mark.toml(SHOP + 'id = "{header:x-id}"')
@pytest.mark.parametrize("spooled", [False, True])
def test_erasure_leaves_nothing_in_a_marker_and_a_replayed_request_stays_a_duplicate(inbox, app, spooled):
    runs = []
    app.on("shop")(runs.append)
    request = signed(inbox, {"total": 1})

    def post(event_id):
        assert inbox.post(replace(request, headers=request.headers | {"x-id": event_id})).status == 200

    with failing(inbox, "receiver", "dynamodb", when=lambda _: spooled):
        post(EMAIL)
    erase(inbox)
    assert EMAIL not in everything_stored(inbox)
    post(EMAIL)
    post("another id")
    inbox.advance("2m")
    assert (runs, EMAIL in everything_stored(inbox)) == ([], False)
    assert [record.status for record in inbox.events("shop")] == ["erased"]


def test_a_text_too_short_to_name_a_person_is_refused(inbox):
    with pytest.raises(ConfigError, match="at least 3 characters"):
        erase(inbox, " 7 ")


@pytest.mark.toml(SHOP + 'silence = "1h"\nmax_body = "200KB"')
def test_nothing_private_reaches_a_log_a_metric_a_message_or_a_reply(inbox, app, capfd):
    mark = "Zq7private"
    inbox.engine.set_keys({"shop": [Key(id="k1", secret=f"{mark}-key")]})
    faults = {"error": ValueError(mark), "permanent": PermanentError(mark), "later": RetryLater("1d")}

    @app.on("shop", retry=Retry(attempts=2, first="40m"))
    def handle(event):
        event.once("step", lambda: mark)
        event.once("unrecordable", lambda: {mark: object()}, key=mark)
        if event.type in faults:
            raise faults[event.type] from KeyError(mark)

    def marked(body, **options):
        delivery = signed(inbox, body, **options)
        signatures.append(delivery.headers["x-signature"])
        extra = dict.fromkeys(["authorization", "cookie", "x-custom"], f"{mark}-header")
        return replace(delivery, headers=delivery.headers | extra, query=f"token={mark}-query")

    def post(delivery):
        replies.append(inbox.post(delivery))

    replies, signatures = [], []
    for kind in ("done", *faults):
        post(marked({"id": kind, "type": kind, mark: mark, "blob": noise(100_000)}))
    post(marked(f'{{"{mark}'.encode()))
    post(marked({"note": mark, "blob": noise(300_000)}))
    post(replace(marked({"note": mark}), url=f"http://127.0.0.1/{mark}"))
    post(replace(marked({"note": mark}), method=mark))
    with failing(inbox, "receiver", "dynamodb"):
        post(marked({"id": "spooled", "note": mark}))
        with failing(inbox, "receiver", "s3"):
            post(marked({"id": "lost", "note": mark}))
    with failing(inbox, "processor", "dynamodb", "PutItem"):
        inbox.process()
    for _ in range(3):
        post(marked({"note": mark}, secret="wrong"))
        post(marked({"note": mark}, age=999))
    for span in ("2m", "16m", "2h"):
        inbox.advance(span)
    changes.discard(inbox.engine.operator, stored(inbox, "shop", "error"))

    assert {reply.status for reply in replies} == {200, 401, 404, 405, 413, 503}
    assert len(inbox.messages) >= 3
    assert {"ValueError", "PermanentError"} <= {line.get("error") for line in inbox.log}
    told, kept = repr((inbox.log, inbox.messages, replies, capfd.readouterr())), everything_stored(inbox)
    assert not any(text in told for text in (mark, *signatures))
    assert mark in kept
    assert not any(text in kept for text in (f"{mark}-header", f"{mark}-query", f"{mark}-key", *signatures))
    erase(inbox, mark)
    assert mark not in everything_stored(inbox)
