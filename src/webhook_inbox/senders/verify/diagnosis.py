"""Names the likely mistake behind a refused delivery, by undoing each common mistake in turn and verifying again."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice, permutations

from msgspec import Struct
from msgspec.structs import replace

from webhook_inbox import units
from webhook_inbox.payload.errors import Unreadable
from webhook_inbox.payload.json_body import text_of
from webhook_inbox.payload.json_text import load_json
from webhook_inbox.senders.declare import catalogue
from webhook_inbox.senders.declare.declaration import Sender
from webhook_inbox.senders.declare.templates import each, fields_of
from webhook_inbox.senders.engine import receive
from webhook_inbox.senders.extract.batches import MAX_BATCH
from webhook_inbox.senders.types import Certificates, Delivery, Key, Refused
from webhook_inbox.senders.verify.algorithms import decode, uses_public_key
from webhook_inbox.senders.verify.keys import check_key, local_certificates
from webhook_inbox.senders.verify.verification import readers_of, signed_at

# At most this many orders of the query's parameters are tried, which is every order of five.
_MAX_ORDERS = 120


class _Case(Struct, frozen=True):
    sender: Sender
    delivery: Delivery
    keys: Sequence[Key]
    now: float
    certificates: Certificates

    def refusal(self) -> str | None:
        try:
            receive(self.sender, self.delivery, self.keys, self.now, self.certificates)
        except Refused as refused:
            return refused.reason
        return None


# A guess is the case with one possible mistake undone, and the explanation to give if it then verifies.
_Guesses = Iterator[tuple[_Case, str]]


def explain(
    sender: Sender,
    delivery: Delivery,
    keys: Sequence[Key],
    now: float,
    other_keys: Mapping[str, Sequence[Key]],
    certificates: Certificates | None = None,
) -> str | None:
    """Say why a delivery is refused, or return None if it verifies. The text never holds a key or a signature."""
    case = _Case(sender, delivery, keys, now, certificates or local_certificates(keys))
    reason = case.refusal()
    if reason is None:
        return None
    if reason in ("no_key", "unsigned", "malformed", "mismatch"):
        mistakes = (_schemes, _bodies, _urls, _requirements, _senders)
        for guess, meaning in chain(_keys(case, other_keys), *(guesses(case) for guesses in mistakes)):
            if guess.refusal() in (None, "stale"):
                return meaning
    if reason == "stale":
        return _stale(case)
    if reason == "no_key":
        return _no_key(case)
    return _plain(case, reason)


def _keys(case: _Case, other_keys: Mapping[str, Sequence[Key]]) -> _Guesses:
    def with_secrets(secrets: list[str]) -> _Case:
        return replace(case, keys=[replace(key, secret=new) for key, new in zip(case.keys, secrets, strict=True)])

    secrets = [key.secret for key in case.keys]
    trimmed = [secret.strip() for secret in secrets]
    yield with_secrets(trimmed), "The key has whitespace at one end. Set it again without."
    yield with_secrets([secret.strip("\"'") for secret in trimmed]), "The key is in quotes. Set it again without."
    for space in ("\n", "\r\n", " "):
        meaning = "The sender's copy of the key ends in whitespace. Enter it there again without."
        yield with_secrets([secret + space for secret in trimmed]), meaning
    meaning = "The key has lost its whsec_ prefix, which is part of it. Set the whole key."
    yield with_secrets(["whsec_" + secret for secret in trimmed]), meaning
    for source, keys in other_keys.items():
        meaning = f'It is signed with the key of source "{source}". Swap the keys, or the URLs at the sender.'
        yield replace(case, keys=keys), meaning


def _schemes(case: _Case) -> _Guesses:
    if not case.sender.algorithm.startswith("hmac-"):
        return
    for key, cause, values in (
        ("key_form", "reads the key in another form", ("text", "base64", "whsec", "hex")),
        ("encoding", "encodes its signature in another way", ("hex", "base64", "base64url")),
        ("algorithm", "uses another hash", ("hmac-sha1", "hmac-sha256", "hmac-sha512")),
    ):
        for value in values:
            change = {key: value}
            variants = tuple(replace(other, **change) for other in case.sender.variants if not uses_public_key(other))
            sender = replace(case.sender, variants=variants, **change)
            yield replace(case, sender=sender), f'The sender {cause}. Set {key} = "{value}" for this source.'


def _bodies(case: _Case) -> _Guesses:
    for body, change in _originals(case.delivery.body):
        meaning = f"The body was rewritten after it was signed: {change}. Pass on the bytes as they arrive."
        yield replace(case, delivery=replace(case.delivery, body=body)), meaning


def _originals(body: bytes) -> Iterator[tuple[bytes, str]]:
    yield body.strip(), "whitespace was added at an end"
    yield body.removeprefix(b"\xef\xbb\xbf"), "a byte-order mark was added"
    for ending in (b"\n", b"\r\n"):
        yield body + ending, "its last line break was removed"
        yield re.sub(rb"\r?\n", ending, body), "its line breaks were changed"
    yield decode(body.decode(errors="replace"), "base64") or body, "it is still base64 (see isBase64Encoded)"
    try:
        data = load_json(text_of(body))
    except Unreadable:
        return
    for indent, separators in ((None, (",", ":")), (None, None), (2, None), (4, None)):
        for escaped in (True, False):
            text = json.dumps(data, indent=indent, separators=separators, ensure_ascii=escaped)
            for spelling in (text, text.replace("/", "\\/")):
                yield spelling.encode(errors="replace"), "its JSON was parsed and written out again"


def _urls(case: _Case) -> _Guesses:
    delivery = case.delivery
    if not case.sender.signs_url:
        return
    origin, path = re.split(r"(?<![:/])(?=/)|$", delivery.url, maxsplit=1)
    hosts = [delivery.headers[name] for name in ("host", "x-forwarded-host") if name in delivery.headers]
    origins = [origin, "http://" + origin.partition("://")[2], *(f"https://{host}" for host in hosts)]
    paths = [path, path + "/", path.rstrip("/"), "/" + path[1:].partition("/")[2]]
    for url in (start + end for start in origins for end in paths):
        meaning = f"The sender signed another URL. Set url = {json.dumps(url)} for this source."
        yield replace(case, delivery=replace(delivery, url=url)), meaning
    for order in islice(permutations(delivery.query.split("&")), _MAX_ORDERS):
        for query in {"&".join(order), "&".join(order).replace("+", "%20"), "&".join(order).replace("%20", "+")}:
            meaning = "The gateway changed the query of the signed URL. Deploy with Gateway=http, or drop the query."
            yield replace(case, delivery=replace(delivery, query=query)), meaning


def _requirements(case: _Case) -> _Guesses:
    signer = case.sender.signer
    would_fetch = signer and (signer.key_set or signer.certificate)
    if not case.sender.uses_jwt or would_fetch:  # A mere guess must not cause a download.
        return
    for scheme in case.sender.schemes:
        required = each(scheme.requires)
        for condition in required:
            sender = replace(scheme, requires=tuple(other for other in required if other != condition), variants=())
            yield replace(case, sender=sender), f"The token's signature is right, but it does not meet `{condition}`."


def _senders(case: _Case) -> _Guesses:
    for name, entry in catalogue.builtin().items():
        # Handshakes are left out, since an unsigned one passes under any key and would make every guess look right.
        sender = replace(entry.sender, handshakes=())
        if name != case.sender.name and not sender.signer:  # A mere guess must not cause a download.
            yield (
                replace(case, sender=sender),
                f'It is signed as {entry.title} signs. Set sender = "{name}" for this source.',
            )


def _stale(case: _Case) -> str:
    reader = readers_of(case.sender, case.delivery, case.keys)[0]
    moment = signed_at(reader) or 0
    if reader.sender.uses_jwt:
        return "The signature is right, but the token has expired or is not yet valid. Check the sender's clock."
    return (
        f"The signature is right, but its time is {units.span(abs(case.now - moment))} "
        f"{'behind' if moment < case.now else 'ahead of'} the clock, and the window is "
        f"{units.span(reader.sender.window or 0)}. Check the clock, or raise `window`. "
        f"For a saved event, give `inbox verify` --at {int(moment)}."
    )


def _no_key(case: _Case) -> str:
    try:
        for key in case.keys:
            check_key(case.sender, key)
    except ValueError as error:
        return f"The key cannot be used: {error}"
    return "The source has no key. Set one."


def _plain(case: _Case, reason: str) -> str:
    sender = case.sender
    place = " or ".join(each(sender.signature))
    needed = [*each(sender.timestamp), *(f"header:{f.name}" for f in fields_of(sender.message) if f.kind == "header")]
    url = ""
    if sender.signs_url:
        url = f" The URL is signed too, and was taken to be {json.dumps(case.delivery.url)}."
    if reason == "mismatch" and sender.signer:
        return f"The key is not the topic, account or app that this names, or {sender.name} did not sign it.{url}"
    if reason == "malformed" and sender.uses_jwt:
        return f"What is at {place} is not a signed token. Check the source's sender."
    return {
        "method": f"{sender.name} sends {' or '.join(sender.methods)}, and this request has another method.",
        "unsigned": f"The request has no signature at {place}. Check that a key is set at the sender.",
        "malformed": f"The signature at {place} is not {sender.prefix}<{sender.encoding}>, or a value that is "
        f"signed is missing or ill-formed ({', '.join(needed or each(sender.message))}). Check the source's sender.",
        "mismatch": "The signature does not match, and no common mistake explains it. Most likely the key is "
        f"another endpoint's, or that of test mode in place of live; or else the body was changed.{url}",
        "too_many": f"The batch is past the limit of {MAX_BATCH:,} events. Have the sender send fewer at once.",
        "unavailable": "The sender's certificate or key set is needed, and could not be fetched from here.",
        "too_large": "The body inflates to more than Lambda can carry. Have the sender post less at once.",
        "too_complex": "The signature is right, but the body defines XML entities.",
        "unreadable": "The signature is right, but the body cannot be parsed, so its credentials cannot be removed.",
    }[reason]
