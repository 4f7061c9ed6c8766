"""The model's default-base."""

import pytest

from charmwire import settings
from charmwire.errors import InvalidInput
from charmwire.v1.common_pb2 import Value
from charmwire.v1.operator_pb2 import AddMachinesRequest
from charmwire.v1.records_pb2 import Machine, Model
from charmwire_controller.model import machines


def test_it_goes_to_machines_that_are_given_no_base(bench):
    bench.state.put(Model(name="m", uuid="u", settings={"default-base": Value(text="debian@12/stable")}))
    bench.deploy("db")
    bench.do(machines.add_requested, AddMachinesRequest(base="ubuntu@24.04"))
    assert {each.name: each.base for each in bench.state.all(Machine)} == {"0": "debian@12", "1": "ubuntu@24.04"}


def test_it_must_be_a_base():
    with pytest.raises(InvalidInput, match="cannot set default-base: invalid base"):
        settings.convert("default-base", Value(text="jammy"))
