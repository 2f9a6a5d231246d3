"""The one record of what the owner has been told."""

from typing import Any

from msgspec import Struct

from webhook_inbox.alerts.catalogue import key_of
from webhook_inbox.aws.dynamodb import attributes
from webhook_inbox.model.control import WatchdogState
from webhook_inbox.model.item import Format2Item
from webhook_inbox.runtime.services import Services
from webhook_inbox.units import DAY


class Told(Struct, frozen=True, omit_defaults=True):
    """An alert that has been sent. The fields that `Alert` also has mean the same here."""

    cause: str
    at: float = 0
    source: str | None = None
    handler: str | None = None
    summary: str = ""
    """The words that the "Cleared" message quotes. A notice's are not stored, since no erasure would reach them."""
    jobs: tuple[str, ...] = ()
    remembered_until: float = 0
    was_repeated: bool = False


class AlertRecord(Format2Item, frozen=True, kw_only=True, tag="alerts"):
    pk: str = "control#alerts"
    told: dict[str, Told] = {}
    """The alerts that have been sent and still stand, by `catalogue.key_of`."""
    unsent: tuple[tuple[str, str], ...] = ()
    """The subject and text of each message that waits for the next digest."""


def load(services: Services, state: WatchdogState) -> AlertRecord:
    """Return the stored record or, until the watchdog has stored one, what earlier releases had told."""
    record = services.table.load(AlertRecord())
    if record.rev or not state.ran_at:
        return record
    return _from_earlier_releases(services, state)


def _from_earlier_releases(services: Services, state: WatchdogState) -> AlertRecord:
    """Gather what 0.1.0 and 0.2.0 had told from the items in which they kept it. Those items are left as they are."""
    sources = services.config.sources
    names = ["notes", "unhandled", "refusals", *(f"recheck#{source}" for source in sources)]
    found = services.table.batch_get([attributes.key(f"control#{name}") for name in names])
    items = {item["pk"]["S"]: attributes.plain(item) for item in found}

    def stored(name: str, field: str) -> Any:
        return items.get(f"control#{name}", {}).get(field, {})

    told = {}
    for problem in (state.unknown.get("announced", {}) | stored("notes", "announced")).values():
        cause, source, handler = problem["cause"], problem["source"], problem.get("handler")
        told[key_of(cause, source, handler)] = Told(cause, source=source, handler=handler, summary=problem["summary"])
    for source, until in stored("notes", "long_waits").items():
        told[key_of("long-wait", source)] = Told("long-wait", remembered_until=until)
    for type_key, seen in stored("unhandled", "types").items():
        if seen.get("told_at"):
            source, _, type_hash = type_key.partition("#")
            key = key_of("unhandled", source, about=type_hash)
            told[key] = Told("unhandled", seen["told_at"], was_repeated=seen.get("reminded", False))
    for source, losses in stored("refusals", "sources").items():
        if losses.get("unkept"):
            told[key_of("quarantine-full", source)] = Told("quarantine-full")
    for source, settings in sources.items():
        if at := stored(f"recheck#{source}", "warned_at"):
            until = services.clock() + max(settings.longest_quarantine or 0, DAY)
            told[key_of("quarantine-expiring", source)] = Told("quarantine-expiring", at, remembered_until=until)
    return AlertRecord(told=told, unsent=tuple(map(tuple, stored("notes", "unsent"))))
