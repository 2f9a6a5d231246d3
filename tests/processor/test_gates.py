"""A control that the inbox does not have is added here as one gate, with no other change."""

import pytest

from tests.support import SHOP, send
from webhook_inbox.model import lifecycle
from webhook_inbox.processor.gates import GATES
from webhook_inbox.processor.gates.gate import Answer, Gate, Hold

TOML = SHOP


@pytest.fixture
def opening_time(inbox):
    """Orders wait until the shop opens, and those that are marked as tests never run."""
    opens_at = inbox.clock() + 600

    class OpeningTime(Gate):
        @staticmethod
        def applies(routed):
            return routed.job.type == "order"

        def ask(self):
            services, job = self.ticket.services, self.ticket.job
            if self.ticket.parse().get("test"):
                services.store.close(self.table.event_of(job), "discarded", services.config, lifecycle.if_open)
                return Answer.END
            if self.clock() < opens_at:
                return self.hold(Hold(job, opens_at, "the shop is closed"))
            return Answer.GO

    GATES.insert(0, OpeningTime)
    yield opens_at
    GATES.remove(OpeningTime)


def test_a_new_control_takes_one_gate(inbox, app, opening_time):
    started = {}
    app.on("shop", name="ship")(lambda event: started.update({event.id: inbox.clock()}))

    send(inbox, "early", type="order")
    send(inbox, "trial", type="order", test=True)
    send(inbox, "other", type="refund")
    early = inbox.event("shop", "early")
    assert (early.status, early.reason, early.attempts) == ("scheduled", "the shop is closed", 0)
    assert (inbox.event("shop", "trial").status, list(started)) == ("discarded", ["other"])

    inbox.advance("11m")
    assert (inbox.event("shop", "early").status, list(started)) == ("done", ["other", "early"])
    assert opening_time <= started["early"] < opening_time + 2
