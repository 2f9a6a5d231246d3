"""How a sender signs and labels its deliveries, as data. docs/reference/sender-declarations.md explains each field."""

import re
from functools import cache
from typing import Literal

from msgspec import Struct

from webhook_inbox.senders.declare.templates import Field, Texts, compared_fields, each, fields_of, parse_text

Algorithm = Literal[
    "hmac-sha1",
    "hmac-sha256",
    "hmac-sha512",
    "ed25519",
    "ed25519-sha256",
    "ecdsa-sha256",
    "rsa-sha1",
    "rsa-sha256",
    "sha1",
    "sha256",
    "jwt-hs256",
    "jwt-rs256",
    "jwt-es256",
    "token",
    "basic",
]
Encoding = Literal["hex", "base64", "base64url"]
KeyForm = Literal["text", "hex", "base64", "whsec", "whpk", "pem", "sha1"]
TimeFormat = Literal["seconds", "milliseconds", "iso"]
ReusedId = Literal["refuse", "add-type", "add-time"]

# A sender signs once for each live key, and none keeps this many. Each try can cost a public-key operation.
MAX_ELEMENTS = 16


class Handshake(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """A request that tests the endpoint and is no event."""

    when: Texts
    method: Literal["GET", "HEAD", "OPTIONS", "POST"] = "POST"
    signed: bool = True
    status: int = 200
    reply: str = ""
    reply_type: str = "text/plain"
    reply_header: str = ""  # carries the reply in place of the body
    visit: str = ""  # where it names a URL that confirms the subscription
    offers_key: str = ""  # where it holds the key with which events will be signed

    @property
    def keyed_fields(self) -> list[Field]:
        """What it signs for anyone who asks."""
        pieces = () if self.signed else parse_text(self.reply)
        return [piece for piece in pieces if isinstance(piece, Field) and "hmac" in piece.filters]


class Signer(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """Where to find the key with which a sender signs for all of its customers. By default, in a token's x5c."""

    key_set: str = ""  # the URL of a JSON Web Key Set
    certificate: str = ""  # where the request names the URL of one
    urls: tuple[str, ...] = ()  # how that URL may start
    issuers: tuple[str, ...] = ()  # how the URL of its issuer's certificate may start
    root: str = ""  # the SHA-256 of the only root; by default, any that the system trusts
    names: tuple[str, ...] = ()  # the certificate's common name is one of these, where * is any text
    extensions: tuple[str, ...] = ()  # an OID that each certificate must have, from the leaf up


class Sender(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    name: str
    methods: tuple[Literal["GET", "POST", "PUT", "PATCH", "DELETE"], ...] = ("POST",)
    content_type: str = ""  # outranks the header, which no signature covers
    subpaths: tuple[str, ...] = ()  # what the sender may add to the source's URL

    algorithm: Algorithm = "hmac-sha256"
    signature: Texts = ()
    separator: str = ""
    prefix: str = ""
    encoding: Encoding = "hex"
    message: Texts = "{body}"  # of several, any may be what was signed
    single_use: bool = False  # The message may cover nothing of the body, so a signature is good for one event.
    requires: Texts = ()
    any_port: bool = False
    key_form: KeyForm | tuple[KeyForm, ...] = "text"
    parts: tuple[str, ...] = ()
    signer: Signer | None = None  # The source's key then names its account.

    timestamp: Texts = ()
    timestamp_format: TimeFormat = "seconds"
    # Five minutes is what Stripe, Slack and Standard Webhooks allow for clocks that disagree.
    window: float | None = 300.0

    id: Texts = ()
    unique_id: bool = False  # A known id is a duplicate, whatever its type.
    reused_id: ReusedId = "refuse"  # Otherwise, this says what becomes of another event that has a known id.
    unique_body: bool = False  # known to hold an id or a time, so that equal bodies are one event
    volatile: tuple[str, ...] = ()  # fields that change between retries, left out of the body's hash
    deduplicate: bool = True
    type: Texts = ()
    occurred_at: Texts = ()
    headers: tuple[str, ...] = ()
    credentials: tuple[str, ...] = ()  # fields blanked before the body is stored
    inner: tuple[tuple[str, str], ...] = ()  # the path and the encoding of each field that holds a document
    batch: Texts = ()
    envelope: bool = False  # each item of a batch keeps what surrounds it
    joins: tuple[str, ...] = ()  # "contacts.wa_id = from": of that list in the envelope, an item keeps its own entry

    status: int = 200
    reply: str = ""
    reply_type: str = "text/plain"
    outage_status: int = 503
    refusal_status: int = 401
    # The most common limit among the senders that state one.
    deadline: float = 10.0
    probes: bool = False  # sends bad signatures on purpose
    handshakes: tuple[Handshake, ...] = ()

    # Other schemes of the same sender. The first whose `when` holds and whose form the key has replaces this.
    variants: tuple["Sender", ...] = ()
    when: Texts = ()

    @property
    def schemes(self) -> tuple["Sender", ...]:
        return (*self.variants, self)

    def elements(self, header: str) -> list[str]:
        """The first few elements of a header that holds several. Spaces around them do not matter."""
        pieces = header.split(self.separator.strip() or " ", MAX_ELEMENTS) if self.separator else [header]
        return [piece.strip() for piece in pieces[:MAX_ELEMENTS]]

    def route_of(self, path: str) -> str | None:
        """Return the name of the declared sub-path that `path` matches in any letter case, or None."""
        for pattern in self.subpaths:
            if re.fullmatch(re.escape(pattern).replace(r"\*", "[^/]+"), path, re.IGNORECASE):
                return _route_name(pattern)
        return None

    def path_for(self, route: str) -> str:
        """Return an example of the sub-path that is named `route`. Raises ValueError if there is none."""
        paths = {_route_name(pattern): pattern.replace("*", "1") for pattern in self.subpaths}
        if route not in paths:
            raise ValueError(f'{self.name} has no event "{route}". It has: {", ".join(paths)}.')
        return paths[route]

    @property
    def all_parts(self) -> tuple[str, ...]:
        """The parts that a key must have, and those that only a variant needs."""
        return tuple(dict.fromkeys(name for scheme in (self, *self.variants) for name in scheme.parts))

    @property
    def id_with_type(self) -> str:
        """The `id` to declare where events of several types share one."""
        first = (next(iter(each(texts)), "body|sha256") for texts in (self.id, self.type))
        return ":".join(text if "{" in text else f"{{{text}}}" for text in first)

    @property
    def uses_token(self) -> bool:
        return self.algorithm in ("token", "basic")

    @property
    def uses_jwt(self) -> bool:
        return self.algorithm.startswith("jwt-")

    @property
    def body_is_jwt(self) -> bool:
        """Whether the payload is the claims of a token in the body."""
        return self.uses_jwt and any(field.kind == "body" for field in fields_of(self.signature))

    @property
    def covered(self) -> tuple[Field, ...]:
        """The values that cannot change without breaking the signature."""
        if self.uses_jwt:
            return _covered_by_claims(self.requires) + (Field("body"),) * self.body_is_jwt
        return _covered_by_message(self.message, self.requires)

    @property
    def signs_url(self) -> bool:
        return any(field.kind == "url" for scheme in self.schemes for field in scheme.covered)

    @property
    def signs_items(self) -> bool:
        """Whether each item of a batch carries a signature of its own."""
        in_body = bool(self.batch) and any(field.kind == "body" for field in fields_of(self.signature))
        return in_body and not self.uses_jwt


def _route_name(pattern: str) -> str:
    """Name a sub-path by its fixed segments: packages/*/deliver is "packages.deliver"."""
    return ".".join(step for step in pattern.split("/") if step != "*")


@cache
def _covered_by_claims(requires: Texts) -> tuple[Field, ...]:
    return tuple(_whole(value) for field, value in compared_fields(requires) if field.kind == "claim")


@cache
def _covered_by_message(message: Texts, requires: Texts) -> tuple[Field, ...]:
    signed = fields_of(message)
    lines = [Field("body", name) for field in signed if field.kind == "lines" for name in field.name.split()]
    in_url = [_whole(value) for field, value in compared_fields(requires) if field.kind == "query"]
    forms = [Field("form") for field in signed if field.kind == "payload"]  # That field is the whole of its form.
    return (*signed, *lines, *forms, *(in_url if Field("url") in signed else ()))


def _whole(field: Field) -> Field:
    """What covers a value's hash covers the value."""
    return Field(field.kind, field.name) if field.filters == ("sha256",) else field
