"""Pauses or resumes a tenant, a handler or a whole source, and records the change in the audit trail."""

from webhook_inbox.tools.admin import audit, changes, tenants
from webhook_inbox.tools.admin.target import Target


def pause(
    target: Target, source: str, *, handler: str | None = None, tenant: str | None = None, via: audit.Via = "cli"
) -> bool:
    """Return False if the pause was in place already."""
    services = target.services
    changed = tenants.pause(services, source, tenant) if tenant else changes.pause(services, source, handler)
    if changed:
        audit.record(target, "pause", 1, source=source, name=handler, tenant=tenant, via=via)
    return changed


def resume(
    target: Target, source: str, *, handler: str | None = None, tenant: str | None = None, via: audit.Via = "cli"
) -> bool:
    """Return False if there was no pause."""
    services = target.services
    changed = tenants.resume(services, source, tenant) if tenant else changes.resume(services, source, handler)
    if changed:
        audit.record(target, "resume", 1, source=source, name=handler, tenant=tenant, via=via)
    return changed
