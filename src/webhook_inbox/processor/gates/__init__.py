"""The gates, which decide whether a job may start now, must wait, or ends without running."""

from webhook_inbox.processor.gates.concurrency import ConcurrencyGate
from webhook_inbox.processor.gates.debounce import DebounceGate
from webhook_inbox.processor.gates.delay import DelayGate
from webhook_inbox.processor.gates.entity import EntityGate
from webhook_inbox.processor.gates.gate import Gate, Routed
from webhook_inbox.processor.gates.rate import RateGate
from webhook_inbox.processor.gates.signal import SignalGate

# A job passes the gates in this order. Those that take a lease come last, so that no job holds one while it waits.
GATES: list[type[Gate]] = [SignalGate, DelayGate, DebounceGate, RateGate, ConcurrencyGate, EntityGate]


def gates_for(routed: Routed) -> list[type[Gate]]:
    return [gate for gate in GATES if gate.applies(routed)]


def needs_run_queue(routed: Routed) -> bool:
    return any(gate.needs_run_queue for gate in gates_for(routed))
