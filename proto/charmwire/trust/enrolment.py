"""Getting a certificate for a key that is made here and stays here. Every call blocks."""

from pathlib import Path

from charmwire.errors import Refused, Unauthenticated
from charmwire.rpc.access import AccessDir
from charmwire.rpc.connection import Connection
from charmwire.system import files
from charmwire.trust import tls, tokens
from charmwire.v1.enrolment_pb2 import CertificateRequest, Enrolled, Token
from charmwire.v1.enrolment_pb2_grpc import EnrolmentStub


def enrol(token: Token, directory: Path) -> tuple[tls.Credentials, Enrolled]:
    """Spend the token. The key is kept in the directory first, so that an attempt that was cut short can be repeated.

    The reply's addresses start with the token's, which are known to work from here.
    """
    key_file = tls.Credentials.paths(files.make_private_directory(directory))[2]
    if not key_file.exists():
        files.write_private(key_file, tls.new_key())
    key, ticket = key_file.read_bytes(), tokens.credentials(token)
    with Connection(ticket, lambda: token.addresses) as connection:
        try:
            reply: Enrolled = EnrolmentStub(connection).Enrol(CertificateRequest(request=tls.signing_request(key)))
        except Unauthenticated:
            raise Refused("cannot use the token: it has expired or was withdrawn; ask for a new one") from None
    reply.addresses[:] = dict.fromkeys([*token.addresses, *reply.addresses])
    return tls.Credentials(ticket.ca, reply.certificate, key), reply


def renew(access: AccessDir) -> None:
    """Replace the certificate with a later one. The key stays, so that one file changes and a crash breaks nothing."""
    request = CertificateRequest(request=tls.signing_request(access.credentials().key))
    with Connection.to(access) as connection:
        files.write_private(tls.Credentials.paths(access.path)[1], EnrolmentStub(connection).Renew(request).certificate)
