"""A container's base is its charm's."""

import pytest

from charmwire.errors import Refused
from charmwire.v1.common_pb2 import Value
from charmwire.v1.operator_pb2 import DeployRequest
from charmwire.v1.records_pb2 import Archive, ControllerRun, Machine, Model
from charmwire_controller.model import applications

BASES = {"ready": ["debian@12"], "buildable": ["ubuntu@22.04", "ubuntu@24.04"], "default": "debian@12"}


def deploy(bench, of_charm, asked="", default=""):
    bench.shared.put(
        ControllerRun(controller="0", providers={"container": {"traits": {"own_system": True}, "bases": BASES}})
    )
    bench.state.put(Model(name="m", uuid="u", settings={"default-base": Value(text=default)} if default else {}))
    digest = bench.charm("web")
    bench.state.get(Archive, digest).charm.bases.extend(of_charm.split())
    bench.do(applications.deploy, DeployRequest(charm=digest, base=asked, placements=["container"]))
    return bench.state.get(Machine, "0").base


CASES = {
    "the charm's first that can be had": (("centos@7 ubuntu@24.04 ubuntu@22.04",), "ubuntu@24.04"),
    "one that needs no build comes first": (("ubuntu@24.04 debian@12",), "debian@12"),
    "the operator's wins": (("ubuntu@24.04", "debian@12"), "debian@12"),
    "the model's picks among the charm's": (("ubuntu@24.04 ubuntu@22.04", "", "ubuntu@22.04"), "ubuntu@22.04"),
    "the model's does not override the charm's": (("ubuntu@24.04", "", "debian@12"), "ubuntu@24.04"),
    "a charm with none leaves it to the provider": (("",), ""),
}


@pytest.mark.parametrize(("given", "expected"), CASES.values(), ids=CASES)
def test_the_choice(bench, given, expected):
    assert deploy(bench, *given) == expected


def test_one_that_cannot_be_had_is_refused_with_the_choices(bench):
    with pytest.raises(Refused, match=r"no image of centos@7.*debian@12.*ubuntu@22\.04"):
        deploy(bench, "centos@7")
