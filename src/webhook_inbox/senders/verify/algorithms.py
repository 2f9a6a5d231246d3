"""Decodes keys and signatures, and checks one signature against one key."""

import base64
import hashlib
import hmac
import re

from webhook_inbox.senders.declare.declaration import Encoding, Sender
from webhook_inbox.senders.declare.templates import each

DIGESTS = ("sha1", "sha256")

# Error messages describe each form of key in these words.
KEY_FORMS = {
    "text": "text",
    "sha1": "text",
    "hex": "hexadecimal digits",
    "base64": "base64",
    "whsec": "whsec_ followed by base64",
    "whpk": "whpk_ followed by base64",
    "pem": "a public key, in PEM or base64",
}


def decode(text: str, encoding: Encoding) -> bytes | None:
    try:
        if encoding == "hex":
            return bytes.fromhex(text)
        text = text.rstrip("=")
        alphabet = b"-_" if encoding == "base64url" else None
        return base64.b64decode(text + "=" * (-len(text) % 4), alphabet, validate=True)
    except ValueError:
        return None


def encode(value: bytes, encoding: Encoding) -> str:
    if encoding == "hex":
        return value.hex()
    if encoding == "base64url":
        return base64.urlsafe_b64encode(value).decode().rstrip("=")
    return base64.b64encode(value).decode()


def to_bytes(text: str) -> bytes:
    # JSON can hold half of a surrogate pair, which UTF-8 cannot encode, so it is escaped.
    return text.encode(errors="backslashreplace")


def uses_public_key(sender: Sender) -> bool:
    """Whether the key that the owner enters for the source is a public key."""
    return is_asymmetric(sender.algorithm) and sender.signer is None


def is_asymmetric(algorithm: str) -> bool:
    return algorithm.startswith(("ed25519", "ecdsa", "rsa", "jwt-rs", "jwt-es"))


def key_bytes(sender: Sender, secret: str) -> list[bytes]:
    """Decode the secret in each of the sender's key forms that fits. A blank or ill-formed secret gives no keys."""
    if not secret.strip():
        return []
    decoded = (_read_key(secret, form) for form in each(sender.key_form))
    found = [material for material in decoded if material]
    if found and uses_public_key(sender):
        from webhook_inbox.senders.verify import public_keys  # cryptography is slow to import.

        return [material for material in found if public_keys.load(sender.algorithm, material)]
    # A key of only zeros is refused: HMAC pads keys with zeros, so it would be the same as the empty key.
    return [material for material in found if any(material)]


def _read_key(secret: str, form: str) -> bytes | None:
    if form == "text":
        return to_bytes(secret)
    if form == "sha1":
        return hashlib.new(form, to_bytes(secret)).digest()
    if form == "hex":
        return decode(secret, "hex")
    if form == "whpk":
        return decode(secret.removeprefix("whpk_"), "base64") if secret.startswith("whpk_") else None
    if form == "pem":
        return decode(re.sub(r"-----[A-Z ]+-----|\s|\\n", "", secret), "base64")
    if form == "whsec":
        secret = re.sub("^(v1,)?whsec_", "", secret)  # Supabase shows "v1," before the key.
    # An underscore is not base64, so a public `whpk_` key can never serve as a shared secret.
    return decode(secret, "base64")


def shared_signature(algorithm: str, material: bytes, message: bytes) -> bytes:
    """Compute the signature that a sender with this shared key would send. For a static token, that is the key."""
    if algorithm in DIGESTS:  # A plain hash takes no key, since its message ends in the key.
        return hashlib.new(algorithm, message).digest()
    if algorithm.startswith("hmac-"):
        return hmac.digest(material, message, algorithm.removeprefix("hmac-"))
    return material


def matches(algorithm: str, material: bytes, message: bytes, signatures: list[bytes]) -> bool:
    if not is_asymmetric(algorithm):
        expected = shared_signature(algorithm, material, message)
        return any(same(expected, signature) for signature in signatures)
    from webhook_inbox.senders.verify import public_keys

    return any(public_keys.verifies(algorithm, material, message, signature) for signature in signatures)


def same(left: bytes, right: bytes) -> bool:
    """Compare in constant time. Both sides are hashed first, so that timing reveals nothing of a token's length."""
    return hmac.compare_digest(hashlib.sha256(left).digest(), hashlib.sha256(right).digest())
