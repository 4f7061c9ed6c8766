"""The keys of the records that hold secrets."""

from collections.abc import Callable
from typing import Any

from google.protobuf.message import Message

from charmwire.v1.secrets_pb2 import Secret, SecretContent, SecretGrant, SecretReader, SecretRevision

KEYS: dict[type[Message], Callable[[Any], str]] = {
    Secret: lambda r: r.id,
    SecretRevision: lambda r: f"{r.secret}/{r.number}",
    SecretContent: lambda r: f"{r.secret}/{r.revision}",
    SecretGrant: lambda r: f"{r.secret}/{r.relation if r.HasField('relation') else '-'}/{r.application_id}/{r.target}",
    SecretReader: lambda r: f"{r.unit}/{r.secret}",
}
