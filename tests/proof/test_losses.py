"""Each event in the senders' own ledger is handled, none again after `done`, and no forgery."""

import pytest

from tests.proof.losses import simulate_losses
from webhook_inbox.catch_up import listed_events


@pytest.mark.parametrize("seed", [pytest.param(n, marks=() if n < 2 else pytest.mark.soak) for n in range(40)])
def test_every_event_that_a_sender_had_is_handled_under_everything_at_once(seed):
    assert simulate_losses(seed).ledger.counts["stored by catch-up"]


@pytest.mark.soak
def test_the_simulation_notices_a_catch_up_that_passes_over_events(monkeypatch):
    missing = listed_events.missing
    monkeypatch.setattr(listed_events, "missing", lambda *arguments: missing(*arguments)[1:])
    with pytest.raises(AssertionError, match=r"\('lost', 'e\d+'"):
        simulate_losses(0)
