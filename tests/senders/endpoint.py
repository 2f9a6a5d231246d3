"""One source at the level of the engine: a sender, a key, and both directions."""

import json
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding
from msgspec.structs import replace

from webhook_inbox.senders import Delivery, Key, Refused, receive
from webhook_inbox.senders.compose.sign import compose
from webhook_inbox.senders.declare import catalogue
from webhook_inbox.senders.verify.keys import generate_key, local_certificates

NOW = 1_800_000_000
URL = "https://hooks.example.com/in/source"
NAMES = list(catalogue.builtin())


class Endpoint:
    def __init__(self, name, secret=None, *, parts=None, own=None, now=NOW, **overrides):
        self.sender = catalogue.resolve(name, overrides, {name: own} if own else {})
        self.key = generate_key(self.sender) if secret is None else Key("key", secret, parts or {})
        self.now = now

    def compose(self, body=None, **options):
        if isinstance(body, dict | list):
            body = json.dumps(body).encode()
        return compose(self.sender, self.key, **{"url": URL, "now": self.now, "body": body, **options})

    def receive(self, delivery, after=0):
        return receive(self.sender, delivery, [self.key], self.now + after, local_certificates([self.key]))

    def refusal(self, delivery, after=0):
        try:
            self.receive(delivery, after)
        except Refused as refused:
            return refused.reason
        return None

    def arrival(self, delivery):
        (only,) = self.receive(delivery).events
        return only

    def events(self, body, **options):
        return self.receive(self.compose(body, **options)).events


def post(body, headers=(), *, url=URL, method="POST"):
    url, _, query = url.partition("?")
    headers = {name.lower(): value for name, value in dict(headers).items()}
    return Delivery(method, headers, body.encode() if isinstance(body, str) else body, url, query)


def with_headers(delivery, headers):
    """None removes a header."""
    merged = delivery.headers | {name.lower(): value for name, value in headers.items()}
    return replace(delivery, headers={name: value for name, value in merged.items() if value is not None})


def real_certificates(name):
    """An authority's public certificates, in DER, from the lowest up."""
    pem = (Path(__file__).parent / "certificates" / f"{name}.pem").read_bytes()
    return [each.public_bytes(Encoding.DER) for each in x509.load_pem_x509_certificates(pem)]


def with_json(delivery, change):
    data = json.loads(delivery.body)
    change(data)
    return replace(delivery, body=json.dumps(data).encode())
