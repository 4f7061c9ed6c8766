"""Machines as the model wants them. A provider makes and unmakes the real ones."""

from collections.abc import Mapping

from charmwire import names
from charmwire.errors import InvalidInput
from charmwire.state import queries, tables
from charmwire.state.snapshot import State
from charmwire.v1.operator_pb2 import Added, AddMachinesRequest
from charmwire.v1.records_pb2 import Application, Identity, Machine, Presence, Removal
from charmwire_controller.database.txn import Txn
from charmwire_controller.model import bookkeeping, lookup, removal, tasks

MAX_AT_ONCE = 500


def add_requested(txn: Txn, request: AddMachinesRequest) -> Added:
    lookup.require_live_model(txn, "add a machine")
    return Added(names=[add(txn, request.constraints, request.base) for _ in range(request.count or 1)])


def add(txn: Txn, constraints: Mapping[str, str], base: str, *, automatic: bool = False) -> str:
    name = bookkeeping.next_number(txn, "machine")
    if name - bookkeeping.peek_number(txn.base, "machine") >= MAX_AT_ONCE:
        raise InvalidInput(
            f"cannot add more than {MAX_AT_ONCE} machines at once; add fewer, or share machines with --to"
        )
    constraints = {**queries.model(txn).constraints, **constraints}
    txn.put(Machine(name=str(name), automatic=automatic, constraints=constraints, base=base, created=txn.now))
    bookkeeping.emit_life(txn, "machine", str(name), "alive")
    return str(name)


def place(txn: Txn, placement: str, application: Application) -> str:
    """The machine that a placement means for a new unit of the application."""
    if placement in ("", "new"):
        return add(txn, application.constraints, application.base, automatic=True)
    if not names.is_valid("machine", placement):
        raise InvalidInput(
            f"cannot place a unit on {names.quote(placement)}: containers and zones are not supported; "
            'give a machine\'s number, or "new"'
        )
    lookup.require_alive(lookup.machine(txn, placement), "it", f"place a unit on machine {placement}")
    return placement


def remove_if_unused(txn: Txn, name: str) -> None:
    machine = queries.need(txn, Machine, name)
    if machine.automatic and not txn.has(tables.UNITS_ON_MACHINE, name):
        removal.mark(txn, machine, removal.wish(txn, Removal.UNIT_REMOVED))


def is_vacated(state: State, machine: Machine) -> bool:
    """Whether its provider may take it down. Once true, this stays true."""
    return queries.is_dying(machine) and not machine.controller and not state.has(tables.UNITS_ON_MACHINE, machine.name)


def forget(txn: Txn, machine: Machine) -> None:
    """The provider has taken it down. Its certificate stops working with this transaction."""
    if stored := txn.get(Machine, machine.name):
        txn.delete(Machine, stored.name)
        txn.delete(Presence, stored.name)
        if stored.identity:
            txn.shared.delete(Identity, stored.identity)
        tasks.end_all(txn, stored.name, f"machine {stored.name} was removed")
        bookkeeping.note_gone(txn, "machine", stored.name)
