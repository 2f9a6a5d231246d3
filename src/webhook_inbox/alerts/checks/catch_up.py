"""Checks of catch-up: what its scans found wrong, and whether it is late."""

from collections.abc import Iterator
from functools import partial

from webhook_inbox.alerts.announce import Unchanged
from webhook_inbox.alerts.catalogue import Alert, key_of
from webhook_inbox.alerts.checks.facts import Facts, check
from webhook_inbox.catch_up.schedule import is_scheduled
from webhook_inbox.catch_up.state import IDS_CHANGED, LOSS_SHOWN_FOR, POINTED_HERE, CatchUpState, Finding
from webhook_inbox.config import CatchUp, Source
from webhook_inbox.config.catch_up import VENDORS
from webhook_inbox.runtime.services import Services
from webhook_inbox.units import HOUR, iso, span

# Catch-up counts as late after this long. A sender's outage or hourly limit has passed by then, and most of the three
# days for which GitHub keeps deliveries are left.
_LATE_AFTER = 2 * HOUR
_IDS_SHOWN = 10


@check("key-refused", "request-refused", "endpoint-off", "gap", "other-version", "unusable", "behind")
def catch_up(facts: Facts) -> Iterator[Alert | Unchanged]:
    for name, state in facts.catch_up.items():
        yield from of_source(facts.services, name, state)
        # A scan that was refused did not get far enough to see whether these problems are over.
        causes = {finding.cause for finding in state.findings}
        if causes & {"key-refused", "request-refused"}:
            yield Unchanged(key_of("endpoint-off", name))
        if "key-refused" in causes:
            yield Unchanged(key_of("request-refused", name))


def of_source(services: Services, name: str, state: CatchUpState) -> Iterator[Alert]:
    source, now, option = services.config.sources[name], services.clock(), services.stack.option
    if not (settings := source.catch_up):
        return
    for finding in state.findings:
        yield of_finding(source, settings, finding, option)
    checked_to = state.checked_to or state.started_at or now
    if is_scheduled(services, settings) and now - checked_to > settings.every + _LATE_AFTER:
        summary = f"Catch-up has checked {name} only up to {iso(checked_to)}, {span(now - checked_to)} ago."
        yield Alert.of("behind", summary, option, name)


def of_finding(source: Source, settings: CatchUp, finding: Finding, option: str) -> Alert:
    name, detail = source.name, finding.detail
    since = iso(finding.missing_since or 0)
    sender, permission = "The sender", "a valid API key"
    if vendor := VENDORS.get(source.sender.name):
        sender, permission = vendor.title, vendor.permission
    alert = partial(Alert.of, finding.cause, option=option, source=name)
    match finding.cause:
        case "key-refused":
            summary = f"Catch-up of {name} has stopped. Its API key is wrong, expired or lacks a permission: {detail}."
            return alert(summary, secret=str(settings.secret), permission=permission)
        case "request-refused":
            summary = f"Catch-up of {name} has stopped, since {sender} cannot be asked for its events: {detail}."
            return alert(summary, permission=permission)
        case "endpoint-off":
            fate = "Catch-up goes on recovering its events."
            if finding.missing_since:
                fate = "It keeps no record of the events that it did not send, so catch-up cannot recover them."
            return alert(f"{sender} says that the webhook of {name} is switched off. {fate}")
        case "gap":
            reason, steps = _gap_reason_and_steps(name, detail, since, option)
            summary = f"Catch-up has not checked {name} from {since} to {detail}, so events may be missing. {reason}"
            return alert(summary, steps=steps, shown_for=span(LOSS_SHOWN_FOR))
        case "other-version":
            summary = f"{sender} has events that {name} lacks, but {detail}, so they were not run."
            return alert(summary + _ids(finding), endpoint=str(settings.endpoint))
        case "unusable":
            summary = (
                f"{sender} lists events that {name} lacks, but they cannot be stored. For the latest of them, {detail}."
            )
            return alert(summary + _ids(finding), since=since)


def _gap_reason_and_steps(name: str, detail: str, since: str, option: str) -> tuple[str, str]:
    if detail.endswith(IDS_CHANGED):
        return (
            "The events that did arrive had ids of another form, so it would have run them again.",
            "Look for failed deliveries of that period at the sender, and have it send those again.",
        )
    if detail.endswith(POINTED_HERE):
        return (
            "Their deliveries went to another URL.",
            f"If nothing handled them there, run `inbox catch-up {name} --since {since}{option}`.",
        )
    return (
        "That is further back than the sender keeps events, or than the inbox remembers which have run.",
        f"To recover them, export them from the sender, and run `inbox ingest {name} FILE{option}`.",
    )


def _ids(finding: Finding) -> str:
    """Return a sentence that lists the events' ids, with a leading space, or nothing if none is known."""
    shown = ", ".join(finding.ids[:_IDS_SHOWN])
    if not shown:
        return ""
    if finding.has_more or len(finding.ids) > _IDS_SHOWN:
        return f" They include {shown}."
    return f" They are {shown}."
