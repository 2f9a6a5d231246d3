"""Takes a key that the sender offers in its first request. That is unsigned, so the owner must vouch for it."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click
from msgspec.structs import replace

from webhook_inbox import units
from webhook_inbox.config import Source
from webhook_inbox.errors import InboxError
from webhook_inbox.receiver.candidates import Candidates, candidates_key
from webhook_inbox.runtime.services import Services
from webhook_inbox.tools.cli import output

# Soon enough for someone who has just pressed a button at the sender.
LOOK_EVERY = 2
# Time to take the key to the sender, during which a rival offer is still noticed.
_TO_CONFIRM = 15 * units.MINUTE


def is_wanted(source: Source, *, has_key: bool) -> bool:
    """Only a person can confirm a key, so a script must give it on standard input."""
    if not output.can_ask() or not any(handshake.offers_key for handshake in source.sender.handshakes):
        return False
    return click.confirm("Take the key from the sender's first request?", default=not has_key, err=True)


def learn(services: Services, source: Source, timeout: float) -> str:
    """The only key that was offered, once the owner has confirmed it."""
    until = services.clock() + timeout
    with _waiting(services, source.name, until + _TO_CONFIRM) as read:
        output.note("Waiting for the sender's first request. Create the subscription now, or have it sent again.")
        while not (first := read()).offered:
            if services.clock() >= until:
                raise InboxError(f"No key came in {units.span(timeout)}. Check the URL at the sender, and try again.")
            time.sleep(LOOK_EVERY)
        output.say("A request offered this key:", (first.offered[0], "bold cyan"), err=True)
        output.confirm("Did the sender accept exactly this key, or show the same one?", yes=False)
        last = read()
        if last != first or services.clock() >= last.waits_until:
            raise InboxError(
                "Nothing was stored: the time to confirm ran out, or someone else ran `inbox connect`. Try again."
            )
        return first.offered[0]


@contextmanager
def _waiting(services: Services, source: str, until: float) -> Iterator[Callable[[], Candidates]]:
    """The receiver notes offers only inside this, and none is left in the table after it."""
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
