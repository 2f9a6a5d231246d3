"""Find the public key of a sender that signs for all of its customers: in a key set, a file or the token itself."""

from typing import Any

from webhook_inbox.senders.declare.declaration import Signer
from webhook_inbox.senders.extract.fields import FieldReader
from webhook_inbox.senders.types import Certificates, Refused
from webhook_inbox.senders.verify.algorithms import decode
from webhook_inbox.senders.verify.fixed_urls import is_under

# Apple's has three certificates. Each costs a signature check before anything is known of the caller.
_LONGEST_CHAIN = 5


def public_key(signer: Signer, reader: FieldReader, now: float, fetch: Certificates | None) -> bytes:
    """In DER."""
    try:
        return _find(signer, reader, now, fetch or _fetch_nothing)
    except LookupError:
        raise Refused("mismatch") from None
    except (OSError, ValueError):
        raise Refused("unavailable") from None


def _find(signer: Signer, reader: FieldReader, now: float, fetch: Certificates) -> bytes:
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
