"""Writing a change's journal entry, which makes a retried request apply once."""

import itertools

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.message import Message

from charmwire.state.tables import SHARED
from charmwire.v1.events_pb2 import JournalEntry
from charmwire.v1.records_pb2 import LogBatch, Model
from charmwire_controller.database.txn import Txn

# Compared only within one store transaction, which one process makes.
_sequence = itertools.count(1)


def earlier_reply(txn: Txn, entry_id: str) -> Message | None:
    entry = txn.get(JournalEntry, entry_id)
    if entry is None:
        return None
    descriptor = descriptor_pool.Default().FindMessageTypeByName(entry.reply.TypeName())
    reply = message_factory.GetMessageClass(descriptor)()
    entry.reply.Unpack(reply)
    return reply


def record(txn: Txn, entry_id: str, reply: Message | None = None) -> None:
    """Journal the change in its own partition, and in any other that it has events for."""
    partitions = list(txn.change.partitions.values())
    if all(table is LogBatch for each in partitions for table, _ in each.changes):
        return
    for each in partitions:
        outlives_model = each.name != SHARED and each.base.get(Model, "model") and not each.get(Model, "model")
        if (each is txn or each.events) and not outlives_model:
            entry = JournalEntry(
                id=entry_id, time=txn.now, sequence=next(_sequence), cause=txn.cause, events=each.events
            )
            if each is txn and reply is not None:
                entry.reply.Pack(reply)
            each.put(entry)
