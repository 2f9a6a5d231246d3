"""Compose the delivery that a sender would send, from the declaration that verifies it."""

import json
import secrets
from collections.abc import Mapping

from msgspec.structs import replace

from webhook_inbox import units
from webhook_inbox.payload.content_types import FORM, JSON, media_type
from webhook_inbox.payload.errors import Unreadable
from webhook_inbox.payload.json_text import opens_json
from webhook_inbox.payload.paths import find
from webhook_inbox.senders.compose.request_builder import RequestBuilder, content_type_of
from webhook_inbox.senders.compose.stand_ins import PRIVATE_PART, certificate_url, token_header
from webhook_inbox.senders.declare.declaration import Sender
from webhook_inbox.senders.declare.templates import Field, each, fields_of, parse_conditions, parse_text
from webhook_inbox.senders.extract.batches import split
from webhook_inbox.senders.extract.fields import FieldReader
from webhook_inbox.senders.extract.times import LARGEST_SECONDS
from webhook_inbox.senders.types import Delivery, Key
from webhook_inbox.senders.verify.algorithms import encode, is_asymmetric, key_bytes, shared_signature
from webhook_inbox.senders.verify.keys import check_secret
from webhook_inbox.senders.verify.verification import signed_readers, usable

# A sample is made at this time to see how the sender writes times. Any time that tells seconds from milliseconds does.
_EXAMPLE_TIME = 1_800_000_000
# A composed JWT lasts an hour, as Google's do.
_TOKEN_SECONDS = 3600


def compose(
    sender: Sender,
    key: Key,
    *,
    url: str,
    now: float,
    type: str | None = None,
    id: str | None = None,
    body: bytes | None = None,
    headers: Mapping[str, str] | None = None,
    occurred_at: float | None = None,
    tenant: str | None = None,
) -> Delivery:
    """Return a signed delivery of `body`, or of a sample with a fresh id. Raises ValueError if none can be made.

    A given body is sent byte for byte, unless the signature, `occurred_at` or `tenant` has to be put in it.
    `headers` are set before signing, and outrank those that would be made.
    """
    url, _, query = url.partition("?")
    given = {name.lower(): value for name, value in (headers or {}).items()}
    failures = []
    for scheme in (sender, *sender.variants):
        if not usable(scheme, key):
            continue
        content_type = _content_type(scheme, body)
        builder = RequestBuilder(scheme, key, url, query, body or b"", content_type, body is None, given=given)
        try:
            if body is None:
                _write_sample(builder, now, type, id)
            else:
                _label(builder, now, type, id)
                if scheme.inner and media_type(content_type) == FORM and opens_json(body):
                    _unlock(builder, "sends a form")
            if occurred_at is not None:
                _date(builder, occurred_at)
            if tenant is not None:
                _name_tenant(builder, tenant)
            return _sign(builder, sender, now)
        except ValueError as error:
            failures.append(error)
    if failures:
        raise failures[0]
    check_secret(sender, key.secret)
    raise ValueError(f"a {sender.name} key also needs its {' and '.join(sender.parts)}. Set that too.")


def _content_type(scheme: Sender, body: bytes | None) -> str:
    if body is None:
        return scheme.content_type or JSON
    if scheme.inner and scheme.content_type:
        # Such a sender's events are stored as JSON, so a body may be given as JSON even if it is sent as a form.
        return scheme.content_type
    return content_type_of(body, scheme.content_type)


def _write_sample(builder: RequestBuilder, now: float, type: str | None, id: str | None) -> None:
    from webhook_inbox.senders.compose import samples  # A caller with its own body does not pay for this import.

    sample = samples.find(builder.sender.name, type)
    # The number is small enough for JavaScript, so that it also serves where a sender's ids are numbers.
    number = 10**14 + secrets.randbelow(10**14)
    id = id or f"sample_{number}"
    builder.is_draft, builder.sample_format = True, sample.format
    builder.write(sample.data(id, now))
    # A sample may hold its type in another field than the first that the declaration names.
    if builder.reader().first(builder.sender.type) != sample.type:
        builder.label(builder.sender.type, sample.type)
    if sample.has_id:
        _label(builder, now, None, id)


def _date(builder: RequestBuilder, occurred_at: float) -> None:
    """Put the event's time where the declaration reads it, in the form that the sender's sample has there."""
    scheme, places = builder.sender, fields_of(builder.sender.occurred_at)
    if not places:
        raise ValueError(f"{scheme.name} does not say when an event occurred. Declare occurred_at, or leave it out.")
    place = next((place for place in places if _first_item(builder).value(place)), places[0])
    if place.kind == "timestamp" or place in fields_of(scheme.timestamp):
        raise ValueError(f"{scheme.name} dates an event by its signature, so occurred_at cannot be set apart.")
    if place.kind == "body":
        _unlock(builder, "puts an event's time in the body")
    value = _written_like(_example(builder, place), occurred_at)
    builder.headers.pop(place.names[0], None)
    items = 1 if scheme.envelope else len(split(scheme, builder.reader().content))
    builder.put(place, *[value] * max(items, 1))


def _name_tenant(builder: RequestBuilder, tenant: str) -> None:
    """Put the tenant in the field where the request has one already, or else in the first that is declared."""
    scheme, places = builder.sender, fields_of(builder.sender.tenant)
    if _first_item(builder).first(scheme.tenant) == tenant:
        return
    place = next((place for place in places if _first_item(builder).value(place)), places[0])
    if place.kind == "body":
        _unlock(builder, "names the tenant in the body")
    items = 1 if scheme.envelope else len(split(scheme, builder.reader().content))
    builder.put(place, *[tenant] * max(items, 1))


def _unlock(builder: RequestBuilder, because: str) -> None:
    try:
        builder.unlock()
    except Unreadable as error:
        raise ValueError(f"{builder.sender.name} {because}, but {error}.") from None
    builder.open_inner_fields()


def _first_item(builder: RequestBuilder) -> FieldReader:
    reader = builder.reader()
    return replace(reader, content=next(iter(split(builder.sender, reader.content)), reader.content))


def _example(builder: RequestBuilder, place: Field) -> object:
    """Return the value that the body, or else the sender's sample, has at this place."""
    content_type = builder.sender.content_type or JSON
    sample = RequestBuilder(builder.sender, builder.key, builder.url, "", b"", content_type, editable=True)
    _write_sample(sample, _EXAMPLE_TIME, None, None)
    found = (find(_first_item(holder).content.data, place.name) for holder in (builder, sample))
    return next(filter(None, found), None)


def _written_like(example: object, time: float) -> float | str:
    """Return the time as `example` is written: in ISO 8601, in seconds or in milliseconds, and as text or a number."""
    if not str(example).replace(".", "", 1).isdigit():
        return units.iso(time)
    number = time
    if float(str(example)) >= LARGEST_SECONDS:
        number = round(time * 1000)
    elif time == int(time):
        number = int(time)
    return str(number) if isinstance(example, str) else number


def _label(builder: RequestBuilder, now: float, type: str | None, id: str | None) -> None:
    """Give the delivery its type and its id, and its time if the sender puts that in a header."""
    scheme = builder.sender
    fresh = id or f"sample_{secrets.token_hex(8)}"
    if type:
        builder.label(scheme.type, type)
    builder.label(scheme.id, fresh, spread=False)
    for place in fields_of(each(scheme.id)[:1]):
        if place.kind == "header" and builder.reader().value(place) is None:
            builder.put(place, fresh)
    for place in fields_of(each(scheme.occurred_at)[:1]):
        if place.kind == "header" and place not in fields_of(scheme.timestamp):
            builder.put(place, units.iso(now))


def _sign(builder: RequestBuilder, sender: Sender, now: float) -> Delivery:
    scheme = builder.sender
    if scheme.content_type and builder.media_type != media_type(scheme.content_type):
        raise ValueError(f"{scheme.name} sends {media_type(scheme.content_type)}. Give a body of that kind.")
    place = fields_of(scheme.signature)[0]
    if place.kind == "body":
        _unlock(builder, "puts its signature in the body")
    builder.close_inner_fields()
    _fill_signed_fields(builder, now)
    if scheme.uses_jwt:
        _put_token(builder, place)
    else:
        builder.put(place, *(reader.prefix() + _signature(reader) for reader in signed_readers(builder.reader())))
    reader = builder.reader()
    applies = (other for other in sender.schemes if usable(other, builder.key) and reader.holds(other.when))
    if next(applies, None) is not scheme:
        raise ValueError(f"the body is not one that {scheme.name} would send. Start from a real one.")
    return reader.delivery


def _fill_signed_fields(builder: RequestBuilder, now: float) -> None:
    """Fill in what the verifier needs besides the signature: the time, required values, nonces and a certificate."""
    scheme = builder.sender
    for place in fields_of(scheme.timestamp)[:1]:
        forms = {"iso": units.iso(now), "seconds": int(now), "milliseconds": int(now * 1000)}
        builder.put(place, forms[scheme.timestamp_format])
    for condition in parse_conditions(scheme.requires):
        if condition.operator == "=":
            text = (builder.reader().render(parse_text(condition.operand)) or b"").decode()
            is_boolean = condition.field.kind == "claim" and text == "true"
            builder.put(condition.field, True if is_boolean else text)
        elif condition.field.kind == "claim" and not condition.operator:
            lifetime = _TOKEN_SECONDS if condition.field.name == "exp" else 0
            builder.put(condition.field, int(now) + lifetime)
    for place in fields_of(scheme.message):
        is_made_up = place.kind in ("header", "query") or (scheme.timestamp and place in fields_of(scheme.id))
        if is_made_up and not place.optional and builder.reader().value(place) is None:
            builder.put(place, secrets.token_hex(8))
    if scheme.signer and scheme.signer.certificate:
        builder.put(fields_of(scheme.signer.certificate)[0], certificate_url(scheme.signer, builder.key))


def _put_token(builder: RequestBuilder, place: Field) -> None:
    from webhook_inbox.senders.compose import private_keys  # Only a source that uses JWTs pays for importing PyJWT.
    from webhook_inbox.senders.verify import jwt

    scheme = builder.sender
    if scheme.body_is_jwt and not isinstance(builder.reader().content.data, dict):
        raise ValueError(f"{scheme.name} sends the body as a token's claims. Give a JSON object.")
    claims = builder.body if scheme.body_is_jwt else json.dumps(builder.claims).encode()
    shared = not is_asymmetric(scheme.algorithm)
    key = key_bytes(scheme, builder.key.secret)[0] if shared else private_keys.load(_private_half(scheme, builder.key))
    header = token_header(scheme.signer, builder.key)
    token = builder.reader().prefix() + jwt.sign(scheme.algorithm, key, claims, header)
    if scheme.body_is_jwt:
        builder.body = b"{}" if place.name else token.encode()
    builder.put(place, token)


def _signature(reader: FieldReader) -> str:
    scheme, message = reader.sender, reader.message()
    if message is None:
        raise ValueError(f"the body lacks a field that {scheme.name} signs: {each(scheme.message)[0]}")
    if scheme.algorithm == "token":
        return reader.key.secret
    if not is_asymmetric(scheme.algorithm):
        material = key_bytes(scheme, reader.key.secret)[0]
        return encode(shared_signature(scheme.algorithm, material, message), scheme.encoding)
    from webhook_inbox.senders.compose import private_keys  # Only a source with a key pair imports cryptography.

    return encode(private_keys.sign(scheme.algorithm, _private_half(scheme, reader.key), message), scheme.encoding)


def _private_half(scheme: Sender, key: Key) -> str:
    if PRIVATE_PART not in key.parts:
        raise ValueError(
            f"only {scheme.name} holds the private half of this key, so nothing else can sign with it. "
            "Send a test event from its dashboard, or let `inbox dev` generate a key."
        )
    return key.parts[PRIVATE_PART]
