"""Encrypts secrets' values. Nothing else in the controller touches the key."""

import hashlib
import hmac
import os
from collections.abc import Mapping

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from charmwire import secrets
from charmwire.errors import Refused
from charmwire.state import secret_queries
from charmwire.v1.secrets_pb2 import Sealed, SecretValues

_NONCE_SIZE = 12


class Sealer:
    """Seals for one model. What is sealed for one secret cannot be opened as another's."""

    def __init__(self, key: bytes, model_uuid: str) -> None:
        self._cipher = AESGCM(key)
        self._checksum_key = hmac.digest(key, b"charmwire secret checksum", hashlib.sha256)
        self._model_uuid = model_uuid

    def seal(self, secret_id: str, values: Mapping[str, bytes]) -> Sealed:
        secrets.check_values(values)
        plain = SecretValues(values=values).SerializeToString(deterministic=True)
        binding = self._binding(secret_id)
        # Never from the controller's own generator, which can be seeded: a nonce used twice breaks GCM.
        nonce = os.urandom(_NONCE_SIZE)
        return Sealed(
            ciphertext=nonce + self._cipher.encrypt(nonce, plain, binding),
            checksum=hmac.new(self._checksum_key, binding + plain, hashlib.sha256).hexdigest(),
        )

    def open(self, secret_id: str, sealed: Sealed) -> dict[str, bytes]:
        nonce, ciphertext = sealed.ciphertext[:_NONCE_SIZE], sealed.ciphertext[_NONCE_SIZE:]
        try:
            plain = self._cipher.decrypt(nonce, ciphertext, self._binding(secret_id))
        except (InvalidTag, ValueError):
            raise Refused(
                f"cannot decrypt secret {secret_id}: it is damaged, or the controller's key is not the one that "
                "sealed it; restore the key or set new content"
            ) from None
        return dict(SecretValues.FromString(plain).values)

    def _binding(self, secret_id: str) -> bytes:
        # A copy of another model's secret is still sealed as that model's.
        return (secret_id if secret_queries.is_copy(secret_id) else secrets.uri(secret_id, self._model_uuid)).encode()
