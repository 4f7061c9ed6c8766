"""Which of a unit's steps go to a person's terminal."""

from fnmatch import fnmatchcase

from charmwire.state.snapshot import State
from charmwire.state.tables import Index
from charmwire.v1.records_pb2 import Task, Unit
from charmwire.v1.steps_pb2 import Step
from charmwire.v1.terminals_pb2 import OpenTerminalRequest, Terminal

_OF_UNIT = Index(Terminal, lambda terminal: [terminal.unit_id])


def debugging(state: State, unit: Unit) -> Terminal | None:
    """The unit's debug-hooks or debug-code. It has at most one."""
    return next((each for each in state.find(_OF_UNIT, unit.id) if not each.task), None)


def taking(state: State, unit: Unit, step: Step) -> Terminal | None:
    task = state.get(Task, step.task) if step.kind == Step.TASK else None
    if task and not task.action:
        return next((each for each in state.find(_OF_UNIT, unit.id) if each.task == task.id), None)
    terminal = debugging(state, unit)
    if terminal and any(fnmatchcase(step.hook, pattern) for pattern in terminal.request.hooks or ["*"]):
        return terminal
    return None


def replaces_hook(state: State, unit: Unit, step: Step) -> bool:
    """If so there is something to run, even where the charm has no such hook."""
    terminal = taking(state, unit, step)
    return terminal is not None and terminal.request.mode == OpenTerminalRequest.HOOKS
