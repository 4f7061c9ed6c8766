"""What goes with a unit, an application or a relation."""

from charmwire.state import secret_queries
from charmwire.v1.records_pb2 import Application, Relation, Unit
from charmwire_controller.db.txn import Txn
from charmwire_controller.model.secrets import access, revisions


def forget_unit(txn: Txn, unit: Unit) -> None:
    _delete_owned(txn, unit.id)
    txn.delete_all([g for g in txn.find(secret_queries.GRANTS_TO, unit.application_id) if g.target == unit.name])
    for reader in txn.find(secret_queries.READS_OF_UNIT, unit.name):
        txn.delete_all([reader])
        revisions.review(txn, reader.secret, reader.tracked)


def forget_application(txn: Txn, application: Application) -> None:
    _delete_owned(txn, application.id)
    access.revoke(txn, txn.find(secret_queries.GRANTS_TO, application.id))


def forget_relation(txn: Txn, relation: Relation) -> None:
    access.revoke(txn, txn.find(secret_queries.GRANTS_OF_RELATION, relation.id))


def _delete_owned(txn: Txn, owner_id: int) -> None:
    for secret in sorted(txn.find(secret_queries.SECRETS_OF_OWNER, owner_id), key=lambda each: each.id):
        revisions.delete(txn, secret)
