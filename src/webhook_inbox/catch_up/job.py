"""The handler of catch-up's internal events."""

from typing import Any

import msgspec
from msgspec.structs import replace

from webhook_inbox.api import handler_secrets
from webhook_inbox.api.app import App
from webhook_inbox.api.event import Event
from webhook_inbox.api.retry import PermanentError, Retry, RetryLater
from webhook_inbox.catch_up import scan, schedule
from webhook_inbox.catch_up.vendors import client_for
from webhook_inbox.config import CANARY
from webhook_inbox.errors import ConfigError
from webhook_inbox.runtime.services import Services
from webhook_inbox.units import MINUTE

# A run holds one of the queue's few workers, so after this long it saves its place and lets other jobs in.
_TURN = 20
# Leaves time for the last page, which may be a slow call to a listing of the user's own.
_TIMEOUT = 4 * MINUTE
# They span about a minute, for which an operator can wait. After them, the next scheduled run tries again.
_RETRY = Retry(attempts=5)


def internal_app(services: Services, users: App) -> App:
    """An app of its own, so that the user's `around` functions never see an internal event."""
    app = App()

    @app.on(CANARY, retry=_RETRY, timeout=_TIMEOUT)
    def catch_up(event: Event[Any]) -> None:
        request = msgspec.json.decode(event.body, type=schedule.Request)
        try:
            _run(services, users, request)
        except RetryLater:
            raise
        except Exception as error:
            services.telemetry.log("catch-up failed", None, error, source=request.source)
            raise

    return app


def _run(services: Services, users: App, request: schedule.Request) -> None:
    if not request.base_url:  # 0.2.0 scheduled it during a deploy. The next run covers its period.
        return
    try:
        source = services.config.source(request.source)
        settings = schedule.settings_of(services, source)
        client = client_for(source, settings, users.listings.get(source.name), services.clock)
    except ConfigError as error:
        raise PermanentError(str(error)) from None
    if request.name:  # An operator who has replaced the API key runs catch-up to check it.
        handler_secrets.refresh()
    deadline = services.clock() + _TURN
    stack = replace(services.stack, base_url=request.base_url, api=request.api)
    since, dry_run = request.since, request.dry_run
    scan.catch_up(
        services, source, settings, client, since, dry_run, deadline=deadline, request=request.name, stack=stack
    )
