"""For the owner's own application, and for handlers: adds, removes and erases tenants while the inbox runs.

An application needs the policy in the stack's output TenantPolicy. ErasurePolicy is enough to erase.
"""

import os
import time
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

from botocore.session import Session

from webhook_inbox.aws.clients import Clients
from webhook_inbox.aws.dynamodb.table import Table
from webhook_inbox.errors import ConfigError, InboxError, InvalidInput, suggest
from webhook_inbox.runtime.cache import Cached
from webhook_inbox.runtime.services import Services
from webhook_inbox.runtime.stack import tenant_table_of
from webhook_inbox.tenants.registry import SETTINGS, SourceSettings, Tenants
from webhook_inbox.units import MINUTE, Clock

__all__ = ["Client", "InvalidInput", "Tenants"]

clock: Clock = time.time
"""This dates each request. The test fixture puts its own clock here."""


class Client:
    """A client of one stack, from `webhook_inbox.client`. It calls AWS only when a method of `Tenants` is called.

    `stack` defaults to the variable INBOX_STACK, which a handler has. The region and credentials default as in boto3.
    An outage raises botocore's own errors, and every method is safe to repeat.
    """

    def __init__(self, stack: str | None = None, *, region: str | None = None, profile: str | None = None) -> None:
        self._stack = stack or os.environ.get("INBOX_STACK", "")
        if not self._stack:
            raise ConfigError(
                'Name the stack, as in Client("shop-inbox"), or set the variable INBOX_STACK. '
                "For `inbox dev`, use Client.local()."
            )
        self._region, self._profile = region, profile
        self._tenants: Callable[[str], Tenants] = self._from_table

    @classmethod
    def local(cls, project: str | Path | None = None) -> Self:
        """Return a client of the running `inbox dev`. `project` is its folder, and defaults to the working one."""
        from webhook_inbox.tools.local import discovery  # An application in production does not load the tools.
        from webhook_inbox.tools.project import Project

        root = Project.find(Path(project) if project else None).root
        # `inbox dev` may start later or restart, and inbox.toml may change, while the application runs.
        running = Cached(lambda: discovery.target(Project(root)).services, time.time, fresh_for=1, usable_for=1).get

        def tenants(source: str) -> Tenants:
            def settings() -> SourceSettings:
                return SourceSettings.of(running(), running().config.source(source))

            return Tenants(lambda: running().tenant_table, source, settings, time.time)

        client = cls("local")
        client._tenants = tenants
        return client

    @classmethod
    def of(cls, services: Services) -> Self:
        """Return a client that takes its sources from inbox.toml, for the test fixture."""
        client = cls(services.stack.name)
        client._tenants = partial(Tenants.of, services)
        return client

    def tenants(self, source: str) -> Tenants:
        """Return the tenants of the source that has this name in inbox.toml."""
        return self._tenants(source)

    def _from_table(self, source: str) -> Tenants:
        settings = Cached(partial(self._settings, source), time.time, fresh_for=MINUTE, usable_for=MINUTE)
        return Tenants(lambda: self._table, source, settings.get, lambda: clock())

    @cached_property
    def _table(self) -> Table:
        session = Session(profile=self._profile)
        if region := self._region or os.environ.get("AWS_REGION"):
            session.set_config_variable("region", region)
        table = Table(Clients(session), tenant_table_of(self._stack))
        table.client.meta.events.register("after-call", self._explain_refusal)
        return table

    def _explain_refusal(self, parsed: dict[str, Any], **_: object) -> None:
        """Raise an error that names the fix, in place of botocore's, if the reply shows a mistake in the set-up."""
        if problem := _PROBLEMS.get(parsed.get("Error", {}).get("Code")):
            raise InboxError(problem.format(stack=self._stack))

    def _settings(self, source: str) -> SourceSettings:
        known = {each.name: each for each in self._table.under(SourceSettings, SETTINGS)}
        if source not in known:
            raise ConfigError(
                f'Stack "{self._stack}" has no source "{source}" with tenants.{suggest(source, known)} '
                "Set `tenants` for it in inbox.toml, and deploy. A client sees that within two minutes."
            )
        return known[source]


_PROBLEMS = {
    "ResourceNotFoundException": 'No stack "{stack}" has a tenant table here. Check its name and the region.',
    "AccessDeniedException": (
        'These credentials may not use the tenants of stack "{stack}". Attach the policy in its output TenantPolicy. '
        "For a handler that erases, set the parameter HandlersMayEraseTenants."
    ),
}
