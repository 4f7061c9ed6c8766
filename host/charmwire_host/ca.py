"""The controller's certificate authority: making it, and issuing certificates."""

import contextlib
import datetime
import ipaddress
from collections.abc import Sequence

from cryptography import exceptions, x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from charmwire.client.tls import Credentials, key_pem, load_key
from charmwire.errors import InvalidInput

_VALID_DAYS = 3650


def new_authority(name: str) -> Credentials:
    """A CA: credentials that sign themselves."""
    key = ec.generate_private_key(ec.SECP256R1())
    draft = _draft(name, key.public_key(), _VALID_DAYS, is_authority=True).issuer_name(_subject(name))
    certificate = _sign(draft.add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False), key)
    return Credentials(certificate, certificate, key_pem(key))


def issue(authority: Credentials, identity: str, hosts: Sequence[str] = (), days: float = _VALID_DAYS) -> Credentials:
    """A client's credentials, with the identity as common name. With host names or addresses, a server's too."""
    key = ec.generate_private_key(ec.SECP256R1())
    return Credentials(authority.certificate, certify(authority, identity, key.public_key(), hosts, days), key_pem(key))


def certify(
    authority: Credentials,
    identity: str,
    key: ec.EllipticCurvePublicKey,
    hosts: Sequence[str] = (),
    days: float = _VALID_DAYS,
) -> bytes:
    """A certificate for a key that its holder made, with the identity as common name. With hosts, a server's."""
    signer = load_key(authority.key)
    uses = [ExtendedKeyUsageOID.CLIENT_AUTH, *([ExtendedKeyUsageOID.SERVER_AUTH] if hosts else [])]
    draft = (
        _draft(identity, key, days, is_authority=False)
        .issuer_name(x509.load_pem_x509_certificate(authority.certificate).subject)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
        .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
    )
    if hosts:
        draft = draft.add_extension(x509.SubjectAlternativeName(map(_host, hosts)), critical=False)
    return _sign(draft, signer)


def requested_key(request: bytes) -> ec.EllipticCurvePublicKey:
    """The public key of a valid certificate signing request."""
    with contextlib.suppress(ValueError, exceptions.UnsupportedAlgorithm):
        parsed = x509.load_pem_x509_csr(request)
        key = parsed.public_key()
        if isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name == "secp256r1" and parsed.is_signature_valid:
            return key
    raise InvalidInput("cannot issue a certificate: send a PKCS #10 request in PEM, signed by a P-256 key")


def _subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])


def _host(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _draft(name: str, key: ec.EllipticCurvePublicKey, days: float, *, is_authority: bool) -> x509.CertificateBuilder:
    now = datetime.datetime.now(datetime.UTC)
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=is_authority,
        crl_sign=is_authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(_subject(name))
        .public_key(key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(days=1))  # Clocks differ.
        .not_valid_after(now + datetime.timedelta(days=days))
        .add_extension(x509.BasicConstraints(ca=is_authority, path_length=None), critical=True)
        .add_extension(usage, critical=True)
    )


def _sign(draft: x509.CertificateBuilder, signer: ec.EllipticCurvePrivateKey) -> bytes:
    return draft.sign(signer, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
