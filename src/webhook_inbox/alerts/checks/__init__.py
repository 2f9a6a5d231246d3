"""Finds the alerts that stand now, for the watchdog, `inbox status` and the console alike.

A check is a generator with the decorator `@check`, in the module for the part of the inbox that it looks at.
"""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext

from webhook_inbox.alerts.announce import Findings
from webhook_inbox.alerts.catalogue import CATALOGUE, Kind

# Importing a module registers its checks, and the order here is the order of the alerts.
from webhook_inbox.alerts.checks import stack, sources, handlers, catch_up  # noqa: F401  # isort: skip
from webhook_inbox.alerts.checks.facts import CHECKS, Facts


def run(
    facts: Facts,
    kinds: Collection[Kind],
    findings: Findings,
    guard: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> None:
    """Add to `findings` what the checks for these kinds of alert find. Each check runs inside `guard()`."""
    for check, causes in CHECKS.items():
        if any(CATALOGUE[cause].kind in kinds for cause in causes):
            with guard():
                findings.add(check(facts), checked=causes)
    _hide_explained(findings)


def _hide_explained(findings: Findings) -> None:
    """Take out each alert that another one explains. It is not over, so it must not clear."""
    standing = {(alert.cause, alert.source) for alert in findings.alerts}
    for alert in list(findings.alerts):
        if any((cause, alert.source) in standing for cause in CATALOGUE[alert.cause].hidden_by):
            findings.alerts.remove(alert)
            findings.unchanged.add(alert.key)
