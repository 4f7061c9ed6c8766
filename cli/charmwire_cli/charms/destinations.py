"""Which machine of a model a charm is to be packed for, and throwaway machines like it for its build steps."""

import contextlib
import dataclasses
import signal
from collections.abc import Iterator
from typing import IO

from charmwire import machine_kinds, names, status_deltas
from charmwire.errors import InvalidInput, Refused, Unavailable
from charmwire.v1.charm_pb2 import Charm
from charmwire.v1.operator_pb2 import AddMachinesRequest, PreviewMachineRequest, RemoveRequest
from charmwire.v1.operator_pb2_grpc import MachinesStub
from charmwire.v1.records_pb2 import Machine
from charmwire.v1.reports_pb2 import MachineStatus, StatusRequest
from charmwire.v1.reports_pb2_grpc import ReportsStub
from charmwire_cli import terminal
from charmwire_cli.charms.packing.targets import Shell, Target
from charmwire_cli.session import Session
from charmwire_host import system


@dataclasses.dataclass(frozen=True)
class Destination:
    """What a command knows about where a charm will run."""

    session: Session
    # One that may exist already. Its first unit's machine then decides.
    application: str = ""
    placement: str = ""
    base: str = ""
    architecture: str = ""

    def target(self, charm: Charm) -> Target:
        is_number = names.is_valid("machine", self.placement)
        if self.application or is_number:
            request = StatusRequest(model=self.session.model, patterns=[self.application or self.placement])
            status = self.session.stub(ReportsStub).GetStatus(request)
            ours = (each for each in status.applications if each.name == self.application)
            name = next((unit.machine for each in ours for unit in each.units), self.placement)
            if machine := next((each for each in status.machines if each.name == name), None):
                base = machine.facts.base or machine.base or self._preview(charm, machine.provider).base
                return self._like(machine, base, machine.facts.architecture or machine.constraints.get("arch", ""))
        new = self._preview(charm, "" if is_number or self.placement == "new" else self.placement)
        if not new.provider:  # No such machine can be made, so this host says nothing about where the charm will run.
            return Target(is_open=True)
        return self._like(new, new.base, self.architecture or new.constraints.get("arch", ""))

    def _preview(self, charm: Charm, placement: str) -> Machine:
        request = PreviewMachineRequest(
            model=self.session.model, placement=placement, base=self.base, charm_bases=charm.bases
        )
        try:
            machine: Machine = self.session.stub(MachinesStub).Preview(request)
        except (InvalidInput, Refused):
            return Machine()  # If the command needs such a machine, the controller refuses it in its own words.
        return machine

    def _like(self, machine: Machine | MachineStatus, base: str, architecture: str) -> Target:
        if not machine.traits.own_system:
            return Target()
        base, architecture, kind = base or system.base(), architecture or system.architecture(), machine.provider
        if machine.traits.manual:  # Nobody can make another host, so the nearest thing stands in for it.
            if base == system.base() or architecture != system.architecture():
                return Target(base, architecture)
            kind = machine_kinds.CONTAINER
        return Target(base, architecture, _Throwaway(self.session, kind, base, architecture))


@dataclasses.dataclass(frozen=True)
class _Throwaway:
    """Calling it makes a machine for build steps. It is a value, so that equal targets compare equal."""

    session: Session
    kind: str
    base: str
    architecture: str

    @contextlib.contextmanager
    def __call__(self) -> Iterator[Shell]:
        from charmwire_cli.ssh import shell

        session = self.session
        request = AddMachinesRequest(model=session.model, placement=self.kind, base=self.base)
        if self.architecture != system.architecture():
            request.constraints["arch"] = self.architecture
        with contextlib.ExitStack() as cleanup:
            for number in (signal.SIGTERM, signal.SIGHUP):  # By default these would end ctl with the machine left.
                if signal.getsignal(number) == signal.SIG_DFL:
                    cleanup.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
            (name,) = session.stub(MachinesStub).Add(request).names
            cleanup.callback(session.stub(MachinesStub).Remove, RemoveRequest(model=session.model, names=[name]))
            terminal.note(f"Waiting for machine {name}, which will be removed after the build")
            _wait_for_agent(session, name)
            machine = shell.Target.find(session, f"root@{name}")

            def run(script: str, stdin: IO[bytes], stdout: IO[bytes], stderr: IO[bytes]) -> int:
                return machine.run(script, shell.chunks_of(stdin.fileno()), stdout.write, stderr.write)

            yield run


def _wait_for_agent(session: Session, name: str) -> None:
    deltas = session.stub(ReportsStub).WatchStatusDeltas(StatusRequest(model=session.model, patterns=[name]))
    try:
        for status in status_deltas.statuses(deltas):
            machine = next((each for each in status.machines if each.name == name and not each.dying), None)
            if machine is None:
                raise Refused(f"machine {name} was removed")
            if machine.connected:
                return
            if "error" in machine.instance.current:
                raise Refused(f"machine {name} did not start: {machine.instance.message}")
    finally:
        deltas.cancel()
    raise Unavailable(f"lost the controller while machine {name} was starting")
