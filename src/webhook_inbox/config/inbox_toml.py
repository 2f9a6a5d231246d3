"""Reads inbox.toml's tables into a `Config`. Every refusal names the key and the fix."""

import re
from collections.abc import Callable, Iterable
from datetime import date
from functools import partial
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import urlsplit
from zoneinfo import available_timezones

from msgspec import Meta, Struct
from msgspec.structs import replace

from webhook_inbox import payload, units
from webhook_inbox.config import (
    ALWAYS,
    CANARY,
    DAY_MINUTES,
    DEFAULT_ENVIRONMENT,
    DEFAULT_QUARANTINE,
    Config,
    Hours,
    Opening,
    Source,
    catch_up,
)
from webhook_inbox.senders import Sender
from webhook_inbox.senders.declare import catalogue
from webhook_inbox.senders.declare.templates import Field, Texts, compared_fields, each
from webhook_inbox.senders.declare.toml_tables import TomlTable, convert, within
from webhook_inbox.senders.engine import LARGEST_BODY

T = TypeVar("T")

LONGEST_SILENCE = 45 * units.DAY
DEFAULT_MAX_BODY = 4 * 1024**2
# A refused request is kept no longer than ids are remembered, so one that was also retried successfully never runs
# twice. The bucket's lifecycle rule deletes a request one day later.
LONGEST_QUARANTINE = 30.0 * units.DAY

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_TIME_OF_DAY = r"([01]?[0-9]|2[0-3]|24(?=:00)):([0-5][0-9])"


class _Document(Struct, forbid_unknown_fields=True):
    sources: dict[str, TomlTable] = {}
    senders: dict[str, TomlTable] = {}
    handlers: TomlTable = {}  # Only the build reads and checks this table.
    retention: Any = "30d"
    max_body: Any = DEFAULT_MAX_BODY
    # A shard of an index takes 1,000 writes a second, and an event makes two. Readers make one query for each shard.
    shards: Annotated[int, Meta(ge=1, le=64)] = 4


class _SourceTable(Struct, forbid_unknown_fields=True):
    """A source as it is written. A field is `Any` where our own error for a wrong type is clearer than msgspec's."""

    path: str = ""
    retention: Any = None
    max_body: Any = None
    sender: str = ""
    aliases: Texts = ()
    url: str | None = None
    env: dict[str, TomlTable] = {}
    silence: Any = "24h"
    hours: Texts = ()
    timezone: str | None = None
    days_off: Any = ()
    keep: Texts = ()
    mask: Texts = ()
    quarantine: Any = None
    catch_up: Any = False
    tenants: Any = False


def read(table: TomlTable) -> dict[str, Config]:
    """Return a configuration for the default environment, and one for each environment that the document names."""
    with within("inbox.toml"):
        document = convert(table, _Document)
        # A stack with no source would answer 404 to every sender, and some senders then switch the webhook off.
        if not document.sources:
            raise ValueError('it has no source. Add one: [sources.payments], and below it sender = "stripe".')
        names = [DEFAULT_ENVIRONMENT]
        for name, source in document.sources.items():
            with within(f'source "{name}"'):
                names += convert({"env": source.get("env", {})}, _SourceTable).env
        return {name: _config(document, name) for name in dict.fromkeys(names)}


def _config(document: _Document, environment: str) -> Config:
    retention = _get(document, "retention", _duration)
    inherited = {"retention": document.retention, "max_body": _get(document, "max_body", _max_body)}
    sources = {}
    for name, table in document.sources.items():
        where = "" if environment == DEFAULT_ENVIRONMENT else f" in env.{environment}"
        with within(f'source "{name}"{where}'):
            merged = {"path": name} | inherited | table | table.get("env", {}).get(environment, {})
            if merged.keys() & {"secret", "key"}:
                raise ValueError(f"a key does not belong in this file. Remove it, and run `inbox secret set {name}`.")
            sources[name] = _source(name, merged | {"env": {}}, document.senders)
    _refuse_collisions(sources.values())
    sender = catalogue.resolve("timestamped", {}, {})
    canary = Source(name=CANARY, sender=sender, paths=(CANARY,), retention=0.0, max_body=1024)
    return Config(sources=sources, canary=canary, retention=retention, shards=document.shards)


def _source(name: str, merged: TomlTable, own: dict[str, TomlTable]) -> Source:
    if not re.fullmatch("[a-z0-9][a-z0-9_-]{0,63}", name):
        raise ValueError('a name is up to 64 lower-case letters, digits, "-" and "_", such as "shop-orders".')
    overrides = {key: merged.pop(key) for key in Sender.__struct_fields__ if key in merged}
    table = convert(merged, _SourceTable, (*_SourceTable.__struct_fields__, *catalogue.KEYS))
    if "sender" not in merged:
        raise ValueError('no sender. Add a line such as sender = "stripe"; `inbox senders` lists them all.')
    if merged.get("keep") == []:
        raise ValueError("keep: an empty list is ambiguous. Name the fields to keep, or remove it to keep all.")
    sender = catalogue.resolve(table.sender.strip(), overrides, own)
    tenants = _get(table, "tenants", partial(_tenants, sender=sender, has_catch_up=bool(table.catch_up)))
    if tenants != "shared-key":
        if "tenant" in overrides:
            raise ValueError('tenant: this setting is read only with tenants = "shared-key". Add that, or remove it.')
        sender = _without_tenant(sender)
    field_path = partial(_field_path, sender)
    retention = _get(table, "retention", _duration)
    quarantine_span = partial(_quarantine, sender=sender, retention=retention, has_keep=bool(table.keep))
    kept_for = _get(table, "quarantine", quarantine_span)
    return Source(
        name=name,
        sender=sender,
        paths=(_get(table, "path", _url_path), *_each(table, "aliases", _url_path)),
        url=None if table.url is None else _get(table, "url", _url),
        max_body=_get(table, "max_body", _max_body),
        silence=_get(table, "silence", _silence),
        hours=_hours(table),
        keep=_each(table, "keep", field_path),
        mask=_each(table, "mask", field_path),
        retention=retention,
        quarantine=kept_for,
        longest_quarantine=_longest_quarantine(table.quarantine, kept_for, retention),
        catch_up=catch_up.read(table.catch_up, sender),
        tenants=tenants,
    )


def _tenants(value: object, sender: Sender, *, has_catch_up: bool) -> Literal["shared-key", "own-keys"] | None:
    if value is False:
        return None
    if has_catch_up:
        raise ValueError("catch-up could not tell whose events it lists. Remove catch_up from this source.")
    match re.sub(r"[\s_]", "-", str(value).strip().lower()):
        case "shared-key" if all(scheme.tenant for scheme in sender.schemes):
            return "shared-key"
        case "shared-key":
            raise ValueError(
                f'{sender.name} does not declare where an event names its tenant. Add a line such as tenant = "body:'
                'account_id". If each customer has a key of their own, write tenants = "own-keys".'
            )
        case "own-keys" if any(scheme.signer for scheme in sender.schemes):
            raise ValueError(
                f"{sender.name} signs for all its customers with one key, which the receiver has to fetch. Write "
                'tenants = "shared-key", and name the field with a line such as tenant = "body:account_id".'
            )
        case "own-keys":
            return "own-keys"
    raise ValueError('write "shared-key" if one key signs for all your customers, or "own-keys" if each has its own.')


def _without_tenant(sender: Sender) -> Sender:
    return replace(sender, tenant=(), variants=tuple(map(_without_tenant, sender.variants)))


def _hours(table: _SourceTable) -> Hours | None:
    timezone = None if table.timezone is None else _get(table, "timezone", read_timezone)
    openings = _each(table, "hours", read_openings)
    days_off = _each(table, "days_off", read_day_off)
    if not openings and not days_off:
        return None
    if timezone is None:
        raise ValueError('hours and days_off need a time zone. Add a line such as timezone = "Europe/Istanbul".')
    return Hours(timezone, tuple(one for many in openings for one in many) or ALWAYS, days_off)


def _refuse_collisions(sources: Iterable[Source]) -> None:
    taken: dict[str, str] = {}
    for source in sources:
        variable = f"the variable {key_variable(source.name)}"
        for claim in (*(f'the path "/{path}"' for path in source.paths), variable):
            if taken.setdefault(claim, source.name) != source.name:
                raise ValueError(f'sources "{taken[claim]}" and "{source.name}" share {claim}. Change one.')


def key_variable(source: str) -> str:
    """Return the environment variable that gives a source's key to local mode and `inbox verify`."""
    return "INBOX_SECRET_" + source.upper().replace("-", "_")


def _get(table: Struct, key: str, reader: Callable[[Any], T]) -> T:
    with within(key):
        return reader(getattr(table, key))


def _each(table: Struct, key: str, reader: Callable[[Any], T]) -> tuple[T, ...]:
    """Read a key that may hold one value or a list of them."""
    values = getattr(table, key)
    if not isinstance(values, list | tuple):
        values = [values]
    with within(key):
        return tuple(map(reader, values))


def _duration(value: object) -> float:
    return units.seconds(str(value))  # A bare 30 could be days or seconds, so it is refused.


def _silence(value: object) -> float | None:
    if value is False:
        return None
    limit = _duration(value)
    if not 0 < limit <= LONGEST_SILENCE:
        raise ValueError('the limit is above zero and at most "45d". Write false for a source that may be quiet.')
    return limit


def _max_body(value: str | int) -> int:
    limit = units.size(value)
    if not 0 < limit <= LARGEST_BODY:
        raise ValueError('the limit is above zero and at most "4.5MB", which is all that Lambda can carry.')
    return limit


def _url_path(value: str) -> str:
    path = value.strip().strip("/")
    if not re.fullmatch("[A-Za-z0-9][A-Za-z0-9._~-]{0,127}", path):
        raise ValueError(f'{value!r} is not one path segment. Use letters, digits, "-", "_" and ".", with no "/".')
    if path in ("ping", "sping"):
        raise ValueError(f'API Gateway answers /{path} itself, so no delivery would arrive. Set another, as "{path}s".')
    return path


def _url(url: str) -> str:
    parts = urlsplit(url.strip())
    if parts.scheme not in ("https", "http") or not parts.hostname:
        raise ValueError('write the whole URL that the sender calls, such as "https://hooks.example.com/sms".')
    return re.split("[?#]", url.strip())[0]  # The query comes from each request, and a fragment is never sent.


def _field_path(sender: Sender, value: str) -> str:
    """Read a path of `keep` or `mask`. Raises ValueError if it is ill-formed, or can match nothing that is stored."""
    path = value.strip()
    payload.check_path(path)
    if sender.envelope:  # Each item is stored inside its batch, so a path may start there.
        return path
    for batch in each(sender.batch):
        if _starts_at_the_batch(sender, batch, path):
            steps = path.split(".")
            while steps and (steps[0] in batch.split(".") or steps[0].isdigit()):
                steps.pop(0)
            fix = f'Write "{".".join(steps)}".' if steps else "Name the item's own fields."
            raise ValueError(f'"{path}" never matches, since each item of "{batch}" is stored as its own event. {fix}')
    return path


def _starts_at_the_batch(sender: Sender, batch: str, path: str) -> bool:
    """Whether the path was written for the whole batch, and not for one of its items.

    An item could have a field with the same name as the batch. So that name alone counts as a mistake only if the
    sender's sample shows that its items have no such field.
    """
    name = batch.partition(".")[0]
    if name == "*" or path.partition(".")[0] != name:
        return False
    is_known = catalogue.is_builtin(sender.name) and catalogue.entry(sender.name).sample.count(f'"{name}"') == 1
    return is_known or path.startswith(f"{batch}.")


def read_openings(text: str) -> list[Opening]:
    """Read "mon-fri 09:00-18:00" or "fri,sat 18:00-02:00"."""
    found = re.fullmatch(rf"([a-z, -]+) {_TIME_OF_DAY} *- *{_TIME_OF_DAY}", text.strip().lower().replace("\u2013", "-"))
    if not found:
        raise ValueError(f'{text!r} is not days and hours. Write them as "mon-fri 09:00-18:00".')
    opens, closes = int(found[2]) * 60 + int(found[3]), int(found[4]) * 60 + int(found[5])
    if closes <= opens:
        closes += DAY_MINUTES
    return [(day, opens, closes) for days in found[1].split(",") for day in _read_days(days)]


def _read_days(text: str) -> list[int]:
    first, _, last = text.partition("-")
    start, end = _read_weekday(first.strip()), _read_weekday((last or first).strip())
    return [(start + step) % 7 for step in range((end - start) % 7 + 1)]


def _read_weekday(name: str) -> int:
    for number, day in enumerate(_DAYS):
        if len(name) >= 3 and day.startswith(name):
            return number
    raise ValueError(f"{name!r} is not a weekday. Write mon, tue, wed, thu, fri, sat or sun.")


def read_day_off(value: object) -> str:
    text = str(value).strip()
    try:
        if re.fullmatch("[0-9]{2}-[0-9]{2}", text):
            return date.fromisoformat(f"2000-{text}").isoformat()[5:]  # 2000 was a leap year, so 02-29 passes.
        return date.fromisoformat(text).isoformat()
    except ValueError:
        raise ValueError(f'{text!r} is not a day. Write "2027-03-29", or "12-25" for every year.') from None


def read_timezone(name: str) -> str:
    for known in available_timezones():
        if known.lower() == name.strip().lower():
            return known
    raise ValueError(f'{name!r} is not a time zone. Write an IANA name, such as "Europe/Istanbul".')


def _quarantine(value: object, sender: Sender, *, retention: float, has_keep: bool) -> float | None:
    """Return the seconds for which a refused request is kept, or None if it is not kept."""
    danger = _why_requests_are_credentials(sender)
    if value is None:
        # A kept request is whole, so by default nothing is kept for a source that removes fields before it stores.
        if danger or has_keep or any(scheme.credentials for scheme in sender.schemes):
            return None
        return min(DEFAULT_QUARANTINE, retention) or None
    if value is False:
        return None
    span = _duration(value)
    if span > LONGEST_QUARANTINE:
        raise ValueError('the limit is "30d", which is as long as duplicates are recognised.')
    if span and danger:
        raise ValueError(f"{danger}, so anyone who read a kept request could forge deliveries. Remove this line.")
    return span or None


def _longest_quarantine(value: object, span: float | None, retention: float) -> float | None:
    """Return the seconds for which a request is kept while an alert stands. Only the default span is extended."""
    if span and value is None:
        return min(LONGEST_QUARANTINE, retention)
    return span


def _why_requests_are_credentials(sender: Sender) -> str | None:
    """Say why one request from this sender would let its reader forge others, or return None if it would not."""
    if any(map(_carries_key, sender.schemes)):
        return "this sender's requests carry a token or a password"
    if not all(map(_signs_body, sender.schemes)):
        return "this sender's signature does not cover the whole body"
    return None


def _carries_key(scheme: Sender) -> bool:
    return scheme.uses_token or any(field.kind == "secret" for field in _required(scheme))


def _signs_body(scheme: Sender) -> bool:
    """Whether the signature covers the whole body, directly or through a hash that `requires` compares."""
    fields = (*scheme.covered, *_required(scheme))
    return any(field.kind in ("body", "form") and not field.name for field in fields)


def _required(scheme: Sender) -> list[Field]:
    """Return the values that `requires` compares a request with."""
    return [value for _, value in compared_fields(scheme.requires)]
