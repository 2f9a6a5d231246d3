"""How a sender signs and labels its deliveries, as data. docs/reference/sender-declarations.md explains each field."""

import re
from functools import cache
from typing import Literal

from msgspec import Struct

from webhook_inbox.senders.declare.templates import (
    Field,
    Texts,
    compared_fields,
    each,
    fields_in_text,
    fields_of,
)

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

# At most this many signatures in a header are tried, since each can cost a public-key operation. A sender signs once
# for each of its live keys, and none has this many.
MAX_ELEMENTS = 16


class Handshake(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """A request with which a sender tests the endpoint. The receiver answers it, and stores no event."""

    when: Texts
    method: Literal["GET", "HEAD", "OPTIONS", "POST"] = "POST"
    signed: bool = True
    status: int = 200
    reply: str = ""
    reply_type: str = "text/plain"
    reply_header: str = ""
    """The header that carries the reply, if the body does not."""
    visit: str = ""
    """The field that holds a URL to fetch, which confirms the subscription."""
    offers_key: str = ""
    """The field that holds the key with which the sender will sign its events."""

    @property
    def keyed_fields(self) -> list[Field]:
        """The fields that the reply signs with our key, although the caller has proved nothing."""
        if self.signed:
            return []
        return [field for field in fields_in_text(self.reply) if "hmac" in field.filters]


class Signer(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """Where to find the public key of a sender that signs with one key for all of its customers.

    With neither `key_set` nor `certificate`, the certificate chain is read from the x5c header of the request's JWT.
    """

    key_set: str = ""
    """The URL of a JSON Web Key Set."""
    certificate: str = ""
    """The field of the request that holds the URL of the signing certificate."""
    urls: tuple[str, ...] = ()
    """The URL of the signing certificate must start with one of these prefixes."""
    issuers: tuple[str, ...] = ()
    """The URL of the issuer's certificate must start with one of these prefixes."""
    root: str = ""
    """The SHA-256 of the only root certificate to trust. If it is empty, the system's roots are trusted."""
    names: tuple[str, ...] = ()
    """The certificate's common name must match one of these patterns, in which * stands for any text."""
    extensions: tuple[str, ...] = ()
    """The OID of an extension that each certificate must have, in order from the leaf up."""


class Sender(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    name: str
    methods: tuple[Literal["GET", "POST", "PUT", "PATCH", "DELETE"], ...] = ("POST",)
    content_type: str = ""
    """The body is read as this type whatever the Content-Type header says, since no signature covers that header."""
    subpaths: tuple[str, ...] = ()
    """The paths that the sender may add to the source's URL, such as packages/*/deliver."""

    algorithm: Algorithm = "hmac-sha256"
    signature: Texts = ()
    separator: str = ""
    prefix: str = ""
    encoding: Encoding = "hex"
    message: Texts = "{body}"
    """The template of what is signed. If there are several, a signature over any of them passes."""
    single_use: bool = False
    """Whether the message may leave out the body. Each signature is then accepted for only one event."""
    requires: Texts = ()
    any_port: bool = False
    key_form: KeyForm | tuple[KeyForm, ...] = "text"
    parts: tuple[str, ...] = ()
    signer: Signer | None = None
    """With a signer, the source's key is not a secret, but the name of the owner's account at the sender."""

    timestamp: Texts = ()
    timestamp_format: TimeFormat = "seconds"
    # Five minutes is what Stripe, Slack and Standard Webhooks allow for clocks that disagree.
    window: float | None = 300.0

    id: Texts = ()
    unique_id: bool = False
    """Whether an event with a known id is always a duplicate, even if its type differs."""
    reused_id: ReusedId = "refuse"
    """What happens to a different event that has a known id, unless `unique_id` is set."""
    unique_body: bool = False
    """Whether each body is known to hold an id or a time, so that two equal bodies are one event."""
    volatile: tuple[str, ...] = ()
    """The paths of fields that change between retries, and so are left out of the body's hash."""
    deduplicate: bool = True
    type: Texts = ()
    occurred_at: Texts = ()
    tenant: Texts = ()
    """Where an event names the owner's customer. A source keeps this only if its tenants share its key."""
    headers: tuple[str, ...] = ()
    credentials: tuple[str, ...] = ()
    """The paths of fields that are blanked before the body is stored."""
    inner: tuple[tuple[str, str], ...] = ()
    """The path and the encoding of each field that holds another document."""
    batch: Texts = ()
    envelope: bool = False
    """Whether each item of a batch is stored with the rest of the body around it."""
    joins: tuple[str, ...] = ()
    """With "contacts.wa_id = from", an item keeps only the entry of `contacts` whose wa_id equals its own `from`."""

    status: int = 200
    reply: str = ""
    reply_type: str = "text/plain"
    outage_status: int = 503
    refusal_status: int = 401
    # The sender waits this many seconds for a reply. Ten is the most common limit among the senders that state one.
    deadline: float = 10.0
    probes: bool = False
    """Whether the sender sends bad signatures on purpose, to check that they are refused."""
    handshakes: tuple[Handshake, ...] = ()

    # A variant is another signing scheme of the same sender. A delivery is checked by the first variant whose `when`
    # holds and whose `key_form` fits the key, or else by this declaration.
    variants: tuple["Sender", ...] = ()
    when: Texts = ()

    @property
    def schemes(self) -> tuple["Sender", ...]:
        return (*self.variants, self)

    def elements(self, header: str) -> list[str]:
        """Split a header at `separator` into at most MAX_ELEMENTS elements, without the spaces around them."""
        if not self.separator:
            return [header.strip()]
        pieces = header.split(self.separator.strip() or " ", MAX_ELEMENTS)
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
        """The names of the parts that a key may have, including those that only a variant needs."""
        return tuple(dict.fromkeys(name for scheme in (self, *self.variants) for name in scheme.parts))

    @property
    def id_with_type(self) -> str:
        """A template that joins the id and the type, which is suggested when events of several types share an id."""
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
            covered = _covered_by_claims(self.requires)
            return (*covered, Field("body")) if self.body_is_jwt else covered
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
    return tuple(_unhashed(value) for field, value in compared_fields(requires) if field.kind == "claim")


@cache
def _covered_by_message(message: Texts, requires: Texts) -> tuple[Field, ...]:
    signed = fields_of(message)
    lines = [Field("body", name) for field in signed if field.kind == "lines" for name in field.name.split()]
    # `payload` is the only field of its form, so a signature over it covers the whole form.
    forms = [Field("form") for field in signed if field.kind == "payload"]
    covered = [*signed, *lines, *forms]
    if Field("url") in signed:  # A signed URL covers whatever its query parameters are required to equal.
        covered += [_unhashed(value) for field, value in compared_fields(requires) if field.kind == "query"]
    return tuple(covered)


def _unhashed(field: Field) -> Field:
    """Remove a field's sha256 filter, since a signature that covers a value's hash also covers the value."""
    return Field(field.kind, field.name) if field.filters == ("sha256",) else field
