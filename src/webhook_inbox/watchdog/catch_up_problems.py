"""Says what catch-up found wrong with a source, and what its owner can do about it."""

from collections.abc import Iterator, Mapping, Sequence

from webhook_inbox.catch_up.schedule import is_scheduled
from webhook_inbox.catch_up.state import IDS_CHANGED, LOSS_SHOWN_FOR, POINTED_HERE, CatchUpState, Finding
from webhook_inbox.config import CatchUp, Source
from webhook_inbox.config.catch_up import VENDORS
from webhook_inbox.model.control import Problem
from webhook_inbox.runtime.services import Services
from webhook_inbox.units import HOUR, iso, span

# Long enough for a sender's outage or an hourly limit to pass, and far inside the three days that GitHub keeps.
_LATE_AFTER = 2 * HOUR
_IDS_SHOWN = 10

# For when a problem starts, and for when it clears.
HEADLINES = {
    "key-refused": ("the API key of {source} is refused", "the API key of {source} is no longer refused"),
    "request-refused": ("catch-up of {source} is refused", "catch-up of {source} is no longer refused"),
    "endpoint-off": ("the webhook of {source} is switched off", "the webhook of {source} is no longer reported off"),
    "gap": ("events of {source} are too old to recover", "the gap in {source} is no longer reported"),
    "other-version": ("missing events of {source} need a resend", "the resend for {source} is no longer awaited"),
    "unusable": ("missing events of {source} cannot be read", "unread events of {source} are no longer reported"),
    "behind": ("catch-up of {source} is behind", "catch-up of {source} is no longer behind"),
}


def problems(services: Services, states: Mapping[str, CatchUpState]) -> Iterator[Problem]:
    for name, state in states.items():
        source = services.config.sources[name]
        if settings := source.catch_up:
            yield from _of_source(services, source, settings, state)


def _of_source(services: Services, source: Source, settings: CatchUp, state: CatchUpState) -> Iterator[Problem]:
    now, option = services.clock(), services.stack.option
    for finding in state.findings:
        yield Problem(finding.cause, source.name, *explain(source, settings, finding, option))
    checked_to = state.checked_to or state.started_at or now
    is_late = is_scheduled(services, settings) and now - checked_to > settings.every + _LATE_AFTER
    if is_late and not any(each.cause in ("key-refused", "request-refused") for each in state.findings):
        summary = f"Catch-up has checked {source.name} only up to {iso(checked_to)}, {span(now - checked_to)} ago."
        advice = f"Check the sender's status page, and run `inbox catch-up {source.name}{option}` to try again now."
        yield Problem("behind", source.name, summary, advice)


def replacing_silence(found: Sequence[Problem]) -> list[Problem]:
    """A webhook that is switched off explains why its source went quiet."""
    switched_off = {problem.source for problem in found if problem.cause == "endpoint-off"}
    return [problem for problem in found if problem.cause != "quiet" or problem.source not in switched_off]


def explain(source: Source, settings: CatchUp, finding: Finding, option: str) -> tuple[str, str]:
    """A summary and advice."""
    name, detail, vendor = source.name, finding.detail, VENDORS.get(source.sender.name)
    sender = vendor.title if vendor else "The sender"
    permission = vendor.permission if vendor else "a valid key"
    export = f"export them from the sender, and run `inbox ingest {name} FILE{option}`."
    match finding.cause:
        case "key-refused":
            return (
                f"Catch-up of {name} has stopped. Its API key is wrong, expired or lacks a permission: {detail}.",
                f"Run `inbox handler-secret set {settings.secret}{option}`, and give it {permission}.",
            )
        case "request-refused":
            return (
                f"Catch-up of {name} has stopped, since {sender} cannot be asked for its events: {detail}.",
                f"Check [sources.{name}.catch_up] in inbox.toml, and that its secret holds {permission}. "
                "If the webhook reaches this source through a proxy, set the source's `url`.",
            )
        case "endpoint-off":
            fate = (
                "It keeps no record of the events that it did not send, so catch-up cannot recover them."
                if finding.missing_since
                else "Catch-up goes on recovering its events."
            )
            return f"{sender} says that the webhook of {name} is switched off. {fate}", "Switch it on at the sender."
        case "gap":
            start = iso(finding.missing_since or 0)
            reason, advice = _of_gap(detail, f"`inbox catch-up {name} --since {start}{option}`", export)
            return (
                f"Catch-up has not checked {name} from {start} to {detail}, so events may be missing. {reason}",
                f"{advice} This problem clears by itself after {span(LOSS_SHOWN_FOR)}.",
            )
        case "other-version":
            return (
                f"{sender} has events that {name} lacks, but {detail}, so they were not run.{_ids(finding)}",
                f"Run `stripe events resend ID --webhook-endpoint {settings.endpoint}` for each. "
                "Catch-up recovers such events by itself once the endpoint has the account's default API version.",
            )
        case "unusable":
            return (
                f"{sender} lists events that {name} lacks, but they cannot be stored. For the latest of them, {detail}."
                f"{_ids(finding)}",
                f"Correct that, and run `inbox catch-up {name} --since {iso(finding.missing_since or 0)}{option}`. "
                f"If you cannot correct it, {export}",
            )


def _of_gap(detail: str, command: str, export: str) -> tuple[str, str]:
    """A reason and advice."""
    if detail.endswith(IDS_CHANGED):
        return (
            "The events that did arrive had ids of another form, so it would have run them again.",
            "Look for failed deliveries of that period at the sender, and have it send those again.",
        )
    if detail.endswith(POINTED_HERE):
        return "Their deliveries went to another URL.", f"If nothing handled them there, run {command}."
    return (
        "That is further back than the sender keeps events, or than the inbox remembers which have run.",
        f"To recover them, {export}",
    )


def _ids(finding: Finding) -> str:
    has_more = finding.has_more or len(finding.ids) > _IDS_SHOWN
    shown = ", ".join(finding.ids[:_IDS_SHOWN])
    return f" They {'include' if has_more else 'are'} {shown}." if shown else ""
