"""A token as text: one word that a person can paste, with the controllers' addresses, their CA and a ticket."""

import base64
import ssl
import zlib
from collections.abc import Sequence

from google.protobuf.message import DecodeError

from charmwire.client import tls
from charmwire.errors import InvalidInput
from charmwire.v1.enrolment_pb2 import Token
from charmwire.v1.records_pb2 import Identity

_PREFIX = "cw1-"
_MAX_BYTES = 64 << 10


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
    """Spaces and line ends, which mail and consoles add, are ignored. zlib's checksum catches other damage."""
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
    """The ticket, to connect with."""
    from cryptography.hazmat.primitives.asymmetric import ec

    authority, ticket = (ssl.DER_cert_to_PEM_cert(each).encode() for each in (token.authority, token.ticket))
    key = ec.derive_private_key(int.from_bytes(token.key), ec.SECP256R1())
    return tls.Credentials(authority, ticket, tls.key_pem(key))
