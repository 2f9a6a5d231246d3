"""Notices when a source's events get other ids. An event from before that would look missing, and run again."""

from msgspec.structs import replace

from webhook_inbox.catch_up.state import IdForm, IdForms
from webhook_inbox.config import Source
from webhook_inbox.model.item import digest
from webhook_inbox.runtime.services import Services
from webhook_inbox.senders import Sender
from webhook_inbox.senders.declare.templates import each
from webhook_inbox.units import MINUTE

# A deploy replaces the functions one by one, so the receiver may give the old ids for this much longer.
_DEPLOY_TAKES = 5 * MINUTE
# 0.2.0 kept no record of its ids. These built-in senders can have catch-up, and their ids or types have changed since.
_CHANGED_SINCE_0_2 = ("fastspring", "recurly")


def note(services: Services) -> None:
    """The watchdog notes every source's ids, since catch-up may be switched on only after they have changed."""
    stored = services.table.load(IdForms())
    forms = {name: _form(services, source, stored) for name, source in services.config.sources.items()}
    if (sources := stored.sources | forms) != stored.sources:
        services.table.put(replace(stored, sources=sources))


def changed_at(services: Services, source: Source) -> float:
    """The time from which the source's events have the ids that they would get today. Zero if they always had."""
    return _form(services, source, services.table.load(IdForms())).since


def _form(services: Services, source: Source, stored: IdForms) -> IdForm:
    current, noted = _digest(source.sender), stored.sources.get(source.name)
    if noted and noted.digest == current:
        return noted
    if noted or (source.sender.name in _CHANGED_SINCE_0_2 and services.indexes().last_event_at(source.name)):
        return IdForm(current, int(services.clock() + _DEPLOY_TAKES))
    return IdForm(current)


def _digest(sender: Sender) -> str:
    """A known id with another type, or another time where times are compared, is stored as another event."""
    forms = set()
    for scheme in sender.schemes:
        time = scheme.occurred_at if scheme.reused_id == "add-time" else ()
        forms.add(repr([scheme.deduplicate, *map(each, (scheme.id, scheme.batch, scheme.type, time))]))
    return digest(*sorted(forms))
