"""The command `connect`, which guides the owner from a sender's dashboard to the first delivery."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click
from msgspec.structs import replace

from webhook_inbox import units
from webhook_inbox.config import Source
from webhook_inbox.errors import ConfigError, InboxError
from webhook_inbox.model.control import WatchdogState
from webhook_inbox.model.event_jobs import EventJobs
from webhook_inbox.quarantine import counters
from webhook_inbox.quarantine.counters import Counted
from webhook_inbox.quarantine.reasons import reason_named, refusal_advice
from webhook_inbox.receiver.candidates import Candidates, candidates_key
from webhook_inbox.runtime.services import Services
from webhook_inbox.senders import Key
from webhook_inbox.senders.declare import catalogue
from webhook_inbox.tools.admin import describe, events
from webhook_inbox.tools.admin.target import Target
from webhook_inbox.tools.cli import catch_up, options, output
from webhook_inbox.tools.cli.keys import ask_for_key, count_waiting, in_quarantine, store
from webhook_inbox.tools.local import discovery

# Looking every two seconds is soon enough for someone who has just pressed a button at the sender.
_LOOK_EVERY = 2
# The owner has this long to confirm an offered key at the sender. A rival offer is still noticed during that time.
_TO_CONFIRM = 15 * units.MINUTE


@click.command()
@click.argument("source")
@options.no_secret_argument
@click.option(
    "--timeout",
    type=units.seconds,
    default="15m",
    show_default=True,
    metavar="DURATION",
    help="Wait this long for the first delivery.",
)
@options.on_stack
def connect(target: Target, as_json: bool, source: str, timeout: float) -> None:
    """It prints the URL and the steps to follow in the sender's dashboard, and asks for the signing key. While it
    waits, it explains why any request is refused. At the end it shows how to switch on catch-up, if the sender has it.
    """
    configured, clock = target.services.config.source(source), target.services.clock
    if configured.has_tenant_keys:
        add = target.command(f"secret set {source} --tenant NAME")
        raise ConfigError(f"Each tenant of {source} has its own key and URL. {add} adds one, and prints its URL.")
    started_at = clock()
    options.begin_change(target)
    _instruct(target, configured, as_json)
    _take_key(target, configured, timeout)
    output.note("Waiting for a delivery. Send a test event from the sender. Ctrl-C stops waiting, and keeps the key.")
    event = _first_event(target, configured, started_at, clock() + timeout)
    if event is None:
        raise InboxError(
            f"No event came in {units.span(timeout)}. Check the URL at the sender, and its log of deliveries; "
            f"then run {target.command(f'connect {source}')} again."
        )
    text = f"Connected: {source} received {event.record.type or 'an event'} {event.record.id}."
    output.result(as_json, describe.summary(event), text)
    catch_up.offer(target, configured)


def _instruct(target: Target, source: Source, as_json: bool) -> None:
    steps = ["Have the sender post to the URL."]
    if catalogue.is_builtin(source.sender.name):
        entry = catalogue.entry(source.sender.name)
        steps = [*entry.steps, f"The key: {entry.secret}"]
    url = _address(target, source)
    if as_json:
        output.emit({"source": source.name, "url": url, "steps": steps})
    else:
        output.say("The URL:", (url, "bold cyan"))
        for number, step in enumerate(steps, 1):
            output.say(f"  {number}. {step}")
    state = target.services.table.load(WatchdogState())
    if state.ran_at and source.name not in state.sources:
        output.note(f"Unless you have just deployed, the stack has no source {source.name}, and answers 404.", "yellow")


def _address(target: Target, source: Source) -> str:
    """Return the URL to give the sender. A source's `url` leads to the deployed stack, and not to `inbox dev`."""
    if target.is_local and not discovery.public_url(target.project.root):
        output.note(
            "Only this machine can reach the URL. For a real sender, use a tunnel and `inbox dev --public-url`."
        )
        return target.services.stack.url(source.paths[0])
    return target.public_url(source)


def _take_key(target: Target, source: Source, timeout: float) -> None:
    has_key = bool(target.services.signing_keys().get(source.name))
    if _wants_offered_key(source, has_key=has_key):
        key, added = store(target, source, _learn_key(target.services, source, timeout), {}, learned=True)
        output.note(_stored(key, added=added))
        return
    text, parts = ask_for_key(source.sender, "Key (or press Enter to keep the current one)" if has_key else "Key")
    if text or not has_key:
        waiting = count_waiting(target, source.name)
        key, added = store(target, source, text, parts)
        output.note(_stored(key, added=added))
        if waiting:
            output.note(in_quarantine(target, source.name, waiting, key_is_new=added))


def _wants_offered_key(source: Source, *, has_key: bool) -> bool:
    """Ask whether to take the key from the sender's first request. A script cannot confirm one, so it is not asked."""
    if not output.can_ask() or not any(handshake.offers_key for handshake in source.sender.handshakes):
        return False
    return click.confirm("Take the key from the sender's first request?", default=not has_key, err=True)


def _learn_key(services: Services, source: Source, timeout: float) -> str:
    """Return the key that the sender's first request offers. That request is unsigned, so the owner must confirm it."""
    until = services.clock() + timeout
    with _taking_offers(services, source.name, until + _TO_CONFIRM) as read:
        output.note("Waiting for the sender's first request. Create the subscription now, or have it sent again.")
        while not (first := read()).offered:
            if services.clock() >= until:
                raise InboxError(f"No key came in {units.span(timeout)}. Check the URL at the sender, and try again.")
            time.sleep(_LOOK_EVERY)
        output.say("A request offered this key:", (first.offered[0], "bold cyan"), err=True)
        output.confirm("Did the sender accept exactly this key, or show the same one?", yes=False)
        last = read()
        if last != first or services.clock() >= last.waits_until:
            raise InboxError(
                "Nothing was stored: the time to confirm ran out, or someone else ran `inbox connect`. Try again."
            )
        return first.offered[0]


@contextmanager
def _taking_offers(services: Services, source: str, until: float) -> Iterator[Callable[[], Candidates]]:
    """Have the receiver store offered keys during this block, and delete them at its end."""
    table, blank = services.table, Candidates(pk=candidates_key(source))

    def read() -> Candidates:
        found = table.load(blank)
        if len(found.offered) > 1:
            raise InboxError(
                "Nothing was stored: two different keys came, so one may be a stranger's. "
                "Delete the subscription at the sender, and try again."
            )
        return found

    opened = replace(blank, waits_until=until, expires=int(until))
    table.change(table.load(blank), lambda old: replace(opened, rev=old.rev))
    try:
        yield read
    finally:
        table.change(table.load(blank), lambda old: replace(old, waits_until=0, offered=()))


def _stored(key: Key, *, added: bool) -> str:
    return f"Added key {key.id}." if added else f"It has that key already: {key.id}."


def _first_event(target: Target, source: Source, since: float, until: float) -> EventJobs | None:
    """Wait for the source's first delivery, and meanwhile explain each reason for a refusal once."""
    services, explained = target.services, set[str]()
    selection, keyed_at = events.Selection(source=source.name, since=since), services.clock()
    earlier = counters.read(services.table, {source.name: keyed_at}, keyed_at)[source.name]
    while True:
        delivered = (
            each for each in events.select(services, selection, 1) if each.record.origin in ("delivery", "quarantine")
        )
        if record := next(delivered, None):
            return record
        now = services.clock()
        for reason in _reasons(counters.read(services.table, {source.name: keyed_at}, now)[source.name] - earlier):
            if reason not in explained:
                explained.add(reason)
                _explain(target, source, reason)
        if now >= until:
            return None
        time.sleep(min(_LOOK_EVERY, until - now))


def _reasons(counts: Counter[Counted]) -> list[str]:
    return sorted({counted.reason for counted in counts if counted.fate == "refused"})


def _explain(target: Target, source: Source, reason: str) -> None:
    advice = refusal_advice(source, reason, target.services.stack.option)
    if reason == "method":
        advice = "A browser or a scanner does that."
    output.note(f"A request was refused: {reason_named(reason).explanation}. {advice}", "yellow")
