"""Decides whether a delivery carries a right and timely signature."""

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

# A JWT is accepted for this many seconds before it starts and after it expires, since clocks disagree.
_CLOCK_SKEW = 60
# A chain in a request is limited, since each certificate costs a check before the caller is known. Apple sends three.
_LONGEST_CHAIN = 5


def usable(scheme: Sender, key: Key) -> bool:
    """Whether the key has a form that the scheme can read, and every part that its message needs."""
    needed = (field.name for field in fields_of(scheme.message) if field.kind == "part")
    return bool(key_bytes(scheme, key.secret)) and all(key.parts.get(name, "").strip() for name in needed)


def readers_of(sender: Sender, delivery: Delivery, keys: Sequence[Key]) -> list[FieldReader]:
    """Return a reader of the delivery for each key, under the first scheme that applies to both.

    No other scheme is tried if that one fails, since the other could be weaker.
    """
    # The body is parsed once for each content type, however many keys and schemes there are.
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
    """Return the first reader whose key made the signature, and the bytes that are signed. Raises Refused."""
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
    """Return a reader for each thing that must carry a signature: the delivery, or every item of its batch."""
    if not reader.sender.signs_items:
        return [reader]
    return [replace(reader, content=item) for item in split(reader.sender, reader.content)] or [reader]


def signatures_in(reader: FieldReader) -> list[bytes]:
    sender = reader.sender
    found = (reader.first(place) for place in each(sender.signature))
    carried = [text for text in found if text]
    if not carried:
        raise Refused("unsigned")
    if sender.uses_jwt and reader.token() is None:
        raise Refused("malformed")
    prefix = reader.prefix().lower()
    signatures = []
    for element in (element for text in carried for element in sender.elements(text)):
        if element[: len(prefix)].lower() == prefix:
            bare = element[len(prefix) :].strip()
            is_text = sender.algorithm == "token" or sender.uses_jwt
            signatures.append(to_bytes(bare) if is_text else decode(bare, sender.encoding))
    if not any(signatures):
        # If the prefix holds a part of the key, another prefix means that another key signed the request.
        raise Refused("mismatch" if "{" in sender.prefix else "malformed")
    return [signature for signature in signatures if signature]


def _check_signature(reader: FieldReader, now: float, certificates: Certificates | None) -> bytes:
    """Return the bytes that are signed, or raise Refused if no signature in the request is right."""
    sender = reader.sender
    signatures = signatures_in(reader)
    if reader.message() is None and not _messages([reader]):
        raise Refused("malformed")
    # `requires` is checked before the signature, so no certificate is fetched for a request that names another account.
    forms = [form for form in _forms(reader) if form.holds(sender.requires)]
    if not forms:
        raise Refused("mismatch")
    if sender.signer:
        materials = [_signers_key(sender.signer, reader, now, certificates)]
    else:
        materials = key_bytes(sender, reader.key.secret)
    if sender.uses_jwt and (token := reader.token()):
        from webhook_inbox.senders.verify import jwt  # PyJWT is slow to import.

        if any(jwt.verifies(sender.algorithm, key, token.text) for key in materials):
            return token.payload
    else:
        for material, message in product(materials, _messages(forms)):
            if matches(sender.algorithm, material, message, signatures):
                return message
    raise Refused("mismatch")


def _signers_key(signer: Signer, reader: FieldReader, now: float, fetch: Certificates | None) -> bytes:
    """Return the sender's own public key in DER, from its key set, its certificate or the chain in the token."""
    try:
        return _find_signers_key(signer, reader, now, fetch or _fetch_nothing)
    except LookupError:
        raise Refused("mismatch") from None
    except (OSError, ValueError):
        raise Refused("unavailable") from None


def _find_signers_key(signer: Signer, reader: FieldReader, now: float, fetch: Certificates) -> bytes:
    token = reader.token()
    header = token.header if token else {}
    if signer.key_set:
        from webhook_inbox.senders.verify import jwt

        key_id = str(header["kid"])
        return jwt.key_in_set(fetch(f"{signer.key_set}#{key_id}"), key_id)
    from webhook_inbox.senders.verify import chains  # cryptography is slow to import.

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
    """Stand in for a fetcher when the caller gave none: no host can be reached, and there are no local roots."""
    if url.startswith("http"):
        raise OSError(url)
    raise LookupError(url)


def signed_messages(reader: FieldReader) -> list[bytes]:
    """Return every message that a signature in this delivery may have been made over."""
    return [message for signed in signed_readers(reader) for message in _messages(_forms(signed))]


def _messages(forms: Iterable[FieldReader]) -> list[bytes]:
    rendered = (
        b"" if form.sender.uses_token else form.render(template)
        for form in forms
        for template in parse_templates(form.sender.message)
    )
    return [message for message in rendered if message is not None]


def _forms(reader: FieldReader) -> Iterator[FieldReader]:
    """Yield a reader for each spelling of the URL, the query and the body that the sender may have signed."""
    sender, delivery = reader.sender, reader.delivery
    urls = _port_forms(delivery.url) if sender.any_port else [delivery.url]
    queries = _query_forms(delivery.query) if sender.signs_url else [delivery.query]
    bodies = [delivery.body] if delivery.compressed is None else [delivery.body, delivery.compressed]
    for url, query, body in product(urls, queries, bodies):
        yield replace(reader, delivery=replace(delivery, url=url, query=query, body=body))


def _query_forms(query: str) -> set[str]:
    """Return the ways in which the sender may have escaped the query.

    API Gateway's REST API decodes the query, so the original is lost. Twilio escapes it as Java escapes a form.
    """
    as_form = query.replace("%20", "+")
    return {query, as_form, as_form.replace("%2A", "*").replace("~", "%7E")}


def _port_forms(url: str) -> list[str]:
    """Return the URL with and without its port, since Twilio signs some URLs one way and some the other."""
    match = re.fullmatch(r"(https?)(://[^/]*?)(:[0-9]+)?(/.*)?", url)
    if not match:
        return [url]
    scheme, host, port, path = match.groups("")
    if port:
        return [url, scheme + host + path]
    usual_port = ":443" if scheme == "https" else ":80"
    return [url, scheme + host + usual_port + path]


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
        # The time is required only if the message names it. If it belongs in the signed body and is missing, the sender
        # itself left it out.
        if any(field.kind == "timestamp" for field in fields_of(sender.message)):
            raise Refused("malformed")
    elif sender.window is not None and abs(now - moment) > sender.window:
        raise Refused("stale")
