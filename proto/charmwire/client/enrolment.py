"""Getting a certificate for a key that is made here and stays here. Every call blocks."""

import contextlib
from pathlib import Path

from charmwire.client import private_files, tls, tokens
from charmwire.client.access import AccessDir
from charmwire.client.connection import Connection
from charmwire.errors import CharmwireError, Refused, Unauthenticated
from charmwire.v1.enrolment_pb2 import CertificateRequest, Enrolled, Token
from charmwire.v1.enrolment_pb2_grpc import EnrolmentStub

_RENEW_AFTER = 365 * 24 * 3600.0
_RENEWAL_TIMEOUT = 2.0


def enrol(token: Token, directory: Path) -> tuple[tls.Credentials, Enrolled]:
    """Spend the token. The key is kept in the directory first, so that an attempt that was cut short can be repeated.

    The reply's addresses start with the token's, which are known to work from here.
    """
    key_file = tls.Credentials.paths(private_files.make_private_directory(directory))[2]
    if not key_file.exists():
        private_files.write_private(key_file, tls.new_key())
    key, ticket = key_file.read_bytes(), tokens.credentials(token)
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
