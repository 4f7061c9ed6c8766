"""Which controllers are wanted, which may go, and whose turn it is."""

import random

import pytest
from tests.support import advice

from charmwire import machine_kinds
from charmwire.errors import CharmwireError
from charmwire.state.snapshot import Snapshot
from charmwire.state.tables import SHARED
from charmwire.v1.controller_pb2 import EnableHaRequest
from charmwire.v1.operator_pb2 import RemoveRequest
from charmwire.v1.records_pb2 import ControllerMember, ControllerRun, Counter, Machine, Model, ModelName, Presence
from charmwire_controller.db.txn import Change
from charmwire_controller.ha import election, members
from charmwire_controller.model import machines, removal

MODEL = "0c2d7a52-6b1e-4c55-9d53-6f1f3d1b7a10"


@pytest.fixture
def shared():
    """One controller, and a model with a local machine 0, remote ones 1 to 3, and a remote one 4 that is away."""
    partitions = {SHARED: Snapshot(), MODEL: Snapshot()}
    partitions[SHARED].put(ModelName(name="default", uuid=MODEL), ControllerRun(controller="0", run="a"))
    partitions[MODEL].put(Model(uuid=MODEL, name="default"))
    for name in "01234":
        traits = machine_kinds.traits("local" if name == "0" else "remote")
        partitions[MODEL].put(Machine(name=name, traits=traits), Presence(machine=name, connected=name != "4"))
    return Change(partitions.__getitem__, 100.0, random.Random(0)).shared


def enable(shared, to="", replace="", down="", at_home=True):
    request = EnableHaRequest(machines=to.split(), machines_model="default", replace=replace.split(), at_home=at_home)
    return [(seat.name, seat.machine) for seat in members.enable(shared, request, "0", down.split()).added]


def all_join(shared):
    for seat in members.in_order(shared):
        with shared.edit(seat) as draft:
            draft.joined = True
        shared.put(ControllerRun(controller=seat.name, run=seat.name))


@pytest.mark.parametrize("to", ["", "1 2"])
def test_asking_again_adds_nothing(shared, to):
    assert [name for name, _ in enable(shared, to)] == ["1", "2"]
    assert enable(shared, to) == enable(shared, at_home=False) == []


def test_a_replacement_gets_a_new_number_and_may_be_asked_for_again(shared):
    enable(shared, "1 2")
    all_join(shared)
    assert enable(shared, to="3", replace="2", down="2") == [("3", "3")]
    assert enable(shared, to="3", replace="2", down="2") == []
    members.release(shared, "2")
    assert enable(shared, to="3", replace="2") == []
    assert [seat.name for seat in members.in_order(shared)] == ["0", "1", "3"]


REFUSALS = {
    "one machine is too few": (False, {"to": "1"}, "must name 2 more"),
    "the same machine twice": (False, {"to": "1 1"}, "must name 2 more"),
    "a local machine": (False, {"to": "0 1"}, "controller's own host"),
    "a machine that is away": (False, {"to": "1 4"}, "not connected"),
    "no such machine": (False, {"to": "1 9"}, "9"),
    "from another computer": (False, {"at_home": False}, "name machines with --to"),
    "the only controller": (False, {"replace": "0"}, "too few others"),
    "a fourth": (True, {"to": "3"}, "there are three"),
    "no such controller": (True, {"replace": "7"}, 'no controller "7"'),
    "a live one while another is down": (True, {"replace": "1", "down": "2"}, "too few others"),
    "onto its own machine": (True, {"replace": "1", "to": "1"}, "still has controller 1"),
    "the last one in the home": (True, {"replace": "0", "to": "3"}, "need one in the home"),
}


@pytest.mark.parametrize(("grown", "wish", "message"), REFUSALS.values(), ids=REFUSALS.keys())
def test_refusals(shared, grown, wish, message):
    if grown:
        enable(shared, "1 2")
        all_join(shared)
    with advice.raises(CharmwireError, match=message):
        enable(shared, **wish)


def test_a_working_controller_stays_until_its_successor_has_joined(shared):
    enable(shared, "1 2")
    all_join(shared)
    enable(shared, "3", replace="2")
    assert members.awaits_successor(shared, shared.get(ControllerMember, "2"), down=[])
    assert not members.awaits_successor(shared, shared.get(ControllerMember, "2"), down=["2"])
    all_join(shared)
    assert not members.awaits_successor(shared, shared.get(ControllerMember, "2"), down=[])


def test_a_machine_stays_until_its_controller_has_left_and_the_dead_leave_first(shared):
    enable(shared, "1 2")
    all_join(shared)
    model = shared.change.partition(MODEL)
    with pytest.raises(CharmwireError, match="it runs controller 1"):
        removal.remove_machines(model, RemoveRequest(names=["1"]))
    removal.remove_machines(model, RemoveRequest(names=["1", "2"], force=True))

    leaving = members.leaving(shared.change.partition)
    assert [(seat.name, members.can_go(shared, seat, {"2"})) for seat in leaving] == [("1", False), ("2", True)]
    members.release(shared, "2")
    assert [machines.is_vacated(model, model.get(Machine, name)) for name in "12"] == [False, True]


def test_numbers_go_on_after_a_restore_that_dropped_the_seats(shared):
    shared.put(Counter(name="controller", next=5))
    assert [name for name, _ in enable(shared)] == ["5", "6"]


TURNS = {
    "the longest running": ([(2, 0, ""), (1, 0, ""), (3, 0, "")], "1"),
    "not one that is lost": ([(1, 9, ""), (3, 0, ""), (2, 0, "")], "2"),
    "the home before a machine": ([(3, 0, ""), (1, 0, "1"), (2, 0, "2")], "0"),
    "a machine when the home is lost": ([(1, 9, ""), (2, 0, "1"), (3, 0, "2")], "1"),
}


@pytest.mark.parametrize(("runs", "keeper"), TURNS.values(), ids=TURNS.keys())
def test_who_looks_after_the_machines(runs, keeper):
    state = Snapshot()
    for name, (started, lost, machine) in zip("012", runs, strict=True):
        state.put(
            ControllerRun(controller=name, started=started, lost=lost), ControllerMember(name=name, machine=machine)
        )
    assert election.primary(state).controller == keeper
