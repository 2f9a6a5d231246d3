"""Bodies to send, and events to find. Ids and words are random, or they would compress too well."""

import json
import random
import string
import time
from base64 import b64encode
from collections.abc import Callable
from typing import Any
from urllib.parse import urlencode

from msgspec.structs import replace

from benchmarks.billing import Item
from webhook_inbox.aws.dynamodb import attributes
from webhook_inbox.config import Config
from webhook_inbox.model import lifecycle, retention
from webhook_inbox.model.event import new_event
from webhook_inbox.model.event_jobs import EventJobs
from webhook_inbox.runtime.store import compress

_random = random.Random(1)
_WORDS = ["".join(_random.choices(string.ascii_lowercase, k=_random.randint(2, 10))) for _ in range(5000)]


def _id(prefix: str, length: int = 24) -> str:
    return f"{prefix}_{''.join(_random.choices(string.ascii_letters + string.digits, k=length))}"


def _words(count: int) -> str:
    return " ".join(_random.choices(_WORDS, k=count))


def _line(now: int) -> dict[str, Any]:
    return {
        "id": _id("il"),
        "object": "line_item",
        "amount": _random.randint(100, 99_999),
        "currency": "usd",
        "description": _words(5),
        "discountable": True,
        "discounts": [],
        "metadata": {},
        "period": {"end": now + 2_592_000, "start": now},
        "pricing": {"price_details": {"price": _id("price"), "product": _id("prod", 14)}, "type": "price_details"},
        "quantity": 1,
        "taxes": [],
    }


def _invoice(now: int, lines: int) -> dict[str, Any]:
    invoice, link = _id("in"), f"{_id('acct', 16)}/{_id('live', 90)}"
    amounts = ("amount_due", "amount_paid", "subtotal", "subtotal_excluding_tax", "total", "total_excluding_tax")
    unset = "application customer_phone customer_shipping default_source description due_date footer receipt_number"
    return {
        "id": invoice,
        "object": "invoice",
        "account_country": "US",
        "account_name": _words(2),
        **dict.fromkeys(amounts, _random.randint(100, 99_999)),
        **dict.fromkeys(unset.split()),
        "amount_remaining": 0,
        "attempt_count": 1,
        "automatic_tax": {"enabled": False, "liability": None, "status": None},
        "billing_reason": "subscription_cycle",
        "collection_method": "charge_automatically",
        "created": now - 3600,
        "currency": "usd",
        "customer": _id("cus", 14),
        "customer_address": {"city": _words(1), "country": "US", "line1": _words(3), "postal_code": "12345"},
        "customer_email": "customer@example.com",
        "customer_name": _words(2),
        "hosted_invoice_url": f"https://invoice.example.com/i/{link}",
        "invoice_pdf": f"https://pay.example.com/invoice/{link}/pdf",
        "lines": {"object": "list", "data": [_line(now) for _ in range(lines)], "has_more": False},
        "livemode": True,
        "metadata": {"order": _id("order", 10)},
        "number": _id("INV", 12),
        "parent": {"subscription_details": {"subscription": _id("sub")}, "type": "subscription_details"},
        "status": "paid",
        "status_transitions": {"finalized_at": now - 5, "paid_at": now, "voided_at": None},
    }


def stripe_event(type: str = "invoice.paid", lines: int = 1) -> bytes:
    """Return a body shaped and indented like Stripe's. With one invoice line it is 3 KB."""
    now = int(time.time())
    event = {
        "id": _id("evt"),
        "object": "event",
        "api_version": "2025-03-31.basil",
        "created": now,
        "data": {"object": _invoice(now, lines)},
        "livemode": True,
        "pending_webhooks": 1,
        "request": {"id": None, "idempotency_key": None},
        "type": type,
    }
    return json.dumps(event, indent=2).encode()


def _holding(lines: object) -> bytes:
    event = {"id": _id("evt"), "type": "invoice.paid", "data": {"object": {"lines": {"data": lines}}}}
    return json.dumps(event, separators=(",", ":"), ensure_ascii=False).encode()


# Each function makes a body of about the size that it is given, with its bulk at `data.object.lines.data`.
SHAPES: dict[str, Callable[[int], bytes]] = {
    "invoice lines": lambda size: _holding([_line(0) for _ in range(size // 365)]),
    "one long text": lambda size: _holding([{"description": _random.randbytes(size // 2).hex()}]),
    "Japanese text": lambda size: _holding(
        [{"description": "".join(map(chr, _random.choices(range(0x3041, 0x3097), k=100)))} for _ in range(size // 320)]
    ),
    "small numbers": lambda size: _holding(_random.choices(range(100, 1000), k=size // 4)),
}


def _rows(size: int) -> list[tuple[str, str]]:
    return [(_id("sku", 12), _words(8)) for _ in range(1 + size // 110)]


def _xml(size: int) -> bytes:
    lines = "".join(f"<line><sku>{sku}</sku><note>{note}</note></line>" for sku, note in _rows(size))
    return f"<order>{lines}</order>".encode()


def _json_lines(size: int) -> bytes:
    return "".join(json.dumps({"sku": sku, "note": note}) + "\n" for sku, note in _rows(size)).encode()


def _form(size: int) -> bytes:
    """Return a form of about this size. A form may have only 10,000 fields, so a large one has long values."""
    notes = {f"note{number}": _words(1 + size // 7200) for number in range(min(1000, size // 20))}
    return urlencode({"sku": _id("sku"), **notes}).encode()


def _with_a_file(size: int) -> bytes:
    part = b'--b\r\nContent-Disposition: form-data; name="%b"%b\r\n\r\n%b\r\n'
    file = part % (b"note", b'; filename="scan.pdf"', _random.randbytes(size - 200))
    return part % (b"sku", b"", _id("sku").encode()) + file + b"--b--\r\n"


# Each function makes a body of about the size that it is given, with a `sku` to keep.
FORMATS: dict[str, Callable[[int], bytes]] = {
    "application/xml": _xml,
    "application/x-ndjson": _json_lines,
    "application/x-www-form-urlencoded": _form,
    "multipart/form-data; boundary=b": _with_a_file,
}


def finished(config: Config, number: int, *, failed: bool = False) -> Item:
    """Return a finished event of the source "payments", as the table holds it."""
    then, body = time.time() - 60 - number, compress(stripe_event().replace(b"customer@", b"person%d@" % number))
    record = replace(new_event("payments", f"evt_{number}", then, config.shards), body=body)
    if not failed:
        record = retention.start(replace(record, status="done", finished_at=then), then, config.retention)
    [job] = EventJobs.new(record).jobs.values()
    if failed:
        job = lifecycle.fail(job, then, "it ran out of attempts")
    return attributes.encode(replace(job, rev="1")) | {"body": {"B": b64encode(body).decode()}}


def batch(events: int) -> bytes:
    """Return a batch of events shaped like SendGrid's."""
    items = (
        {
            "email": "customer@example.com",
            "event": "delivered",
            "sg_event_id": _id("sg"),
            "sg_message_id": _id("message", 60),
            "response": _words(8),
            "timestamp": int(time.time()),
        }
        for _ in range(events)
    )
    return json.dumps(list(items)).encode()
