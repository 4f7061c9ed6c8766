"""The controller's certificate authority, and the credentials that it issues."""

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from charmwire.client import private_files
from charmwire.errors import InvalidInput, Refused

if TYPE_CHECKING:
    from cryptography import x509
    from cryptography.hazmat.primitives.asymmetric import ec

# Clients check this name in place of the address, so a controller may move. Only controllers' certificates hold it.
SERVER_NAME = "controller.charmwire.internal"
# Likewise for the private etcd, which in turn lets in only certificates that hold it, and so no machine's or user's.
STORE_NAME = "store.charmwire.internal"

_VALID_DAYS = 3650


@dataclasses.dataclass(frozen=True)
class Credentials:
    """One side of a mutual TLS connection, in PEM."""

    ca: bytes
    certificate: bytes
    key: bytes = dataclasses.field(repr=False)

    @staticmethod
    def paths(directory: Path) -> tuple[Path, Path, Path]:
        """The files of the CA's certificate, the holder's certificate and the key."""
        return directory / "ca.pem", directory / "certificate.pem", directory / "key.pem"

    @classmethod
    def load(cls, directory: Path) -> "Credentials":
        try:
            return cls(*(path.read_bytes() for path in cls.paths(directory)))
        except OSError as error:
            raise Refused(f"cannot read the credentials in {error.filename}: {error.strerror}") from None

    def save(self, directory: Path) -> None:
        private_files.make_private_directory(directory)
        for path, content in zip(self.paths(directory), (self.ca, self.certificate, self.key), strict=True):
            private_files.write_private(path, content)


def new_authority(name: str) -> Credentials:
    """A CA: credentials that sign themselves."""
    from cryptography import x509

    key = _new_key()
    draft = _draft(name, key.public_key(), _VALID_DAYS, is_authority=True).issuer_name(_subject(name))
    certificate = _sign(draft.add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False), key)
    return Credentials(certificate, certificate, key_pem(key))


def issue(authority: Credentials, identity: str, hosts: Sequence[str] = (), days: float = _VALID_DAYS) -> Credentials:
    """A client's credentials, with the identity as common name. With host names or addresses, a server's too."""
    key = _new_key()
    return Credentials(authority.certificate, certify(authority, identity, key.public_key(), hosts, days), key_pem(key))


def certify(
    authority: Credentials,
    identity: str,
    key: "ec.EllipticCurvePublicKey",
    hosts: Sequence[str] = (),
    days: float = _VALID_DAYS,
) -> bytes:
    """Likewise, but only the certificate, for a key that its holder made."""
    from cryptography import x509
    from cryptography.x509.oid import ExtendedKeyUsageOID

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


def new_key() -> bytes:
    return key_pem(_new_key())


def load_key(pem: bytes) -> "ec.EllipticCurvePrivateKey":
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key = serialization.load_pem_private_key(pem, None)
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    return key


def signing_request(key: bytes) -> bytes:
    """What the holder of a key sends for a certificate. It proves that they hold it."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization

    draft = x509.CertificateSigningRequestBuilder().subject_name(_subject("charmwire"))
    return draft.sign(load_key(key), hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def requested_key(request: bytes) -> "ec.EllipticCurvePublicKey":
    from cryptography import exceptions, x509
    from cryptography.hazmat.primitives.asymmetric import ec

    with contextlib.suppress(ValueError, exceptions.UnsupportedAlgorithm):
        parsed = x509.load_pem_x509_csr(request)
        key = parsed.public_key()
        if isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name == "secp256r1" and parsed.is_signature_valid:
            return key
    raise InvalidInput("cannot issue a certificate: send a PKCS #10 request in PEM, signed by a P-256 key")


def _new_key() -> "ec.EllipticCurvePrivateKey":
    from cryptography.hazmat.primitives.asymmetric import ec

    return ec.generate_private_key(ec.SECP256R1())


def _subject(name: str) -> "x509.Name":
    from cryptography import x509

    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])


def _host(host: str) -> "x509.GeneralName":
    import ipaddress

    from cryptography import x509

    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _draft(
    name: str, key: "ec.EllipticCurvePublicKey", days: float, *, is_authority: bool
) -> "x509.CertificateBuilder":
    import datetime

    from cryptography import x509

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


def _sign(draft: "x509.CertificateBuilder", signer: "ec.EllipticCurvePrivateKey") -> bytes:
    from cryptography.hazmat.primitives import hashes, serialization

    return draft.sign(signer, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def key_pem(key: "ec.EllipticCurvePrivateKey") -> bytes:
    from cryptography.hazmat.primitives import serialization

    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
