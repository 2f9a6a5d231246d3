"""Keeps the one record of what the owner has been told, and sends what has changed since as one digest.

Each problem gets a message of its own, because a CloudWatch alarm that is already red would hide the next problem.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from webhook_inbox.alerts import topic
from webhook_inbox.alerts.catalogue import CATALOGUE, Alert, key_of, more_help, subject_of
from webhook_inbox.alerts.topic import Message
from webhook_inbox.aws.dynamodb import attributes
from webhook_inbox.model.control import WatchdogState
from webhook_inbox.model.item import Format2Item
from webhook_inbox.model.job import DEFAULT_HANDLER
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


class Unchanged(NamedTuple):
    """A check yields this for an alert that should be neither sent nor cleared in this run."""

    key: str


class Findings:
    """What the checks of one run have found."""

    def __init__(self) -> None:
        self.alerts: list[Alert] = []
        self.unchanged: set[str] = set()
        self.checked: set[str] = set()
        """The causes whose check ran to its end. A check that failed says nothing, so it clears nothing."""

    def add(self, found: Iterable[Alert | Unchanged], checked: Iterable[str] = ()) -> None:
        for each in found:
            if isinstance(each, Unchanged):
                self.unchanged.add(each.key)
            else:
                self.alerts.append(each)
        self.checked.update(checked)

    @property
    def problems(self) -> list[Alert]:
        return [alert for alert in self.alerts if CATALOGUE[alert.cause].kind in ("problem", "status")]


class Announcer:
    def __init__(self, services: Services, record: AlertRecord) -> None:
        self._services = services
        self.record = record

    def queue(self, alert: Alert) -> None:
        """Store a notice that no later run could find again. It stays stored until SNS has taken the digest."""
        self._store(replace(self.record, unsent=(*self.record.unsent, message_of(alert))))

    def announce(self, findings: Findings) -> None:
        """Send what is new and what has cleared. Nothing counts as told until SNS has taken the digest."""
        now = self._services.clock()
        told = {key: each for key, each in self.record.told.items() if not 0 < each.remembered_until < now}
        digest = [Message(subject, text) for subject, text in self.record.unsent]
        ended = _ended(told, findings)
        for alert in findings.alerts:
            told.pop(alert.replaces, None)
            if _is_news(alert, told):
                told |= {key: _as_told(alert, told.get(key), now) for key in _keys(alert)}
                if alert.summary:
                    digest.append(message_of(alert))
            elif alert.jobs:
                told[alert.key] = replace(told[alert.key], jobs=alert.jobs)
        over = [told.pop(key) for key in sorted(ended & told.keys())]
        digest += [self._cleared(each, told.values()) for each in over if CATALOGUE[each.cause].kind == "problem"]
        topic.send(self._services, digest)
        self._store(replace(self.record, told=told, unsent=()))

    def _store(self, wanted: AlertRecord) -> None:
        """Write the record if it has changed. The watchdog's lease makes this run its only writer."""
        stored = self._services.table.change(self.record, lambda current: replace(wanted, rev=current.rev))
        self.record = stored or wanted

    def _cleared(self, problem: Told, standing: Iterable[Told]) -> Message:
        entry, handler = CATALOGUE[problem.cause], problem.handler
        if not handler and any((each.cause, each.source) == (problem.cause, problem.source) for each in standing):
            handler = DEFAULT_HANDLER  # A named handler still has the problem, so the whole source is not clear.
        headline = entry.cleared.format(source=subject_of(problem.source, handler))
        if entry.symptom == "intake" and problem.source not in self._services.config.sources:
            headline = f"{problem.source} has left inbox.toml"
        paragraphs = [f"This alert has cleared. It said: {problem.summary}"]
        if entry.after_clearing:
            paragraphs.append(entry.after_clearing.format(source=problem.source, option=self._services.stack.option))
        return Message(f"Cleared: {headline}", "\n\n".join(paragraphs))


def load_record(services: Services, state: WatchdogState) -> AlertRecord:
    """Return the stored record or, until the watchdog has stored one, what earlier releases had told."""
    record = services.table.load(AlertRecord())
    if record.rev or not state.ran_at:
        return record
    return _from_earlier_releases(services, state)


def message_of(alert: Alert) -> Message:
    entry = CATALOGUE[alert.cause]
    if entry.kind == "problem":
        subject = f"Problem: {alert.headline}"
    elif alert.is_reminder:
        subject = f"Reminder: {entry.reminder.format(source=subject_of(alert.source, alert.handler))}"
    else:
        subject = f"Notice: {alert.headline}"
    return Message(subject, "\n\n".join([alert.summary, alert.advice, more_help(alert.cause)]))


def _keys(alert: Alert) -> list[str]:
    return [key_of(alert.cause, alert.source, alert.handler, each) for each in alert.about] or [alert.key]


def _is_news(alert: Alert, told: dict[str, Told]) -> bool:
    if CATALOGUE[alert.cause].kind == "reminder":
        return True  # The check of a reminder yields it only when one is due.
    return any(key not in told or told[key].cause != alert.cause for key in _keys(alert))


def _ended(told: dict[str, Told], findings: Findings) -> set[str]:
    """Return the keys of the told alerts that their checks looked for and did not find."""
    standing = findings.unchanged.union(*map(_keys, findings.alerts))
    looked_for = {key for key, each in told.items() if each.cause in findings.checked and not each.remembered_until}
    return looked_for - standing


def _as_told(alert: Alert, before: Told | None, now: float) -> Told:
    if CATALOGUE[alert.cause].kind == "problem":
        return Told(alert.cause, now, alert.source, alert.handler, alert.summary, alert.jobs)
    return Told(alert.cause, now, remembered_until=alert.remembered_until, was_repeated=before is not None)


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
