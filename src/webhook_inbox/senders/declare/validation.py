"""Refuses a declaration that could not work, would let a forged request pass, or would leak a key."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from webhook_inbox.errors import ConfigError, suggest
from webhook_inbox.payload import ENCODINGS, check_path
from webhook_inbox.senders.declare.declaration import Sender
from webhook_inbox.senders.declare.templates import (
    Field,
    Texts,
    compared_fields,
    each,
    fields_in_text,
    fields_of,
    fields_read_by,
    parse_conditions,
    parse_templates,
)
from webhook_inbox.senders.extract.batches import JOIN
from webhook_inbox.senders.extract.fields import FILTERS, KEYED_FILTERS
from webhook_inbox.senders.verify.algorithms import DIGESTS, is_asymmetric, uses_public_key
from webhook_inbox.senders.verify.fixed_urls import START

_REQUEST = ("header", "body", "query")
_LABELS = ("id", "type", "occurred_at", "tenant")
_CREDENTIAL_HEADERS = ("authorization", "cookie", "proxy-authorization", "x-api-key")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`~-]+", re.ASCII)
_SUBPATH = re.compile(r"(\*|[\w.-]+)(/(\*|[\w.-]+))*")

# A check yields each problem as the declaration's key that is at fault, and what to do about it.
_Problems = Iterator[tuple[str, str]]


def validate(sender: Sender) -> None:
    """Raise ConfigError for the first problem found. The syntax is checked first, since the other checks rely on it."""
    security = (_coverage, _claims, _keys, _signer)
    for check in (_syntax, _signature, *security, _labels, _inner, _batch, _replies, _handshakes):
        for key, problem in check(sender):
            raise ConfigError(f'"{key}": {problem}')


def signs_what_is_compared(sender: Sender) -> bool:
    """Whether the signature covers what tells apart events with one id: the type, and with add-time the time."""
    if sender.uses_token:  # A captured token already lets anyone send any event, so nothing more is at risk.
        return True
    labels = [sender.type]
    if sender.reused_id == "add-time":
        labels.append(sender.occurred_at)
    return all(_is_covered(sender, field) for label in labels for field in fields_read_by(label))


def signs_tenant(sender: Sender) -> bool:
    """Whether a captured request cannot be sent again as another tenant's."""
    return all(_is_covered(scheme, field) for scheme in sender.schemes for field in fields_read_by(scheme.tenant))


def _syntax(sender: Sender) -> _Problems:
    for key in ("signature", "timestamp", "message", *_LABELS, "when", "requires", "handshakes", "reply", "prefix"):
        try:
            for field in _fields(sender, key):
                _check_field(sender, field)
        except (ValueError, re.error) as error:
            yield key, str(error)
    for key, paths in (
        ("batch", each(sender.batch)),
        ("credentials", sender.credentials),
        ("volatile", sender.volatile),
        ("inner", tuple(path for path, _ in sender.inner)),
    ):
        try:
            for path in paths:
                check_path(path)
        except ValueError as error:
            yield key, str(error)


def _fields(sender: Sender, key: str) -> list[Field]:
    """Return every field that one key of the declaration mentions."""
    if key in ("reply", "prefix"):
        return fields_in_text(getattr(sender, key))
    if key in ("when", "requires"):
        return _fields_in_conditions(getattr(sender, key))
    if key != "handshakes":
        return fields_read_by(getattr(sender, key))
    fields = []
    for handshake in sender.handshakes:
        fields += fields_in_text(handshake.reply)
        fields += fields_of(tuple(place for place in (handshake.visit, handshake.offers_key) if place))
        fields += _fields_in_conditions(handshake.when)
    return fields


def _fields_in_conditions(texts: Texts) -> list[Field]:
    fields = []
    for condition in parse_conditions(texts):
        fields.append(condition.field)
        if condition.operator != "~":
            fields += fields_in_text(condition.operand)
    return fields


def _check_field(sender: Sender, field: Field) -> None:
    known = [*FILTERS, *KEYED_FILTERS]
    for name in set(field.filters).difference(known):
        raise ValueError(f'there is no filter "{name}".{suggest(name, known)}')
    if field.kind == "header" and not all(map(_HEADER_NAME.fullmatch, field.names)):
        raise ValueError(f'"{field.name}" is not a header\'s name. Write it as in "header:X-Signature".')
    if field.element and field.kind != "header":
        raise ValueError(f'only a header has [elements]. Write "{field.kind}:{field.name}.{field.element}".')
    if field.element and not sender.separator:
        raise ValueError(f'[{field.element}] needs the text between elements, such as separator = ",".')
    if field.kind == "part" and field.name not in sender.parts:
        raise ValueError(f'the key has no part "{field.name}". Add it: parts = ["{field.name}"].')
    if field.kind == "claim" and not sender.uses_jwt:
        raise ValueError('only a signed token has claims. Set an algorithm such as "jwt-rs256".')
    if field.kind == "body" and field.name:
        check_path(field.name)
        if "*" in field.name:
            raise ValueError(f'"{field.name}" must name one value. Write an index in place of the *.')


def _signature(sender: Sender) -> _Problems:
    if not sender.signature:
        yield "signature", 'say where it arrives, as in signature = "header:X-Signature".'
    for key in ("signature", "timestamp"):
        for text in each(getattr(sender, key)):
            is_whole_body = key == "signature" and text == "body"
            is_claim = key == "timestamp" and text.startswith("claim:")
            if sender.uses_jwt and (is_whole_body or is_claim):
                continue
            if "{" in text or " if " in text or not all(_is_plain(field) for field in fields_of(text)):
                yield key, 'name one value of the request: "header:NAME", "body:PATH" or "query:NAME".'
    if not sender.message or len(parse_templates(sender.message)) < len(each(sender.message)):
        yield "message", "it cannot be left out, or have a condition. Use a variant."
    if any(field.kind != "part" for field in _fields(sender, "prefix")):
        yield "prefix", 'it may hold only a part of the key, as in "{part:public_key}|".'
    if not all(map(_SUBPATH.fullmatch, sender.subpaths)):
        yield "subpaths", 'write each without a slash at either end, as in "packages/*/deliver".'
    if not sender.methods:
        yield "methods", 'name at least one, as in methods = ["POST"].'
    if sender.window is not None and sender.window <= 0:
        yield "window", 'no delivery could arrive in time. Write a duration, such as "5m".'
    if sender.deadline <= 0:
        yield "deadline", 'write how long the sender waits, such as "10s".'


def _is_plain(field: Field) -> bool:
    """Whether the field names one required value of the request, with no filter."""
    return field.kind in _REQUEST and bool(field.name) and not field.filters and not field.optional


def _coverage(sender: Sender) -> _Problems:
    if sender.uses_token:
        if sender.timestamp:
            yield "timestamp", "a token signs no time. Remove it, or use occurred_at."
    elif not sender.uses_jwt:
        for message in each(sender.message):
            yield from _message(replace(sender, message=message))


def _message(sender: Sender) -> _Problems:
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
    """Whether the signature covers the field itself, or a part of the body that contains it."""
    steps = field.name.split(".")
    parents = [Field("body", ".".join(steps[:length])) for length in range(len(steps))]
    in_signed_body = field.kind == "body" and any(parent in sender.covered for parent in parents)
    return field.kind == "claim" or field in sender.covered or in_signed_body


def _claims(sender: Sender) -> _Problems:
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


def _signer(sender: Sender) -> _Problems:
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
    if signer.certificate and not (signer.urls and all(map(_is_plain, fields_of(signer.certificate)))):
        yield "signer", "certificate names one value of the request, and urls says how that URL may start."
    starts = list(signer.urls)
    if signer.key_set:
        starts.append(signer.key_set.rpartition("/")[0] + "/")
    are_well_formed = all(re.fullmatch(START, url) for url in (*starts, *signer.issuers))
    if not are_well_formed or any(url.startswith("http:") for url in starts):
        yield "signer", 'each URL needs https, a fixed domain and a slash after it, as in "https://example.com/keys/".'
    if not (signer.key_set or signer.names or (signer.root and signer.extensions)):
        yield "signer", "any certificate would pass. Give its names, or a root and extensions."


def _keys(sender: Sender) -> _Problems:
    forms = set(each(sender.key_form))
    if not forms or (uses_public_key(sender) and forms & {"text", "sha1", "whsec"}):
        yield "key_form", f'say how the {sender.algorithm} key is written: "pem", "hex" or "base64".'
    if forms & {"pem", "whpk"} and not uses_public_key(sender):
        yield "algorithm", "anyone may hold a public key, so it cannot be a shared key. Change key_form too."
    if sender.uses_token and sender.separator:
        yield "separator", "it would let one request guess many tokens. Remove it."


def _labels(sender: Sender) -> _Problems:
    carriers = fields_of(sender.signature)
    for key in _LABELS:
        for field in fields_of(getattr(sender, key)):
            if field.kind == "claim" and sender.body_is_jwt:
                yield key, f'the claims are the payload here. Write "body:{field.name}".'
            is_carrier = field in carriers and not sender.body_is_jwt
            if field.kind in ("secret", "part") or is_carrier or set(field.filters) & set(KEYED_FILTERS):
                yield key, "this would store a key or a signature. Name another value."
            if field.kind == "message" and field.filters != ("sha256",):
                yield key, 'this would store what is signed. Write "message|sha256".'
    private = {*_CREDENTIAL_HEADERS, *(name for field in carriers for name in field.names)}
    for name in sender.headers:
        if name.lower() in private or "signature" in name.lower():
            yield "headers", f"{name} holds a credential or a signature, which is never stored. Remove it."


def _inner(sender: Sender) -> _Problems:
    for path, encoding in sender.inner:
        if encoding not in (*ENCODINGS, "jwt"):
            yield "inner", f'say what "{path}" holds with one of: {", ".join(ENCODINGS)}, jwt.'
    if sender.inner and sender.signs_items:
        yield "inner", "it is decoded after verification, but each item of this batch has its own signature. Remove it."


def _batch(sender: Sender) -> _Problems:
    for path in each(sender.batch):
        if "*" not in path.split("."):
            yield "batch", f'"{path}" names no items. End it in a *, as in "{path}.*".'
    if sender.batch and sender.deduplicate:
        for text in each(sender.id):
            if not any(field.kind in ("body", "message", "random") for field in fields_of(text)):
                fix = "Name a field of the item, or write id = []."
                yield "id", f'"{text}" is the same for every item of a batch. {fix}'
    for text in sender.joins:
        if not (sender.envelope and re.fullmatch(JOIN, text)):
            yield "joins", 'write each as in "contacts.wa_id = from", and set envelope = true.'


def _replies(sender: Sender) -> _Problems:
    if not (sender.outage_status in (408, 409, 423, 429) or 500 <= sender.outage_status < 600):
        yield "outage_status", "write one that makes the sender try again, such as 503 or 429."
    for field in _fields(sender, "reply"):
        if field.kind not in _REQUEST or set(field.filters) & set(KEYED_FILTERS):
            yield "reply", "it may hold only values of the request, and nothing made with the key."
    if not 200 <= sender.status < 300:
        yield "status", "a stored event is answered with a success. Write 200, 202 or 204."
    if not 400 <= sender.refusal_status < 500:
        yield "refusal_status", "write one that says the request was at fault, such as 401 or 403."


def _handshakes(sender: Sender) -> _Problems:
    for handshake in sender.handshakes:
        if not handshake.when:
            yield "handshakes", 'each needs a condition, as in when = "body:type = url_verification".'
        for field in fields_in_text(handshake.reply):
            if field.kind not in _REQUEST:
                yield "handshakes", f"a reply may hold only values of the request. Remove {{{field.kind}}}."
            if handshake.offers_key and set(field.filters) & set(KEYED_FILTERS):
                yield "handshakes", "one that offers the key is answered without a key. Remove the filter."
        if any("hmac" in field.filters[1:] for field in handshake.keyed_fields):
            yield "handshakes", "an unsigned one signs the challenge only as it came. Make hmac the first filter."
        if handshake.visit and not (handshake.signed and sender.signer and sender.signer.urls):
            yield "handshakes", "only a signed one may name a URL to visit, and only under the signer's urls."
        if handshake.offers_key and handshake.signed:
            yield "handshakes", "one that offers the key cannot be checked. Add signed = false."
