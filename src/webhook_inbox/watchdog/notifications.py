"""One message when a problem starts, and one when it clears. An alarm that is already red would hide the next."""

from webhook_inbox.alerts.topic import Message
from webhook_inbox.model.control import Problem
from webhook_inbox.runtime import manual
from webhook_inbox.runtime.services import Services
from webhook_inbox.watchdog import catch_up_problems

_HEADLINES = {
    "quiet": ("{source} went quiet", "{source} is sending again"),
    "refusing": (
        "deliveries to {source} are being refused",
        "deliveries to {source} are no longer being refused",
    ),
    "no-secret": ("the secret of {source} is missing", "{source} has a secret again"),
    "failing": ("handlers of {source} are failing", "handlers of {source} are no longer failing"),
    "failed": ("events of {source} have failed", "{source} has no failed events"),
    "paused": ("{source} has been paused for a day", "{source} no longer holds events"),
    "unreachable": ("the endpoint is unreachable", "the endpoint is reachable again"),
    "backlog": ("processing is behind", "processing has caught up"),
    "stuck": ("processing is stuck", "processing is no longer stuck"),
    "storage": ("the table is not taking events", "the table is taking events again"),
    **catch_up_problems.HEADLINES,
}
PAGES = {
    "quiet": "docs/how-to/alarms/silent-source.md",
    "refusing": "docs/how-to/alarms/deliveries-lost.md",
    "no-secret": "docs/how-to/alarms/secret-missing.md",
    "failing": "docs/how-to/alarms/handlers-failing.md",
    "failed": "docs/how-to/alarms/failed-events.md",
    "paused": "docs/how-to/alarms/long-pause.md",
    "unreachable": "docs/how-to/alarms/endpoint-unreachable.md",
    "backlog": "docs/how-to/alarms/backlog.md",
    "stuck": "docs/how-to/alarms/backlog.md",
    "storage": "docs/how-to/alarms/spool.md",
    "key-refused": "docs/how-to/alarms/api-key-refused.md",
    "request-refused": "docs/how-to/alarms/catch-up-refused.md",
    "endpoint-off": "docs/how-to/alarms/webhook-switched-off.md",
    "gap": "docs/how-to/alarms/events-too-old.md",
    "other-version": "docs/how-to/alarms/events-need-a-resend.md",
    "unusable": "docs/how-to/alarms/events-unreadable.md",
    "behind": "docs/how-to/alarms/catch-up-behind.md",
}


def announce(
    services: Services, digest: list[Message], announced: dict[str, Problem], problems: list[Problem]
) -> dict[str, Problem]:
    """Adds what has changed to the run's digest, and returns what stands announced once that is sent."""
    current = {problem.slot: problem for problem in problems}
    unchanged = {slot: old for slot, old in announced.items() if slot in current and current[slot].cause == old.cause}
    digest += [_started(problem) for slot, problem in current.items() if slot not in unchanged]
    gone = [announced[slot] for slot in sorted(announced.keys() - current.keys())]
    unreplaced = catch_up_problems.replacing_silence([*gone, *problems])  # A replaced silence has not ended.
    digest += [_cleared(services, problem) for problem in gone if problem in unreplaced]
    return current | unchanged


def _started(problem: Problem) -> Message:
    headline = _HEADLINES[problem.cause][0].format(source=problem.subject)
    paragraphs = problem.summary, problem.advice, manual.pointer(PAGES[problem.cause])
    return Message(f"Problem: {headline}", "\n\n".join(paragraphs))


def _cleared(services: Services, problem: Problem) -> Message:
    headline = _HEADLINES[problem.cause][1].format(source=problem.subject)
    if problem.slot.startswith("intake") and problem.source not in services.config.sources:
        headline = f"{problem.source} has left inbox.toml"
    text = f"This problem has cleared. The earlier message said: {problem.summary}"
    if problem.cause == "refusing":
        text += (
            "\n\nAny of them that were not recovered or sent again are still missing. "
            f"`inbox quarantine list {problem.source}{services.stack.option}` shows those that can still be recovered."
        )
    return Message(f"Cleared: {headline}", text)
