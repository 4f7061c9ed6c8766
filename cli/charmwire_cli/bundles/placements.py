"""A bundle's `to` lists, and how they must agree with its machines and applications."""

import graphlib
import re

from charmwire import names
from charmwire.charm.yaml_nodes import Node
from charmwire.v1.bundles_pb2 import Bundle

_CONTAINERS = ("lxd", "lxc", "kvm")


def parse(node: Node) -> str:
    """One entry of `to`, with every kind of container spelled lxd."""
    text = node.text().strip()
    container, colon, target = (f"{text}:new" if text in _CONTAINERS else text).rpartition(":")
    if (colon and container not in _CONTAINERS) or not any(
        names.is_valid(kind, target) for kind in ("machine", "application", "unit")
    ):
        raise node.error(
            f"invalid placement {names.quote(text)}; use a machine's number, new, APP or APP/N, perhaps after lxd:"
        )
    return f"lxd:{target}" if colon else target


def machine_label(placement: str) -> str | None:
    target = placement.removeprefix("lxd:")
    return target if re.fullmatch(r"[0-9]+", target) else None


def check(bundle: Bundle, document: Node) -> None:
    units = {application.name: application.units for application in bundle.applications}
    declared = {machine.label for machine in bundle.machines}
    used = set()
    hosts: dict[str, list[str]] = {}
    for application in bundle.applications:
        to = document["applications"][application.name]["to"]
        if len(application.placements) > application.units:
            raise to.error(
                f'"to" has more entries ({len(application.placements)}) than {application.name} has units '
                f"({application.units}); raise num_units or shorten the list"
            )
        for placement, node in zip(application.placements, to.elements(), strict=True):
            target = placement.removeprefix("lxd:")
            if label := machine_label(placement):
                if label not in declared:
                    raise node.error(f'machine {label} is not declared; add it under "machines"')
                used.add(label)
            elif target != "new":
                hosts.setdefault(application.name, []).append(_host(target, units, node))
    for label in sorted(declared - used, key=names.natural):
        raise document["machines"][label].error(f'no unit is placed on machine {label}; name it in a "to" or remove it')
    try:
        graphlib.TopologicalSorter(hosts).prepare()
    except graphlib.CycleError as error:
        circle = error.args[1][::-1]
        raise document["applications"][circle[0]]["to"].error(
            f"the placements go in a circle ({' on '.join(circle)}); place one of them on a machine"
        ) from None


def _host(target: str, units: dict[str, int], node: Node) -> str:
    host = names.application_of(target)
    if host not in units:
        raise node.error(
            f"the placement names {names.quote(host)}, which is not in the bundle{names.suggestion(host, units)}"
        )
    if units[host] <= (names.unit_number(target) if names.is_unit(target) else 0):
        raise node.error(f"the placement names {target}, but {host} has num_units {units[host]}; raise it")
    return host
