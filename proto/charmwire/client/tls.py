"""Mutual TLS credentials as their holder has them: on disk, and as a key with a request for its certificate."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from charmwire.client import private_files
from charmwire.errors import Refused

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric import ec

# Clients check this name in place of the address, so a controller may move. Only controllers' certificates hold it.
SERVER_NAME = "controller.charmwire.internal"
# The private etcd's name. It lets in only certificates that hold it, and so no machine's or user's.
STORE_NAME = "store.charmwire.internal"
# No controller ever issues a certificate of this common name, so whoever shows one holds the CA's key.
HOME_OWNER = "home-owner"


class Credentials(NamedTuple):
    """One side of a mutual TLS connection, in PEM."""

    ca: bytes
    certificate: bytes
    key: bytes

    def __repr__(self) -> str:
        return f"Credentials(ca={self.ca!r}, certificate={self.certificate!r})"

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


def new_key() -> bytes:
    """A P-256 private key, in PEM."""
    from cryptography.hazmat.primitives.asymmetric import ec

    return key_pem(ec.generate_private_key(ec.SECP256R1()))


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

    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "charmwire")])
    draft = x509.CertificateSigningRequestBuilder().subject_name(subject)
    return draft.sign(load_key(key), hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def key_pem(key: "ec.EllipticCurvePrivateKey") -> bytes:
    from cryptography.hazmat.primitives import serialization

    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
