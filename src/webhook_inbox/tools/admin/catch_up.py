"""The former home of `checks.subscriptions`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from webhook_inbox.catch_up import checks, schedule
from webhook_inbox.runtime.services import Services


def subscriptions(
    services: Services, routes: Sequence[Mapping[str, Any]]
) -> Iterator[tuple[Literal["ok", "warning"], str]]:
    return checks.subscriptions(schedule.states(services), routes, services.stack.option)
