"""The records of debug-hooks, debug-code and a debugger's shell."""

from charmwire import globs, names
from charmwire.charm.hooks import every_name
from charmwire.errors import InvalidInput, NotFound, Reason, Refused
from charmwire.state import queries
from charmwire.state.snapshot import State
from charmwire.v1.charm_pb2 import Charm
from charmwire.v1.operator_pb2 import EnqueueRequest
from charmwire.v1.records_pb2 import ControllerRun, DebuggerSession, Presence, Task, Unit
from charmwire.v1.terminals_pb2 import OpenTerminalRequest, Terminal
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import lookup, tasks
from charmwire_controller.model.hooks import writes

# The command of a shell's task. It runs only if the terminal has gone before the task begins.
_NO_TERMINAL = "false  # a debugger's shell"


def add(txn: Txn, request: OpenTerminalRequest, token: str, holder: ControllerRun) -> Terminal:
    if request.mode not in OpenTerminalRequest.Mode.values():
        raise InvalidInput(f"invalid terminal mode {request.mode}; use the same version on both sides")
    if any("\0" in text for text in (request.debug_at, request.command, request.term)):
        raise InvalidInput("cannot open a terminal: its settings hold a NUL character")
    unit = lookup.unit(txn, request.unit)
    terminal = Terminal(
        id=token, unit=unit.name, unit_id=unit.id, request=request, controller=holder.controller, address=holder.address
    )
    if request.mode == OpenTerminalRequest.SHELL:
        _queue_shell(txn, unit, terminal)
    else:
        _check_hooks(txn, unit, request)
        _make_way(txn, unit, request, holder)
    txn.put(DebuggerSession(id=token, controller=holder.controller, run=holder.run))
    return txn.put(terminal)


def remove(txn: Txn, token: str) -> None:
    if terminal := txn.get(Terminal, token):
        txn.delete(Terminal, token)
        if task := txn.get(Task, terminal.task):
            tasks.cancel(txn, task)


def _queue_shell(txn: Txn, unit: Unit, terminal: Terminal) -> None:
    if not ((presence := txn.get(Presence, unit.machine)) and presence.connected):
        raise Refused(
            f"cannot open a shell on {unit.name}: its agent is not connected", Reason.UNIT_DISCONNECTED, unit=unit.name
        )
    # Without the machine's lock, which a person would keep from the other units for minutes.
    reply = tasks.enqueue(txn, EnqueueRequest(units=[unit.name], command=_NO_TERMINAL, parallel=True))
    terminal.task = reply.tasks[0].id
    if queries.progress(txn, unit).HasField("pause"):
        terminal.pause.CopyFrom(writes.paused_unit(txn, unit))


def _make_way(txn: Txn, unit: Unit, request: OpenTerminalRequest, holder: ControllerRun) -> None:
    if (other := queries.debug_terminal(txn, unit)) is None:
        return
    attachment = txn.get(DebuggerSession, other.id)
    is_over = attachment is None or (attachment.controller == holder.controller and attachment.run != holder.run)
    if not is_over and other.id != request.replaces:
        raise Refused(f"cannot debug {unit.name}: another debug-hooks or debug-code has it; end that one first")
    remove(txn, other.id)


def _check_hooks(state: State, unit: Unit, request: OpenTerminalRequest) -> None:
    references = (queries.application_of(state, unit).charm, queries.progress(state, unit).charm)
    known = {name for each in references if each.digest for name in _hooks_and_actions(queries.charm(state, each))}
    if len(request.hooks) > globs.MAX_GLOBS:
        raise InvalidInput(f"cannot debug more than {globs.MAX_GLOBS} hooks by name; use a glob, or name none for all")
    for pattern in request.hooks:
        if not any(map(globs.matcher([pattern]), known)):
            hint = names.suggestion(pattern, sorted(known))
            raise NotFound(f"{unit.name} has no hook or action {names.quote(pattern)}{hint}")


def _hooks_and_actions(charm: Charm) -> list[str]:
    endpoints = ["juju-info", *(endpoint.name for endpoint in charm.endpoints)]
    return [*charm.actions, *every_name(endpoints, list(charm.storage))]
