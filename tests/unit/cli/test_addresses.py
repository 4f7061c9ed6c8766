import ipaddress

from charmwire_cli.admin.bootstrap import machine_network
from charmwire_controller.providers import host


def test_homes_with_different_ports_have_different_networks():
    networks = {ipaddress.IPv4Network(machine_network(port)) for port in range(20000, 32768)}
    assert len(networks) == 32768 - 20000
    assert all(each.is_loopback and each.network_address.packed[1] > 0 for each in networks)


def test_machines_never_share_an_address_even_past_the_networks_size():
    taken = set()
    for model in ("a", "b"):
        for machine in range(600):
            taken.add(host.choose_address("127.9.4.0/22", model, str(machine), taken))
    assert len(taken) == 1200
    assert not [address for address in taken if address.endswith((".0", ".255"))]


def test_a_new_machine_does_not_get_the_address_of_one_that_has_just_gone():
    addresses = [host.choose_address("127.9.4.0/22", "a", str(machine), set()) for machine in range(1016)]
    assert len(set(addresses)) == 1016
