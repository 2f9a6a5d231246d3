"""Stand in for the certificates and key sets that senders publish, so that local mode verifies without fetching."""

import json
import re
from collections.abc import Iterable
from hashlib import sha256
from typing import Any

from webhook_inbox.senders.declare.declaration import Sender, Signer
from webhook_inbox.senders.types import LOCAL_ROOTS, Certificates, Key
from webhook_inbox.senders.verify.fixed_urls import example

# A generated key has two more parts, which only the sender would have. Verification never reads them.
PRIVATE_PART = "private_key"
CERTIFICATE_PART = "certificate"  # This part is a chain in PEM, or one key of a key set in JSON.

_PEM = re.compile(r"-----BEGIN CERTIFICATE-----(.*?)-----END CERTIFICATE-----", re.DOTALL)


def published(sender: Sender, signer: Signer, private: str) -> str:
    """Return what the sender would publish for this private key: a chain of certificates, or a JSON Web Key."""
    from webhook_inbox.senders.compose import private_keys  # Only a source with a key pair imports cryptography.

    if not signer.key_set:
        return private_keys.chain(private, next(iter(signer.names), "Local stand-in"), signer.extensions)
    from webhook_inbox.senders.verify import jwt

    return json.dumps(jwt.jwk_of(sender.algorithm, private_keys.load(private).public_key()))


def certificate_url(signer: Signer, key: Key) -> str:
    return f"{example(signer.urls[0])}{_name(key)}.pem"


def token_header(signer: Signer | None, key: Key) -> dict[str, Any]:
    """Return the members of a JWT's header that tell the verifier which key signed it."""
    if signer is None:
        return {}
    if signer.key_set:
        return {"kid": _name(key)}
    return {"x5c": ["".join(text.split()) for text in _PEM.findall(key.parts.get(CERTIFICATE_PART, ""))]}


def local_certificates(keys: Iterable[Key]) -> Certificates:
    """Return a stand-in for `certificates.fetch` that knows only generated keys, and trusts their roots."""
    known = {_name(key): key.parts[CERTIFICATE_PART] for key in keys if CERTIFICATE_PART in key.parts}

    def fetch(url: str) -> bytes:
        if url == LOCAL_ROOTS:
            return _roots(known.values())
        for name, text in known.items():
            if name not in url:
                continue
            if _PEM.match(text):
                return text.encode()
            return json.dumps({"keys": [json.loads(text) | {"kid": name}]}).encode()
        raise OSError("nothing is fetched in local mode")

    return fetch


def _roots(texts: Iterable[str]) -> bytes:
    roots = [found[0] for text in texts for found in list(_PEM.finditer(text))[-1:]]
    if not roots:
        raise LookupError("no generated key has a chain")
    return "\n".join(roots).encode()


def _name(key: Key) -> str:
    return f"LOCAL-{sha256(key.parts.get(CERTIFICATE_PART, '').encode()).hexdigest()}"
