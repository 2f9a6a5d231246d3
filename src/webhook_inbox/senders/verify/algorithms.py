"""Key forms, encodings, and the check of one signature."""

import base64
import hashlib
import hmac
import re

from webhook_inbox.senders.declare.declaration import Encoding, Sender
from webhook_inbox.senders.declare.templates import each

DIGESTS = ("sha1", "sha256")

# What each form of key looks like, for messages.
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
    # Half of a surrogate pair, which JSON can hold, has no UTF-8 form.
    return text.encode(errors="backslashreplace")


def uses_public_key(sender: Sender) -> bool:
    """Whether the source's own key is a public one."""
    return is_asymmetric(sender.algorithm) and sender.signer is None


def is_asymmetric(algorithm: str) -> bool:
    return algorithm.startswith(("ed25519", "ecdsa", "rsa", "jwt-rs", "jwt-es"))


def key_bytes(sender: Sender, secret: str) -> list[bytes]:
    """The secret in each of the sender's key forms that it has. None, if it is blank or ill-formed."""
    if not secret.strip():
        return []
    found = [material for form in each(sender.key_form) if (material := _read_key(secret, form))]
    if found and uses_public_key(sender):
        from webhook_inbox.senders.verify import public_keys  # Only such a source pays for importing cryptography.

        return [material for material in found if public_keys.load(sender.algorithm, material)]
    # HMAC pads its key with zeros, so a key of zeros is the empty key.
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
    # An underscore is not base64, so a public `whpk_` key can never serve as a shared secret.
    # Supabase shows the signature's version before the key.
    return decode(re.sub("^(v1,)?whsec_", "", secret) if form == "whsec" else secret, "base64")


def shared_signature(algorithm: str, material: bytes, message: bytes) -> bytes:
    """The signature of a sender that holds the same key as we do. A token stands for itself."""
    if algorithm in DIGESTS:  # The key is in the message.
        return hashlib.new(algorithm, message).digest()
    return hmac.digest(material, message, algorithm[5:]) if algorithm.startswith("hmac-") else material


def matches(algorithm: str, material: bytes, message: bytes, signatures: list[bytes]) -> bool:
    if not is_asymmetric(algorithm):
        expected = shared_signature(algorithm, material, message)
        return any(same(expected, signature) for signature in signatures)
    from webhook_inbox.senders.verify import public_keys

    return any(public_keys.verifies(algorithm, material, message, signature) for signature in signatures)


def same(left: bytes, right: bytes) -> bool:
    # Hashing first hides a token's length as well as its bytes.
    return hmac.compare_digest(hashlib.sha256(left).digest(), hashlib.sha256(right).digest())
