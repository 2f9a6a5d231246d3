"""The old names of what is now in `alerts.checks.catch_up`."""

from collections.abc import Iterator, Mapping

from webhook_inbox.alerts.catalogue import Alert
from webhook_inbox.alerts.checks import catch_up
from webhook_inbox.catch_up.state import CatchUpState, Finding
from webhook_inbox.config import CatchUp, Source
from webhook_inbox.runtime.services import Services


def problems(services: Services, states: Mapping[str, CatchUpState]) -> Iterator[Alert]:
    for name, state in states.items():
        yield from catch_up.of_source(services, name, state)


def explain(source: Source, settings: CatchUp, finding: Finding, option: str) -> tuple[str, str]:
    alert = catch_up.of_finding(source, settings, finding, option)
    return alert.summary, alert.advice
