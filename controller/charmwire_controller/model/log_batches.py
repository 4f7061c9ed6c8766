"""Storing a batch of an agent's log lines once, however often it is sent."""

from charmwire.errors import InvalidInput
from charmwire.v1.events_pb2 import Receipt
from charmwire.v1.records_pb2 import LogBatch
from charmwire_controller.db.txn import Txn


def store(txn: Txn, batch: LogBatch) -> None:
    if not batch.lines:
        return
    if not (len(batch.id) <= 64 and batch.id.isascii() and batch.id.isalnum()):
        raise InvalidInput("invalid id for a batch of log lines: use up to 64 letters and digits")
    key = f"log-{batch.id}"
    if txn.receipt(key) is None:
        txn.receipts.append(Receipt(id=key, time=txn.now))
        txn.append(batch)
