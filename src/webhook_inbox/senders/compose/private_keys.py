"""Generate and use the sender's half of a key pair, so that local mode and tests can sign. A key is base64 DER."""

import base64
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import lru_cache

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat
from cryptography.x509.oid import NameOID

from webhook_inbox.senders.verify.public_keys import der, ed25519_input, rsa_hash

PrivateKey = ed25519.Ed25519PrivateKey | ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey

_ASN1_NULL = b"\x05\x00"


def generate(algorithm: str) -> str:
    key: PrivateKey
    if algorithm.startswith("ed25519"):
        key = ed25519.Ed25519PrivateKey.generate()
    elif algorithm.startswith(("ecdsa", "jwt-es")):
        key = ec.generate_private_key(ec.SECP256R1())
    else:
        key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    return base64.b64encode(key.private_bytes(Encoding.DER, PrivateFormat.PKCS8, serialization.NoEncryption())).decode()


@lru_cache
def load(private: str) -> PrivateKey:
    key = serialization.load_der_private_key(base64.b64decode(private), None)
    if not isinstance(key, PrivateKey):
        raise ValueError("the private key is not Ed25519, ECDSA or RSA. Generate another.")
    return key


def public_bytes(private: str, *, bare: bool) -> bytes:
    key = load(private).public_key()
    if bare and isinstance(key, ed25519.Ed25519PublicKey):
        return key.public_bytes_raw()
    return der(key)


def sign(algorithm: str, private: str, message: bytes) -> bytes:
    key = load(private)
    if isinstance(key, ed25519.Ed25519PrivateKey):
        return key.sign(ed25519_input(algorithm, message))
    if isinstance(key, ec.EllipticCurvePrivateKey):
        return key.sign(message, ec.ECDSA(hashes.SHA256()))
    return key.sign(message, padding.PKCS1v15(), rsa_hash(algorithm))


def chain(private: str, name: str, extensions: Sequence[str] = ()) -> str:
    """Return a chain in PEM: the key's certificate, its issuer's and a new root's.

    The first of `extensions` goes in the key's certificate, the second in the issuer's, and the third in the root's.
    """
    keys = [load(private), load(generate("ecdsa")), load(generate("ecdsa"))]
    names = [
        x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)]) for text in (name, "Local issuer", "Local root")
    ]
    # The certificates are valid at any time to which a test may set its clock.
    start, end = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)
    pems = []
    for own, above in enumerate((1, 2, 2)):
        serial = x509.random_serial_number()
        unsigned = x509.CertificateBuilder(names[above], names[own], keys[own].public_key(), serial, start, end)
        unsigned = unsigned.add_extension(x509.BasicConstraints(ca=own > 0, path_length=None), critical=True)
        for oid in map(x509.ObjectIdentifier, extensions[own : own + 1]):
            unsigned = unsigned.add_extension(x509.UnrecognizedExtension(oid, _ASN1_NULL), critical=False)
        pems.append(unsigned.sign(keys[above], hashes.SHA256()).public_bytes(Encoding.PEM).decode())
    return "".join(pems).strip()
