"""Checks the chain of a signing certificate. It loads slowly, so it is imported only for a source that needs it."""

import ssl
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import cache
from itertools import product

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.x509 import verification
from cryptography.x509.oid import AuthorityInformationAccessOID, NameOID

from webhook_inbox.senders.declare.declaration import Signer
from webhook_inbox.senders.types import LOCAL_ROOTS, Certificates
from webhook_inbox.senders.verify import public_keys
from webhook_inbox.senders.verify.fixed_urls import is_under

Chain = list[x509.Certificate]

# cryptography verifies chains as if for a TLS client. These certificates sign messages, so TLS's rules for names and
# key usage are switched off.
_ANY_LEAF = verification.ExtensionPolicy.permit_all()
_ANY_ISSUER = _ANY_LEAF.require_present(x509.BasicConstraints, verification.Criticality.AGNOSTIC, None)
_ILL_FORMED = (ValueError, x509.InvalidVersion, x509.DuplicateExtension, x509.UnsupportedGeneralNameType)


def key_of_file(signer: Signer, pem: bytes, now: float, fetch: Certificates) -> bytes:
    """Return the key of a PEM file's first certificate, in DER. Raises LookupError unless it is the signer's."""
    chain = x509.load_pem_x509_certificates(pem)
    if len(chain) == 1:
        chain += _fetched_issuers(signer, chain[0], fetch)
    return _trusted_key(signer, chain, now, fetch)


def key_of_chain(signer: Signer, certificates: list[bytes], now: float, fetch: Certificates) -> bytes:
    """Return the key of a chain that came in the request, in DER. Raises LookupError unless it is the signer's."""
    try:
        return _trusted_key(signer, list(map(x509.load_der_x509_certificate, certificates)), now, fetch)
    except (*_ILL_FORMED, UnsupportedAlgorithm) as error:
        raise LookupError("an ill-formed chain") from error


def _trusted_key(signer: Signer, chain: Chain, now: float, fetch: Certificates) -> bytes:
    roots = [*_roots(signer, chain), *_local_roots(fetch)]
    if not roots:
        raise LookupError("an unknown root")
    policy = verification.PolicyBuilder().store(verification.Store(roots)).time(datetime.fromtimestamp(now, UTC))
    verifier = policy.extension_policies(ca_policy=_ANY_ISSUER, ee_policy=_ANY_LEAF).build_client_verifier()
    try:
        path = verifier.verify(chain[0], chain[1:]).chain
    except verification.VerificationError as error:
        raise LookupError("a broken chain") from error
    key = path[0].public_key()
    if not (isinstance(key, public_keys.PublicKey) and _is_signers(signer, path)):
        raise LookupError("someone else's certificate")
    return public_keys.der(key)


def _is_signers(signer: Signer, path: Chain) -> bool:
    """Whether the chain has the declared names and extensions. A root alone is too little, as it certifies many."""
    names = {str(name.value) for name in path[0].subject.get_attributes_for_oid(NameOID.COMMON_NAME)}
    extensions = ({extension.oid.dotted_string for extension in each.extensions} for each in path)
    marked = all(wanted in next(extensions, ()) for wanted in signer.extensions)
    return marked and (not signer.names or any(fnmatchcase(*pair) for pair in product(names, signer.names)))


def _roots(signer: Signer, chain: Chain) -> Chain:
    """Return the pinned root, or else the system's roots that may have issued this chain. Only those are parsed."""
    if signer.root:
        return [each for each in chain if each.fingerprint(hashes.SHA256()).hex() == signer.root]
    issuers = {each.issuer.public_bytes() for each in chain}
    return [x509.load_der_x509_certificate(root) for root in system_roots() if any(name in root for name in issuers)]


@cache
def system_roots() -> list[bytes]:
    return ssl.create_default_context().get_ca_certs(binary_form=True)


def _local_roots(fetch: Certificates) -> Chain:
    try:
        return x509.load_pem_x509_certificates(fetch(LOCAL_ROOTS))
    except LookupError:
        return []


def _fetched_issuers(signer: Signer, leaf: x509.Certificate, fetch: Certificates) -> Iterator[x509.Certificate]:
    """Fetch the issuer's certificate from the URL that the leaf names, if the declaration allows that URL."""
    with suppress(x509.ExtensionNotFound):
        for access in leaf.extensions.get_extension_for_class(x509.AuthorityInformationAccess).value:
            url = str(access.access_location.value)
            if access.access_method == AuthorityInformationAccessOID.CA_ISSUERS and is_under(url, signer.issuers):
                yield x509.load_der_x509_certificate(fetch(url))
