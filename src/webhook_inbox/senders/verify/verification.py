"""Decide whether a delivery carries a right and timely signature."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import product
from typing import Any

from msgspec.structs import replace

from webhook_inbox.senders.declare.declaration import Sender, Signer
from webhook_inbox.senders.declare.templates import each, fields_of, parse_templates
from webhook_inbox.senders.extract.batches import split
from webhook_inbox.senders.extract.content import content_of
from webhook_inbox.senders.extract.fields import FieldReader
from webhook_inbox.senders.extract.times import signing_time
from webhook_inbox.senders.types import Certificates, Delivery, Key, Refused
from webhook_inbox.senders.verify.algorithms import decode, key_bytes, matches, to_bytes
from webhook_inbox.senders.verify.fixed_urls import is_under

# How far a sender's clock may be from ours when a token starts or ends.
_CLOCK_SKEW = 60
# Apple's has three certificates. Each costs a signature check before anything is known of the caller.
_LONGEST_CHAIN = 5


def usable(scheme: Sender, key: Key) -> bool:
    needed = (field.name for field in fields_of(scheme.message) if field.kind == "part")
    return bool(key_bytes(scheme, key.secret)) and all(key.parts.get(name, "").strip() for name in needed)


def readers_of(sender: Sender, delivery: Delivery, keys: Sequence[Key]) -> list[FieldReader]:
    """For each key, the one scheme that applies. There is no falling back to another, which could be weaker."""
    # Keys and schemes share the parsed body.
    contents = {scheme.content_type: content_of(scheme, delivery) for scheme in sender.schemes}
    readers = []
    for key in keys:
        for scheme in sender.schemes:
            reader = FieldReader(scheme, delivery, key, contents[scheme.content_type])
            if reader.holds(scheme.when) and usable(scheme, key):
                readers.append(reader)
                break
    if not readers:
        any_usable = any(usable(scheme, key) for key in keys for scheme in sender.schemes)
        raise Refused("unsigned" if any_usable else "no_key")
    return readers


def verify(readers: list[FieldReader], now: float, certificates: Certificates | None) -> tuple[FieldReader, bytes]:
    """The first reader whose signature is right, and the bytes that it signs."""
    refusals = []
    for reader in readers:
        try:
            first, *later_items = signed_readers(reader)
            signed = _check_signature(first, now, certificates)
            # While a key is being replaced, the items of one batch may be signed with different keys.
            keys = [other.key for other in readers if other.sender is reader.sender]
            for item in later_items:
                _check_item(item, keys, now, certificates)
        except Refused as refusal:
            if refusal.reason == "unavailable":
                raise
            refusals.append(refusal.reason)
        else:
            _check_time(reader, now)
            return reader, signed
    raise Refused("mismatch" if "mismatch" in refusals else refusals[0])


def _check_item(item: FieldReader, keys: list[Key], now: float, certificates: Certificates | None) -> None:
    for key in keys[:-1]:
        with suppress(Refused):
            _check_signature(replace(item, key=key), now, certificates)
            return
    _check_signature(replace(item, key=keys[-1]), now, certificates)


def signed_readers(reader: FieldReader) -> list[FieldReader]:
    """Whatever must carry a signature: the delivery, or every item of its batch."""
    if not reader.sender.signs_items:
        return [reader]
    return [replace(reader, content=item) for item in split(reader.sender, reader.content)] or [reader]


def signatures_in(reader: FieldReader) -> list[bytes]:
    sender = reader.sender
    carried = [text for place in each(sender.signature) if (text := reader.first(place))]
    if not carried:
        raise Refused("unsigned")
    if sender.uses_jwt and reader.token() is None:
        raise Refused("malformed")
    prefix, signatures = reader.prefix().lower(), []
    for element in (element for text in carried for element in sender.elements(text)):
        if element[: len(prefix)].lower() == prefix:
            bare = element[len(prefix) :].strip()
            is_text = sender.algorithm == "token" or sender.uses_jwt
            signatures.append(to_bytes(bare) if is_text else decode(bare, sender.encoding))
    if not any(signatures):
        # A prefix that holds a part of the key says which key signed.
        raise Refused("mismatch" if "{" in sender.prefix else "malformed")
    return [signature for signature in signatures if signature]


def _check_signature(reader: FieldReader, now: float, certificates: Certificates | None) -> bytes:
    """Returns the bytes that are signed."""
    sender, signatures = reader.sender, signatures_in(reader)
    if reader.message() is None and not _messages([reader]):
        raise Refused("malformed")
    # This comes first, so that nothing is fetched for a request that names another account.
    forms = [form for form in _forms(reader) if form.holds(sender.requires)]
    if not forms:
        raise Refused("mismatch")
    if sender.signer:
        materials = [_signers_key(sender.signer, reader, now, certificates)]
    else:
        materials = key_bytes(sender, reader.key.secret)
    if sender.uses_jwt and (token := reader.token()):
        from webhook_inbox.senders.verify import jwt  # Only such a source pays for importing PyJWT.

        if any(jwt.verifies(sender.algorithm, key, token.text) for key in materials):
            return token.payload
    else:
        for material, message in product(materials, _messages(forms)):
            if matches(sender.algorithm, material, message, signatures):
                return message
    raise Refused("mismatch")


def _signers_key(signer: Signer, reader: FieldReader, now: float, fetch: Certificates | None) -> bytes:
    """In DER."""
    try:
        return _find_signers_key(signer, reader, now, fetch or _fetch_nothing)
    except LookupError:
        raise Refused("mismatch") from None
    except (OSError, ValueError):
        raise Refused("unavailable") from None


def _find_signers_key(signer: Signer, reader: FieldReader, now: float, fetch: Certificates) -> bytes:
    header = token.header if (token := reader.token()) else {}
    if signer.key_set:
        from webhook_inbox.senders.verify import jwt

        key_id = str(header["kid"])
        return jwt.key_in_set(fetch(f"{signer.key_set}#{key_id}"), key_id)
    from webhook_inbox.senders.verify import chains  # Only such a source pays for importing cryptography.

    if not signer.certificate:
        return chains.key_of_chain(signer, _carried_chain(header["x5c"]), now, fetch)
    url = reader.first(signer.certificate) or ""
    if not is_under(url, signer.urls):
        raise Refused("malformed")
    return chains.key_of_file(signer, fetch(url), now, fetch)


def _carried_chain(listed: Any) -> list[bytes]:
    if not isinstance(listed, list) or not 0 < len(listed) <= _LONGEST_CHAIN:
        raise Refused("malformed")
    return [decode(str(text), "base64") or b"" for text in listed]


def _fetch_nothing(url: str) -> bytes:
    raise (OSError if url.startswith("http") else LookupError)(url)


def signed_messages(reader: FieldReader) -> list[bytes]:
    """All that the delivery's signatures may be over."""
    return [message for signed in signed_readers(reader) for message in _messages(_forms(signed))]


def _messages(forms: Iterable[FieldReader]) -> list[bytes]:
    rendered = (
        b"" if form.sender.uses_token else form.render(template)
        for form in forms
        for template in parse_templates(form.sender.message)
    )
    return [message for message in rendered if message is not None]


def _forms(reader: FieldReader) -> Iterator[FieldReader]:
    """Each form in which the sender may have signed this request."""
    sender, delivery = reader.sender, reader.delivery
    urls = _port_forms(delivery.url) if sender.any_port else [delivery.url]
    queries = _query_forms(delivery.query) if sender.signs_url else [delivery.query]
    bodies = [delivery.body] if delivery.compressed is None else [delivery.body, delivery.compressed]
    for url, query, body in product(urls, queries, bodies):
        yield replace(reader, delivery=replace(delivery, url=url, query=query, body=body))


def _query_forms(query: str) -> set[str]:
    """A REST API decodes the query, so how it was escaped is not known. Twilio escapes it as Java does a form."""
    as_form = query.replace("%20", "+")
    return {query, as_form, as_form.replace("%2A", "*").replace("~", "%7E")}


def _port_forms(url: str) -> list[str]:
    """Twilio signs some URLs with their port and some without."""
    match = re.fullmatch(r"(https?)(://[^/]*?)(:[0-9]+)?(/.*)?", url)
    if not match:
        return [url]
    scheme, host, port, path = match.groups("")
    other = "" if port else ":443" if scheme == "https" else ":80"
    return [url, scheme + host + other + path]


def signed_at(reader: FieldReader) -> float | None:
    return signing_time(reader.first(reader.sender.timestamp) or "", reader.sender.timestamp_format)


def _check_lifetime(claims: dict[str, object], now: float) -> None:
    starts, ends = claims.get("nbf", now), claims.get("exp", now)
    if not (isinstance(starts, int | float) and isinstance(ends, int | float)):
        raise Refused("malformed")
    if starts > now + _CLOCK_SKEW or ends < now - _CLOCK_SKEW:
        raise Refused("stale")


def _check_time(reader: FieldReader, now: float) -> None:
    sender = reader.sender
    if sender.uses_jwt and (token := reader.token()):
        _check_lifetime(token.claims, now)
    if not sender.timestamp:
        return
    moment = signed_at(reader)
    if moment is None:
        # A time inside the signed body can be missing only because the sender left it out.
        if any(field.kind == "timestamp" for field in fields_of(sender.message)):
            raise Refused("malformed")
    elif sender.window is not None and abs(now - moment) > sender.window:
        raise Refused("stale")
