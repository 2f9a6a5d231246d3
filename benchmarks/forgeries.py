"""The AWS calls that an hour's flood of forgeries costs one receiver process. It runs on a clock that is moved."""

import time
from collections import Counter

from benchmarks import prices, report, samples
from benchmarks.report import Target
from benchmarks.rig import Rig
from webhook_inbox.aws.clients import RECEIVER, Clients
from webhook_inbox.quarantine.counters import MOST_REQUESTS
from webhook_inbox.receiver.handler import Receiver
from webhook_inbox.runtime.services import Services
from webhook_inbox.tools.isolation import dummy_session
from webhook_inbox.units import HOUR

_FORGERIES = 100_000
# The target allows two calls for each quarantined request, and some more for the counters and for rereading the keys.
_MOST_CALLS = 2 * MOST_REQUESTS + 2000


def flood(rig: Rig) -> list[Target]:
    rig.endpoint.reset()
    now = time.time() - HOUR
    clients = Clients(dummy_session(), {name: each._replace(read=10) for name, each in RECEIVER.items()}, rig.url)
    receiver = Receiver(Services(rig.project.config(), rig.stack_of(rig.project), clients, clock=lambda: now))
    genuine = rig.signed("stripe", samples.stripe_event())  # The request is signed at the hour's end.
    forged = genuine | {"body": rig.signed("stripe")["body"]}
    for _ in range(_FORGERIES):
        now += HOUR / _FORGERIES
        if (status := receiver(forged)["statusCode"]) != 401:
            raise RuntimeError(f"A forgery got {status}.")
    calls = rig.endpoint.take_calls()
    if (status := receiver(genuine)["statusCode"]) != 200:
        raise RuntimeError(f"A good delivery got {status}.")
    good = rig.endpoint.take_calls()
    rig.endpoint.reset()
    rows = [(name, f"{number:,}") for name, number in Counter(call.operation for call in calls).most_common()]
    rows.append(("Dollars for them all", f"{prices.dollars(prices.billed(calls)):.2f}"))
    report.table(f"{_FORGERIES:,} forgeries in an hour", ("Call", "Times"), rows)
    return [
        report.limit(f"AWS calls for {_FORGERIES:,} forgeries in an hour", [len(calls)], _MOST_CALLS),
        report.limit("AWS calls for a delivery after them", [len(good)], 1),
    ]
