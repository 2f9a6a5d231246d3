import tomllib
from contextlib import ExitStack

import pytest
from msgspec.structs import replace

from tests.catch_up.stand_ins import KEY, serving
from tests.model.samples import closed
from webhook_inbox.alerts.checks.catch_up import of_source
from webhook_inbox.catch_up.scan import STAY_BEHIND, catch_up
from webhook_inbox.catch_up.state import blank_state
from webhook_inbox.catch_up.vendors import CLIENTS, client_for
from webhook_inbox.config import inbox_toml
from webhook_inbox.model.event import new_event
from webhook_inbox.units import DAY


class Shop:
    """Source "shop", with catch-up against a stand-in `sender` or a `listing`."""

    def __init__(self, inbox, sender=None, listing=None):
        self.inbox, self.sender, self.listing = inbox, sender, listing
        self.services = inbox.engine.services("processor")
        self.source = self.services.config.source("shop")
        self.settings = self.source.catch_up

    def run(self, since=None, dry_run=False, *, request="", seconds=60):
        clock = self.inbox.clock
        client = client_for(self.source, self.settings, self.listing, clock)
        try:
            return catch_up(
                self.services,
                self.source,
                self.settings,
                client,
                since,
                dry_run,
                deadline=clock() + seconds,
                request=request,
            )
        finally:
            self.inbox.process()

    def wait(self, seconds):
        self.inbox.clock.offset += seconds

    def later(self, **options):
        """A run that is late enough to see all that has happened."""
        self.wait(STAY_BEHIND + 2)
        return self.run(**options)

    def happen(self, count):
        """Events a few seconds apart, of which none is delivered."""
        events = []
        for _ in range(count):
            self.wait(3)
            events.append(self.sender.happen())
        return events

    def deliver(self, event):
        body = self.sender.delivered_body(event)
        if self.source.sender.name in ("github", "polar"):
            return self.inbox.send("shop", event.type, body, id=event.id)
        return self.inbox.send("shop", body=body)

    def go_live(self):
        """Leaves the record of a first delivery, which the sender does not list."""
        now = self.inbox.clock()
        record = replace(new_event("shop", "first", now, self.services.config.shards), key_id="key")
        self.services.table.insert(closed(record, "done", now, 60 * DAY))

    @property
    def state(self):
        return self.services.table.load(blank_state("shop"))

    @property
    def problems(self):
        return {each.cause: each for each in of_source(self.services, "shop", self.state)}


@pytest.fixture
def connect(inbox, monkeypatch):
    """Makes "shop" a source of that sender, and switches catch-up on."""

    def connect(name, *, source="", settings="", listing=None, url=None, started=True, live=True):
        sender = None if listing else servers.enter_context(serving(name, inbox.clock))
        if sender:
            settings = f'secret = "api_key"\napi_url = "{url or sender.url}"\n{sender.settings}\n{settings}'
            monkeypatch.setattr(CLIENTS[name], "calls_a_minute", 60_000)
        toml = f'[sources.shop]\nsender = "{name}"\n{source}\n[sources.shop.catch_up]\n{settings}'
        inbox.engine.configure(inbox_toml.read(tomllib.loads(toml))["default"])
        vars(inbox).pop("processor", None)  # As a deploy would.
        shop = Shop(inbox, sender, listing)
        if live:
            shop.go_live()
        if started:
            shop.run()
        return shop

    inbox.secrets["api_key"] = KEY
    with ExitStack() as servers:
        yield connect


def counts(scan):
    return scan.listed, scan.missing, scan.recovered


def ids(events):
    return sorted(event.id for event in events)
