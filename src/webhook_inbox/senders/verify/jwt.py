"""Reads, checks and signs JSON Web Tokens. PyJWT loads slowly, so this is imported only for a source that needs it."""

from functools import lru_cache
from typing import Any

from jwt import PyJWKSet, PyJWS, PyJWTError

from webhook_inbox.payload import Unreadable, parse
from webhook_inbox.payload.content_types import JSON
from webhook_inbox.senders.verify import public_keys

_JWS = PyJWS()


# The last result is cached, since the token is read again for each claim that a declaration names.
@lru_cache(maxsize=1)
def unverified(token: str) -> tuple[dict[str, Any], bytes, dict[str, Any]] | None:
    """Return a token's header, payload and claims without checking its signature, or None if it is not a JWT."""
    try:
        parts = _JWS.decode_complete(token, options={"verify_signature": False})
        claims = parse(parts["payload"], JSON)
    except (PyJWTError, Unreadable, UnicodeError, RecursionError):
        return None
    return (parts["header"], parts["payload"], claims) if isinstance(claims, dict) else None


def verifies(algorithm: str, material: bytes, token: str) -> bool:
    """Whether the token's signature is right. Only the declared algorithm is tried, whatever the token says."""
    key: Any = material if algorithm == "jwt-hs256" else public_keys.load(algorithm, material)
    try:
        return key is not None and bool(_JWS.decode(token, key, algorithms=[_name(algorithm)]))
    except PyJWTError:
        return False


def sign(algorithm: str, key: Any, payload: bytes, header: dict[str, Any]) -> str:
    return _JWS.encode(payload, key, _name(algorithm), header)


def key_in_set(key_set: bytes, key_id: str) -> bytes:
    """Return a public key from a JSON Web Key Set, in DER.

    Raises LookupError if the set has no public key with this id, and ValueError if the file is not a key set.
    """
    try:
        key = PyJWKSet.from_json(key_set.decode())[key_id].key
    except (PyJWTError, AttributeError) as error:
        raise ValueError("not a key set") from error
    if not isinstance(key, public_keys.PublicKey):
        raise LookupError(key_id)
    return public_keys.der(key)


def jwk_of(algorithm: str, key: public_keys.PublicKey) -> dict[str, Any]:
    return dict(_JWS.get_algorithm_by_name(_name(algorithm)).to_jwk(key, as_dict=True))


def _name(algorithm: str) -> str:
    return algorithm.removeprefix("jwt-").upper()
