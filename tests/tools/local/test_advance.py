"""Moving the fixture's clock."""

from tests.support import SHOP, failing, send

TOML = SHOP


def test_advance_passes_the_lease_of_a_crashed_holder_of_a_concurrency_lock_in_few_steps(inbox, app, monkeypatch):
    ran, batches, next_batch = [], [], inbox.engine.next_batch

    def counted():
        batches.append(batch := next_batch())
        assert len(batches) < 200
        return batch

    app.on("shop", concurrency=1)(lambda event: ran.append(event.id))
    with failing(inbox, "processor", "dynamodb", when=lambda request: ran):  # The outcome is never written.
        send(inbox, "crashed")
    send(inbox, "waiting")
    assert ran == ["crashed"]
    monkeypatch.setattr(inbox.engine, "next_batch", counted)

    inbox.advance("15m")

    assert [event.status for event in inbox.events("shop")] == ["done", "done"]
