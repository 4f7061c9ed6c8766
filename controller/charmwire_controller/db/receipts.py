"""Making a retried request apply once. Its receipt is written in the transaction that carries it out.

No controller keeps receipts in memory. A transaction is guarded by its receipts' absence, and they are read only when
a guard fails. expiry.py deletes the old ones.
"""

import hashlib
import hmac
import os
import zlib

from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from google.protobuf import any_pb2, descriptor_pool, message_factory
from google.protobuf.message import Message

from charmwire.errors import Refused
from charmwire.v1.events_pb2 import Receipt
from charmwire_controller.db.txn import Txn

# A longer reply is not kept. With the change's history and guards, it might not fit a stock etcd's request.
LARGEST_REPLY = 2**19
# What the migration puts before the bare request ids of store format 1.
FORMAT_1 = "format-1-"
_NONCE_SIZE = 12


class Keys:
    """Derived from the secrets' key, so that whoever reads the store can neither open a reply nor guess a request."""

    def __init__(self, secrets_key: bytes) -> None:
        self.digest = hmac.digest(secrets_key, b"charmwire request digest", hashlib.sha256)
        self.cipher = AESGCM(hmac.digest(secrets_key, b"charmwire reply", hashlib.sha256))


class Request:
    """One caller's one request. Another caller, method or message under the same request id is another request."""

    def __init__(self, keys: Keys, caller: str, method: str, request_id: str, message: Message) -> None:
        self._keys = keys
        self._request_id = request_id
        digest = hmac.new(keys.digest, f"{caller}\0{method}\0".encode(), hashlib.sha256)
        self._source = int.from_bytes(digest.digest()[:8])
        digest.update(f"{request_id}\0".encode())
        digest.update(message.SerializeToString(deterministic=True))
        self.id = digest.hexdigest()[:32]

    def earlier_reply(self, txn: Txn) -> Message | None:
        """None unless the request has been carried out. Raises if it has, and its reply is no longer kept."""
        # Nothing adds a receipt of format 1 any more, so that read needs no guard.
        receipt = txn.receipt(self.id) or txn.base.get(Receipt, FORMAT_1 + self._request_id)
        if receipt is None:
            return None
        if not (sealed := receipt.reply):
            raise Refused(
                "a request with this id has been carried out already, and its reply is no longer kept; "
                "look at the result before you send it again with a new id"
            )
        plain = self._keys.cipher.decrypt(sealed[:_NONCE_SIZE], sealed[_NONCE_SIZE:], self.id.encode())
        packed = any_pb2.Any.FromString(zlib.decompress(plain))
        descriptor = descriptor_pool.Default().FindMessageTypeByName(packed.TypeName())
        return message_factory.GetMessageClass(descriptor).FromString(packed.value)

    def record(self, txn: Txn, reply: Message) -> None:
        """Leave a receipt, unless the request changed no record, or its model has gone."""
        if not (txn.change.has_writes and txn.exists):
            return
        packed = any_pb2.Any()
        packed.Pack(reply, type_url_prefix="/")
        # Never from the controller's own generator, which can be seeded: a nonce used twice breaks GCM.
        nonce = os.urandom(_NONCE_SIZE)
        plain = zlib.compress(packed.SerializeToString(), 1)
        sealed = nonce + self._keys.cipher.encrypt(nonce, plain, self.id.encode())
        kept = sealed if len(sealed) <= LARGEST_REPLY else b""
        txn.receipts.append(Receipt(id=self.id, time=txn.now, source=self._source, reply=kept))
