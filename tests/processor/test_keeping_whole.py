"""What `mask` and a short `retention` take from an event, and when they wait."""

import pytest

from tests.support import SHOP, everything_stored, send, stored
from webhook_inbox import App
from webhook_inbox.tools.admin import erasure, privacy

MASKED = pytest.mark.toml(SHOP + 'silence = false\nmask = ["card"]\n')
NOT_RETAINED = pytest.mark.toml(SHOP + 'silence = false\nretention = "0s"\n')
EITHER = pytest.mark.parametrize(
    "setting", [pytest.param("mask", marks=MASKED), pytest.param("0s", marks=NOT_RETAINED)]
)


@pytest.fixture
def synced(inbox, app):
    """The cards that a debounced handler is given. A burst of three events is waiting."""
    cards = []
    app.on("shop", name="sync", entity="product", debounce="5m")(lambda event: cards.append(event.data["card"]))
    app.on("shop", name="log")(lambda event: None)
    for name in ("al", "bo", "cy"):
        inbox.clock.offset += 1
        send(inbox, name, product=1, email=f"{name}@example.com", card=f"Zq7{name}")
    return cards


@EITHER
def test_erasing_the_latest_of_a_burst_runs_the_one_before(inbox, synced, setting):
    erasure.erase(inbox.engine.operator, privacy.search(inbox.engine.operator, "cy@example.com"))
    inbox.advance("6m")
    assert (synced, "Zq7" in everything_stored(inbox)) == (["Zq7bo"], False)
    assert stored(inbox, "shop", "bo").jobs["sync"].superseded == (stored(inbox, "shop", "al").pk,)


@EITHER
def test_running_the_latest_of_a_burst_early_still_ends_the_burst(inbox, synced, setting):
    inbox.replay("shop", "cy", handler="sync")
    assert (synced, "Zq7" in everything_stored(inbox)) == (["Zq7cy"], False)
    assert len(stored(inbox, "shop", "cy").jobs["sync"].superseded) == 2


@MASKED
def test_replaying_an_earlier_event_of_a_burst_leaves_the_burst_to_the_latest(inbox, synced):
    inbox.replay("shop", "bo", handler="sync")
    inbox.advance("6m")
    assert (synced, "Zq7" in everything_stored(inbox)) == (["Zq7bo", "Zq7cy"], False)


@EITHER
def test_superseded_events_lose_their_fields_as_soon_as_the_latest_has_run(inbox, synced, setting):
    inbox.advance("6m")
    assert (synced, "Zq7" in everything_stored(inbox)) == (["Zq7cy"], False)


@NOT_RETAINED
def test_an_event_that_a_mistyped_pattern_missed_can_be_replayed_for_three_days(inbox, app):
    app.on("shop", "order.piad")(print)
    app.ignore("shop", "ping")
    for name in ("replayed", "left"):
        send(inbox, name, type="order.paid", card="Zq7card")
    assert send(inbox, "ignored", type="ping").loss == "expired"
    inbox.advance("71h")
    assert "can be replayed for 3d" in inbox.messages[0].text
    inbox.use(corrected := App())
    corrected.on("shop", "order.paid")(lambda event: event.data["card"])
    assert inbox.replay("shop", "replayed").status == "done"
    inbox.advance("2h")
    assert "Zq7card" not in everything_stored(inbox)


@MASKED
@pytest.mark.parametrize("name", ["default", "crm"])
def test_a_steps_result_goes_with_the_masked_payload_unless_it_is_kept(inbox, app, name):
    @app.on("shop", name=name)
    def handle(event):
        event.once("own", lambda: event.data["card"])
        event.once("keyed", lambda: event.data["card"], key=1)
        event.once("kept", lambda: "L-1", key=1, keep_result=True)

    assert [send(inbox, each, card="Zq7card").status for each in ("e1", "e2")] == ["done", "done"]
    assert ("Zq7card" in everything_stored(inbox), "L-1" in everything_stored(inbox)) == (False, True)


@MASKED
def test_a_body_that_masking_fails_on_is_dropped_and_its_handler_runs_once(inbox, ran, monkeypatch):
    monkeypatch.setattr("webhook_inbox.payload.mask", lambda *_: b"<a/>".decode("unicode"))
    send(inbox, "e1", card="Zq7card")
    inbox.advance("10m")
    assert (stored(inbox, "shop", "e1").status, len(ran), "Zq7card" in everything_stored(inbox)) == ("done", 1, False)
