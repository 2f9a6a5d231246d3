"""Reads a source's `catch_up` table in inbox.toml, and lists what each sender's API needs from its owner."""

import re
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from msgspec import Struct

from webhook_inbox import units
from webhook_inbox.config import CatchUp, is_private_url
from webhook_inbox.senders import Sender
from webhook_inbox.senders.declare.templates import Texts, each
from webhook_inbox.senders.declare.toml_tables import convert, within
from webhook_inbox.senders.extract.listed import plain_ids

_DEFAULT_EVERY = 15 * units.MINUTE
# The watchdog schedules catch-up, and runs once a minute.
_SHORTEST_EVERY = units.MINUTE
# GitHub keeps deliveries for three days, so one failed run still leaves time for another.
_LONGEST_EVERY = units.DAY


class Vendor(NamedTuple):
    """The settings that a sender's built-in client needs. The clients are in `catch_up.vendors`."""

    title: str
    api_url: str
    permission: str
    """Describes the least powerful API key that works."""
    endpoint_form: str = ""
    """The pattern that `endpoint` must match. It is empty if the API lists the whole account's events."""
    endpoint_example: str = ""
    needs_types: bool = False
    """Whether the API lists only the event types that a request names."""


VENDORS = {
    "stripe": Vendor(
        "Stripe",
        "https://api.stripe.com",
        "a restricted API key with Read on Events and on Webhook Endpoints",
        r"we_\w+",
        "we_123",
    ),
    "github": Vendor(
        "GitHub",
        "https://api.github.com",
        "a fine-grained token with Read on Webhooks, of the repository or the organisation",
        r"(repos/[\w-]+/(?!\.+/)[\w.-]+|orgs/[\w-]+)/hooks/[0-9]+",
        "repos/OWNER/REPO/hooks/123",
    ),
    "paypal": Vendor(
        "PayPal",
        "https://api-m.paypal.com",
        "the client ID and secret of the app that has the webhook, as CLIENT_ID:SECRET",
        r"[A-Za-z0-9-]+",
        "8PT597110X687430L",
    ),
    "paddle": Vendor(
        "Paddle",
        "https://api.paddle.com",
        "an API key with notification.read and notification_setting.read",
        r"ntfset_\w+",
        "ntfset_123",
    ),
    "gocardless": Vendor("GoCardless", "https://api.gocardless.com", "a read-only access token"),
    "polar": Vendor(
        "Polar",
        "https://api.polar.sh",
        "an organisation access token with webhooks:read",
        r"[\w-]+",
        "0b1c6f0e-52d7-4c5e-9a53-7f3d2e8a4b61",
    ),
    "workos": Vendor("WorkOS", "https://api.workos.com", "an API key of the webhook's environment", needs_types=True),
}


class _Table(Struct, forbid_unknown_fields=True):
    secret: str = ""
    endpoint: str = ""
    types: Texts = ()
    every: Any = f"{_DEFAULT_EVERY}s"
    api_url: str = ""


def read(written: object, sender: Sender) -> CatchUp | None:
    """Return the settings in a `catch_up` table, or None for `catch_up = false`, which switches catch-up off.

    Raises ConfigError, which names the key and the fix.
    """
    if written is False:
        return None
    with within("catch_up"):
        if not isinstance(written, dict):
            raise ValueError("write a table, which starts with the line [sources.NAME.catch_up], or false.")
        _check_identity(sender)
        table = convert(written, _Table)
        vendor = VENDORS.get(sender.name)
        types = _types(table.types, vendor)
        every = _every(table.every)
        if vendor is None:
            if unused := sorted(written.keys() - {"types", "every"}):
                raise ValueError(
                    f'remove "{unused[0]}", which only these senders take: {", ".join(VENDORS)}. '
                    "For another, write a function with @app.catch_up."
                )
            return CatchUp(types=types, every=every)
        return CatchUp(
            secret=_secret(table.secret.strip(), sender, vendor),
            endpoint=_endpoint(table.endpoint.strip().strip("/"), vendor),
            types=types,
            every=every,
            api_url=_api_url(table.api_url.strip().rstrip("/") or vendor.api_url),
        )


def _check_identity(sender: Sender) -> None:
    """Raise ValueError if a listed event could not be matched with its delivery, since each would then run twice."""
    if not plain_ids(sender):
        raise ValueError(
            f"deliveries of {sender.name} have no id that a listed event could match, so each would run twice. "
            'If their bodies hold one, declare it for this source, as in id = "body:event_id".'
        )


def _secret(name: str, sender: Sender, vendor: Vendor) -> str:
    # An API key pasted here by mistake has mixed case, a colon or over 40 characters. The error must not quote it.
    if not re.fullmatch("[a-z][a-z0-9_-]{0,39}|[A-Z][A-Z0-9_-]{0,39}", name):
        raise ValueError(
            f'secret: write the name of a handler secret, such as secret = "{sender.name}_api_key", and never the '
            f"API key. Then give `inbox handler-secret set {sender.name}_api_key` {vendor.permission}."
        )
    return name


def _endpoint(endpoint: str, vendor: Vendor) -> str:
    if re.fullmatch(vendor.endpoint_form, endpoint, re.ASCII):
        return endpoint
    if not vendor.endpoint_form:
        raise ValueError(f"endpoint: remove it. {vendor.title} lists the events of the whole account.")
    raise ValueError(f'endpoint: write {vendor.title}\'s name for the webhook, such as "{vendor.endpoint_example}".')


def _types(written: Texts, vendor: Vendor | None) -> tuple[str, ...]:
    types = tuple(name.strip() for name in each(written))
    if not all(re.fullmatch(r"[^,*]+\*?|\*", name) for name in types):
        raise ValueError('types: write a list of types or prefixes, such as ["invoice.paid", "customer.*"].')
    if vendor and vendor.needs_types and (not types or "*" in "".join(types)):
        raise ValueError('types: name in full each type that the endpoint subscribes to, as in ["user.created"].')
    return types


def _every(written: object) -> float:
    with within("every"):
        every = units.seconds(str(written))
        if not _SHORTEST_EVERY <= every <= _LONGEST_EVERY:
            raise ValueError('write a duration from "1m" to "24h".')
    return every


def _api_url(url: str) -> str:
    with within("api_url"):
        parts = urlsplit(url)
        if not (is_private_url(parts) and parts.port != 0) or re.search(r"[^!-~]|[@?#]", url):
            raise ValueError("write an https URL with no password or query. Plain http is only for this machine.")
    return url
