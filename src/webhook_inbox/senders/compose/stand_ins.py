"""What a signer would publish for a generated key, so that local mode checks as a stack does and fetches nothing."""

import json
import re
from collections.abc import Iterable
from hashlib import sha256
from typing import Any

from webhook_inbox.senders.declare.declaration import Sender, Signer
from webhook_inbox.senders.types import LOCAL_ROOTS, Certificates, Key
from webhook_inbox.senders.verify.fixed_urls import example

# A generated key holds what only the sender would have. Verification never reads these parts.
PRIVATE_PART = "private_key"
CERTIFICATE_PART = "certificate"  # a chain in PEM, or a key of a key set in JSON

_PEM = re.compile(r"-----BEGIN CERTIFICATE-----(.*?)-----END CERTIFICATE-----", re.DOTALL)


def published(sender: Sender, signer: Signer, private: str) -> str:
    from webhook_inbox.senders.compose import private_keys  # Only such a source pays for importing cryptography.

    if not signer.key_set:
        return private_keys.chain(private, next(iter(signer.names), "Local stand-in"), signer.extensions)
    from webhook_inbox.senders.verify import jwt

    return json.dumps(jwt.jwk_of(sender.algorithm, private_keys.load(private).public_key()))


def certificate_url(signer: Signer, key: Key) -> str:
    return f"{example(signer.urls[0])}{_name(key)}.pem"


def token_header(signer: Signer | None, key: Key) -> dict[str, Any]:
    """How a token points to its key."""
    if signer is None:
        return {}
    if signer.key_set:
        return {"kid": _name(key)}
    return {"x5c": ["".join(text.split()) for text in _PEM.findall(key.parts.get(CERTIFICATE_PART, ""))]}


def local_certificates(keys: Iterable[Key]) -> Certificates:
    """A stand-in for `certificates.fetch` that knows only generated keys, and vouches for their roots."""
    known = {_name(key): key.parts[CERTIFICATE_PART] for key in keys if CERTIFICATE_PART in key.parts}

    def fetch(url: str) -> bytes:
        if url == LOCAL_ROOTS:
            return _roots(known.values())
        for name, text in known.items():
            if name in url:
                return (text if _PEM.match(text) else json.dumps({"keys": [json.loads(text) | {"kid": name}]})).encode()
        raise OSError("nothing is fetched in local mode")

    return fetch


def _roots(texts: Iterable[str]) -> bytes:
    roots = [found[0] for text in texts for found in list(_PEM.finditer(text))[-1:]]
    if not roots:
        raise LookupError("no generated key has a chain")
    return "\n".join(roots).encode()


def _name(key: Key) -> str:
    return f"LOCAL-{sha256(key.parts.get(CERTIFICATE_PART, '').encode()).hexdigest()}"
