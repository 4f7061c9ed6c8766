"""What is kept from a user who may only read: whatever is private to one run of a hook, an action or a command.

docs/security.md has the whole table.
"""

import re

from charmwire.state.snapshot import copy
from charmwire.v1.controller_pb2 import ControllerDetails
from charmwire.v1.gates_pb2 import GateList
from charmwire.v1.records_pb2 import LogLine, Model, Task
from charmwire.v1.reports_pb2 import Explanation

HIDDEN = "(hidden from read-only users)"

_CREDENTIALS = re.compile(r"^(\w+://)?.*@", re.DOTALL)


def task(full: Task) -> Task:
    """Who ran which action, where, when and how it ended. A field that is not named here stays hidden."""
    shown = Task(
        id=full.id,
        operation=full.operation,
        unit=full.unit,
        machine=full.machine,
        action=full.action,
        command=HIDDEN if full.command else "",
        parallel=full.parallel,
        deadline=full.deadline,
        state=full.state,
        aborting=full.aborting,
        enqueued=full.enqueued,
        started=full.started,
        completed=full.completed,
        cause=full.cause,
    )
    if full.HasField("result"):
        shown.result.failed, shown.result.message = full.result.failed, HIDDEN
        if full.result.HasField("return_code"):
            shown.result.return_code = full.result.return_code
    return shown


def gates(full: GateList) -> GateList:
    """A held write may be discarded, and so never be published. Its key is shown and its value is not."""
    shown = copy(full)
    for paused in shown.paused:
        for change in paused.changes:
            change.new = HIDDEN if change.new else ""
    return shown


def explanation(full: Explanation) -> Explanation:
    shown = copy(full)
    for part in shown.parts:
        part.stderr = HIDDEN if part.stderr else ""
    return shown


def model(full: Model) -> Model:
    """Without the name and password in a proxy's address."""
    shown = copy(full)
    for name, value in shown.settings.items():
        if name.endswith("-proxy") and "@" in value.text:
            value.text = _CREDENTIALS.sub(r"\1***@", value.text)
    return shown


def controller(full: ControllerDetails) -> ControllerDetails:
    """For a user who has only some models, which are those in `full`: nothing that leads to the others."""
    shown = copy(full)
    for field in ("prefix", "pid"):
        shown.store.ClearField(field)
    for run in shown.controllers:
        run.ClearField("metrics")
    readable = {each.uuid for each in full.models}
    for member in shown.seats:
        if member.model not in readable:
            member.model = member.machine = member.problem = ""
    return shown


def is_process_output(line: LogLine) -> bool:
    """Whether a hook, an action or a command printed the line, as opposed to logging it with juju-log."""
    return line.module.startswith("unit.") and line.module.partition("/")[2].partition(".")[2] != "juju-log"
