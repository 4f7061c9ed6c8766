"""Enrolment: spending a token to get a certificate for a key that is made here and stays here. Every call blocks.

A token is one word that a person can paste. It holds the controllers' addresses, their CA and a ticket.
"""

import base64
import contextlib
import fcntl
import os
import ssl
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from google.protobuf.message import DecodeError

from charmwire.client import private_files, tls
from charmwire.client.connection import Connection
from charmwire.client.home import AccessDir
from charmwire.errors import CharmwireError, InvalidInput, Refused, Unauthenticated
from charmwire.v1.enrolment_pb2 import CertificateRequest, Enrolled, FinishReplacementRequest, Token
from charmwire.v1.enrolment_pb2_grpc import EnrolmentStub
from charmwire.v1.records_pb2 import Identity

_PREFIX = "cw1-"
_MAX_BYTES = 64 << 10
_RENEW_AFTER = 365 * 24 * 3600.0
_RENEWAL_TIMEOUT = 2.0


def enrol(token: Token, directory: Path) -> tuple[tls.Credentials, Enrolled]:
    """Spend the token. The key is kept in the directory first, so that an attempt that was cut short can be repeated.

    The reply's addresses start with the token's, which are known to work from here.
    """
    key_file = tls.Credentials.paths(private_files.make_private_directory(directory))[2]
    if not key_file.exists():
        private_files.write_private(key_file, tls.new_key())
    key, ticket = key_file.read_bytes(), credentials(token)
    with Connection(ticket, lambda: token.addresses) as connection:
        try:
            reply: Enrolled = EnrolmentStub(connection).Enrol(CertificateRequest(request=tls.signing_request(key)))
        except Unauthenticated:
            raise Refused("cannot use the token: it has expired or was withdrawn; ask for a new one") from None
    reply.addresses[:] = dict.fromkeys([*token.addresses, *reply.addresses])
    return tls.Credentials(ticket.ca, reply.certificate, key), reply


def renew_if_old(access: AccessDir) -> None:
    """Replace a user's certificate, once a year. A failure is no matter: it has years left, and the next call tries."""
    with contextlib.suppress(CharmwireError, OSError):
        if access.certificate_age() > _RENEW_AFTER:
            request = CertificateRequest(request=tls.signing_request(access.credentials().key))
            with Connection.to(access) as connection:
                renewed = EnrolmentStub(connection).Renew(request, timeout=_RENEWAL_TIMEOUT)
            access.renew(renewed.authority, renewed.certificate)


def replace_key(access: AccessDir, proof: tls.Credentials | None = None) -> None:
    """Give the directory's user a new key, and end the old. `proof` is called with in place of the old one.

    The old key works until the new one is on disk, so a crash at any point leaves one that does.
    """
    key = tls.new_key()
    with _locked(access):
        _finish_replacement(access)
        with Connection(proof or access.credentials(), access.addresses) as connection:
            issued = EnrolmentStub(connection).BeginReplacement(CertificateRequest(request=tls.signing_request(key)))
        private_files.write_private(access.next_key, issued.certificate + key)
        if not _finish_replacement(access):
            raise Refused("cannot replace the key: it has been replaced from elsewhere meanwhile")


def resume_replacement(access: AccessDir) -> None:
    """Finish a `replace_key` that was cut short. If the controller does not answer, the next call tries."""
    with contextlib.suppress(CharmwireError, OSError), _locked(access):
        _finish_replacement(access)


def _finish_replacement(access: AccessDir) -> bool:
    """Whether there was a next key, which is now the only one."""
    if not access.next_key.exists():
        return False
    certificate, end, key = access.next_key.read_bytes().partition(b"-----END CERTIFICATE-----\n")
    successor = tls.Credentials(access.credentials().ca, certificate + end, key)
    try:
        with Connection(successor, access.addresses) as connection:
            EnrolmentStub(connection).FinishReplacement(FinishReplacementRequest())
    except Unauthenticated:  # It has expired or was withdrawn, and replaced nothing.
        access.next_key.unlink()
        return False
    successor.save(access.path)
    access.next_key.unlink()
    return True


@contextlib.contextmanager
def _locked(access: AccessDir) -> Iterator[None]:
    descriptor = os.open(access.path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def encode(ticket: tls.Credentials, addresses: Sequence[str], kind: "Identity.Kind.ValueType") -> str:
    token = Token(
        addresses=addresses,
        authority=ssl.PEM_cert_to_DER_cert(ticket.ca.decode()),
        ticket=ssl.PEM_cert_to_DER_cert(ticket.certificate.decode()),
        key=tls.load_key(ticket.key).private_numbers().private_value.to_bytes(32),
        kind=kind,
    )
    return _PREFIX + base64.urlsafe_b64encode(zlib.compress(token.SerializeToString(), 9)).decode().rstrip("=")


def decode(text: str) -> Token:
    """Read a token. White space, which mail and consoles add, is ignored; zlib's checksum catches other damage."""
    word = "".join(text.split()).lstrip("\ufeff")
    if not word.startswith(_PREFIX):
        raise InvalidInput(f"cannot read the token: it does not start with {_PREFIX}; paste the one that ctl printed")
    try:
        inflater = zlib.decompressobj()
        token = Token.FromString(inflater.decompress(base64.urlsafe_b64decode(word[len(_PREFIX) :] + "=="), _MAX_BYTES))
        if inflater.eof and token.addresses and token.authority and token.ticket and any(token.key):
            return token
    except (ValueError, zlib.error, DecodeError):
        pass
    raise InvalidInput("cannot read the token: it is cut short or changed; paste the whole of it")


def credentials(token: Token) -> tls.Credentials:
    """The token's ticket, as credentials to connect with."""
    from cryptography.hazmat.primitives.asymmetric import ec

    authority, ticket = (ssl.DER_cert_to_PEM_cert(each).encode() for each in (token.authority, token.ticket))
    key = ec.derive_private_key(int.from_bytes(token.key), ec.SECP256R1())
    return tls.Credentials(authority, ticket, tls.key_pem(key))
