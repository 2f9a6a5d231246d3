"""Checks Ed25519, ECDSA and RSA signatures. It loads slowly, so it is imported only for a source that needs it."""

import hashlib
from functools import lru_cache

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa

PublicKey = ed25519.Ed25519PublicKey | ec.EllipticCurvePublicKey | rsa.RSAPublicKey

_KINDS: dict[str, type[PublicKey]] = {
    "ed25519": ed25519.Ed25519PublicKey,
    "ecdsa": ec.EllipticCurvePublicKey,
    "rsa": rsa.RSAPublicKey,
    "jwt-es256": ec.EllipticCurvePublicKey,
    "jwt-rs256": rsa.RSAPublicKey,
}
# Ed25519 keys are often published bare, without the DER wrapping that other keys have.
_BARE_ED25519_BYTES = 32


@lru_cache
def load(algorithm: str, material: bytes) -> PublicKey | None:
    """Parse a public key. Returns None if it is ill-formed, or is a key for another algorithm."""
    family = algorithm if algorithm in _KINDS else algorithm.partition("-")[0]
    if family == "ed25519" and len(material) == _BARE_ED25519_BYTES:
        # A placeholder key of zeros is refused: it is a point of small order, for which anyone can forge signatures.
        return ed25519.Ed25519PublicKey.from_public_bytes(material) if any(material[1:]) else None
    try:
        key = serialization.load_der_public_key(material)
    except (ValueError, UnsupportedAlgorithm):
        return None
    return key if isinstance(key, _KINDS[family]) else None


def verifies(algorithm: str, material: bytes, message: bytes, signature: bytes) -> bool:
    key = load(algorithm, material)
    try:
        if isinstance(key, ed25519.Ed25519PublicKey):
            key.verify(signature, ed25519_input(algorithm, message))
        elif isinstance(key, ec.EllipticCurvePublicKey):
            key.verify(signature, message, ec.ECDSA(hashes.SHA256()))
        elif isinstance(key, rsa.RSAPublicKey):
            key.verify(signature, message, padding.PKCS1v15(), rsa_hash(algorithm))
        else:
            return False
    except InvalidSignature:
        return False
    return True


def der(key: PublicKey) -> bytes:
    return key.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)


def rsa_hash(algorithm: str) -> hashes.HashAlgorithm:
    # Amazon SNS signs with SHA-1 unless a topic is told otherwise.
    return hashes.SHA1() if algorithm == "rsa-sha1" else hashes.SHA256()


def ed25519_input(algorithm: str, message: bytes) -> bytes:
    return hashlib.sha256(message).digest() if algorithm == "ed25519-sha256" else message
