"""The endpoint over TLS, as AWS is: a cold start then also reads a file of root certificates, and shakes hands."""

from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from benchmarks.rig import Rig
from webhook_inbox.aws.clients import AMAZON_ROOTS


def self_signed() -> tuple[bytes, bytes]:
    """Return a key and its certificate for 127.0.0.1, as PEM."""
    key, now = rsa.generate_private_key(65537, 2048), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=127.0.0.1")
    unsigned = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + timedelta(days=1))
    address = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    certificate = unsigned.add_extension(address, critical=False).sign(key, hashes.SHA256()).public_bytes(Encoding.PEM)
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()), certificate


def variables(rig: Rig, bundles: list[Path]) -> dict[str, str]:
    """Return the variables for calling the endpoint over TLS, and add its certificate to each bundle's roots."""
    key, certificate = self_signed()
    server = rig.folder / "server.pem"
    server.write_bytes(key + certificate)
    for roots in (file for bundle in bundles for name in ("cacert.pem", AMAZON_ROOTS) for file in bundle.rglob(name)):
        trusted = roots.read_bytes()
        roots.unlink()  # The file may be a hard link into the installer's cache.
        roots.write_bytes(trusted + certificate)
    return {"AWS_ENDPOINT_URL": rig.endpoint.listen(str(server))}
