"""Which machine each of a bundle's new units goes on."""

import itertools

from charmwire import names
from charmwire.errors import InvalidInput
from charmwire.state import queries
from charmwire.v1.bundles_pb2 import ApplyRequest, Bundle
from charmwire.v1.records_pb2 import Machine
from charmwire_controller.database.txn import Txn
from charmwire_controller.model import lookup, machines, units
from charmwire_controller.model.bundles import export


class Placer:
    def __init__(self, txn: Txn, request: ApplyRequest) -> None:
        self._txn = txn
        self._wanted = {each.name: each for each in request.bundle.applications}
        self._declared = {machine.label: machine for machine in request.bundle.machines}
        self._in_progress: list[str] = []
        self.added: dict[str, list[str]] = {}
        # A label means the machine that an earlier apply made for it, which the units already there show.
        self._machines: dict[str, str] = {}
        for name, application in export.living_applications(txn).items():
            if name in self._wanted and not application.subordinate:
                existing = export.living_units(txn, application)
                for unit, target in zip(existing, _targets(self._wanted[name]), strict=False):
                    if target in self._declared:
                        self._machines.setdefault(target, unit.machine)
        for label in self._declared if request.use_existing_machines else ():
            if (machine := txn.get(Machine, label)) and not queries.is_dying(machine):
                self._machines[label] = label
        self._machines.update(request.machines)

    def add_missing_units(self, name: str) -> None:
        """Add the application's missing units, after those of any application that it is placed beside."""
        if name in self.added:
            return
        if name in self._in_progress:
            raise InvalidInput(
                f"the placements of {names.listing(self._in_progress)} refer to each other; break the loop"
            )
        self._in_progress.append(name)
        wanted, application = self._wanted[name], lookup.application(self._txn, name)
        if wanted.units > units.MAX_AT_ONCE:
            raise InvalidInput(f"{name} has {wanted.units} units, which is more than the limit of {units.MAX_AT_ONCE}")
        have = len(export.living_units(self._txn, application))
        targets = _targets(wanted)
        places = [
            self._machine(target, targets[:index].count(target))
            for index, target in enumerate(targets)
            if index >= have
        ]
        self.added[name] = units.add(self._txn, application, len(places), places) if places else []
        self._in_progress.pop()

    def _machine(self, target: str, turn: int) -> str:
        if (host := target.removeprefix("lxd:")) != target:
            # A machine that would only hold containers is not made, since they all run on the controller's host.
            is_unmade = host in self._declared and host not in self._machines
            return "lxd:new" if is_unmade else f"lxd:{self._machine(host, turn)}"
        if target in self._declared:
            if target not in self._machines:
                declared = self._declared[target]
                self._machines[target] = machines.add(self._txn, declared.constraints, declared.base, automatic=True)
            return self._machines[target]
        host, _, number = target.partition("/")
        if host not in self._wanted or target == "new":
            if names.is_valid("machine", target):
                raise InvalidInput(f"machine {target} is not declared in the bundle; add it under `machines`")
            return target
        self.add_missing_units(host)
        hosts = export.living_units(self._txn, lookup.application(self._txn, host))
        if number and not (names.is_valid("machine", number) and int(number) < len(hosts)):
            raise InvalidInput(f"cannot place a unit beside {names.quote(target)}: {host} has {len(hosts)} units")
        index = int(number) if number else turn
        return hosts[index].machine if index < len(hosts) else "new"


def _targets(application: Bundle.Application) -> list[str]:
    """One for each unit: the last placement repeats."""
    given = list(application.placements) or ["new"]
    return list(
        itertools.islice(itertools.chain(given, itertools.repeat(given[-1])), min(application.units, units.MAX_AT_ONCE))
    )
