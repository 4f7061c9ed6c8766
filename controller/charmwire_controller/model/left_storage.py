"""Storage that removed units left behind, which new units of their application take again on request."""

import collections
from collections.abc import Iterable

from charmwire import names
from charmwire.errors import Reason
from charmwire.state import queries, tables
from charmwire.state.snapshot import State
from charmwire.v1.common_pb2 import Hint
from charmwire.v1.records_pb2 import Application, Machine, Storage, Unit
from charmwire_controller.db.txn import Txn
from charmwire_controller.model import storage
from charmwire_controller.model.notes import Note

_LEFT_BY_APPLICATION = tables.Index(
    Storage, lambda each: [names.application_of(each.last_unit)] if each.last_unit and not each.unit else []
)


class Pool:
    """One application's left storage. A new unit gets all that one old unit had, the newest of them first."""

    def __init__(self, state: State, application: Application) -> None:
        self._state = state
        charm = queries.charm(state, application.charm)
        self._by_unit: dict[str, list[Storage]] = {}
        counts: collections.Counter[tuple[str, str]] = collections.Counter()
        left = state.find(_LEFT_BY_APPLICATION, application.name) if charm.storage else []
        # If a unit left more than the charm takes, what it let go of last is what it was using.
        left.sort(key=lambda each: (-names.unit_number(each.last_unit), -each.since, names.natural(each.name)))
        for each in left:
            if not (queries.is_dying(each) or state.get(Unit, each.last_unit)):
                kind = storage.kind_of(each)
                counts[each.last_unit, kind] += 1
                if counts[each.last_unit, kind] <= storage.most(charm, kind):
                    self._by_unit.setdefault(each.last_unit, []).append(each)
        self._on_machine: dict[str, collections.deque[str]] = collections.defaultdict(collections.deque)
        self._movable: dict[str, collections.deque[str]] = collections.defaultdict(collections.deque)
        for unit, instances in self._by_unit.items():
            self._on_machine[instances[0].machine].append(unit)
            if not instances[0].remote:
                self._movable[instances[0].provider].append(unit)

    def __bool__(self) -> bool:
        return bool(self._by_unit)

    def take(self, machine: str) -> list[Storage]:
        """What a new unit on that machine can have; what was on the same machine comes first."""
        holder = storage.holder(queries.need(self._state, Machine, machine))
        for units in (self._on_machine[machine], self._movable[holder]):
            while units:
                if instances := self._by_unit.pop(units.popleft(), None):
                    return instances
        return []


def notes(txn: Txn) -> list[Note]:
    """What the units that this change adds have taken again, and what they could have."""
    written = [(txn.base.get(table, key), new) for (table, key), new in txn.changes.items() if table in (Unit, Storage)]
    added = sorted((new for old, new in written if isinstance(new, Unit) and old is None), key=lambda unit: unit.id)
    taken: dict[str, list[Storage]] = {}
    for old, new in written:
        if isinstance(old, Storage) and isinstance(new, Storage) and old.last_unit and not old.unit and new.unit:
            taken.setdefault(new.unit, []).append(old)
    found: list[Note] = [
        f"{unit.name} takes storage {_listing(taken[unit.name])}" for unit in added if unit.name in taken
    ]
    empty: dict[int, list[Unit]] = {}
    for unit in added:
        if unit.name not in taken and not unit.principal:
            empty.setdefault(unit.application_id, []).append(unit)
    for units in empty.values():
        application = queries.application_of(txn, units[0])
        pool = Pool(txn, application)
        if offered := [each for unit in units if pool for each in pool.take(unit.machine)]:
            text = f"removed units of {application.name} left storage {_listing(offered)}"
            found.append(Hint(text=text, reason=Reason.STORAGE_LEFT_BEHIND, facts={"application": application.name}))
    return found


def _listing(instances: Iterable[Storage]) -> str:
    return names.listing(f"{each.name} (from {each.last_unit})" for each in instances)
