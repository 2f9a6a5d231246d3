"""Find what in a declaration would let a forged request, or another customer's, pass."""

from collections.abc import Iterator

from msgspec.structs import replace

from webhook_inbox.senders.declare.declaration import Sender
from webhook_inbox.senders.declare.templates import (
    Field,
    compared_fields,
    each,
    fields_of,
    fields_read_by,
    parse_conditions,
    parse_templates,
)
from webhook_inbox.senders.verify.algorithms import DIGESTS, is_asymmetric, uses_public_key
from webhook_inbox.senders.verify.fixed_urls import START

REQUEST = ("header", "body", "query")

# Each is the key at fault and what to do about it.
Problems = Iterator[tuple[str, str]]


def weaknesses(sender: Sender) -> Problems:
    for check in (_coverage, _claims, _keys, _signer):
        yield from check(sender)


def is_plain(field: Field) -> bool:
    return field.kind in REQUEST and bool(field.name) and not field.filters and not field.optional


def signs_what_is_compared(sender: Sender) -> bool:
    """Whether a captured request would be refused with another type, or with another time if that is compared."""
    if sender.uses_token:  # Whoever has captured a request has the token, and can send any event.
        return True
    labels = [sender.type, sender.occurred_at] if sender.reused_id == "add-time" else [sender.type]
    return all(_is_covered(sender, field) for label in labels for field in fields_read_by(label))


def _coverage(sender: Sender) -> Problems:
    if sender.uses_token:
        if sender.timestamp:
            yield "timestamp", "a token signs no time. Remove it, or use occurred_at."
        return
    for message in () if sender.uses_jwt else each(sender.message):
        yield from _message(replace(sender, message=message))


def _message(sender: Sender) -> Problems:
    signed = sender.covered
    if sender.single_use and (sender.batch or not sender.deduplicate or Field("timestamp") not in signed):
        yield "single_use", "it needs {timestamp} in the message, and neither a batch nor deduplicate = false."
    if not (_covers_payload(sender) or sender.single_use):
        yield "message", 'it covers nothing of the body, so one signature would fit any event. Add "{body}".'
    if any(field.kind == "message" for field in signed):
        yield "message", "it cannot hold itself. Remove {message}."
    if sender.algorithm in DIGESTS and parse_templates(sender.message)[0][-1] != Field("secret"):
        yield "message", "anyone can make or extend a plain hash, unless the key comes last. End it in {secret}."
    kinds = {field.kind for field in signed}
    if "timestamp" in kinds and not sender.timestamp:
        yield "timestamp", 'the message holds it. Say where it arrives, as in timestamp = "header:X-Timestamp".'
    if "timestamp" not in kinds and not all(_is_covered(sender, field) for field in fields_of(sender.timestamp)):
        yield "timestamp", "nothing signs it. Put {timestamp} in the message, or write timestamp = []."


def _covers_payload(sender: Sender) -> bool:
    return any(field.kind in ("body", "form") and not field.optional for field in sender.covered)


def _is_covered(sender: Sender, field: Field) -> bool:
    steps = field.name.split(".")
    parents = [Field("body", ".".join(steps[:length])) for length in range(len(steps))]
    in_signed_body = field.kind == "body" and any(parent in sender.covered for parent in parents)
    return field.kind == "claim" or field in sender.covered or in_signed_body


def _claims(sender: Sender) -> Problems:
    if not sender.uses_jwt:
        return
    conditions = (each for each in parse_conditions(sender.requires) if each.operator != "no")
    required = {condition.field.name for condition in conditions if condition.field.kind == "claim"}
    covers_query = sender.methods == ("GET",) and Field("url") in sender.covered
    if not (_covers_payload(sender) or covers_query or required >= {"iss", "aud", "exp"}):
        yield (
            "requires",
            'the token would fit any event. Add "claim:NAME = {body|sha256}", or require iss, aud and exp.',
        )
    if sender.message != "{body}" or sender.separator:
        yield "algorithm", "a token says itself what it signs, and comes alone. Remove message and separator."
    if any(field.kind != "claim" for field in fields_of(sender.timestamp)):
        yield "timestamp", 'a token signs only its claims. Name one, as in "claim:iat".'


def _signer(sender: Sender) -> Problems:
    signer = sender.signer
    if signer is None:
        return
    if not is_asymmetric(sender.algorithm):
        yield "signer", f"{sender.algorithm} has no public key to find. Remove it, or change the algorithm."
    named_in = [field for field, value in compared_fields(sender.requires) if value == Field("secret")]
    in_messages = not sender.uses_jwt and all(Field("secret") in fields_of(text) for text in each(sender.message))
    if not (in_messages or any(_is_covered(sender, field) for field in named_in)):
        yield "requires", 'any customer\'s events would pass. Name yours in a signed field: "claim:aud = {secret}".'
    if not signer.certificate and not sender.uses_jwt:
        yield "signer", 'say where the request names its certificate, as in certificate = "header:X-Cert-Url".'
    if signer.certificate and not (signer.urls and all(map(is_plain, fields_of(signer.certificate)))):
        yield "signer", "certificate names one value of the request, and urls says how that URL may start."
    starts = [*signer.urls, *([signer.key_set.rpartition("/")[0] + "/"] if signer.key_set else [])]
    if not all(map(START.fullmatch, [*starts, *signer.issuers])) or any(url.startswith("http:") for url in starts):
        yield "signer", 'each URL needs https, a fixed domain and a slash after it, as in "https://example.com/keys/".'
    if not (signer.key_set or signer.names or (signer.root and signer.extensions)):
        yield "signer", "any certificate would pass. Give its names, or a root and extensions."


def _keys(sender: Sender) -> Problems:
    forms = set(each(sender.key_form))
    if not forms or (uses_public_key(sender) and forms & {"text", "sha1", "whsec"}):
        yield "key_form", f'say how the {sender.algorithm} key is written: "pem", "hex" or "base64".'
    if forms & {"pem", "whpk"} and not uses_public_key(sender):
        yield "algorithm", "anyone may hold a public key, so it cannot be a shared secret. Change key_form too."
    if sender.uses_token and sender.separator:
        yield "separator", "it would let one request guess many tokens. Remove it."
