"""Which opened ports `expose` lets in, and the host's ports that they get."""

import socket

import pytest

from charmwire.errors import CharmwireError
from charmwire.ports import Span
from charmwire.v1.bundles_pb2 import ApplyRequest, RollbackRequest
from charmwire.v1.exposure_pb2 import PublishedPort
from charmwire.v1.operator_pb2 import ConfigureRequest
from charmwire.v1.records_pb2 import Ports
from charmwire_controller.model import applications, exposure, lookup
from charmwire_controller.model.bundles import apply, export, rollback
from charmwire_controller.providers import host_ports

EVERYBODY = "0.0.0.0/0 ::/0"
OFFICE = "10.0.0.0/24"


@pytest.fixture
def web(bench):
    """Port 80 is open for all endpoints, 81 for admin and 82 for site."""
    bench.deploy("web", provides={"admin": "http", "site": "http"})
    opened = {80: "", 81: "admin", 82: "site"}
    ranges = [{"protocol": "tcp", "first": port, "last": port, "endpoint": name} for port, name in opened.items()]
    bench.state.put(Ports(unit="web/0", ranges=[*ranges, {"protocol": "icmp"}]))
    return bench


def command(bench, verb, endpoints="", cidrs=""):
    request = ConfigureRequest(
        application="web", exposed=verb == "expose", endpoints=endpoints.split(), to_cidrs=cidrs.split()
    )
    return bench.do(applications.configure, request)


def let_in(bench):
    return {port.first: " ".join(port.cidrs) for port in exposure.wanted_ports(bench.state, "0")}


RULES = {
    "everything": ([("expose",)], {80: EVERYBODY, 81: EVERYBODY, 82: EVERYBODY}),
    "one endpoint, with the ports of all": ([("expose", "admin", OFFICE)], {80: OFFICE, 81: OFFICE}),
    "an endpoint's own entry wins": (
        [("expose", "admin", OFFICE), ("expose",)],
        {80: EVERYBODY, 81: OFFICE, 82: EVERYBODY},
    ),
    "a later call replaces": ([("expose", "site"), ("expose", "site", OFFICE)], {80: OFFICE, 82: OFFICE}),
    "one is taken back": ([("expose", "admin site"), ("unexpose", "admin")], {80: EVERYBODY, 82: EVERYBODY}),
    "all are taken back": ([("expose", "admin"), ("expose",), ("unexpose",)], {}),
}


@pytest.mark.parametrize(("commands", "expected"), RULES.values(), ids=RULES)
def test_jujus_rules(web, commands, expected):
    for each in commands:
        command(web, *each)
    assert let_in(web) == expected
    assert lookup.application(web.state, "web").exposed == bool(expected)


@pytest.mark.parametrize(
    ("refused", "said"),
    [
        (("unexpose", "admin"), "exposed as a whole"),
        (("expose", "admn"), "admin"),
        (("expose", "", "10.0.0.5/24"), "write 10.0.0.0/24"),
        (("expose", "", "office"), "invalid CIDR"),
    ],
)
def test_refusals(web, refused, said):
    command(web, "expose")
    with pytest.raises(CharmwireError, match=said):
        command(web, *refused)


def test_the_mark_alone_opens_nothing(web):
    lookup.application(web.state, "web").exposed = True
    assert let_in(web) == {}


def test_nor_does_the_mark_open_by_way_of_an_export(web):
    lookup.application(web.state, "web").exposed = True
    web.do(apply.apply, ApplyRequest(bundle=export.export(web.state)))
    assert let_in(web) == {}


def test_a_machine_that_publishes_nothing_is_named(web):
    assert "neither published nor filtered" in command(web, "expose", "", OFFICE).notes[0]


def test_a_rollback_brings_the_earlier_networks_back(web):
    command(web, "expose", "", OFFICE)
    command(web, "expose")
    web.do(rollback.rollback, RollbackRequest())
    assert let_in(web) == {80: OFFICE, 81: OFFICE, 82: OFFICE}


def test_an_export_narrows_the_application_again(web):
    command(web, "expose", "admin", OFFICE)
    exported = export.export(web.state)
    command(web, "expose")
    web.do(apply.apply, ApplyRequest(bundle=exported))
    assert let_in(web) == {80: OFFICE, 81: OFFICE}


@pytest.mark.parametrize(("prune", "expected"), [(False, OFFICE), (True, EVERYBODY)])
def test_a_bundles_plain_expose_widens_only_with_prune(web, prune, expected):
    command(web, "expose")
    exported = export.export(web.state)
    assert exported.applications[0].expose and not exported.applications[0].exposed_endpoints
    command(web, "expose", "", OFFICE)
    web.do(apply.apply, ApplyRequest(bundle=exported, prune=prune))
    assert let_in(web)[80] == expected


@pytest.mark.parametrize(
    ("wanted", "taken", "expected"),
    [
        ([(80, 80, 0)], "80/udp", [80]),
        ([(80, 80, 0)], "80 20000", [20001]),
        ([(80, 80, 20005)], "", [20005]),
        ([(20000, 20000, 0), (80, 80, 20000)], "", [20001, 20000]),
        ([(80, 89, 0)], "85 20009", [20010]),
        ([(1, 65535, 0)], "22", [0]),
    ],
)
def test_host_ports(wanted, taken, expected):
    ports = [PublishedPort(protocol="tcp", first=first, last=last, host_port=had) for first, last, had in wanted]
    found = host_ports.assign(ports, "192.0.2.7", [*map(Span.parse, taken.split())], lambda _: True)
    assert [(each.host_port, bool(each.problem)) for each in found] == [(port, not port) for port in expected]


def test_a_port_that_the_host_listens_on_is_not_taken_over():
    with socket.create_server(("127.0.0.1", 0)) as own:
        assert not host_ports.is_unused_here(Span.parse(str(own.getsockname()[1])))
