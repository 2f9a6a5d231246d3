"""What inbox.toml says, checked and resolved for one environment. `inbox_toml.read` builds these values."""

import hashlib
import ipaddress
from collections.abc import Iterable, Iterator
from datetime import date, datetime, time, timedelta, tzinfo
from typing import Literal
from urllib.parse import SplitResult, urlsplit

import msgspec
from msgspec import Struct

from webhook_inbox.errors import ConfigError, suggest
from webhook_inbox.senders import Sender
from webhook_inbox.units import DAY

DEFAULT_ENVIRONMENT = "default"
# Canaries and catch-up's runs are stored under this source. A user's source cannot take the name, since its own must
# start with a letter or a digit.
CANARY = "_canary"
DAY_MINUTES = 24 * 60
# Three days outlast a weekend, so a key that broke on Friday can be fixed on Monday.
DEFAULT_QUARANTINE = 3.0 * DAY


def is_loopback(hostname: str | None) -> bool:
    """Whether a URL's host is this machine."""
    try:
        return ipaddress.ip_address(hostname or "").is_loopback
    except ValueError:
        return hostname == "localhost"


def is_private_url(url: SplitResult) -> bool:
    """Whether nobody else can read a request to this URL, because it uses https or stays on this machine."""
    if url.scheme == "http":
        return is_loopback(url.hostname)
    return url.scheme == "https" and bool(url.hostname)


Opening = tuple[int, int, int]
"""A weekday (Monday is 0), an opening time and a closing time. Times are in minutes from the start of that day."""

ALWAYS: tuple[Opening, ...] = tuple((day, 0, DAY_MINUTES) for day in range(7))


class Hours(Struct, frozen=True):
    """A source's opening hours. Only the time within them counts towards its silence."""

    timezone: str
    openings: tuple[Opening, ...] = ALWAYS
    days_off: tuple[str, ...] = ()
    """A day off is a date such as "2027-03-29", or a day of every year such as "12-25"."""

    def open_seconds(self, start: float, end: float) -> float:
        """Count the open seconds between two times. A night when the clocks change counts for its real length."""
        total, counted = 0.0, start
        for opens, closes in self._spans(start, end):
            closes = min(closes, end)
            total += max(0.0, closes - max(opens, counted))
            counted = max(counted, closes)
        return total

    def _spans(self, start: float, end: float) -> Iterator[tuple[float, float]]:
        from zoneinfo import ZoneInfo  # zoneinfo is imported here, since the receiver never counts open hours.

        zone = ZoneInfo(self.timezone)
        # Start a day early, since the previous day's opening may run past midnight.
        day = datetime.fromtimestamp(start, zone).date() - timedelta(days=1)
        while day <= datetime.fromtimestamp(end, zone).date():
            if not any(day.isoformat().endswith(off) for off in self.days_off):
                for weekday, opens, closes in sorted(self.openings):
                    if weekday == day.weekday():
                        yield _instant(day, opens, zone), _instant(day, closes, zone)
            day += timedelta(days=1)


def _instant(day: date, minutes: int, zone: tzinfo) -> float:
    return (datetime.combine(day, time(), zone) + timedelta(minutes=minutes)).timestamp()


class CatchUp(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How a source fetches the events that it missed. With a user's own function, only `types` and `every` are set."""

    every: float
    secret: str = ""
    """The name of the handler secret that holds the API key."""
    endpoint: str = ""
    types: tuple[str, ...] = ()
    api_url: str = ""

    @property
    def is_on_this_machine(self) -> bool:
        """Whether the API is a local stand-in. Local mode calls no other, to keep production's events off laptops."""
        return is_loopback(urlsplit(self.api_url).hostname)


class Source(Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str
    sender: Sender
    paths: tuple[str, ...]
    """The paths under the base URL at which the source is served: its own path, then its aliases."""
    retention: float
    max_body: int
    silence: float | None = None
    hours: Hours | None = None
    keep: tuple[str, ...] = ()
    mask: tuple[str, ...] = ()
    url: str | None = None
    quarantine: float | None = None
    """For how many seconds a refused request is kept."""
    longest_quarantine: float | None = None
    """For how many seconds a refused request is kept while an alert says that deliveries may be getting lost."""
    catch_up: CatchUp | None = None
    tenants: Literal["shared-key", "own-keys"] | None = None

    @property
    def has_tenant_keys(self) -> bool:
        """Whether each tenant has its own keys and its own URL. The source then has neither."""
        return self.tenants == "own-keys"

    @property
    def whole_for(self) -> float:
        """For how many seconds `mask` and `retention` leave a finished event whole."""
        return 0 if self.mask else self.retention

    def url_for(self, path: str, subpath: str) -> str:
        """Return the URL that the sender called to reach `path` and `subpath`. The source's `url` must be set."""
        url = self.url or ""
        base, _, last = url.rpartition("/")
        if last in self.paths:
            url = f"{base}/{path}"
        return f"{url}/{subpath}" if subpath else url


class Config(Struct, frozen=True, kw_only=True):
    sources: dict[str, Source]
    canary: Source
    retention: float
    shards: int

    def source(self, name: str) -> Source:
        if name not in self.sources:
            known = ", ".join(self.sources) or "none"
            raise ConfigError(f'inbox.toml has no source "{name}".{suggest(name, self.sources)} It has: {known}.')
        return self.sources[name]

    def with_tenants(self, earlier: Iterable[str] = ()) -> tuple[str, ...]:
        """Name the sources that have tenants, and then those that had them `earlier`."""
        return tuple(dict.fromkeys([*(name for name, source in self.sources.items() if source.tenants), *earlier]))

    @property
    def has_tenants(self) -> bool:
        return bool(self.with_tenants())

    def digest(self) -> str:
        """Return a hash of the configuration, by which a deployed one is compared with the local one."""
        return hashlib.sha256(msgspec.json.encode(self, order="sorted")).hexdigest()[:16]


def compile_environments(environments: dict[str, Config]) -> bytes:
    """Encode the configurations as JSON for the bundles, so that no function parses TOML or the built-in senders."""
    return msgspec.json.encode(environments)


def load_compiled(compiled: bytes, environment: str) -> Config:
    environments = msgspec.json.decode(compiled, type=dict[str, msgspec.Raw])
    return msgspec.json.decode(environments.get(environment, environments[DEFAULT_ENVIRONMENT]), type=Config)
