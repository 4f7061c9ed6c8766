"""Which machine each of a bundle's new units goes on.

A bundle describes places: its declared machines, and one for each unit that it puts on a new machine. The model does
not store which machine became which place, so that is worked out from the units that are there.
"""

import dataclasses
import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence

from charmwire import names, settings
from charmwire.errors import InvalidInput
from charmwire.state import queries
from charmwire.v1.bundles_pb2 import ApplyRequest, Bundle
from charmwire.v1.records_pb2 import Application, Machine, Unit
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import controller_settings, lookup, machines, units
from charmwire_controller.model.bundles import export


@dataclasses.dataclass(frozen=True)
class _Slot:
    """One of the units that the bundle asks for."""

    target: str
    # How many of the application's earlier slots have the same target.
    turn: int
    # A declared machine's label, or a name for the new machine that this slot or its host asks for.
    place: str
    # It is to be beside a unit that the model lacks, so where its own unit is says nothing about the place.
    lacks_host: bool


@dataclasses.dataclass(frozen=True)
class _Shape:
    """What a place should be like, or what a machine is like."""

    # Each application there, with its number of units.
    load: frozenset[tuple[str, int]]
    # Its base and constraints, and whether it is a container.
    traits: frozenset[tuple[str, str]]


class Placer:
    def __init__(self, txn: Txn, request: ApplyRequest) -> None:
        self._txn = txn
        self._reuse_storage = request.reuse_storage
        self._wanted = {each.name: each for each in request.bundle.applications}
        self._declared = {machine.label: machine for machine in request.bundle.machines}
        if unknown := sorted(request.machines.keys() - self._declared.keys()):
            raise InvalidInput(
                f"cannot map machine {names.quote(unknown[0])}: the bundle does not declare it"
                + names.suggestion(unknown[0], self._declared)
            )
        self._living = {name: export.living_units(txn, lookup.application(txn, name)) for name in self._wanted}
        # An application comes after any that it is placed beside.
        self._slots: dict[str, list[_Slot]] = {}
        for name in sorted(self._wanted):
            self._lay_out(name, ())
        # The machine of each application's slots, followed by those of its units that the bundle does not count.
        self._hosts: dict[str, list[str]] = {}
        # By place.
        self._machines = {
            label: label
            for label in (self._declared if request.use_existing_machines else ())
            if (machine := txn.get(Machine, label)) and not queries.is_dying(machine)
        } | dict(request.machines)
        if any(len(self._living[name]) < len(slots) for name, slots in self._slots.items()):
            self._machines |= self._recognise_machines()

    @property
    def order(self) -> list[str]:
        """The order in which the applications must get their units."""
        return list(self._slots)

    def add_missing_units(self, name: str) -> None:
        slots = self._slots[name]
        hosts = self._hosts[name] = self._match_units(slots, self._living[name])
        empty = [index for index, machine in enumerate(hosts) if not machine]
        if not empty:
            return
        application = lookup.application(self._txn, name)
        places = [self._machine_for(slots[index], application) for index in empty]
        places = [(self._kind_for(application) or place) if place == "new" else place for place in places]
        added = units.add(self._txn, application, len(places), places, reuse=self._reuse_storage)
        if application.machine_kind:  # A bundle changes that by saying so, and not by where it puts some units.
            with self._txn.edit(application) as draft:
                draft.machine_kind = application.machine_kind
        for index, unit in zip(empty, added, strict=True):
            hosts[index] = lookup.unit(self._txn, unit).machine

    def _kind_for(self, application: Application) -> str:
        """The kind of a new machine for which the bundle names none. Empty for the model's default."""
        wanted = self._wanted[application.name]
        if not wanted.machine_kind and any(each.startswith("lxd:") for each in wanted.placements):
            # Its kind came from those placements, so it says nothing about the others.
            return settings.text(queries.model(self._txn), "default-machine")
        return application.machine_kind

    def _lay_out(self, name: str, waiting: tuple[str, ...]) -> list[_Slot]:
        if name in self._slots:
            return self._slots[name]
        if name in waiting:
            raise InvalidInput(f"the placements of {names.listing(waiting)} refer to each other; break the loop")
        wanted = self._wanted[name]
        if wanted.units > units.MAX_AT_ONCE:
            raise InvalidInput(f"{name} has {wanted.units} units, which is more than the limit of {units.MAX_AT_ONCE}")
        slots, turns = [], Counter[str]()
        for index, target in enumerate(_targets(wanted)):
            place, lacks_host = target if target in self._declared else f"{name}/{index}", False
            host, _, number = target.removeprefix("lxd:").partition("/")
            if host in self._wanted and host != "new" and host not in self._declared:
                beside = self._lay_out(host, (*waiting, name))
                position = int(number) if names.is_number(number) else turns[target]
                if position < len(beside) and not target.startswith("lxd:"):
                    place, lacks_host = beside[position].place, position >= len(self._living[host])
            slots.append(_Slot(target, turns[target], place, lacks_host))
            turns[target] += 1
        self._slots[name] = slots
        return slots

    def _recognise_machines(self) -> dict[str, str]:
        """The machine that each place already has. What the request says of that comes first."""
        wanted: dict[str, Counter[str]] = defaultdict(Counter)
        traits: dict[str, frozenset[tuple[str, str]]] = {}
        present: list[Unit] = []
        for name, slots in self._slots.items():
            present += self._living[name] if slots else ()
            for slot in slots if self._living[name] else ():
                wanted[slot.place][name] += 1
                declared = self._declared.get(slot.place, Bundle.Machine())
                traits.setdefault(slot.place, _traits(declared, is_container=slot.target.startswith("lxd:")))
        found: dict[str, Counter[str]] = defaultdict(Counter)
        for unit in present:
            found[unit.machine][names.application_of(unit.name)] += 1
        places = {place: _Shape(frozenset(load.items()), traits[place]) for place, load in wanted.items()}
        candidates = {}
        for name in sorted(found, key=int):  # As the places are: in the order in which a first deploy makes them.
            machine = queries.need(self._txn, Machine, name)
            is_container = machine.traits.own_system and not machine.traits.manual
            candidates[name] = _Shape(frozenset(found[name].items()), _traits(machine, is_container))
        known = self._in_slot_order()
        if not all(places[place].traits <= candidates[machine].traits for place, machine in known.items()):
            known = {}
        known |= self._machines
        taken = set(known.values())
        return known | _pair_up(
            {place: shape for place, shape in places.items() if place not in known},
            {name: shape for name, shape in candidates.items() if name not in taken},
        )

    def _in_slot_order(self) -> dict[str, str]:
        """Each place's machine if the units fill their first slots in order, as when a bundle has only grown."""
        pairs = {
            (slot.place, unit.machine)
            for name, slots in self._slots.items()
            for slot, unit in zip(slots, self._living[name], strict=False)
            if not slot.lacks_host
        } | self._machines.items()
        is_one_to_one = len(pairs) == len(dict(pairs)) == len({machine for _, machine in pairs})
        return dict(pairs - self._machines.items()) if is_one_to_one else {}

    def _match_units(self, slots: Sequence[_Slot], living: Iterable[Unit]) -> list[str]:
        """The machine of the unit that fills each slot, or "" if none does. Surplus units follow."""
        unmatched = Counter(unit.machine for unit in living)
        hosts = []
        for slot in slots:
            machine = self._machines.get(slot.place, "")
            hosts.append(machine if unmatched[machine] > 0 else "")
            unmatched[machine] -= 1
        # A unit that is somewhere else still counts. It stands for a slot that has no machine, if there is one.
        elsewhere = deque(unmatched.elements())
        for index in sorted(range(len(slots)), key=lambda index: slots[index].place in self._machines):
            if elsewhere and not hosts[index]:
                hosts[index] = elsewhere.popleft()
        return [*hosts, *elsewhere]

    def _machine_for(self, slot: _Slot, application: Application) -> str:
        """The placement of a new unit for the slot."""
        is_beside = slot.target.partition("/")[0] in self._hosts
        if slot.place in self._machines and not is_beside:
            return self._machines[slot.place]
        return self._resolve(slot.target, slot.turn, application)

    def _resolve(self, target: str, turn: int, application: Application) -> str:
        if (host := target.removeprefix("lxd:")) != target:
            # A machine that would only hold containers is not made, since they all run on the controller's host.
            is_unmade = host in self._declared and host not in self._machines
            return "lxd:new" if is_unmade else f"lxd:{self._resolve(host, turn, application)}"
        if target in self._declared:
            if target not in self._machines:
                declared = self._declared[target]
                of_unit = [application.base] if application.base else queries.charm(self._txn, application.charm).bases
                kind = declared.kind or self._kind_for(application)
                self._machines[target] = machines.add(
                    self._txn,
                    declared.constraints,
                    declared.base,
                    automatic=True,
                    kind=kind and controller_settings.check_kind(self._txn.shared, kind),
                    charm_bases=of_unit,
                )
            return self._machines[target]
        host, _, number = target.partition("/")
        if host not in self._hosts or target == "new":
            if names.is_valid("machine", target):
                raise InvalidInput(f"machine {target} is not declared in the bundle; add it under `machines`")
            return target
        hosts = self._hosts[host]
        if number and not (names.is_number(number) and int(number) < len(hosts)):
            raise InvalidInput(f"cannot place a unit beside {names.quote(target)}: {host} has {len(hosts)} units")
        index = int(number) if number else turn
        return hosts[index] if index < len(hosts) else "new"


def _targets(application: Bundle.Application) -> Iterable[str]:
    """One for each unit: the last placement repeats."""
    given = list(application.placements) or ["new"]
    return itertools.islice(itertools.chain(given, itertools.repeat(given[-1])), application.units)


def _traits(machine: Machine | Bundle.Machine, is_container: bool) -> frozenset[tuple[str, str]]:
    traits = {**machine.constraints, "base": machine.base, "kind": "container" if is_container else ""}
    return frozenset((name, value) for name, value in traits.items() if value)


def _pair_up(places: Mapping[str, _Shape], candidates: Mapping[str, _Shape]) -> dict[str, str]:
    """Give places the machines that are most like them: in order if that fits, else the closest pairs first."""
    if len(places) == len(candidates) and all(map(_fits, places.values(), candidates.values())):
        return dict(zip(places, candidates, strict=True))
    # Comparing shapes, of which there are few, keeps hundreds of like machines cheap.
    vacant, unclaimed = _by_shape(places), _by_shape(candidates)
    paired = {}

    def pair(place: _Shape, machine: _Shape) -> None:
        while vacant[place] and unclaimed[machine]:
            paired[vacant[place].popleft()] = unclaimed[machine].popleft()

    for shape in [shape for shape in vacant if shape in unclaimed]:
        pair(shape, shape)
    hosting = defaultdict(list)
    for shape in unclaimed:
        for application, _ in shape.load if unclaimed[shape] else ():
            hosting[application].append(shape)
    related = dict.fromkeys(
        (place, machine)
        for place in vacant
        if vacant[place]
        for application, _ in sorted(place.load)
        for machine in hosting[application]
    )
    for place, machine in sorted(related, key=lambda shapes: _distance(*shapes)):
        pair(place, machine)
    return paired


def _by_shape(shapes: Mapping[str, _Shape]) -> dict[_Shape, deque[str]]:
    grouped: dict[_Shape, deque[str]] = defaultdict(deque)
    for name, shape in shapes.items():
        grouped[shape].append(name)
    return grouped


def _fits(place: _Shape, machine: _Shape) -> bool:
    return Counter(dict(machine.load)) <= Counter(dict(place.load)) and place.traits <= machine.traits


def _distance(place: _Shape, machine: _Shape) -> tuple[int, ...]:
    wanted, found = Counter(dict(place.load)), Counter(dict(machine.load))
    return (
        -(wanted & found).total(),
        (found - wanted).total(),
        len(place.traits - machine.traits),
        -len(place.traits & machine.traits),
        (wanted - found).total(),
    )
